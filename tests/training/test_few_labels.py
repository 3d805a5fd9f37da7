"""With few labels a run sets none aside, and fine-tuning fits a probe to the frozen model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from safetensors.torch import load_file
from scipy.special import log_softmax
from transformers import TrainerCallback

import mvfa
from mvfa.data.rows import to_utterances
from mvfa.data.splits import training_folds
from mvfa.scoring import evaluate
from mvfa.tasks import Classes
from mvfa.training import results
from mvfa.training.few_labels import Plan, choose_plan
from mvfa.training.probe_fit import fit_correction
from mvfa.training.settings import Settings
from mvfa.utterance import Utterance

PROBE = {"dtype": "float32", "report": False}
LABELS = list(tiny.WORDS)
WITH_PULSE = ["text", "audio", "video", "pulse"]


@pytest.fixture(autouse=True)
def starter(trained, tmp_path, monkeypatch):
    """A tiny model without its run's records stands in for the starter."""
    ignored = shutil.ignore_patterns("checkpoint-*", "splits.json", "run.json")
    monkeypatch.setattr(mvfa.starter, "FOLDER", shutil.copytree(trained().folder, tmp_path / "tiny", ignore=ignored))
    monkeypatch.setattr(results, "_RESAMPLES", 20)
    return mvfa.starter.FOLDER


@pytest.fixture
def train(tmp_path):
    """`train(rows, name, **settings)` trains into `tmp_path / name`, and returns the results."""

    def run(rows, name="run", **settings):
        return mvfa.train(
            data=tiny.write_rows(tmp_path / f"{name}.jsonl", rows), output_dir=tmp_path / name, **settings
        )

    return run


def new_rows(count=48, task="classes", seed=1, **renamed):
    rows = tiny.make_rows(count, task, seed)
    return [
        row | {"id": f"{seed}-{row['id']}", "label": renamed.get(row["label"], row["label"]), "text": f"{row['text']}?"}
        for row in rows
    ]


def predict(folder, rows):
    model, processor = (each.from_pretrained(folder) for each in (mvfa.MVFAModel, mvfa.MVFAProcessor))
    return mvfa.predict(model, processor, [{name: row[name] for name in row if name != "label"} for row in rows])


def accuracy(folder, rows):
    return np.mean(predict(folder, rows).values == [row["label"] for row in rows])


def test_a_probe_learns_new_names_and_leaves_an_ordinary_model(train, starter, tmp_path, log):
    names = {"anger": "complaint", "joy": "happy", "sadness": "anger"}
    found = train(new_rows(**names), model="starter", **PROBE | {"report": True})
    assert found["cv_rows"] == 48 and found["probe_kept"] and not any(name.startswith("test_") for name in found)
    assert found["cv_before_weighted_f1"] < 0.7 < found["cv_weighted_f1"]
    assert found["cv_weighted_f1_low"] <= found["cv_weighted_f1"] <= found["cv_weighted_f1_high"]
    assert accuracy(tmp_path / "run", new_rows(seed=2, **names)) > 0.85
    assert "happy (was joy); new labels: complaint; labels left out: sadness" in log.text

    old, new = (load_file(each / "model.safetensors") for each in (starter, tmp_path / "run"))
    assert all(torch.equal(old[name], new[name]) for name in old if not name.startswith("familiarity"))
    table = pd.read_csv(tmp_path / "run" / "cv_predictions.csv")
    assert (table["prediction"] == table["label"]).mean() == found["cv_accuracy"]
    card = (tmp_path / "run" / "README.md").read_text()
    assert "fine-tuned from mvfa's starter" in card and "before fine-tuning" in card and "learning_rate" not in card
    for place in (log.text, card, (tmp_path / "run" / "report.html").read_text()):
        assert "cross-validated in 5 folds, keeping each group" in place
    assert json.loads((tmp_path / "run" / "config.json").read_text())["calibration"]["temperature"] > 0
    with pytest.raises(ValueError, match="Its cross-validated results are in"):
        evaluate(mvfa.Predictor(tmp_path / "run"), tmp_path / "run.jsonl")


def test_before_the_probe_the_model_answers_as_its_source_whatever_streams_are_new(starter, tmp_path):
    table = tiny.write_rows(tmp_path / "rows.jsonl", [row | {"pulse.rate": at} for at, row in enumerate(new_rows())])
    run = mvfa.Run.from_settings(
        data=table, model="starter", modalities=WITH_PULSE, output_dir=tmp_path / "run", **PROBE
    )
    processor = run.processor_class(run.config)
    trainer = run.trainer_class(
        run.load_model(), run.resolved.arguments, run.encode(processor)["train"], processing_class=processor
    )
    trainer.train()
    source = mvfa.MVFAModel.from_pretrained(starter, dtype="float32", calibration=None)
    expected = mvfa.predict(source, mvfa.MVFAProcessor(source.config), run.rows["train"]).arrays["logits"]
    assert "pulse" in trainer.model.config.streams
    np.testing.assert_allclose(trainer.before.arrays["logits"], expected, atol=1e-4)


