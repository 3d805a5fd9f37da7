"""The valence-arousal prior on the change of emotion between turns, which is what `transition_prior` adds.

A speaker seldom jumps far in valence and arousal from one turn to their next. So each class loses

    strength × Σ_j p(j in the speaker's previous turn) × distance(j, class)

from its log-probability. p is the model's own prediction for that turn, without this prior, and never a label. This
is a reconstruction from the abstract of Marín et al., 2026.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mvfa.models.dialogues import dialogues_of
from mvfa.prediction.label_names import meaning
from mvfa.tasks import Classes
from mvfa.tasks.task import review_threshold
from mvfa.utterance import Utterance

if TYPE_CHECKING:
    from mvfa.models.configuration import AffectConfig
    from mvfa.models.processing import Example
    from mvfa.prediction.predictions import Predictions

logger = logging.getLogger(__name__)

Predict = Callable[[Sequence["Example"]], "Predictions"]

# Valence and arousal from -1 to 1. These are our own rough readings of Russell's circumplex, and not measurements.
PLACES = {
    "anger": (-0.6, 0.8),
    "bored": (-0.4, -0.7),
    "calm": (0.5, -0.7),
    "contempt": (-0.6, 0.2),
    "disgust": (-0.7, 0.4),
    "excited": (0.7, 0.8),
    "fear": (-0.7, 0.7),
    "frustrated": (-0.6, 0.4),
    "joy": (0.8, 0.5),
    "negative": (-0.7, 0.0),
    "neutral": (0.0, 0.0),
    "positive": (0.7, 0.0),
    "sadness": (-0.7, -0.4),
    "surprise": (0.2, 0.8),
}
STRENGTHS = np.linspace(0, 4, 41).round(1).tolist()


def check_prior(config: "AffectConfig", rows: Sequence[Utterance]) -> None:
    """Refuse a prior that could do nothing for a model with this config and these training rows."""
    if config.task != Classes.name or getattr(config, "decoding", None) == "greedy":
        raise ValueError("transition_prior is for a model of classes that does not decode greedily. Leave it out.")
    if unknown := [label for label in config.labels or () if meaning(label) not in PLACES]:
        raise ValueError(
            f"transition_prior knows no valence and arousal for {', '.join(map(repr, unknown[:10]))}. It knows "
            f"{', '.join(PLACES)}. Rename the classes with --label_map, or give --no_transition_prior."
        )
    if all(len({rows[index].speaker for index in turns}) == len(turns) for turns in dialogues_of(rows)):
        raise ValueError(
            "transition_prior needs dialogues in which a speaker has several turns, and the training rows have none. "
            "Add a 'dialogue' column, or give --no_transition_prior."
        )


class LatestTurns:
    """Each speaker's latest turn in one dialogue. Turns without a speaker count as one person's."""

    def __init__(self) -> None:
        self._by_speaker: dict[str, Example] = {}

    def link(self, example: "Example") -> "Example":
        """Return the dialogue's next turn with its `previous`."""
        return replace(example, previous=self._by_speaker.get(example.row.speaker))

    def add(self, example: "Example") -> None:
        """Remember a turn, unless it has nothing to predict from."""
        if example.modalities:
            self._by_speaker[example.row.speaker] = replace(example, previous=None)


def with_previous_turns(examples: Sequence["Example"]) -> list["Example"]:
    """Give each example its `previous`, which it then keeps in whatever company it is predicted."""
    linked = list(examples)
    for turns in dialogues_of([example.row for example in examples]):
        latest = LatestTurns()
        for index in turns:
            linked[index] = latest.link(examples[index])
            latest.add(examples[index])
    return linked


def apply_prior(predictions: "Predictions", predict: Predict) -> "Predictions":
    """Add the prior to a model's own calibrated predictions, if the model has one.

    Args:
        predict: Runs the model on those previous turns that are not among the predictions.
    """
    calibration = predictions.config.calibration or {}
    strength = calibration.get("transition_strength")
    if not strength or not any(example.previous for example in predictions.examples):
        return predictions
    return _penalised(predictions, strength * _expected_distances(predictions, predict), calibration)


def fit_prior(uncalibrated: "Predictions", predict: Predict, calibration: dict[str, Any]) -> dict[str, Any]:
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


def _expected_distances(predictions: "Predictions", predict: Predict) -> np.ndarray:
    """Return (rows, classes), each class's expected distance from the previous turn's. It is 0 without such a turn."""
    previous = {row: example.previous for row, example in enumerate(predictions.examples) if example.previous}
    known = _probabilities_by_row(predictions)
    if missing := [turn for turn in previous.values() if turn.row not in known]:
        known |= _probabilities_by_row(predict(missing))
    probabilities = np.zeros_like(predictions.arrays["logits"])
    for row, turn in previous.items():
        probabilities[row] = known[turn.row]
    places = np.array([PLACES[meaning(label)] for label in predictions.config.labels or ()], np.float32)
    return probabilities @ np.linalg.norm(places[:, None] - places, axis=-1)


def _probabilities_by_row(predictions: "Predictions") -> dict[Utterance, np.ndarray]:
    probabilities = np.where(predictions.valid[:, None], np.exp(predictions.arrays["logits"]), 0)
    return {example.row: own for example, own in zip(predictions.examples, probabilities, strict=True)}


def _penalised(calibrated: "Predictions", penalties: np.ndarray, calibration: dict[str, Any]) -> "Predictions":
    arrays = calibrated.arrays | {"logits": calibrated.arrays["logits"] - penalties}
    # The temperatures have been applied already.
    return _concluded(replace(calibrated, arrays=arrays), {"conflict_share": calibration["conflict_share"]})


def _concluded(predictions: "Predictions", calibration: dict[str, Any]) -> "Predictions":
    """Have the task calibrate the logits, choose the classes and score their doubt anew."""
    estimates = {name: torch.from_numpy(values) for name, values in predictions.arrays.items()}
    present = {
        name: torch.tensor([name in example.modalities for example in predictions.examples])
        for name in calibration.get("missing_factors", ())
    }
    outputs = predictions.task.conclude(estimates, present, calibration)
    return replace(predictions, arrays={name: values.numpy() for name, values in outputs.items()})
