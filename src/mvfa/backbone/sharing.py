"""A private copy of an LLM that takes no memory of its own."""

from copy import deepcopy
from typing import Any

from torch import nn
from transformers import PreTrainedModel

# These attributes of a module hold weights too: Accelerate's offloaded ones, and bitsandbytes' quantized ones.
_WEIGHT_HOLDERS = ("_hf_hook", "quant_state", "state")


def frozen_copy(llm: PreTrainedModel) -> PreTrainedModel:
    """Return a frozen copy of `llm`, in evaluation mode, whose weights lie in the same memory.

    An adapter changes the attention and the layers of its copy only. So the user's LLM stays as it was, and adapters
    that wrap the same LLM cannot affect each other.
    """
    shared: dict[int, Any] = {id(buffer): buffer for buffer in llm.buffers()}
    for parameter in llm.parameters():
        is_plain = type(parameter) is nn.Parameter
        shared[id(parameter)] = nn.Parameter(parameter.detach(), requires_grad=False) if is_plain else parameter
    for module in llm.modules():
        holders = [vars(module).get(name) for name in _WEIGHT_HOLDERS]
        shared |= {id(holder): holder for holder in holders if holder is not None}
    copy = deepcopy(llm, shared).eval()
    # Kernels from the Hub are downloaded code, and those for inference may have no backward pass.
    if getattr(copy, "use_kernels", False):
        copy.reset_kernels()
    return copy
