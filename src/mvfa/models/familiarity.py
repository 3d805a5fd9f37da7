"""Telling input that is unlike a model's training data: other units, another kind of signal, or another script.

A model answers such input as confidently as any other, so its own probabilities cannot tell.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import torch
from torch import Tensor, nn

from mvfa.models.layers import Frames

UNFAMILIAR = "unlike the training data"

_COMPONENTS = 32
_MIN_ROWS = 10
# A limit lies this many times as far out as all but the farthest hundredth of rows that the fit did not see.
_MARGIN = 1.5
_MIN_VARIANCE = 0.05
# A value's usual sizes are taken to reach at least this far from their median, as a logarithm.
_MIN_REACH = math.log(1.5)
_RARE_SCRIPT_SHARE = 0.005


class StreamFamiliarity(nn.Module):
    """Knows what one stream looked like in training, by three distances of a row from the training rows.

    1. The Mahalanobis distance of the row's mean frame, which finds other kinds of signal.
    2. The mean shift in the logarithm of its values' sizes, which finds a whole stream in other units.
    3. The farthest that one value's size lies outside its usual range, which finds a single column in other units.

    Attributes:
        center, scale: (width,), which standardise the mean frame.
        components: (components, width), the principal axes of the standardised mean frames.
        variances: The variance along each of those axes, and lastly along any other.
        magnitudes: (3, width), the lowest, median and highest logarithm of each value's size.
        limits: (3,), the distances beyond which a row is unfamiliar. They are infinite until `fit` sets them.
    """

    center: Tensor
    scale: Tensor
    components: Tensor
    variances: Tensor
    magnitudes: Tensor
    limits: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        components = min(width, _COMPONENTS)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("components", torch.zeros(components, width))
        self.register_buffer("variances", torch.ones(components + 1))
        self.register_buffer("magnitudes", torch.full((3, width), math.nan))
        self.register_buffer("limits", torch.full((3,), math.inf))

    def forward(self, frames: Frames) -> Tensor:
        """Return (rows,), true where a row has the stream and it is unfamiliar. `frames` are not standardised."""
        return (self._distances(summarize_rows(frames)) > self.limits).any(1) & frames.present

    def fit(self, training: Tensor, validation: Tensor, groups: int = 0) -> None:
        """Learn what the stream looks like, and set the limits on rows that the fit leaves out.

        Args:
            training: The `summarize_rows` of training rows.
            validation: Those of validation rows, if there are any.
            groups: How many people or recordings the training rows come from, or 0 if that is not known.
        """
        if len(training) < _MIN_ROWS:
            return
        is_left_out = torch.arange(len(training)) % 5 == 0
        means, magnitudes = training[~is_left_out].unbind(1)
        self._fit_mean_frames(means)
        self.magnitudes.copy_(magnitudes.nanquantile(torch.tensor([0.002, 0.5, 0.998]), dim=0))

        unseen = torch.cat([training[is_left_out], validation]).to(self.limits.device)
        # The farthest of a few rows says little about the next one, so their margin is wider.
        limits = self._distances(unseen).quantile(0.99, dim=0) * _MARGIN * (1 + 5 / len(unseen))
        if groups:
            # A few people say little about the next one's level, unless the distance averages over many values.
            limits[0] *= 1 + 10 / (groups * math.sqrt(len(self.center)))
        self.limits.copy_(limits.maximum(limits.new_tensor([_MARGIN, _MIN_REACH, _MARGIN])))

    def _fit_mean_frames(self, means: Tensor) -> None:
        from sklearn.utils.extmath import randomized_svd

        low, center, high = means.nanquantile(torch.tensor([0.01, 0.5, 0.99]), dim=0)
        offsets = means.clamp(low, high) - center
        scale = offsets.square().nanmean(0).sqrt()
        scale = scale.where(high > low, math.inf)  # A value that hardly ever varied is left to the third distance.
        scaled = (offsets / scale).nan_to_num(0, 0, 0)

        count = min(len(self.components), len(scaled) // 4)
        _, singular_values, axes = randomized_svd(scaled.numpy(), count, random_state=0)
        explained = torch.from_numpy(singular_values).square() / len(scaled)
        remaining = (scaled.square().mean(0).sum() - explained.sum()) / max(scaled.shape[1] - count, 1)
        self.center.copy_(center.nan_to_num())
        self.scale.copy_(scale)
        self.components.zero_()[:count] = torch.from_numpy(axes.copy()).to(self.components)
        self.variances.fill_(remaining.item())[:count] = explained.to(self.variances)
        self.variances.clamp_(min=_MIN_VARIANCE)

    def _distances(self, summaries: Tensor) -> Tensor:
        means, magnitudes = summaries.unbind(1)
        scaled = ((means - self.center) / self.scale).nan_to_num(0).clamp(-1e6, 1e6)
        along = scaled @ self.components.T
        across = scaled - along @ self.components
        squared = (along.square() / self.variances[:-1]).sum(1) + across.square().sum(1) / self.variances[-1]
        mahalanobis = (squared / scaled.shape[1]).sqrt()

        low, median, high = self.magnitudes
        shifts = magnitudes - median
        reach = (high - median).where(shifts > 0, median - low).clamp(min=_MIN_REACH)
        farthest = (shifts.abs() / reach).nan_to_num(0).amax(1)
        return torch.stack([mahalanobis, shifts.nanmean(1).abs().nan_to_num(0), farthest], dim=1)


def summarize_rows(frames: Frames) -> Tensor:
    """Return (rows, 2, width): each value's mean over a row's frames, and the logarithm of its mean size there.

    Both are NaN where a row lacks the value. The second is NaN for zero too, which is zero in any unit.
    """
    is_real = frames.values.isfinite() & frames.mask[..., None]
    values = frames.values.where(is_real, 0)
    sizes = values.abs().sum(1) / (values != 0).sum(1)
    return torch.stack([values.sum(1) / is_real.sum(1), sizes.log()], dim=1)


def common_scripts(texts: Sequence[str]) -> list[str]:
    """Return the writing systems that occur in more than a few of the texts, such as `LATIN` and `CJK`."""
    counts = Counter(script for text in texts for script in set(_scripts(set(text))))
    enough = _RARE_SCRIPT_SHARE * sum(map(bool, texts))
    return sorted(script for script, count in counts.items() if count > enough)


def is_in_another_script(text: str, known: Sequence[str]) -> bool:
    """Whether at least half of a text's letters belong to none of the known writing systems."""
    if text.isascii() and "LATIN" in known:
        return False
    scripts = _scripts(text)
    return bool(scripts) and 2 * sum(script not in known for script in scripts) >= len(scripts)


def _scripts(characters: Iterable[str]) -> list[str]:
    return [_script_of(character) for character in characters if character.isalpha()]


@cache
def _script_of(letter: str) -> str:
    """Unicode's name for a letter starts with its script. Full-width and styled letters count as the plain ones."""
    plain = unicodedata.normalize("NFKC", letter)[0]
    return unicodedata.name(plain, "UNKNOWN").replace("-", " ").split()[0]
