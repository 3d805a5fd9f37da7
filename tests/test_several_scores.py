"""Several scores in one model, and `--task affect`."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy import stats

import mvfa
from mvfa.tasks import Affect, Classes, Scores, SeveralScores, ValidationRows, infer_task
from mvfa.training import results
from mvfa.training.probe_fit import fit_correction
from mvfa.utterance import LabelValues, Utterance

NAN = math.nan
TASK = SeveralScores(("valence", "arousal"), ((1, 5), (0, 100)))
AFFECT = Affect(TASK.names, TASK.ranges)
RATINGS = {"anger": (1.5, 90), "joy": (4.6, 60), "sadness": (2.2, 15)}


def rows(*labels):
    labels = [LabelValues(label) if isinstance(label, dict) else label for label in labels]
    return [Utterance(str(at), label=label, origin=f"t.csv, row {at + 2}") for at, label in enumerate(labels)]


def rated_rows(count, seed=0):
    """Every fourth row has no arousal."""
    rated = []
    for at, row in enumerate(tiny.make_rows(count, seed=seed)):
        valence, arousal = RATINGS[row.pop("label")]
        rated.append(row | {"label.valence": valence, "label.arousal": None if at % 4 == 1 else arousal})
    return rated


def answered(task, logits, calibration=None):
    return task.conclude(task.read_answers(logits, logits.argmax(1)), {}, calibration or {})


def table_of(task, outputs, labels):
    columns = task.columns({name: values.numpy() for name, values in outputs.items()})
    return pd.DataFrame(columns).join(pd.DataFrame(map(task.label_cells, labels.tolist())))


def simulate(count, seed):
    """Return answers' logits for two scores, and labels near what they say."""
    torch.manual_seed(seed)
    logits = 2 * torch.randn(count, len(TASK.answers))
    noise = torch.randn(count, 2) * torch.tensor([0.1, 15])
    return logits, (answered(TASK, logits)["predictions"] + noise).clamp(*torch.tensor(TASK.ranges).T)


@pytest.mark.parametrize(
    ("labels", "stated", "expected"),
    [
        # The order is that of the columns, though the first row lacks one.
        ([{"arousal": 0}, {"Valence": 1.2, "arousal": 100}, {"valence": 5}], {}, TASK),
        ([{"x": -0.5, "y": 2}, {"x": 0, "y": 7}], {}, SeveralScores(("x", "y"), ((-1, 0), (2, 7)))),
        # Ranges that are nearly the same are taken for one scale, unless only one has negative scores.
        ([{"v": 1.2, "a": 2.1}, {"v": 3.9, "a": 4.4}], {}, SeveralScores(("v", "a"), ((1, 5), (1, 5)))),
        ([{"v": -0.6, "a": 0.1}, {"v": 0.9, "a": 0.7}], {}, SeveralScores(("v", "a"), ((-1, 1), (0, 1)))),
        ([{"valence": 3, "arousal": 4}], {"score_range": [1, 5, 0, 100]}, TASK),
        ([{"valence": 3, "arousal": 4}], {"score_range": [1, 9]}, SeveralScores(TASK.names, ((1, 9), (1, 9)))),
        ([{"arousal": 4, "valence": 3}], TASK.settings(), TASK),
        ([{"dominance": 2, "arousal": 0, "valence": 5}, {"arousal": 100, "valence": 1}], {"task": "affect"}, AFFECT),
        ([{"v": 1, "a": 0}, {"v": 5, "a": 100}], {}, SeveralScores(("v", "a"), TASK.ranges)),
        ([{"a": 3, "d": 0}, {"a": 1, "d": 2}], {}, Classes(("a", "d"))),
        ([{"2": 1, "5": 1}, {"1": 2}], {"task": "scores"}, Scores(1, 4)),
    ],
)
def test_names_and_ranges_follow_from_the_rows(labels, stated, expected):
    assert infer_task(rows(*labels), **stated) == expected


@pytest.mark.parametrize(
    ("labels", "stated", "message"),
    [
        ([{"x": 1.5, "y": 2}, {"x": 0, "y": 0.3}], {}, "--task scores to predict each number"),
        ([{"2": 1, "5": 1}], {}, "Give --task classes or --task scores"),
        ([{"valence": 3, "arousal": 4}], {"score_range": [1, 5, 9]}, "for each of valence, arousal in turn"),
        ([{"valence": 3.5, "arousal": 4}], {}, "column 'label.arousal': every score is 4"),
        ([{"valence": 3}], TASK.settings(), "column 'label.arousal': no training row"),
        ([0.5], {"task": "affect"}, "needs the columns label.valence and label.arousal"),
    ],
)
def test_labels_that_do_not_say_enough_are_refused(labels, stated, message):
    with pytest.raises(ValueError, match=message):
        infer_task(rows(*labels), **stated)


