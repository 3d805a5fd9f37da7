"""A model's files: `config.json`, its own weights in `model.safetensors`, and a stub that imports this package."""

import os
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME, SAFE_WEIGHTS_NAME, cached_file

from mvfa.files import staged_folder

STUB_MODULE = "modeling_mvfa"
# All that a model, its processor and any tokenizer save.
SAVED_FILES = (
    *(CONFIG_NAME, SAFE_WEIGHTS_NAME, f"{STUB_MODULE}.py", PROCESSOR_NAME),
    *("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "chat_template.jinja", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "bpe.codes", "spiece.model", "spm.model"),
    "sentencepiece.bpe.model",
)
_SHARED_HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download")


def take_hub_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Remove from `kwargs`, and return, the options that say where a repository's files come from."""
    options = {name: kwargs.pop(name, None) for name in (*_SHARED_HUB_OPTIONS, "revision", "subfolder", "proxies")}
    return {name: value for name, value in options.items() if value}


def backbone_hub_options(config: PreTrainedConfig, hub: dict[str, Any]) -> dict[str, Any]:
    return {"revision": config.base_model_revision} | {name: hub[name] for name in _SHARED_HUB_OPTIONS if name in hub}


def write_checkpoint(directory: str | os.PathLike[str], config: PreTrainedConfig, weights: dict[str, Tensor]) -> None:
    prefix = type(config).__name__.removesuffix("Config")
    classes = {f"Auto{role}": f"{prefix}{role}" for role in ("Config", "Model", "Processor")}
    config.architectures = [classes["AutoModel"]]
    config.auto_map = {auto: f"{STUB_MODULE}.{name}" for auto, name in classes.items()}
    with staged_folder(directory) as folder:
        tensors = {name: tensor.contiguous() for name, tensor in weights.items()}
        save_file(tensors, folder / SAFE_WEIGHTS_NAME, metadata={"format": "pt"})
        config.save_pretrained(folder)
        (folder / f"{STUB_MODULE}.py").write_text(f"from mvfa import {', '.join(classes.values())}  # noqa: F401\n")


def read_config(name: str, hub: dict[str, Any]) -> dict[str, Any]:
    try:
        settings = PreTrainedConfig.get_config_dict(name, **hub)[0]
    except (OSError, ValueError) as error:
        reason = "its config.json is damaged" if os.path.isdir(name) else "no such folder, or model on the Hub"  # noqa: PTH112
        raise ValueError(f"Cannot load a model from {name}: {reason}.") from error
    if "format_version" not in settings:
        raise ValueError(f"{name} does not hold a model that mvfa saved. A plain LLM goes in --backbone.")
    return settings


def read_weights(name: str, hub: dict[str, Any]) -> dict[str, Tensor]:
    try:
        return load_file(cached_file(name, SAFE_WEIGHTS_NAME, **hub))
    except (OSError, SafetensorError) as error:
        raise ValueError(f"{name}: {SAFE_WEIGHTS_NAME} is missing or damaged. Copy or download it again.") from error
