"""Moved to `mvfa.data.tables`."""

from mvfa.data.tables import READERS

__all__ = ["READERS"]
