"""Loading a backbone's config, tokenizer and weights, never with remote code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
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
from mvfa.hardware import default_device, fastest_dtype
from mvfa.hub_errors import hub_failure

# A backbone that states no limit is given this one.
MAX_POSITIONS = 2**20


@contextmanager
def _naming_failures(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"Cannot load {name}: {hub_failure(error)}") from error


def _is_chatglm(name: str, **hub: Any) -> bool:
    settings, _ = PreTrainedConfig.get_config_dict(name, **hub)
    return settings.get("model_type") == "chatglm"


def load_config(name: str, **hub: Any) -> PreTrainedConfig:
    """Load the config of a Hub id or folder, with the Hub's options `hub`."""
    with _naming_failures(name):
        if _is_chatglm(name, **hub):
            from mvfa.backbone import chatglm

            return chatglm.load_config(PreTrainedConfig.get_config_dict(name, **hub)[0])
        return AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)


def load_tokenizer(name: str, **hub: Any) -> PreTrainedTokenizerBase:
    """Load the tokenizer of a Hub id or folder, with the Hub's options `hub`."""
    with _naming_failures(name):
        if _is_chatglm(name, **hub):
            from mvfa.backbone import chatglm

            return chatglm.load_tokenizer(name, **hub)
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False, **hub)


def load_backbone(
    name: str, hub: dict[str, Any], dtype: Any = None, quantization: str | None = None, **placement: Any
) -> PreTrainedModel:
    """Load a frozen causal LM, straight onto the device that it will run on.

    Args:
        name: A Hub id or folder.
        hub: The Hub's options, such as `revision` and `token`.
        dtype: By default the fastest on that device.
        quantization: `"4bit"` or `"8bit"`, short for a usual `quantization_config`.
        placement: `device_map`, `quantization_config` and their like. By default it goes to a GPU if there is one.
    """
    config = load_config(name, **hub)
    model_class: Any = AutoModelForCausalLM
    if _is_chatglm(name, **hub):
        from mvfa.backbone.chatglm import ChatGLM3ForCausalLM as model_class  # type: ignore[no-redef]
    if placement.get("device_map") is None and default_device().type != "cpu":
        placement["device_map"] = default_device()
    dtype = fastest_dtype(placement.get("device_map")) if dtype in (None, "auto") else dtype
    if quantization and "quantization_config" not in placement:
        placement["quantization_config"] = quantization_config(quantization, dtype)
    with _naming_failures(name):
        backbone, report = model_class.from_pretrained(
            name,
            config=config,
            dtype=dtype,
            trust_remote_code=False,
            # Kernels from the Hub are downloaded code, fail offline, and may have no backward pass.
            use_kernels=False,
            output_loading_info=True,
            **hub,
            **placement,
        )
    if report["missing_keys"]:
        raise ValueError(f"{name} is not a whole causal LM: it lacks {', '.join(sorted(report['missing_keys'])[:3])}.")
    if re.fullmatch("[0-9a-f]{40}", hub.get("revision") or "") and not Path(name).is_dir():
        # The commit names the weights, so the cache of hidden states need not hash them.
        backbone.pinned_commit = hub["revision"]
    return backbone.requires_grad_(False)


def max_positions(config: PreTrainedConfig) -> int:
    """Return the longest prompt in which every token sees all earlier ones, at rotary frequencies that stay fixed."""
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [
        getattr(config, "max_position_embeddings", None),
        getattr(config, "sliding_window", None),
        rope.get("original_max_position_embeddings"),
        MAX_POSITIONS,
    ]
    return min(limit for limit in limits if limit)
