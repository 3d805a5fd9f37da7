"""The terms of EMT-DS's losses, each unreduced so that the caller can mask absent modalities and weight rows.

`evidence` has shape (batch, classes) or (batch, modalities, classes) and defines a Dirichlet with α = e + 1 and S = Σα.
`targets` holds each class's share of a row, (batch, classes): one-hot for one label, or else the raters' votes. A
result has the shape of `evidence` without its classes.
"""

import math

import torch
from torch import Tensor

_SERIES_FROM = 20.0


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The loss of a softmax head, whose `logits` have either shape of `evidence`."""
    return -(logits.float().log_softmax(-1) * _broadcast(targets, logits)).sum(-1)


def squared_error_risk(evidence: Tensor, targets: Tensor) -> Tensor:
    """The expected squared error, Σ (y − p)² + p (1 − p) / (S + 1), which EMT-DS trains with."""
    alpha, target = _dirichlet(evidence, targets)
    strength = alpha.sum(-1, keepdim=True)
    p = alpha / strength
    return ((target - p).square() + p * (1 - p) / (strength + 1)).sum(-1)


def digamma_risk(evidence: Tensor, targets: Tensor) -> Tensor:
    """The expected cross-entropy, ψ(S) − Σ y ψ(α), which TMC trains with."""
    alpha, target = _dirichlet(evidence, targets)
    return alpha.sum(-1).digamma() - (target * alpha.digamma()).sum(-1)


def misleading_evidence_kl(evidence: Tensor, targets: Tensor) -> Tensor:
    """The KL divergence from the uniform Dirichlet, after each class's evidence is cut by its share of the row."""
    alpha, target = _dirichlet(evidence, targets)
    alpha = target + (1 - target) * alpha
    strength, classes = alpha.sum(-1), alpha.shape[-1]
    # The textbook form subtracts terms of size S ln S, which leaves only rounding noise at fused evidence in float32.
    return (
        _gamma_entropy(strength)
        - _gamma_entropy(alpha).sum(-1)
        + (classes - 1) * strength.digamma()
        - math.lgamma(classes)
    )


def conflict_hinge(conflict: Tensor, probabilities: Tensor, targets: Tensor, margin: float = 0.5) -> Tensor:
    """max(0, τ − conflict) times the share of the row that the fused `probabilities` get wrong. Shape (batch,)."""
    right = targets.take_along_dim(probabilities.argmax(-1, keepdim=True), dim=-1)[:, 0]
    return (1 - right) * (margin - conflict).relu()


def _dirichlet(evidence: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """α in float32 or wider, and the targets in a shape that broadcasts against it."""
    alpha = evidence.to(torch.promote_types(evidence.dtype, torch.float32)) + 1
    return alpha, _broadcast(targets.to(alpha.dtype), alpha)


def _broadcast(targets: Tensor, values: Tensor) -> Tensor:
    return targets[:, None] if values.ndim == 3 else targets


def _gamma_entropy(shape: Tensor) -> Tensor:
    """The entropy of Gamma(shape, 1): exact for small shapes, and by its asymptotic series (error 1e-7) for large."""
    small, inverse = shape.clamp(max=_SERIES_FROM), 1 / shape
    exact = small + small.lgamma() + (1 - small) * small.digamma()
    series = (1 + (2 * math.pi * shape).log()) / 2 - inverse / 3 - inverse**2 / 12 - inverse**3 / 90
    return exact.where(shape < _SERIES_FROM, series)