def test_a_stream_that_the_source_lacks_reaches_the_answer(train, tmp_path):
    def marked(seed):
        signs = np.random.default_rng(seed).choice([-1, 1], 48)
        pairs = zip(new_rows(seed=seed), signs, strict=True)
        return [
            row | {"pulse.rate": 70 + 9 * int(sign), "label": "tense" if sign > 0 else "calm"} for row, sign in pairs
        ]

    train(marked(1), model="starter", modalities=WITH_PULSE, **PROBE)
    assert accuracy(tmp_path / "run", marked(2)) > 0.95


def test_a_probe_turns_classes_into_scores(train, tmp_path):
    found = train(new_rows(task="scores"), model="starter", **PROBE)
    rows = new_rows(task="scores", seed=2)
    assert np.abs(predict(tmp_path / "run", rows).values - [row["label"] for row in rows]).mean() < 0.2
    assert found["cv_mae"] < 0.5 * found["cv_baseline_mae"]


def test_a_model_with_a_probe_is_fine_tuned_again_and_not_scored_on_what_it_knows(train, tmp_path, log):
    names = {"anger": "joy", "joy": "sadness", "sadness": "anger"}
    first, unseen = new_rows(**names), new_rows(seed=3, **names)
    train(first, "first", model="starter", **PROBE)
    more = [row | {"text": f"so {row['text']}", "group": "", "dialogue": ""} for row in new_rows(6, seed=2, **names)]
    found = train(first[:8] + more, "second", model=tmp_path / "first", **PROBE)
    assert found["cv_rows"] == 6 and "8 rows that the model had learned before were not scored" in log.text
    train(more, "third", model=tmp_path / "first", max_steps=1, **PROBE)
    assert all(accuracy(tmp_path / name, unseen) > 0.85 for name in ("second", "third"))


@pytest.mark.parametrize("method", ["probe", "gradient descent"])
def test_labels_that_can_only_be_learned_by_heart_score_as_chance(train, backbone, method):
    """Each person has one label and a voice of their own, so a leak between folds would show."""
    random, rows = np.random.default_rng(0), []
    for person in range(18):
        voice = random.normal(size=(1, 40))
        for take in range(3):
            audio = (voice + 0.05 * random.normal(size=(1, 40))).astype("float32")
            rows.append({"id": f"{person}-{take}", "group": str(person), "label": LABELS[person % 3], "audio": audio})
    training = tiny.QUICK | {"backbone": backbone(), "learning_rate": 1e-2, "num_train_epochs": 10, "stream_noise": 0}
    settings = {"model": "starter", **PROBE} if method == "probe" else training | {"cross_validate": None}
    assert train(rows, "apart", **settings)["cv_accuracy"] < 0.6
    assert train([row | {"group": ""} for row in rows], "mixed", **settings)["cv_accuracy"] > 0.75


def test_from_scratch_the_model_that_is_kept_has_trained_on_every_row(train, backbone, tmp_path, log):
    class CountTrainings(TrainerCallback):
        count = 0

        def on_train_begin(self, *args, **kwargs):
            self.count += 1

    settings = tiny.QUICK | {"backbone": backbone(), "cross_validate": None, "mute_harmful_streams": False}
    found = train(new_rows(), callbacks=[counter := CountTrainings()], **settings)
    assert counter.count == 1 and found["cv_rows"] == 48 and "cv_ece" not in found
    assert f"beside {found['cv_linear_weighted_f1']:.4f} for a linear model" in log.text
    assert log.text.count("held-out weighted_f1") == 3 and log.text.count("Epoch ") == 2

    run = mvfa.Run.from_settings(data=tmp_path / "run.jsonl", output_dir=tmp_path / "plain", **settings)
    plain = mvfa.MVFATrainer(
        run.load_model(), run.resolved.arguments, run.rows["train"], processing_class=run.processor_class(run.config)
    )
    plain.train()
    torch.testing.assert_close(load_file(tmp_path / "run" / "model.safetensors"), plain.model.stored_weights())


def test_given_test_rows_are_scored_before_and_after_and_choose_nothing(train, starter, tmp_path):
    rows = [
        row | {"split": "train" if at < 32 else "test"} for at, row in enumerate(new_rows(joy="anger", anger="joy"))
    ]
    found = train(rows, model="starter", **PROBE)
    assert found["test_before_accuracy"] == accuracy(starter, rows[32:]) < found["test_accuracy"]
    assert found["cv_rows"] == 32
    assert {"test_weighted_f1_low", "test_linear_weighted_f1"} <= found.keys()
    train(rows[:32] + [row | {"label": "joy"} for row in rows[32:]], "other", model="starter", **PROBE)
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "other"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_probe_can_also_be_judged_on_rows_that_are_set_aside(train):
    found = train(new_rows(64), model="starter", cross_validate=False, **PROBE)
    assert found["cv_rows"] + found["eval_rows"] + found["test_rows"] == 64
    assert {"eval_linear_weighted_f1", "test_before_weighted_f1"} <= found.keys()


