"""A run's output folder: whose it is, and whether the run in it has finished."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mvfa.files import write_json
from mvfa.hub.card import CARD_NAME
from mvfa.hub.checkpoint import SAVED_FILES

RECORD_NAME, RESULTS_NAME, PREDICTIONS_NAME = "run.json", "all_results.json", "test_predictions.csv"
CHECKPOINTS = "checkpoint-*[0-9]"
# All that a run writes. The results come first, since they mark a run as finished.
_OWN = (
    *(RESULTS_NAME, PREDICTIONS_NAME, *SAVED_FILES, CARD_NAME, "report.html", "report.json"),
    *("trainer_state.json", CHECKPOINTS, RECORD_NAME),
)
_LIBRARIES = ("mvfa", "torch", "transformers", "accelerate")


class RunFolder:
    """The folder of one run.

    Args:
        identity: The settings and data fingerprints that make two runs the same run.
    """

    def __init__(self, path: str, identity: dict[str, Any]) -> None:
        self.path, self.identity = Path(path), json.loads(json.dumps(identity, default=str))

    def _files(self) -> list[Path]:
        return [file for pattern in _OWN for file in self.path.glob(pattern)]

    def holds_this_run(self) -> bool:
        try:
            record = json.loads((self.path / RECORD_NAME).read_bytes())
        except (OSError, ValueError):
            return False
        return all(record.get(name) == value for name, value in self.identity.items())

    def results(self) -> dict[str, float] | None:
        """This run's results, if it has finished here."""
        file = self.path / RESULTS_NAME
        return json.loads(file.read_bytes()) if file.exists() and self.holds_this_run() else None

    def check(self) -> None:
        """Refuse a folder in which this run would replace something else."""
        # A run that stopped before its first checkpoint has left nothing to lose.
        if (files := [file for file in self._files() if file.name != RECORD_NAME]) and not self.holds_this_run():
            raise ValueError(
                f"{self.path} holds {files[0].name} of another run, with other settings or data. "
                "Choose another --output_dir, or give --overwrite_output_dir."
            )

    def claim(self, clear: bool) -> None:
        """Mark the folder as this run's. With `clear`, remove another run's files first, and no others."""
        for file in [*(self._files() if clear else ()), *self.path.glob(".partial-*")]:
            shutil.rmtree(file) if file.is_dir() else file.unlink()
        (self.path / RESULTS_NAME).unlink(missing_ok=True)
        write_json(self.identity | {"versions": {name: version(name) for name in _LIBRARIES}}, self.path / RECORD_NAME)


def last_whole_checkpoint(output_dir: Path) -> str | None:
    """The latest checkpoint whose saving finished. Later ones, which a kill or a full disk cut short, are removed."""
    for checkpoint in sorted(output_dir.glob(CHECKPOINTS), key=lambda path: -int(path.name.split("-")[-1])):
        try:
            json.loads((checkpoint / "trainer_state.json").read_bytes())  # it is written last
        except (FileNotFoundError, ValueError):
            shutil.rmtree(checkpoint)
        else:
            return str(checkpoint)
    return None
