"""Reading the constant part of prompts, and keeping it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import numpy as np
import psutil
import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from mvfa.backbone.attention import Group, LastKeysRead, Past, Plan
from mvfa.backbone.lora import lora_disabled
from mvfa.backbone.prompts import Block
from mvfa.backbone.transfer import send

MAX_DEFAULT_HOST_BYTES = 8e9


@dataclass(frozen=True)
class Preamble:
    """What reading a block's body leaves.

    Attributes:
        states: (tokens, layers × width), the hidden states after the chosen layers.
        visible_from: See `Block.visible_from`.
    """

    past: Past
    states: Tensor
    visible_from: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.past.keys.nbytes + self.past.values.nbytes + self.states.nbytes


def pass_tokens(device: torch.device) -> int:
    """Tokens in one pass without gradient. A CPU is fastest while the activations stay in its cache."""
    return 768 if device.type == "cpu" else 8192


class Preambles:
    """Reads blocks through a backbone. It is only a cache: a block that is not kept is read when it is asked for.

    Args:
        state_layers: The layers, counted from 1, whose hidden states are kept.
    """

    def __init__(self, backbone: PreTrainedModel, state_layers: Sequence[int]) -> None:
        self.backbone, self.state_layers = backbone, tuple(state_layers)
        self.layers = [module for module in backbone.modules() if isinstance(module, GradientCheckpointingLayer)]
        self.clear()

    def clear(self) -> None:
        self._kept: dict[Block, Preamble] = {}
        self._recent: dict[Block, Preamble] = {}
        self._placement = self.backbone.device, self.backbone.dtype
        self.nbytes = 0

    def get(self, blocks: Iterable[Block]) -> dict[Block, Preamble]:
        """The preambles of `blocks` and of their heads. The last read's are remembered, so a block whose rows
        straddle two batches is read once."""
        self._drop_if_moved()
        blocks = list(dict.fromkeys(blocks))
        found: dict[Block, Preamble] = {}
        for wanted in (list(dict.fromkeys(block.head_block for block in blocks)), blocks):
            found |= {block: known for block in wanted if (known := self._kept.get(block) or self._recent.get(block))}
            for batch in self._passes([block for block in wanted if block not in found]):
                found |= self._read(batch, found)
        if not found.keys() <= self._recent.keys():
            self._recent = found
        return found

    def keep(self, blocks: Iterable[Block], budget: float | None = None, progress: bool = False) -> None:
        """Read `blocks` now and keep them for as long as all that is kept stays within `budget` bytes."""
        self._drop_if_moved()
        budget = self.default_budget() if budget is None else budget
        wanted = dict.fromkeys(blocks)
        missing = [block for block in wanted if block not in self._kept]
        if not missing:
            return
        head = self.get([Block(missing[0].head)])[missing[0].head_block]
        sizes = np.cumsum([block.bounds[-1] for block in missing]) * (head.nbytes / len(head.past))
        if self.nbytes + sizes[-1] > budget and self._kept.keys() - wanted.keys():  # an earlier run's make room
            self.clear()
            self.keep(wanted, budget, progress)
            return
        fitting = missing[: np.searchsorted(sizes, budget - self.nbytes, "right")]
        total = sum(block.bounds[-1] for block in fitting)
        with tqdm(total=total, desc="Reading", unit="token", disable=not progress, leave=False) as bar:
            for batch in self._passes(fitting):
                found = self.get(batch)
                self._kept |= {block: found[block] for block in batch}
                self.nbytes += sum(found[block].nbytes for block in batch)
                bar.update(sum(block.bounds[-1] for block in batch))

    def default_budget(self) -> float:
        """Half of the memory that is free or already ours, and on the host at most 8 GB."""
        device = self.backbone.device
        if device.type == "cuda":
            return (torch.cuda.mem_get_info(device)[0] + self.nbytes) / 2
        share = (psutil.virtual_memory().available + self.nbytes) / 2 / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(share, MAX_DEFAULT_HOST_BYTES)

    def _drop_if_moved(self) -> None:
        if self._placement != (self.backbone.device, self.backbone.dtype):
            self.clear()

    def _passes(self, blocks: Sequence[Block]) -> Iterator[list[Block]]:
        """Batches of blocks of similar length. Each block gets a copy of its head, so long heads make them smaller."""
        limit = pass_tokens(self.backbone.device)
        batch: list[Block] = []
        for block in sorted(blocks, key=lambda block: block.bounds[-1]):
            if batch and (len(batch) + 1) * max(block.bounds[-1], len(block.head) / 8) > limit:
                yield batch
                batch = []
            batch.append(block)
        if batch:
            yield batch

    @torch.no_grad()
    def _read(self, blocks: Sequence[Block], heads: dict[Block, Preamble]) -> dict[Block, Preamble]:
        visible_from = [block.visible_from() for block in blocks]
        groups, found = [], {}
        for block, visible in zip(blocks, visible_from, strict=True):
            if not block.bounds[-1]:
                head = heads[block.head_block]
                found[block] = Preamble(head.past[:0], head.states[:0], visible)
                continue
            own = np.tril(visible.repeat(np.diff(block.bounds), axis=0))
            before = [heads[block.head_block].past] if block.head else []
            groups.append(Group(before, np.pad(own, ((0, 0), (len(block.head), 0)), constant_values=True)))
        if not groups:
            return found

        past, states = self._run([token for block in blocks for token in block.body], groups)
        start = 0
        for block, visible in zip(blocks, visible_from, strict=True):
            if block not in found:
                tokens = slice(start, start := start + block.bounds[-1])
                found[block] = Preamble(past[tokens], states[tokens], visible)
        return found

    def _run(self, ids: list[int], groups: list[Group]) -> tuple[Past, Tensor]:
        device, dtype = self._placement
        plan = Plan(groups, device, dtype, record=len(self.layers))
        states = [torch.empty(len(ids), 0, device=device, dtype=dtype)]

        def collect(_: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
            states.append(inputs[0][0].to(device))

        with ExitStack() as stack, lora_disabled(self.backbone), suppress(LastKeysRead):
            stack.enter_context(torch.autocast(device.type, enabled=False))
            for layer in self.state_layers:  # what enters the next layer
                stack.enter_context(self.layers[layer].register_forward_pre_hook(collect))
            self.backbone.base_model(input_ids=send(ids, device)[None], **plan.backbone_inputs())
        if len(plan.recorded) != len(self.layers):
            raise NotImplementedError("not all of its layers use transformers' attention interface")
        keys, values = (torch.stack([each.to(device) for each in part]) for part in zip(*plan.recorded, strict=True))
        return Past(keys, values), torch.cat(states, dim=1)