def test_a_few_corrections_keep_the_classes_that_they_lack(train, tmp_path):
    rows = [row for row in new_rows(120, joy="happy") if row["label"] != "sadness"]
    train(rows[:12], "few", model="starter", **PROBE)
    assert "sadness" in predict(tmp_path / "few", new_rows(seed=2)).values
    assert mvfa.MVFAConfig.from_pretrained(tmp_path / "few").labels == ["anger", "happy", "sadness"]
    train(rows, "many", model="starter", **PROBE)
    assert mvfa.MVFAConfig.from_pretrained(tmp_path / "many").labels == ["anger", "happy"]
    train(rows[:12], "several", model="starter", task="labels", **PROBE)
    assert mvfa.MVFAConfig.from_pretrained(tmp_path / "several").labels == ["anger", "happy"]


def test_a_probe_that_does_not_help_is_not_kept(train, starter, tmp_path, monkeypatch, log):
    def harmful(log_probs, *_):
        return -1.0, np.zeros(log_probs.shape[1]), {}

    monkeypatch.setattr("mvfa.training.probe_trainer.fit_correction", harmful)
    found = train(new_rows(), model="starter", **PROBE)
    assert not found["probe_kept"] and found["cv_accuracy"] == found["cv_before_accuracy"]
    assert "a probe was not clearly better" in log.text
    rows = new_rows(seed=2)
    assert predict(tmp_path / "run", rows).values.tolist() == predict(starter, rows).values.tolist()


def test_features_that_tell_nothing_leave_a_sound_model_nearly_as_it_is():
    random = np.random.default_rng(0)
    log_probs = log_softmax(1.5 * random.normal(size=(1060, 4)), axis=1)
    targets, noise = random.multinomial(1, np.exp(log_probs)), random.normal(size=(1060, 300))
    labels, task = torch.from_numpy(targets[:60].argmax(1)), Classes(tuple("abcd"))
    scale, bias, weights = fit_correction(
        log_probs[:60], {"x": noise[:60]}, labels, np.arange(60) % 5, [False] * 4, task
    )
    corrected = scale * log_probs + bias + noise @ weights["x"].T
    assert np.mean(corrected.argmax(1) == log_probs.argmax(1)) > 0.85


@pytest.mark.parametrize(
    ("change", "kept"), [({}, "group"), ({"group": "one"}, "dialogue"), ({"group": "one", "dialogue": "one"}, None)]
)
def test_folds_keep_together_as_much_as_the_rows_allow(change, kept):
    rows = to_utterances([row | change | {"speaker": ""} for row in tiny.make_rows(40)])
    folds, ties = training_folds(rows, 5)
    assert np.bincount([folds.of(row) for row in rows]).tolist() == [8] * 5
    assert ties[:1] == ([kept] if kept else [])
    if kept:
        assert len({(getattr(row, kept), folds.of(row)) for row in rows}) == len({getattr(row, kept) for row in rows})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"probe": True}, "--probe needs a trained --model"),
        ({"probe": True, "model": "starter", "learning_rate": 0.1}, "cannot go with --learning_rate"),
        ({"cross_validate": True, "early_stopping_patience": 2}, "cannot go with --early_stopping_patience"),
    ],
)
def test_what_cannot_be_honoured_is_refused(train, settings, message):
    with pytest.raises(ValueError, match=message):
        train(new_rows(), **settings)


@pytest.mark.parametrize(
    ("count", "frames", "settings", "plan"),
    [
        (399, 2, {}, Plan(carves=False, fits_probe=False, folds=3)),
        (400, 2, {}, Plan(carves=True, fits_probe=False, folds=0)),
        (599, 2, {"model": "starter"}, Plan(carves=False, fits_probe=True, folds=5)),
        (600, 2, {"model": "starter"}, Plan(carves=True, fits_probe=False, folds=0)),
        (2000, 1, {"model": "starter"}, Plan(carves=False, fits_probe=True, folds=5)),
        (50, 1, {"model": "starter", "num_train_epochs": 3}, Plan(carves=False, fits_probe=False, folds=3)),
        (50, 1, {"model": "starter", "cross_validate": False}, Plan(carves=True, fits_probe=True, folds=5)),
    ],
)
def test_the_plan_follows_the_rows_and_the_flags(count, frames, settings, plan):
    rows = [Utterance("", label="joy", streams={"audio": np.zeros((frames, 2))})] * count
    assert choose_plan(Settings.of({"data": "a.csv", "output_dir": "b", **settings}), rows, is_study=False) == plan


def test_three_rows_are_enough_to_fine_tune(train):
    assert train(new_rows(3), model="starter", **PROBE)["cv_rows"] == 3
