import math

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

import mvfa
from mvfa.inference import Predictor
from mvfa.scoring import evaluate
from mvfa.tasks import Classes, infer_task
from mvfa.utterance import LabelValues, Utterance

TASK = Classes(("anger", "joy", "sadness"))
# Of ten raters, six hear each class as it was meant, and four hear the next one.
HEARD = {"anger": {"anger": 6, "joy": 4}, "joy": {"joy": 6, "sadness": 4}, "sadness": {"sadness": 6, "anger": 4}}
ENTROPY = -(0.6 * math.log(0.6) + 0.4 * math.log(0.4))


def rows(*numbers):
    labels = [LabelValues(dict(zip(TASK.labels, each, strict=True))) for each in numbers]
    return [Utterance(str(at), label=label, origin=f"t.csv, row {at + 2}") for at, label in enumerate(labels)]


@pytest.mark.parametrize(
    "numbers",
    [[(7, 3, 0), (1, 2, 8)], [(0.67, 0.33, 0), (0.33, 0.33, 0.33)], [(60, 30, 10), (5, 5, 90)], [(1, 0, 0), (0, 1, 0)]],
)
def test_votes_shares_and_single_ticks_are_classes(numbers):
    assert infer_task(rows(*numbers)) == TASK


@pytest.mark.parametrize("numbers", [[(1, 0, 0)] * 19 + [(1, 1, 0)], [(3, 0, 0), (3, 3, 2), (0, 1, 0)]])
def test_ticks_and_intensities_are_not_taken_for_votes(numbers):
    with pytest.raises(ValueError, match="--task labels"):
        infer_task(rows(*numbers))


@pytest.mark.parametrize(("numbers", "message"), [((0, 0, 0), "no class has a vote"), ((3, -1, 0), "negative")])
def test_a_row_without_usable_votes_is_named(numbers, message):
    with pytest.raises(ValueError, match=rf"t\.csv, row 2, column 'label': .*{message}"):
        TASK.target(*rows(numbers))


def test_metrics_score_confidence_against_every_rater_and_accept_either_side_of_a_tie():
    labels = [TASK.label_cells(TASK.target(row)) for row in rows((2, 2, 0), (1, 3, 0))]
    probabilities = np.array([[0.2, 0.7, 0.1], [0.5, 0.4, 0.1]])
    outputs = {"logits": np.log(probabilities), "predictions": probabilities.argmax(1), "review_score": np.zeros(2)}
    table = pd.concat([pd.DataFrame(TASK.columns(outputs)), pd.DataFrame(labels)], axis="columns")
    metrics = TASK.metrics(table)
    assert metrics["accuracy"] == 0.5 and metrics["rater_accuracy"] == (0.5 + 0.25) / 2
    assert metrics["nll"] == pytest.approx(-np.log([0.2, 0.7, 0.5, 0.4]) @ [0.5, 0.5, 0.25, 0.75] / 2)
    assert TASK.main_score(table) == metrics["weighted_f1"]


def test_answers_of_several_tokens_are_trained_on_each_raters_vote():
    torch.manual_seed(0)
    drawn = TASK.answer_indices(torch.tensor([[0.25, 0.75, 0.0]] * 2000), training=True)
    assert (drawn.bincount(minlength=3) / 2000).tolist() == pytest.approx([0.25, 0.75, 0], abs=0.03)


@pytest.mark.parametrize("model_type", ["mvfa", "tfn"])
def test_a_model_learns_the_shares_of_the_votes(model_type, backbone, tmp_path):
    splits = ["train"] * 128 + ["validation"] * 64 + ["test"] * 32
    data = [
        row | {"split": split} | {f"heard.{name}": HEARD[row["label"]].get(name, 0) for name in TASK.labels}
        for row, split in zip(tiny.make_rows(len(splits)), splits, strict=True)
    ]
    path, folder = tiny.write_rows(tmp_path / "rows.jsonl", data), tmp_path / "run"
    settings = tiny.QUICK | {"learning_rate": 1e-2, "num_train_epochs": 8, "modalities": ["audio", "video"]}
    if model_type == "mvfa":
        settings |= {"backbone": backbone("llama"), "report": True}
    results = mvfa.train(data=path, output_dir=folder, model_type=model_type, columns=["label=heard"], **settings)

    # A model of the majority cannot tell the second class from the third, and so does no better than 0.95.
    assert ENTROPY <= results["test_nll"] < 0.93
    assert results["rater_alpha"] == pytest.approx(0.2, abs=0.01)
    assert "Krippendorff" in (folder / "README.md").read_text()
    assert TASK.metrics(TASK.read_table(folder / "test_predictions.csv"))["nll"] == pytest.approx(results["test_nll"])
    again = evaluate(Predictor(folder, dtype="float32"), path).results
    assert again["nll"] == pytest.approx(results["test_nll"], abs=1e-4)
