import errno
import json
import logging
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file

import mvfa
from mvfa.prediction.tables import read_predictions, table_metrics


def stored(folder):
    return load_file(Path(folder) / "model.safetensors")


def with_splits(rows):
    return [row | {"split": ["train", "train", "validation", "test"][i // 8 % 4]} for i, row in enumerate(rows)]


@pytest.mark.parametrize(("task", "score_range"), [("classes", None), ("scores", [-1, 1])])
def test_the_results_can_be_recomputed_from_the_saved_predictions(trained, task, score_range):
    run = trained("mvfa", task)
    results = json.loads((run.folder / "all_results.json").read_text())
    metrics = table_metrics(read_predictions(run.folder / "test_predictions.csv"), score_range)
    assert {f"test_{name}": value for name, value in metrics.items()}.items() <= results.items()
    assert {"train_runtime", "train_loss", "eval_loss", "test_invalid_rows"} <= results.keys()
    record = json.loads((run.folder / "run.json").read_text())
    assert record.keys() == {"settings", "data", "versions"}


def test_test_labels_change_nothing_and_a_seed_repeats_itself(backbone, tmp_path):
    rows = with_splits(tiny.make_rows(64))
    scrambled = [row | {"label": "joy"} if row["split"] == "test" else row for row in rows]
    for name, data, seed in (("a", rows, 1), ("b", scrambled, 1), ("c", rows, 2)):
        table = tiny.write_rows(tmp_path / f"{name}.jsonl", data)
        mvfa.train(data=table, output_dir=tmp_path / name, backbone=backbone(), seed=seed, **tiny.QUICK)
    torch.testing.assert_close(stored(tmp_path / "a"), stored(tmp_path / "b"), atol=0, rtol=0)
    assert not torch.equal(*(stored(tmp_path / name)["fusion.projection.bias"] for name in "ac"))
    audio = np.concatenate([row["audio"] for row in rows if row["split"] == "train"])
    np.testing.assert_allclose(stored(tmp_path / "a")["standardizers.stream_audio.mean"], audio.mean(0), atol=1e-5)


def test_another_run_is_never_overwritten_unasked(trained, tmp_path):
    run = trained()
    folder = Path(shutil.copytree(run.folder, tmp_path / "run"))
    (folder / "notes.txt").write_text("mine")
    assert mvfa.train(output_dir=folder, **run.settings) == run.results
    with pytest.raises(ValueError, match=r"of another run.*--overwrite_output_dir"):
        mvfa.train(output_dir=folder, **run.settings | {"seed": 5})
    with pytest.raises(ValueError, match="unknown label"):
        mvfa.train(output_dir=folder, overwrite_output_dir=True, labels=["a", "b"], **run.settings)
    torch.testing.assert_close(stored(folder), stored(run.folder))
    assert mvfa.train(output_dir=folder, overwrite_output_dir=True, **run.settings | {"seed": 5}) != run.results
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failure", [1, 3, 9, 12, 19, 27, 33, 38, 42, 45])
def test_a_run_that_dies_at_any_write_continues_to_the_same_result(trained, tmp_path, monkeypatch, failure):
    run, writes = trained(), iter(range(1, 1000))

    def failing(function, half_written):
        def write(first, second, *args, **kwargs):
            if next(writes) < failure:
                return function(first, second, *args, **kwargs)
            if half_written:
                Path(second).write_bytes(b"{half")
            raise OSError(errno.ENOSPC, "No space left on device")

        return write

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "replace", failing(os.replace, False))
        patch.setattr(torch, "save", failing(torch.save, True))
        patch.setattr(
            "transformers.TrainerState.save_to_json", failing(tiny.transformers.TrainerState.save_to_json, True)
        )
        mvfa.train(output_dir=tmp_path, **run.settings)
    assert not (tmp_path / "all_results.json").exists()
    mvfa.train(output_dir=tmp_path, **run.settings)
    torch.testing.assert_close(stored(tmp_path), stored(run.folder), atol=0, rtol=0)
    assert (tmp_path / "test_predictions.csv").read_bytes() == (run.folder / "test_predictions.csv").read_bytes()


@pytest.mark.parametrize("model_type", ["mvfa", "almt", "emtds"])
def test_fine_tuning_matches_labels_by_name_and_restarts_a_stream_that_differs(trained, tmp_path, caplog, model_type):
    source = trained(model_type).folder
    renamed = {"anger": "calm", "joy": "Joy", "sadness": "sadness"}
    rows = [row | {"label": renamed[row["label"]], "audio": row["audio"][:, :4]} for row in tiny.make_rows(64)]
    settings = {"data": tiny.write_rows(tmp_path / "new.jsonl", rows), "model": source, "report": False}
    with caplog.at_level(logging.INFO, "mvfa"):
        mvfa.train(output_dir=tmp_path / "tuned", learning_rate=1e-12, num_train_epochs=1, **settings)
    assert (
        "kept streams: video; streams started afresh: audio; kept labels: Joy, sadness; new labels: calm" in caplog.text
    )
    old, new = stored(source), stored(tmp_path / "tuned")
    for name in old.keys() - {"token_scale"}:
        if "stream_audio" not in name:
            kept = slice(1, 3) if "classifier" in name else slice(None)
            torch.testing.assert_close(new[name][kept], old[name][kept])
    assert mvfa.Predictor(tmp_path / "tuned").processor.task.answers == ["3", "1", "2"]
    with pytest.raises(ValueError, match="would replace"):
        mvfa.train(output_dir=source, overwrite_output_dir=True, **settings)


def test_classes_become_scores_by_fine_tuning(trained, table, tmp_path):
    results = mvfa.train(data=table("scores"), model=trained().folder, output_dir=tmp_path, **tiny.QUICK)
    assert "test_mae" in results
    assert "rated from" in json.loads((tmp_path / "config.json").read_text())["template"]
