"""Fitting a model's calibration on validation rows."""

from collections.abc import Callable, Sequence

import numpy as np

from mvfa.evaluation.reliability import aurc
from mvfa.models.calibration import Calibration
from mvfa.models.processing import Example
from mvfa.prediction.predictions import Predictions

MIN_ROWS = 50
MISSING_ROWS = 500  # on which each modality is hidden
COVERAGE = 0.9
TEMPERATURES = np.geomspace(0.05, 20, 241)


def fit_calibration(predict: Callable[[list[Example]], Predictions], examples: Sequence[Example]) -> Calibration | None:
    """Fit on labelled rows, which `predict` gives to an uncalibrated model. With too few there is no calibration."""
    predictions = predict(list(examples))
    scored = predictions.scored
    if scored.sum() < MIN_ROWS:
        return None
    arrays = {name: values[scored].astype(float) for name, values in predictions.arrays.items()}
    targets = predictions.targets[scored]
    if predictions.config.task == "scores":  # split conformal prediction
        errors = np.sort(np.abs(arrays["predictions"] - targets) / arrays["spread"])
        interval = float(errors[int(np.ceil((len(errors) + 1) * COVERAGE)) - 1])
        return Calibration(review_threshold=_threshold(arrays["spread"]), interval=interval, coverage=COVERAGE)

    temperature, factors = _temperature(predictions), {}
    for name in predictions.config.modalities or ():
        rows = [example.without([name]) for example in examples if {name} < set(example.modalities)]
        if len(rows) >= MIN_ROWS:
            factors[name] = _temperature(predict(rows[:: -(-len(rows) // MISSING_ROWS)])) / temperature

    log_probs = _log_softmax(arrays["logits"] / temperature)
    entropy = -(np.exp(log_probs) * log_probs).sum(1) / np.log(log_probs.shape[1])
    conflict, correct = arrays.get("conflict", entropy), arrays["predictions"] == targets
    mixes = {weight: entropy + weight * (conflict - entropy) for weight in (0.0, 0.25, 0.5, 0.75, 1.0)}
    weight = min(mixes, key=lambda weight: aurc(correct=correct, review_scores=mixes[weight]))
    return Calibration(temperature, weight, _threshold(mixes[weight]), missing_factors=factors)


def _temperature(predictions: Predictions) -> float:
    scored = predictions.scored
    logits = predictions.arrays["logits"][scored].astype(float)
    rows, classes = logits.shape
    # One imagined row of unknown class keeps the temperature finite when every validation row is right.
    truth = (np.eye(classes)[predictions.targets[scored].astype(int)] * rows + 1 / classes) / (rows + 1)
    return float(min(TEMPERATURES, key=lambda each: -(truth * _log_softmax(logits / each)).sum()))


def _threshold(review_scores: np.ndarray) -> float:
    return float(np.quantile(review_scores, 0.8))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
