"""Keeping what was read: hidden states on disk, and keys and values in memory."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import psutil
import torch

from mvfa.backbone.prompts import Block
from mvfa.backbone.reading import PASS_BYTES, Reader, Reading
from mvfa.backbone.state_files import StateFiles
from mvfa.processes import ALONE, Processes
from mvfa.progress import ProgressBar

logger = logging.getLogger(__name__)

MAX_DEFAULT_HOST_BYTES = 8e9
# A kill loses at most one shard, which has about this many tokens.
SHARD_TOKENS = 8192


@dataclass
class KeptReadings:
    """Readings in memory. Adapters that wrap the same LLM share one of these.

    Attributes:
        origin: The settings and placement under which they were read. Under any other they are not used.
    """

    origin: Any = None
    readings: dict[Block, Reading] = field(default_factory=dict)
    nbytes: int = 0

    def reset(self, origin: Any) -> None:
        self.origin, self.readings, self.nbytes = origin, {}, 0


class PrefixCache:
    """Gives the readings of blocks. It is only a cache: a block that is not kept is read when it is asked for.

    Only `keep` stores more than the last batch, so plain prediction leaves nothing on disk. `get` is safe to call
    from several threads.
    """

    def __init__(self, reader: Reader, kept: KeptReadings | None = None) -> None:
        self.reader = reader
        self.kept = KeptReadings() if kept is None else kept
        self._start_afresh()

    def clear(self) -> None:
        """Forget all that is in memory, and stop using the files on disk until the next `keep`."""
        self.kept.reset(None)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._origin = self._current_origin()
        self._constants: dict[Block, Reading] = {}
        self._recent: dict[Block, Reading] = {}
        self._extended: WeakValueDictionary[Block, Reading] = WeakValueDictionary()
        self._files: StateFiles | None = None

    def _current_origin(self) -> tuple[Any, ...]:
        reader = self.reader
        return reader.backbone.device, reader.backbone.dtype, reader.state_layers, reader.keeps_past

    def instruction(self, block: Block) -> Reading:
        """Return the reading of a block's instruction, which always has keys and values."""
        if self._origin != self._current_origin():
            self._start_afresh()
        if block.instruction_block not in self._constants:
            self._constants[block.instruction_block] = self.reader.read_instruction(block)
        return self._constants[block.instruction_block]

    def get(self, blocks: Iterable[Block]) -> dict[Block, Reading]:
        """Return the reading of each block's body.

        The last call's are remembered, so a block whose rows fall into two batches is read once.
        """
        found: dict[Block, Reading] = {}
        for instruction, members in self._by_instruction(blocks):
            found |= {block: instruction[:0] for block in members if not block.size}
            kept = self.kept.readings if self.kept.origin == self._origin else {}
            for known in (self._constants, kept, self._recent, self._extended):
                found |= {block: reading for block in members if (reading := known.get(block)) is not None}
            if self._files is not None:
                found |= self._files.load(block for block in members if block not in found)
            for batch in self.reader.passes([block for block in members if block not in found], instruction):
                found |= self.reader.read(batch, instruction)
        # Rows without text all have the same block, which is needed now and then throughout a run.
        self._constants |= {block: reading for block, reading in found.items() if not any(block.turns)}
        if not found.keys() <= self._recent.keys():
            self._recent = found
        return found

    def extend(self, block: Block) -> Reading | None:
        """Read a block that grows by a turn at a time, and return what the caller must hold on to.

        While it is held, `get` finds this block, and extending it by a further turn reads only that turn.
        """
        if not block.size or not self.reader.stop:
            return None
        instruction = self.instruction(block)
        reading = self._extended.get(block)
        if reading is None:
            start = self._extended.get(replace(block, turns=block.turns[:-1]))
            reading = self._extended[block] = self.reader.read_rest(block, instruction, start)
        return reading

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_extended"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _extended=WeakValueDictionary())

    def keep(
        self,
        blocks: Iterable[Block],
        budget: float | None = None,
        progress: bool = False,
        processes: Processes = ALONE,
    ) -> None:
        """Read `blocks` now, and keep them for later calls of `get`.

        Args:
            budget: The bytes of memory for what is not kept on disk. By default it is half of what is free.
            progress: Whether to show a progress bar.
            processes: They divide the read if it goes to disk.
        """
        for instruction, members in self._by_instruction(block for block in blocks if block.size):
            if not self.reader.keeps_past:
                members = self._keep_on_disk(members, instruction, progress, processes)
            self._keep_in_memory(members, instruction, budget, progress)

    def _by_instruction(self, blocks: Iterable[Block]) -> Iterator[tuple[Reading, list[Block]]]:
        members = defaultdict(list)
        for block in dict.fromkeys(blocks):
            members[block.instruction_block].append(block)
        for same in members.values():
            yield self.instruction(same[0]), same

    def _keep_on_disk(
        self, blocks: list[Block], instruction: Reading, progress: bool, processes: Processes
    ) -> list[Block]:
        """Return the blocks that could not be written."""
        failure: OSError | None = None
        try:
            self._files = self._files or StateFiles(self.reader.backbone, self.reader.state_layers)
            missing = self._files.missing(blocks)
        except OSError as error:
            missing, failure = [], error
        # All processes must have looked before any writes, or they would divide different lists.
        processes.wait()
        failure = failure or self._write(processes.share(self._shards(missing, instruction)), instruction, progress)
        processes.wait()
        if self._files is not None:
            # What is still missing was read on a machine with another disk.
            missing = self._files.missing(missing)
            failure = failure or self._write(self._shards(missing, instruction), instruction, progress)
            blocks = self._files.missing(blocks)
        if failure is not None:
            logger.warning("The LLM's hidden states cannot be kept on disk, so memory is used: %s", failure)
        return blocks

    def _shards(self, blocks: Sequence[Block], instruction: Reading) -> list[list[Block]]:
        """Divide blocks into shards of whole passes."""
        shards: list[list[Block]] = []
        tokens = SHARD_TOKENS
        for batch in self.reader.passes(blocks, instruction):
            if tokens >= SHARD_TOKENS:
                shards.append([])
                tokens = 0
            shards[-1] += batch
            tokens += _tokens(batch)
        return shards

    def _write(self, shards: Sequence[list[Block]], instruction: Reading, progress: bool) -> OSError | None:
        """Read and write shards, and return the error that stopped it, if any."""
        assert self._files is not None
        try:
            with _progress_bar(sum(map(_tokens, shards)), progress) as bar:
                for shard in shards:
                    readings: dict[Block, Reading] = {}
                    # Another run may have written these blocks in the meantime.
                    for batch in self.reader.passes(self._files.missing(shard), instruction):
                        readings |= self.reader.read(batch, instruction)
                    if readings:
                        self._files.write(readings)
                    bar.update(_tokens(shard))
            if shards:
                self._files.trim()
        except OSError as error:
            return error
        return None

    def _keep_in_memory(self, blocks: list[Block], instruction: Reading, budget: float | None, progress: bool) -> None:
        """Keep as many of the blocks as fit. What an earlier run kept makes room for them."""
        if not blocks:
            return
        kept, bytes_per_token = self.kept, self.reader.bytes_per_token(instruction)
        budget = default_budget(self.reader.backbone.device, kept.nbytes) if budget is None else budget
        needed = _tokens(block for block in blocks if block not in kept.readings) * bytes_per_token
        has_others = not kept.readings.keys() <= set(blocks)
        if kept.origin != self._origin or (needed and has_others and kept.nbytes + needed > budget):
            kept.reset(self._origin)
        missing = [block for block in blocks if block not in kept.readings]
        total_bytes = np.cumsum([block.size for block in missing]) * bytes_per_token
        fitting = missing[: np.searchsorted(total_bytes, budget - kept.nbytes, "right")]
        with _progress_bar(_tokens(fitting), progress) as bar:
            for batch in self.reader.passes(fitting, instruction):
                readings = self.reader.read(batch, instruction)
                kept.readings |= readings
                kept.nbytes += sum(reading.nbytes for reading in readings.values())
                bar.update(_tokens(batch))


def _tokens(blocks: Iterable[Block]) -> int:
    return sum(block.size for block in blocks)


def _progress_bar(tokens: int, shown: bool) -> ProgressBar:
    # With `disable=None` the bar is shown on a terminal only, so that it cannot flood a log.
    return ProgressBar(
        total=tokens, desc="Reading", unit="token", disable=None if shown and tokens else True, leave=False
    )


def default_budget(device: torch.device, already_kept: int) -> float:
    """Return half of the memory that is free or already ours, after a pass's own, and on the host at most 8 GB."""
    if device.type == "cuda":
        return max(torch.cuda.mem_get_info(device)[0] + already_kept - 3 * PASS_BYTES, 0) / 2
    available = psutil.virtual_memory().available + already_kept
    return min(available / 2 / int(os.environ.get("LOCAL_WORLD_SIZE", 1)), MAX_DEFAULT_HOST_BYTES)
