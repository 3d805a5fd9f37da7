"""Dividing work among the processes that `accelerate launch` or `torchrun` started."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import patch_environment

Item = TypeVar("Item")

# One process may wait for another's extraction or training, so torch's half hour is too short. The launcher stops them
# all when one fails.
_LONGEST_WAIT = timedelta(days=30)
# The variables by which Accelerate learns how many processes there are.
_COUNTS = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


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
    def launched(cls, cpu: bool = False) -> "Processes":
        """All the processes of the launch that this one belongs to, which Accelerate joins if need be.

        Args:
            cpu: Whether they work on the CPU even where there are GPUs.
        """
        if not any(int(os.environ.get(name, 1)) > 1 for name in _COUNTS):
            return cls()
        if not torch.distributed.is_initialized():
            PartialState(cpu=cpu or not torch.accelerator.is_available(), timeout=_LONGEST_WAIT)
        return cls(torch.distributed.get_world_size(), torch.distributed.get_rank())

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
        parts: list[Any] = [None] * self.count
        torch.distributed.all_gather_object(parts, list(results))
        total = sum(map(len, parts))
        return [parts[position % self.count][position // self.count] for position in range(total)]

    def wait(self) -> None:
        """Return once every process has made this call."""
        if self.count > 1:
            torch.distributed.barrier()

    def from_main(self, work: Callable[[], Item]) -> Item:
        """Do the work in the main process only, and give every process its result, or the refusal that it raised."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = work()
            except (ValueError, OSError) as error:
                outcome[1] = error
        torch.distributed.broadcast_object_list(outcome)
        result, refusal = outcome
        if refusal is not None:
            raise refusal
        return result

    def main_first(self, work: Callable[[], Item]) -> Item:
        """Do the work in the main process and then in the others, which find in the caches what it left there."""
        own: list[Item] = []
        self.from_main(lambda: own.append(work()))
        return own[0] if self.is_main else work()

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Hide the other processes from Accelerate, so that a Trainer made in this block trains a model of its own."""
        if self.count == 1:
            yield
            return
        arguments_logger = logging.getLogger("transformers.training_args")
        arguments_logger.addFilter(_is_not_about_the_process_group)
        try:
            with patch_environment(LOCAL_RANK=-1, **dict.fromkeys(_COUNTS, 1)):
                yield
        finally:
            arguments_logger.removeFilter(_is_not_about_the_process_group)


def _is_not_about_the_process_group(record: logging.LogRecord) -> bool:
    """transformers warns of a process group that its Trainer does not use, which is just what `apart` intends."""
    return "process group is initialized" not in record.getMessage()


ALONE = Processes()
