"""Excel workbooks, with each cell as the sheet shows it."""

import datetime
import re
import warnings
from pathlib import Path
from typing import Any

from mvfa.data.options import DEFAULT_STREAMS, ReadOptions, fold
from mvfa.data.raw_table import RawTable
from mvfa.data.tables.grids import HEAD_ROWS, find_header, table_from_grid
from mvfa.data.usage import list_names

# Formatting can stretch a sheet to 16,384 columns, so only this many are read past the last one with a heading.
_SPARE_COLUMNS = 20
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*ref="([A-Z]+\d+:[A-Z]+\d+)"')

Grid = list[list[Any]]


def read_workbook(path: Path, options: ReadOptions) -> RawTable:
    """Read the sheet that `options` names, or the only one with data."""
    from openpyxl import load_workbook

    try:
        # openpyxl warns of each style that it drops.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            grids = {sheet.title: _grid(sheet) for sheet in sheets}
    except Exception as error:
        # A damaged file raises whatever the zip and XML readers do, MemoryError included.
        raise ValueError(f"{path} is not a readable xlsx workbook: {error!r}.") from None
    grids = {title: grid for title, grid in grids.items() if any(grid)}
    if not grids:
        return RawTable({}, [])
    title = _choose_sheet(path, grids, options)
    table = table_from_grid(path, iter(grids[title]), options)
    table.usage.sheet = title
    table.usage.unused_sheets = [other for other in grids if other != title]
    return table


def _choose_sheet(path: Path, grids: dict[str, Grid], options: ReadOptions) -> str:
    if options.sheet:
        for title in grids:
            if fold(title) == fold(options.sheet):
                return title
        raise ValueError(f"{path} has no sheet {options.sheet!r} with data. Its sheets are {list_names(grids)}.")
    # A sheet of data has something for a model to read, which a sheet of notes or a list of the labels has not.
    inputs = {"text", *DEFAULT_STREAMS, *(options.streams or ())}
    inputs |= {theirs for ours, theirs in options.renames.items() if ours in inputs and theirs}
    with_data = [title for title, grid in grids.items() if options.by_position or find_header(grid, inputs).known]
    if not with_data:
        known = {title: find_header(grid, options.known_names).known for title, grid in grids.items()}
        with_data = [title for title in grids if known[title]] or [next(iter(grids))]
    if len(with_data) > 1:
        raise ValueError(f"{path} has several sheets of data: {list_names(with_data)}. Choose one with --sheet NAME.")
    return with_data[0]


def _grid(sheet: Any) -> Grid:
    """Return a sheet's rows, all of one width, except that an empty row is an empty list."""
    # Some programs record wrong dimensions.
    sheet.reset_dimensions()
    head = sheet.iter_rows(max_row=HEAD_ROWS, values_only=True)
    width = max(map(_filled_width, head), default=0) + _SPARE_COLUMNS
    grid = [[_shown(cell) for cell in row] for row in sheet.iter_rows(max_col=width)]
    _fill_merged(sheet, grid)
    widths = list(map(_filled_width, grid))
    width = max(widths, default=0)
    return [row[:width] if filled else [] for row, filled in zip(grid, widths, strict=True)]


def _filled_width(row: Any) -> int:
    width = len(row)
    while width and row[width - 1] is None:
        width -= 1
    return width


def _shown(cell: Any) -> Any:
    """Return a cell's value, or the text that the sheet shows where the value alone would mislead."""
    value = cell.value
    if value is None or isinstance(value, float | bool):
        return value
    if isinstance(value, str):
        from openpyxl.utils.escape import unescape

        return unescape(value)
    if isinstance(value, int):
        is_padded = re.fullmatch("00+", cell.number_format)
        return f"{value:0{len(cell.number_format)}}" if is_padded else value
    if isinstance(value, datetime.time | datetime.timedelta):
        return _clock(value, shows_seconds="s" in cell.number_format.lower())
    return str(value).removesuffix(" 00:00:00")


def _clock(value: datetime.time | datetime.timedelta, shows_seconds: bool) -> str:
    """Write a time as it was typed. Excel stores a typed 1:05 as 65 minutes, but shows it without seconds."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    if not seconds and not shows_seconds:
        return f"{hours}:{minutes:02}"
    return f"{hours}:{minutes:02}:{seconds:06.3f}".removesuffix(".000")


def _fill_merged(sheet: Any, grid: Grid) -> None:
    """Repeat the value of a merged cell in each row that it spans. Excel keeps it in the first only."""
    from openpyxl.utils import range_boundaries

    # A sheet that is opened read-only does not list its merged cells, and opening it fully builds every one of them.
    with sheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    for reference in ranges:
        column, top, _, bottom = range_boundaries(reference.decode())
        if top <= len(grid) and column <= len(grid[top - 1]):
            for row in grid[top:bottom]:
                # Where every column is merged, the lower rows are no rows of their own.
                if _filled_width(row):
                    row[column - 1] = grid[top - 1][column - 1]
