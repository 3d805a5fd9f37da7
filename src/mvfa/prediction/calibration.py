"""Giving a task the validation rows that it fits its calibration on."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mvfa.models.processing import Example
from mvfa.prediction.predictions import Predictions
from mvfa.prediction.transitions import fit_prior
from mvfa.sequences import evenly_spaced
from mvfa.tasks import ValidationRows

logger = logging.getLogger(__name__)

MIN_ROWS = 50
# Each modality is hidden in at most this many rows.
HIDDEN_ROWS = 500


def fit_calibration(
    predict: Callable[[Sequence[Example]], Predictions], examples: Sequence[Example], min_rows: int = MIN_ROWS
) -> dict[str, Any] | None:
    """Return the `calibration` for a model's config, or `None` if there are too few labelled rows to fit it on.

    Args:
        predict: Runs the uncalibrated model.
        examples: Rows that the model was not trained on.
    """
    predictions = predict(examples)
    if predictions.scored.sum() < min_rows:
        if predictions.config.transition_prior:
            logger.warning("transition_prior has no effect: choosing its strength takes %d validation rows.", min_rows)
        return None

    def with_each_modality_hidden() -> list[ValidationRows]:
        parts = []
        for name in predictions.config.modalities or ():
            rows = [each for each in examples if name in each.modalities and len(each.modalities) > 1]
            if rows:
                hidden = [example.without([name]) for example in evenly_spaced(rows, HIDDEN_ROWS)]
                parts.append(validation_rows(predict(hidden)))
        return parts

    calibration = predictions.task.fit_calibration(validation_rows(predictions), with_each_modality_hidden)
    return fit_prior(predictions, predict, calibration) if predictions.config.transition_prior else calibration


def validation_rows(predictions: Predictions) -> ValidationRows:
    """Return the labelled rows that have a prediction, in the form that a task fits its calibration on."""
    scored = predictions.scored
    examples = [example for example, is_scored in zip(predictions.examples, scored, strict=True) if is_scored]
    return ValidationRows(
        outputs={name: torch.from_numpy(values[scored]) for name, values in predictions.arrays.items()},
        present={
            name: torch.tensor([name in example.modalities for example in examples], dtype=torch.bool)
            for name in predictions.config.modalities or ()
        },
        targets=predictions.task.collate_targets([example.target for example in examples]),
    )
