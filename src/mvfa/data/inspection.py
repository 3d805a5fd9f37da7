"""A description of a data set, for a look before training."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mvfa.data.loading import load_utterances
from mvfa.data.splits import SPLITS, assign_splits
from mvfa.utterance import Utterance

_SHOWN = 30


def describe(path_or_name: str | os.PathLike[str], **options: Any) -> str:
    """Return the counts, shapes, class balance and irregularities of a data set. Options as `load_dataset`."""
    rows = load_utterances(path_or_name, **options)
    lines = [f"{path_or_name}: {len(rows):,} rows"]
    names = [row.split for row in rows]
    if any(row.label is not None for row in rows):
        try:
            names = assign_splits(rows)
        except ValueError as error:
            lines.append(f"Cannot be trained on as it is: {error}")
    for split in dict.fromkeys([*SPLITS, *names]):
        if part := [row for row, name in zip(rows, names, strict=True) if name == split]:
            carved = ", carved" if split != "train" and part[0].split != split else ""
            lines += ["", f"{split or 'no split'}: {len(part):,} rows{carved}"]
            lines += [f"  {name:<10} {fact}" for name, fact in _facts(part)]
    return "\n".join(lines)


def _spread(values: Sequence[float]) -> str:
    return f"{min(values):g} to {max(values):g}, median {np.median(values):g}"


def _counts(counts: Counter) -> str:
    more = f", and {len(counts) - _SHOWN:,} more" if len(counts) > _SHOWN else ""
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_SHOWN)) + more


def _facts(rows: Sequence[Utterance]) -> Iterator[tuple[str, str]]:
    def lacking(count: int) -> str:
        return f"; missing in {len(rows) - count:,} rows" if count < len(rows) else ""

    if scores := [row.label for row in rows if isinstance(row.label, float)]:
        yield "label", f"scores from {_spread(scores)}{lacking(len(scores))}"
    elif classes := Counter(row.label for row in rows if row.label is not None):
        yield "label", f"{len(classes):,} classes: {_counts(classes)}{lacking(classes.total())}"
    if lengths := [len(row.text) for row in rows if row.text]:
        yield "text", f"characters: {_spread(lengths)}{lacking(len(lengths))}"
    for name in sorted({name for row in rows for name in row.streams}):
        arrays = [row.streams[name] for row in rows if name in row.streams]
        odd = [count for frames in arrays if (count := frames.size - np.count_nonzero(np.isfinite(frames)))]
        fact = f"width {arrays[0].shape[1]}; frames: {_spread([len(a) for a in arrays])}{lacking(len(arrays))}"
        yield name, fact + (f"; {sum(odd):,} empty or non-finite values in {len(odd):,} rows" if odd else "")
    for name in sorted({name for row in rows for name in row.media}):
        paths = [row.media[name] for row in rows if name in row.media]
        absent = [path for path in set(paths) if not Path(path).is_file()]
        fact = f"{len(set(paths)):,} media files{lacking(len(paths))}"
        yield name, fact + (f"; {len(absent):,} not found, such as {min(absent)}" if absent else "")
    for name in ("speaker", "dialogue", "group"):
        if values := [value for row in rows if (value := getattr(row, name))]:
            yield name, f"{len(set(values)):,} distinct{lacking(len(values))}"
    if repeated := len(rows) - len({row.id for row in rows}):
        yield "id", f"{repeated:,} rows repeat an earlier id"
    if notes := Counter(note for row in rows for note in row.notes):
        yield "notes", _counts(notes)
