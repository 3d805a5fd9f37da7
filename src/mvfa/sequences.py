"""Taking parts of a sequence."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

Items = TypeVar("Items", bound=Any)
Item = TypeVar("Item")


def evenly_spaced(items: Items, most: int) -> Items:
    """Return at most `most` items of a list, array or tensor, at equal steps from the first."""
    return items[:: max(1, math.ceil(len(items) / most))]


def batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    """Yield consecutive slices of `size` items. The last may be shorter."""
    for start in range(0, len(items), size):
        yield items[start : start + size]
