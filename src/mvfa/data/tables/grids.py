"""A grid of cells, as a CSV file or a sheet holds it: finding its header, and taking the rows below."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mvfa.data.options import ReadOptions, fold
from mvfa.data.raw_table import RawTable, as_text, is_empty
from mvfa.data.typed_numbers import parse_number

# A header is looked for among this many rows.
HEAD_ROWS = 30
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")

Row = Sequence[Any]


class Header(NamedTuple):
    """A candidate for the header row: its count of names that we know, its count of names, and its position."""

    known: int
    width: int
    position: int


def find_header(rows: Iterable[Row], known: Collection[str]) -> Header:
    """Return the first row with the most known names, or else the first of the widest rows."""
    candidates = [Header(0, 0, 0)]
    widest = 0
    for position, row in enumerate(islice(rows, HEAD_ROWS)):
        names = [fold(cell) for cell in row if not is_empty(cell)]
        hits = len({name for name in names if _is_known(name, known)})
        # A lone "text" among the data is no header, unless only a title stands above it.
        if hits > 1 or len(names) > widest or (hits and widest == 1):
            candidates.append(Header(hits, len(names), position))
        widest = max(widest, len(names))
    return max(candidates, key=lambda header: (header.known, 0 if header.known else header.width))


def _is_known(name: str, known: Collection[str]) -> bool:
    return name in known or (" " not in name and name.partition(".")[0] in known)


def lacks_header(first_row: Row, options: ReadOptions) -> bool:
    """Whether the options name columns by position, and the first row is data."""
    names = [fold(as_text(cell)) for cell in first_row]
    is_numbered_header = names in ([str(first + step) for step in range(len(names))] for first in (0, 1))
    return options.by_position and not is_numbered_header and not find_header([names], options.known_names).known


def table_from_grid(path: Path, grid: Iterator[Row], options: ReadOptions) -> RawTable:
    """Return the rows below a grid's header. An empty line is an empty list."""
    head = list(islice(grid, HEAD_ROWS))
    notes = []
    if lacks_header(next(filter(None, head), ()), options):
        header: Row = [str(number) for number in range(1, max(map(len, head), default=0) + 1)]
        first = 0
        notes.append("The columns are named by position, so the first row is read as data.")
    else:
        position = find_header(head, options.known_names).position
        header = head[position] if head else []
        extra = _extra_header_rows(header, head[position + 1 : position + 3])
        first = position + 1 + extra
        if extra:
            notes.append(f"The header of {path.name} has {extra + 1} rows. Only the first is read.")
        if any(not is_empty(cell) for row in head[:position] for cell in row):
            notes.append(f"The header of {path.name} is row {position + 1}. The rows above it are not read.")

    table = table_under_header(path, header, enumerate(chain(head[first:], grid), first + 1), options)
    table.usage.notes += notes
    return table


def table_under_header(path: Path, header: Row, rows: Iterable[tuple[int, Row]], options: ReadOptions) -> RawTable:
    """Return a table of these rows, each of which comes with its number in the file."""
    body, origins = _body(path, rows, header)
    table = RawTable(_columns(path, header, body, options), origins)
    refuse_totals(table, options)
    return table


def refuse_totals(table: RawTable, options: ReadOptions) -> None:
    """Refuse a last row of totals. Its mean label and features would pass for an utterance that lacks its text."""
    last = {fold(header): cells[-1] for header, cells in table.columns.items()}
    first_cell = next(iter(last.values()), "")
    if fold(first_cell).rstrip(":") not in _TOTALS:
        return
    # Where the word stands in the column of texts, it may be an utterance, and only the numbers tell.
    if is_empty(last.get(options.renames.get("text", "text"))) or any(map(_ends_on_its_sum, table.columns.values())):
        raise ValueError(f"{table.origins[-1]}: {first_cell!r} looks like a row of totals. Remove it.")


def _ends_on_its_sum(cells: Sequence[Any]) -> bool:
    try:
        *numbers, last = (parse_number(cell, "," if "," in str(cell) else ".") for cell in cells)
    except (ValueError, TypeError):
        return False
    return last not in numbers and len(numbers) > 2 and bool(np.isclose(np.nansum(numbers), last, rtol=1e-3))


def _extra_header_rows(header: Row, below: Sequence[Row]) -> int:
    """Count the rows that Qualtrics adds under its header: the questions, and in a CSV file their import ids."""
    for count, row in enumerate(below, 1):
        if row and str(row[0]).startswith('{"ImportId"'):
            return count
    if not below or list(below[0]) == list(header):
        return 0
    # The row of questions spells Qualtrics' own columns with spaces: `StartDate` becomes `Start Date`.
    pairs = [(as_text(name), as_text(cell)) for name, cell in zip(header, below[0], strict=False)]
    respelled = [name for name, cell in pairs if " " in cell and cell.replace(" ", "").lower() == name.lower()]
    return 1 if len(respelled) > 1 else 0


def _body(path: Path, numbered_rows: Iterable[tuple[int, Row]], header: Row) -> tuple[list[Row], list[str]]:
    """Return the rows of data, each as wide as the header, and their origins."""
    width = len(header)
    # In a table of one column an empty row is an empty answer. In a wider one it only makes space, as a rule does.
    is_single = sum(not is_empty(name) for name in header) == 1
    header = list(header)
    rows: list[Row] = []
    origins = []
    last_line = 0
    for number, row in numbered_rows:
        if not is_single and (all(map(_is_filler, row)) or row == header):
            continue
        if len(row) > width and not all(map(is_empty, row[width:])):
            raise ValueError(
                f"{path}, row {number}: {len(row)} cells, but the header has {width}. "
                "Put double quotes around any cell that holds the separator."
            )
        rows.append(row if len(row) == width else [*row, *[None] * width][:width])
        origins.append(f"{path.name}, row {number}")
        if row:
            last_line = len(rows)
    return rows[:last_line], origins[:last_line]


def _is_filler(cell: Any) -> bool:
    return is_empty(cell) or (isinstance(cell, str) and not cell.strip(" -"))


def _columns(path: Path, header: Row, rows: list[Row], options: ReadOptions) -> dict[str, Any]:
    """Return the cells under each header. A column without a header, or with a repeated one, gets its position."""
    columns: dict[str, Any] = {}
    seen = set()
    for number, (cell, cells) in enumerate(zip(header, zip(*rows, strict=True), strict=False), 1):
        name = as_text(cell).strip()
        if not name and all(map(is_empty, cells)):
            continue
        if name and fold(name) in seen:
            if fold(name).partition(".")[0] in options.known_names or re.search(r"\.npy$", str(cells[0])):
                raise ValueError(f"{path} has two columns named {fold(name)!r}. Remove or rename one.")
            name = f"{name} (column {number})"
        seen.add(fold(name))
        columns[name or f"column {number}"] = cells
    return columns
