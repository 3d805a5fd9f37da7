"""What every model does: standardise its streams, conclude through its task, save and load."""

import inspect
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import wraps
from typing import Any, Self

import numpy as np
import torch
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from transformers import PreTrainedModel, set_seed
from transformers.utils import ModelOutput

from mvfa.hub.checkpoint import read_config, read_weights, take_hub_options, write_checkpoint
from mvfa.hub.push import push_saved
from mvfa.models.configuration import AffectConfig
from mvfa.models.familiarity import StreamFamiliarity, summarize_rows
from mvfa.models.layers import ByStream, Frames, Standardizer
from mvfa.models.migrations import migrate_weights
from mvfa.models.processing import AffectProcessor, Example
from mvfa.models.streams import all_frames, pad_frames, sample_frames
from mvfa.options import refuse_unknown
from mvfa.processes import ALONE, Processes
from mvfa.sequences import batches, evenly_spaced
from mvfa.starter import locate_model
from mvfa.tasks import Estimates

logger = logging.getLogger(__name__)

FAMILIARITY_ROWS = 2000
PLACEMENT = ("dtype", "device_map", "max_memory", "offload_folder", "quantization_config")
# `AutoModel` and `pipeline` pass these along for their own use.
_AUTO_KEYWORDS = ("trust_remote_code", "adapter_kwargs", "code_revision", "name_or_path")


