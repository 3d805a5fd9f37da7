"""A run removes and replaces only what a run wrote, and may be killed at any point."""

import errno
import json
import os
import shutil
import stat
from itertools import count
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file

import mvfa
from mvfa.run_files.folder import WORKING_NAME, RunFolder, locked
from mvfa.run_files.record import RunRecord


def weights(folder):
    return load_file(Path(folder) / "model.safetensors")


def contents(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file() and file.name != ".mvfa.lock"]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.fixture
def copied(trained, tmp_path):
    return Path(shutil.copytree(trained().folder, tmp_path / "run"))


@pytest.fixture
def steps(monkeypatch):
    """Counts the training steps in `taken`, and interrupts the one whose number is `stop`."""
    training_step = mvfa.MVFATrainer.training_step

    class Steps:
        taken, stop = 0, None

    def counted(*args, **kwargs):
        Steps.taken += 1
        if Steps.taken == Steps.stop:
            raise KeyboardInterrupt
        return training_step(*args, **kwargs)

    monkeypatch.setattr(mvfa.MVFATrainer, "training_step", counted)
    return Steps


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["README.md", "config.json", "vocab.txt", "run.json", "splits.json"])
def test_a_name_that_a_users_file_has_is_refused_before_the_data_is_read(tmp_path, name, overwrite):
    mine = {name: b'{"settings": "mine"}'}
    put(tmp_path, mine)
    with pytest.raises(ValueError, match=f"{name}, and no run of mvfa wrote it"):
        mvfa.train(data="no such table", output_dir=tmp_path, overwrite_output_dir=overwrite)
    assert contents(tmp_path) == mine


def test_the_backbones_own_folder_is_refused(backbone, table, tmp_path):
    folder = shutil.copytree(backbone(), tmp_path / "llm")
    with pytest.raises(ValueError, match="no run of mvfa wrote it"):
        mvfa.train(data=table(), backbone=folder, output_dir=folder, overwrite_output_dir=True)
    assert contents(folder) == contents(backbone())


def test_overwriting_replaces_the_runs_files_and_keeps_all_others(trained, copied):
    run = trained()
    own_checkpoints = sorted(path.name for path in copied.glob("checkpoint-*"))
    mine = {
        "checkpoint-notes-v2/a.txt": b"mine",
        "checkpoint-keep-2027/a.txt": b"mine",
        "checkpoint-1/model.safetensors": b"the oldest, which the Trainer would rotate away",
        "checkpoint-500/trainer_state.json": b'{"global_step": 500}',
        f"{own_checkpoints[-1]}/notes.txt": b"mine",
    }
    put(copied, mine)
    (copied / "test_predictions.csv").chmod(0o600)
    assert mvfa.train(output_dir=copied, **run.settings) == run.results
    with pytest.raises(ValueError, match=r"another run: its seed is 42, and this run's is 5.*--overwrite_output_dir"):
        mvfa.train(output_dir=copied, **run.settings | {"seed": 5})

    assert mvfa.train(output_dir=copied, overwrite_output_dir=True, **run.settings | {"seed": 5}) != run.results
    listed = json.loads((copied / "run.json").read_text())["files"]
    after = contents(copied)
    assert mine.items() <= after.items()
    assert after.keys() == {*mine, *listed, "run.json"}
    assert stat.S_IMODE((copied / "test_predictions.csv").stat().st_mode) == 0o600


def test_a_card_that_was_edited_stays(trained, copied):
    (copied / "README.md").write_text("# My model")
    before = contents(copied)
    assert mvfa.train(output_dir=copied, **trained().settings) == trained().results
    with pytest.raises(ValueError, match=r"README\.md, and it has been edited"):
        mvfa.train(output_dir=copied, overwrite_output_dir=True, **trained().settings)
    assert contents(copied) == before


def test_a_runs_own_predictions_are_not_replaced_when_they_are_the_data(trained, copied):
    settings = trained().settings | {"data": copied / "test_predictions.csv", "modalities": ["text"]}
    with pytest.raises(ValueError, match="would replace the input"):
        mvfa.train(output_dir=copied, overwrite_output_dir=True, **settings | {"columns": ["group=", "dialogue="]})


def test_a_record_cannot_reach_outside_its_folder(trained, copied, tmp_path):
    shutil.copy(copied / "config.json", tmp_path / "outside.json")
    (copied / "linked").symlink_to(tmp_path)
    record = RunRecord.read(copied)
    names = ["../outside.json", "linked/outside.json", str(tmp_path / "outside.json")]
    record.files |= dict.fromkeys(names, record.files["config.json"])
    record.write(copied)
    mvfa.train(output_dir=copied, overwrite_output_dir=True, **trained().settings | {"max_steps": 1})
    assert (tmp_path / "outside.json").exists()


def test_a_folder_of_the_first_release_is_replaced_but_for_what_people_edit(trained, tmp_path):
    record = {"settings": {"seed": 1}, "data": {"train": "b67821c9"}, "versions": {"mvfa": "0.1.0"}}
    names = ["config.json", "model.safetensors", "modeling_mvfa.py", "trainer_state.json"]
    old = [*names, "all_results.json", *(f"checkpoint-144/{name}" for name in [*names, "optimizer.pt"])]
    put(tmp_path, dict.fromkeys(old, b"old") | {"run.json": json.dumps(record).encode()})
    put(tmp_path, {"README.md": b"mine", "test_predictions.csv": b"mine", "checkpoint-7/optimizer.pt": b"mine"})
    with pytest.raises(ValueError, match="an earlier release"):
        mvfa.train(output_dir=tmp_path, **trained().settings)
    mvfa.train(output_dir=tmp_path, overwrite_output_dir=True, **trained().settings | {"max_steps": 1})
    after = contents(tmp_path)
    assert b"old" not in after.values()
    kept = {name for name, content in after.items() if content == b"mine"}
    assert kept == {"README.old-1.md", "test_predictions.old-1.csv", "checkpoint-7/optimizer.pt"}


