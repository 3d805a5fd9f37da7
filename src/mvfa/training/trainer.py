"""The one Trainer of all three models."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from torch.utils.data import DataLoader, SequentialSampler
from transformers import Trainer
from transformers.trainer_utils import EvalLoopOutput, PredictionOutput, TrainOutput

from mvfa.hub.card import CARD_NAME, write_card
from mvfa.hub.checkpoint import read_config
from mvfa.hub.push import push_folder
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import AffectProcessor, Example
from mvfa.prediction.calibration import fit_calibration
from mvfa.prediction.predictions import Predictions, batch_order, output_arrays
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.callbacks import EarlyStopping, WeightAveraging
from mvfa.training.folder import last_whole_checkpoint
from mvfa.training.sampling import BundleSampler, TrainingRows


class MVFATrainer(Trainer):
    """Trains any of the three models on rows as `load_dataset` gives them.

    It encodes the rows, reads what is constant once, keeps the best checkpoint by validation and calibrates it.
    Rows without a label give context, but no loss and no metric.

    Args:
        processing_class: The model's processor.
        kwargs: As for `transformers.Trainer`. A `compute_metrics` adds to the task's own metrics.
    """

    args: MVFATrainingArguments
    model: AffectModel
    optimizer: Any

    def __init__(
        self,
        model: AffectModel,
        args: MVFATrainingArguments | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        *,
        processing_class: AffectProcessor,
        **kwargs: Any,
    ) -> None:
        self.processor = processing_class
        examples = [] if train_dataset is None else self._examples(train_dataset, training=True)
        self.examples = [example for example in examples if example.target is not None and example.modalities]
        if train_dataset is not None and not self.examples:
            raise ValueError("No training row has both a label and something to predict it from.")
        validation = None if eval_dataset is None else self._labelled(eval_dataset)
        args = (args or MVFATrainingArguments()).completed(model.config, len(self.examples), bool(validation))
        self.data_seed = args.seed if args.data_seed is None else args.data_seed
        rows = TrainingRows(self.examples, model.config.modality_dropout, self.data_seed) if self.examples else None
        super().__init__(
            model, args, data_collator=self._collate, train_dataset=rows, eval_dataset=validation or None, **kwargs
        )
        self.averaging = WeightAveraging(model, args.weight_averaging)
        self.add_callback(self.averaging)
        self.add_callback(EarlyStopping())
        self._unchecked: list[tuple[int, list[str], Tensor]] = []

    def _labelled(self, data: Any) -> list[Example]:
        examples = self._examples(data)
        return [examples[index] for index in batch_order(examples) if examples[index].target is not None]

    def _examples(self, data: Any, training: bool = False) -> list[Example]:
        encoded = isinstance(data, list) and data and isinstance(data[0], Example)
        return data if encoded else self.processor.encode(data, training=training)

    def _collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        # A tensor comes first, since Accelerate reads the batch size from it.
        ids = [example.row.id for example in examples]
        return {"size": torch.empty(len(ids)), "ids": ids, **self.processor.collate(examples)}

    def _get_train_sampler(self, train_dataset: Any = None) -> BundleSampler:
        return BundleSampler(self.examples, self.data_seed)

    def _get_eval_sampler(self, eval_dataset: Any) -> SequentialSampler:
        return SequentialSampler(eval_dataset)

    def prepare(self, others: Sequence[Example] = ()) -> None:
        """Have the model read and keep the training and validation rows, and then any others that fit."""
        budget = self.args.preamble_budget_gb
        self.model.prepare(
            [*self.examples, *(self.eval_dataset or ()), *others],
            budget=None if budget is None else budget * 1e9,
            progress=self.is_local_process_zero() and not self.args.disable_tqdm,
        )

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> TrainOutput:
        """Train, and calibrate the result. `resume_from_checkpoint=True` takes the last checkpoint that is whole."""
        if resume_from_checkpoint is True:
            with self.accelerator.main_process_first():
                resume_from_checkpoint = last_whole_checkpoint(Path(self.args.output_dir))
        self.model.config.calibration = None
        self.prepare()
        self.model.fit_statistics(self.examples, self.processor)
        output = super().train(resume_from_checkpoint, **kwargs)
        self._check_losses()
        if self.args.calibrate and self.eval_dataset:
            calibration = fit_calibration(self.predict_rows, self.eval_dataset)
            self.model.config.calibration = asdict(calibration) if calibration else None
        self.model.eval()
        return output

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            optimizer, groups = super().create_optimizer(model), []
            scales = {each: self.model.learning_rate_scale(name) for name, each in self.model.named_parameters()}
            for group in optimizer.param_groups:
                for scale in sorted({scales[each] for each in group["params"]}, reverse=True):
                    members = [each for each in group["params"] if scales[each] == scale]
                    groups.append(group | {"params": members, "lr": group["lr"] * scale})
            optimizer.param_groups = groups
        return self.optimizer

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **_: Any) -> Any:
        self.model.epoch = self.state.epoch or 0.0
        output = model(**{name: value for name, value in inputs.items() if name not in ("size", "ids")})
        if model.training:
            self._unchecked.append((self.state.global_step + 1, inputs["ids"], output.loss.detach()))
        return (output.loss, output) if return_outputs else output.loss

    def _check_losses(self) -> None:
        """Losses are looked at only before a log or a save, so that no step waits for the device."""
        unchecked, self._unchecked = self._unchecked, []
        for step, ids, loss in unchecked:
            if not loss.isfinite().all():
                raise ValueError(
                    f"The loss became {loss.mean().item()} at step {step}, on the rows {', '.join(ids)}. "
                    "Lower --learning_rate, or give --dtype float32."
                )

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        if self.control.should_log or self.control.should_evaluate or self.control.should_save:
            self._check_losses()
            with self.averaging.applied():
                super()._maybe_log_save_evaluate(*args, **kwargs)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # the parent's estimate counts parameters at each step, and does not hold for a frozen backbone

    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: Any = None
    ) -> tuple[Tensor | None, dict[str, Tensor], Tensor | None]:
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad(), self.compute_loss_context_manager():
            loss, output = self.compute_loss(model, inputs, return_outputs=True)
        return loss, output_arrays(output), inputs.get("labels")

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        return super().get_eval_dataloader(None if eval_dataset is None else self._labelled(eval_dataset))

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> EvalLoopOutput:
        output = super().evaluation_loop(dataloader, *args, **kwargs)
        metrics = Predictions(self.model.config, dataloader.dataset, output.predictions).metrics()
        output.metrics.update({f"{kwargs['metric_key_prefix']}_{name}": value for name, value in metrics.items()})
        return output

    def predict(self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """As the parent's, with `predictions` as a prediction table in the order of the rows."""
        predictions, metrics = self._predict(test_dataset, metric_key_prefix)
        table: pd.DataFrame = predictions.table()
        return PredictionOutput(table, [example.target for example in predictions.examples], metrics)

    def predict_rows(self, data: Any) -> Predictions:
        """Predictions over all processes, from which the table, the metrics and the report are made."""
        return self._predict(data, "test")[0]

    def _predict(self, data: Any, prefix: str) -> tuple[Predictions, dict[str, float]]:
        examples = self._examples(data)
        order = batch_order(examples)
        batches = [examples[index] for index in order]
        if any(example.target is None for example in examples):  # every process must gather the same things
            batches = [replace(example, target=None) for example in batches]
        output = super().predict(batches, metric_key_prefix=prefix)
        arrays = {name: values[order.argsort()] for name, values in output.predictions.items()}
        predictions = Predictions(self.model.config, examples, arrays)
        return predictions, output.metrics | {f"{prefix}_{name}": each for name, each in predictions.metrics().items()}

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self.args.should_save:
            folder = Path(output_dir or self.args.output_dir)
            self.processor.save_pretrained(folder)
            self.model.save_pretrained(folder)
            if self.is_in_train:
                self.averaging.save(folder)

    def create_model_card(self, dataset: str | None = None, results: dict[str, float] | None = None) -> None:
        """Write README.md beside the saved model, by default with the best evaluation's results."""
        if self.is_world_process_zero():
            evaluations = [entry for entry in self.state.log_history if "eval_loss" in entry]
            best = [entry for entry in evaluations if entry["step"] == self.state.best_global_step]
            results = results or (best if self.args.load_best_model_at_end and best else evaluations or [{}])[-1]
            write_card(self.args.output_dir, results, dataset=dataset, arguments=self.args.to_dict())

    def push_to_hub(self, commit_message: str | None = None, **kwargs: Any) -> CommitInfo | None:
        """Save the model and its processor, add a card if there is none, and upload only those."""
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        if not (Path(self.args.output_dir) / CARD_NAME).exists():
            self.create_model_card()
        return push_folder(self.args.output_dir, commit_message=commit_message, **self.args.hub_options() | kwargs)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        stored, config = read_config(resume_from_checkpoint, {}), self.model.config.to_dict()
        for name in ("model_type", "labels", "score_range", "streams", "template", "backbone_signature"):
            if stored.get(name) != config.get(name):
                raise ValueError(f"Cannot resume from {resume_from_checkpoint}: its {name} is not this model's.")
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        self.averaging.load(Path(resume_from_checkpoint))
