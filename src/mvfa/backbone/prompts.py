"""A prompt as token ids, split where the pseudo-tokens stand."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Block:
    """Constant tokens that rows share: an instruction, then turns of a dialogue.

    Every turn is followed by its own copy of the cue, which later turns do not see. One pass over the block
    therefore reads the preamble of every turn in it. Blocks with equal content are equal.
    """

    head: Ids
    turns: tuple[Ids, ...] = ((),)
    cue: Ids = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.head, self.turns, self.cue))

    @cached_property
    def bounds(self) -> list[int]:
        """Turn t and its cue are `body[bounds[t] : bounds[t + 1]]`."""
        return [0, *np.cumsum([len(turn) + len(self.cue) for turn in self.turns]).tolist()]

    @cached_property
    def head_block(self) -> "Block":
        """The head as a block of its own, which is read once for all the blocks that start with it."""
        return _as_block(self.head)

    @property
    def body(self) -> list[int]:
        """All that follows the head."""
        return [token for turn in self.turns for token in turn + self.cue]

    def visible_from(self) -> np.ndarray:
        """(turns, body): the tokens of the body that belong to each turn's preamble."""
        ends, place = np.array(self.bounds[1:])[:, None], np.arange(self.bounds[-1])
        in_cue = (place >= ends - len(self.cue)) & (place < ends)
        return (place < ends) & (in_cue | ~in_cue.any(0))


@lru_cache(maxsize=64)
def _as_block(head: Ids) -> Block:
    return Block(head=(), turns=(head,))


@dataclass(frozen=True)
class Prompt:
    """One row's prompt: its block up to its own turn, then the pseudo-tokens, then the suffix.

    Attributes:
        text: The tokens of the utterance. Empty when the row has no text.
    """

    block: Block
    turn: int = 0
    suffix: Ids = ()
    text: Ids = ()

    @property
    def preamble(self) -> list[int]:
        """Every token left of the pseudo-tokens."""
        block = self.block
        return [*block.head, *(token for turn in block.turns[: self.turn + 1] for token in turn), *block.cue]
