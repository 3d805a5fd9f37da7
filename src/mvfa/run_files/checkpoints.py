"""Making the checkpoints in a run's working folder ready to continue from."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from mvfa.files import staged_folder, write_json
from mvfa.run_files.record import RunRecord

STATE_NAME = "trainer_state.json"
# A run that continues from a named checkpoint may be longer or shorter than the one that saved it.
_LENGTH = ("num_train_epochs", "max_steps", "early_stopping_patience")


def checkpoints_in(folder: Path) -> list[Path]:
    """Return the subfolders that are named as the Trainer names its checkpoints."""
    return sorted(path for path in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-[0-9]+", path.name))


def check_continues(checkpoint: Path, record: RunRecord) -> None:
    """Raise a `ValueError` unless `checkpoint` is whole, and was saved by the run that `record` describes."""
    if _read_state(checkpoint) is None:
        raise ValueError(f"--resume_from_checkpoint {checkpoint} is not the folder of a whole checkpoint.")
    saved_by = RunRecord.read(checkpoint.resolve().parent)
    difference = record.difference(saved_by, ignoring=_LENGTH) if saved_by else "no run.json stands beside it"
    if difference:
        raise ValueError(
            f"Cannot resume from {checkpoint}, which belongs to another run: {difference}. "
            "To start from its weights, give it as --model."
        )


def adopt_checkpoint(checkpoint: Path, working_folder: Path) -> None:
    """Copy a checkpoint, and the best one up to its step, into a run's working folder, where they are not yet."""
    state = _read_state(checkpoint) or {}
    sources = {f"checkpoint-{state['global_step']}": checkpoint}
    if state.get("best_model_checkpoint"):
        best = Path(state["best_model_checkpoint"]).name
        sources.setdefault(best, checkpoint.resolve().with_name(best))
    for name, source in reversed(sources.items()):
        if _read_state(source) is None:
            raise ValueError(f"Cannot resume from {checkpoint}: {source}, the best one up to then, is gone.")
        if not (working_folder / name).exists():
            with staged_folder(working_folder) as scratch:
                shutil.copytree(source, scratch / name)


def remove_later_checkpoints(checkpoint: Path) -> None:
    """Remove the checkpoints of a working folder that follow this one, so that training continues from it."""
    for other in checkpoints_in(checkpoint.parent):
        if _step(other) > _step(checkpoint):
            (other / STATE_NAME).unlink(missing_ok=True)
            shutil.rmtree(other)


def repair_checkpoints(working_folder: Path) -> None:
    """Remove the checkpoints that a kill or a full disk cut short, and tell the others where the best one now is.

    The Trainer stores that as a path, which goes stale when the folder moves or the command runs from elsewhere.
    """
    for checkpoint in checkpoints_in(working_folder):
        state = _read_state(checkpoint)
        if state is None:
            shutil.rmtree(checkpoint)
        elif state.get("best_model_checkpoint"):
            state["best_model_checkpoint"] = str(working_folder / Path(state["best_model_checkpoint"]).name)
            write_json(state, checkpoint / STATE_NAME)


def _read_state(checkpoint: Path) -> dict[str, Any] | None:
    """The Trainer writes its state last, so a checkpoint that has one is whole."""
    try:
        return json.loads((checkpoint / STATE_NAME).read_bytes())
    except (OSError, ValueError):
        return None


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