@dataclass
class AffectOutput(ModelOutput):
    """What a model gives for a batch.

    Attributes:
        logits: (rows, answers), the log-probabilities of the classes or of MVFA's grid of scores. They are
            calibrated in evaluation mode.
        predictions: (rows,), a class index or a score.
        details: Further values by row, such as `review_score`, or a score's `low` and `high`.
        hidden_states: With `output_hidden_states`, one tensor: (rows, width), all the modalities fused.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    predictions: Tensor | None = None
    details: dict[str, Tensor] | None = None
    hidden_states: tuple[Tensor, ...] | None = None


def output_options(forward: Callable[..., AffectOutput]) -> Callable[..., Any]:
    """Let a `forward` take `output_hidden_states` and `return_dict`, and refuse `output_attentions` if it has none."""
    signature = inspect.signature(forward)

    @wraps(forward)
    def with_options(
        self: Any, *args: Any, output_hidden_states: bool | None = None, return_dict: bool | None = None, **kwargs: Any
    ) -> Any:
        if "output_attentions" not in signature.parameters and kwargs.pop("output_attentions", None):
            raise ValueError(f"{type(self).__name__} does not take output_attentions: it keeps no attention weights.")
        output = forward(self, *args, **kwargs)
        if not (self.config.output_hidden_states if output_hidden_states is None else output_hidden_states):
            output = replace(output, hidden_states=None)
        return output.to_tuple() if return_dict is False else output

    own = inspect.signature(with_options, follow_wrapped=False).parameters
    parameters = [*signature.parameters.values(), own["output_hidden_states"], own["return_dict"]]
    with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return with_options


class AffectModel(PreTrainedModel):
    """Base of all models. `forward` takes the batches of the model's processor.

    A `forward` that has a parameter named `epoch` or `row_indices` also gets, in training, the number of epochs done
    and each row's position among the training rows.

    Args:
        config: The model works on a copy, so that it changes nothing for others that were built from the same one.
    """

    config: AffectConfig
    accepts_loss_kwargs = False  # The loss is a plain mean over rows.

    def __init__(self, config: AffectConfig) -> None:
        super().__init__(deepcopy(config))
        self.task = config.get_task()
        widths = {name: spec["width"] for name, spec in config.streams.items()}
        self.standardizers = ByStream(
            {name: Standardizer(width, config.clip_deviations, config.stream_noise) for name, width in widths.items()}
        )
        self.familiarity = ByStream({name: StreamFamiliarity(width) for name, width in widths.items()})

    @classmethod
    def for_run(cls, config: Any, shared: dict[Any, Any], seed: int, **placement: Any) -> Self:
        """Build a model to train, with initial weights that depend on the seed alone.

        Args:
            shared: Where a model may keep what the next run can use again, such as a frozen LLM.
            placement: `dtype` and `device_map`.
        """
        set_seed(seed)
        return cls(config, **placement)

    def _init_weights(self, module: nn.Module) -> None:
        """Keep torch's own initialisation."""

    def _standardize(self, streams: dict[str, Tensor], stream_masks: dict[str, Tensor]) -> dict[str, Frames]:
        """Return a batch's streams in standard deviations, on the model's device."""
        standardized = {}
        for name in self.config.streams:
            standardizer = self.standardizers[name]
            device = standardizer.mean.device
            standardized[name] = Frames(standardizer(streams[name].to(device)), stream_masks[name].to(device))
        return standardized

    def _conclude(
        self, loss: Tensor | None, estimates: Estimates, present: Mapping[str, Tensor], fused: Tensor | None = None
    ) -> AffectOutput:
        """Have the task calibrate and decide.

        Args:
            present: By modality, (rows,), true where a row has it.
            fused: (rows, width), the vector that the estimates were made from.
        """
        calibration = {} if self.training else self.config.calibration or {}
        device = next(iter(estimates.values())).device
        with torch.autocast(device.type, enabled=False):
            details = self.task.conclude(
                estimates, {name: each.to(device) for name, each in present.items()}, calibration
            )
        logits, predictions = details.pop("logits", None), details.pop("predictions")
        return AffectOutput(loss, logits, predictions, details, hidden_states=None if fused is None else (fused,))

    def embed(self, **batch: Any) -> Tensor:
        """Return each row's modalities as one fused vector, (rows, width).

        Example:
            >>> model.embed(**processor(rows)).shape
            torch.Size([8, 576])
        """
        batch.pop("labels", None)
        hidden_states = self(**batch, output_hidden_states=True).hidden_states
        if hidden_states is None:
            raise ValueError(f"{type(self).__name__} gives no fused vector. Its `forward` must pass one to `conclude`.")
        return hidden_states[-1]

    def prepare(
        self,
        examples: Sequence[Example],
        budget: float | None = None,
        progress: bool = False,
        processes: Processes = ALONE,
    ) -> None:
        """Do now whatever work on these rows can be reused over epochs, holding at most `budget` bytes in memory."""

    def read_turn(self, example: Example) -> Any:
        """Do now the work on a dialogue's latest turn. It is reused for as long as the caller keeps the result."""

    def training_state(self) -> dict[str, Tensor]:
        """Return the tensors, beside the weights, that a resumed run needs and a saved model must not hold."""
        return {}

    def learning_rate_scale(self, parameter_name: str) -> float:
        """Return the share of the learning rate that a parameter trains at."""
        return 1.0

    def training_lengths(self, examples: Sequence[Example]) -> list[int] | None:
        """Return each row's length if padding is costly enough that training should batch rows by it."""
        return None

    def text_features(self, examples: Sequence[Example]) -> np.ndarray | None:
        """Return (rows, width), what a frozen backbone makes of each row's text, or `None` if the model has none."""
        return None

    @torch.no_grad()
    def fit_statistics(self, examples: Sequence[Example], processor: AffectProcessor) -> None:
        """Fit the standardizers on training rows. Those of a trained model change only where they no longer fit."""
        for name, spec in self.config.streams.items():
            rows, standardizer = _frames_of(examples, name), self.standardizers[name]
            if not rows:
                continue
            was_fitted, max_frames = standardizer.fitted, self.config.max_frames
            changed = standardizer.fit(sample_frames(rows, max_frames), all_frames(rows, max_frames), len(rows))
            if was_fitted and changed:
                logger.info("Refitted the scale of %d of %s's %d values to this data.", changed, name, spec["width"])

    @contextmanager
    def on_calibration_rows(self) -> Iterator[None]:
        """Set a calibration that decides aside, so that the rows which it was fitted to are not flattered by it."""
        calibration = self.config.calibration
        self.config.calibration = None if self.task.calibration_decides else calibration
        try:
            yield
        finally:
            self.config.calibration = calibration

    def fit_on_validation(self, predict: Callable[[Sequence[Example]], Any], examples: Sequence[Example]) -> None:
        """Make any choice that needs the trained model and rows that it has not seen. `predict` gives `Predictions`."""

    @torch.no_grad()
    def fit_familiarity(self, training: Sequence[Example], validation: Sequence[Example] = ()) -> None:
        """Learn what each stream looks like, so that `unfamiliar_streams` can tell input that is unlike it."""
        groups = len({example.row.group for example in training} - {""})
        for name in self.config.streams:
            self.familiarity[name].fit(self._summaries(training, name), self._summaries(validation, name), groups)

    def _summaries(self, examples: Sequence[Example], name: str) -> Tensor:
        rows, width = evenly_spaced(_frames_of(examples, name), FAMILIARITY_ROWS), self.config.streams[name]["width"]
        padded = (Frames(*pad_frames(batch, width, self.config.max_frames)) for batch in batches(rows, 32))
        return torch.cat([torch.empty(0, 2, width), *map(summarize_rows, padded)])

    def unfamiliar_streams(self, streams: dict[str, Tensor], stream_masks: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return by stream (rows,), true where a row of the batch is unlike the training data."""
        return {name: self.familiarity[name](Frames(streams[name], stream_masks[name])) for name in self.config.streams}

    def get_nb_trainable_parameters(self) -> tuple[int, int]:
        """The numbers of trainable and of all parameters, as in peft."""
        return self.num_parameters(only_trainable=True), self.num_parameters()

    def print_trainable_parameters(self) -> None:
        trainable, total = self.get_nb_trainable_parameters()
        share = 100 * trainable / total
        print(f"trainable params: {trainable:,d} || all params: {total:,d} || trainable%: {share:.4f}")  # noqa: T201

    def stored_weights(self) -> dict[str, Tensor]:
        """The weights that belong in a checkpoint."""
        frozen = self._keys_to_ignore_on_save or ()
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen}

    def save_pretrained(self, save_directory: str | os.PathLike[str], is_main_process: bool = True) -> None:
        """Save the config and the trained weights, and none of a frozen backbone."""
        if is_main_process:
            write_checkpoint(save_directory, self.config, self.stored_weights())

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> CommitInfo:
        """Upload the model with a card. See `mvfa.hub.push.push_folder`."""
        return push_saved(self.save_pretrained, repo_id, **kwargs)

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], config: AffectConfig | None = None, **kwargs: Any
    ) -> Self:
        """Load a saved model from a folder or the Hub, or the `starter`, in evaluation mode.

        Args:
            kwargs: The Hub's options (`revision`, `token`, ...), `dtype`, `device_map` and `quantization_config`,
                and config fields to override. For MVFA, `backbone` takes an LLM that is already loaded.
        """
        name, hub = locate_model(pretrained_model_name_or_path), take_hub_options(kwargs)
        changes = {key: value for key, value in kwargs.items() if not key.startswith("_") and key not in _AUTO_KEYWORDS}
        changes.setdefault("dtype", changes.pop("torch_dtype", None))
        options = {key: changes.pop(key, None) for key in (*PLACEMENT, "backbone")}
        options = {key: value for key, value in options.items() if value is not None}
        refuse_unknown(changes, [each.name for each in fields(cls.config_class)], "from_pretrained")

        stored = read_config(name, hub)
        if stored["model_type"] != cls.config_class.model_type:
            raise ValueError(f"{name} holds a model of type {stored['model_type']!r}. Load it with AutoModel.")
        settings = cls.config_class.migrated(stored) if config is None else config.to_dict()
        settings = {key: value for key, value in settings.items() if key not in ("output_attentions", "dtype")}
        config = cls.config_class(**settings | changes | {"_name_or_path": name})

        weights = migrate_weights(stored, read_weights(name, hub))
        model = cls._for_loading(config, hub, **options)
        expected = {(key, tensor.shape) for key, tensor in model.stored_weights().items()}
        differing = expected ^ {(key, tensor.shape) for key, tensor in weights.items()}
        if differing:
            key, _ = min(differing)
            raise ValueError(f"{name}: the weights do not fit the config; {key} is missing, extra or misshapen.")
        model.load_state_dict(weights, strict=False)
        return model.eval()

    @classmethod
    def _for_loading(cls, config: Any, hub: dict[str, Any], **options: Any) -> Self:
        """A model of the right shape and in the right place, for stored weights to be loaded into."""
        raise NotImplementedError

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: see `AffectConfig.register_for_auto_class`."""


def _frames_of(examples: Sequence[Example], name: str) -> list[np.ndarray]:
    return [example.streams[name] for example in examples if name in example.streams]
