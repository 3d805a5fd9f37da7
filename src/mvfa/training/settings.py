"""A run's settings as flags, keywords and recipes give them: sorted by what they configure, and checked."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from mvfa.data.options import ReadOptions
from mvfa.hub.checkpoint import read_config
from mvfa.media.recipe import FeatureRecipe
from mvfa.models.configuration import AffectConfig
from mvfa.models.registry import MODEL_TYPES
from mvfa.options import checked, option, options_of, refuse_unknown
from mvfa.placement import PlacementOptions
from mvfa.reading import MIN_COVERAGE, MIN_COVERAGE_HELP, read_options
from mvfa.starter import STARTER, locate_model
from mvfa.tasks import TASK_SETTINGS, TASKS
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.recipe_files import with_recipe

DEFAULT_MODEL_TYPE = "mvfa"
# The arguments that transformers declares carry no mark of being incidental. Those whose names start like this only
# say where a run is saved, how it is logged, or how its batches travel.
_INCIDENTAL_IN_TRANSFORMERS = (
    *("output_dir", "resume_from_checkpoint", "save_total_limit", "push_to_hub", "hub_"),
    *("log", "disable_tqdm", "report_to", "run_name", "project", "trackio_", "debug", "skip_memory_metrics"),
    *("dataloader_", "ddp_", "local_rank", "use_cpu", "torch_empty_cache_steps"),
)


@checked
@dataclass
class RunOptions:
    """What to train, from what."""

    data: str | None = option(None, "A table, a folder of tables, a published data set, or a name such as sample.")
    model_type: str | None = option(None, "The model; by default mvfa, or that of --model.")
    backbone: str | None = option(None, "Hub id or folder of the LLM, or of the other models' text encoder.")
    backbone_revision: str | None = option(None, "Branch, tag or commit of the backbone.")
    model: str | None = option(None, "A trained model to fine-tune, such as starter.")
    probe: bool | None = option(
        None, "Fine-tune by fitting a linear probe to the frozen --model; by default with few labels."
    )
    cross_validate: bool | None = option(
        None, "Cross-validate, and train on all rows; by default with a probe, or with fewer than 400 labels."
    )
    recipe: str | None = option(None, "A built-in recipe's name, or a TOML file of settings. Flags override it.")
    min_coverage: float = option(MIN_COVERAGE, MIN_COVERAGE_HELP, low=0, high=1)
    report: bool = option(True, "Write report.html.")
    overwrite_output_dir: bool = option(False, "Replace another run in output_dir. Your own files are never replaced.")


@dataclass(frozen=True)
class Settings:
    """What the user said about a run. `resolve` completes it from the data.

    Attributes:
        data: What to read: `run.data`, or the rows that were given in its place.
        config: The given options of the model's config.
        typed: Those of them that came from the user, and not from a recipe.
        reading: The given fields of `ReadOptions`, apart from `modalities`, which is the config's.
        features: The given fields of `FeatureRecipe`.
        arguments: The given fields of `MVFATrainingArguments`.
    """

    run: RunOptions
    data: Any
    placement: PlacementOptions
    config: dict[str, Any]
    typed: dict[str, Any]
    reading: dict[str, Any]
    features: dict[str, Any]
    arguments: dict[str, Any]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Sort flat settings, after laying them over their recipe's, and check all that needs no data.

        Raises:
            ValueError: If a name is unknown or belongs to another model, or a value is of the wrong type or too large.
        """
        flat = with_recipe({name: _as_typed(value) for name, value in given.items()})
        if flat.get("model"):
            flat["model"] = locate_model(given.get("model") or flat["model"])
        data = flat.get("data")
        if not isinstance(data, str | None):
            flat["data"] = f"<{type(data).__name__}>"
        known: list[str] = []

        def take(names: list[str]) -> dict[str, Any]:
            known.extend(names)
            return {name: flat.pop(name) for name in names if name in flat}

        run = RunOptions(**take(_option_names(RunOptions)))
        run.model_type = _model_type(run)
        config_class = MODEL_TYPES[run.model_type].config
        config = _checked_options(config_class, take(_option_names(config_class)))
        if run.model and not any(config.get(name) for name in TASK_SETTINGS):
            source_task = TASKS.get(read_config(run.model, {}).get("task", ""))
            if source_task and source_task.must_be_named:
                config["task"] = source_task.name
        settings = cls(
            run=run,
            data=data,
            placement=PlacementOptions(**take(_option_names(PlacementOptions))),
            config=config,
            typed={name: value for name, value in config.items() if name in given},
            reading=read_options(take(_option_names(ReadOptions))),
            features=take(_option_names(FeatureRecipe)),
            arguments=take([each.name for each in fields(MVFATrainingArguments) if each.init]),
        )
        refuse_unknown(flat, known, f"a model of type {run.model_type}")
        if not run.data or not settings.arguments.get("output_dir"):
            raise ValueError("Training needs --data and --output_dir.")
        FeatureRecipe(**settings.features)
        return settings

    @property
    def config_class(self) -> type[AffectConfig]:
        """The config class of the model to train."""
        return MODEL_TYPES[self.run.model_type or DEFAULT_MODEL_TYPE].config

    @property
    def is_from_starter(self) -> bool:
        """Whether the model to fine-tune is the starter."""
        return self.run.model == locate_model(STARTER)

    @property
    def model_name(self) -> str:
        """What to call the model to fine-tune."""
        return "the starter" if self.is_from_starter else str(self.run.model)

    @property
    def dataset_name(self) -> str | None:
        """What the card calls the data. Rows that were given in memory have no name."""
        return Path(self.data).stem if isinstance(self.data, str) else None

    @property
    def modalities(self) -> list[str] | None:
        """The modalities that were named, if any were."""
        return self.config.get("modalities")

    @property
    def on_cpu(self) -> bool:
        """Whether the user asked for the CPU."""
        return self.placement.device_map == "cpu" or bool(self.arguments.get("use_cpu"))


def is_incidental(argument: str) -> bool:
    """Whether the training argument of this name cannot change a run's result."""
    is_inherited = argument in TrainingArguments.__dataclass_fields__
    return argument in MVFATrainingArguments.incidental or (
        is_inherited and argument.startswith(_INCIDENTAL_IN_TRANSFORMERS)
    )


def _option_names(settings: type) -> list[str]:
    return [each.name for each in options_of(settings)]


def _as_typed(value: Any) -> Any:
    """Return a path, a dtype or a device as a flag would give it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, torch.dtype | torch.device):
        return str(value).removeprefix("torch.")
    return value


def _model_type(run: RunOptions) -> str:
    model_type = run.model_type or DEFAULT_MODEL_TYPE
    if run.model:
        model_type = read_config(run.model, {})["model_type"]
        if run.model_type not in (None, model_type):
            raise ValueError(f"{run.model} is of type {model_type}, so --model_type cannot be {run.model_type}.")
    if model_type not in MODEL_TYPES:
        raise ValueError(f"model_type must be one of {', '.join(MODEL_TYPES)}, not {model_type!r}.")
    return model_type


def _checked_options(config_class: type[AffectConfig], given: dict[str, Any]) -> dict[str, Any]:
    """Check each value's type and bounds. A whole config needs the data, but an empty one checks what it is given."""
    empty = object.__new__(config_class)
    for name, value in given.items():
        setattr(empty, name, value)
    return {name: getattr(empty, name) for name in given}
