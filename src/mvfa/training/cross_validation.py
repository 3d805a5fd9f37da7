"""The Trainer for few labels, which sets none of them aside."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from torch import Tensor
from transformers import TrainingArguments, set_seed
from transformers.trainer_utils import SaveStrategy, TrainOutput

from mvfa.data.splits import NO_FOLD, Folds
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import Example
from mvfa.prediction.calibration import fit_calibration
from mvfa.prediction.predictions import Predictions
from mvfa.training.progress import StepBar, replace_progress
from mvfa.training.trainer import MVFATrainer

logger = logging.getLogger(__name__)

# A model that has learned a few rows by heart is so overconfident that even a rough calibration helps.
MIN_CALIBRATION_ROWS = 20

Weights = Mapping[str, Tensor]


class CrossValidatingTrainer(MVFATrainer):
    """Trains once without each fold, and then on all rows. The held-out folds take the place of validation rows.

    The callbacks see only the last training, and only that one writes checkpoints.

    Args:
        train_dataset: The encoded training rows.
        folds: The fold of each of them.
        kwargs: As for `MVFATrainer`.

    Attributes:
        labelled: The labelled training rows, encoded as for prediction.
        judged: Those of them that are in a fold.
        cross_validated: After `train`, their predictions by the models that have not seen them.
    """

    cross_validated: Predictions

    def __init__(
        self,
        model: AffectModel,
        args: TrainingArguments,
        train_dataset: Sequence[Example],
        eval_dataset: Any = None,
        *,
        folds: Folds,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, args, train_dataset, eval_dataset, **kwargs)
        self._folds, self._keywords = folds, kwargs | {"callbacks": None}
        self._fold_weights: dict[int, Weights] = {}
        plain = self.processor.encode([example.row for example in train_dataset])
        self.labelled = [example for example in plain if example.target is not None]
        self.judged = [example for example in self.labelled if folds.of(example.row) != NO_FOLD]
        if len(set(self.folds_of([each for each in self.judged if each.modalities]))) < folds.count:
            raise ValueError(
                "Too few training rows have both a label and something to predict it from. Add rows, or mend those "
                "whose status is not ok."
            )

    def folds_of(self, examples: Sequence[Example]) -> np.ndarray:
        """Return the fold of each training row, (rows,)."""
        return np.array([self._folds.of(example.row) for example in examples])

    def prepare(self, others: Sequence[Example] = ()) -> None:
        super().prepare([*self.labelled, *others])

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> TrainOutput:
        self.prepare()
        for fold in range(self._folds.count):
            with self._weights_in_use(self._copy_weights()):
                self._train_without(fold)
                self._fold_weights[fold] = self._copy_weights()
        set_seed(self.args.seed)
        output = super().train(resume_from_checkpoint, **kwargs)
        self.model.fit_on_validation(self.predict_held_out, self.judged)
        self._calibrate_on_folds()
        return output

    def _train_without(self, fold: int) -> None:
        title = f"Fold {fold + 1}/{self._folds.count}"
        args = copy(self.args)
        args.save_strategy, args.report_to = SaveStrategy.NO, []
        rows = [example for example in self.examples if self._folds.of(example.row) != fold]
        trainer = MVFATrainer(self.model, args, rows, **self._keywords)
        replace_progress(trainer, StepBar(title))
        trainer.train()
        task, held_out = self.model.task, [each for each in self.judged if self._folds.of(each.row) == fold]
        score = task.main_score(self.predict_rows(held_out).table(input_columns=False))
        logger.info("%s: held-out %s %.3f", title, task.main_metric, score)

    def _calibrate_on_folds(self) -> None:
        if self.args.calibrate and self.model.config.calibration is None:
            self.model.config.calibration = fit_calibration(self.predict_held_out, self.judged, MIN_CALIBRATION_ROWS)
        with self.model.on_calibration_rows():
            self.cross_validated = self.predict_held_out(self.judged)

    def predict_held_out(self, examples: Sequence[Example]) -> Predictions:
        """Predict training rows, each with the weights that were trained without its fold, if it is in one."""
        folds, parts = self.folds_of(examples), []
        for fold in np.unique(folds):
            with self._weights_in_use(self._fold_weights.get(fold, {})):
                parts.append(self.predict_rows(list(compress(examples, folds == fold))))
        order = folds.argsort(kind="stable").argsort()
        arrays = {name: np.concatenate([part.arrays[name] for part in parts])[order] for name in parts[0].arrays}
        return replace(parts[0], examples=examples, arrays=arrays, unfamiliar_streams={})

    def _copy_weights(self) -> Weights:
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.stored_weights().items()}

    @contextmanager
    def _weights_in_use(self, weights: Weights) -> Iterator[None]:
        """Give the model these weights for the length of the block, and then its own again."""
        own = self._copy_weights()
        self.model.load_state_dict(weights, strict=False)
        try:
            yield
        finally:
            self.model.load_state_dict(own, strict=False)
