"""What the columns of the table format mean: cells in, utterances out."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from mvfa.data.cells import BLANKS, Cells, as_text, is_empty
from mvfa.data.frames import NpyFile, as_frames, frame_shape
from mvfa.data.options import COLUMNS, DEFAULT_STREAMS, NUMBER_COLUMNS, TEXT_COLUMNS, ReadOptions, fold
from mvfa.data.splits import split_name
from mvfa.utterance import Turn, Utterance

# The Arrow schema's own columns, spelled so that no user's column is taken for one.
MEDIA, NOTES, ORIGIN = "_media", "_notes", "_origin"
_URL = re.compile(r"[a-zA-Z][\w+.-]+://")
_FILE = re.compile(r"\.\d?[a-zA-Z]\w*$")


def flatten(records: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
    """Turn records into columns. A stream given as a dict of numbers becomes `<stream>.<name>` columns."""
    columns: dict[str, list[Any]] = {}
    names: dict[Any, str] = {}
    for row, record in enumerate(records):
        for key, value in record.items():
            name = names.get(key) or names.setdefault(key, fold(key))
            cells: Iterable[tuple[str, Any]] = [(name, value)]
            if isinstance(value, Mapping) and name not in COLUMNS and "path" not in value:
                cells = [(fold(f"{name}.{feature}"), number) for feature, number in value.items()]
            for column, cell in cells:
                if column not in columns:
                    columns[column] = [None] * len(records)
                columns[column][row] = cell
    return columns


def find_streams(columns: Mapping[str, Any], options: ReadOptions, any_numbers: bool = False) -> dict[str, list[str]]:
    """Return the columns of each stream to read. With `any_numbers`, arrays and named numbers need no naming."""
    families: dict[str, list[str]] = {}
    for name in columns:
        stream = name.partition(".")[0]
        if stream not in COLUMNS and not stream.startswith("_"):
            families.setdefault(stream, []).append(name)
    if options.streams is not None:
        return {stream: names for stream, names in families.items() if stream in options.streams}

    def holds_features(name: str) -> bool:
        cell = next((cell for cell in columns[name] if not _is_blank(cell)), None)
        if isinstance(cell, str | os.PathLike):
            return _is_npy(str(cell))
        if "." in name:
            return any_numbers and isinstance(cell, Real)
        while isinstance(cell, list | tuple) and cell:
            cell = np.zeros(1) if isinstance(cell[0], Real) else cell[0]
        return any_numbers and getattr(cell, "ndim", 0) > 0

    return {s: names for s, names in families.items() if s in DEFAULT_STREAMS or any(map(holds_features, names))}


def read_rows(cells: Cells, streams: Mapping[str, list[str]], options: ReadOptions, folder: Path) -> list[Utterance]:
    """Read a table. Paths are relative to `folder`, and a .npy file stays an unopened `NpyFile`."""
    named_numbers = [name for names in streams.values() for name in names if "." in name]
    cells.settle_decimal(["label", *NUMBER_COLUMNS, *named_numbers], options.decimal)
    fields: dict[str, Sequence[Any]] = {name: cells.texts(name) for name in TEXT_COLUMNS}
    fields["id"] = [text or str(row) for row, text in enumerate(fields["id"], 1)]
    fields["split"] = [split_name(text) for text in fields["split"]]
    fields |= {name: _numbers(cells, name) for name in NUMBER_COLUMNS if name in cells.columns}
    # Labels that have been through the Arrow schema were settled over the whole data set.
    fields["label"] = _settled_labels(cells) if ORIGIN in cells.columns else cells.labels()
    fields["origin"] = cells.origins
    fields["context"] = [() if cell is None else _context(cells, row) for row, cell in enumerate(cells["context"])]
    fields["notes"] = notes = [tuple(cell or ()) for cell in cells[NOTES]]
    fields["media"] = media = [{k: path for k, path in cell.items() if path} if cell else {} for cell in cells[MEDIA]]
    features: list[dict[str, Any]] = [{} for _ in cells.origins]
    feature_names: list[dict[str, tuple[str, ...]]] = [{} for _ in cells.origins]

    for stream, names in streams.items():
        if family := [name for name in names if name != stream]:
            block, short_names = _named_frames(cells, family), tuple(name.partition(".")[2] for name in family)
            for row in np.flatnonzero(~np.isnan(block).all(axis=(1, 2))).tolist():
                features[row][stream], feature_names[row][stream] = block[row], short_names
        for row, cell in enumerate(cells.columns.get(stream, ())):
            try:
                value = _stream_cell(cell, folder)
                if value is not None and stream in features[row]:
                    raise ValueError(f"the row also has '{stream}.<name>' columns. Keep one of the two")
            except ValueError as error:
                raise ValueError(f"{cells.place(row, stream)}: {error}.") from None
            if isinstance(value, np.ndarray):
                features[row][stream] = value
            elif value and _URL.match(value):
                notes[row] += (f"{stream} is a URL, which is never fetched",)
            elif value and _is_npy(value):
                features[row][stream] = NpyFile(value, cells.place(row, stream))
            elif value:
                media[row][stream] = value

    if options.wants("audio") and not options.wants("video") and "audio" not in streams:
        for row, cell in enumerate(cells["video"]):  # A video that is left out still supplies its sound.
            if isinstance(cell, str) and _FILE.search(cell) and not _URL.match(cell) and not _is_npy(cell):
                media[row]["audio"] = str(_stream_cell(cell, folder))

    fields["left_out"] = [{} for _ in cells.origins]
    fields |= {"cells": [{} for _ in cells.origins], "streams": features, "feature_names": feature_names}
    return list(map(Utterance, *(fields.get(f.name, repeat(f.default)) for f in dataclasses.fields(Utterance))))


def _is_npy(path: str) -> bool:
    return path.strip().lower().endswith(".npy")


def _is_blank(cell: Any) -> bool:
    return cell.strip().lower() in BLANKS if isinstance(cell, str) else is_empty(cell)


def _settled_labels(cells: Cells) -> list[Any]:
    labels = cells["label"]
    if isinstance(labels, np.ndarray):
        return [None if math.isnan(score) else float(str(score)) for score in labels]
    return [as_text(label) or None for label in labels]


def _numbers(cells: Cells, name: str) -> list[float | None]:
    values = [v if math.isfinite(v) else None for v in cells.numbers(name, clock=name in ("start", "end")).tolist()]
    if name not in ("channel", "face"):
        return values
    for row, value in enumerate(values):
        if value is not None and not (value.is_integer() and 0 <= value < 2**31):
            raise ValueError(f"{cells.place(row, name)}: expected a whole number counted from 0, not {value:g}.")
    return [None if value is None else int(value) for value in values]


def _context(cells: Cells, row: int) -> tuple[Turn, ...]:
    cell, turns = cells["context"][row], []
    for turn in cell if isinstance(cell, list | tuple | np.ndarray) else [] if is_empty(cell) else [cell]:
        if isinstance(turn, str):
            turn = Turn(as_text(turn))
        elif isinstance(turn, Mapping) and "text" in turn:
            turn = Turn(as_text(turn["text"]), as_text(turn.get("speaker")))
        elif not isinstance(turn, Turn):
            raise ValueError(f"{cells.place(row, 'context')}: a turn is a text, or a dict with 'text' and 'speaker'.")
        turns.append(turn)
    return tuple(turns)


def _named_frames(cells: Cells, family: list[str]) -> np.ndarray:
    """Return one frame for each row: (rows, 1, width)."""
    try:
        frame_shape((len(family),), np.dtype(np.float32))
    except ValueError as error:
        raise ValueError(f"{cells.place(0, family[0])}: {error}.") from None
    block = np.empty((len(cells.origins), 1, len(family)), np.float32)
    with np.errstate(over="ignore"):
        for position, name in enumerate(family):
            block[:, 0, position] = cells.numbers(name)
    return block


def _stream_cell(cell: Any, folder: Path) -> np.ndarray | str | None:
    """Return a cell's frames, its absolute path or URL, or `None` if it is empty."""
    if isinstance(cell, Mapping):  # How `datasets` stores its Audio and Video features.
        if cell.get("bytes") or "path" not in cell:
            raise ValueError("media held in memory cannot be read. Save it to a file and give the path")
        cell = cell["path"]
    if _is_blank(cell):
        return None
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        cell = json.loads(cell)
    if not isinstance(cell, str | os.PathLike | Real):
        frames = as_frames(cell)
        return frames if frames.size else None
    text = str(cell).strip().strip('"')
    if _URL.match(text):
        return text
    if not _FILE.search(text):
        raise ValueError(
            f"{text[:60]!r} is not the path of a .npy or media file. Numbers go in '<stream>.<name>' columns; "
            "leave out any other column with --modalities"
        )
    return os.path.normpath(folder / os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111 (never raises)
