"""The base of the models that fine-tune a BERT-style text encoder and store it whole."""

from typing import Any, Self

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.initialization import no_init_weights

from mvfa.backbone.loading import max_positions
from mvfa.hardware import fastest_dtype
from mvfa.hub.checkpoint import backbone_hub_options
from mvfa.models.configuration import AffectConfig
from mvfa.models.layers import Frames
from mvfa.models.modeling import AffectModel
from mvfa.options import checked, option


@checked
class EncoderConfig(AffectConfig):
    """Base of the configs of ALMT and EMT-DS.

    Args:
        encoder_config: The text encoder's own config, so that a saved model opens without its repository.
    """

    default_backbone = "google-bert/bert-base-uncased"

    encoder_lr_scale: float = option(0.1, "The text encoder's share of the learning rate; 0 freezes it.", low=0)
    encoder_config: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.encoder_config:  # RoBERTa reserves two positions
            self.max_text_tokens = min(self.max_text_tokens, max_positions(self.get_encoder_config()) - 2)

    def get_encoder_config(self) -> PreTrainedConfig:
        return AutoConfig.for_model(**self.encoder_config or {})

    @classmethod
    def _from_backbone(cls, config: PreTrainedConfig) -> dict[str, Any]:
        return {"encoder_config": config.to_diff_dict()}


class EncoderModel(AffectModel):
    """Base of ALMT and EMT-DS.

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
        if config.uses_text and backbone is None:
            hub = backbone_hub_options(config, {})
            backbone = AutoModel.from_pretrained(
                config.base_model_name_or_path, dtype=torch.float32, trust_remote_code=False, **hub
            )
        if backbone is not None:
            config.update(config._from_backbone(backbone.config))
            if getattr(backbone, "pooler", None) is not None:
                backbone.pooler = None  # it would be stored and never trained
            backbone.requires_grad_(config.encoder_lr_scale > 0)
        self.encoder = backbone
        self.encoder_dtype = getattr(torch, dtype) if isinstance(dtype, str) and dtype != "auto" else dtype
        self.build()
        self.post_init()
        if device_map is not None:
            self.to(("cuda" if torch.cuda.is_available() else "cpu") if device_map == "auto" else device_map)

    def build(self) -> None:
        """Create the layers beside the text encoder."""
        raise NotImplementedError

    @classmethod
    def _for_loading(cls, config: Any, hub: dict[str, Any], **options: Any) -> Self:
        if unsupported := options.keys() - {"dtype", "device_map"}:
            raise ValueError(f"A model of type {config.model_type} does not take {min(unsupported)}.")
        with no_init_weights():
            encoder = (
                AutoModel.from_config(config.get_encoder_config(), dtype=torch.float32) if config.uses_text else None
            )
        return cls(config, encoder, **options)

    def learning_rate_scale(self, parameter_name: str) -> float:
        return self.config.encoder_lr_scale if parameter_name.startswith("encoder.") else 1.0

    def _encode_text(self, input_ids: Tensor | None, attention_mask: Tensor | None) -> Frames:
        """The encoder's last hidden states."""
        assert self.encoder is not None and input_ids is not None and attention_mask is not None
        mask, device = attention_mask.bool(), input_ids.device.type
        dtype = fastest_dtype(device) if self.encoder_dtype in (None, "auto") else self.encoder_dtype
        inputs, copies = torch.stack([input_ids, ~Frames(input_ids, mask).padding], dim=1), None
        if not self.config.encoder_lr_scale:  # a frozen encoder gives equal texts equal states
            self.encoder.eval()
            inputs, copies = inputs.unique(dim=0, return_inverse=True)
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            states = self.encoder(input_ids=inputs[:, 0], attention_mask=inputs[:, 1])[0].float()
        return Frames(states if copies is None else states[copies], mask)
