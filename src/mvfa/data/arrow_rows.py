"""The Arrow form of rows, in which the cache keeps them and `load_dataset` gives them.

Its columns are those of the table format. The other fields of `Utterance` stand in columns whose names start with an
underscore, so that no user's column is taken for one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvfa.data.feature_arrays import as_frames, stream_widths
from mvfa.data.input_cells import cell_columns, row_cells
from mvfa.data.options import NUMBER_COLUMNS, TEXT_COLUMNS, ReadOptions, split_name
from mvfa.data.stream_columns import StreamFields
from mvfa.data.tables.arrow_tables import frame_views
from mvfa.utterance import Label, LabelValues, Turn, Utterance, names_of, rows_from_fields

ORIGIN = "_origin"
OWN_COLUMNS = (ORIGIN, "_notes", "_media", "_left_out", "_feature_names", "_cells", "_ratings")

_CONTEXT = pa.list_(pa.struct({"speaker": pa.string(), "text": pa.string()}))
# Streams are written in batches of about this many values, so that .npy files never need to fit in memory together.
_BATCH_VALUES = 2**20


def write_rows(rows: Sequence[Utterance], path: Path) -> None:
    """Write rows as an Arrow stream. A stream of features may be an array of any numeric type, or an `NpyFile`."""
    named = {stream: names for row in rows for stream, names in row.feature_names.items() if stream in row.streams}
    # Named features get a column each if they are one frame in every row. Otherwise their names stand beside them.
    with_frames = {stream for row in rows for stream in row.feature_names if len(row.streams.get(stream, ())) > 1}
    as_columns = {stream: names for stream, names in named.items() if stream not in with_frames}
    table = pa.table(_small_columns(rows, as_columns, with_frames))
    widths = stream_widths(rows, as_columns)
    stream_fields = [pa.field(name, pa.list_(pa.list_(pa.float32(), width))) for name, width in widths.items()]
    schema = pa.schema([*table.schema, *stream_fields])
    # Python's own file gives a full disk its usual error.
    with path.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for start, end in _batch_bounds(rows):
            streams = [
                _stream_column(rows[start:end], name, width, name in as_columns) for name, width in widths.items()
            ]
            writer.write_table(pa.Table.from_arrays([*table[start:end].columns, *streams], schema=schema))


def _small_columns(
    rows: Sequence[Utterance], as_columns: Mapping[str, tuple[str, ...]], with_frames: Collection[str]
) -> dict[str, Any]:
    """Return every column but the streams that have frames of their own."""
    columns = {name: pa.array([getattr(row, name) for row in rows], pa.string()) for name in TEXT_COLUMNS}
    columns["label"] = _label_array([row.label for row in rows])
    if any(row.ratings for row in rows):
        ratings = [rating for row in rows for rating in row.ratings]
        ends = np.cumsum([0, *(len(row.ratings) for row in rows)], dtype=np.int32)
        columns["_ratings"] = pa.ListArray.from_arrays(ends, _label_array(ratings))
    for name in NUMBER_COLUMNS:
        if any(getattr(row, name) is not None for row in rows):
            columns[name] = pa.array([getattr(row, name) for row in rows], pa.float64())
    if any(row.context for row in rows):
        turns = [[{"speaker": turn.speaker, "text": turn.text} for turn in row.context] for row in rows]
        columns["context"] = pa.array(turns, _CONTEXT)
    for stream, names in as_columns.items():
        blank = np.full((1, len(names)), np.nan, np.float32)
        block = np.concatenate(
            [row.streams.get(stream, blank) if stream in row.feature_names else blank for row in rows]
        )
        columns |= {
            f"{stream}.{name}": pa.array(values, pa.float32()) for name, values in zip(names, block.T, strict=True)
        }

    # A file's name need not be valid Unicode, and Arrow's texts must be.
    columns[ORIGIN] = pa.array([row.origin.encode(errors="replace") for row in rows], pa.string())
    if any(row.notes for row in rows):
        columns["_notes"] = pa.array([row.notes for row in rows], pa.list_(pa.string()))
    for name in ("media", "left_out"):
        by_modality = [getattr(row, name) for row in rows]
        modalities = sorted(set().union(*by_modality))
        if modalities:
            columns[f"_{name}"] = pa.array(by_modality, pa.struct(dict.fromkeys(modalities, pa.string())))
    if with_frames:
        listed = [{stream: "\n".join(row.feature_names.get(stream, ())) for stream in with_frames} for row in rows]
        columns["_feature_names"] = pa.array(listed, pa.struct(dict.fromkeys(sorted(with_frames), pa.string())))
    cells = cell_columns(rows) or _fields_as_cells(rows)
    if cells:
        columns["_cells"] = pa.table({header: _cell_array(each) for header, each in cells.items()}).to_struct_array()
    return columns


def _label_array(labels: Sequence[Label | None]) -> pa.Array:
    """Return texts, numbers, or a struct with a number for each name, which `datasets` shows as a dict."""
    named = [label for label in labels if isinstance(label, LabelValues)]
    if not named:
        return pa.array(labels, pa.float64() if any(isinstance(each, float) for each in labels) else pa.string())
    names = dict.fromkeys(names_of(named), pa.float64())
    return pa.array([dict(label) if isinstance(label, LabelValues) else None for label in labels], pa.struct(names))


def _is_label_type(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return all(each.type == pa.float64() for each in kind)
    return kind in (pa.string(), pa.float64())


def _label(value: Any) -> Label | None:
    """Return a value of the label column as a row holds it. A NaN differs from itself."""
    if isinstance(value, dict):
        numbers = {name: number for name, number in value.items() if number is not None and number == number}
        return LabelValues(numbers) if numbers else None
    return None if value == "" or value != value else value


def _fields_as_cells(rows: Sequence[Utterance]) -> dict[str, list[Any]]:
    """Return what a prediction table should repeat of a format that has no cells, such as a pickle."""
    columns = {name: [getattr(row, name) for row in rows] for name in ("split", "dialogue", "speaker", "text")}
    return {name: values for name, values in columns.items() if any(values)}


def _cell_array(cells: list[Any]) -> pa.Array:
    """Return a column in its own type, or as texts if its cells have several types or an unusual one."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {str} or kinds == {bool} or (kinds and kinds <= {int, float}):
        try:
            return pa.array(cells)
        except (pa.ArrowException, OverflowError):
            pass  # A whole number is too large for its type.
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _batch_bounds(rows: Sequence[Utterance]) -> Iterator[tuple[int, int]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        for frames in row.streams.values():
            size += frames.shape[0] * frames.shape[1]
        if size >= _BATCH_VALUES or end == len(rows):
            yield start, end
            start, size = end, 0


def _stream_column(rows: Sequence[Utterance], name: str, width: int, has_columns: bool) -> pa.Array:
    empty = np.empty((0, width), np.float32)
    streams = [empty if has_columns and name in row.feature_names else row.streams.get(name, empty) for row in rows]
    arrays = [empty if 0 in frames.shape else as_frames(frames) for frames in streams]
    frames = pa.FixedSizeListArray.from_arrays(pa.array(np.concatenate(arrays).ravel()), width)
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, arrays)], dtype=np.int32), frames)


