"""Dialogues: putting rows in order, cutting them into blocks, and varying them for training."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from zlib import crc32

from mvfa.utterance import Utterance

# These are the ways in which training varies a dialogue, each as likely as the next: (context, names).
VARIATIONS = (("hidden", "kept"), ("hidden", "hidden"), ("hidden", "hidden"), ("kept", "hidden"), ("kept", "changed"))


def dialogues_of(rows: Sequence[Utterance]) -> list[list[int]]:
    """Return each dialogue's row numbers in the order of its turns. A row with none, or its own context, is alone."""
    members = defaultdict(list)
    for index, row in enumerate(rows):
        is_alone = not row.dialogue or row.context
        members[index if is_alone else (row.split, row.dialogue)].append(index)
    for indices in members.values():
        for field in ("turn", "start"):
            places = {index: getattr(rows[index], field) for index in indices}
            if None not in places.values():
                indices.sort(key=places.__getitem__)
                break
    return list(members.values())


def cut_into_blocks(sizes: Sequence[int], limit: int, overlap: float) -> Iterator[tuple[int, int, int]]:
    """Cut turns of these sizes greedily from the start, so that no cut depends on a later turn.

    Args:
        sizes: The tokens of each turn.
        limit: The most tokens in a block, unless one turn alone has more.
        overlap: The share of a block that may repeat earlier turns.

    Yields:
        `(start, first, stop)`. Turns `start:first` are repeated as context, and `first:stop` are the block's own.
    """
    first = 0
    while first < len(sizes):
        start, repeated = first, 0
        while start and repeated + sizes[start - 1] <= min(overlap * limit, limit - sizes[first]):
            start -= 1
            repeated += sizes[start]
        stop, total = first + 1, repeated + sizes[first]
        while stop < len(sizes) and total + sizes[stop] <= limit:
            total += sizes[stop]
            stop += 1
        yield start, first, stop
        first = stop


def vary_dialogues(rows: Sequence[Utterance], share: float) -> list[Utterance]:
    """Take from a share of the dialogues their context, their speakers' names, or both, or give them other names.

    The choice follows from a dialogue's text and not from the seed, so every epoch and run shares one read.
    """
    varied = list(rows)
    for indices in dialogues_of(rows):
        draw = crc32("\n".join(rows[index].text for index in indices).encode(errors="replace")) / 2**32
        if draw >= share:
            continue
        context, names = VARIATIONS[int(len(VARIATIONS) * draw / share)]
        strangers: dict[str, str] = {}
        for index in indices:
            row = rows[index]
            if context == "hidden":
                row = replace(row, dialogue="", context=())
            if names == "hidden":
                row = replace(row, speaker="", context=tuple(replace(turn, speaker="") for turn in row.context))
            if names == "changed" and row.speaker and not row.context:
                row = replace(row, speaker=strangers.setdefault(row.speaker, f"Speaker {len(strangers) + 1}"))
            varied[index] = row
    return varied
