"""Dividing a batch's tails into the groups that attention works on."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mvfa.backbone.attention import Group, Past
from mvfa.backbone.prompts import Block, Prompt
from mvfa.sequences import batches

# A group copies its past, which costs about as much as attending to it from this many more tokens.
GROUP_COST = 12
CHUNK_SIZES = (1, 2, 3, 4, 6, 8, 16, 32)


def chunk_rows(prompts: Sequence[Prompt], tail: int) -> list[list[int]]:
    """Divide row numbers into chunks, of the size that wastes the least on padding and on copies of the past.

    Rows of one block go together. Rows of different blocks do too where that is cheaper, as after a long instruction.

    Args:
        tail: The tokens of the longest tail.
    """
    rows_of: dict[Block, list[int]] = defaultdict(list)
    for row, prompt in enumerate(prompts):
        rows_of[prompt.block].append(row)
    instruction = max(len(block.instruction) for block in rows_of)
    block_number = {row: number for number, rows in enumerate(rows_of.values()) for row in rows}
    ends = [prompt.span.stop for prompt in prompts]

    def past_tokens(chunk: list[int]) -> int:
        """Each block is needed up to the last turn that a row of the chunk has in it."""
        needed: dict[int, int] = defaultdict(int)
        for row in chunk:
            needed[block_number[row]] = max(needed[block_number[row]], ends[row])
        return instruction + sum(needed.values())

    def cost(chunks: list[list[int]]) -> float:
        slots = max(map(len, chunks)) * tail
        past = max(map(past_tokens, chunks)) if any(ends) else instruction
        return len(chunks) * (slots + GROUP_COST) * (past + slots)

    candidates = []
    for runs in (list(rows_of.values()), [list(block_number)]):
        for size in CHUNK_SIZES:
            candidates.append([list(chunk) for rows in runs for chunk in batches(rows, size)])
    return min(candidates, key=cost)


def group_tails(
    prompts: Sequence[Prompt], lengths: np.ndarray, branches: np.ndarray, pasts: dict[Block, Past]
) -> Group:
    """Make a group in which each tail sees its own prefix, and itself causally up to its branches.

    Args:
        lengths: The tokens of each tail, its branches included.
        branches: (branches, branches), which of them each one sees.
        pasts: The keys and values of the prompts' blocks and of their `instruction_block`s.
    """
    users: dict[Block, list[tuple[int, int]]] = defaultdict(list)
    for row, prompt in enumerate(prompts):
        users[prompt.block.instruction_block].append((row, 0))
        if prompt.block.size:
            users[prompt.block].append((row, prompt.turn))
    past, sees_past = [], []
    for block, rows_and_turns in users.items():
        rows = [row for row, _ in rows_and_turns]
        turns = [turn for _, turn in rows_and_turns]
        used = block.bounds[max(turns) + 1]
        past.append(pasts[block][:used])
        sees_block = np.zeros((len(prompts), used), dtype=bool)
        sees_block[rows] = block.visible_from()[turns, :used]
        sees_past.append(sees_block)

    owner = np.arange(len(prompts)).repeat(lengths)
    sees_tails = np.tril(owner[:, None] == owner)
    if len(branches):
        for end in lengths.cumsum():
            sees_tails[end - len(branches) : end, end - len(branches) : end] = branches
    return Group(past, np.hstack([np.hstack(sees_past)[owner], sees_tails]))
