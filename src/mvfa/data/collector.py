"""Keeping Python's garbage collector out of work on many rows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collection of reference cycles for a block, or as a decorator for a function.

    Rows and their keys are many small objects that all stay alive. While they are made, the collector would search
    them and every imported library again and again, which takes about as long as the work itself.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
