"""The row that every reader produces and every processor takes."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from itertools import repeat
from typing import Any

import numpy as np


@dataclass(frozen=True, slots=True)
class Turn:
    """What one speaker said."""

    text: str
    speaker: str = ""


@dataclass(frozen=True, slots=True)
class FacePlace:
    """When a face shows in a video, and its centre and width as shares of the picture's longer side."""

    seconds: float
    x: float
    y: float
    width: float


class LabelValues(Mapping[str, float]):
    """A label that is a number for each of several names: raters' votes, labels that apply, or several scores.

    The task says which of these it is. It is a read-only mapping that can be hashed, and that keeps its order.

    Example:
        >>> str(LabelValues({"valence": 3.5, "arousal": 2}))
        'valence=3.5; arousal=2'
    """

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, float]) -> None:
        self._values = {name: float(value) for name, value in values.items()}

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return f"LabelValues({self._values})"

    def __str__(self) -> str:
        return "; ".join(f"{name}={value:g}" for name, value in self._values.items())

    def leading(self) -> list[str]:
        """Return the names that have the highest number, or none if that is 0."""
        highest = max(self._values.values(), default=0)
        return [name for name, value in self._values.items() if value == highest] if highest else []

    def mean_vote(self) -> float | None:
        """Return the mean of votes for numbers, such as 3.5 for `{"3": 2, "4": 2}`, or `None` for other names.

        Raters' whole numbers are read as such votes, since only the task says whether they are classes or scores.
        """
        try:
            return sum(float(name) * votes for name, votes in self._values.items()) / sum(self._values.values())
        except (ValueError, ZeroDivisionError):
            return None


Label = str | float | LabelValues


def names_of(labels: Sequence[LabelValues]) -> list[str]:
    """Return every name. Those of the fullest label come first, since they are in the order of the table's columns."""
    return list(dict.fromkeys([*max(labels, key=len), *sorted(set().union(*labels))]))


@dataclass(frozen=True, slots=True, eq=False)
class Utterance:
    """One row of data. An empty string or `None` means that the row lacks the field.

    Attributes:
        label: A class name, a score, or a number for each of several names.
        split: The split that the row stands in. Dialogue ids are local to it.
        turn: Orders the rows of a dialogue if all of them have it. Otherwise `start` does, and otherwise row order.
        context: Earlier turns that have no row of their own, oldest first.
        streams: Features by modality, each (frames, width) and possibly a read-only view of a memory-mapped file.
            Non-finite values are missing values. A stream that the row lacks has no entry.
        feature_names: For a stream from `<stream>.<name>` columns or a table of frames, the name of each of its values.
        media: By modality, the absolute path of a media file that has yet to become features.
        start, end: The part of the media to use, in seconds.
        channel: The audio channel to use, counted from 0. `None` mixes them.
        face: The face to follow, counted from 0 at the left. `None` takes the speaker's.
        face_place: Where the face shows from which the video features were extracted.
        language: The language in which the text was transcribed, as Whisper's code such as `en`. It is empty for a
            text that was given, and `und` if Whisper could only guess.
        notes: What was irregular about the row. They become the `status` of its prediction.
        origin: Where the row came from, for messages: `"train.csv, row 12"`.
        cells: The row's own cells under the input's own headers, which a prediction table repeats.
        left_out: For each modality that the input has but that was not read, its file's path or a digest of its
            features. It keeps the row's identity, and so its split, the same for every choice of modalities.
        ratings: Each rater's own label, where `label` was made of several.
    """

    id: str
    text: str = ""
    label: Label | None = None
    speaker: str = ""
    dialogue: str = ""
    group: str = ""
    split: str = ""
    turn: float | None = None
    context: tuple[Turn, ...] = ()
    streams: Mapping[str, np.ndarray] = field(default_factory=dict)
    feature_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    media: Mapping[str, str] = field(default_factory=dict)
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    face: int | None = None
    language: str = ""
    notes: tuple[str, ...] = ()
    origin: str = ""
    cells: Mapping[str, Any] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    face_place: FacePlace | None = None
    ratings: tuple[Label, ...] = ()


def rows_from_fields(values: Mapping[str, Sequence[Any]]) -> list[Utterance]:
    """Build rows from one sequence for each field. `id` is needed, and a field that is not given takes its default."""
    columns: list[Iterable[Any]] = []
    for each in fields(Utterance):
        if each.name in values:
            columns.append(values[each.name])
        elif each.default_factory is not MISSING:
            columns.append([each.default_factory() for _ in values["id"]])
        else:
            columns.append(repeat(each.default))
    return list(map(Utterance, *columns))


def fingerprint(rows: Iterable[Utterance]) -> str:
    """A digest of all that a model can see of these rows, and of their ids and labels."""
    digest = hashlib.sha256()
    for row in rows:
        streams = [(name, each.shape, zlib.crc32(each.tobytes())) for name, each in row.streams.items()]
        place = row.split, row.dialogue, row.turn, row.start, row.context
        digest.update(ascii((row.id, row.text, row.label, row.speaker, place, streams, row.feature_names)).encode())
    return digest.hexdigest()[:16]


def source_fingerprint(rows: Iterable[Utterance]) -> str:
    """A digest by which a data set is known again, however it was split, ordered or turned into features."""
    described = sorted((row.id, row.text, str(_in_order(row.label))) for row in rows)
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:16]


def _in_order(label: Label | None) -> Any:
    return sorted(label.items()) if isinstance(label, LabelValues) else label
