"""A description of a data set, for a look before training."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Sized
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mvfa.data.agreement import agreement_lines
from mvfa.data.durations import clip_seconds
from mvfa.data.extracted_tables import with_remembered_media
from mvfa.data.loading import open_data, open_with_any_labels
from mvfa.data.options import SPLITS
from mvfa.data.splits import CROSS_VALIDATION_ROWS, MIN_FOLDS, partition
from mvfa.sequences import evenly_spaced
from mvfa.utterance import LabelValues, Utterance

_SHOWN = 30
# Opening a file takes about a millisecond, so at most this many clips of a split are timed.
_TIMED_CLIPS = 1000


def describe(path_or_name: Any, **options: Any) -> str:
    """Return what was read of a data set, how it would be split, and each split's counts, sizes and irregularities.

    Args:
        path_or_name, options: As for `open_data`.
    """
    data = with_remembered_media(open_with_any_labels(open_data, path_or_name, **options))
    rows = data.rows
    lines = [f"{data.name}: {len(rows):,} rows", *data.usage.lines(), *agreement_lines(rows)]
    names = [row.split for row in rows]
    if any(row.label is not None for row in rows):
        trainable = sum(row.label is not None and row.split in ("", "train") for row in rows)
        cross_validates = MIN_FOLDS <= trainable < CROSS_VALIDATION_ROWS and "validation" not in names
        try:
            division = partition(rows, carve=not cross_validates)
        except ValueError as error:
            lines.append(f"Cannot be trained on as it is: {error}")
        else:
            names = division.names
            if cross_validates:
                lines.append(
                    f"With under {CROSS_VALIDATION_ROWS} labelled rows, training cross-validates and carves none."
                )
            if not cross_validates or division.protocol.given:
                lines.append(division.protocol.sentence())
            if division.repeats:
                origins = [rows[position].origin for position in division.repeats[:3]]
                lines.append(f"Among the repeats: {'; '.join(origins)}.")
    for split in dict.fromkeys([*SPLITS, *names]):
        part = [row for row, name in zip(rows, names, strict=True) if name == split]
        if part:
            carved = ", carved" if split != "train" and part[0].split != split else ""
            lines += ["", f"{split or 'no split'}: {len(part):,} rows{carved}"]
            lines += [f"  {name:<10} {fact}" for name, fact in _facts(part)]
    return "\n".join(lines)


def _spread(values: Sequence[float]) -> str:
    return f"{min(values):g} to {max(values):g}, median {np.median(values):g}"


def _counts(counts: Counter) -> str:
    more = f", and {len(counts) - _SHOWN:,} more" if len(counts) > _SHOWN else ""
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_SHOWN)) + more


def _named_numbers(labels: Sequence[LabelValues]) -> str:
    """Describe labels that have a number for each of several names."""
    columns = defaultdict(list)
    for label in labels:
        for name, value in label.items():
            columns[name].append(value)
    if all(value in (0, 1) for values in columns.values() for value in values):
        return f"{len(columns):,} names: {_counts(Counter({name: int(sum(each)) for name, each in columns.items()}))}"
    spreads = []
    for name, values in columns.items():
        rows = f" in {len(values):,} rows" if len(values) < len(labels) else ""
        spreads.append(f"{name} {min(values):.3g} to {max(values):.3g}, mean {np.mean(values):.3g}{rows}")
    return f"a number for each of {len(columns):,} names: {'; '.join(spreads[:_SHOWN])}"


def _durations(clips: Sequence[tuple[str, float | None, float | None]]) -> str:
    """Describe the lengths of clips, each given as its file, start and end."""
    timed = evenly_spaced(clips, _TIMED_CLIPS)
    seconds = [each for clip in timed if (each := clip_seconds(*clip)) is not None]
    facts = []
    if seconds:
        total = timedelta(seconds=round(sum(seconds) * len(clips) / len(timed)))
        facts += [f"seconds: {_spread(np.round(seconds, 1).tolist())}", f"{total} in all"]
    if len(seconds) < len(timed):
        facts.append(f"{len(timed) - len(seconds):,} cannot be read")
    return "; ".join(facts) + (f" (by a sample of {len(timed):,} clips)" if len(timed) < len(clips) else "")


def _facts(rows: Sequence[Utterance]) -> Iterator[tuple[str, str]]:
    """Yield the name of each field that these rows have, with a few words on its values."""

    def lacking(values: Sized) -> str:
        return f"; missing in {len(rows) - len(values):,} rows" if len(values) < len(rows) else ""

    labels = [row.label for row in rows if row.label is not None]
    scores = [label for label in labels if isinstance(label, float)]
    named = [label for label in labels if isinstance(label, LabelValues)]
    if named:
        yield "label", f"{_named_numbers(named)}{lacking(named)}"
    elif scores:
        yield "label", f"scores from {_spread(scores)}{lacking(scores)}"
    elif labels:
        yield "label", f"{len(set(labels)):,} classes: {_counts(Counter(labels))}{lacking(labels)}"
    lengths = [len(row.text) for row in rows if row.text]
    if lengths:
        yield "text", f"characters: {_spread(lengths)}{lacking(lengths)}"
    for name in sorted({name for row in rows for name in row.streams}):
        arrays = [row.streams[name] for row in rows if name in row.streams]
        fact = f"width {arrays[0].shape[1]}; frames: {_spread(list(map(len, arrays)))}{lacking(arrays)}"
        gaps = np.array([np.count_nonzero(~np.isfinite(frames)) for frames in arrays])
        if gaps.any():
            fact += f"; {gaps.sum():,} empty or non-finite values in {np.count_nonzero(gaps):,} rows"
        yield name, fact
    for name in sorted({name for row in rows for name in row.media}):
        paths = [row.media[name] for row in rows if name in row.media]
        fact = f"{len(set(paths)):,} media files{lacking(paths)}"
        absent = [path for path in set(paths) if not Path(path).is_file()]
        if absent:
            fact += f"; {len(absent):,} not found, such as {min(absent)}"
        yield name, fact
    clips = [(max(row.media.items())[1], row.start, row.end) for row in rows if row.media]
    if clips and find_spec("av"):
        yield "duration", _durations(clips)
    for name in ("speaker", "dialogue", "group"):
        values = [getattr(row, name) for row in rows if getattr(row, name)]
        if values:
            yield name, f"{len(set(values)):,} distinct{lacking(values)}"
    repeated_ids = len(rows) - len({row.id for row in rows})
    if repeated_ids:
        yield "id", f"{repeated_ids:,} rows repeat an earlier id"
    notes = Counter(note for row in rows for note in row.notes)
    if notes:
        yield "notes", _counts(notes)
