"""A row's prediction as marks to draw: one for its class, for each label that applies, or for each score."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mvfa.prediction.predictions import NO_PREDICTION, Predictions
from mvfa.timeline.legend import DOWN, FLOOR, MIDDLE, UNPREDICTED, UP, Kind, Scale, class_kinds, scales_of

Entry = Mapping[str, Any]


class Mark(NamedTuple):
    """How a class, a label or a score of one row is drawn.

    Attributes:
        caption, detail: Such as `joy` and `82%`, or `+1.2` and `+0.4 to +2.0`.
        strength: From 0 to 1: a probability, or how far a score is from the plain part of its range.
        scale, score: Those of a score.
    """

    kind: Kind
    caption: str
    detail: str
    strength: float
    side: str
    scale: Scale | None = None
    score: float | None = None


def marks_of(predictions: Predictions, records: Sequence[Mapping[Any, Any]]) -> tuple[list[Kind], list[list[Mark]]]:
    """Return the legend, and the marks of each row of the prediction table, given as its records."""
    task = predictions.task
    rows = [task.entries(row) if is_valid else [] for row, is_valid in zip(records, predictions.valid, strict=True)]
    if scales := scales_of(task.scales):
        legend = [band for scale in scales.values() for band in scale.bands]
        marks = [[_score_mark(entry, scales[entry["label"]]) for entry in entries] for entries in rows]
    else:
        kinds = class_kinds(sorted(entry["label"] for entry in max(rows, key=len)))
        legend = sorted(kinds.values(), key=lambda kind: ((DOWN, MIDDLE, UP).index(kind.side), kind.is_plain))
        marks = [[_class_mark(entry, kinds[entry["label"]]) for entry in _chosen(entries)] for entries in rows]
    if not all(marks):
        legend.append(UNPREDICTED)
    return legend, [own or [Mark(UNPREDICTED, NO_PREDICTION, "", 0, MIDDLE)] for own in marks]


def _chosen(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Return the entries that say that they apply, or else the first, which is the chosen class."""
    return [entry for entry in entries if entry.get("applies")] or entries[:1]


def _class_mark(entry: Entry, kind: Kind) -> Mark:
    return Mark(kind, entry["label"], f"{entry['score']:.0%}", entry["score"], kind.side)


def _score_mark(entry: Entry, scale: Scale) -> Mark:
    share = scale.share(entry["score"])
    band = scale.bands[min(int(share * len(scale.bands)), len(scale.bands) - 1)]
    caption = f"{scale.name} {scale.written(entry['score'])}".strip()
    interval = f"{scale.written(entry['low'])} to {scale.written(entry['high'])}" if "low" in entry else ""
    strength, side = (share, FLOOR) if scale.is_intensity else (abs(2 * share - 1), UP if share >= 0.5 else DOWN)
    return Mark(band, caption, interval, strength, side, scale, entry["score"])
