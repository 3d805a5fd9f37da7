"""Calibrating labels that apply independently, and choosing the probability from which each one applies."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mvfa.tasks.task import ValidationRows

# For calibrated probabilities, the threshold with the best F1 is half of that F1 (Lipton et al. 2014). Without
# validation rows, a label is taken to reach this one.
USUAL_F1 = 0.5
DEFAULT_THRESHOLD = USUAL_F1 / 2
# A label's best F1 is drawn towards the usual one, which counts for this many of the rows that have the label.
IMAGINED_ROWS = 5
SLOPE_RANGE = (0.05, 20.0)
# These pull a label's own slope and bias towards those of all labels, and a missing modality's effect towards none.
# They count against the log loss summed over rows, so they fade as rows are added.
SLOPE_PRIOR, PRIOR = 8.0, 1.0


def calibrated(log_odds: Tensor, present: Mapping[str, Tensor], calibration: Mapping[str, Any]) -> Tensor:
    """Return `slopes × log_odds + biases`, (rows, labels). A modality that a row lacks scales and shifts them."""
    if not calibration:
        return log_odds
    slopes, biases = (torch.as_tensor(calibration[name]).to(log_odds) for name in ("slopes", "biases"))
    log_odds = slopes * log_odds + biases
    for name, (factor, shift) in calibration["missing"].items():
        log_odds = log_odds.where(present[name][:, None], factor * log_odds + shift)
    return log_odds


def fit_odds(parts: Sequence[ValidationRows]) -> dict[str, Any]:
    """Find the `slopes`, `biases` and `missing` under which `calibrated` has the least log loss on all the rows.

    Args:
        parts: Their outputs hold `log_odds`, and their `targets` are 1 where a label applies. Both are (rows, labels).
    """
    from scipy.optimize import minimize

    log_odds = torch.cat([part.outputs["log_odds"] for part in parts]).double()
    present = {name: torch.cat([part.present[name] for part in parts]) for name in parts[0].present}
    lacking = [name for name, has_it in present.items() if not has_it.all()]
    # One imagined row, whose labels are as likely as any, keeps the slope finite when every decision is right.
    rows, targets = len(parts[0].targets), torch.cat([part.targets for part in parts]).double()
    truth = (targets * rows + targets.mean()) / (rows + 1)
    labels, means = targets.shape[1], log_odds.mean(0)
    sizes = [1, 1, labels, labels, len(lacking), len(lacking)]
    priors = torch.tensor([0, 0, SLOPE_PRIOR, PRIOR, PRIOR, PRIOR]).repeat_interleave(torch.tensor(sizes))

    def as_calibration(values: Tensor) -> dict[str, Any]:
        log_slope, bias, own_log_slopes, own_biases, log_factors, shifts = values.split(sizes)
        slopes = (log_slope + own_log_slopes).exp()
        # A label's own slope turns its log-odds about their mean, and so leaves it about as frequent as it was.
        biases = bias + own_biases + (log_slope.exp() - slopes) * means
        missing = dict(zip(lacking, torch.stack([log_factors.exp(), shifts], dim=1), strict=True))
        return {"slopes": slopes, "biases": biases, "missing": missing}

    @torch.enable_grad()
    def loss_and_gradient(array: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.tensor(array, requires_grad=True)
        fitted = calibrated(log_odds, present, as_calibration(values))
        loss = F.binary_cross_entropy_with_logits(fitted, truth, reduction="sum") + (priors * values.square()).sum()
        return loss.item(), torch.autograd.grad(loss, values)[0].numpy()

    bounds = [np.log(SLOPE_RANGE), *[(None, None)] * (len(priors) - 1)]
    best = as_calibration(torch.tensor(minimize(loss_and_gradient, np.zeros(len(priors)), jac=True, bounds=bounds).x))
    missing = {name: pair.tolist() for name, pair in best["missing"].items()}
    return {"slopes": best["slopes"].tolist(), "biases": best["biases"].tolist(), "missing": missing}


def choose_thresholds(probabilities: Tensor, targets: Tensor) -> list[float]:
    """Return for each label half of the best F1 that any threshold gives it on these rows.

    That F1 varies far less from one sample to the next than the threshold at which it was found.

    Args:
        probabilities: (rows, labels), calibrated.
        targets: (rows, labels), 1 where a label applies.
    """
    hits = targets.gather(0, probabilities.argsort(dim=0, descending=True, stable=True)).cumsum(0)
    given, true = torch.arange(1, len(targets) + 1)[:, None], targets.sum(0)
    best_f1 = (2 * hits / (given + true)).amax(0)
    return (torch.lerp(best_f1, torch.tensor(USUAL_F1), IMAGINED_ROWS / (IMAGINED_ROWS + true)) / 2).tolist()
