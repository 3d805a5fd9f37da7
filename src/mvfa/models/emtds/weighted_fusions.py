"""Two fusions that learn how much each modality counts in a row. Both are reconstructed from their papers' abstracts.

Each takes `features`, (rows, modalities, width); `present`, (rows, modalities); and `targets`, each class's share of a
row, (rows, classes), or `None`. It returns a loss or `None`, and estimates that hold each modality's `<name>_weight`.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvfa.models.emtds.heads import EMTDSHead, by_modality
from mvfa.models.emtds.losses import cross_entropy
from mvfa.models.layers import ByStream
from mvfa.tasks import Estimates

# A class's centre is a running mean, in which the weight of earlier rows shrinks by this factor at each step.
CENTRE_DECAY = 0.95
EPSILON = 1e-6


class ClassWiseFusion(nn.Module):
    """Class-wise adaptive fusion (Marín et al., 2026): each class weights the modalities' logits in its own way.

    The weights that it reports are those of the likeliest class.
    """

    def __init__(self, names: Sequence[str], width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.names = names
        self.heads = ByStream({name: EMTDSHead(width, classes, dropout) for name in names})
        self.gates = ByStream({name: EMTDSHead(width, classes, dropout) for name in names})

    def forward(self, features: Tensor, present: Tensor, targets: Tensor | None) -> tuple[Tensor | None, Estimates]:
        own = by_modality(self.heads, features)
        weights = _softmax_over_present(by_modality(self.gates, features), present)
        logits, loss = (weights * own).sum(1), None
        if targets is not None:
            loss = (cross_entropy(logits, targets) + (cross_entropy(own, targets) * present).sum(1)).mean()
        of_likeliest_class = weights.take_along_dim(logits.argmax(-1)[:, None, None], dim=-1)
        return loss, {"logits": logits, **_named(self.names, of_likeliest_class)}


class VarianceFusion(nn.Module):
    """EmoEUS (Huang et al., 2026): each modality is a Gaussian, and counts by the inverse of its learned variance.

    In training, the variance also learns the squared distance from the centre of the row's class in that modality.
    """

    def __init__(self, names: Sequence[str], width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.names = names
        self.log_variances = ByStream(
            {name: nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)) for name in names}
        )
        self.head = EMTDSHead(width, classes, dropout)
        self.sums = nn.Buffer(torch.zeros(len(names), classes, width))
        self.counts = nn.Buffer(torch.zeros(len(names), classes, 1))

    @property
    def centres(self) -> Tensor:
        """(modalities, classes, width), the mean vector of each class's recent training rows."""
        return self.sums / self.counts.clamp(min=EPSILON)

    def forward(self, features: Tensor, present: Tensor, targets: Tensor | None) -> tuple[Tensor | None, Estimates]:
        # Vectors of one length make the modalities' distances, and so their variances, comparable.
        means = F.layer_norm(features.float(), features.shape[-1:])
        log_variances = by_modality(self.log_variances, means).float()
        weights = _softmax_over_present(-log_variances, present)
        logits, loss = self.head((weights * means).sum(1)), None
        if targets is not None:
            loss = cross_entropy(logits, targets).mean()
            if self.training:
                mismatch = log_variances[..., 0] - (self._distances(means, present, targets) + EPSILON).log()
                loss = loss + (mismatch.square() * present).sum(1).mean()
        return loss, {"logits": logits, **_named(self.names, weights)}

    @torch.no_grad()
    def _distances(self, means: Tensor, present: Tensor, targets: Tensor) -> Tensor:
        """Add a batch to the centres, and return its mean squared distances from them, (rows, modalities)."""
        shares = targets[:, None] * present[..., None]  # (rows, modalities, classes)
        self.sums.mul_(CENTRE_DECAY).add_((shares[..., None] * means[:, :, None]).sum(0))
        self.counts.mul_(CENTRE_DECAY).add_(shares.sum(0)[..., None])
        return ((means[:, :, None] - self.centres).square().mean(-1) * shares).sum(-1)


WEIGHTED_FUSIONS = {"class_wise": ClassWiseFusion, "emoeus": VarianceFusion}


def _softmax_over_present(scores: Tensor, present: Tensor) -> Tensor:
    """Return the softmax of (rows, modalities, n) over the modalities that each row has."""
    return scores.float().where(present[..., None], torch.finfo(torch.float32).min).softmax(1)


def _named(names: Sequence[str], weights: Tensor) -> Estimates:
    return {f"{name}_weight": weights[:, index, 0] for index, name in enumerate(names)}
