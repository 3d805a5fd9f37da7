"""Data in memory as the rows that processors take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mvfa.data.arrow import arrow_cells
from mvfa.data.cells import Cells
from mvfa.data.columns import ORIGIN, find_streams, flatten, read_rows
from mvfa.data.frames import NpyFile, as_frames, stream_widths
from mvfa.data.options import ReadOptions, fold
from mvfa.utterance import Utterance


def to_utterances(data: Iterable[Any], modalities: Sequence[str] | None = None) -> list[Utterance]:
    """Return the rows of a `datasets.Dataset`, a `DataFrame`, or an iterable of dicts, texts and `Utterance`s.

    Keys are the columns of the table format, and `context`. A Dataset's streams are views of its memory map.

    Args:
        modalities: The streams to read. By default `audio`, `video`, and whatever holds arrays, .npy paths or
            `<stream>.<name>` numbers. An `Utterance` is passed on as it is.

    Example:
        >>> to_utterances([{"text": "Oh, great.", "audio": [[0.1, 0.2]], "context": ["It broke again."]}])
    """
    options = ReadOptions(modalities=modalities)
    if hasattr(data, "features") and hasattr(data, "_indices"):
        return _read(_dataset_cells(data), options)
    if isinstance(data, Mapping) and data and all(hasattr(split, "features") for split in data.values()):
        raise ValueError(f"Pick one split of the data set: {', '.join(data)}.")
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        data = _frame_records(data)
    items = [data] if isinstance(data, str | Mapping | Utterance) else list(data)
    if all(isinstance(item, Utterance) for item in items):
        return items  # type: ignore[return-value]
    records = [_record(item, number) for number, item in enumerate(items, 1)]
    rows = _read(Cells(flatten(records), _numbered(len(items))), options)
    return [item if isinstance(item, Utterance) else row for item, row in zip(items, rows, strict=True)]


def _numbered(count: int) -> list[str]:
    return [f"row {number}" for number in range(1, count + 1)]


def _frame_records(frame: Any) -> list[dict[str, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _record(item: Any, number: int) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, str | Utterance):
        return {"text": item} if isinstance(item, str) else {}
    raise ValueError(f"row {number}: expected a dict, a text or an Utterance, not a {type(item).__name__}.")


def _dataset_cells(dataset: Any) -> Cells:
    # Indexing a Dataset copies; only its table and the order that select, filter and shuffle left do not.
    order = None if dataset._indices is None else dataset._indices.column(0).to_numpy()
    columns = arrow_cells(dataset.data.table, order)
    for name, feature in dataset.features.items():
        if names := getattr(feature, "names", None):  # A ClassLabel, where -1 means unlabelled.
            columns[fold(name)] = [None if code is None or code < 0 else names[code] for code in columns[fold(name)]]
        elif getattr(getattr(feature, "feature", None), "dtype", "").startswith(("int", "uint")):
            del columns[fold(name)]  # Token ids and the like.
    return Cells(columns, columns.get(ORIGIN) or _numbered(len(dataset)))


def _read(cells: Cells, options: ReadOptions) -> list[Utterance]:
    rows = read_rows(cells, find_streams(cells.columns, options, any_numbers=True), options, Path.cwd())
    stream_widths(rows)
    for position, row in enumerate(rows):
        if any(isinstance(frames, NpyFile) for frames in row.streams.values()):
            loaded = {name: as_frames(frames) for name, frames in row.streams.items() if 0 not in frames.shape}
            rows[position] = replace(row, streams=loaded)
    return rows
