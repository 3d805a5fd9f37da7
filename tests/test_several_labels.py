"""`--task labels`: any number of labels for each row."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from sklearn import metrics as reference

import mvfa
from mvfa.tasks import Classes, Labels, ValidationRows, infer_task
from mvfa.tasks.thresholds import DEFAULT_THRESHOLD, choose_thresholds
from mvfa.utterance import LabelValues, Utterance

TASK = Labels(("anger", "fear", "joy"))
# In these tables each of the tiny data's classes stands for a set of labels.
SETS = {"anger": "fear;anger", "joy": "joy", "sadness": "none"}


def rows(*labels):
    return [Utterance(str(at), label=label, origin=f"t.csv, row {at + 2}") for at, label in enumerate(labels)]


def labelled_rows(count, seed=0):
    return [row | {"label": SETS[row["label"]]} for row in tiny.make_rows(count, seed=seed)]


def concluded(task, log_odds, calibration=None, present=None):
    logits = torch.nn.functional.pad(torch.as_tensor(log_odds), (0, 1)).log_softmax(-1)
    return task.conclude({"logits": logits}, present or {}, calibration or {})


def table_of(task, log_odds, targets=None):
    columns = task.columns({name: values.numpy() for name, values in concluded(task, log_odds).items()})
    labels = {} if targets is None else {"label": [task.label_cells(each)["label"] for each in targets.tolist()]}
    return pd.DataFrame(columns | labels)


def simulate(count, seed=0):
    """Return true log-odds, and labels that are drawn from them. The last label is rare."""
    torch.manual_seed(seed)
    log_odds = 2 * torch.randn(count, 3) + torch.tensor([0.0, -2.0, -5.0])
    return log_odds, torch.bernoulli(log_odds.sigmoid())


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        ("Joy; anger;", "anger;joy"),
        (LabelValues({"joy": 0.2, "fear": 0, "unused": 0}), "joy"),
        (LabelValues({"joy": 0, "fear": 0}), "none"),
        (LabelValues({"None": 1}), "none"),
        (LabelValues({"none": 3, "fear": 1}), "fear"),
    ],
)
def test_a_label_applies_if_it_is_named_or_above_zero(label, shown):
    assert TASK.label_cells(TASK.target(*rows(label))) == {"label": shown}


@pytest.mark.parametrize(
    ("label", "message"), [("joy;awe", "unknown label 'awe'"), (LabelValues({"joy": -1}), "joy is -1")]
)
def test_a_bad_label_is_refused_with_its_row(label, message):
    with pytest.raises(ValueError, match=f"t.csv, row 2, column 'label': {message}"):
        TASK.target(*rows(label))


@pytest.mark.parametrize("name", ["None", "joy;fear"])
def test_a_name_that_a_prediction_could_not_show_is_refused(name):
    with pytest.raises(ValueError, match="cannot be called"):
        Labels(("anger", name))


def test_a_row_may_get_no_label_only_if_a_training_row_has_none():
    always, sometimes = (infer_task(rows("joy;anger", last), task="labels") for last in ("Joy", "none"))
    assert always.labels == sometimes.labels == ("anger", "joy")
    log_odds = [[-3.0, -2.0], [1.0, 2.0]]
    assert table_of(always, log_odds)["prediction"].tolist() == ["joy", "anger;joy"]
    assert table_of(sometimes, log_odds)["prediction"].tolist() == ["none", "anger;joy"]


def test_entries_start_with_what_applies_even_if_another_label_is_likelier():
    row = {"prediction": "fear", "p_anger": 0.4, "p_fear": 0.2, "p_joy": 0.1}
    assert [tuple(entry.values()) for entry in TASK.entries(row)] == [
        ("fear", 0.2, True),
        ("none", pytest.approx(0.6 * 0.8 * 0.9), False),
        ("anger", 0.4, False),
        ("joy", 0.1, False),
    ]


def test_the_review_score_is_the_chance_of_any_wrong_decision():
    outputs = concluded(TASK, torch.tensor([[0.9, 0.4, 0.1]]).logit())
    assert outputs["predictions"].tolist() == [[True, True, False]]
    assert outputs["review_score"].item() == pytest.approx(1 - 0.9 * 0.4 * 0.9, abs=1e-6)


def test_the_metrics_are_those_of_scikit_learn():
    log_odds, true = simulate(400)
    table, p = table_of(TASK, log_odds, true), log_odds.sigmoid().double().numpy()
    given = p >= DEFAULT_THRESHOLD
    expected = {
        "macro_f1": reference.f1_score(true, given, average="macro"),
        "micro_f1": reference.f1_score(true, given, average="micro"),
        "macro_precision": reference.precision_score(true, given, average="macro"),
        "macro_recall": reference.recall_score(true, given, average="macro"),
        "exact_match": reference.accuracy_score(true, given),
        "mean_average_precision": reference.average_precision_score(true, p),
        "nll": reference.log_loss(true.ravel(), p.ravel()),
        "f1_joy": reference.f1_score(true[:, 2], given[:, 2]),
    }
    metrics = TASK.metrics(table)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert TASK.main_score(table[["prediction", "label"]]) == metrics["macro_f1"]


def test_a_row_without_a_prediction_is_wrong_and_an_absent_label_is_not_counted():
    metrics = TASK.metrics(pd.DataFrame({"label": ["joy", "joy", "none"], "prediction": ["joy", None, None]}))
    assert (metrics["macro_f1"], metrics["exact_match"]) == pytest.approx((2 / 3, 1 / 3))
    assert "f1_anger" not in metrics


def test_calibration_recovers_the_true_odds_also_where_a_modality_is_missing():
    log_odds, targets = simulate(6000)
    present = {"audio": torch.arange(6000) % 2 == 0}
    slopes, biases = torch.tensor([[3.0, 1.5, 2.0], [2.0, 0.0, -1.0]])
    distorted = slopes * log_odds.where(present["audio"][:, None], 2 * log_odds) + biases
    calibration = TASK.fit_calibration(ValidationRows(concluded(TASK, distorted), present, targets), list)
    fitted = concluded(TASK, distorted, json.loads(json.dumps(calibration)), present)
    assert (fitted["logits"][:, :-1].sigmoid() - log_odds.sigmoid()).abs().mean() < 0.015
    assert (fitted["review_score"] > calibration["review_threshold"]).float().mean() == pytest.approx(0.2, abs=0.01)


def test_thresholds_come_near_the_best_f1_on_new_rows():
    log_odds, targets = simulate(1000)
    thresholds = choose_thresholds(log_odds.sigmoid(), targets)
    log_odds, targets = simulate(20_000, seed=1)
    for p, true, threshold in zip(log_odds.sigmoid().T, targets.T, thresholds, strict=True):
        precision, recall, _ = reference.precision_recall_curve(true, p)
        best = np.max(2 * precision * recall / (precision + recall).clip(min=1e-9))
        assert reference.f1_score(true, p >= threshold) > best - 0.02
    assert thresholds[0] > thresholds[1] > thresholds[2]


def test_a_label_that_validation_hardly_has_keeps_about_the_default_threshold():
    probabilities, targets = torch.linspace(0, 0.2, 200)[:, None].expand(-1, 2), torch.zeros(200, 2)
    targets[0, 1] = 1
    assert choose_thresholds(probabilities, targets) == pytest.approx([DEFAULT_THRESHOLD] * 2, abs=0.05)


def test_fine_tuning_keeps_the_answers_of_known_labels():
    classes = Classes(("joy", "awe", "anger"), (" joy", " A", " B"))
    assert TASK.shared_outputs(classes) == {0: 2, 2: 0}
    assert TASK.inherit(classes) == {"answers": [" B", " fear", " joy", " none"]}
    assert TASK.shared_outputs(Labels(("joy", "awe"))) == {2: 0, 3: 2}


@pytest.mark.parametrize("settings", [{}, {"layout": "paper", "prompt_language": "zh"}])
def test_the_llm_gives_each_word_its_odds_against_none(build, settings):
    data = labelled_rows(6)
    model, processor = build(data, task="labels", **settings)
    batch = processor(data)
    with torch.no_grad():
        output = model(**batch)
        words = model.engine.score(batch["prompts"], model.get_pseudo_tokens(**batch), batch["answers"])[..., 0]
    probabilities = words[:, :3].exp() / (words[:, :3].exp() + words[:, 3:].exp())
    torch.testing.assert_close(output.logits[:, :3].sigmoid(), probabilities)
    assert output.loss.item() == pytest.approx(3 * reference.log_loss(batch["labels"].ravel(), probabilities.ravel()))


@pytest.mark.parametrize("model_type", ["mvfa", "lmf"])
def test_a_run_learns_the_sets_and_its_files_agree(backbone, tmp_path, model_type):
    data = [row | {"split": ["train", "validation", "test"][at // 64]} for at, row in enumerate(labelled_rows(192))]
    path, folder = tiny.write_rows(tmp_path / "data" / "rows.jsonl", data), tmp_path / "run"
    settings = tiny.QUICK | {"learning_rate": 1e-2, "num_train_epochs": 6, "report": model_type == "mvfa"}
    llm = backbone("llama" if model_type == "mvfa" else "bert")
    results = mvfa.train(data=path, task="labels", output_dir=folder, model_type=model_type, backbone=llm, **settings)
    assert results["test_macro_f1"] > 0.9 and results["test_linear_macro_f1"] > 0.9

    pipe = transformers.pipeline("multimodal-affect", model=str(folder), dtype="float32")
    assert len(pipe.model.config.calibration["thresholds"]) == 3
    table = pipe.model.task.read_table(folder / "test_predictions.csv")
    assert {"anger;fear", "joy", "none"} <= set(table["prediction"])
    assert pipe.model.task.metrics(table)["nll"] == pytest.approx(results["test_nll"], abs=1e-4)
    answers = pipe(mvfa.load_dataset(path, several_labels=True)["test"], top_k=None)
    applying = [";".join(sorted(entry["label"] for entry in entries if entry["applies"])) for entries in answers]
    assert applying == table["prediction"].tolist()
    if settings["report"]:
        assert "Scores by label" in (folder / "report.html").read_text()


def test_a_model_of_classes_is_fine_tuned_to_labels_on_few_rows(trained, tmp_path):
    path = tiny.write_rows(tmp_path / "data" / "rows.jsonl", labelled_rows(48, seed=1))
    results = mvfa.train(
        data=path,
        task="labels",
        model=str(trained().folder),
        output_dir=tmp_path / "run",
        dtype="float32",
        report=False,
    )
    assert results["cv_macro_f1_low"] <= results["cv_macro_f1"] and results["cv_macro_f1"] > 0.9
