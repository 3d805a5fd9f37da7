"""The base of the models that fine-tune a BERT-style text encoder and store it whole."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.initialization import no_init_weights

from mvfa.backbone.loading import max_positions
from mvfa.backbone.prefix_cache import default_budget
from mvfa.hardware import fastest_dtype
from mvfa.hub.checkpoint import backbone_hub_options
from mvfa.models.configuration import AffectConfig
from mvfa.models.layers import Frames
from mvfa.models.modeling import AffectModel, AffectOutput
from mvfa.models.processing import Example
from mvfa.models.text_states import TextStates
from mvfa.options import checked, option
from mvfa.processes import ALONE, Processes
from mvfa.tasks import Estimates


@checked
class EncoderConfig(AffectConfig):
    """Base of the configs of models that have a text encoder.

    Args:
        encoder_config: The text encoder's own config, so that a saved model opens without its repository.
    """

    default_backbone = "google-bert/bert-base-uncased"
    stores_backbone = True

    encoder_lr_scale: float = option(
        0.1, "The text encoder's share of the learning rate; 0 freezes it.", low=0, from_data=True
    )
    encoder_config: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.encoder_config:
            # RoBERTa reserves two of its positions.
            self.max_text_tokens = min(self.max_text_tokens, max_positions(self.get_encoder_config()) - 2)

    @property
    def tunes_encoder(self) -> bool:
        """Whether there is a text encoder, and it is not frozen."""
        return self.uses_text and self.encoder_lr_scale > 0

    def get_encoder_config(self) -> PreTrainedConfig:
        return AutoConfig.for_model(**self.encoder_config or {})

    @classmethod
    def _from_backbone(cls, config: PreTrainedConfig) -> dict[str, Any]:
        return {"encoder_config": config.to_diff_dict()}

    def training_defaults(self, rows: int) -> dict[str, Any]:
        return {
            "learning_rate": 4e-4,
            "per_device_train_batch_size": 32 if rows >= 2000 else 16,
            "num_train_epochs": epochs_for(rows, 200 if self.tunes_encoder else 700),
        }

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | ({} if self.uses_text else {"encoder_lr_scale": "without text"})


def epochs_for(rows: int, effort: float) -> int:
    """Return from 2 to 30 epochs. Four times the rows get half the epochs, and so twice the steps."""
    return min(max(round(effort / math.sqrt(rows)), 2), 30)


class EncoderModel(AffectModel):
    """Base of models that have a text encoder. A subclass creates its layers in `build` and uses them in `forward`.

    Args:
        backbone: A loaded text encoder. By default the config's is loaded, if the model uses text.
        dtype: The precision of the encoder's arithmetic; by default the fastest. Its weights stay in float32.
    """

    config: EncoderConfig
    supports_gradient_checkpointing = True

    def __init__(
        self, config: EncoderConfig, backbone: PreTrainedModel | None = None, dtype: Any = None, device_map: Any = None
    ) -> None:
        super().__init__(config)
        config = self.config
        if config.uses_text and backbone is None:
            hub = backbone_hub_options(config, {})
            backbone = AutoModel.from_pretrained(
                config.base_model_name_or_path, dtype=torch.float32, trust_remote_code=False, use_kernels=False, **hub
            )
        if backbone is not None:
            config.update(config._from_backbone(backbone.config))
            if getattr(backbone, "pooler", None) is not None:
                backbone.pooler = None  # It would be stored and never trained.
            backbone.requires_grad_(config.tunes_encoder).train(config.tunes_encoder)
        self.encoder = backbone
        self.encoder_dtype = getattr(torch, dtype) if isinstance(dtype, str) and dtype != "auto" else dtype
        self.text_states = TextStates()
        self.register_load_state_dict_post_hook(EncoderModel._drop_stale_states)
        self.build()
        self.post_init()
        if device_map is not None:
            self.to(("cuda" if torch.cuda.is_available() else "cpu") if device_map == "auto" else device_map)

    def build(self) -> None:
        """Create the layers beside the text encoder."""
        raise NotImplementedError

    @classmethod
    def for_run(cls, config: Any, shared: dict[Any, Any], seed: int, **placement: Any) -> Self:
        model = super().for_run(config, shared, seed, **placement)
        model.text_states = shared.setdefault(TextStates, model.text_states)
        model._drop_stale_states()
        return model

    @classmethod
    def _for_loading(cls, config: Any, hub: dict[str, Any], **options: Any) -> Self:
        if unsupported := options.keys() - {"dtype", "device_map"}:
            raise ValueError(f"A model of type {config.model_type} does not take {min(unsupported)}.")
        with no_init_weights():
            encoder = (
                AutoModel.from_config(config.get_encoder_config(), dtype=torch.float32) if config.uses_text else None
            )
        return cls(config, encoder, **options)

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder stays in evaluation mode, so that its states do not depend on when they were read."""
        self.training = mode
        for module in self.children():
            if module is not self.encoder or self.config.tunes_encoder:
                module.train(mode)
        return self

    def prepare(
        self,
        examples: Sequence[Example],
        budget: float | None = None,
        progress: bool = False,
        processes: Processes = ALONE,
    ) -> None:
        """Have a frozen encoder read the rows' texts now, and keep as many of their states as fit in `budget` bytes."""
        if self.encoder is None or self.config.tunes_encoder:
            return
        self._drop_stale_states()
        budget = default_budget(torch.device("cpu"), self.text_states.nbytes) if budget is None else budget
        max_tokens = budget / (self.encoder.config.hidden_size * torch.float32.itemsize)
        self.text_states.keep((tuple(each.text or ()) for each in examples), self._run_encoder, max_tokens, progress)

    def learning_rate_scale(self, parameter_name: str) -> float:
        return self.config.encoder_lr_scale if parameter_name.startswith("encoder.") else 1.0

    def training_lengths(self, examples: Sequence[Example]) -> list[int] | None:
        return [len(example.text or ()) for example in examples] if self.config.tunes_encoder else None

    def modality_widths(self) -> dict[str, int]:
        """Return the width of each modality's frames, in the order in which `encode` gives them."""
        text = {} if self.encoder is None else {"text": self.encoder.config.hidden_size}
        return text | {name: spec["width"] for name, spec in self.config.streams.items()}

    def encode(
        self,
        streams: dict[str, Tensor],
        stream_masks: dict[str, Tensor],
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> dict[str, Frames]:
        """Return a batch by modality: the text encoder's last hidden states, and then the standardised streams."""
        standardized = self._standardize(streams, stream_masks)
        if self.encoder is None or input_ids is None or attention_mask is None:
            return standardized
        return {"text": self._encode_text(input_ids.to(self.device), attention_mask.to(self.device)), **standardized}

    def conclude(
        self, loss: Tensor | None, estimates: Estimates, modalities: dict[str, Frames], fused: Tensor
    ) -> AffectOutput:
        """Return the model's output.

        Args:
            loss, estimates: What the head gave.
            modalities: What `encode` gave.
            fused: (rows, width), the vector that the head read. It is what `embed` returns.
        """
        return self._conclude(loss, estimates, {name: frames.present for name, frames in modalities.items()}, fused)

    def _encode_text(self, input_ids: Tensor, attention_mask: Tensor) -> Frames:
        mask = attention_mask.bool()
        if self.config.tunes_encoder:
            return Frames(self._run_encoder(input_ids, mask), mask)
        return Frames(self.text_states.get(input_ids, mask, self._run_encoder, self.modality_widths()["text"]), mask)

    def _run_encoder(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        assert self.encoder is not None
        text, device = Frames(input_ids.to(self.device), mask.to(self.device)), self.device.type
        dtype = fastest_dtype(device) if self.encoder_dtype in (None, "auto") else self.encoder_dtype
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            return self.encoder(input_ids=text.values, attention_mask=(~text.padding).long())[0].float()

    def _drop_stale_states(self, *_: Any) -> None:
        """Forget the kept states if they came from other weights, or from another precision."""
        if self.encoder is not None and not self.config.tunes_encoder:
            sums = [float(weights.detach().sum()) for weights in self.encoder.parameters()]
            self.text_states.belong_to((self.encoder_dtype, *sums))
