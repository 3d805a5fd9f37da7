"""The valence-arousal prior on the change of emotion between turns, which is what `transition_prior` adds.

A speaker seldom jumps far in valence and arousal from one turn to their next. So each class loses

    strength × Σ_j (p_j − q_j) × distance(j, class)

from its log-probability. p is the model's own prediction for the speaker's previous turn, without this prior, and never
a label. q is each class's share of the training rows. The model knows those shares already, and without q every row
would be drawn once more to the classes in the middle, such as neutral.

This is a reconstruction from the abstract of Marín et al., 2026.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mvfa.models.processing import Example
from mvfa.models.transitions import class_distances
from mvfa.prediction.predictions import Predictions
from mvfa.tasks.task import review_threshold
from mvfa.utterance import Utterance

logger = logging.getLogger(__name__)

Predict = Callable[[Sequence[Example]], Predictions]

STRENGTHS = np.linspace(0, 4, 41).round(1).tolist()


def apply_prior(predictions: Predictions, predict: Predict) -> Predictions:
    """Add the prior to a model's own calibrated predictions, if the model has one.

    Args:
        predict: Runs the model on those previous turns that are not among the predictions.
    """
    calibration = predictions.config.calibration or {}
    strength = calibration.get("transition_strength")
    if not strength or not any(example.previous for example in predictions.examples):
        return predictions
    return _penalised(predictions, strength * _excess_distances(predictions, predict), calibration)


def fit_prior(uncalibrated: Predictions, predict: Predict, calibration: dict[str, Any]) -> dict[str, Any]:
    """Return the `calibration` with the `transition_strength` at which the validation rows have the least log loss.

    Args:
        uncalibrated: The predictions of the validation rows.
        predict: Runs the uncalibrated model.
    """
    own, scored = _concluded(uncalibrated, calibration), uncalibrated.scored
    excess = _excess_distances(own, lambda examples: _concluded(predict(examples), calibration))
    targets = [example.target for example, is_scored in zip(own.examples, scored, strict=True) if is_scored]
    shares = own.task.answer_weights(own.task.collate_targets(targets))

    def outputs(strength: float, name: str) -> Tensor:
        return torch.from_numpy(_penalised(own, strength * excess, calibration).arrays[name][scored])

    strength = min(STRENGTHS, key=lambda each: -float((shares * outputs(each, "logits")).sum()))
    logger.info("The validation rows chose a strength of %g for the transition prior.", strength)
    threshold = review_threshold(outputs(strength, "review_score"))
    return calibration | {"transition_strength": strength, "review_threshold": threshold}


def _excess_distances(predictions: Predictions, predict: Predict) -> np.ndarray:
    """Return (rows, classes), how much farther than usual each class is from the previous turn, or 0 without one."""
    previous = {row: example.previous for row, example in enumerate(predictions.examples) if example.previous}
    known = _deviations_by_row(predictions)
    if missing := [turn for turn in previous.values() if turn.row not in known]:
        known |= _deviations_by_row(predict(missing))
    deviations = np.zeros_like(predictions.arrays["logits"])
    for row, turn in previous.items():
        deviations[row] = known[turn.row]
    return deviations @ class_distances(predictions.config.labels or ())


def _deviations_by_row(predictions: Predictions) -> dict[Utterance, np.ndarray]:
    """Return p − q for each row. It is 0 for one that has no prediction."""
    probabilities = np.exp(predictions.arrays["logits"])
    counts = np.array(predictions.config.label_counts or np.ones(probabilities.shape[1]))
    deviations = np.where(predictions.valid[:, None], probabilities - counts / counts.sum(), 0)
    return {example.row: own for example, own in zip(predictions.examples, deviations, strict=True)}


def _penalised(calibrated: Predictions, penalties: np.ndarray, calibration: dict[str, Any]) -> Predictions:
    arrays = calibrated.arrays | {"logits": calibrated.arrays["logits"] - penalties}
    # The temperatures have been applied already.
    return _concluded(replace(calibrated, arrays=arrays), {"conflict_share": calibration["conflict_share"]})


def _concluded(predictions: Predictions, calibration: dict[str, Any]) -> Predictions:
    """Have the task calibrate the logits, choose the classes and score their doubt anew."""
    estimates = {name: torch.from_numpy(values) for name, values in predictions.arrays.items()}
    present = {
        name: torch.tensor([name in example.modalities for example in predictions.examples])
        for name in calibration.get("missing_factors", ())
    }
    outputs = predictions.task.conclude(estimates, present, calibration)
    return replace(predictions, arrays={name: values.numpy() for name, values in outputs.items()})
