"""Data in memory as the rows that processors take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from mvfa.data.arrow_rows import ORIGIN, OWN_COLUMNS, has_our_form, rows_from_arrow, settled_fields
from mvfa.data.column_names import with_our_names
from mvfa.data.feature_arrays import NpyFile, as_frames, stream_widths
from mvfa.data.options import ReadOptions
from mvfa.data.raw_table import RawTable, numbered_origins
from mvfa.data.stream_columns import find_streams
from mvfa.data.table_rows import rows_from_table
from mvfa.data.tables.arrow_tables import arrow_columns, class_names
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
) -> list[Utterance]:
    """Return the rows of a `datasets.Dataset`, a `DataFrame`, or an iterable of dicts, texts and `Utterance`s.

    Keys are the columns of the table format. A Dataset's streams are views of its memory map. An `Utterance` is passed
    on as it is, except that a dialogue with gaps in `turn` or `start` has its turns numbered.

    Args:
        modalities: The streams to read. By default `audio`, `video`, and whatever holds arrays, .npy paths or
            `<stream>.<name>` numbers.
        labels: Whether to read the labels. Without them, a faulty label never stops the reading.
        time_unit, unclear_labels: As in `ReadOptions`.

    Example:
        >>> to_utterances([{"text": "Oh, great.", "audio": [[0.1, 0.2]], "context": ["It broke again."]}])
    """
    options = ReadOptions(modalities=modalities, labels=labels, time_unit=time_unit, unclear_labels=unclear_labels)
    if hasattr(data, "features") and hasattr(data, "_indices"):
        return _dataset_rows(data, options)
    if isinstance(data, Mapping) and data and all(hasattr(split, "features") for split in data.values()):
        raise ValueError(f"Pick one split of the data set: {', '.join(data)}.")
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        data = _frame_records(data)
    items: list[Any] = [data] if isinstance(data, str | Mapping | Utterance) else list(data)
    if all(isinstance(item, Utterance) for item in items):
        return with_settled_order(items)
    records = [_record(item, number) for number, item in enumerate(items, 1)]
    settled = _settled_in_records(records, options)
    if settled:
        records = [{key: value for key, value in record.items() if key not in OWN_COLUMNS} for record in records]
    origins = settled.get("origin") or numbered_origins(len(items))
    rows = _table_rows(table_from_records(records, origins, options, any_numbers=True), options, **settled)
    return [item if isinstance(item, Utterance) else row for item, row in zip(items, rows, strict=True)]


def _frame_records(frame: Any) -> list[dict[str, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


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


def _dataset_rows(dataset: Any, options: ReadOptions) -> list[Utterance]:
    # Indexing a Dataset copies its streams. So its table is read, in the order that select, filter and shuffle left.
    arrow = dataset.data.table
    order = None if dataset._indices is None else dataset._indices.column(0).to_numpy()
    if has_our_form(arrow):
        return rows_from_arrow(arrow, options, order)
    settled = settled_fields(arrow, options, order) if ORIGIN in arrow.column_names else {}
    columns = arrow_columns(arrow.select([name for name in arrow.column_names if name not in OWN_COLUMNS]), order)
    for header, feature in dataset.features.items():
        if getattr(feature, "names", None):
            columns[header] = class_names(columns[header], feature.names)
        elif getattr(getattr(feature, "feature", None), "dtype", "").startswith(("int", "uint")):
            # A list of whole numbers holds token ids or a mask, and is no stream.
            del columns[header]
    return _table_rows(RawTable(columns, settled.get("origin") or numbered_origins(len(dataset))), options, **settled)


def _table_rows(table: RawTable, options: ReadOptions, **settled: Sequence[Any]) -> list[Utterance]:
    table = with_our_names(table, options, "The data")
    rows = rows_from_table(table, find_streams(table, options, any_numbers=True), options, Path.cwd(), **settled)
    stream_widths(rows)
    for position, row in enumerate(rows):
        if any(isinstance(frames, NpyFile) for frames in row.streams.values()):
            loaded = {name: as_frames(frames) for name, frames in row.streams.items() if 0 not in frames.shape}
            rows[position] = replace(row, streams=loaded)
    return rows
