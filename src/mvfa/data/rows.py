"""Data in memory as the rows that processors take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from mvfa.data.arrow_rows import ORIGIN, OWN_COLUMNS, has_our_form, rows_from_arrow, settled_fields
from mvfa.data.column_dicts import rows_of_dict
from mvfa.data.column_names import with_our_names
from mvfa.data.feature_arrays import NpyFile, as_frames, stream_widths
from mvfa.data.frame_files import with_frame_files_read
from mvfa.data.input_cells import single_values
from mvfa.data.options import ReadOptions, fold
from mvfa.data.raw_table import RawTable, numbered_origins
from mvfa.data.stream_columns import find_streams
from mvfa.data.table_rows import rows_from_table
from mvfa.data.tables.arrow_tables import arrow_columns, with_class_names
from mvfa.data.tables.records import table_from_records
from mvfa.data.turn_times import with_settled_order
from mvfa.utterance import Utterance


def to_utterances(
    data: Iterable[Any],
    modalities: Sequence[str] | None = None,
    *,
    labels: bool = True,
    time_unit: Literal["s", "ms"] | None = None,
    unclear_labels: Literal["keep", "drop"] | None = None,
    several_labels: bool = False,
) -> list[Utterance]:
    """Return the rows of a `datasets.Dataset`, a `DataFrame`, or an iterable of dicts, texts and `Utterance`s.

    Keys are the columns of the table format. A Dataset's streams are views of its memory map. An `Utterance` is passed
    on as it is, except that a dialogue with gaps in `turn` or `start` has its turns numbered. Sound and video in
    memory become files, which last as long as their rows.

    Args:
        modalities: The streams to read. By default `audio`, `video`, and whatever holds arrays, .npy paths or
            `<stream>.<name>` numbers.
        labels: Whether to read the labels. Without them, a faulty label never stops the reading.
        time_unit, unclear_labels, several_labels: As in `ReadOptions`.

    Example:
        >>> to_utterances([{"text": "Oh, great.", "audio": [[0.1, 0.2]], "context": ["It broke again."]}])
    """
    options = ReadOptions(
        modalities=modalities,
        labels=labels,
        time_unit=time_unit,
        unclear_labels=unclear_labels,
        several_labels=several_labels,
    )
    if isinstance(data, Mapping) and data and all(map(is_dataset, data.values())):
        raise ValueError(f"Pick one split of the data set: {', '.join(data)}.")
    if isinstance(data, Mapping):
        data = rows_of_dict(data)
    return read_rows([data] if isinstance(data, str | Utterance) else data, options)


def is_dataset(data: Any) -> bool:
    """Whether this is a `datasets.Dataset`. The library need not be installed."""
    return hasattr(data, "features") and hasattr(data, "_indices")


def is_data_frame(data: Any) -> bool:
    """Whether this is a pandas `DataFrame`."""
    return hasattr(data, "iloc") and hasattr(data, "columns")


def was_read_before(data: Any) -> bool:
    """Whether a Dataset, a DataFrame or a list holds rows that mvfa has read, as those of `load_dataset` are."""
    if is_dataset(data) or is_data_frame(data):
        return ORIGIN in (data.column_names if is_dataset(data) else data.columns)
    return any(isinstance(item, Utterance) or (isinstance(item, Mapping) and ORIGIN in item) for item in data)


def table_from_object(data: Any, options: ReadOptions, split: str = "") -> RawTable:
    """Return the cells of a Dataset, a DataFrame or a list, as the readers of files do.

    Args:
        split: Names the rows in messages.
    """
    origins = numbered_origins(len(data), split)
    if is_dataset(data):
        if data.format["type"] == "custom":
            raise ValueError("The Dataset has a transform, which would not be run. Apply it with .map instead.")
        return RawTable(_dataset_columns(data, origins, options), origins)
    if is_data_frame(data):
        columns = _frame_columns(data)
        if not any(dict in set(map(type, cells)) for cells in columns.values() if isinstance(cells, list)):
            return RawTable(columns, origins)
        data = _as_records(columns)
    return table_from_records([_record(item, number) for number, item in enumerate(data, 1)], origins, options)


def read_rows(data: Iterable[Any], options: ReadOptions) -> list[Utterance]:
    """Do what `to_utterances` does, with one row for each of the input's and no account of the columns."""
    if is_dataset(data):
        return _dataset_rows(data, options)
    items: list[Any] = _as_records(_frame_columns(data)) if is_data_frame(data) else list(data)
    if all(isinstance(item, Utterance) for item in items):
        return with_settled_order(items)
    records = [_record(item, number) for number, item in enumerate(items, 1)]
    settled = _settled_in_records(records, options)
    if settled:
        records = [{key: value for key, value in record.items() if key not in OWN_COLUMNS} for record in records]
    origins = settled.get("origin") or numbered_origins(len(items))
    rows = _table_rows(table_from_records(records, origins, options, any_numbers=True), options, **settled)
    return [item if isinstance(item, Utterance) else row for item, row in zip(items, rows, strict=True)]


