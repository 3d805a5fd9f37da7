"""Table files as columns of raw cells."""

import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mvfa.data.arrow import arrow_cells
from mvfa.data.cells import Cells, is_empty
from mvfa.data.columns import flatten
from mvfa.data.options import COLUMNS, DEFAULT_STREAMS, ReadOptions, fold
from mvfa.data.writing import unguard

_HEAD_ROWS = 30
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_MAX_CELL = 2**24


def read_sheet(
    path: Path, options: ReadOptions, known: Collection[str] = (), header: Sequence[str] | None = None
) -> Cells:
    """Read a table, with its columns under our names.

    Args:
        known: Further names that mark the header row.
        header: The column names of a CSV file that has no header row.
    """
    renames = {fold(ours): fold(theirs) for ours, theirs in (options.columns or {}).items()}
    known = {*known, *COLUMNS, *DEFAULT_STREAMS, *(options.streams or ()), *renames.values()}
    try:
        if header:
            cells = _from_grid(path, _csv_rows(path, read_text(path, options.encoding), ","), known, header)
        else:
            cells = READERS[path.suffix.lower()](path, options, known)
    except MemoryError:
        raise ValueError(f"{path} does not fit in memory. Split it, or move its features to .npy files.") from None
    except (OSError, UnicodeError, json.JSONDecodeError, pa.ArrowException) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    if not cells.origins:
        raise ValueError(f"{path} has no rows.")
    found = cells.columns
    cells.columns = {
        name: column for name, column in found.items() if name.partition(".")[0] not in {*renames, *renames.values()}
    }
    for ours, theirs in renames.items():
        family = [name for name in found if name == theirs or name.startswith(f"{theirs}.")]
        if not family and (ours != "label" or ours in found):  # Test tables often have no labels.
            raise ValueError(f"{path} has no column {theirs!r}. Its columns are {list_names(found)}.")
        cells.columns |= {ours + name.removeprefix(theirs): found[name] for name in family}
    return cells


def list_names(names: Collection[str]) -> str:
    return ", ".join(repr(name[:40]) for name in islice(names, 15)) + (", ..." if len(names) > 15 else "")


def read_text(path: Path, encoding: str | None) -> str:
    try:
        text = path.read_bytes().decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not an encoding that Python knows.") from None
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        line = path.read_bytes()[: getattr(error, "start", 0)].count(b"\n") + 1
        raise ValueError(
            f"{path}, line {line}: the file is not {encoding or 'UTF-8'}. Save it as UTF-8, or name its encoding "
            "with --encoding, such as cp1252, gb18030 or utf-16."
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL characters. If it is UTF-16, pass --encoding utf-16-le or utf-16-be.")
    return text


def _find_header(rows: Iterable[Sequence[Any]], known: Collection[str]) -> tuple[int, int, int]:
    """Return the header's count of known names, its count of cells, and its position among the first rows."""
    candidates, widest = [(0, 0, 0)], 0
    for position, row in enumerate(islice(rows, _HEAD_ROWS)):
        names = [fold(cell) for cell in row if not is_empty(cell)]
        hits = len({name for name in names if name in known or (" " not in name and name.partition(".")[0] in known)})
        if hits > 1 or len(names) > widest or (hits and widest == 1):  # A lone "text" among the data is no header.
            candidates.append((hits, len(names), position))
        widest = max(widest, len(names))
    return max(candidates, key=lambda header: (header[0], 0 if header[0] else header[1]))


def _from_grid(path: Path, grid: Iterator[Sequence[Any]], known: Collection[str], given: Sequence[str] = ()) -> Cells:
    head = list(islice(grid, _HEAD_ROWS))
    start = -1 if given else _find_header(head, known)[2]
    header = list(given or (head[start] if head else ()))
    names = ["" if is_empty(cell) else fold(cell) for cell in header]
    while names and not names[-1]:
        names.pop()
    rows: list[Sequence[Any]] = []
    origins, width = [], len(names)
    for number, row in enumerate(chain(head[start + 1 :], grid), start + 2):
        if all(map(is_empty, row)) or (width > 1 and list(row) == header):
            continue
        if not rows and re.fullmatch(r"[\s-]*-\s+-[\s-]*", " ".join(str(cell or "") for cell in row)):
            continue  # A rule under the header.
        if not all(map(is_empty, row[len(header) :])):
            raise ValueError(
                f"{path}, row {number}: {len(row)} cells, but the header has {width}. "
                "Put double quotes around any cell that holds the separator."
            )
        rows.append(row if len(row) == width else [*row, *[None] * width][:width])
        origins.append(f"{path.name}, row {number}")
    if (
        rows
        and fold(rows[-1][0]).rstrip(":") in _TOTALS
        and "text" in names
        and is_empty(rows[-1][names.index("text")])
    ):
        raise ValueError(f"{origins[-1]}: {rows[-1][0]!r} looks like a row of totals, not an utterance. Remove it.")
    columns: dict[str, Any] = {}
    for name, column in zip(names, zip(*rows, strict=True), strict=False):
        if name in columns and (name.partition(".")[0] in known or str(column[0]).endswith(".npy")):
            raise ValueError(f"{path} has two columns named {name!r}. Remove or rename one.")
        if name:
            columns[name] = column
    return Cells(columns, origins)


def _csv_reader(text: str, separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _csv_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader, line = _csv_reader(text, separator, strict=True), 0
    try:
        for row in reader:
            line = reader.line_num
            yield row
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line + 1}: {error}. A cell that opens with a double quote must close with one, "
            "and quotes inside it are doubled."
        ) from None


