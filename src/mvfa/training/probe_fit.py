"""Fitting a probe to few rows: a ridge regression on each input, and then a few numbers that weigh them.

Each regression is judged by its answers for folds that it has not seen. So an input that tells nothing, or that only
tells who is speaking, gets no weight, and with little evidence the probe stays close to the model that it corrects.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from mvfa.data.splits import NO_FOLD
from mvfa.tasks import Task

# A regression's penalty is one of these, times the number of its features.
PENALTIES = np.array([0.03, 0.1, 0.3, 1.0, 3.0, 10.0])
# These pull the scale towards 1, and each regression's share and each bias towards 0. They count against the log loss
# summed over rows, so they fade as rows are added.
SCALE_PRIOR, SHARE_PRIOR = 10.0, 0.05
# A few rows say less about a class's frequency than the model knows already, unless the class is new to it.
BIAS_PRIOR, NEW_BIAS_PRIOR = 15.0, 1.0


class Correction(NamedTuple):
    """The arguments of `Probe.correct`."""

    scale: float
    bias: np.ndarray
    weights: dict[str, np.ndarray]


def fit_correction(
    log_probs: np.ndarray,
    features: Mapping[str, np.ndarray],
    labels: Tensor,
    folds: np.ndarray,
    is_new: Sequence[bool],
    task: Task,
) -> Correction:
    """Fit a correction of a model's answers to labelled rows.

    Args:
        log_probs: (rows, answers), from the model that is to be corrected.
        features: The probe's inputs by name, each (rows, width) and standardised.
        labels: As `task.collate_targets` gives them.
        folds: (rows,), each row's fold, of two or more. A row with `NO_FOLD` only informs the regressions.
        is_new: For each answer, whether the model was never trained to give it.
    """
    regressed = task.answer_directions(labels).double().numpy()
    regressions = {name: _ridge(values, regressed, folds) for name, values in features.items()}
    usual = np.where(is_new, task.usual_answers(labels).double().numpy(), 0)
    terms = np.stack([log_probs, np.broadcast_to(usual, log_probs.shape), *(each for _, each in regressions.values())])
    is_held = folds != NO_FOLD
    losses = partial(task.answer_loss, labels=labels[is_held])
    bias_priors = np.where(is_new, NEW_BIAS_PRIOR, BIAS_PRIOR)
    (scale, usual_share, *shares), bias = _weigh(terms[:, is_held], losses, bias_priors)
    weights, bias = {}, bias + usual_share * usual
    for (name, (coefficients, _)), share in zip(regressions.items(), shares, strict=True):
        weights[name] = share * coefficients
        bias = bias - weights[name] @ features[name].mean(0)
    return Correction(scale, bias, weights)


def _ridge(features: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress the targets on the features, with the penalty under which the held-out folds are predicted best.

    Returns:
        The coefficients, (answers, width), and each row's estimate from the other folds, (rows, answers). The
        estimates are relative to the mean target.
    """
    width = features.shape[1]
    kernel = features @ features.T / width
    held_out, errors = np.zeros((len(PENALTIES), *targets.shape)), np.zeros(len(PENALTIES))
    for fold in np.unique(folds[folds != NO_FOLD]):
        is_held, is_fitted = folds == fold, folds != fold
        own, across = kernel[is_fitted][:, is_fitted], kernel[is_held][:, is_fitted]
        held_out[:, is_held] = (across - own.mean(0)) @ _dual_coefficients(own, targets[is_fitted])
        errors += np.square(held_out[:, is_held] + targets[is_fitted].mean(0) - targets[is_held]).sum((1, 2))
    best = errors.argmin()
    return _dual_coefficients(kernel, targets)[best].T @ features / width, held_out[best]


def _dual_coefficients(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solve the regression with an intercept for all penalties at once. Returns (penalties, rows, answers)."""
    centered = kernel - kernel.mean(0) - kernel.mean(1, keepdims=True) + kernel.mean()
    eigenvalues, eigenvectors = np.linalg.eigh(centered)
    rotated = eigenvectors.T @ (targets - targets.mean(0))
    return eigenvectors @ (rotated / (eigenvalues + PENALTIES[:, None])[..., None])


def _weigh(
    terms: np.ndarray, losses: Callable[[Tensor], Tensor], bias_priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the weights of `terms`, (terms, rows, answers), and a bias, whose sum as logits has the least log loss."""
    count, _, answers = terms.shape
    start = np.eye(count + answers)[0]
    priors = np.array([SCALE_PRIOR, *[SHARE_PRIOR] * (count - 1)])

    @torch.enable_grad()
    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = values[:count], values[count:]
        logits = torch.tensor(np.tensordot(weights, terms, 1) + bias, dtype=torch.float64, requires_grad=True)
        log_loss = losses(logits.log_softmax(-1)).sum()
        errors, moved = torch.autograd.grad(log_loss, logits)[0].numpy(), weights - start[:count]
        # A bias's pull levels off, since a new answer or unfamiliar input may need a large one.
        size = np.hypot(1, bias)
        loss = log_loss.item() + priors @ moved**2 / 2 + bias_priors @ size
        gradients = np.tensordot(terms, errors, 2) + priors * moved, errors.sum(0) + bias_priors * bias / size
        return loss, np.concatenate(gradients)

    bounds = [(0, None)] * count + [(None, None)] * answers
    values = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    return values[:count], values[count:]
