"""Units: the sets of rows that must stay in one split, because something ties them together."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mvfa.data.identity import copy_keys, digest, media_files, row_keys
from mvfa.utterance import Utterance

# A unit holds the positions of its rows.
Unit = list[int]

# These ties always hold. The others hold where the data leaves room for them.
FIRM_TIES = ("group", "dialogue", "media file")
TIES = ("group", "speaker", "dialogue", "media file", "id", "copy")


class Ties:
    """What the rows of a data set share with each other.

    Attributes:
        rows: The rows, as they were read.
        keys: Their `row_keys`.
        copies: For each row, the keys that only its copies share.
    """

    def __init__(self, rows: Sequence[Utterance]) -> None:
        self.rows = rows
        self.keys = row_keys(rows)
        self.copies = [copy_keys(each) for each in self.keys]
        # Dialogue names and ids are local to a split. An empty value ties nothing.
        values: dict[str, Iterable[Iterable[Hashable]]] = {
            "group": ([row.group.casefold()] for row in rows),
            "speaker": ([row.speaker.casefold()] for row in rows),
            "dialogue": ([row.dialogue and (row.split, row.dialogue)] for row in rows),
            "media file": map(media_files, rows),
            "id": ([row.id and (row.split, row.id)] for row in rows),
            "copy": self.copies,
        }
        self._links = {tie: _links(each) for tie, each in values.items()}

    @cached_property
    def _ranks(self) -> list[tuple[str, str]]:
        """Sort keys. The id, which is the row's number by default, only orders rows that are the same in all else."""
        return [
            (digest(each.get("content"), row.group, row.dialogue, row.speaker), each["id"])
            for row, each in zip(self.rows, self.keys, strict=True)
        ]

    def present(self, ties: Collection[str]) -> tuple[str, ...]:
        """Return those of `ties` that join any two rows, in the order of `TIES`."""
        return tuple(tie for tie in TIES if tie in ties and len(self._links[tie]))

    def units(self, ties: Collection[str], positions: Iterable[int]) -> list[Unit]:
        """Divide the rows at `positions` into units, in an order that looks random and ignores the rows' own."""
        size = len(self.rows)
        links = np.concatenate([np.empty((0, 2), int), *(self._links[tie] for tie in ties)])
        graph = coo_array((np.ones(len(links), bool), (links[:, 0], links[:, 1])), shape=(size, size))
        components = connected_components(graph, directed=False)[1].tolist()
        units = defaultdict(list)
        for position in sorted(positions, key=self._ranks.__getitem__):
            units[components[position]].append(position)
        # A large unit tends to hold an early row, so the ranks are hashed again to leave size out of the order.
        return sorted(units.values(), key=lambda unit: digest(self._ranks[unit[0]][0]))

    def repeats(self, names: Sequence[str]) -> list[int]:
        """Return the positions of the labelled validation and test rows that are copies of labelled training rows."""
        labelled = [position for position, row in enumerate(self.rows) if row.label is not None]
        trained = {key for position in labelled if names[position] == "train" for key in self.copies[position]}
        held_out = [position for position in labelled if names[position] != "train"]
        return [position for position in held_out if not trained.isdisjoint(self.copies[position])]


def _links(values: Iterable[Iterable[Hashable]]) -> np.ndarray:
    """Link each row to the first one that shares a value with it. Returns pairs of positions, (links, 2)."""
    first: dict[Hashable, int] = {}
    links = []
    for position, row_values in enumerate(values):
        for value in row_values:
            if value and first.setdefault(value, position) != position:
                links.append((first[value], position))
    return np.array(links, int).reshape(-1, 2)
