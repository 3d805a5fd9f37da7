"""Writing tables whose texts stay texts in a spreadsheet."""

import csv
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mvfa.files import staged_file

# A text that already looks guarded gets one more apostrophe, so that reading can always take one off.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-](\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")
_XLSX_CELL = 32_767
_XLSX_ROWS = 1_048_576
_XLSX_COLUMNS = 16_384


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame` in the format of the path's suffix, whole or not at all.

    In CSV and TSV, a text that a spreadsheet would run as a formula gets a leading `'`, which mvfa's reader removes.
    """
    check_table_path(path)
    with staged_file(path) as scratch:
        _WRITERS[Path(path).suffix.lower()](frame, scratch)


def check_table_path(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` would refuse, before any work is spent on its content."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise ValueError(f"Cannot write a table to {path}: the name must end in one of {', '.join(_WRITERS)}.")


def guard(cell: Any) -> Any:
    """Put an apostrophe before a text that a spreadsheet would run as a formula. A signed number needs none."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unguard(cell: str) -> str:
    """Take off the apostrophe that `guard` added."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _write_delimited(frame: pd.DataFrame, path: Path, separator: str) -> None:
    columns = [_guarded_cells(column) for _, column in frame.items()]
    with path.open("w", encoding="utf-8", newline="") as file:
        # With CRLF as the line end, a cell that holds either character is quoted.
        writer = csv.writer(file, delimiter=separator, lineterminator="\r\n")
        writer.writerow(map(guard, frame.columns))
        writer.writerows(zip(*columns, strict=True))


def _guarded_cells(column: pd.Series) -> list[Any]:
    cells = _plain_cells(column)
    if isinstance(column.dtype, pd.StringDtype):
        # An input's columns are all texts, and may be thousands of features, so each is first searched as a whole.
        texts = pa.array(column)
        starts_formula = pc.match_substring_regex(texts, f"^{_FORMULA.pattern}")
        is_number = pc.match_substring_regex(texts, f"^{_NUMBER.pattern}$")
        if not pc.any(pc.and_not(starts_formula, is_number)).as_py():
            return cells
    return list(map(guard, cells))


def _plain(cell: Any) -> Any:
    """Return a cell as a value that JSON can hold. What is not finite becomes `None`, and a date or path its text."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, np.float32):
        # It goes through its text, so that 0.1 stays 0.1.
        cell = float(str(cell))
    elif isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, int | list | dict):
        return cell
    return None if pd.isna(cell) is True else str(cell)


def _plain_cells(column: pd.Series) -> list[Any]:
    if isinstance(column.dtype, pd.StringDtype):
        return column.to_numpy(object, na_value=None).tolist()
    return list(map(_plain, column.to_numpy() if column.dtype == np.float32 else column.tolist()))


def _plain_rows(frame: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    return zip(*(_plain_cells(column) for _, column in frame.items()), strict=True)


def _write_json(frame: pd.DataFrame, path: Path, lines: bool) -> None:
    # pandas' own writer rounds floats.
    names = list(frame.columns)
    rows = [json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) for row in _plain_rows(frame)]
    text = "".join(f"{row}\n" for row in rows) if lines else "[\n" + ",\n".join(rows) + "\n]\n"
    path.write_text(text, encoding="utf-8")


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    frame = frame.copy()
    for name, column in frame.items():
        # A Parquet column has one type, so one with several is written as texts.
        if column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer", "unknown-array"):
            frame[name] = column.map(str, na_action="ignore")
    frame.to_parquet(path, index=False)


def _write_xlsx(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(frame) >= _XLSX_ROWS or len(frame.columns) > _XLSX_COLUMNS:
        raise ValueError(
            f"{path.name}: a sheet holds {_XLSX_ROWS:,} rows and {_XLSX_COLUMNS:,} columns at most. Write a .csv."
        )
    # A sheet that is only written keeps no cell in memory.
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def text_cell(text: str, number: int) -> Any:
        # XML cannot hold control characters, so xlsx spells them as _x0001_.
        text = _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        if len(text) > _XLSX_CELL:
            sheet.close()
            raise ValueError(f"{path.name}, row {number}: a text is too long for an xlsx cell. Write a .csv.")
        if not text.startswith(("=", "#")):
            return text
        # openpyxl would take this text for a formula or an error.
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    for number, row in enumerate(chain([frame.columns], _plain_rows(frame)), 1):
        sheet.append([text_cell(cell, number) if isinstance(cell, str) else cell for cell in row])
    workbook.save(path)


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".jsonl": partial(_write_json, lines=True),
    ".json": partial(_write_json, lines=False),
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
