"""Attention of packed tokens over keys and values that were computed earlier.

The backbone sees one long row of tokens, so its linear layers do no work on padding. Only attention arranges them,
as groups that share a past. It is plugged in through transformers' `AttentionInterface`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from mvfa.backbone.transfer import send

IMPLEMENTATION = "mvfa"
PART_SLOTS = 48
# These are the arguments by which a model asks for more than a masked softmax.
UNSUPPORTED = {"softcap": "capped attention scores", "s_aux": "attention sinks", "position_bias": "position biases"}


@dataclass(frozen=True)
class Past:
    """The keys and values of some tokens, each (layers, key heads, tokens, head size)."""

    keys: Tensor
    values: Tensor

    def __len__(self) -> int:
        return self.keys.shape[2]

    def __getitem__(self, tokens: slice) -> "Past":
        return Past(self.keys[:, :, tokens], self.values[:, :, tokens])

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes


@dataclass(frozen=True)
class Group:
    """Consecutive packed tokens that attend to the same past.

    Attributes:
        past: The parts of that past, in order.
        visible: (tokens, past + tokens), true where a token attends to another.
    """

    past: Sequence[Past]
    visible: np.ndarray


def _round_up(size: int, step: int) -> int:
    return math.ceil(size / step) * step


class Plan:
    """How the packed tokens of one pass attend: as a rectangle of groups, each with the same number of slots.

    Args:
        groups: In the order of the packed tokens.
        layers: The layers that the pass runs.
        record: Whether to collect each layer's new keys and values in `recorded`.
        padding: This many further tokens follow those of the groups. Nothing sees them, and their results are junk.
    """

    def __init__(
        self, groups: Sequence[Group], layers: range, device: torch.device, record: bool = False, padding: int = 0
    ) -> None:
        self.groups, self.layers, self.record, self.padding = groups, layers, record, padding
        self.recorded: list[tuple[Tensor, Tensor]] = []
        self.sizes = np.array([len(group.visible) for group in groups])
        # Sizes are rounded so that there are few shapes, since the CPU's matrix library compiles a kernel for each.
        self.slots = _round_up(int(self.sizes.max()), 4)
        longest_past = max(group.visible.shape[1] - len(group.visible) for group in groups)
        self.length = _round_up(longest_past + self.slots, 16)

        visible = np.zeros((len(groups), self.slots, self.length), dtype=bool)
        own = visible[:, :, -self.slots :]
        # An empty slot sees only itself, so its gradient goes nowhere.
        own[:] = np.eye(self.slots, dtype=bool)
        for index, (group, size) in enumerate(zip(groups, self.sizes, strict=True)):
            visible[index, :size, : group.visible.shape[1] - size] = group.visible[:, :-size]
            own[index, :size, :size] = group.visible[:, -size:]
        blocked = send(~visible[:, None, :, None], device, bool)
        self.mask = torch.zeros(blocked.shape, device=device).masked_fill_(blocked, -torch.inf)
        # A token stands after all the tokens that it sees.
        positions = np.concatenate([group.visible.sum(1) - 1 for group in groups])
        self.positions = send(np.pad(positions, (0, padding)), device)[None]
        self._indices: dict[tuple[int, torch.device], tuple[Tensor, Tensor]] = {}
        self._memory: tuple[Tensor, Tensor] | None = None

    def backbone_inputs(self) -> dict[str, Any]:
        """Return the keywords for the backbone's `forward`. Any 4-D mask stops it from building its own."""
        return {"position_ids": self.positions, "attention_mask": self.mask[:1, 0], "use_cache": False, "plan": self}

    def indices(self, heads: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the row indices that lead from (tokens × heads) to (groups × heads × slots), and those back."""
        if (heads, device) not in self._indices:
            slot, head = np.arange(self.slots), np.arange(heads)[:, None]
            first_token = self.sizes.cumsum() - self.sizes
            token = first_token[:, None] + np.minimum(slot, self.sizes[:, None] - 1)
            spread = token[:, None] * heads + head
            place = np.arange(spread.size).reshape(spread.shape).transpose(0, 2, 1)
            pack = np.pad(place[slot < self.sizes[:, None]], ((0, self.padding), (0, 0)))
            self._indices[heads, device] = send(spread.ravel(), device), send(pack.ravel(), device)
        return self._indices[heads, device]

    def memory(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return a layer's past keys and values, (groups × heads, length, size), with room for the new ones last."""
        if self._memory is None:
            shape = (len(self.layers), len(self.groups), key.shape[1], self.length)
            keys, values = key.new_empty(*shape, key.shape[-1]), value.new_empty(*shape, value.shape[-1])
            layers = slice(self.layers.start, self.layers.stop)
            for index, group in enumerate(self.groups):
                start = 0
                for past in group.past:
                    keys[:, index, :, start : start + len(past)] = past.keys[layers]
                    values[:, index, :, start : start + len(past)] = past.values[layers]
                    start += len(past)
                keys[:, index, :, start : -self.slots] = 0
                values[:, index, :, start : -self.slots] = 0
            self._memory = keys.flatten(1, 2), values.flatten(1, 2)
        keys, values = self._memory
        return keys[layer - self.layers.start].to(key.device), values[layer - self.layers.start].to(key.device)


def _weights(queries: Tensor, keys: Tensor, mask: Tensor, scaling: float) -> Tensor:
    """Return attention weights in float32, since 16 bits would put a large score's weight off by several percent.

    Args:
        queries: (groups × key heads, slots × stacked heads, size).
        keys: (groups × key heads, length, size).
        mask: (groups, 1, slots, 1, length), which is added to the scores.
    """
    scores = torch.bmm(queries.float(), keys.float().mT)
    groups, _, slots, _, length = mask.shape
    by_slot = scores.view(groups, len(keys) // groups, slots, -1, length)
    torch.add(mask, by_slot, alpha=scaling, out=by_slot)
    return scores.softmax(-1)


class _GroupedAttention(torch.autograd.Function):
    """Attention by plain matrix products, which beat the fused CPU kernel at these sizes.

    The query heads that share a key head are stacked, so keys are never repeated. No gradient is computed for the past.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, plan: Plan, layer: int, scaling: float) -> Tensor:
        heads, slots = key.shape[1], plan.slots
        spread, pack = plan.indices(heads, query.device)
        keys, values = plan.memory(layer, key, value)

        def to_groups(states: Tensor) -> Tensor:
            """(1, any heads, tokens, size) -> (groups × key heads, slots × stacked heads, size)"""
            rows = states.transpose(1, 2).reshape(len(pack), -1)
            return rows.index_select(0, spread).view(len(keys), -1, states.shape[-1])

        def to_tokens(states: Tensor) -> Tensor:
            """(groups × key heads, slots × stacked heads, size) -> (1, tokens, any heads, size)"""
            rows = states.reshape(len(spread), -1).index_select(0, pack)
            return rows.view(1, len(pack) // heads, -1, states.shape[-1])

        keys[:, -slots:], values[:, -slots:] = to_groups(key), to_groups(value)
        queries, mask = to_groups(query), plan.mask.to(query.device)
        if any(ctx.needs_input_grad) or not query.is_cpu:
            weights = _weights(queries, keys, mask, scaling).to(values.dtype)
            ctx.save_for_backward(queries, weights)
            ctx.context = keys, values, slots, scaling, to_groups, to_tokens
            return to_tokens(torch.bmm(weights, values))

        # No token sees a later one. So a long group is taken in parts, each with the keys up to its own end.
        stacked, exact_keys, outputs = queries.shape[1] // slots, keys.float(), []
        for start in range(0, slots, PART_SLOTS):
            stop = min(start + PART_SLOTS, slots)
            length = plan.length - slots + stop
            part = queries[:, start * stacked : stop * stacked]
            weights = _weights(part, exact_keys[:, :length], mask[:, :, start:stop, :, :length], scaling)
            outputs.append(torch.bmm(weights.to(values.dtype), values[:, :length]))
        return to_tokens(torch.cat(outputs, dim=1))

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        queries, weights = ctx.saved_tensors
        keys, values, slots, scaling, to_groups, to_tokens = ctx.context
        del ctx.context
        grad = to_groups(output_grad.transpose(1, 2))
        scores_grad = torch._softmax_backward_data(torch.bmm(grad, values.mT), weights, -1, weights.dtype)
        scores_grad.mul_(scaling)
        grads = (
            torch.bmm(scores_grad, keys),
            torch.bmm(scores_grad[..., -slots:].mT.contiguous(), queries),
            torch.bmm(weights[..., -slots:].mT.contiguous(), grad),
        )
        return *(to_tokens(grad).transpose(1, 2) for grad in grads), None, None, None


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    plan: Plan | None = kwargs.pop("plan", None)
    if plan is None:
        # The backbone stays an ordinary model for every other caller, such as `generate`.
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    for name, feature in UNSUPPORTED.items():
        if kwargs.get(name) is not None:
            raise NotImplementedError(f"it uses {feature}")
    if plan.record:
        plan.recorded.append((key[0], value[0]))
    scaling = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return _GroupedAttention.apply(query, key, value, plan, module.layer_idx, scaling), None


@cache
def register() -> str:
    """Make the attention known to transformers, and return its name."""
    AttentionInterface.register(IMPLEMENTATION, _attend)
    AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
    return IMPLEMENTATION
