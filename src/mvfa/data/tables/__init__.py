"""The readers of table files. To add one, write a function like these and list it in `READERS`."""

import json
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from mvfa.data.column_names import with_our_names
from mvfa.data.options import ReadOptions
from mvfa.data.raw_table import RawTable
from mvfa.data.tables.arrow_tables import read_parquet
from mvfa.data.tables.delimited import read_delimited
from mvfa.data.tables.records import read_json
from mvfa.data.tables.workbooks import read_workbook

READERS: dict[str, Callable[[Path, ReadOptions], RawTable]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}


def read_table(path: Path, options: ReadOptions, needs_label: bool = True) -> RawTable:
    """Read a table file by its suffix, and give its columns our names.

    Args:
        needs_label: Whether a label column that the options name must be there.
    """
    reader = READERS[path.suffix.lower()]
    if reader is not read_workbook:
        options.refuse(["sheet"], path)
    try:
        table = reader(path, options)
    except MemoryError:
        raise ValueError(f"{path} does not fit in memory. Split it, or move its features to .npy files.") from None
    except (OSError, UnicodeError, json.JSONDecodeError, pa.ArrowException) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    if not table:
        raise ValueError(f"{path} has no rows.")
    table.usage.files.append(path.name)
    return with_our_names(table, options, path, needs_label)
