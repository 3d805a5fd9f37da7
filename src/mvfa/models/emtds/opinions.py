"""Subjective opinions from evidence, the conflict between them, and the rules that fuse them.

Throughout, `evidence` is non-negative with shape (batch, modalities, classes), and `present` is a boolean mask of shape
(batch, modalities). The evidence of an absent modality is never read, and a row with no modality fuses to the vacuous
opinion. Results are in float32 or wider, whatever the precision of the evidence.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_EPSILON = 1e-12  # Gradients divide by its square, which float32 still holds.


class Opinion(NamedTuple):
    """Belief masses b of shape (..., classes) and an uncertainty mass u of shape (...), which together sum to one."""

    belief: Tensor
    uncertainty: Tensor

    @property
    def probabilities(self) -> Tensor:
        """p = b + u / K, the mean of the opinion's Dirichlet distribution."""
        return self.belief + self.uncertainty[..., None] / self.belief.shape[-1]

    @property
    def evidence(self) -> Tensor:
        """e = K b / u, for the losses. It stays finite for an opinion that has no uncertainty."""
        return self.belief.shape[-1] * self.belief / self.uncertainty[..., None].clamp(min=_EPSILON)


def form_opinions(evidence: Tensor, present: Tensor) -> Opinion:
    """Each modality's own opinion: b = e / S and u = K / S with S = K + Σe. An absent one is vacuous (u = 1)."""
    evidence = _present_evidence(evidence, present)
    strength = evidence.sum(-1) + evidence.shape[-1]
    return Opinion(evidence / strength[..., None], evidence.shape[-1] / strength)


def mean_conflict(evidence: Tensor, present: Tensor) -> Tensor:
    """The mass that two modalities put on different classes, averaged over the present pairs. Shape (batch,).

    It is zero for a row with fewer than two modalities.
    """
    belief = form_opinions(evidence, present).belief
    elsewhere = belief.sum(-1, keepdim=True) - belief
    pairwise = (belief[:, :, None] * elsewhere[:, None]).sum(-1)  # (batch, modalities, modalities)
    count = present.sum(-1)
    return pairwise.triu(1).sum((1, 2)) / (count * (count - 1) // 2).clamp(min=1)


def dempster(evidence: Tensor, present: Tensor) -> Opinion:
    """Dempster's rule in its closed form, 1 + e / K = Π (1 + eᵐ / K), which never divides by one minus the conflict.

    The fused uncertainty falls even when the modalities disagree, so read disagreement from `mean_conflict`.
    """
    return _from_log_support((_present_evidence(evidence, present) / evidence.shape[-1]).log1p().sum(1))


def yager(evidence: Tensor, present: Tensor) -> Opinion:
    """Yager's rule, in its order-free form: all conflicting mass becomes uncertainty."""
    belief, uncertainty = form_opinions(evidence, present)
    agreed = (belief + uncertainty[..., None]).prod(1) - uncertainty[..., None].prod(1)
    return Opinion(agreed, (1 - agreed.sum(-1)).clamp(min=0))


def murphy(evidence: Tensor, present: Tensor) -> Opinion:
    """Murphy's rule: Dempster's rule over one copy of the mean opinion for each present modality."""
    belief, uncertainty = _average(form_opinions(evidence, present), present)
    return _from_log_support(present.sum(-1, keepdim=True) * (belief / uncertainty[:, None]).log1p())


def pcr5(evidence: Tensor, present: Tensor) -> Opinion:
    """Proportional conflict redistribution: each clash returns to its two classes in proportion to their masses.

    The rule is not associative. Modalities are folded in from first to last.
    """
    beliefs, uncertainties = form_opinions(evidence, present)
    different = 1 - torch.eye(beliefs.shape[-1], device=beliefs.device)
    belief, uncertainty = beliefs[:, 0], uncertainties[:, 0]
    for b, u in zip(beliefs.unbind(1)[1:], uncertainties.unbind(1)[1:], strict=True):
        left, right = belief[:, :, None], b[:, None, :]
        share = different * left * right / (left + right).clamp(min=_EPSILON)  # (batch, classes, classes)
        agreed = belief * b + belief * u[:, None] + b * uncertainty[:, None]
        belief, uncertainty = agreed + belief * share.sum(2) + b * share.sum(1), uncertainty * u
    return Opinion(belief, uncertainty)


def uncertainty_weighted(evidence: Tensor, present: Tensor) -> Opinion:
    """The mean opinion, with weights proportional to 1 − u."""
    opinions = form_opinions(evidence, present)
    return _average(opinions, opinions.belief.sum(-1))


def reliability_gated(evidence: Tensor, present: Tensor, gate_logits: Tensor) -> Opinion:
    """The mean opinion, weighted by the softmax of `gate_logits` (batch, modalities) over the present modalities."""
    opinions = form_opinions(evidence, present)
    logits = gate_logits.to(opinions.belief.dtype)
    return _average(opinions, logits.where(present, torch.finfo(logits.dtype).min).softmax(-1))


def softmax_dempster(evidence: Tensor, present: Tensor) -> Opinion:
    """Dempster's rule over each modality's softmax, which has no uncertainty: their normalised product.

    The softmax is over the logits z for which evidence = softplus(z).
    """
    evidence = _present_evidence(evidence, present).clamp(min=_EPSILON)
    logits = (evidence + (-(-evidence).expm1()).log()) * present[..., None]
    informed = present.any(-1).to(logits.dtype)
    return Opinion(logits.sum(1).softmax(-1) * informed[:, None], 1 - informed)


# Each is called as `rule(evidence, present)`; "reliability_gated" also needs `gate_logits`.
FUSION_RULES: dict[str, Callable[..., Opinion]] = {
    rule.__name__: rule
    for rule in (dempster, yager, murphy, pcr5, uncertainty_weighted, reliability_gated, softmax_dempster)
}


def _present_evidence(evidence: Tensor, present: Tensor) -> Tensor:
    return evidence.to(torch.promote_types(evidence.dtype, torch.float32)).where(present[..., None], 0)


def _from_log_support(log_support: Tensor) -> Opinion:
    """The opinion with log(1 + b / u) = `log_support`. Masses are scaled by the largest support so none overflows."""
    peak = log_support.detach().amax(-1, keepdim=True)
    belief, uncertainty = (log_support - peak).exp() * -(-log_support).expm1(), (-peak[:, 0]).exp()
    total = belief.sum(-1) + uncertainty
    return Opinion(belief / total[:, None], uncertainty / total)


def _average(opinions: Opinion, weights: Tensor) -> Opinion:
    # Weights vanish only where every opinion is vacuous, and there any weights give the same mean.
    weights = weights.to(opinions.belief.dtype)
    weights = weights.where(weights.sum(-1, keepdim=True) > _EPSILON, 1)
    weights = weights / weights.sum(-1, keepdim=True)
    return Opinion((weights[..., None] * opinions.belief).sum(1), (weights * opinions.uncertainty).sum(1))
