"""What every model does: standardise its streams, apply its calibration, save and load."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from mvfa.backbone.transfer import send
from mvfa.hub.checkpoint import read_config, read_weights, take_hub_options, write_checkpoint
from mvfa.hub.push import push_saved
from mvfa.models.calibration import Calibration
from mvfa.models.configuration import AffectConfig
from mvfa.models.layers import ByStream, Frames, Standardizer
from mvfa.models.processing import AffectProcessor, Example
from mvfa.models.streams import sample_frames
from mvfa.options import refuse_unknown
from mvfa.tasks import Scores

PLACEMENT = ("dtype", "device_map", "max_memory", "offload_folder", "quantization_config")
# What `AutoModel` and `pipeline` pass along for their own use.
_AUTO_KEYWORDS = ("trust_remote_code", "adapter_kwargs", "code_revision", "name_or_path")


@dataclass
class AffectOutput(ModelOutput):
    """What a model gives for a batch. MVFA in training mode gives only the loss.

    Attributes:
        logits: (rows, answers), the log-probabilities of the classes or of MVFA's grid of scores. They are
            calibrated in evaluation mode.
        predictions: (rows,), a class index or a score.
        details: Further values by row, such as `review_score`, or a score's `low` and `high`.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    predictions: Tensor | None = None
    details: dict[str, Tensor] | None = None


class AffectModel(PreTrainedModel):
    """Base of the three models. `forward` takes the batches of the model's processor."""

    config: AffectConfig
    accepts_loss_kwargs = False  # the loss is a plain mean over rows
    epoch = 0.0  # the Trainer keeps it up to date, for losses that change over training

    def __init__(self, config: AffectConfig) -> None:
        super().__init__(config)
        self.task = config.get_task()
        self.standardizers = ByStream(
            {name: Standardizer(spec["width"], config.stream_noise) for name, spec in config.streams.items()}
        )

    def _init_weights(self, module: nn.Module) -> None:
        """Keep torch's own initialisation."""

    def _standardize(self, streams: dict[str, Tensor], stream_masks: dict[str, Tensor]) -> dict[str, Frames]:
        return {
            name: Frames(self.standardizers[name](streams[name]), stream_masks[name]) for name in self.config.streams
        }

    def prepare(self, examples: Sequence[Example], budget: float | None = None, progress: bool = False) -> None:
        """Do now whatever work on these rows can be reused over epochs, within `budget` bytes."""

    def learning_rate_scale(self, parameter_name: str) -> float:
        """The share of the learning rate that a parameter trains at."""
        return 1.0

    @torch.no_grad()
    def fit_statistics(self, examples: Sequence[Example], processor: AffectProcessor) -> None:
        """Fit, on training rows, every standardizer that has not been fitted."""
        for name in self.config.streams:
            rows = [example.streams[name] for example in examples if name in example.streams]
            if rows and not self.standardizers[name].fitted:
                self.standardizers[name].fit(sample_frames(rows, self.config.max_frames))

    def _class_output(
        self, loss: Tensor | None, logits: Tensor, masks: dict[str, Tensor], /, **details: Tensor
    ) -> AffectOutput:
        """`masks` has each modality's mask, (rows, length), whose first column says whether a row has it."""
        calibration = Calibration(**({} if self.training else self.config.calibration or {}))
        logits = logits.float() / calibration.temperature
        for name, factor in calibration.missing_factors.items():
            logits = logits.where(masks[name][:, :1], logits / factor)
        logits = logits.log_softmax(-1)
        entropy = torch.special.entr(logits.exp()).sum(-1) / math.log(logits.shape[-1])
        details["review_score"] = torch.lerp(entropy, details.get("conflict", entropy), calibration.conflict_weight)
        return AffectOutput(loss=loss, logits=logits, predictions=self._choose(logits), details=details)

    def _choose(self, log_probs: Tensor) -> Tensor:
        """The class with the highest probability / training rows ** `class_balance` (Menon et al. 2021)."""
        if self.config.class_balance:
            counts = np.array(self.config.label_counts)
            rows = np.where(counts, counts, counts.max())  # an unseen class is not favoured
            log_probs = log_probs - self.config.class_balance * send(rows, log_probs.device, np.float32).log()
        return log_probs.argmax(-1)

    def _score_output(self, loss: Tensor | None, scores: Tensor, logits: Tensor | None, spread: Tensor) -> AffectOutput:
        assert isinstance(self.task, Scores)
        low, high = self.task.low, self.task.high
        scores, details = scores.clamp(low, high), {"spread": spread}
        if interval := Calibration(**self.config.calibration or {}).interval:
            details["low"] = (scores - interval * spread).clamp(min=low)
            details["high"] = (scores + interval * spread).clamp(max=high)
        return AffectOutput(loss=loss, logits=logits, predictions=scores, details=details)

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
        """Load a saved model from a folder or the Hub, in evaluation mode.

        Args:
            kwargs: The Hub's options (`revision`, `token`, ...), `dtype`, `device_map` and `quantization_config`,
                and config fields to override. For MVFA, `backbone` takes an LLM that is already loaded.
        """
        name, hub = str(pretrained_model_name_or_path), take_hub_options(kwargs)
        kwargs = {key: value for key, value in kwargs.items() if key[0] != "_" and key not in _AUTO_KEYWORDS}
        kwargs.setdefault("dtype", kwargs.pop("torch_dtype", None))
        options = {key: value for key in (*PLACEMENT, "backbone") if (value := kwargs.pop(key, None)) is not None}
        refuse_unknown(list(kwargs), [each.name for each in fields(cls.config_class)], "from_pretrained")
        settings = read_config(name, hub) if config is None else config.to_dict()
        if settings["model_type"] != cls.config_class.model_type:
            raise ValueError(f"{name} holds a model of type {settings['model_type']!r}. Load it with AutoModel.")
        settings = {key: value for key, value in settings.items() if key not in ("output_attentions", "dtype")}
        config = cls.config_class(**settings | kwargs | {"_name_or_path": name})

        weights = read_weights(name, hub)
        model = cls._for_loading(config, hub, **options)
        expected = {key: tensor.shape for key, tensor in model.stored_weights().items()}
        if differing := sorted(dict(expected.items() ^ {key: each.shape for key, each in weights.items()}.items())):
            raise ValueError(
                f"{name}: the weights do not fit the config; {differing[0]} is missing, extra or misshapen."
            )
        model.load_state_dict(weights, strict=False)
        return model.eval()

    @classmethod
    def _for_loading(cls, config: Any, hub: dict[str, Any], **options: Any) -> Self:
        """A model of the right shape and in the right place, for stored weights to be loaded into."""
        raise NotImplementedError

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: see `AffectConfig.register_for_auto_class`."""
