"""What the Trainer does beside its steps: averaging weights, watching the loss, and stopping early."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import TrainerCallback, TrainerControl, TrainerState

from mvfa.models.processing import Example
from mvfa.processes import Processes
from mvfa.training.arguments import MVFATrainingArguments

LIVE_WEIGHTS_NAME = "live_weights.safetensors"
LOSSES_NAME = "losses.json"


class WeightAveraging(TrainerCallback):
    """Keeps a running mean of the trained weights. The mean is what is evaluated and saved; a checkpoint also holds
    the live weights, from which training resumes."""

    def __init__(self, model: nn.Module, share: float) -> None:
        self.share = share
        self.parameters = {name: each for name, each in model.named_parameters() if each.requires_grad and share}
        # This holds the mean, or the live weights while the mean is applied.
        self.other: dict[str, torch.Tensor] = {}

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not self.other:
            self.other = {name: parameter.detach().clone() for name, parameter in self.parameters.items()}

    @torch.no_grad()
    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.other:
            weight = min(1, 1 / (self.share * state.global_step))
            torch._foreach_lerp_(list(self.other.values()), list(self.parameters.values()), weight)

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not (args.load_best_model_at_end and state.best_model_checkpoint):
            self._swap()
        self.other = {}

    @torch.no_grad()
    def _swap(self) -> None:
        for name, other in self.other.items():
            own = self.parameters[name].detach().clone()
            self.parameters[name].copy_(other)
            self.other[name] = own

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def save(self, checkpoint: Path) -> None:
        """Store the live weights. Call it while the mean is applied."""
        if self.other:
            save_file(self.other, checkpoint / LIVE_WEIGHTS_NAME)

    def load(self, checkpoint: Path) -> None:
        """Go back to the live weights. Call it once the checkpoint's model is loaded."""
        if self.parameters and (checkpoint / LIVE_WEIGHTS_NAME).exists():
            live = load_file(checkpoint / LIVE_WEIGHTS_NAME)
            self.other = {name: live[name].to(parameter.device) for name, parameter in self.parameters.items()}
            self._swap()


class LossRecord:
    """The training losses. They are looked at only before a log or a save, so that no step waits for the device."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.total, self.batches = 0.0, 0
        self._unchecked: list[tuple[int, torch.Tensor, torch.Tensor]] = []

    @property
    def mean(self) -> float:
        """The mean loss of every batch of the run, on all processes and before any resume too."""
        return self.total / max(self.batches, 1)

    def add(self, step: int, row_indices: torch.Tensor, loss: torch.Tensor) -> None:
        self._unchecked.append((step, row_indices, loss.detach()))

    def check(self, examples: Sequence[Example], processes: Processes) -> None:
        """Count the new losses, and raise a `ValueError` that names the rows of the first that is not finite."""
        own = [(step, rows.tolist(), loss.mean().item()) for step, rows, loss in self._unchecked]
        self._unchecked = []
        for step, rows, loss in processes.gather(own):
            if not math.isfinite(loss):
                ids = ", ".join(examples[row].row.id for row in sorted(rows))
                raise ValueError(
                    f"The loss became {loss} at step {step}, on the rows {ids}. "
                    "Lower --learning_rate, or give --dtype float32."
                )
            self.total, self.batches = self.total + loss, self.batches + 1

    def save(self, checkpoint: Path) -> None:
        (checkpoint / LOSSES_NAME).write_text(json.dumps([self.total, self.batches]))

    def load(self, checkpoint: Path) -> None:
        self.total, self.batches = json.loads((checkpoint / LOSSES_NAME).read_bytes())


class EarlyStopping(TrainerCallback):
    """Reads its patience from the log, so that a run that is resumed after its last evaluation stops as well."""

    def on_step_end(self, args: MVFATrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        best = state.best_global_step or state.global_step
        since_best = sum("eval_loss" in entry and entry["step"] > best for entry in state.log_history)
        if 0 < args.early_stopping_patience <= since_best:
            control.should_training_stop = True
            control.should_evaluate = control.should_save = False

    on_epoch_end = on_step_end
