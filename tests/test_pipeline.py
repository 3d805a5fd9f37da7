import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tiny
import transformers

import mvfa

KINDS = [("mvfa", "classes"), ("mvfa", "scores"), ("almt", "classes"), ("almt", "scores"), ("emtds", "classes")]


def load(run):
    return transformers.pipeline("multimodal-affect", model=str(run.folder), dtype="float32")


@pytest.mark.parametrize(("model_type", "task"), KINDS)
def test_the_pipeline_repeats_the_runs_test_predictions(trained, model_type, task):
    run = trained(model_type, task)
    expected = pd.read_csv(run.folder / "test_predictions.csv")
    results = load(run)(mvfa.load_dataset(run.settings["data"])["test"])
    column = "confidence" if task == "classes" else "prediction"
    np.testing.assert_allclose([entries[0]["score"] for entries in results], expected[column], atol=1e-4)
    if task == "classes":
        assert [entries[0]["label"] for entries in results] == expected["prediction"].tolist()


def test_one_row_gives_every_label_best_first(trained):
    entries = load(trained())(tiny.make_rows(1)[0])
    scores = [entry["score"] for entry in entries]
    assert {entry["label"] for entry in entries} == set(tiny.WORDS)
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1, abs=1e-5)
    assert all(entry.keys() == {"label", "score"} for entry in entries)


def test_a_context_equals_the_earlier_rows_of_a_dialogue(trained):
    pipe, rows = load(trained()), tiny.make_rows(4)
    alone = {name: value for name, value in rows[3].items() if name != "dialogue"}
    context = [{"speaker": row["speaker"], "text": row["text"]} for row in rows[:3]]
    in_dialogue = pipe(rows)[3][0]["score"]
    assert pipe(alone | {"context": context})[0]["score"] == pytest.approx(in_dialogue, abs=1e-5)
    assert pipe(alone)[0]["score"] != pytest.approx(in_dialogue, abs=1e-5)


def test_irregular_rows_say_so(trained):
    pipe = load(trained())
    assert pipe("stop it now", top_k=1)[0]["status"] == "no audio; no video"
    assert pipe({"text": ""}) == [
        {"label": None, "score": None, "status": "no prediction; no text; no audio; no video"}
    ]
    assert pipe([]) == []
    with pytest.raises(ValueError, match="topk"):
        pipe("stop", topk=1)


def test_details_are_a_row_of_the_prediction_table(trained):
    row = load(trained("emtds"))(tiny.make_rows(1)[0] | {"video": None}, details=True)
    assert {"uncertainty", "conflict", "review_score", "audio_prediction", "text_uncertainty"} <= row.keys()
    assert pd.isna(row["video_prediction"])
    assert row["video_uncertainty"] == 1


def test_a_new_process_predicts_the_same_without_datasets_evaluate_or_media(trained, tmp_path):
    runs = [trained(kind) for kind in ("mvfa", "almt", "emtds")]
    row = {"text": "stop it now", "audio": [[1.0, 0, 0, 0, 2]], "label": "anger"}
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys(["datasets", "evaluate", "av", "dlib", "gradio"]))
import mvfa, transformers
results = []
for folder in {[str(run.folder) for run in runs]}:
    pipe = transformers.pipeline("multimodal-affect", model=folder, dtype="float32")
    results.append([entry["score"] for entry in pipe({row})])
    args = mvfa.MVFATrainingArguments({str(tmp_path)!r}, max_steps=1, save_strategy="no")
    mvfa.MVFATrainer(pipe.model, args, [{row}], processing_class=pipe.processor).train()
print(json.dumps(results))
"""
    results = json.loads(tiny.run_python("-c", script).splitlines()[-1])
    np.testing.assert_allclose(results, [[entry["score"] for entry in load(run)(row)] for run in runs], atol=1e-5)


@pytest.mark.parametrize("task", ["classes", "scores"])
def test_the_pipeline_applies_the_calibration_as_the_run_did(calibrated, task):
    run = calibrated(task=task)
    pipe, rows = load(run), mvfa.load_dataset(run.settings["data"])["test"]
    expected = pd.read_csv(run.folder / "test_predictions.csv")
    key, column = ("score", "confidence") if task == "classes" else ("low", "low")
    np.testing.assert_allclose([entries[0][key] for entries in pipe(rows)], expected[column], atol=1e-4)
    pipe.model.config.calibration = None
    assert not np.allclose([entries[0].get(key, 9) for entries in pipe(rows)], expected[column], atol=1e-3)


def test_unfamiliar_input_says_so_and_asks_for_review(trained):
    pipe, row = load(trained()), tiny.make_rows(1, seed=5)[0]
    for change, modality in (({"audio": row["audio"] * 1000}, "audio"), ({"text": "今天真是太好了。"}, "text")):
        first = pipe(row | change)[0]
        assert (first["status"], first["review"]) == (f"{modality} unlike the training data", True)


def test_threads_get_what_one_caller_gets(trained):
    pipe, rows = load(trained()), tiny.make_rows(24)
    alone = [pipe(row)[0]["score"] for row in rows]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose([entries[0]["score"] for entries in pool.map(pipe, rows)], alone, atol=1e-5)
