"""What the published feature files share: clips padded to one length."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mvfa.data.feature_arrays import frame_shape
from mvfa.data.raw_table import as_text


def stored_text(value: Any) -> str:
    """Return a text that a pickle holds as a string, as bytes or not at all."""
    return as_text(value.decode("utf-8") if isinstance(value, bytes) else value)


def unpad(clips: Mapping[str, tuple[Any, Any]], origin: str) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Return a row's streams without their padding, and notes on them.

    Args:
        clips: By stream, the padded (frames, width) array and its stated length, or `None` if there is none.
    """
    streams = {}
    notes = []
    for name, (padded, length) in clips.items():
        try:
            frames = np.asarray(padded)
            frames = frames.reshape(frame_shape(frames.shape, frames.dtype))
            length = None if length is None else int(np.asarray(length).item())
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{origin}, column {name!r}: {error}.") from None
        used = np.flatnonzero(frames.any(axis=1))
        if not len(used) or (length is not None and length <= 0):
            continue  # Extractors write zeros where they found nothing.
        if length is None:
            frames = frames[used[0] : used[-1] + 1]
        elif length > len(frames):
            notes.append(f"{name} was cut short by the file's makers")
        elif used[-1] >= length and used[0] >= len(frames) - length:
            # The padding is on the left.
            frames = frames[-length:]
        else:
            frames = frames[:length]
        streams[name] = frames
    return streams, tuple(notes)
