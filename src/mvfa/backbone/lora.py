"""Optional LoRA, from peft, which acts on the tail only."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn
from transformers import PreTrainedModel


def add_lora(backbone: PreTrainedModel, rank: int, alpha: float, target_modules: Sequence[str] | None) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and seldom needed

    targets = list(target_modules) if target_modules else "all-linear"
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), backbone)
    for name, parameter in backbone.named_parameters():
        if "lora_" in name:
            parameter.data = parameter.data.float()  # small updates vanish in the backbone's 16 bits


def remove_lora(backbone: PreTrainedModel) -> None:
    """Undo `add_lora`. What the backbone has read stays valid, since LoRA is off while it reads."""
    if has_lora(backbone):
        for name, layer in _lora_layers(backbone).items():
            backbone.set_submodule(name, layer.base_layer)
        del backbone.peft_config


def has_lora(backbone: nn.Module) -> bool:
    return hasattr(backbone, "peft_config")


def _lora_layers(backbone: nn.Module) -> dict[str, Any]:
    modules = backbone.named_modules() if has_lora(backbone) else ()
    return {name: module for name, module in modules if hasattr(module, "lora_A")}


@contextmanager
def lora_disabled(backbone: nn.Module) -> Iterator[None]:
    layers = _lora_layers(backbone).values()
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)
