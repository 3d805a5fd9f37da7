"""Linear layers on a CPU's fastest kernels.

torch multiplies float32 through MKL, which takes half the speed of oneDNN on AMD's processors and the same on Intel's.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mvfa.hardware import cpu_has_bfloat16, cpu_has_onednn

# Packing stores a weight again for the forward pass, and a third time for the backward pass.
MAX_PACKED_BYTES = 1e9
# The kernels' layout of the weights is chosen for about this many tokens.
TYPICAL_TOKENS = 128


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `inputs @ weight.T + bias`, without gradient."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: "FrozenLinear") -> Tensor:
        ctx.layer = layer
        return _product(inputs, layer.packed_weight(transposed=False), layer.bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _product(grad, ctx.layer.packed_weight(transposed=True)), None


class FrozenLinear(nn.Linear):
    """An `nn.Linear` in every respect, which runs on oneDNN while it is frozen and on the CPU.

    Attributes:
        packs: Whether the weights are laid out once for the kernels, and not again in every call.
    """

    packs: bool
    _packed: dict[bool, tuple[tuple[int, int], Tensor]]

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight
        is_frozen = not weight.requires_grad and (self.bias is None or not self.bias.requires_grad)
        has_kernel = weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and cpu_has_bfloat16())
        if is_frozen and has_kernel and weight.is_cpu and weight.dtype == inputs.dtype:
            # A weight that was made in inference mode has no version, so a change to it would go unnoticed.
            packs = self.packs and not weight.is_inference()
            if not (inputs.requires_grad and torch.is_grad_enabled()):
                return _product(inputs, self.packed_weight(transposed=False) if packs else weight, self.bias)
            if packs:
                return _FrozenProduct.apply(inputs, self)
        return super().forward(inputs)

    def packed_weight(self, transposed: bool) -> Tensor:
        """Return the weight, or its transpose, in the kernels' layout. It is packed again if it has changed."""
        version = self.weight.data_ptr(), self.weight._version
        if transposed not in self._packed or self._packed[transposed][0] != version:
            plain = self.weight.T.contiguous() if transposed else self.weight
            self._packed[transposed] = version, torch.ops.mkldnn._reorder_linear_weight(plain, TYPICAL_TOKENS)
        return self._packed[transposed][1]

    def __getstate__(self) -> dict[str, Any]:
        # Packed tensors cannot be copied.
        return {**super().__getstate__(), "_packed": {}}


def use_fast_linear_layers(backbone: Any, tail_layers: Iterable[nn.Module]) -> None:
    """Turn the backbone's linear layers into `FrozenLinear`.

    All of a small backbone's layers pack. Of a larger one, those of the tail and the head do, if they are small.
    """
    if not cpu_has_onednn():
        return
    tail = {module for part in [*tail_layers, backbone.get_output_embeddings()] if part for module in part.modules()}
    # A layer with a `forward` of its own has been wrapped by Accelerate, which moves its weights around.
    layers = [each for each in backbone.modules() if type(each) is nn.Linear and "forward" not in vars(each)]
    all_fit = sum(layer.weight.nbytes for layer in layers) <= MAX_PACKED_BYTES
    tail_fits = sum(layer.weight.nbytes for layer in layers if layer in tail) <= MAX_PACKED_BYTES
    for layer in layers:
        layer.__class__ = FrozenLinear
        layer.packs, layer._packed = all_fit or (tail_fits and layer in tail), {}  # type: ignore[assignment]
