"""The frames of one stream in one row: arrays, .npy files, and their limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mvfa.utterance import Utterance

MAX_FRAMES = 1_000_000
MAX_WIDTH = 65_536
MAX_VALUES = 50_000_000


def frame_shape(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, int]:
    """Return the (frames, width) of an array, or say why it cannot be a stream."""
    if dtype.kind not in "fiub":
        raise ValueError(f"expected real numbers, not values of type {dtype}")
    if len(shape) not in (1, 2):
        raise ValueError(f"expected the shape (frames, width) or (width,), not {shape}")
    frames, width = (1, *shape)[-2:]
    if frames > MAX_FRAMES or width > MAX_WIDTH or frames * width > MAX_VALUES:
        raise ValueError(
            f"the shape {shape} is past the limits of {MAX_FRAMES:,} frames, a width of {MAX_WIDTH:,} and "
            f"{MAX_VALUES:,} values. Cut the row into shorter ones, or pool its frames"
        )
    return frames, width


def as_frames(cell: Any) -> np.ndarray:
    """Return an array, a tensor, nested lists or an `NpyFile` as float32 (frames, width), copied only if need be."""
    if hasattr(cell, "detach"):
        cell = cell.detach().cpu().float()
    try:
        array = np.asarray(cell.numpy() if hasattr(cell, "numpy") else cell)
        if array.dtype == object:  # None stands for a missing value.
            array = np.array(array.tolist(), dtype=np.float64)
    except (TypeError, ValueError):
        if isinstance(cell, NpyFile):
            raise
        raise ValueError("expected frames of numbers, all of one width") from None
    array = array.reshape(frame_shape(array.shape, array.dtype))
    if array.dtype == np.float32:
        return array
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


@dataclass
class NpyFile:
    """A .npy file that stands in for its array, so that a table's features need not fit in memory."""

    path: str
    place: str

    def _map(self) -> np.ndarray:
        # Mapping reads the header alone, checks the file's length, and refuses pickled objects.
        try:
            array = np.lib.format.open_memmap(self.path, mode="r")
            return array.reshape(frame_shape(array.shape, array.dtype))
        except FileNotFoundError:
            raise ValueError(f"{self.place}: {self.path} does not exist. Paths are relative to the table.") from None
        except Exception as error:  # A damaged header raises whatever Python's own parser does.
            raise ValueError(f"{self.place}: cannot read {self.path} as an array of numbers: {error}.") from None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self._map().shape

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._map(), dtype=dtype)


def stream_widths(rows: Iterable[Utterance]) -> dict[str, int]:
    """Return the width of each stream that has no feature names, which all its rows must share."""
    first: dict[str, tuple[int, str]] = {}
    for row in rows:
        for name, frames in row.streams.items():
            if name in row.feature_names or 0 in frames.shape:
                continue
            width, origin = first.setdefault(name, (frames.shape[1], row.origin))
            if frames.shape[1] != width:
                source = frames.path if isinstance(frames, NpyFile) else "the stream"
                raise ValueError(
                    f"{row.origin}, column {name!r}: {source} has width {frames.shape[1]}, but {origin} has {width}. "
                    "Give every row the shape (frames, width), with one width; a single signal is (frames, 1)."
                )
    return {name: width for name, (width, _) in first.items()}
