"""A prompt as token ids, split where the pseudo-tokens stand."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Block:
    """Constant tokens that rows share: an instruction, then turns of a dialogue.

    Every turn is followed by its own copy of the cue, which later turns do not see. One pass over the block
    therefore reads the prefix of every turn in it. Blocks with equal content are equal.

    Attributes:
        instruction: The tokens before the first turn.
        turns: The tokens of each turn. A block without text has one empty turn.
        cue: The words between a turn and the pseudo-tokens, such as ` (feeling`.
    """

    instruction: Ids
    turns: tuple[Ids, ...] = ((),)
    cue: Ids = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.instruction, self.turns, self.cue))

    @cached_property
    def bounds(self) -> list[int]:
        """Turn t and its cue are `body[bounds[t] : bounds[t + 1]]`."""
        return [0, *np.cumsum([len(turn) + len(self.cue) for turn in self.turns]).tolist()]

    @property
    def body(self) -> list[int]:
        """All that follows the instruction."""
        return [token for turn in self.turns for token in turn + self.cue]

    @property
    def size(self) -> int:
        """The number of tokens in the body."""
        return self.bounds[-1]

    @cached_property
    def instruction_block(self) -> "Block":
        """The instruction as the body of a block, which is read once for all the blocks that start with it."""
        return _as_block(self.instruction)

    @cached_property
    def without_body(self) -> "Block":
        """The block that has this instruction and nothing after it."""
        return _without_body(self.instruction)

    def visible_from(self) -> np.ndarray:
        """Return (turns, size), true at the tokens of the body that belong to each turn's prefix."""
        ends = np.array(self.bounds[1:])[:, None]
        places = np.arange(self.size)
        in_own_cue = (places >= ends - len(self.cue)) & (places < ends)
        in_any_cue = in_own_cue.any(0)
        return (places < ends) & (in_own_cue | ~in_any_cue)


@lru_cache(maxsize=64)
def _as_block(instruction: Ids) -> Block:
    return Block(instruction=(), turns=(instruction,))


@lru_cache(maxsize=64)
def _without_body(instruction: Ids) -> Block:
    return Block(instruction)


@dataclass(frozen=True)
class Prompt:
    """One row's prompt: its block up to its own turn, then the pseudo-tokens, then the suffix.

    Attributes:
        turn: The index of the row's own turn in the block.
        suffix: The tokens after the pseudo-tokens.
        text: The tokens of the utterance. It is empty when the row has no text.
    """

    block: Block
    turn: int = 0
    suffix: Ids = ()
    text: Ids = ()

    @property
    def prefix(self) -> list[int]:
        """Every token left of the pseudo-tokens."""
        turns = [token for turn in self.block.turns[: self.turn + 1] for token in turn]
        return [*self.block.instruction, *turns, *self.block.cue]

    @property
    def span(self) -> slice:
        """Where the row's own turn and cue lie in the body of the block."""
        return slice(self.block.bounds[self.turn], self.block.bounds[self.turn + 1])
