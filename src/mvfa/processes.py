"""Dividing work among the processes that `accelerate launch` or `torchrun` started."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from accelerate import PartialState
from accelerate.utils import gather_object

Item = TypeVar("Item")


@dataclass(frozen=True)
class Processes:
    """The processes that work on one job together. Each of them must make the same calls in the same order.

    A function that can divide its work takes one of these, and by default works `ALONE`. It never looks for other
    processes itself, since those of a user's own program may be doing something else.

    Attributes:
        count: How many there are.
        index: Which of them this is, from 0.
    """

    count: int = 1
    index: int = 0

    @classmethod
    def launched(cls) -> "Processes":
        """All the processes of the launch that this one belongs to, as Accelerate knows them."""
        state = PartialState()
        return cls(state.num_processes, state.process_index)

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes and prints."""
        return self.index == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this process's part of the items, which are dealt out in turn."""
        return items[self.index :: self.count]

    def gather(self, results: Sequence[Item]) -> list[Item]:
        """Return the results of all processes, given one for each item of `share`, in the order of the items."""
        if self.count == 1:
            return list(results)
        parts = gather_object([list(results)])
        total = sum(map(len, parts))
        return [parts[position % self.count][position // self.count] for position in range(total)]

    def wait(self) -> None:
        """Return once every process has made this call."""
        if self.count > 1:
            PartialState().wait_for_everyone()


ALONE = Processes()
