"""Completing a run's settings from its data, once, into the objects that it trains with and is known by."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from mvfa.data.protocol import with_centering
from mvfa.digests import file_digest, model_folder_digest
from mvfa.hardware import fastest_dtype
from mvfa.models.configuration import AffectConfig
from mvfa.options import options_of
from mvfa.pinning import refuse_moved_backbone
from mvfa.placement import single_device
from mvfa.processes import ALONE, Processes
from mvfa.reading import modalities_of
from mvfa.run_files.record import RunRecord
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.finetuning import inherited_settings, probe_settings
from mvfa.training.run_data import Splits
from mvfa.training.settings import Settings, is_incidental

# These of the training arguments are suited to the model and the number of rows.
_SHOWN_ARGUMENTS = ("num_train_epochs", "per_device_train_batch_size", "learning_rate")
_SHOWN_ITEMS = 12


class _PlacedArguments(MVFATrainingArguments):
    """Arguments that train on the device which the user named. The parent's always take the first GPU."""

    _named_device: torch.device | None = None

    @property
    def device(self) -> torch.device:
        return self._named_device or super().device

    def place(self, device: torch.device) -> None:
        """Have the Trainer, and the Accelerator that it makes, use this device."""
        self._named_device = self.distributed_state.device = device
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)


@dataclass(frozen=True)
class ResolvedRun:
    """A run in which no choice is left open.

    Attributes:
        settings: What the user gave.
        arguments: They also set up Accelerate for this process, so train with them before resolving another run.
        placement: `dtype` and `device_map`, for building the model.
        source: The config of the model to fine-tune, if there is one.
        record: The run's identity, as `run.json` will hold it.
    """

    settings: Settings
    splits: Splits
    config: AffectConfig
    arguments: MVFATrainingArguments
    placement: dict[str, Any]
    source: AffectConfig | None
    record: RunRecord

    def describe(self) -> str:
        """Return a few lines on what is trained where, and on the settings that were chosen from the data."""
        config, given = self.config, self.settings.config | self.settings.arguments
        chosen = {
            each.name: getattr(config, each.name) for each in options_of(config) if each.metadata.get("from_data")
        }
        if not self.splits.plan.fits_probe:
            chosen |= {name: getattr(self.arguments, name) for name in _SHOWN_ARGUMENTS}
        if self.arguments.max_steps > 0:
            del chosen["num_train_epochs"]
        unused = config.unused_settings()
        shown = [
            f"{name}={_typed(value)}"
            for name, value in chosen.items()
            if name not in given and name not in unused and value is not None
        ]
        counts = ", ".join(f"{len(rows):,} {name}" for name, rows in self.splits.rows.items())
        backbone = f" on {config.base_model_name_or_path}" if config.base_model_name_or_path else ""
        action = f"Fine-tuning {self.settings.model_name}" if self.source else f"Training {config.model_type}"
        lines = [
            f"{action}{backbone}, with {counts} rows.",
            f"Device: {self.record.device}, {self.placement['dtype']}.",
            f"Chosen from the data: {' '.join(shown) or 'nothing'}",
        ]
        if plan := self.splits.plan.describe():
            lines.append(plan)
        if ignored := [f"{name} ({unused[name]})" for name in self.settings.config if name in unused]:
            lines.append(f"Settings that have no effect: {', '.join(ignored)}.")
        return "\n  ".join(lines)


def training_arguments(settings: Settings, processes: Processes = ALONE) -> MVFATrainingArguments:
    """Check and build the given training arguments, for the device that `device_map` names."""
    device_map = settings.placement.device_map
    if settings.arguments.get("use_cpu") and device_map not in (None, "cpu"):
        raise ValueError(f"--use_cpu contradicts --device_map {device_map}. Give one of them.")
    if processes.count > 1 and device_map not in (None, "cpu"):
        raise ValueError(f"Each of several processes takes a GPU of its own, so --device_map cannot be {device_map}.")
    # Accelerate joins processes that have no GPU only when it is told to use the CPU.
    on_cpu = settings.on_cpu or (processes.count > 1 and not torch.accelerator.is_available())
    given: dict[str, Any] = {**settings.arguments, "use_cpu": on_cpu}
    arguments = _PlacedArguments(**given)
    device = single_device(device_map)
    if device is not None:
        arguments.place(device)
    return arguments


