"""Fine-tuning on few labels. The trained model stays as it is, and a probe is fitted to correct its answers."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from scipy.stats import sem
from transformers import TrainerControl
from transformers.trainer_utils import TrainOutput, speed_metrics

from mvfa.evaluation.metrics import is_better_lower
from mvfa.models.modeling import AffectModel
from mvfa.models.mvfa.modeling_mvfa import MVFAModel
from mvfa.models.mvfa.probe import Probe
from mvfa.models.processing import Example
from mvfa.prediction.calibration import fit_calibration
from mvfa.prediction.loop import Arrays, map_batches
from mvfa.prediction.predictions import Predictions
from mvfa.training.cross_validation import CrossValidatingTrainer
from mvfa.training.probe_fit import Correction, fit_correction


class ProbeTrainer(CrossValidatingTrainer):
    """Fits the probe of an MVFA model whose config has `has_probe`. It takes no steps, and writes no checkpoints.

    Args:
        is_new: For each of the task's answers, whether the model was never trained to give it.

    Attributes:
        before: After `train`, what the model predicted for the `judged` rows before it.
        is_kept: Whether the fit was kept. If not, the model answers as it did.
    """

    model: MVFAModel
    control: TrainerControl
    before: Predictions
    is_kept: bool

    def __init__(self, *args: Any, is_new: Sequence[bool], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._is_new = is_new

    @property
    def probe(self) -> Probe:
        if self.model.probe is None:
            raise ValueError("ProbeTrainer needs a model whose config has has_probe=True.")
        return self.model.probe

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> TrainOutput:
        """Cross-validate the probe, fit it to all training rows, and calibrate the result."""
        if self.compute_loss_func is not None:
            raise ValueError("A probe is not fitted by gradient descent, so it takes no loss. Give --no_probe.")
        start, model = time.time(), self.model.eval()
        self.control = self.callback_handler.on_train_begin(self.args, self.state, self.control)
        model.config.calibration = None
        self.prepare()
        self._admit_new_streams()
        model.fit_familiarity(self.examples, self.eval_dataset or ())
        # From here on, the count of trainable parameters is that of the fitted ones.
        model.requires_grad_(False)
        self.probe.requires_grad_(True)
        self._fit_probe()
        if self.args.calibrate and self.eval_dataset:
            model.config.calibration = fit_calibration(self.predict_rows, self.eval_dataset)
        self._calibrate_on_folds()

        loss, metrics = float(self._log_losses(self.cross_validated).mean()), speed_metrics("train", start)
        self.log(metrics)
        self.control = self.callback_handler.on_train_end(self.args, self.state, self.control)
        return TrainOutput(0, loss, metrics)

    def predict_as_before(self, examples: Sequence[Example]) -> Predictions:
        """Return what the model answered before `train`."""
        with self._weights_in_use(self._initial_weights), self.model.on_calibration_rows():
            return self.predict_rows(examples)

    @torch.no_grad()
    def _admit_new_streams(self) -> None:
        """Standardise the streams that the adapter was not trained on, and keep them from all but the probe."""
        model = self.model
        new = [name for name in model.config.streams if not model.standardizers[name].fitted]
        known = set(model.config.streams) - set(new)
        AffectModel.fit_statistics(model, [example.without(known) for example in self.examples], self.processor)
        for name in new:
            model.stream_encoders[name].silence()

    def _fit_probe(self) -> None:
        rows = [example for example in self.labelled if example.modalities]
        features, folds, labels = self._features(rows), self.folds_of(rows), self._labels(rows)
        self._initial_weights, self.before = self._copy_weights(), self.predict_rows(self.judged)
        log_probs = (self.before if rows == self.judged else self.predict_rows(rows)).arrays["logits"]

        def fit(used: np.ndarray) -> Correction:
            own = {name: values[used] for name, values in features.items()}
            return fit_correction(log_probs[used], own, labels[used], folds[used], self._is_new, self.model.task)

        for fold in range(self._folds.count):
            with self._weights_in_use(self._initial_weights):
                self.probe.correct(*fit(folds != fold))
                self._fold_weights[fold] = self._copy_weights()
        self.is_kept = any(self._is_new) or self._is_better(self.predict_held_out(self.judged), self.before)
        if self.is_kept:
            self.probe.correct(*fit(np.full(len(rows), True)))
        else:
            self._fold_weights = dict.fromkeys(self._fold_weights, self._initial_weights)

    def _features(self, examples: Sequence[Example]) -> Arrays:
        """Return the probe's standardised inputs. Their statistics take no labels, so all folds share them."""

        def read(batch: Sequence[Example]) -> Arrays:
            inputs = send_to_device(self._batch_maker.collate(batch), self.model.device)
            return {name: each.cpu().numpy() for name, each in self.model.get_probe_features(**inputs).items()}

        features = map_batches(read, examples, self.args.eval_batch_size, None, processes=self.processes)
        for name, array in features.items():
            values, standardizer = torch.from_numpy(array).to(self.model.device), self.probe.standardizers[name]
            # An earlier probe's weights depend on its statistics.
            if not standardizer.fitted:
                standardizer.fit(values)
            features[name] = standardizer(values).cpu().double().numpy()
        return features

    def _labels(self, examples: Sequence[Example]) -> torch.Tensor:
        labels = self.model.task.collate_targets([each.target for each in examples])
        return labels.double() if labels.is_floating_point() else labels

    def _log_losses(self, predictions: Predictions) -> np.ndarray:
        log_probs = torch.from_numpy(predictions.arrays["logits"]).double()
        return self.model.task.answer_loss(log_probs, self._labels(predictions.examples)).numpy()[predictions.valid]

    def _is_better(self, one: Predictions, other: Predictions) -> bool:
        """Whether the log loss is lower by two standard errors, or by one if the main metric is better too.

        On few rows the main metric alone is too noisy to choose by.
        """
        task, gains = self.model.task, self._log_losses(other) - self._log_losses(one)
        difference = task.main_score(one.table(input_columns=False)) - task.main_score(other.table(input_columns=False))
        has_better_score = difference < 0 if is_better_lower(task.main_metric) else difference > 0
        return bool(gains.mean() > (1 if has_better_score else 2) * sem(gains))
