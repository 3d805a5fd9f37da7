"""Moved to `mvfa.pinning`."""

from mvfa.pinning import is_local, pin

__all__ = ["is_local", "pin"]