@pytest.mark.parametrize(
    ("task", "label", "message"),
    [
        (TASK, {"valence": 3, "arousal": 101}, "row 2, column 'label.arousal': the score 101 is outside 0 to 100"),
        (TASK, {"dominance": 3}, "holds none of the model's scores"),
        (TASK, 3.0, "holds none of the model's scores"),
        (Scores(1, 5), {"valence": 3}, "the model predicts one score"),
    ],
)
def test_a_bad_label_names_its_cell(task, label, message):
    with pytest.raises(ValueError, match=message):
        task.target(*rows(label))


def test_each_score_is_read_and_learned_as_a_single_one_and_a_missing_one_teaches_nothing():
    logits, labels = simulate(4, seed=0)
    labels[0, 1] = NAN
    logits.requires_grad_()
    losses, outputs = TASK.answer_loss(logits.log_softmax(1), labels), answered(TASK, logits)
    alone = []
    for at, ends in enumerate(TASK.ranges):
        single, own = Scores(*ends, tuple("abcdefg")), logits[:, 7 * at : 7 * at + 7]
        torch.testing.assert_close(outputs["predictions"][:, at], answered(single, own)["predictions"])
        alone.append(single.answer_loss(own.log_softmax(1), labels[:, at]))
    torch.testing.assert_close(losses, torch.stack(alone).nanmean(0))
    (gradient,) = torch.autograd.grad(losses.sum(), logits)
    assert gradient[0, 7:].abs().max() < 1e-6 < gradient[0, :7].abs().min()


def test_each_interval_covers_its_own_score_and_a_rarely_labelled_one_spans_its_range():
    def calibrate(logits, labels):
        return TASK.fit_calibration(ValidationRows(answered(TASK, logits), {}, labels), list)

    logits, labels = simulate(2000, seed=0)
    labels[::2, 0] = NAN
    new_logits, new_labels = simulate(2000, seed=1)
    metrics = TASK.metrics(table_of(TASK, answered(TASK, new_logits, calibrate(logits, labels)), new_labels))
    assert [metrics[f"interval_coverage.{name}"] for name in TASK.names] == pytest.approx([0.9, 0.9], abs=0.03)

    labels[8:, 1] = NAN
    outputs = answered(TASK, new_logits, json.loads(json.dumps(calibrate(logits, labels), allow_nan=False)))
    assert (outputs["low"][:, 1].max(), outputs["high"][:, 1].min()) == (0, 100)


def test_metrics_are_by_score_and_their_mean_does_not_favour_a_wide_range():
    logits, labels = simulate(50, seed=0)
    labels[:10, 1] = NAN
    table = table_of(TASK, answered(TASK, logits), labels)
    table.loc[49, ["prediction.valence", "prediction.arousal"]] = NAN
    metrics, (predicted, true) = TASK.metrics(table), table[["prediction.arousal", "label.arousal"]][10:49].T.to_numpy()
    r = stats.pearsonr(predicted, true).statistic
    ccc = 2 * r * predicted.std() * true.std() / (predicted.var() + true.var() + (predicted.mean() - true.mean()) ** 2)
    assert (metrics["corr.arousal"], metrics["ccc.arousal"]) == pytest.approx((r, ccc))
    assert metrics["mae"] == pytest.approx(52 * (metrics["mae.valence"] / 4 + metrics["mae.arousal"] / 100) / 2)
    assert metrics.keys() == set(TASK.metric_names())
    for part in (table, table[:10]):
        assert TASK.main_score(part) == pytest.approx(TASK.metrics(part)["mae"])
    assert TASK.caption({"valence": 3.14, "arousal": 50}) == "valence 3.1, arousal 50.0"
    assert TASK.remarks(table[:10]) == ["Not scored, since no row is labelled with it: arousal."]


def test_fine_tuning_keeps_a_scores_answers_and_range_by_its_name():
    source = SeveralScores(TASK.names, TASK.ranges, tuple("abcdefgABCDEFG"))
    names = ("arousal", "dominance", "valence")
    inherited = SeveralScores(names, ((10, 60), (1, 3), (0, 5))).inherit(source)
    assert inherited["score_range"] == [0, 100, 1, 3, 0, 5]
    shared = SeveralScores(names, ((0, 100),) * 3, tuple(inherited["answers"])).shared_outputs(source)
    assert list(shared.items()) == list(zip([*range(7), *range(14, 21)], [*range(7, 14), *range(7)], strict=True))
    assert AFFECT.inherit(TASK) == AFFECT.shared_outputs(TASK) == TASK.shared_outputs(Scores(1, 5)) == {}


