"""Arrow columns as cells, with streams as views of Arrow's own memory."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvfa.data.options import COLUMNS, fold


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _holds_frames(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if not _is_list(kind):
        return False
    inner = kind.value_type.value_type if _is_list(kind.value_type) else kind.value_type
    return pa.types.is_floating(inner) or pa.types.is_integer(inner)


def _frames(chunk: pa.Array) -> list[Any]:
    chunk = getattr(chunk, "storage", chunk)
    ends = np.cumsum(pc.list_value_length(chunk).fill_null(0).to_numpy()).tolist()
    values, width = chunk.flatten(), None
    if _is_list(values.type) and len(values):
        widths = pc.min_max(pc.list_value_length(values)).as_py()
        if values.null_count or widths["min"] != widths["max"]:
            return chunk.to_pylist()  # Ragged: the row at fault is named later.
        width = widths["min"]
    array = (values if width is None else values.flatten()).to_numpy(zero_copy_only=False)
    if width is not None:
        array = array.reshape(len(values), width)
    return [array[start:end] if end > start else None for start, end in zip([0, *ends], ends, strict=False)]


def arrow_cells(table: pa.Table, order: np.ndarray | None = None) -> dict[str, Any]:
    """Return the columns of `table` by their folded names, for the rows in `order`."""
    columns: dict[str, Any] = {}
    for header, column in zip(table.column_names, table.columns, strict=True):
        name = fold(header)
        is_struct = pa.types.is_struct(column.type) and "path" not in column.type.names
        if is_struct and name not in COLUMNS and not name.startswith("_"):
            columns |= arrow_cells(pa.table({name: column}).flatten(), order)
        elif _holds_frames(column.type):
            views = [view for chunk in column.chunks for view in _frames(chunk)]
            columns[name] = views if order is None else [views[row] for row in order.tolist()]
        else:
            column = column if order is None else column.take(order)
            columns[name] = column.to_numpy() if pa.types.is_floating(column.type) else column.to_pylist()
    return columns
