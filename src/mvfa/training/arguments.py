"""The Trainer's arguments."""

import copy
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from transformers import TrainingArguments

from mvfa.evaluation.metrics import is_better_lower
from mvfa.models.configuration import AffectConfig
from mvfa.options import option

# These arguments of the parent would be ignored or do harm here. Each has its one allowed value, and the reason.
_FIXED = {
    "hub_strategy": ("end", "checkpoints hold pickles, which are never pushed"),
    "train_sampling_strategy": ("random", "each model orders its own batches"),
    "label_smoothing_factor": (0, "each model computes its own loss; give the Trainer a compute_loss_func"),
    "neftune_noise_alpha": (None, "the embeddings are frozen; see stream_noise and text_dropout"),
    "bf16_full_eval": (False, "it would round the trained weights; see dtype"),
    "fp16_full_eval": (False, "it would round the trained weights; see dtype"),
    "dataloader_drop_last": (False, "evaluation would lose rows"),
    "batch_eval_metrics": (False, "metrics are computed on all rows at once"),
    "include_for_metrics": ([], "compute_metrics gets the predictions and the labels"),
    "prediction_loss_only": (False, "the task's metrics are always computed"),
    "include_num_input_tokens_seen": ("no", "most tokens are read once, before the first step"),
    "label_names": (None, "the processor names the labels"),
    "remove_unused_columns": (False, "the processor chooses the columns"),
}


@dataclass
class MVFATrainingArguments(TrainingArguments):
    """`TrainingArguments` with defaults for these models. The Trainer sets those left at `None` to suit the model,
    the task and the number of rows."""

    # These cannot change a run's result. They are not marked on the fields, which `HfArgumentParser` would refuse.
    incidental: ClassVar[tuple[str, ...]] = ("per_device_eval_batch_size", "preamble_budget_gb")

    learning_rate: float | None = option(None, "Peak learning rate; by default suited to the model.")
    num_train_epochs: float | None = option(None, "Most epochs; by default suited to the number of rows.")
    per_device_train_batch_size: int | None = option(None, "Rows per step; by default suited to their number.")
    per_device_eval_batch_size: int = option(128, "Rows per evaluation step.")
    weight_decay: float = option(0.05, "AdamW's weight decay.")
    lr_scheduler_type: str = option("cosine", "The schedule after the warm-up.")
    warmup_steps: float = option(0.1, "Steps of linear warm-up, or below 1 their share of all steps.")
    eval_strategy: str = option("epoch", "When to score the validation rows: epoch, steps or no.")
    save_strategy: str | None = option(None, "When to save a checkpoint; by default at each evaluation.")
    save_total_limit: int | None = option(2, "Checkpoints to keep, the best among them.")
    load_best_model_at_end: bool | None = option(None, "End on the best checkpoint; by default if there is one.")
    greater_is_better: bool | None = option(None, "By default as suits the metric.")
    save_steps: float = option(500, "Steps between checkpoints, with the save strategy steps.")
    metric_for_best_model: str | None = option(
        None, "By default weighted_f1 for classes, mean_average_precision for labels, and mae for scores."
    )
    logging_steps: float = option(50, "Steps between logs.")
    logging_nan_inf_filter: bool = option(False, "Hide non-finite losses from the log.")
    remove_unused_columns: bool = option(False, "The processor chooses the columns.")
    dataloader_pin_memory: bool = field(default_factory=torch.cuda.is_available, metadata={"help": "Pin batches."})
    hub_strategy: str = option("end", "Only end is allowed: checkpoints hold pickles, which are never pushed.")

    early_stopping_patience: int = option(8, "Evaluations without a new best before stopping; 0 never stops.")
    weight_averaging: float = option(0.15, "Evaluate a running mean over about this share of the steps; 0 for none.")
    preamble_budget_gb: float | None = option(
        None, "Memory for what is kept of the text; by default half of what is free, and on a CPU at most 8."
    )
    calibrate: bool = option(True, "Calibrate confidence on the validation rows when training ends.")

    def __post_init__(self) -> None:
        evaluates = self.eval_strategy != "no"
        if self.save_strategy is None:
            self.save_strategy = self.eval_strategy if evaluates else "epoch"
            self.save_steps = (
                self.eval_steps or self.logging_steps if self.eval_strategy == "steps" else self.save_steps
            )
        if self.load_best_model_at_end is None:
            self.load_best_model_at_end = evaluates and self.save_strategy in (self.eval_strategy, "best")
        self._refuse_fixed()
        for name in ("learning_rate", "num_train_epochs", "per_device_train_batch_size", "per_device_eval_batch_size"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value}.")
        metric, direction = self.metric_for_best_model, self.greater_is_better
        super().__post_init__()
        # The parent fills these in for the loss. They stay open until `completed` knows the task.
        self.metric_for_best_model, self.greater_is_better = metric, direction

    def _refuse_fixed(self) -> None:
        for name, (value, reason) in _FIXED.items():
            if getattr(self, name) != value:
                raise ValueError(f"{name} cannot be set: {reason}.")

    @classmethod
    def from_plain(cls, plain: TrainingArguments) -> Self:
        """Return arguments that train as these say, so with no averaging of weights and no early stopping.

        Raises:
            ValueError: If one of them cannot be honoured.
        """
        # The constructor would set up the devices again, and take values that the parent filled in for the user's.
        args = object.__new__(cls)
        args.__dict__ = {"weight_averaging": 0, "early_stopping_patience": 0} | vars(plain)
        for each in fields(TrainingArguments):
            # Some of the parent's defaults are among the refused values, and the user did not ask for those.
            if each.name in _FIXED and getattr(plain, each.name) == each.default:
                setattr(args, each.name, _FIXED[each.name][0])
        args._refuse_fixed()
        return args

    def completed(self, config: AffectConfig, rows: int, validates: bool) -> Self:
        """Return a copy in which every choice that was left open is made.

        Args:
            config: The model's config, which gives its task and its own defaults.
            rows: The number of labelled training rows.
            validates: Whether there are validation rows.
        """
        if config.transition_prior and not self.calibrate:
            raise ValueError("Calibration chooses the strength of transition_prior. Leave out --no_calibrate.")
        args = copy.copy(self)
        metric = config.get_task().selection_metric
        for name, value in {**config.training_defaults(max(rows, 1)), "metric_for_best_model": metric}.items():
            if getattr(args, name) is None:
                setattr(args, name, value)
        if args.greater_is_better is None:
            args.greater_is_better = not is_better_lower(str(args.metric_for_best_model))
        # DataParallel cannot divide a batch of prompts, so several GPUs take several processes.
        args._n_gpu = min(args.n_gpu, 1)
        if not validates:
            args.eval_strategy, args.load_best_model_at_end = "no", False
        return args

    def hub_options(self) -> dict[str, Any]:
        """Where `push_folder` pushes to."""
        return {
            "repo_id": self.hub_model_id or Path(self.output_dir).absolute().name,
            "private": self.hub_private_repo,
            "token": self.hub_token,
            "revision": self.hub_revision,
        }
