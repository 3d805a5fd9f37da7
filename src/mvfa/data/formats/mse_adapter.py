"""MSE-Adapter's feature files for MELD, CHERMA and IEMOCAP: one pickle of records for each split."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mvfa.data.formats.padded import stored_text, unpad
from mvfa.data.pickles import load_pickle
from mvfa.data.source import Source
from mvfa.data.splits import SPLITS, split_name
from mvfa.utterance import Utterance


def _split(file: Path) -> str:
    return split_name(file.stem.rpartition("_")[2])


class MSEAdapterSource(Source):
    def recognised(self) -> bool:
        return bool(self.files())

    def files(self) -> list[Path]:
        files = sorted(self.path.glob("[!.]*.pkl")) if self.path.is_dir() else [self.path]
        return [file for split in SPLITS for file in files if file.suffix == ".pkl" and _split(file) == split]

    def read(self) -> list[Utterance]:
        self.label_choice(["label"])
        return [row for file in self.by_split().values() for row in self.read_file(file)]

    def by_split(self) -> dict[str, Path]:
        files = self.files()
        if len(set(map(_split, files))) < len(files):
            raise ValueError(f"{self.path} has two files for one split: {', '.join(file.name for file in files)}.")
        return {_split(file): file for file in files}

    def read_file(self, file: Path) -> list[Utterance]:
        records, rows = load_pickle(file), []
        if not isinstance(records, list | tuple | np.ndarray):
            raise ValueError(f"{file} holds a {type(records).__name__}, not MSE-Adapter's list of records.")
        for number, record in enumerate(records, 1):
            origin = f"{file.name}, row {number}"
            if not isinstance(record, Mapping) or not isinstance(features := record.get("features"), Mapping):
                raise ValueError(f"{origin}: expected a record with 'label' and a dict of 'features'.")
            names = [name for name in ("audio", "video") if self.options.wants(name) and name in features]
            streams, notes = unpad({name: (features[name], features.get(f"{name}_len")) for name in names}, origin)
            rows.append(
                Utterance(
                    id=f"{_split(file)}_{number}",
                    text=stored_text(features.get("text")),
                    label=stored_text(record.get("label")) or None,
                    split=_split(file) if self.path.is_dir() else "",
                    streams=streams,
                    notes=notes,
                    origin=origin,
                )
            )
        return rows