def test_the_affect_target_is_a_gaussian_whose_centre_is_read_back():
    labels = torch.tensor([[2.2, 70.0], [4.0, 33.0]])
    weights = AFFECT.answer_weights(labels)
    cells = [list(cell.values()) for cell in AFFECT.answer_values()]
    density = stats.multivariate_normal([2.2, 70], np.diag([0.25, 6.25]) ** 2).pdf(cells)
    np.testing.assert_allclose(weights[0], density / density.sum(), atol=1e-6)
    outputs = answered(AFFECT, (weights + 1e-12).log() + 3)
    torch.testing.assert_close(outputs["predictions"], labels, rtol=0.01, atol=0)
    assert outputs["distribution"][1].argmax() == 6 * 9 + 3
    torch.testing.assert_close(outputs["distribution"].sum((1, 2)), torch.ones(2))


def test_affect_learns_the_joint_distribution_and_from_half_a_rating_only_its_marginal():
    labels = torch.tensor([[2.0, 50.0], [2.0, NAN]])
    torch.manual_seed(0)
    grid = torch.rand(9, 9).softmax(1) * torch.rand(9, 1).softmax(0)
    independent = grid.sum(1, keepdim=True) * grid.sum(0)
    moved = grid.roll(3, dims=1)
    losses = [AFFECT.answer_loss(each.log().view(1, 81).repeat(2, 1), labels) for each in (grid, independent, moved)]
    assert abs(losses[0][0] - losses[1][0]) > 1e-3
    assert losses[0][1] == pytest.approx(losses[2][1])


def test_a_probe_leaves_little_probability_in_cells_that_no_rating_is_near():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(40, 8)), torch.tensor(random.normal([3, 50], [0.3, 8], size=(40, 2)))
    log_probs = torch.tensor(random.normal(size=(40, 81))).log_softmax(1).numpy()
    scale, bias, _ = fit_correction(log_probs, {"text": features}, labels, np.arange(40) % 5, [True] * 81, AFFECT)
    distribution = answered(AFFECT, torch.tensor(scale * log_probs + bias))["distribution"].mean(0)
    assert distribution[2:7, 2:7].sum() > 0.97


def test_the_prompt_is_that_of_a_single_score_and_the_paper_layout_lists_the_answers(build):
    rated = rated_rows(8)
    model, processor = build(rated)
    single = Scores(1, 5, Scores(1, 5).answer_words("en"))
    assert model.config.template == single.templates["fast", "en"].replace("{answers}", single.list_answers("en"))
    assert model(**processor(rated)).predictions.shape == (8, 2)

    model, processor = build(rated, layout="paper", prompt_language="zh")
    batch = processor(rated)
    listed = ", ".join(answer.strip() for answer in model.config.answers[7:])
    assert f"arousal: {listed}。" in processor.tokenizer.decode(batch["prompts"][0].suffix)
    assert model.train()(**batch).loss.isfinite()


@pytest.mark.parametrize(("model_type", "task"), [("mvfa", None), ("lmf", "affect")])
def test_a_run_learns_each_score_and_its_model_opens_again(model_type, task, backbone, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(results, "_RESAMPLES", 20)
    splits = ["train"] * 80 + ["validation"] * 56 + ["test"] * 16
    rated = [row | {"split": split} for row, split in zip(rated_rows(152), splits, strict=True)]
    data, run = tiny.write_rows(tmp_path / "rows.jsonl", rated), tmp_path / "run"
    settings = tiny.QUICK | {"learning_rate": 1e-2, "num_train_epochs": 6, "report": task == "affect"}
    settings["backbone"] = backbone("llama" if model_type == "mvfa" else "bert")
    scores = mvfa.train(data=data, output_dir=run, model_type=model_type, task=task, **settings)
    assert min(scores[f"test_{kind}corr.{name}"] for kind in ("", "linear_") for name in TASK.names) > 0.8

    cli("predict", data, "--model", run, "--output", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert (table["low.arousal"] <= table["prediction.arousal"]).all() and table["high.valence"].max() <= 5
    assert table["prediction.arousal"].between(15, 90).all()
    if task == "affect":
        affect = json.loads((run / "report.json").read_text())["affect"]
        assert np.shape(affect["means"]["Predicted"]) == (9, 9) and affect["examples"][1]["rating"] == [4.6, 60]
        assert "Highest predicted valence" in (run / "report.html").read_text()
        return

    # A probe on few rows learns a new score, and keeps the one that it knew.
    few = rated_rows(48, seed=1)
    few = [row | {"id": f"new-{row['id']}", "label.gloom": 6 - row["label.valence"]} for row in few]
    for row in few:
        del row["label.arousal"]
    data = tiny.write_rows(tmp_path / "few.jsonl", few)
    scores = mvfa.train(data=data, model=run, output_dir=tmp_path / "few", dtype="float32", report=False)
    assert min(scores["cv_corr.gloom"], scores["cv_corr.valence"]) > 0.8
