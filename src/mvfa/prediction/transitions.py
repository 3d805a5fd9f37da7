"""The valence-arousal prior on the change of emotion between turns, which is what `transition_prior` adds.

A speaker seldom jumps far in valence and arousal from one turn to their next. So each class loses

    strength × Σ_j p(j in the speaker's previous turn) × distance(j, class)

from its log-probability. p is the model's own prediction for that turn, without this prior, and never a label. This
is a reconstruction from the abstract of Marín et al., 2026.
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
    return _penalised(predictions, strength * _expected_distances(predictions, predict), calibration)


def fit_prior(uncalibrated: Predictions, predict: Predict, calibration: dict[str, Any]) -> dict[str, Any]:
    """Return the `calibration` with the `transition_strength` at which the validation rows have the least log loss.

    Args:
        uncalibrated: The predictions of the validation rows.
        predict: Runs the uncalibrated model.
    """
    own, scored = _concluded(uncalibrated, calibration), uncalibrated.scored
    expected = _expected_distances(own, lambda examples: _concluded(predict(examples), calibration))
    targets = [example.target for example, is_scored in zip(own.examples, scored, strict=True) if is_scored]
    shares = own.task.answer_weights(own.task.collate_targets(targets))

    def outputs(strength: float, name: str) -> Tensor:
        return torch.from_numpy(_penalised(own, strength * expected, calibration).arrays[name][scored])

    strength = min(STRENGTHS, key=lambda each: -float((shares * outputs(each, "logits")).sum()))
    logger.info("The validation rows chose a strength of %g for the transition prior.", strength)
    threshold = review_threshold(outputs(strength, "review_score"))
    return calibration | {"transition_strength": strength, "review_threshold": threshold}


def _expected_distances(predictions: Predictions, predict: Predict) -> np.ndarray:
    """Return (rows, classes), each class's expected distance from the previous turn's. It is 0 without such a turn."""
    previous = {row: example.previous for row, example in enumerate(predictions.examples) if example.previous}
    known = _probabilities_by_row(predictions)
    if missing := [turn for turn in previous.values() if turn.row not in known]:
        known |= _probabilities_by_row(predict(missing))
    probabilities = np.zeros_like(predictions.arrays["logits"])
    for row, turn in previous.items():
        probabilities[row] = known[turn.row]
    return probabilities @ class_distances(predictions.config.labels or ())


def _probabilities_by_row(predictions: Predictions) -> dict[Utterance, np.ndarray]:
    probabilities = np.where(predictions.valid[:, None], np.exp(predictions.arrays["logits"]), 0)
    return {example.row: own for example, own in zip(predictions.examples, probabilities, strict=True)}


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
