"""Running part of a stock model: a range of its layers, and its output head at a few places.

The model's own forward code runs unchanged. Its layers and its head are wrapped once, and the wrappers follow the
`Route` of the current call. A route belongs to its thread, and without one the model behaves as it always did.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from mvfa.backbone.transfer import send


@dataclass
class Route:
    """What one forward pass runs and keeps. Layers are counted from 0, so layer n takes the output of n layers.

    Attributes:
        first_layer: The layers before this one are skipped.
        entering: (tokens, width), the hidden states that enter `first_layer` in place of the embeddings.
        stop_layer: The pass ends before this layer.
        state_layers: The layers whose input is put into `states`.
        use_lora: Whether LoRA layers act.
        places: The tokens at which the head is applied. By default it is applied at all that it is given.
        answer_tokens: The token ids whose logits are computed in float32.
        answers_only: Whether the head gives those logits alone, in their order, and not the whole vocabulary's.
        states: By layer, (tokens, width). The pass fills it.
    """

    first_layer: int = 0
    entering: Tensor | None = None
    stop_layer: int | None = None
    state_layers: Collection[int] = ()
    use_lora: bool = True
    places: np.ndarray | None = None
    answer_tokens: np.ndarray | None = None
    answers_only: bool = False
    states: dict[int, Tensor] = field(default_factory=dict)


class _StopPass(Exception):
    """Leaves the model's forward code at the route's `stop_layer`."""


_ROUTE: ContextVar[Route | None] = ContextVar("route", default=None)


@contextmanager
def following(route: Route, device: torch.device) -> Iterator[None]:
    """Make the passes of this block follow `route`, in the backbone's own precision whatever autocast asks for."""
    token = _ROUTE.set(route)
    try:
        with suppress(_StopPass), torch.autocast(device.type, enabled=False):
            yield
    finally:
        _ROUTE.reset(token)


def decoder_layers(backbone: nn.Module) -> list[nn.Module]:
    """Return the backbone's transformer layers, in order."""
    return [module for module in backbone.modules() if isinstance(module, GradientCheckpointingLayer)]


def make_routable(backbone: PreTrainedModel) -> None:
    """Wrap the backbone's layers and output head, unless that has been done."""
    head = backbone.get_output_embeddings()
    if getattr(head.forward, "func", None) is not _run_head:
        head.forward = partial(_run_head, head, head.forward)
        for index, layer in enumerate(decoder_layers(backbone)):
            layer.forward = partial(_run_layer, index, layer.forward)


def make_lora_routable(layer: Any) -> None:
    """Wrap one of peft's LoRA layers. Its own switch would hold for all threads at once."""
    layer.forward = partial(_run_lora, layer.base_layer, layer.forward)


def _run_layer(index: int, forward: Callable[..., Any], hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
    route = _ROUTE.get()
    if route is not None:
        if index < route.first_layer:
            return hidden_states
        if index == route.first_layer and route.entering is not None:
            hidden_states = route.entering.to(hidden_states).expand_as(hidden_states)
        if index in route.state_layers:
            route.states[index] = hidden_states[0]
        if index == route.stop_layer:
            raise _StopPass
    return forward(hidden_states, *args, **kwargs)


def _run_lora(base_layer: nn.Module, forward: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    route = _ROUTE.get()
    return forward(*args, **kwargs) if route is None or route.use_lora else base_layer(*args, **kwargs)


def _run_head(head: nn.Linear, forward: Callable[[Tensor], Tensor], hidden_states: Tensor) -> Tensor:
    route = _ROUTE.get()
    if route is None or route.answer_tokens is None:
        return forward(hidden_states)
    if route.places is not None:
        hidden_states = hidden_states.index_select(1, send(route.places, hidden_states.device))
    if head.weight.is_meta or not head.weight.is_floating_point():
        # The weights are offloaded or quantized, so only the head itself can use them.
        logits = forward(hidden_states).float()
        return logits.index_select(-1, send(route.answer_tokens, logits.device)) if route.answers_only else logits
    if head.weight.element_size() >= 4 and not route.answers_only:
        return forward(hidden_states).float()

    # In bfloat16 a logit of 40 is rounded to a quarter, which would tie answers and move probabilities by a tenth.
    hidden_states = hidden_states.to(head.weight.device)
    tokens = send(route.answer_tokens, head.weight.device)
    bias = None if head.bias is None else head.bias[tokens].float()
    answer_logits = F.linear(hidden_states.float(), head.weight[tokens].float(), bias)
    if route.answers_only:
        return answer_logits
    return forward(hidden_states).float().index_copy_(-1, tokens, answer_logits)
