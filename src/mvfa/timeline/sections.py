"""What the page shows: the turns, grouped by recording and by speaker, and what stands out among them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from mvfa.prediction.predictions import Predictions
from mvfa.timeline.legend import UNPREDICTED, Kind, Scale
from mvfa.timeline.marks import Mark, marks_of
from mvfa.utterance import Utterance

MOMENTS = 6
# Each of these lengths in seconds divides the next, so the labels of a coarse scale are among those of a finer one.
_TICK_STEPS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 24 * 3600)
_MOST_TICKS = 400


@dataclass(frozen=True, eq=False)
class ShownTurn:
    """A row and its prediction.

    Attributes:
        number: Its position among all rows.
        row: The row as it was read, which still names its media.
        text: What the model read, which may be a transcript.
        modalities: Those that the model had for it.
        results: Its row of the prediction table.
        marks: One or more, which draw its prediction.
        warnings, notes: The parts of its status that change what the answer means, and the others.
        is_unsure: Whether it is among the least trusted rows.
        explanation: As `Explanation.of_row` gives it, or empty.
    """

    number: int
    row: Utterance
    text: str
    modalities: list[str]
    results: dict[Any, Any]
    marks: list[Mark]
    warnings: list[str]
    notes: list[str]
    is_unsure: bool
    explanation: dict[str, Any]

    @property
    def strongest(self) -> Mark:
        """The mark that stands for the whole turn. It is a plain one only if all are."""
        return max(self.marks, key=lambda mark: (not mark.kind.is_plain, mark.strength))

    def marks_on(self, scale: Scale | None) -> list[Mark]:
        """Return the marks for the track of one score. Those that are of no score belong on every track."""
        return [mark for mark in self.marks if mark.scale in (scale, None)]

    @property
    def file(self) -> str:
        """The media file that plays it, or an empty string."""
        return self.row.media.get("audio") or self.row.media.get("video") or ""

    @property
    def start(self) -> float:
        return self.row.start or 0.0

    @property
    def seconds(self) -> float:
        return max((self.row.end or 0.0) - self.start, 0.0)


@dataclass(frozen=True)
class Section:
    """The turns of one recording, or all the clips and rows that stand alone.

    Attributes:
        is_timed: Whether the turns share one clock.
    """

    title: str
    turns: list[ShownTurn]
    is_timed: bool

    @cached_property
    def length(self) -> float:
        """The seconds until the last turn ends."""
        return max(turn.start + turn.seconds for turn in self.turns) or 1.0

    @cached_property
    def speakers(self) -> dict[str, list[ShownTurn]]:
        """The turns of each speaker, in the order in which they first speak."""
        speakers = defaultdict(list)
        for turn in self.turns:
            speakers[turn.row.speaker].append(turn)
        return dict(speakers)

    def shares(self, turns: Sequence[ShownTurn], scale: Scale | None = None) -> list[tuple[Kind, float]]:
        """Return the share of these turns' time that has each kind. Clips count the same at any length.

        A scale's bands come from low to high, and other kinds by their shares. Those of several labels may add up to
        more than 1.
        """
        by_time = self.is_timed and any(turn.seconds for turn in turns)
        weights = [turn.seconds if by_time else 1 for turn in turns]
        total = sum(weights)
        by_kind: dict[Kind, float] = defaultdict(float)
        for turn, weight in zip(turns, weights, strict=True):
            for mark in turn.marks_on(scale):
                by_kind[mark.kind] += weight
        order = [*scale.bands, UNPREDICTED] if scale else sorted(by_kind, key=lambda kind: -by_kind[kind])
        return [(kind, by_kind[kind] / total) for kind in order if kind in by_kind]

    def mean_score(self, turns: Sequence[ShownTurn], scale: Scale) -> float | None:
        """Return the mean of these turns' predictions of one score, or `None` if there are none."""
        scores = [mark.score for turn in turns for mark in turn.marks_on(scale) if mark.score is not None]
        return fmean(scores) if scores else None

    @cached_property
    def counts(self) -> Counter[Kind]:
        return Counter(mark.kind for turn in self.turns for mark in turn.marks)

    @cached_property
    def moments(self) -> list[ShownTurn]:
        """The strongest turns that nothing casts doubt on. Each kind gets its first before any gets its second."""
        sound = [turn for turn in self.turns if not (turn.strongest.kind.is_plain or turn.warnings or turn.is_unsure)]
        sound.sort(key=lambda turn: -turn.strongest.strength)
        seen: Counter[Kind] = Counter()
        rank_in_kind = {}
        for turn in sound:
            rank_in_kind[turn] = seen[turn.strongest.kind]
            seen[turn.strongest.kind] += 1
        chosen = set(sorted(sound, key=rank_in_kind.__getitem__)[:MOMENTS])
        return [turn for turn in sound if turn in chosen]

    @property
    def ticks(self) -> list[tuple[int, int]]:
        """The times on the scale, each with the widest step that it belongs to."""
        finest = next((step for step in _TICK_STEPS if self.length / step <= _MOST_TICKS), int(self.length))
        times = range(0, int(self.length) + 1, finest)
        return [(time, max(step for step in _TICK_STEPS if time % step == 0)) for time in times]


def shown_turns(
    predictions: Predictions, rows: Sequence[Utterance], review: float | None
) -> tuple[list[Kind], list[ShownTurn]]:
    """Return the legend, and a turn for each prediction. `rows` may hold more than were predicted."""
    table = predictions.table(review, input_columns=False)
    records = table.astype(object).where(table.notna(), None).to_dict("records")
    kinds, marks = marks_of(predictions, records)
    # A table's ids may repeat, but its rows' origins do not.
    as_read = {(row.split, row.origin, row.id): row for row in rows}
    doubtful = predictions.doubtful if review is None else table["review"].to_numpy()
    turns = []
    for number, (example, results, own) in enumerate(zip(predictions.examples, records, marks, strict=True)):
        row = as_read.get((example.row.split, example.row.origin, example.row.id), example.row)
        warnings = predictions.warnings[number]
        turn = ShownTurn(
            number=number,
            row=replace(row, face_place=example.row.face_place),
            text=example.row.text,
            modalities=example.modalities,
            results=results,
            marks=own,
            warnings=[_without_folders(note, row) for note in warnings],
            notes=[_without_folders(note, row) for note in predictions.notes[number] if note not in warnings],
            is_unsure=doubtful is not None and bool(doubtful[number]) and not warnings,
            explanation=predictions.explanation.of_row(number) if predictions.explanation else {},
        )
        turns.append(turn)
    return kinds, turns


def _without_folders(note: str, row: Utterance) -> str:
    for path in row.media.values():
        note = note.replace(path, Path(path).name)
    return note


def sections_of(turns: Sequence[ShownTurn]) -> list[Section]:
    """Return a section for each recording that has several turns, and one for all the other rows."""
    recordings = defaultdict(list)
    for turn in turns:
        recordings[turn.row.split, turn.file or turn.row.dialogue].append(turn)
    sections, alone = [], []
    for (_, name), own in recordings.items():
        has_times = all(turn.row.start is not None and turn.row.end is not None for turn in own)
        if has_times and (len(own) > 1 or len(turns) == 1):
            sections.append(Section(Path(name).name, sorted(own, key=lambda turn: turn.start), is_timed=True))
        else:
            alone += own
    if alone:
        title = "Clips" if any(turn.file for turn in alone) else "Rows"
        sections.append(Section(title, sorted(alone, key=lambda turn: turn.number), is_timed=False))
    return sections
