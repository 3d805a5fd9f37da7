"""Fusions: the part of the adapter that turns text and streams into pseudo-tokens."""

from collections.abc import Callable
from typing import TypeVar

from torch import nn

from mvfa.models.mvfa.fusions.almt import ALMTTokens
from mvfa.models.mvfa.fusions.mse import MSEFusion
from mvfa.models.mvfa.fusions.multi_view import MultiViewFusion

Fusion = TypeVar("Fusion", bound=type[nn.Module])
FUSIONS: dict[str, type[nn.Module]] = {"mvfa": MultiViewFusion, "mse": MSEFusion, "almt": ALMTTokens}


def find_fusion(name: str) -> type[nn.Module]:
    if name not in FUSIONS:
        raise ValueError(
            f"The fusion {name!r} is unknown. Import the code that registers it, or choose from {', '.join(FUSIONS)}."
        )
    return FUSIONS[name]


def register_fusion(name: str) -> Callable[[Fusion], Fusion]:
    """Decorate a module to make it available as `fusion=name`.

    It is built as `Fusion(config)` and called as `fusion(text, streams)`, with `Frames` of width
    `config.hidden_size`: one for the text, and a dict of them by stream. Any of them may be all masked in a row.
    It returns (rows, config.num_virtual_tokens, config.backbone_hidden_size), with values of about unit size.
    """

    def register(fusion: Fusion) -> Fusion:
        if FUSIONS.setdefault(name, fusion).__qualname__ != fusion.__qualname__:
            raise ValueError(f"There is already a fusion named {name!r}.")
        FUSIONS[name] = fusion
        return fusion

    return register