def has_our_form(table: pa.Table) -> bool:
    """Whether `write_rows` could have written this table. A user may have added or cast columns since."""

    def fits(name: str, kind: pa.DataType) -> bool:
        if name in OWN_COLUMNS:
            return True
        if name in TEXT_COLUMNS:
            return kind == pa.string()
        if name == "label":
            return _is_label_type(kind)
        if name in NUMBER_COLUMNS:
            return kind == pa.float64()
        if name == "context":
            return kind == _CONTEXT
        if "." in name:
            return kind == pa.float32()
        is_stream = pa.types.is_list(kind) and pa.types.is_fixed_size_list(kind.value_type)
        return is_stream and kind.value_type.value_type == pa.float32()

    return {ORIGIN, "id"} <= set(table.column_names) and all(fits(each.name, each.type) for each in table.schema)


def rows_from_arrow(table: pa.Table, options: ReadOptions, order: np.ndarray | None = None) -> list[Utterance]:
    """Return the rows of a table in our form. Streams are read-only views of the table's memory.

    Args:
        options: Says which streams to take, and whether to take labels.
        order: The positions of the rows to take. By default all.
    """
    present = set(table.column_names)
    fields: dict[str, Sequence[Any]] = {}
    for name in present.intersection(TEXT_COLUMNS):
        fields[name] = _values(table[name].fill_null(""), order)
    for name in present.intersection(NUMBER_COLUMNS):
        column = table[name].cast(pa.int64()) if name in ("channel", "face") else table[name]
        fields[name] = _values(column, order)
    if "split" in present:
        fields["split"] = list(map(split_name, fields["split"]))
    if "context" in present:
        contexts = _values(table["context"], order)
        fields["context"] = [
            tuple(Turn(turn["text"], turn["speaker"] or "") for turn in each or ()) for each in contexts
        ]
    streams = _streams(table, options, order)
    fields |= {"streams": streams.streams, "feature_names": streams.feature_names}
    settled = settled_fields(table, options, order)
    for names, listed in zip(streams.feature_names, settled.pop("feature_names", ()), strict=False):
        names |= listed
    return rows_from_fields(fields | settled)


