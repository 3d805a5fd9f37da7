"""The one Trainer of all models."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate.utils import send_to_device
from huggingface_hub import CommitInfo
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import DataLoader
from transformers import EvalPrediction, Trainer, TrainingArguments
from transformers.trainer_pt_utils import nested_numpify
from transformers.trainer_utils import EvalLoopOutput, PredictionOutput, TrainOutput, denumpify_detensorize

from mvfa.hub.card import write_card
from mvfa.hub.checkpoint import read_config
from mvfa.hub.push import push_folder
from mvfa.models.modeling import AffectModel, AffectOutput
from mvfa.models.processing import AffectProcessor, Example
from mvfa.models.registry import MODEL_TYPES
from mvfa.prediction.calibration import fit_calibration
from mvfa.prediction.loop import predict_examples
from mvfa.prediction.predictions import Predictions
from mvfa.processes import Processes
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.callbacks import EarlyStopping, LossRecord, WeightAveraging
from mvfa.training.sampling import Draw, RowSampler, TrainingRows

TRAINING_STATE_NAME = "training_state.safetensors"


class MVFATrainer(Trainer):
    """Trains any of the models on rows of the table format, which may name media files.

    It encodes the rows, has the model read what is constant once, keeps the best checkpoint by validation and
    calibrates it. Rows without a label give context, but no loss and no metric.

    Args:
        args: `MVFATrainingArguments`, whose defaults suit the model, or plain `TrainingArguments`.
        train_dataset: A `Dataset`, a `DataFrame`, or a list of rows.
        eval_dataset: The validation rows, in any of those forms.
        processing_class: By default the processor of the model's config.
        data_collator: It gets a list of `Example`s, which the processor makes into a batch.
        kwargs: As for `transformers.Trainer`. A `compute_metrics` adds to the task's own metrics. Its `predictions`
            are the logits of classes, or else the scores.

    Example:
        >>> trainer = MVFATrainer(model, args, data["train"], data["validation"], processing_class=processor)
        >>> trainer.train()
    """

    args: MVFATrainingArguments
    model: AffectModel
    optimizer: Any

    def __init__(
        self,
        model: AffectModel | None = None,
        args: TrainingArguments | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        *,
        processing_class: AffectProcessor | None = None,
        data_collator: Callable[[list[Example]], Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if model is None or kwargs.get("model_init") is not None:
            raise ValueError("MVFATrainer takes a model, and no model_init: the rows are encoded for that model.")
        if callable(train_dataset):
            raise ValueError("MVFATrainer's third argument is train_dataset. Give data_collator by its name.")
        if isinstance(eval_dataset, Mapping) and "label" not in eval_dataset:
            raise ValueError("eval_dataset is one set of validation rows. Give several to `evaluate`, as a dict.")
        if not isinstance(processing_class, AffectProcessor | None):
            raise ValueError(f"processing_class is the model's processor, not a {type(processing_class).__name__}.")
        if not isinstance(args, MVFATrainingArguments):
            args = MVFATrainingArguments() if args is None else MVFATrainingArguments.from_plain(args)
        self.processor = processing_class or MODEL_TYPES[model.config.model_type].processor(model.config)
        self.processor.features.device = self.processor.features.device or args.device
        self._batch_maker = _with_collator(self.processor, data_collator)

        examples = [] if train_dataset is None else self.processor.encode(train_dataset, training=True)
        self.examples = [example for example in examples if example.target is not None and example.modalities]
        if train_dataset is not None and not self.examples:
            raise ValueError("No training row has both a label and something to predict it from.")
        validation = None if eval_dataset is None else self._encode_labelled(eval_dataset)
        args = args.completed(model.config, len(self.examples), bool(validation))
        self.data_seed = args.seed if args.data_seed is None else args.data_seed
        rows = TrainingRows(self.examples, model.config.modality_dropout, self.data_seed) if self.examples else None
        super().__init__(model, args, self._collate, rows, validation or None, self.processor, **kwargs)
        self.processes = Processes(args.world_size, args.process_index)
        self.averaging, self.losses = WeightAveraging(model, args.weight_averaging), LossRecord()
        self.add_callback(self.averaging)
        self.add_callback(EarlyStopping())
        self._forward_parameters = inspect.signature(model.forward).parameters
        self._loss_weight = 1.0

    def _encode_labelled(self, data: Any) -> list[Example]:
        return [example for example in self.processor.encode(data) if example.target is not None]

    def _collate(self, drawn: Sequence[tuple[Example, Draw]]) -> dict[str, Any]:
        # A batch of nothing but fillers keeps one of them, since its process must still take part in the step.
        counted = [(example, draw) for example, draw in drawn if draw.weight] or drawn[:1]
        return {
            "row_indices": torch.tensor([draw.row for _, draw in counted]),
            "loss_weight": fmean(draw.weight for _, draw in drawn),
            **self._batch_maker.collate([example for example, _ in counted]),
        }

    def _get_train_sampler(self, train_dataset: Any = None) -> RowSampler:
        return RowSampler(self.examples, self.data_seed, self.model.training_lengths(self.examples), self.args)

    def prepare(self, others: Sequence[Example] = ()) -> None:
        """Have the model do its reusable work on the training and validation rows, and on any others."""
        budget = self.args.preamble_budget_gb
        self.model.prepare(
            [*self.examples, *(self.eval_dataset or ()), *others],
            budget=None if budget is None else budget * 1e9,
            progress=self.is_local_process_zero() and not self.args.disable_tqdm,
            processes=self.processes,
        )

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> TrainOutput:
        """Train, and calibrate the result. `resume_from_checkpoint=True` takes the last checkpoint that is whole."""
        if resume_from_checkpoint is True:
            resume_from_checkpoint = last_whole_checkpoint(Path(self.args.output_dir))
        self.model.config.calibration = None
        self.prepare()
        self.model.fit_statistics(self.examples, self.processor)
        self.model.fit_familiarity(self.examples, self.eval_dataset or ())
        self.losses.reset()
        # The parent would write the tokenizer's special tokens into the config, which has no such fields.
        self.processing_class = None
        try:
            output = super().train(resume_from_checkpoint, **kwargs)
        finally:
            self.processing_class = self.processor
        if self.eval_dataset:
            self.model.fit_on_validation(self.predict_rows, self.eval_dataset)
        if self.args.calibrate and self.eval_dataset:
            self.model.config.calibration = fit_calibration(self.predict_rows, self.eval_dataset)
        self.model.eval()
        return output._replace(training_loss=output.metrics["train_loss"])

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "train_loss" in logs:
            # The parent's figure leaves out the steps before a resume.
            self.losses.check(self.examples, self.processes)
            logs["train_loss"] = self.losses.mean
        super().log(logs, start_time)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        """Divide the parent's groups of parameters further, by the model's `learning_rate_scale`."""
        if self.optimizer is None:
            optimizer, groups = super().create_optimizer(model), []
            scales = {each: self.model.learning_rate_scale(name) for name, each in self.model.named_parameters()}
            for group in optimizer.param_groups:
                for scale in sorted({scales[each] for each in group["params"]}, reverse=True):
                    members = [each for each in group["params"] if scales[each] == scale]
                    groups.append(group | {"params": members, "lr": group["lr"] * scale})
            optimizer.param_groups = groups
        return self.optimizer

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        """Leave only the model's own inputs in the batch, which is what a subclass's `compute_loss` expects."""
        inputs = dict(inputs)
        weight, rows = inputs.pop("loss_weight"), inputs.pop("row_indices")
        # A compute_loss_func divides by the rows of all processes itself, so only a batch of fillers is corrected.
        self._loss_weight = weight if self.compute_loss_func is None else float(weight > 0)
        offered = {"row_indices": rows, "epoch": self.state.epoch or 0.0}
        inputs |= {name: value for name, value in offered.items() if name in self._forward_parameters}
        loss = super().training_step(model, inputs, num_items_in_batch)
        self._loss_weight = 1.0
        self.losses.add(self.state.global_step + 1, rows, loss * self.current_gradient_accumulation_steps)
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        loss, output = super().compute_loss(model, inputs, True, num_items_in_batch)
        if self.compute_loss_func is not None and torch.is_grad_enabled() and not loss.requires_grad:
            raise ValueError("The result of compute_loss_func has no gradient. Compute it from `outputs.logits`.")
        return (loss * self._loss_weight, output) if return_outputs else loss * self._loss_weight

    def _clip_grad_norm(self, model: nn.Module) -> torch.Tensor:
        # The parent walks all of the frozen backbone's parameters too, three times in each step.
        trained = [each for group in self.optimizer.param_groups for each in group["params"]]
        return self.accelerator.clip_grad_norm_(trained, self.args.max_grad_norm)

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        if self.control.should_log or self.control.should_evaluate or self.control.should_save:
            self.losses.check(self.examples, self.processes)
            with self.averaging.applied():
                super()._maybe_log_save_evaluate(*args, **kwargs)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        # The parent's estimate counts the parameters at each step, and does not hold for a frozen backbone.
        return 0

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        examples = self.eval_dataset if eval_dataset is None else self._encode_labelled(eval_dataset)
        if not examples:
            raise ValueError("Evaluation needs rows with a label.")
        return DataLoader(examples, self.args.eval_batch_size, collate_fn=self._batch_maker.collate)  # type: ignore[arg-type]

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        examples: Any = self.processor.encode(test_dataset)
        return DataLoader(examples, self.args.eval_batch_size, collate_fn=self._batch_maker.collate)

    def evaluation_loop(self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **_: Any) -> EvalLoopOutput:
        """Score the loader's rows with the loop that every other prediction uses."""
        examples = dataloader.dataset
        targets = [example.target for example in examples]
        is_labelled = all(target is not None for target in targets)
        predictions = self.predict_rows(examples, with_loss=is_labelled)
        labels = self.model.task.collate_targets(targets) if is_labelled else None
        metrics: dict[str, Any] = predictions.metrics()
        if labels is not None:
            # The loss comes first in a log, and a user's metric replaces the task's own of that name.
            metrics = {"loss": predictions.loss} | metrics | self._users_metrics(predictions, labels)
        prefix = f"{metric_key_prefix}_"
        metrics = {prefix + name.removeprefix(prefix): value for name, value in metrics.items()}
        return EvalLoopOutput(predictions, None if labels is None else labels.numpy(), metrics, len(examples))

    def _users_metrics(self, predictions: Predictions, labels: torch.Tensor) -> dict[str, Any]:
        """Return what a `compute_loss_func` and a `compute_metrics` give for all the rows at once."""
        metrics: dict[str, Any] = {}
        details = {name: torch.from_numpy(values) for name, values in predictions.arrays.items()}
        output = AffectOutput(None, details.pop("logits", None), details.pop("predictions"), details)
        if self.compute_loss_func is not None:
            placed = send_to_device([output, labels], self.args.device)
            metrics["loss"] = self.compute_loss_func(*placed, num_items_in_batch=len(labels))
        if self.compute_metrics is not None:
            values: Any = output.predictions if self.model.task.scales else output.logits
            if self.preprocess_logits_for_metrics is not None:
                values = self.preprocess_logits_for_metrics(values, labels)
            metrics |= self.compute_metrics(EvalPrediction(nested_numpify(values), labels.numpy()))
        return denumpify_detensorize(metrics)

    def predict(self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """As the parent's, with `predictions` as a prediction table in the order of the rows."""
        output = super().predict(test_dataset, ignore_keys, metric_key_prefix)
        return output._replace(predictions=output.predictions.table())

    def predict_rows(self, data: Any, with_loss: bool = False) -> Predictions:
        """Predict rows over all processes, exactly as the saved model will."""
        with _without_autocast(self.model):
            return predict_examples(
                self.model,
                self._batch_maker,
                self.processor.encode(data),
                self.args.eval_batch_size,
                processes=self.processes,
                with_loss=with_loss,
            )

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self.args.should_save:
            folder = Path(output_dir or self.args.output_dir)
            self.processor.save_pretrained(folder)
            self.model.save_pretrained(folder)
            if self.is_in_train:
                self.averaging.save(folder)
                self.losses.save(folder)
                if state := self.model.training_state():
                    save_file(state, folder / TRAINING_STATE_NAME)

    def create_model_card(
        self, dataset: str | None = None, results: Mapping[str, Any] | None = None, **more: Any
    ) -> None:
        """Write README.md beside the saved model.

        Args:
            dataset: The name of the data.
            results: By default the validation results of the weights that training ended on.
            more: Further keywords of `write_card`.
        """
        if self.is_world_process_zero():
            results = dict(results or self._validation_results())
            write_card(self.args.output_dir, results, dataset=dataset, arguments=self.args.to_dict(), **more)

    @property
    def kept_step(self) -> int:
        """The step whose weights training ended on."""
        is_best = self.args.load_best_model_at_end and self.state.best_model_checkpoint
        return self.state.best_global_step if is_best else self.state.global_step

    def _validation_results(self) -> dict[str, Any]:
        evaluations = (entry for entry in self.state.log_history if "eval_loss" in entry)
        return next((entry for entry in evaluations if entry["step"] == self.kept_step), {})

    def push_to_hub(self, commit_message: str | None = None, **kwargs: Any) -> CommitInfo | None:
        """Upload the model as it is now, its processor, and a new card with its validation results."""
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        with TemporaryDirectory() as folder:
            self._save(folder)
            write_card(folder, self._validation_results(), arguments=self.args.to_dict())
            return push_folder(folder, commit_message=commit_message, **self.args.hub_options() | kwargs)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        stored, config = read_config(resume_from_checkpoint, {}), json.loads(self.model.config.to_json_string())
        if stored["format_version"] != config["format_version"]:
            raise ValueError(
                f"{resume_from_checkpoint} was saved by another release of mvfa, so its training cannot be resumed. "
                "Start again, or fine-tune it with --model."
            )
        for name in sorted(self.model.config.stored_fields() - {"calibration", "base_model_name_or_path"}):
            if stored.get(name) != config.get(name):
                raise ValueError(f"Cannot resume from {resume_from_checkpoint}: its {name} is not this model's.")
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        self.averaging.load(Path(resume_from_checkpoint))
        self.losses.load(Path(resume_from_checkpoint))
        if state := self.model.training_state():
            for name, tensor in load_file(Path(resume_from_checkpoint, TRAINING_STATE_NAME)).items():
                state[name].copy_(tensor)


def last_whole_checkpoint(output_dir: Path) -> str | None:
    """Return the latest checkpoint whose saving was not cut short by a kill or a full disk."""
    folders = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    for checkpoint in sorted(folders, key=lambda path: int(path.name.removeprefix("checkpoint-")), reverse=True):
        try:
            json.loads((checkpoint / "trainer_state.json").read_bytes())  # The Trainer writes this file last.
        except (OSError, ValueError):
            continue
        return str(checkpoint)
    return None


def _with_collator(processor: AffectProcessor, collator: Callable[[list[Example]], Any] | None) -> AffectProcessor:
    """Return a processor that makes its batches with the user's collator, which may itself call the first one."""
    if collator is None:
        return processor
    if getattr(collator, "__module__", "").startswith("transformers."):
        raise ValueError(
            "data_collator cannot be one of transformers' own, which pad token ids. Leave it out, or give a function "
            "that passes its rows to the processor."
        )
    changed = copy(processor)
    changed.collate = collator  # type: ignore[assignment, method-assign]
    return changed


@contextmanager
def _without_autocast(model: nn.Module) -> Iterator[None]:
    """Set aside the `forward` in which Accelerate wraps a model for mixed precision, which would round its outputs."""
    wrapped = vars(model).pop("forward", None)
    try:
        yield
    finally:
        if wrapped is not None:
            model.forward = wrapped
