"""`splits.json`: which rows a run trained, validated and tested on. It holds only hashes, and is never pushed."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvfa.data.identity import digest, find_rows
from mvfa.data.splits import Partition
from mvfa.files import write_text
from mvfa.utterance import Utterance

SPLITS_NAME = "splits.json"
# The split of a row that only the model which was fine-tuned has seen.
SOURCE = "source"
# Of several copies of a row, `find_rows` gives the first. So those that a model has learned most from come first.
_ORDER = ("train", "validation", SOURCE, "test")


@dataclass(frozen=True)
class SplitRecord:
    """The rows of a run, in a form by which they are known again.

    Attributes:
        protocol: A sentence on how the test rows were kept apart from training.
        rows: For each row its `row_keys`, its `split`, and as `seen` whether its label, or a copy's, shaped the model.
        speakers: A digest of each speaker in the training rows.
    """

    protocol: str
    rows: list[dict[str, Any]]
    speakers: list[str]

    @classmethod
    def of(
        cls, rows: Sequence[Utterance], partition: Partition, source: "SplitRecord | None", is_fine_tuned: bool
    ) -> "SplitRecord":
        """Describe rows, as they were read, and their division.

        Args:
            source: The record of the model that is fine-tuned. What that model has seen stays seen.
            is_fine_tuned: Whether there is such a model, with or without a record.
        """
        inherited = source.seen(rows) if source else [False] * len(rows)
        repeats = set(partition.repeats)
        entries = []
        for position, (row, split, keys) in enumerate(zip(rows, partition.names, partition.keys, strict=True)):
            is_learned = split != "test" and row.label is not None
            entries.append({"split": split, "seen": is_learned or position in repeats or inherited[position], **keys})
        speakers = {_speaker(row) for row, split in zip(rows, partition.names, strict=True) if split == "train"}

        protocol = partition.protocol.sentence()
        if source:
            entries += [entry | {"split": SOURCE} for entry in source.rows if entry["seen"]]
            speakers.update(source.speakers)
            count = sum(seen for seen, split in zip(inherited, partition.names, strict=True) if split == "test")
            protocol += f" The model that was fine-tuned had seen {count:,} of the test rows."
        elif is_fine_tuned:
            protocol += " Whether the starting model was trained on any of these rows is not recorded."
        entries.sort(key=lambda entry: _ORDER.index(entry["split"]))
        return cls(protocol, entries, sorted(speakers - {""}))

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "SplitRecord | None":
        """Return the record in a model's folder, or `None` if it has none."""
        path = Path(folder, SPLITS_NAME)
        if not path.is_file():
            return None
        try:
            return cls(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or was not written by mvfa. Restore or remove it.") from error

    def write(self, folder: Path) -> None:
        """Write `splits.json` into a folder."""
        write_text(json.dumps(vars(self), separators=(",", ":")), folder / SPLITS_NAME)

    def find(self, rows: Sequence[Utterance]) -> list[dict[str, Any] | None]:
        """Return each row's entry in `rows`, or `None` for a row that the run did not have."""
        own = [entry for entry in self.rows if entry["split"] != SOURCE]
        found = [None if position is None else own[position] for position in find_rows(rows, own)]
        if inherited := [entry for entry in self.rows if entry["split"] == SOURCE]:
            for row, position in enumerate(find_rows(rows, inherited)):
                if found[row] is None and position is not None:
                    found[row] = inherited[position]
        return found

    def seen(self, rows: Sequence[Utterance]) -> list[bool]:
        """Return for each row whether its label, or that of a copy of it, shaped the model."""
        return [entry is not None and entry["seen"] for entry in self.find(rows)]

    def seen_test_rows(self) -> list[bool]:
        """Return the same for the run's own test rows, in their order."""
        return [entry["seen"] for entry in self.rows if entry["split"] == "test"]

    def describe_speakers(self, rows: Sequence[Utterance]) -> str:
        """Say in a sentence how many of the rows' speakers training has heard."""
        speakers = {_speaker(row) for row in rows} - {""}
        if not speakers or not self.speakers:
            return "The speakers are not named, so training may have seen them."
        return f"{len(speakers.intersection(self.speakers)):,} of {len(speakers):,} speakers were seen in training."


def _speaker(row: Utterance) -> str:
    return digest(row.speaker.casefold()) if row.speaker else ""
