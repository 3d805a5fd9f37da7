"""The terms of the evidential loss, each unreduced so that the caller can mask absent modalities and weight rows.

`evidence` has shape (batch, classes) or (batch, modalities, classes) and defines a Dirichlet with α = e + 1 and S = Σα.
`labels` holds class indices, shape (batch,). A result has the shape of `evidence` without its classes.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_SERIES_FROM = 20.0


def squared_error_risk(evidence: Tensor, labels: Tensor) -> Tensor:
    """The expected squared error, Σ (y − p)² + p (1 − p) / (S + 1), which EMT-DS trains with."""
    alpha, target = _dirichlet(evidence, labels)
    strength = alpha.sum(-1, keepdim=True)
    p = alpha / strength
    return ((target - p).square() + p * (1 - p) / (strength + 1)).sum(-1)


def digamma_risk(evidence: Tensor, labels: Tensor) -> Tensor:
    """The expected cross-entropy, ψ(S) − ψ(α of the true class), which TMC trains with."""
    alpha, target = _dirichlet(evidence, labels)
    return alpha.sum(-1).digamma() - (alpha * target).sum(-1).digamma()


def misleading_evidence_kl(evidence: Tensor, labels: Tensor) -> Tensor:
    """The KL divergence from the uniform Dirichlet, after the true class's evidence is removed."""
    alpha, target = _dirichlet(evidence, labels)
    alpha = target + (1 - target) * alpha
    strength, classes = alpha.sum(-1), alpha.shape[-1]
    # The textbook form subtracts terms of size S ln S, which leaves only rounding noise at fused evidence in float32.
    return (
        _gamma_entropy(strength)
        - _gamma_entropy(alpha).sum(-1)
        + (classes - 1) * strength.digamma()
        - math.lgamma(classes)
    )


def conflict_hinge(conflict: Tensor, probabilities: Tensor, labels: Tensor, margin: float = 0.5) -> Tensor:
    """max(0, τ − conflict) on the rows that the fused `probabilities` get wrong, and zero elsewhere. Shape (batch,)."""
    return (probabilities.argmax(-1) != labels) * (margin - conflict).relu()


def _dirichlet(evidence: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """α in float32 or wider, and one-hot labels that broadcast against it."""
    alpha = evidence.to(torch.promote_types(evidence.dtype, torch.float32)) + 1
    target = F.one_hot(labels, alpha.shape[-1]).to(alpha.dtype)
    return alpha, target[:, None] if alpha.ndim == 3 else target


def _gamma_entropy(shape: Tensor) -> Tensor:
    """The entropy of Gamma(shape, 1): exact for small shapes, and by its asymptotic series (error 1e-7) for large."""
    small, inverse = shape.clamp(max=_SERIES_FROM), 1 / shape
    exact = small + small.lgamma() + (1 - small) * small.digamma()
    series = (1 + (2 * math.pi * shape).log()) / 2 - inverse / 3 - inverse**2 / 12 - inverse**3 / 90
    return exact.where(shape < _SERIES_FROM, series)