def _frame_columns(frame: Any) -> dict[str, Any]:
    """Return a DataFrame's columns, after those of its index that have a name, as openSMILE's `file` has."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns: dict[str, Any] = {}
    for header, cells in (frame.reset_index(levels) if levels else frame).items():
        if str(header) in columns:
            raise ValueError(f"The DataFrame has two columns named {header!r}. Remove or rename one.")
        is_float = cells.dtype in (np.float32, np.float64)
        columns[str(header)] = (
            cells.to_numpy() if is_float else cells.astype(object).where(cells.notna(), None).tolist()
        )
    return columns


def _as_records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = [single_values({"": cells})[""] if isinstance(cells, np.ndarray) else cells for cells in columns.values()]
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*lists, strict=True)]


def _record(item: Any, number: int) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, Utterance):
        return {}
    raise ValueError(f"row {number}: expected a dict, a text or an Utterance, not a {type(item).__name__}.")


def _settled_in_records(records: Sequence[Mapping[str, Any]], options: ReadOptions) -> dict[str, Sequence[Any]]:
    """Return the fields in our own columns, which rows keep when they are taken from `load_dataset` as dicts."""
    if not any(ORIGIN in record for record in records):
        return {}
    names = [name for name in OWN_COLUMNS if any(name in record for record in records)]
    if options.labels and all(ORIGIN in record for record in records):
        names.append("label")
    columns = {name: [record.get(name) for record in records] for name in names}
    numbered = numbered_origins(len(records))
    columns[ORIGIN] = [origin or number for origin, number in zip(columns[ORIGIN], numbered, strict=True)]
    return settled_fields(pa.table(columns), options, None)


def _row_order(dataset: Any) -> np.ndarray | None:
    """Return the order that select, filter and shuffle left. Indexing the Dataset itself would copy its streams."""
    return None if dataset._indices is None else dataset._indices.column(0).to_numpy()


def _dataset_columns(dataset: Any, origins: Sequence[str], options: ReadOptions) -> dict[str, Any]:
    arrow = dataset.data.table.select([name for name in dataset.column_names if name not in OWN_COLUMNS])
    return with_class_names(arrow_columns(arrow, origins, options, _row_order(dataset)), dataset.features.to_dict())


def _dataset_rows(dataset: Any, options: ReadOptions) -> list[Utterance]:
    arrow, order = dataset.data.table, _row_order(dataset)
    if has_our_form(arrow):
        return rows_from_arrow(arrow, options, order)
    settled = settled_fields(arrow, options, order) if ORIGIN in arrow.column_names else {}
    origins = settled.get("origin") or numbered_origins(len(dataset))
    columns = _dataset_columns(dataset, origins, options)
    for header, feature in dataset.features.items():
        holds_integers = getattr(getattr(feature, "feature", None), "dtype", "").startswith(("int", "uint"))
        if holds_integers and fold(header) != "label":
            # A list of whole numbers holds token ids or a mask, and is no stream.
            del columns[header]
    return _table_rows(RawTable(columns, origins), options, **settled)


def _table_rows(table: RawTable, options: ReadOptions, **settled: Sequence[Any]) -> list[Utterance]:
    table = with_our_names(table, options, "The data")
    rows = rows_from_table(table, find_streams(table, options, any_numbers=True), options, **settled)
    return with_features_loaded(rows, options)


def with_features_loaded(rows: list[Utterance], options: ReadOptions) -> list[Utterance]:
    """Replace each `FeatureFile` by its frames, for rows that do not pass through the cache."""
    rows = with_frame_files_read(rows, options)
    stream_widths(rows)
    for position, row in enumerate(rows):
        if any(isinstance(frames, NpyFile) for frames in row.streams.values()):
            loaded = {name: as_frames(frames) for name, frames in row.streams.items() if 0 not in frames.shape}
            rows[position] = replace(row, streams=loaded)
    return rows
