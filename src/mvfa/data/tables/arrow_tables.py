"""Users' own Arrow tables: Parquet files and `datasets.Dataset`s. Streams stay views of Arrow's memory."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvfa.data.held_media import MEDIA_KEYS, media_file
from mvfa.data.options import COLUMNS, ReadOptions, fold
from mvfa.data.raw_table import RawTable, as_text, numbered_origins

# Embedded clips are read this many at a time, through a buffer of this size.
_CLIPS_PER_BATCH = 8
_BUFFER_BYTES = 2**20


def read_parquet(path: Path, options: ReadOptions) -> RawTable:
    """Read a Parquet file. Its embedded clips pass through memory a few at a time."""
    from pyarrow import parquet

    with parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        origins = numbered_origins(file.metadata.num_rows, path.name)
        schema = file.schema_arrow
        plain = file.read([each.name for each in schema if not _holds_media(each.name, each.type)])
        columns: dict[str, Any] = {}
        for header, kind in zip(schema.names, schema.types, strict=True):
            if _holds_media(header, kind):
                batches = file.iter_batches(_CLIPS_PER_BATCH, columns=[header], use_threads=False)
                columns[header] = _media_cells(header, (clip for each in batches for clip in each[0]), origins, options)
            else:
                columns |= _plain_columns(header, plain[plain.column_names.index(header)], options, None)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return RawTable(with_class_names(columns, features), origins)


def with_class_names(columns: dict[str, Any], features: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the codes of each ClassLabel by its names. The code -1 means that the row has no label.

    Args:
        features: The `Features` of `datasets`, in the form of its `to_dict`.
    """
    named = dict(columns)
    for header, feature in features.items():
        feature = feature.get("feature", feature) if isinstance(feature, Mapping) else None
        if header in columns and isinstance(feature, Mapping) and feature.get("_type") == "ClassLabel":
            names = {str(code): name for code, name in enumerate(feature["names"])} | {"-1": None}
            named[header] = [_class_name(cell, names) for cell in columns[header]]
    return named


def _class_name(cell: Any, names: Mapping[str, str | None]) -> Any:
    if isinstance(cell, list | np.ndarray):
        return [_class_name(code, names) for code in cell]
    return names.get(as_text(cell), cell)


def arrow_columns(
    table: pa.Table, origins: Sequence[str], options: ReadOptions, order: np.ndarray | None = None
) -> dict[str, Any]:
    """Return the cells of each column. A struct of features becomes `<column>.<name>` columns.

    Args:
        origins: Where each row that is taken came from, for messages.
        order: The positions of the rows to take. By default all.
    """
    columns: dict[str, Any] = {}
    for header, column in zip(table.column_names, table.columns, strict=True):
        if _holds_media(header, column.type):
            clips = column if order is None else map(column.__getitem__, order.tolist())
            columns[header] = _media_cells(header, clips, origins, options)
        else:
            columns |= _plain_columns(header, column, options, order)
    return columns


def _plain_columns(
    header: str, column: pa.ChunkedArray, options: ReadOptions, order: np.ndarray | None
) -> dict[str, Any]:
    if pa.types.is_struct(column.type) and fold(header) not in COLUMNS:
        parts = zip(column.type.names, column.flatten(), strict=True)
        return {
            inner: cells
            for name, part in parts
            for inner, cells in _plain_columns(f"{header}.{name}", part, options, order).items()
        }
    if _holds_frames(column.type) and fold(header) != options.renames.get("label", "label"):
        return {header: frame_views(column, order)}
    column = column if order is None else column.take(order)
    return {header: column.to_numpy() if pa.types.is_floating(column.type) else column.to_pylist()}


def _holds_media(header: str, kind: pa.DataType) -> bool:
    if fold(header) in COLUMNS:
        return False
    if pa.types.is_struct(kind):
        return not MEDIA_KEYS.isdisjoint(kind.names)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _media_cells(header: str, clips: Iterable[pa.Scalar], origins: Sequence[str], options: ReadOptions) -> list[Any]:
    """Return each clip as `datasets` stores it, but with a file in place of its bytes or samples."""
    if fold(header) not in options.known_names or options.renames.get(fold(header)) == "":
        # Nothing will use this column, which may hold pictures or a second copy of the sound.
        return [b""] * len(origins)
    cells: list[Any] = []
    for origin, clip in zip(origins, clips, strict=True):
        if not clip.is_valid:
            cells.append(None)
            continue
        parts = clip.items() if isinstance(clip, pa.StructScalar) else [("bytes", clip)]
        media = {key: _python_value(part) for key, part in parts}
        try:
            file = media_file(media)
        except ValueError as error:
            raise ValueError(f"{origin}, column {header!r}: {error}.") from None
        cells.append({"path": media.get("path"), "bytes": None if file is media.get("path") else file})
    return cells


def _python_value(part: pa.Scalar) -> Any:
    if part.is_valid and _holds_frames(part.type):
        return _chunk_views(pa.repeat(part, 1))[0]
    return part.as_py()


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
