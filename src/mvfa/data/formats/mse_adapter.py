"""MSE-Adapter's feature files for MELD, CHERMA and IEMOCAP: one pickle of records for each split."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mvfa.data.feature_arrays import as_frames
from mvfa.data.formats.padded import stored_text, unpad
from mvfa.data.options import SPLITS, split_name
from mvfa.data.pickles import load_pickle
from mvfa.data.source import TABLE_OPTIONS, Source
from mvfa.utterance import Utterance


def _split(file: Path) -> str:
    return split_name(file.stem.rpartition("_")[2])


class MSEAdapterSource(Source):
    ignores = TABLE_OPTIONS

    def recognised(self) -> bool:
        return bool(self.files())

    def files(self) -> list[Path]:
        files = sorted(self.path.glob("[!.]*.pkl")) if self.path.is_dir() else [self.path]
        return [file for split in SPLITS for file in files if file.suffix == ".pkl" and _split(file) == split]

    def read(self) -> list[Utterance]:
        self.label_choice(["label"])
        return [row for file in self.by_split().values() for row in self.read_file(file)]

    def by_split(self) -> dict[str, Path]:
        """Return the file of each split."""
        files = self.files()
        if len(set(map(_split, files))) < len(files):
            raise ValueError(f"{self.path} has two files for one split: {', '.join(file.name for file in files)}.")
        return {_split(file): file for file in files}

    def read_file(self, file: Path) -> list[Utterance]:
        """Return one file's rows. Their frames are copies, so that the padded file can leave memory."""
        records = load_pickle(file)
        if not isinstance(records, list | tuple | np.ndarray):
            raise ValueError(f"{file} holds a {type(records).__name__}, not MSE-Adapter's list of records.")
        # Each record is let go as soon as its frames have been copied.
        records = list(reversed(records))
        rows = []
        for number in range(1, len(records) + 1):
            record = records.pop()
            origin = f"{file.name}, row {number}"
            features = record.get("features") if isinstance(record, Mapping) else None
            if not isinstance(features, Mapping):
                raise ValueError(f"{origin}: expected a record with 'label' and a dict of 'features'.")
            names = [name for name in ("audio", "video") if name in features]
            streams, notes = unpad({name: (features[name], features.get(f"{name}_len")) for name in names}, origin)
            row = Utterance(
                id=f"{_split(file)}_{number}",
                text=stored_text(features.get("text")),
                label=stored_text(record.get("label")) or None,
                split=_split(file) if self.path.is_dir() else "",
                streams={name: as_frames(frames).copy() for name, frames in streams.items()},
                notes=notes,
                origin=origin,
            )
            rows.append(self.with_wanted_streams(row))
        return rows