def test_a_second_run_in_a_folder_is_told(trained, tmp_path):
    with locked(tmp_path), pytest.raises(ValueError, match="Another mvfa command is writing"):
        mvfa.train(output_dir=tmp_path, overwrite_output_dir=True, **trained().settings)
    assert not contents(tmp_path)


def test_the_old_model_outlives_a_failed_run_which_the_same_command_continues(trained, copied, tmp_path, steps):
    settings = trained().settings | {"seed": 5, "overwrite_output_dir": True}
    whole = mvfa.train(output_dir=tmp_path / "whole", **settings)
    all_steps, before = steps.taken, contents(copied)
    steps.taken, steps.stop = 0, all_steps // 2 + 2
    with pytest.raises(KeyboardInterrupt):
        mvfa.train(output_dir=copied, **settings)
    assert before.items() <= contents(copied).items()

    moved = copied.rename(tmp_path / "moved")
    steps.taken, steps.stop = 0, None
    results = mvfa.train(output_dir=moved, **settings)
    assert steps.taken == all_steps // 2
    assert results["train_loss"] == pytest.approx(whole["train_loss"])
    torch.testing.assert_close(weights(moved), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_a_named_checkpoint_must_be_this_runs_which_may_be_longer(trained, copied, tmp_path, steps):
    settings = trained().settings
    last = max(copied.glob("checkpoint-*"), key=lambda path: int(path.name.split("-")[1]))
    other_rows = tiny.write_rows(tmp_path / "other" / "rows.jsonl", tiny.make_rows(160, seed=1))
    for changes, message in (({"data": other_rows}, "rows differ"), ({"learning_rate": 0.5}, "learning_rate is 0.01")):
        with pytest.raises(ValueError, match=f"belongs to another run.*{message}"):
            mvfa.train(output_dir=copied, resume_from_checkpoint=last, **settings | changes)
    assert not steps.taken
    results = mvfa.train(output_dir=copied, resume_from_checkpoint=last, **settings | {"num_train_epochs": 5})
    assert (results["epoch"], steps.taken) == (5, int(last.name.split("-")[1]) // 4)


@pytest.mark.parametrize("failure", [1, 2, 4, 10, 13, 22, 31, 39, 44, 47, 50, 55])
def test_a_run_whose_disk_fills_at_any_write_continues_to_the_same_result(trained, tmp_path, monkeypatch, failure):
    run, writes = trained(), count(1)

    def failing(function, half_written):
        def write(first, second, *args, **kwargs):
            if tmp_path not in Path(second).parents or next(writes) < failure:
                return function(first, second, *args, **kwargs)
            if half_written:
                Path(second).write_bytes(b"{half")
            raise OSError(errno.ENOSPC, "No space left on device")

        return write

    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"no space left for {tmp_path}"):
        patch.setattr(os, "replace", failing(os.replace, False))
        patch.setattr(torch, "save", failing(torch.save, True))
        patch.setattr(
            "transformers.TrainerState.save_to_json", failing(tiny.transformers.TrainerState.save_to_json, True)
        )
        mvfa.train(output_dir=tmp_path, **run.settings)
    assert not (tmp_path / "all_results.json").exists()
    mvfa.train(output_dir=tmp_path, **run.settings)
    torch.testing.assert_close(weights(tmp_path), weights(run.folder), atol=0, rtol=0)
    assert (tmp_path / "test_predictions.csv").read_bytes() == (run.folder / "test_predictions.csv").read_bytes()


def test_a_kill_at_any_step_of_the_exchange_never_leaves_a_mixed_model(tmp_path, monkeypatch):
    def finish(folder, content):
        record = RunRecord({"seed": content.decode()}, {})
        names = ["config.json", "model.safetensors", "all_results.json", "checkpoint-2/optimizer.pt"]
        files = dict.fromkeys([*names, f"checkpoint-{len(content)}/optimizer.pt"], content)
        folder.begin(record)
        put(folder.working, files)
        return record, files

    for failure in count(1):
        folder, calls = RunFolder(tmp_path / str(failure)), count(1)
        folder.publish(finish(folder, b"old")[0])
        record, files = finish(folder, b"newer")

        def failing(function, calls=calls, failure=failure):
            def call(*args, **kwargs):
                if next(calls) >= failure:
                    raise KeyboardInterrupt
                return function(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                folder.publish(record)
                break
            except KeyboardInterrupt:
                pass
        left = contents(folder.path)
        if "config.json" in left:
            assert left["model.safetensors"] == left["config.json"]
        folder.check_usable(overwrite=True)
        after = {name: each for name, each in contents(folder.path).items() if not name.startswith(("run.", ".mvfa"))}
        if after["config.json"] == b"old":
            assert after["all_results.json"] == b"old" and after[f"{WORKING_NAME}/config.json"] == b"newer"
        else:
            assert {name: each for name, each in after.items() if not name.startswith(WORKING_NAME)} == files
            assert RunRecord.read(folder.path).settings == record.settings
    assert failure > 15
