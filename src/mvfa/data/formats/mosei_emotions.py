"""CMU-MOSEI's six emotions: the owners' `CMU_MOSEI_Labels.csd`, joined to MMSA's files in the same folder."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from mvfa.data.formats.mmsa import ID_JOINT, MMSALabelSource, MMSAPickleSource
from mvfa.data.source import TABLE_OPTIONS, Source
from mvfa.extras import require
from mvfa.utterance import LabelValues, Utterance

# These follow the sentiment in the file's columns. Each is the mean of three raters' intensities from 0 to 3.
_EMOTIONS = ("happy", "sad", "anger", "surprise", "disgust", "fear")
# Sentiments are in thirds, which MMSA's files round.
_SAME_SENTIMENT = 0.01


class MOSEIEmotionSource(Source):
    """The labels have times and MMSA's clips have numbers, so the two are paired by their order and their sentiment."""

    ignores = TABLE_OPTIONS

    def recognised(self) -> bool:
        return self.path.suffix == ".csd"

    def files(self) -> list[str | Path]:
        return [self.path, *self._clips.files()]

    @cached_property
    def _clips(self) -> Source:
        """MMSA's table if its raw clips are there, else its features, and else the table alone."""
        options = replace(self.options, labels=True, several_labels=False, columns=None, stored_columns=None)
        table, features = (kind(self.path.parent, options) for kind in (MMSALabelSource, MMSAPickleSource))
        for source in (table,) if (self.path.parent / "Raw").is_dir() else (features, table):
            if source.recognised():
                return source
        raise ValueError(f"{self.path} holds only labels. Put MMSA's label.csv or feature pickle of MOSEI beside it.")

    def read(self) -> list[Utterance]:
        wants_class = self.label_choice(("strongest", "intensities")) == "strongest"
        clips = self._clips.read()
        self.usage = self._clips.usage
        self.usage.files = []
        intensities = self._intensities(clips)
        if 2 * len(intensities) < len(clips):
            raise ValueError(f"{self.path} fits only {len(intensities):,} of the {len(clips):,} clips beside it.")
        leading = {clip: label.leading() for clip, label in intensities.items()}
        counts = [len(names) for names in leading.values()]
        self.usage.notes.append(
            f"Rows with no emotion: {counts.count(0):,}. With a tie for the strongest: {sum(n > 1 for n in counts):,}. "
            f"Without a label, since none could be paired with them: {len(clips) - len(intensities):,}."
        )
        if not wants_class:
            return [replace(row, label=intensities.get(row.id)) for row in clips]
        self.usage.notes.append(
            "Only rows with one strongest emotion have a class. --columns label=intensities keeps all."
        )
        classes = {clip: names[0] for clip, names in leading.items() if len(names) == 1}
        return [replace(row, label=classes.get(row.id)) for row in clips]

    def _intensities(self, clips: Sequence[Utterance]) -> dict[str, LabelValues]:
        """Return the emotions of each clip that can be paired, by its id."""
        videos = defaultdict(list)
        for row in clips:
            video, _, number = row.id.partition(ID_JOINT)
            if number.isdecimal() and isinstance(row.label, float):
                videos[video].append((int(number), row.label, row.id))
        found = {}
        for video, segments in _read_segments(self.path).items():
            own = sorted(videos[video])
            pairs = _certain_pairs([sentiment for _, sentiment, _ in own], segments[:, 0].tolist())
            for clip, segment in pairs:
                found[own[clip][2]] = LabelValues(dict(zip(_EMOTIONS, segments[segment, 1:].round(4), strict=True)))
        return found


def _read_segments(path: Path) -> dict[str, np.ndarray]:
    """Return each video's sentiments and emotions in the order of time: (segments, 7)."""
    require("h5py", extra="mosei")
    import h5py

    try:
        with h5py.File(path, "r") as file:
            return {
                video: np.nan_to_num(each["features"][()].astype(float))[each["intervals"][:, 0].argsort()]
                for video, each in file["All Labels/data"].items()
            }
    except (OSError, KeyError):
        raise ValueError(f"{path} is not CMU_MOSEI_Labels.csd, the only .csd file that mvfa reads.") from None


def _certain_pairs(clips: Sequence[float], segments: Sequence[float]) -> list[tuple[int, int]]:
    """Pair the positions of clips and segments that have the same sentiment, keeping the order of both.

    MMSA lacks some segments, so a clip may fit several. It is paired only if its first fit is its last one too.
    """

    def first_fits(wanted: Sequence[float], positions: Sequence[int]) -> list[int | None]:
        left = iter(positions)
        return [
            next((at for at in left if math.isclose(segments[at], each, abs_tol=_SAME_SENTIMENT)), None)
            for each in wanted
        ]

    positions = range(len(segments))
    first, last = first_fits(clips, positions), first_fits(clips[::-1], positions[::-1])[::-1]
    return [(clip, at) for clip, at in enumerate(first) if at is not None and at == last[clip]]
