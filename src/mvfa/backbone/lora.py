"""Optional LoRA, from peft, which acts on the tail only."""

import re
from collections.abc import Sequence
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from mvfa.backbone.quantization import import_bitsandbytes
from mvfa.backbone.routing import decoder_layers, make_lora_routable


def add_lora(
    backbone: PreTrainedModel, rank: int, alpha: float, target_modules: Sequence[str] | None, first_layer: int = 0
) -> None:
    """Add trainable LoRA layers to an adapter's own copy of the backbone.

    Args:
        target_modules: The names of the modules that get LoRA. By default all linear layers do.
        first_layer: The layers before this one get none, since the tail does not pass through them.
    """
    # peft imports bitsandbytes if it is installed. Both are slow to import, and seldom needed.
    import_bitsandbytes()
    from peft import LoraConfig, inject_adapter_in_model

    lower_layers = decoder_layers(backbone)[:first_layer]
    excluded = [rf"{re.escape(name)}\..*" for name, module in backbone.named_modules() if module in lower_layers]
    config = LoraConfig(
        r=rank,
        lora_alpha=alpha,
        target_modules=list(target_modules) if target_modules else "all-linear",
        exclude_modules="|".join(excluded) or None,
    )
    inject_adapter_in_model(config, backbone)
    for layer in _lora_layers(backbone).values():
        make_lora_routable(layer)
        layer.added_by_mvfa = True
    for name, parameter in backbone.named_parameters():
        if "lora_" in name:
            # Small updates would vanish in the backbone's 16 bits.
            parameter.data = parameter.data.float()


def remove_lora(backbone: PreTrainedModel) -> None:
    """Undo `add_lora`, for a backbone that was copied from another adapter's. LoRA of the user's own is refused."""
    if not hasattr(backbone, "peft_config"):
        return
    layers = _lora_layers(backbone)
    if not layers or not all(hasattr(layer, "added_by_mvfa") for layer in layers.values()):
        raise ValueError("The backbone already has peft layers. Load a fresh one, or merge them first.")
    for name, layer in layers.items():
        backbone.set_submodule(name, layer.base_layer)
    del backbone.peft_config


def _lora_layers(backbone: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in backbone.named_modules() if hasattr(module, "lora_A")}
