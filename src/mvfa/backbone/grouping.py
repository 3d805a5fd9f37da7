"""Dividing a batch's tails into the groups that attention works on."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mvfa.backbone.attention import Group
from mvfa.backbone.preambles import Preamble
from mvfa.backbone.prompts import Block, Prompt

# A group copies its past, which costs about as much as attending to it from this many more tokens.
GROUP_COST = 12


def chunk_rows(prompts: Sequence[Prompt], tail: int) -> list[list[int]]:
    """Row numbers in chunks, of the size that wastes the least on padding and on copies of the past.

    Rows of one block go together. Rows of different blocks do too where that is cheaper, as behind a long head.
    """
    rows_of = defaultdict(list)
    for row, prompt in enumerate(prompts):
        rows_of[prompt.block].append(row)
    ends = [(id(rows), block.bounds[prompts[row].turn + 1]) for block, rows in rows_of.items() for row in rows]
    merged = [row for rows in rows_of.values() for row in rows]
    end_of, head = dict(zip(merged, ends, strict=True)), max(len(block.head) for block in rows_of)

    def cost(chunks: list[list[int]]) -> float:
        slots = max(map(len, chunks)) * tail
        past = max(sum(dict(sorted(end_of[row] for row in chunk)).values()) for chunk in chunks)
        return len(chunks) * (slots + GROUP_COST) * (head + past + slots)

    chunkings = (
        [rows[start : start + size] for rows in runs for start in range(0, len(rows), size)]
        for runs in (list(rows_of.values()), [merged])
        for size in (1, 2, 3, 4, 6, 8, 16, 32)
    )
    return min(chunkings, key=cost)


def group_tails(
    prompts: Sequence[Prompt], lengths: np.ndarray, branches: np.ndarray, preambles: dict[Block, Preamble]
) -> Group:
    """Each tail sees its own preamble, and itself causally up to its branches.

    Args:
        lengths: The tokens of each tail, its branches included.
        branches: (branches, branches), which of them each one sees.
    """
    readers: dict[Block, list[tuple[int, int]]] = defaultdict(list)  # the rows, each with its turn
    for row, prompt in enumerate(prompts):
        readers[prompt.block.head_block].append((row, 0))
        readers[prompt.block].append((row, prompt.turn))
    past, seen = [], []
    for block, pairs in readers.items():
        rows, turns = map(list, zip(*pairs, strict=True))
        used = block.bounds[max(turns) + 1]
        past.append(preambles[block].past[:used])
        seen.append(np.zeros((len(prompts), used), dtype=bool))
        seen[-1][rows] = preambles[block].visible_from[turns, :used]

    own = np.zeros((lengths.sum(), lengths.sum()), dtype=bool)
    for end, length in zip(lengths.cumsum(), lengths, strict=True):
        own[end - length : end, end - length : end] = np.tri(length, dtype=bool)
        own[end - len(branches) : end, end - len(branches) : end] = branches
    return Group(past, np.hstack([np.hstack(seen).repeat(lengths, axis=0), own]))
