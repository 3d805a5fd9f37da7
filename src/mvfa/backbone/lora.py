"""Optional LoRA, from peft, which acts on the tail only."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import nn
from transformers import PreTrainedModel


def add_lora(backbone: PreTrainedModel, rank: int, alpha: float, target_modules: Sequence[str] | None) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and seldom needed

    targets = list(target_modules) if target_modules else "all-linear"
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), backbone)
    for name, parameter in backbone.named_parameters():
        if "lora_" in name:
            parameter.data = parameter.data.float()  # small updates vanish in the backbone's 16 bits


def has_lora(backbone: nn.Module) -> bool:
    return hasattr(backbone, "peft_config")


@contextmanager
def lora_disabled(backbone: nn.Module) -> Iterator[None]:
    layers = [module for module in backbone.modules() if hasattr(module, "lora_A")] if has_lora(backbone) else []
    for layer in layers:
        layer.enable_adapters(False)  # type: ignore[operator]
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)  # type: ignore[operator]
