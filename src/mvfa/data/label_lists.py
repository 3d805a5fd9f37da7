"""Several labels in one cell: `joy;anger`, or a list."""

import re
from collections import Counter
from typing import Any

import numpy as np

from mvfa.data.labels import SEPARATORS, joined_labels, mapped_labels, read_labels
from mvfa.data.options import ReadOptions
from mvfa.data.raw_table import RawTable, as_text, is_empty
from mvfa.data.typed_numbers import is_number
from mvfa.utterance import LabelValues

# These always separate labels. The last is the gap in a list as NumPy prints it: ['joy' 'anger'].
_LIST_SEPARATORS = re.compile(r"[;|,；，、\n]|['\"] +['\"]")
_AROUND_A_NAME = " \t\r\xa0[]'\""
_MOST_NAMES = 1000
_NO_LABEL = "none"


def read_label_lists(table: RawTable, options: ReadOptions) -> list[LabelValues | None]:
    """Return 1 for each label of each row. An empty cell is `None`. An empty list, or `none`, gives 0 for all."""
    lists = _split_further([_parts(cell) for cell in table["label"]])
    # Among numbers this word would count as a missing value, but here it says that no label applies.
    lists = [[part for part in parts if part.lower() != _NO_LABEL] for parts in lists]
    owners = [row for row, parts in enumerate(lists) for _ in parts]
    singles = RawTable(
        columns={"label": [part for parts in lists for part in parts]},
        origins=[table.origins[row] for row in owners],
        headers=table.headers,
        usage=table.usage,
    )
    singles.columns["label"] = mapped_labels(singles, options)
    names: list[list[Any]] = [[] for _ in lists]
    for row, name in zip(owners, read_labels(singles, options), strict=True):
        if isinstance(name, float) or (name in names[row] and is_number(name)):
            raise ValueError(
                f"{table.place(row, 'label')}: {str(table['label'][row])[:60]!r} is no list of labels. Give a number "
                "for each label in a dict, or in 'label.<name>' columns."
            )
        if name is not None:
            names[row].append(name)

    every_name = sorted(set().union(*names))
    if len(every_name) > _MOST_NAMES:
        raise ValueError(f"{table.place(0, 'label')}: the column has {len(every_name):,} labels, so it is free text.")
    nothing = LabelValues(dict.fromkeys(every_name or [_NO_LABEL], 0))
    return [
        LabelValues(dict.fromkeys(sorted(found), 1)) if found else (None if parts or is_empty(cell) else nothing)
        for cell, parts, found in zip(table["label"], lists, names, strict=True)
    ]


def _parts(cell: Any) -> list[str]:
    typed = cell if isinstance(cell, list | tuple | set | np.ndarray) else _LIST_SEPARATORS.split(as_text(cell))
    return [name for part in typed if (name := as_text(part).strip(_AROUND_A_NAME))]


def _split_further(lists: list[list[str]]) -> list[list[str]]:
    """Split `joy/fear` and `joy fear` where the other rows show that these are two labels, and not one name."""
    counts = Counter(part for parts in lists for part in parts)
    known = {name.casefold() for name in counts}
    pieces = {name: SEPARATORS.split(name) for name in joined_labels(counts, {})}
    for name in counts:
        if all(word in known or word.isdecimal() for word in name.casefold().split()):
            pieces.setdefault(name, name.split())
    return [[piece.strip() for part in parts for piece in pieces.get(part, [part])] for parts in lists]
