"""Small layers that the models share."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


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
        """Return (rows, width), the mean of each row's real places. It is zero for a row that has none."""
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
        dropped = round(self.p * 256)
        if not self.training or not dropped:
            return values
        words = torch.empty(math.ceil(values.numel() / 8), dtype=torch.int64, device=values.device)
        random_bytes = words.random_(-(2**63), None).view(torch.uint8)
        kept = random_bytes[: values.numel()].view(values.shape) >= dropped
        return values * kept.to(values.dtype).mul_(256 / (256 - dropped))


class Standardizer(nn.Module):
    """Standardises by the training rows' statistics and clips outliers. A missing value becomes the mean.

    Args:
        width: The number of values in a frame.
        clip: Standardised values are held within this many deviations of the mean.
        noise: In training, half of the rows get Gaussian noise of up to this many deviations.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, clip: float, noise: float = 0.0) -> None:
        super().__init__()
        self.clip, self.noise = clip, noise
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.zeros(width))  # It is zero until it has been fitted.

    @property
    def fitted(self) -> bool:
        return bool(self.std.any())

    def fit(self, sample: Tensor, chunks: Iterable[Tensor] | None = None, rows: int | None = None) -> int:
        """Take each value's statistics, with the extreme half percent on either side pulled in.

        A standardizer that was fitted before, as in fine-tuning, keeps the statistics that still describe the data,
        since the layers behind it were trained on them.

        Args:
            sample: (frames, width), from which the extremes are found.
            chunks: All frames, as pieces of (frames, width). By default the sample is all of them.
            rows: How many independent rows the frames come from. By default each frame is one.

        Returns:
            The number of values whose statistics were set.
        """
        if not len(sample):
            return 0
        mean, std = (each.to(self.mean) for each in _winsorized_moments(sample, [sample] if chunks is None else chunks))
        is_stale = self._is_stale(mean, std, rows or len(sample))
        self.mean.copy_(mean.where(is_stale, self.mean))
        self.std.copy_(std.where(is_stale, self.std))
        return int(is_stale.sum())

    def _is_stale(self, mean: Tensor, std: Tensor, rows: int) -> Tensor:
        """Return (width,), true where new statistics differ from the stored ones by more than their own error."""
        error = 3 / math.sqrt(rows)
        has_moved = (mean - self.mean).abs() > self.std + error * std
        has_other_scale = (std / self.std).log().abs() > math.log(2) + error
        return (self.std == 0) | (std.isfinite() & (has_moved | has_other_scale))

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.mean).div_(self.std.where(self.std > 0, 1))
        scaled = scaled.nan_to_num_(0, 0, 0).clamp_(-self.clip, self.clip)
        if self.training and self.noise:
            level = (2 * torch.rand(len(values), 1, 1, device=values.device) - 1).clamp(min=0) * self.noise
            scaled = scaled.addcmul_(torch.randn_like(scaled), level)
        return scaled


def _winsorized_moments(sample: Tensor, chunks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the mean and the deviation of each column. That of a constant one is infinite, so it becomes zero."""
    sample = sample.cpu().float()
    is_real = sample.isfinite()
    ordered = sample.where(is_real, torch.nan).sort(0).values.double()
    last = (is_real.sum(0, keepdim=True) - 1).clamp(min=0)
    low, median, high = (ordered.gather(0, place)[0] for place in (last // 200, last // 2, last - last // 200))
    # A value that is seldom anything but constant keeps its exceptions.
    low, high = low.where(low < high, -math.inf), high.where(low < high, math.inf)

    # Sums are taken around the median, so that a small deviation of a large value is not lost to rounding.
    median = median.nan_to_num()
    count, total, squares = torch.zeros(3, len(median), dtype=torch.float64)
    for chunk in chunks:
        is_real = chunk.isfinite().cpu()
        offsets = (chunk.cpu().double().clamp(low, high) - median).where(is_real, 0)
        count, total, squares = count + is_real.sum(0), total + offsets.sum(0), squares + offsets.square().sum(0)
    mean = median + total / count
    std = (squares / count - (total / count).square()).sqrt()
    return mean.nan_to_num(), std.where(std > 1e-6 * mean.abs(), math.inf)
