"""KEMDy20: Korean conversations in pairs, with speech, transcripts, a wristband's signals and ten raters' labels."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mvfa.data.raters import combined_label
from mvfa.data.source import Source
from mvfa.files import read_text
from mvfa.utterance import Label, Utterance

_SEGMENT = re.compile(r"(?P<dialogue>Sess(?P<session>\d+)_script\d+)_(?P<speaker>User\d+[FM])_\d+")
# The positions of two columns in a session's table of labels.
_START, _ID = 1, 3
_FIVE = ("angry", "happy", "neutral", "sad", "surprise")
# The transcripts mark noises and breaths as in `n/` and `b/`, and unclear or repeated words with the other signs.
_MARKS = re.compile(r"\b[bclnNou]/|[/*+]")
# For each signal, the column of its values. A line that falls within a segment ends on that segment's id.
_SIGNALS = {"eda": 0, "temp": 0, "ibi": 1}
_ENCODING = "cp949"


class KEMDy20Source(Source):
    """The session is the group, since each has its own two speakers. The release names no splits."""

    ignores = ("decimal", "sheet", "time_unit", "unclear_labels")

    def recognised(self) -> bool:
        return bool(self._label_files())

    def files(self) -> Iterator[Path]:
        yield from self._label_files()
        # A folder's time stamp moves when a clip is added to it or removed.
        for pattern in ("wav/*", "wav/*/*.txt", *(f"{name.upper()}/*/*.csv" for name in _SIGNALS)):
            yield from sorted(self.path.glob(pattern))

    def read(self) -> list[Utterance]:
        choice = self.label_choice(("five", "seven", "votes", "valence", "arousal"))
        signals = {name: self._signal(name) for name in _SIGNALS}
        return [
            self.with_wanted_streams(row)
            for file in self._label_files()
            for row in self._session(file, choice, signals)
        ]

    def _label_files(self) -> list[Path]:
        return sorted(self.path.glob("annotation/Sess*_eval.csv"))

    def _session(self, file: Path, choice: str, signals: dict[str, dict[str, np.ndarray]]) -> Iterator[Utterance]:
        # The first header row names who judged, the consensus first. The second names what they judged.
        lines = csv.reader(read_text(file, None).splitlines()[1:])
        judged = next(lines, [])
        columns = [at for at, name in enumerate(judged) if name.strip().lower() == _judged(choice)]
        for number, cells in enumerate(lines, 3):
            if not any(cells):
                continue
            origin = f"{file.name}, row {number}"
            segment = _SEGMENT.fullmatch(cells[_ID].strip()) if columns and len(cells) > columns[-1] else None
            if not segment:
                raise ValueError(f"{origin}: expected KEMDy20's two header rows, and then a segment's id and labels.")
            clip = self.path / "wav" / f"Session{segment['session']}" / f"{segment[0]}.wav"
            row = Utterance(
                id=segment[0],
                text=self._transcript(clip.with_suffix(".txt")),
                label=_label([cells[at].strip() for at in columns], choice),
                speaker=segment["speaker"],
                dialogue=segment["dialogue"],
                group=clip.parent.name,
                turn=float(cells[_START]),
                streams={name: each[segment[0]] for name, each in signals.items() if segment[0] in each},
                origin=origin,
            )
            yield self.with_clip(row, clip, "audio")

    def _transcript(self, file: Path) -> str:
        text = read_text(file, self.options.encoding or _ENCODING) if file.is_file() else ""
        return " ".join(_MARKS.sub("", text).split())

    def _signal(self, name: str) -> dict[str, np.ndarray]:
        """Return one signal's (frames, 1) values for each segment that has any."""
        values = defaultdict(list)
        for file in sorted(self.path.glob(f"{name.upper()}/*/Sess*.csv")):
            for cells in csv.reader(read_text(file, None).splitlines()):
                if cells and _SEGMENT.fullmatch(cells[-1].strip()):
                    values[cells[-1].strip()].append(cells[_SIGNALS[name]])
        return {segment: np.array(each, np.float32)[:, None] for segment, each in values.items()}


def _judged(choice: str) -> str:
    return choice if choice in ("valence", "arousal") else "emotion"


def _label(cells: Sequence[str], choice: str) -> Label | None:
    """Return the chosen label from the consensus and each rater's answer. A tie such as `happy;sad` is no class."""
    consensus, *answers = (cell.replace("disqust", "disgust") for cell in cells)
    if choice == "votes":
        return combined_label([answer for answer in answers if answer])
    if _judged(choice) == choice:
        return float(consensus) if consensus else None
    return consensus if consensus in _FIVE or (choice == "seven" and consensus.isalpha()) else None