def settled_fields(table: pa.Table, options: ReadOptions, order: np.ndarray | None) -> dict[str, Sequence[Any]]:
    """Return the fields that were settled when the whole data set was read: the labels and our own columns."""
    present = set(table.column_names)
    fields: dict[str, Sequence[Any]] = {"origin": _values(table[ORIGIN], order)}
    if options.labels and "label" in present and _is_label_type(table["label"].type):
        fields["label"] = list(map(_label, _values(table["label"], order)))
        if "_ratings" in present:
            fields["ratings"] = [tuple(map(_label, each or ())) for each in _values(table["_ratings"], order)]
    if "_notes" in present:
        fields["notes"] = [tuple(notes or ()) for notes in _values(table["_notes"], order)]
    for name in present.intersection(("_media", "_left_out")):
        sources = _values(table[name], order)
        fields[name[1:]] = [{key: value for key, value in (each or {}).items() if value} for each in sources]
    if "_feature_names" in present:
        fields["feature_names"] = [
            {stream: _names(text) for stream, text in (each or {}).items() if text and options.wants(stream)}
            for each in _values(table["_feature_names"], order)
        ]
    if "_cells" in present:
        fields["cells"] = row_cells(_LazyColumns(table["_cells"], order), len(fields["origin"]))
    return fields


@lru_cache(maxsize=64)
def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))


def _values(column: pa.ChunkedArray, order: np.ndarray | None) -> list[Any]:
    return (column if order is None else column.take(order)).to_pylist()


def _streams(table: pa.Table, options: ReadOptions, order: np.ndarray | None) -> StreamFields:
    fields = StreamFields.empty(len(table if order is None else order))
    families = defaultdict(list)
    for each in table.schema:
        stream, dot, _ = each.name.partition(".")
        if each.name in (*OWN_COLUMNS, "context") or not options.wants(stream):
            continue
        if dot:
            families[stream].append(each.name)
        elif pa.types.is_list(each.type):
            for streams, frames in zip(fields.streams, frame_views(table[stream], order), strict=True):
                if frames is not None:
                    streams[stream] = frames
    for stream, names in families.items():
        columns = table.select(names) if order is None else table.select(names).take(order)
        block = np.stack([column.to_numpy() for column in columns.columns], axis=1)[:, None]  # (rows, 1, width)
        feature_names = tuple(name.partition(".")[2] for name in names)
        for row in np.flatnonzero(~np.isnan(block).all(axis=(1, 2))).tolist():
            fields.streams[row][stream] = block[row]
            fields.feature_names[row][stream] = feature_names
    return fields


class _LazyColumns(Mapping[str, list[Any]]):
    """The fields of a struct column, each turned into Python values only once it is asked for."""

    def __init__(self, struct: pa.ChunkedArray, order: np.ndarray | None) -> None:
        self._struct = struct
        self._order = order
        self._positions = {header: position for position, header in enumerate(struct.type.names)}
        self._columns: dict[str, list[Any]] = {}

    def __getitem__(self, header: str) -> list[Any]:
        if header not in self._columns:
            self._columns[header] = _values(pc.struct_field(self._struct, [self._positions[header]]), self._order)
        return self._columns[header]

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)
