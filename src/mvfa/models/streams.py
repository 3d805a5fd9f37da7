"""A row's feature streams: checked against what a model was trained on, and padded into batches."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mvfa.utterance import Utterance

SAMPLED_ROWS, SAMPLED_VALUES = 4000, 4_000_000


def matched_frames(row: Utterance, name: str, spec: dict[str, Any]) -> np.ndarray | None:
    """The row's frames of one stream, with their values in the model's order. `None` if it has no finite value."""
    frames = row.streams.get(name)
    if frames is None or not frames.size:
        return None
    where = row.origin or f"row {row.id}"
    given, wanted = row.feature_names.get(name), spec.get("names")
    if given and wanted and list(given) != wanted:
        try:
            frames = frames[:, _column_order(given, tuple(wanted))]
        except KeyError as error:
            raise ValueError(
                f"{where}: the column '{name}.{error.args[0]}', which the model needs, is missing."
            ) from None
    if frames.shape[1] != spec["width"]:
        raise ValueError(
            f"{where}, column {name!r}: its frames have {frames.shape[1]} values, but the model takes {spec['width']}. "
            "Use the features that it was trained on."
        )
    return frames if np.isfinite(frames[0]).any() or np.isfinite(frames).any() else None


@lru_cache
def _column_order(given: tuple[str, ...], wanted: tuple[str, ...]) -> np.ndarray:
    place = {name.casefold(): index for index, name in enumerate(given)}
    if missing := [name for name in wanted if name.casefold() not in place]:
        raise KeyError(missing[0])
    return np.array([place[name.casefold()] for name in wanted])


def _usable(frames: np.ndarray, max_frames: int) -> np.ndarray:
    """Without frames that are wholly missing, and averaged down to `max_frames`."""
    finite = np.isfinite(frames)
    if not (whole := finite.all()):
        kept = finite.any(1)
        frames, finite = frames[kept], finite[kept]
    if len(frames) <= max_frames:
        return frames
    starts = np.arange(max_frames) * len(frames) // max_frames
    counts = np.diff(starts, append=len(frames))[:, None] if whole else np.add.reduceat(finite, starts, dtype=int)
    with np.errstate(invalid="ignore"):  # a value that is missing throughout a window stays missing
        return np.add.reduceat(frames if whole else np.where(finite, frames, 0), starts) / counts


def length_mask(lengths: np.ndarray) -> np.ndarray:
    """(rows, longest), true at each row's real places. It has one place even if all rows are empty."""
    return np.arange(max(lengths.max(), 1)) < lengths[:, None]


def pad_frames(rows: Sequence[np.ndarray | None], width: int, max_frames: int) -> tuple[Tensor, Tensor]:
    """Values (rows, frames, width) and their mask (rows, frames). A row without the stream is all masked."""
    usable = [np.zeros((0, width)) if frames is None else _usable(frames, max_frames) for frames in rows]
    mask = length_mask(np.array([len(frames) for frames in usable]))
    values = np.zeros((*mask.shape, width), dtype=np.float32)
    for padded, frames in zip(values, usable, strict=True):
        padded[: len(frames)] = frames
    return torch.from_numpy(values), torch.from_numpy(mask)


def sample_frames(rows: Sequence[np.ndarray], max_frames: int) -> Tensor:
    """Frames as a model gets them, (frames, width), spread evenly over the rows and few enough to sort."""
    rows = rows[:: max(1, len(rows) // SAMPLED_ROWS)]
    each = max(1, SAMPLED_VALUES // (len(rows) * rows[0].shape[1]))
    usable = (_usable(frames, max_frames) for frames in rows)
    return torch.from_numpy(np.concatenate([frames[:: -(-len(frames) // each)] for frames in usable]))
