"""Backbones whose weights bitsandbytes has quantized."""

import logging
import sys
from contextlib import suppress
from types import MethodType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig

from mvfa.extras import require


def import_bitsandbytes() -> None:
    """Import bitsandbytes, if it is installed, without letting it download a kernel from the Hub and run it.

    It tries that on import if it finds the `kernels` package. The kernel has no backward pass, so mvfa never uses it.
    """
    if "bitsandbytes" in sys.modules:
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    with suppress(ImportError), patch("kernels.get_kernel", side_effect=ImportError):
        import bitsandbytes  # noqa: F401


def quantization_config(quantization: str, dtype: torch.dtype) -> BitsAndBytesConfig:
    """The usual settings for `"4bit"` or `"8bit"`."""
    import_bitsandbytes()
    require("bitsandbytes", extra="quantization")
    if quantization == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)


def adapt_quantized_layers(backbone: nn.Module) -> None:
    """Make quantized layers differentiable, and each token's result independent of the rest of its batch."""
    if not any(getattr(backbone, f"is_loaded_in_{bits}bit", False) for bits in (4, 8)):
        return
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    for layer in backbone.modules():
        if isinstance(layer, Linear4bit):
            # At the first pass without gradient, the weights would be repacked into a format with no backward pass.
            layer.support_avx512bf16_for_cpu = False
        elif isinstance(layer, Linear8bitLt):
            # Where Accelerate has put a hook around the layer, the new method goes inside it.
            forward = "_old_forward" if hasattr(layer, "_old_forward") else "forward"
            setattr(layer, forward, MethodType(_with_dequantized_weights, layer))


def _with_dequantized_weights(layer: Any, inputs: Tensor) -> Tensor:
    """Multiply by the 8-bit weights without quantizing the inputs.

    The layer's own product quantizes the inputs too, except in the columns where any token of the batch has an
    outlier. One row would then change the predictions of others.
    """
    from bitsandbytes.autograd._functions import MatMul8bitFp

    if layer.weight.CB is not None:
        layer.init_8bit_state()
    bias = None if layer.bias is None else layer.bias.to(inputs.dtype)
    return MatMul8bitFp.apply(inputs, layer.weight, None, bias, layer.state)
