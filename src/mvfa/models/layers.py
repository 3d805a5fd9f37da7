"""Small layers that the models share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

CLIP = 5.0


class Frames(NamedTuple):
    """Sequences padded on the right: `values` (rows, length, width), and `mask` (rows, length), true where real."""

    values: Tensor
    mask: Tensor

    @classmethod
    def absent(cls, rows: int, width: int, device: torch.device) -> "Frames":
        """A modality that no row has."""
        return cls(torch.zeros(rows, 1, width, device=device), torch.zeros(rows, 1, dtype=torch.bool, device=device))

    @property
    def present(self) -> Tensor:
        """(rows,), true where the row has the modality."""
        return self.mask[:, 0]

    @property
    def padding(self) -> Tensor:
        """A key padding mask. It leaves the first place open, so attention over an empty row stays finite."""
        padding = ~self.mask
        padding[:, 0] = False
        return padding

    def mean(self) -> Tensor:
        total = self.values.masked_fill(~self.mask[..., None], 0).sum(1)
        return total / self.mask.sum(1, keepdim=True).clamp(min=1)


class ByStream(nn.ModuleDict):
    """One module per stream. Keys have a prefix, so any column name is allowed, and shows in weights' names."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__({self.key(name): module for name, module in modules.items()})

    @staticmethod
    def key(name: str) -> str:
        return f"stream_{name}"

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self.key(name))


class Dropout(nn.Dropout):
    """For wide inputs: it draws eight decisions from each random number, which is ten times as fast on a CPU.
    The chance is rounded to 1/256."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not (dropped := round(self.p * 256)):
            return values
        words = torch.empty(-(-values.numel() // 8), dtype=torch.int64, device=values.device).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: values.numel()].view(values.shape) >= dropped
        return values * kept.to(values.dtype).mul_(256 / (256 - dropped))


class Standardizer(nn.Module):
    """Standardises by the training rows' statistics and clips outliers. A missing value becomes the mean.

    Args:
        noise: In training, half of the rows get Gaussian noise of up to this many standard deviations.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, noise: float = 0.0) -> None:
        super().__init__()
        self.noise = noise
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.zeros(width))  # zero until fitted

    @property
    def fitted(self) -> bool:
        return bool(self.std.any())

    def fit(self, values: Tensor) -> None:
        """Take the statistics of (frames, width), with the extreme half percent on either side pulled in."""
        if not len(values):
            return
        values = values.cpu().double()
        values = values.where(values.isfinite(), torch.nan)
        ordered, last = values.sort(0).values, (values.isfinite().sum(0, keepdim=True) - 1).clamp(min=0)
        margin = last // 200
        trimmed = values.clamp(ordered.gather(0, margin), ordered.gather(0, last - margin))
        # A value that is seldom anything but constant keeps its exceptions.
        values = trimmed.where(ordered.gather(0, margin) < ordered.gather(0, last - margin), values)
        mean = values.nanmean(0)
        std = (values - mean).square().nanmean(0).sqrt()
        self.mean.copy_(mean.nan_to_num())
        self.std.copy_(std.where(std > 1e-6 * mean.abs(), torch.inf))  # what never varied in training says nothing

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.mean).div_(self.std.where(self.std > 0, 1)).nan_to_num_(0, 0, 0).clamp_(-CLIP, CLIP)
        if self.training and self.noise:
            level = (2 * torch.rand(len(values), 1, 1, device=values.device) - 1).clamp(min=0) * self.noise
            scaled = scaled.addcmul_(torch.randn_like(scaled), level)
        return scaled
