"""Tables with a row or a column for each rater. The raters' labels for one item become one label."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from mvfa.data.identity import features_digest
from mvfa.data.input_cells import cell_columns, row_cells
from mvfa.data.options import ReadOptions
from mvfa.data.raw_table import RawTable
from mvfa.utterance import Label, LabelValues, Utterance

_RATER = r"(rater|annotator|coder|judge|labell?er|evaluator|worker)"
_RATER_NAMES = re.compile(rf"{_RATER}([ _.-]?(id|name))?")
_ONE_RATERS_LABELS = re.compile(rf"rater\..+|{_RATER}([ _.-]?\d+|[ _.-][a-z])")
# Rows without ids that tie them are taken for one item's if that gives the items this many raters on average.
_RATERS_PER_ITEM = 1.5


def combined_label(ratings: Sequence[Any]) -> Label | None:
    """Return votes for classes, the mean of scores, or the mean for each name.

    Whole numbers are read as classes, so they give votes, from which a task of scores takes the mean.
    """
    if not ratings:
        return None
    if isinstance(ratings[0], str):
        return LabelValues(dict(sorted(Counter(ratings).items())))
    if isinstance(ratings[0], float):
        return fmean(ratings)
    columns = defaultdict(list)
    for rating in ratings:
        for name, value in rating.items():
            columns[name].append(value)
    # A rater who ticks labels and leaves one out says that it does not apply. A score that is left out is missing.
    ticked = are_ticks(ratings)
    return LabelValues({name: sum(values) / len(ratings if ticked else values) for name, values in columns.items()})


def are_ticks(ratings: Sequence[LabelValues]) -> bool:
    """Whether each number only says that a label applies, or that it does not."""
    return all(value in (0, 1) for rating in ratings for value in rating.values())


def rater_columns(table: RawTable, options: ReadOptions) -> list[str]:
    """Return the columns that each hold one rater's labels, such as `rater1` and `rater2`."""
    names = [name for name in table.columns if _ONE_RATERS_LABELS.fullmatch(name)]
    if options.renames.get("rater"):
        names = [name for name in names if name.startswith("rater.")]
    return names if len(names) > 1 and options.renames.get("rater") != "" else []


def with_raters_joined(rows: list[Utterance], table: RawTable, options: ReadOptions) -> list[Utterance]:
    """Make one row of each item's rows, in a table with a column that names the rater of each.

    Args:
        rows: One for each of the table's.
    """
    candidates = [name for name in table.columns if _RATER_NAMES.fullmatch(name)]
    # Without labels, the rows matter only as turns, which must not stand in their own context.
    is_wanted = any(row.label is not None or row.dialogue for row in rows)
    if not candidates or not is_wanted or options.renames.get("rater") == "":
        return rows
    column = "rater" if "rater" in candidates else candidates[0]
    raters = [name.casefold() for name in table.texts(column)]
    items = _items(rows, raters, has_ids="id" in table.headers)
    if not any(_has_several(item, raters) for item in items):
        return rows

    distinct = [_once_for_each_rater(item, rows, raters, table, column) for item in items]
    # An item keeps the cells on which its rows agree.
    cells = {
        header: [values[item[0]] if all(values[row] == values[item[0]] for row in item) else None for item in items]
        for header, values in cell_columns(rows).items()
    }
    cells = {header: values for header, values in cells.items() if any(value is not None for value in values)}
    joined = []
    for item, own_cells in zip(distinct, row_cells(cells, len(items)), strict=True):
        ratings = tuple(label for row in item if (label := rows[row].label) is not None)
        joined.append(replace(rows[item[0]], label=combined_label(ratings), ratings=ratings, cells=own_cells))

    header, usage = table.headers[column], table.usage
    usage.columns["rater"] = [header]
    usage.unused_columns.remove(header)
    usage.notes.append(f"The {len(rows):,} rows of {len(set(raters) - {''}):,} raters make {len(items):,} items.")
    if repeats := len(rows) - sum(map(len, distinct)):
        usage.notes.append(f"Rows that repeat a rater's label for an item count once ({repeats:,}).")
    return joined


def _items(rows: Sequence[Utterance], raters: Sequence[str], has_ids: bool) -> list[list[int]]:
    """Return the positions of each item's rows. They share all that a model reads, and their id if raters share ids."""
    contents = list(map(_content, rows))
    # Ids are local to a split and a dialogue.
    same_ids = _grouped([(row.split, row.dialogue, row.id) for row in rows]) if has_ids else []
    shared_ids = [item for item in same_ids if _has_several(item, raters)]
    for item in shared_ids:
        _refuse_difference(item, rows, contents, "has the same id, but another text, speaker, time or clip")
    items = _grouped(contents)
    if shared_ids or len(rows) < _RATERS_PER_ITEM * len(items):
        items = _grouped([(row.id, each) for row, each in zip(rows, contents, strict=True)]) if has_ids else []
    splits = [row.split for row in rows]
    for item in items:
        if _has_several(item, raters):
            _refuse_difference(item, rows, splits, "is the same item in another split, which would inflate the scores")
    return [[item[at] for at in part] for item in items for part in _grouped([splits[row] for row in item])]


def _has_several(item: Sequence[int], raters: Sequence[str]) -> bool:
    """Whether an item has several raters. Each row without a name is another rater's."""
    return len({raters[row] or row for row in item}) > 1


def _grouped(keys: Sequence[Hashable]) -> list[list[int]]:
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return list(positions.values())


def _content(row: Utterance) -> Hashable:
    streams = [
        features_digest(frames, None) if isinstance(frames, np.ndarray) else frames.path
        for frames in row.streams.values()
    ]
    files = sorted([*row.media.values(), *row.left_out.values()])
    place = row.speaker, row.group, row.dialogue, row.turn, row.start, row.end, row.context
    return " ".join(row.text.split()), *place, *streams, *files


def _refuse_difference(item: Sequence[int], rows: Sequence[Utterance], values: Sequence[Any], fault: str) -> None:
    other = next((row for row in item if values[row] != values[item[0]]), None)
    if other is not None:
        raise ValueError(
            f"{rows[item[0]].origin}: {rows[other].origin} {fault}. One item's rows must differ only in their rater "
            "and label. Name the column that tells items apart with --columns id=NAME, or read each row on its own "
            "with --columns rater="
        )


def _once_for_each_rater(
    item: Sequence[int], rows: Sequence[Utterance], raters: Sequence[str], table: RawTable, column: str
) -> list[int]:
    """Return an item's rows without those that repeat a rater's label."""
    kept: dict[str | int, int] = {}
    for row in item:
        earlier = kept.setdefault(raters[row] or row, row)
        if rows[earlier].label is None:
            kept[raters[row] or row] = row
        elif rows[row].label not in (None, rows[earlier].label):
            raise ValueError(
                f"{table.place(row, column)}: {table[column][row]!r} gave this item another label in "
                f"{rows[earlier].origin}. Keep one of the two. If they are different items, name the column that "
                "tells them apart with --columns id=NAME, or read each row on its own with --columns rater="
            )
    return list(kept.values())
