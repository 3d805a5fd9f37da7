"""Temperature scaling, with a further factor for each modality that a row lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mvfa.tasks.task import ValidationRows

TEMPERATURE_RANGE = (0.05, 20.0)


def tempered(logits: Tensor, present: Mapping[str, Tensor], temperature: Any, factors: Mapping[str, Any]) -> Tensor:
    """Return log-probabilities at a temperature, which each modality that a row lacks multiplies by its factor."""
    logits = logits / temperature
    for name, factor in factors.items():
        logits = logits.where(present[name][:, None], logits / factor)
    return logits.log_softmax(-1)


def fit_temperatures(parts: Sequence[ValidationRows]) -> dict[str, Any]:
    """Find the `temperature` and `missing_factors` under which `tempered` has the least log loss on all the rows.

    Args:
        parts: Their `targets` are distributions over the classes, (rows, classes).
    """
    from scipy.optimize import minimize

    logits = torch.cat([part.outputs["logits"] for part in parts]).double()
    present = {name: torch.cat([part.present[name] for part in parts]) for name in parts[0].present}
    lacking = [name for name, has_it in present.items() if not has_it.all()]
    # One imagined row of unknown class keeps the temperature finite when every validation row is right.
    rows, classes = len(parts[0].targets), logits.shape[1]
    truth = (torch.cat([part.targets for part in parts]).double() * rows + 1 / classes) / (rows + 1)

    @torch.enable_grad()
    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = torch.tensor(values, requires_grad=True)
        temperature, *factors = logarithms.exp()
        log_probs = tempered(logits, present, temperature, dict(zip(lacking, factors, strict=True)))
        # The second term keeps a factor near 1 when only a few rows lack its modality.
        loss = (-(truth * log_probs).sum() + logarithms[1:].square().sum()) / len(logits)
        return loss.item(), torch.autograd.grad(loss, logarithms)[0].numpy()

    bounds = [np.log(TEMPERATURE_RANGE)] * (1 + len(lacking))
    temperature, *factors = np.exp(
        minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    ).tolist()
    return {"temperature": temperature, "missing_factors": dict(zip(lacking, factors, strict=True))}
