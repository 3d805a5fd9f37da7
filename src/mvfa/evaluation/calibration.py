"""Fitting a model's calibration on validation rows."""

import numpy as np

from mvfa.evaluation.predictions import Predictions
from mvfa.evaluation.reliability import aurc
from mvfa.models.calibration import Calibration

MIN_ROWS = 50
COVERAGE = 0.9
TEMPERATURES = np.geomspace(0.05, 20, 241)


def fit_calibration(predictions: Predictions) -> Calibration | None:
    """Fit on an uncalibrated model's predictions. With too few rows there is no calibration."""
    scored = predictions.scored
    if scored.sum() < MIN_ROWS:
        return None
    arrays = {name: values[scored].astype(float) for name, values in predictions.arrays.items()}
    targets = predictions.targets[scored]
    if predictions.config.task == "scores":  # split conformal prediction
        errors = np.sort(np.abs(arrays["predictions"] - targets) / arrays["spread"])
        interval = float(errors[int(np.ceil((len(errors) + 1) * COVERAGE)) - 1])
        return Calibration(review_threshold=_threshold(arrays["spread"]), interval=interval, coverage=COVERAGE)

    logits = arrays["logits"]
    rows, classes = logits.shape
    # One imagined row of unknown class keeps the temperature finite when every validation row is right.
    truth = (np.eye(classes)[targets.astype(int)] * rows + 1 / classes) / (rows + 1)
    temperature = min(TEMPERATURES, key=lambda each: -(truth * _log_softmax(logits / each)).sum())
    log_probs = _log_softmax(logits / temperature)
    entropy = -(np.exp(log_probs) * log_probs).sum(1) / np.log(classes)
    conflict, correct = arrays.get("conflict", entropy), arrays["predictions"] == targets
    weight = min(
        (0.0, 0.25, 0.5, 0.75, 1.0),
        key=lambda weight: aurc(correct=correct, review_scores=entropy + weight * (conflict - entropy)),
    )
    return Calibration(float(temperature), weight, _threshold(entropy + weight * (conflict - entropy)))


def _threshold(review_scores: np.ndarray) -> float:
    return float(np.quantile(review_scores, 0.8))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
