"""Users' own Arrow tables: Parquet files and `datasets.Dataset`s. Streams stay views of Arrow's memory."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvfa.data.options import COLUMNS, ReadOptions, fold
from mvfa.data.raw_table import RawTable, numbered_origins


def read_parquet(path: Path, options: ReadOptions) -> RawTable:
    """Read a Parquet file."""
    from pyarrow import parquet

    table = parquet.ParquetFile(path).read()
    columns = arrow_columns(table)
    # `datasets` stores a ClassLabel as codes, with the names in the file's metadata.
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for header, feature in features.items():
        if header in columns and isinstance(feature, Mapping) and feature.get("_type") == "ClassLabel":
            columns[header] = class_names(columns[header], feature["names"])
    return RawTable(columns, numbered_origins(len(table), path.name))


def class_names(codes: Sequence[int | None], names: Sequence[str]) -> list[str | None]:
    """Return the name of each code of a ClassLabel. The code -1 means that the row has no label."""
    by_code: dict[int | None, str] = dict(enumerate(names))
    return [by_code.get(code) for code in codes]


def arrow_columns(table: pa.Table, order: np.ndarray | None = None) -> dict[str, Any]:
    """Return the cells of each column. A struct of features becomes `<column>.<name>` columns.

    Args:
        order: The positions of the rows to take. By default all.
    """
    columns: dict[str, Any] = {}
    for header, column in zip(table.column_names, table.columns, strict=True):
        is_struct = pa.types.is_struct(column.type) and "path" not in column.type.names
        if is_struct and fold(header) not in COLUMNS:
            columns |= arrow_columns(pa.table({header: column}).flatten(), order)
        elif _holds_frames(column.type):
            columns[header] = frame_views(column, order)
        else:
            column = column if order is None else column.take(order)
            columns[header] = column.to_numpy() if pa.types.is_floating(column.type) else column.to_pylist()
    return columns


def frame_views(column: pa.ChunkedArray, order: np.ndarray | None = None) -> list[Any]:
    """Return each row's numbers as a (frames, width) or (width,) view, or `None` if it has none."""
    views = [view for chunk in column.chunks for view in _chunk_views(chunk)]
    return views if order is None else [views[row] for row in order.tolist()]


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _holds_frames(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if not _is_list(kind):
        return False
    inner = kind.value_type.value_type if _is_list(kind.value_type) else kind.value_type
    return pa.types.is_floating(inner) or pa.types.is_integer(inner)


def _chunk_views(chunk: pa.Array) -> list[Any]:
    chunk = getattr(chunk, "storage", chunk)
    ends = np.cumsum(pc.list_value_length(chunk).fill_null(0).to_numpy()).tolist()
    values = chunk.flatten()
    if _is_list(values.type) and len(values):
        widths = pc.min_max(pc.list_value_length(values)).as_py()
        if values.null_count or widths["min"] != widths["max"]:
            # The frames are ragged. The row at fault is named when the cells are read.
            return chunk.to_pylist()
        array = values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), widths["min"])
    else:
        array = values.to_numpy(zero_copy_only=False)
    return [array[start:end] if end > start else None for start, end in zip([0, *ends], ends, strict=False)]
