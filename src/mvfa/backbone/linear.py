"""The layout of frozen linear layers' weights on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from mvfa.hardware import cpu_has_bfloat16

# Packing stores each weight again, and a third time for the backward pass.
MAX_PACKED_BYTES = 1e9


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: "PackedLinear") -> Tensor:
        ctx.layer = layer
        return layer.product(inputs, layer.bias, transposed=False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return ctx.layer.product(grad, None, transposed=True), None


class PackedLinear(nn.Linear):
    """An `nn.Linear` in every respect, which uses weights laid out once for the CPU's kernels
    while it is frozen, in bfloat16 and on the CPU."""

    _packed: dict[bool, tuple[tuple[int, int], Tensor]]

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight
        frozen = not weight.requires_grad and (self.bias is None or not self.bias.requires_grad)
        if frozen and weight.is_cpu and weight.dtype == inputs.dtype == torch.bfloat16:
            if inputs.requires_grad:
                return _PackedProduct.apply(inputs, self)
            return self.product(inputs, self.bias, transposed=False)
        return super().forward(inputs)

    def product(self, inputs: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        weight = self.weight
        version = weight.data_ptr(), weight._version
        if transposed not in self._packed or self._packed[transposed][0] != version:
            plain = weight.T.contiguous() if transposed else weight
            self._packed[transposed] = version, torch.ops.mkldnn._reorder_linear_weight(plain, 128)
        return torch.ops.mkldnn._linear_pointwise.default(inputs, self._packed[transposed][1], bias, "none", [], "")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": {}}  # packed tensors cannot be copied


def pack_linear_layers(backbone: nn.Module) -> None:
    layers = [module for module in backbone.modules() if type(module) is nn.Linear]
    if cpu_has_bfloat16() and sum(layer.weight.nbytes for layer in layers) <= MAX_PACKED_BYTES:
        for layer in layers:
            layer.__class__, layer._packed = PackedLinear, {}  # type: ignore[assignment]
