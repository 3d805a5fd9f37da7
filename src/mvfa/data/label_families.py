"""Labels as a number for each of several names: `label.<name>` columns, or a dict in each `label` cell."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mvfa.data.labels import FAR_REASON, UNCLEAR_ADVICE, far_numbers, mapped_labels
from mvfa.data.options import ReadOptions, fold
from mvfa.data.raw_table import RawTable, as_text, is_missing
from mvfa.data.typed_numbers import number_column, parse_number
from mvfa.utterance import LabelValues

# A dict as Python or JSON writes it starts with a key and a colon, which a class such as {other} lacks.
_DICT_START = re.compile(r"\{[^{}]+:")
_MARKS = {
    **dict.fromkeys(("true", "yes", "y", "x", "✓", "✔", "wahr", "vrai"), 1),
    **dict.fromkeys(("false", "no", "n", "falsch", "faux"), 0),
}


def unfold_label_dicts(table: RawTable) -> None:
    """Turn a `label` column of dicts into `label.<name>` columns. In a CSV file, pandas writes a dict as its code."""
    cells = table.columns.get("label", ())
    if not any(isinstance(cell, Mapping) or (isinstance(cell, str) and _DICT_START.match(cell)) for cell in cells):
        return
    family: dict[str, list[Any]] = defaultdict(lambda: [None] * len(table))
    for row, cell in enumerate(cells):
        if is_missing(cell):
            continue
        with suppress(ValueError, TypeError, SyntaxError, RecursionError):
            cell = cell if isinstance(cell, Mapping) else ast.literal_eval(cell)
        if not isinstance(cell, Mapping):
            raise ValueError(
                f"{table.place(row, 'label')}: expected a number for each name in every row, as in "
                f'{{"joy": 2, "fear": 1}}, not {str(cell)[:60]!r}.'
            )
        for name, value in cell.items():
            family[f"label.{fold(name)}"][row] = value
    del table.columns["label"]
    table.columns |= family
    table.headers |= dict.fromkeys(family, table.headers.get("label", "label"))


def read_family(table: RawTable, family: Sequence[str], options: ReadOptions) -> list[LabelValues | None]:
    """Return each row's numbers without its empty cells, or `None` if all are empty.

    `options.label_map` renames the columns. The numbers of those that it merges are added.
    """
    block = np.stack([_numbers(table, name) for name in family], axis=1)  # (rows, names)
    block[~np.isfinite(block)] = np.nan
    if options.unclear_labels != "keep":
        _drop_codes(table, family, block, options)
    typed = RawTable({"label": [name.partition(".")[2] for name in family]}, [table.origins[0]] * len(family))
    names = mapped_labels(replace(typed, usage=table.usage), options)
    labels: list[LabelValues | None] = []
    for numbers in block.tolist():
        values: dict[str, float] = {}
        for name, number in zip(names, numbers, strict=True):
            if name and not math.isnan(number):
                values[name] = values.get(name, 0) + number
        labels.append(LabelValues(values) if values else None)
    return labels


def _numbers(table: RawTable, name: str) -> np.ndarray:
    """Return a column's numbers, (rows,). A tick or `TRUE` is 1, and 40% is 0.4."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, str) and cell.rstrip().endswith("%"):
            with suppress(ValueError):
                return parse_number(cell.strip(" %"), "," if "," in cell else ".") / 100
        return _MARKS.get(as_text(cell).lower(), cell)

    cells = table[name]
    if isinstance(cells, np.ndarray):
        # A float32 goes through its text, so that 0.1 stays 0.1.
        return cells.astype(str).astype(np.float64)
    with suppress(ValueError):
        return number_column(table, name)
    try:
        return number_column(replace(table, columns={name: list(map(plain, cells))}), name)
    except ValueError as error:
        raise ValueError(
            f"{error} Each of several label columns holds votes, shares, scores or ticks. To learn one column of "
            f"classes, pass --columns 'label={table.headers.get(name, name)}'. If each column is one rater's, list "
            "them in --columns rater=A,B,C label="
        ) from None


def _drop_codes(table: RawTable, family: Sequence[str], block: np.ndarray, options: ReadOptions) -> None:
    """Refuse numbers such as -99 in a (rows, names) block, or make them NaN if the options say to drop them."""

    def are_far(numbers: np.ndarray) -> np.ndarray:
        counts = Counter(numbers[~np.isnan(numbers)].tolist())
        return np.isin(numbers, far_numbers(counts, {number: number for number in counts}))

    # A rare class has few votes and now and then many, so a high number is judged against all columns.
    is_code = are_far(block) | (np.stack(list(map(are_far, block.T)), axis=1) & (block <= -9))
    if not is_code.any():
        return
    row, column = np.argwhere(is_code)[0]
    if options.unclear_labels is None:
        raise ValueError(f"{table.place(row, family[column])}: {block[row, column]:g} {FAR_REASON}. {UNCLEAR_ADVICE}")
    codes = ", ".join(f"{code:g}" for code in np.unique(block[is_code]))
    table.usage.notes.append(f"Numbers read as missing ({is_code.sum():,}): {codes}.")
    block[is_code] = np.nan
