"""The columns that hold a stream: arrays, media, paths of feature or media files, and `<stream>.<name>` numbers."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from mvfa.data.feature_arrays import FeatureFile, FrameFile, NpyFile, as_frames, frame_shape, is_frame_file, is_npy
from mvfa.data.held_media import HeldFile, is_held, media_file, refuse_bare_waveform
from mvfa.data.identity import features_digest
from mvfa.data.options import COLUMNS, DEFAULT_STREAMS, ReadOptions
from mvfa.data.raw_table import RawTable, is_missing
from mvfa.data.typed_numbers import decimal_mark, number_column

_URL = re.compile(r"[a-zA-Z][\w+.-]+://")
_FILE = re.compile(r"\.\d?[a-zA-Z]\w*$")


@dataclass
class StreamFields:
    """The fields of `Utterance` that come from stream columns, each with one item for each row."""

    streams: list[dict[str, Any]]
    feature_names: list[dict[str, tuple[str, ...]]]
    media: list[dict[str, str]]
    notes: list[tuple[str, ...]]

    @classmethod
    def empty(cls, count: int) -> "StreamFields":
        return cls([{} for _ in range(count)], [{} for _ in range(count)], [{} for _ in range(count)], [()] * count)


def find_streams(table: RawTable, options: ReadOptions, any_numbers: bool = False) -> dict[str, list[str]]:
    """Return the columns of each stream to read.

    Args:
        any_numbers: Whether arrays and `<stream>.<name>` numbers count as a stream even if `options` names none.
    """
    families: dict[str, list[str]] = {}
    for name in table.columns:
        stream = name.partition(".")[0]
        if stream not in (*COLUMNS, "rater") and not stream.startswith("_"):
            families.setdefault(stream, []).append(name)
    if options.streams is not None:
        return {stream: names for stream, names in families.items() if stream in options.streams}

    def holds_features(name: str) -> bool:
        cell = next((cell for cell in table[name] if not is_missing(cell)), None)
        if isinstance(cell, str | os.PathLike):
            return is_npy(str(cell))
        return any_numbers and (isinstance(cell, Real) if "." in name else _is_array(cell))

    return {
        stream: names
        for stream, names in families.items()
        if stream in DEFAULT_STREAMS or any(map(holds_features, names))
    }


def _is_array(cell: Any) -> bool:
    if isinstance(cell, list | tuple):
        return bool(cell) and (isinstance(cell[0], Real) or _is_array(cell[0]))
    return getattr(cell, "ndim", 0) > 0


def named_numbers(streams: Mapping[str, list[str]]) -> list[str]:
    """Return the `<stream>.<name>` columns of these streams."""
    return [name for names in streams.values() for name in names if "." in name]


def read_streams(table: RawTable, streams: Mapping[str, list[str]]) -> StreamFields:
    """Read the columns of `streams`. A file of features stays an unopened `FeatureFile`."""
    folders = table.folders or [Path.cwd()] * len(table)
    fields = StreamFields.empty(len(table))
    for stream, names in streams.items():
        family = [name for name in names if name != stream]
        if family:
            block = _named_frames(table, family)
            feature_names = tuple(name.partition(".")[2] for name in family)
            for row in np.flatnonzero(~np.isnan(block).all(axis=(1, 2))).tolist():
                fields.streams[row][stream] = block[row]
                fields.feature_names[row][stream] = feature_names
        for row, cell in enumerate(table.columns.get(stream, ())):
            try:
                value = _frames_or_path(cell, folders[row], stream)
                if value is not None and stream in fields.streams[row]:
                    raise ValueError(f"the row also has '{stream}.<name>' columns. Keep one of the two")
            except ValueError as error:
                raise ValueError(f"{table.place(row, stream)}: {error}.") from None
            if value is None:
                continue
            if isinstance(value, np.ndarray):
                fields.streams[row][stream] = value
            elif _URL.match(value):
                fields.notes[row] += (f"{stream} is a URL, which is never fetched",)
            elif is_npy(value):
                fields.streams[row][stream] = NpyFile(value, table.place(row, stream))
            elif is_frame_file(value):
                fields.streams[row][stream] = FrameFile(value, table.place(row, stream))
            else:
                fields.media[row][stream] = value
    return fields


def add_sound_of_videos(table: RawTable, fields: StreamFields) -> bool:
    """Give each row without audio its video file as that, for a table whose `video` column is otherwise left out.

    Returns:
        Whether any row got one.
    """
    clips = [
        cell if is_held(cell) or (isinstance(cell, str) and _FILE.search(cell)) else None for cell in table["video"]
    ]
    videos = read_streams(replace(table, columns={"video": clips}), {"video": ["video"]})
    has_added = False
    for streams, files, video in zip(fields.streams, fields.media, videos.media, strict=True):
        if video and "audio" not in streams and "audio" not in files:
            files["audio"], has_added = video["video"], True
    return has_added


def read_left_out(table: RawTable, options: ReadOptions) -> list[dict[str, str]]:
    """Return each row's `Utterance.left_out`, for the streams that would be read if no modalities were named."""
    left_out: list[dict[str, str]] = [{} for _ in table.origins]
    for stream, names in find_streams(table, ReadOptions()).items():
        if options.wants(stream):
            continue
        # A column that no model reads may hold anything.
        with suppress(ValueError):
            decimal = decimal_mark(table, named_numbers({stream: names}), options.decimal)
            fields = read_streams(replace(table, decimal=decimal), {stream: names})
            for row, sources in enumerate(left_out):
                sources |= fields.media[row]
                for frames in fields.streams[row].values():
                    if isinstance(frames, FeatureFile):
                        sources[stream] = frames.path
                    else:
                        sources[stream] = features_digest(frames, fields.feature_names[row].get(stream))
    return left_out


def _named_frames(table: RawTable, family: list[str]) -> np.ndarray:
    """Return one frame for each row: (rows, 1, width)."""
    try:
        frame_shape((len(family),), np.dtype(np.float32))
    except ValueError as error:
        raise ValueError(f"{table.place(0, family[0])}: {error}.") from None
    block = np.empty((len(table), 1, len(family)), np.float32)
    with np.errstate(over="ignore"):
        for position, name in enumerate(family):
            block[:, 0, position] = number_column(table, name)
    return block


def _frames_or_path(cell: Any, folder: Path, stream: str) -> np.ndarray | str | None:
    """Return a cell's frames, its absolute path or URL, or `None` if it is missing."""
    if not isinstance(cell, str | np.ndarray) and is_held(cell):
        cell = media_file(cell)
    if isinstance(cell, HeldFile):
        return cell
    if is_missing(cell):
        return None
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        try:
            cell = json.loads(cell)
        except RecursionError:
            raise ValueError("expected frames of numbers, not lists nested this deeply") from None
    if not isinstance(cell, str | os.PathLike | Real):
        if stream == "audio":
            refuse_bare_waveform(cell)
        frames = as_frames(cell)
        return frames if frames.size else None
    text = str(cell).strip().strip('"')
    if _URL.match(text):
        return text
    if not _FILE.search(text):
        raise ValueError(
            f"{text[:60]!r} is not the path of a feature or media file. If the column is your own, pass "
            f"--columns {stream}= to ignore it. Numbers go in '{stream}.<name>' columns"
        )
    # Unlike `Path.expanduser`, this never raises for an unknown user.
    return os.path.normpath(folder / os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111