def resolve(
    settings: Settings,
    splits: Splits,
    processes: Processes = ALONE,
    config: AffectConfig | None = None,
    build_config: Callable[..., AffectConfig] | None = None,
) -> ResolvedRun:
    """Make every choice that the settings leave open, and check the result. No weights are loaded.

    Args:
        processes: Those that will train this one model together.
        config: That of a run which differs from this one only in its training arguments, to save making it again.
        build_config: As for `Run.from_settings`.
    """
    source = AutoConfig.from_pretrained(settings.run.model, trust_remote_code=False) if settings.run.model else None
    from_data = partial(build_config, settings.config_class) if build_config else settings.config_class.from_data
    config = config or _configure(settings, splits, source, from_data)
    used = set(config.modalities or ())
    trainable = sum(row.label is not None and not used.isdisjoint(modalities_of(row)) for row in splits.rows["train"])
    validates = any(row.label is not None for row in splits.rows.get("validation", ()))
    arguments = training_arguments(settings, processes).completed(config, trainable, validates)
    metrics = ["loss", *config.get_task().metric_names()]
    if str(arguments.metric_for_best_model).removeprefix("eval_") not in metrics:
        raise ValueError(
            f"metric_for_best_model is {arguments.metric_for_best_model!r}. "
            f"For this task choose from {', '.join(metrics[:20])}."
        )

    device_map = settings.placement.device_map or str(arguments.device)
    dtype = settings.placement.dtype or str(fastest_dtype(device_map)).removeprefix("torch.")
    placement = {"dtype": dtype, "device_map": device_map}
    decisive = _config_identity(config)
    decisive |= {name: value for name, value in arguments.to_dict().items() if not is_incidental(name)}
    record = RunRecord(
        settings=decisive | {"dtype": dtype, "processes": processes.count, "folds": splits.plan.folds},
        data=splits.digests | _weights_identity(settings, config),
        columns=splits.columns,
        label_map=dict(settings.reading.get("label_map") or {}),
        min_coverage=settings.run.min_coverage,
        protocol=with_centering(splits.record.protocol, config.center_by),
        device=device_map,
    )
    return ResolvedRun(settings, splits, config, arguments, placement, source, record)


def _configure(
    settings: Settings, splits: Splits, source: AffectConfig | None, from_data: Callable[..., AffectConfig]
) -> AffectConfig:
    inherited = inherited_settings(source, splits.task, settings.config) if source else {}
    if splits.plan.fits_probe:
        inherited |= probe_settings(source)
    backbone, revision = inherited.pop("backbone", None), inherited.pop("backbone_revision", None)
    if settings.run.backbone or settings.run.backbone_revision:
        backbone, revision = settings.run.backbone or backbone, settings.run.backbone_revision
    elif source and not source.stores_backbone:
        refuse_moved_backbone(str(settings.run.model), backbone, revision)
    defaults = splits.config | inherited
    config = from_data(
        splits.rows["train"], backbone=backbone, backbone_revision=revision, defaults=defaults, **settings.config
    )
    if settings.run.backbone_revision and not config.base_model_revision:
        raise ValueError("--backbone_revision needs a backbone from the Hub. Leave it out.")
    return config


def _config_identity(config: AffectConfig) -> dict[str, Any]:
    values = json.loads(config.to_json_string(use_diff=False))
    incidental = {each.name for each in fields(config) if each.metadata.get("incidental")}
    # A local backbone is known by its content, wherever it stands.
    if not config.base_model_revision:
        incidental.add("base_model_name_or_path")
    identity = {"model_type": config.model_type}
    for name in sorted(config.stored_fields() - incidental):
        value = values.get(name)
        # A config that transformers wrote, such as a text encoder's, notes where and by which release it was read.
        if isinstance(value, dict):
            value = {key: each for key, each in value.items() if key not in ("transformers_version", "_name_or_path")}
        identity[name] = value
    return identity


def _weights_identity(settings: Settings, config: AffectConfig) -> dict[str, str]:
    digests = {}
    if config.base_model_name_or_path and not config.base_model_revision:
        digests["backbone's files"] = model_folder_digest(config.base_model_name_or_path)
    if settings.run.model:
        weights = os.fspath(cached_file(settings.run.model, SAFE_WEIGHTS_NAME))
        digests["source model's weights"] = file_digest(Path(weights))
    return digests


def _typed(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    more = ",..." if len(value) > _SHOWN_ITEMS else ""
    return ",".join(map(str, value[:_SHOWN_ITEMS])) + more
