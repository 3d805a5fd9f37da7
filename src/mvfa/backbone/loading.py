"""Loading a backbone's config, tokenizer and weights, never with remote code."""

import math
from typing import Any

from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from mvfa.backbone.quantization import quantization_config
from mvfa.hardware import fastest_dtype


def _is_chatglm(name: str, **hub: Any) -> bool:
    return PreTrainedConfig.get_config_dict(name, **hub)[0].get("model_type") == "chatglm"


def load_config(name: str, **hub: Any) -> PreTrainedConfig:
    if _is_chatglm(name, **hub):
        from mvfa.backbone import chatglm

        return chatglm.load_config(PreTrainedConfig.get_config_dict(name, **hub)[0])
    return AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)


def load_tokenizer(name: str, **hub: Any) -> PreTrainedTokenizerBase:
    if _is_chatglm(name, **hub):
        from mvfa.backbone import chatglm

        return chatglm.load_tokenizer(name, **hub)
    return AutoTokenizer.from_pretrained(name, trust_remote_code=False, **hub)


def load_backbone(
    name: str, hub: dict[str, Any], dtype: Any = None, quantization: str | None = None, **placement: Any
) -> PreTrainedModel:
    """Load a causal LM. `placement` is `device_map`, `quantization_config` and their like.

    Args:
        quantization: `"4bit"` or `"8bit"`, short for a usual `quantization_config`.
    """
    model_class: Any = AutoModelForCausalLM
    if _is_chatglm(name, **hub):
        from mvfa.backbone.chatglm import ChatGLM3ForCausalLM as model_class  # type: ignore[no-redef]
    dtype = fastest_dtype(placement.get("device_map")) if dtype in (None, "auto") else dtype
    if quantization and "quantization_config" not in placement:
        placement["quantization_config"] = quantization_config(quantization, dtype)
    backbone, report = model_class.from_pretrained(
        name,
        config=load_config(name, **hub),
        dtype=dtype,
        trust_remote_code=False,
        output_loading_info=True,
        **hub,
        **placement,
    )
    if report["missing_keys"]:
        raise ValueError(f"{name} is not a whole causal LM: it lacks {', '.join(sorted(report['missing_keys'])[:3])}.")
    return backbone


def max_positions(config: PreTrainedConfig) -> int:
    """The longest prompt in which every token sees all earlier ones, at rotary frequencies that do not change."""
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [
        getattr(config, "max_position_embeddings", None),
        getattr(config, "sliding_window", None),
        rope.get("original_max_position_embeddings"),
    ]
    return int(min(min(filter(None, limits), default=math.inf), 2**20))