def _read_delimited(path: Path, options: ReadOptions, known: Collection[str]) -> Cells:
    text = read_text(path, options.encoding)
    # The separator is the one under which a header appears. In a table of one column, none of them separates.
    headers = {mark: _find_header(_csv_reader(text[: 2**21], mark), known) for mark in ",\t;|"}
    separator = max(headers, key=lambda mark: (*headers[mark][:2], -headers[mark][2]))
    cells = _from_grid(path, _csv_rows(path, text, separator if headers[separator][1] > 1 else "\x1f"), known)
    if re.search(r"'[=+\-@\t\r]", text):
        cells.columns = {name: [cell and unguard(cell) for cell in column] for name, column in cells.columns.items()}
    return cells


def _read_xlsx(path: Path, options: ReadOptions, known: Collection[str]) -> Cells:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # It warns of styles that it drops.
            sheets = {}
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record wrong ones.
                sheets[sheet.title] = [
                    [unescape(cell) if isinstance(cell, str) else cell for cell in row] for row in sheet.values
                ]
    except Exception as error:  # Whatever the zip and XML readers raise, MemoryError included.
        raise ValueError(f"{path} is not a readable xlsx workbook: {error!r}.") from None
    hits = {title: _find_header(grid, known)[0] for title, grid in sheets.items()}
    best = [title for title, count in hits.items() if count == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise ValueError(f"{path} has several sheets of data: {list_names(best)}. Save each as a file of its own.")
    return _from_grid(path, iter(sheets[best[0]]), known)


def _read_json(path: Path, options: ReadOptions, known: Collection[str]) -> Cells:
    """Read a list of objects, or objects that follow each other."""
    text, decoder, space = read_text(path, options.encoding), json.JSONDecoder(), re.compile(r"\s*")
    records: list[Any] = []
    position = 0
    try:
        while (position := space.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            value, position = decoder.raw_decode(text, position)
            records.extend(value if isinstance(value, list) else [value])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None
    origins = [f"{path.name}, row {number}" for number in range(1, len(records) + 1)]
    for origin, record in zip(origins, records, strict=True):
        if not isinstance(record, dict):
            raise ValueError(f'{origin}: expected an object such as {{"text": "..."}}, not {str(record)[:60]!r}.')
    return Cells(flatten(records), origins)


def _read_parquet(path: Path, options: ReadOptions, known: Collection[str]) -> Cells:
    table = pq.ParquetFile(path).read()
    columns = arrow_cells(table)
    # `datasets` stores a ClassLabel as codes, with the names in the file's metadata.
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for name, feature in features.items():
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            columns[fold(name)] = list(map(dict(enumerate(feature["names"])).get, columns[fold(name)]))
    return Cells(columns, [f"{path.name}, row {number}" for number in range(1, len(table) + 1)])


READERS: dict[str, Callable[[Path, ReadOptions, Collection[str]], Cells]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".txt": _read_delimited,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
    ".parquet": _read_parquet,
    ".xlsx": _read_xlsx,
}
