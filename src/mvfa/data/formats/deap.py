"""DEAP's preprocessed Python edition: one pickle of 40 trials for each subject."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from mvfa.data.pickles import load_pickle
from mvfa.data.source import TABLE_OPTIONS, Source
from mvfa.utterance import Utterance

_RATINGS = ("valence", "arousal", "dominance", "liking")
_CHANNELS = {"eeg": slice(0, 32), "peripheral": slice(32, 40)}
# This many samples come before the stimulus starts.
_BASELINE = 384


class DEAPSource(Source):
    """A row is a whole trial and its group the subject, so no carved split shares either."""

    ignores = TABLE_OPTIONS

    def recognised(self) -> bool:
        return bool(self.files())

    def files(self) -> list[Path]:
        name = "s[0-9][0-9].dat"
        if not self.path.is_dir():
            return [self.path] if self.path.match(name) else []
        return sorted(self.path.glob(name)) or sorted(self.path.glob(f"data_preprocessed_python/{name}"))

    def read(self) -> list[Utterance]:
        rating = _RATINGS.index(self.label_choice(_RATINGS))
        return [self.with_wanted_streams(row) for file in self.files() for row in self._trials(file, rating)]

    def _trials(self, file: Path, rating: int) -> Iterator[Utterance]:
        content = load_pickle(file)
        content = content if isinstance(content, Mapping) else {}
        data = np.asarray(content.get("data"))
        labels = np.asarray(content.get("labels"))
        if data.ndim != 3 or data.shape[1] != 40 or data.shape[2] <= _BASELINE or labels.shape != (len(data), 4):
            raise ValueError(f"{file}: expected DEAP's 'data' of (trials, 40, samples) and 'labels' of (trials, 4).")
        for number, (trial, score) in enumerate(zip(data, labels[:, rating], strict=True), 1):
            yield Utterance(
                id=f"{file.stem}_{number:02}",
                label=None if np.isnan(score) else "high" if score > 5 else "low",
                group=file.stem,
                streams={
                    name: np.ascontiguousarray(trial[channels, _BASELINE:].T, np.float32)
                    for name, channels in _CHANNELS.items()
                },
                origin=f"{file.name}, trial {number}",
            )
