"""Moved to `mvfa.data.feature_arrays`."""

from mvfa.data.feature_arrays import NpyFile, as_frames

__all__ = ["NpyFile", "as_frames"]
