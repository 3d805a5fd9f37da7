from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny

import mvfa
from mvfa.data.rows import to_utterances
from mvfa.data.writing import write_table
from mvfa.prediction.baseline import linear_baseline
from mvfa.prediction.predictions import table_metrics


@pytest.fixture
def predictor(trained):
    return lambda *kind: mvfa.Predictor(trained(*kind).folder, dtype="float32")


def with_cells(task, *cells):
    rows = to_utterances(tiny.make_rows(len(cells), task))
    return [replace(row, cells={"id": row.id, **own}) for row, own in zip(rows, cells, strict=True)]


def test_the_inputs_columns_follow_the_results_and_never_replace_one(predictor, tmp_path):
    loaded = predictor("mvfa", "scores")
    rows = with_cells(
        "scores",
        {"Status": "sent", "low": "yes", "label": "-0.80", "age": 31, "code": "007"},
        {"Status": "draft", "low": "no", "label": "0.6", "age": None, "code": 8},
    )
    predictions = mvfa.predict(loaded.model, loaded.processor, rows, labels=True)
    table = predictions.table()
    assert table.columns.tolist()[-5:] == ["label", "input_Status", "input_low", "age", "code"]
    assert table["input_Status"].tolist() == ["sent", "draft"] and table["code"].tolist() == ["007", "8"]
    for name in ("out.parquet", "out.csv"):
        write_table(table, tmp_path / name)
    assert ",31," in (tmp_path / "out.csv").read_text()
    assert table_metrics(predictions.task.read_table(tmp_path / "out.csv"), predictions.task) == predictions.metrics()
    assert mvfa.predict(loaded.model, loaded.processor, rows).table()["label"].tolist() == ["-0.80", "0.6"]


def test_a_share_for_review_starts_with_the_rows_that_are_always_flagged(predictor):
    loaded, rows = predictor(), tiny.make_rows(10, seed=4)
    rows[0]["audio"] *= 1000
    rows[1] = {"id": "empty"}
    predictions = mvfa.predict(loaded.model, loaded.processor, rows)
    assert np.flatnonzero(predictions.table()["review"]).tolist() == [0, 1]
    table = predictions.table(review=0.3)
    assert np.flatnonzero(table["review"]).tolist() == [0, 1, table["review_score"][2:].idxmax()]
    counts = predictions.status_counts()
    assert (counts["ok"], counts["audio unlike the training data"], counts["no prediction"]) == (8, 1, 1)


def test_a_junk_label_never_blocks_a_prediction(predictor):
    loaded = predictor("mvfa", "scores")
    frame = pd.DataFrame({"text": ["a", "b", "c"], "label": ["0.5", "0.7", "1.2x"]})
    assert mvfa.predict(loaded.model, loaded.processor, frame).valid.all()


@pytest.mark.parametrize(("model_type", "task"), [("mvfa", "classes"), ("mvfa", "scores"), ("almt", "classes")])
@pytest.mark.parametrize("kept", ["text", "audio"])
def test_the_linear_baseline_learns_from_each_modality_and_never_from_test_labels(predictor, model_type, task, kept):
    loaded = predictor(model_type, task)
    examples = loaded.processor.encode(tiny.make_rows(240, task, seed=7))
    examples = [example.without({"text", "audio", "video"} - {kept}) for example in examples]
    training, validation, test = examples[:120], examples[120:180], examples[180:]
    results = linear_baseline(loaded.model, training, validation, test)
    metric, chance = ("test_linear_accuracy", 1 / 3) if task == "classes" else ("test_linear_corr", 0)
    assert results[metric] > chance + 0.3

    wrong = [replace(each, target=(each.target + 1) % 3 if task == "classes" else -each.target) for each in test]
    other = linear_baseline(loaded.model, training, validation, wrong)
    assert other[metric] < chance
    chosen = {name: value for name, value in results.items() if name.startswith("eval_")}
    assert {name: other[name] for name in chosen} == pytest.approx(chosen, abs=1e-3)
