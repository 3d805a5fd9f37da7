"""The flat settings of a run, as flags and recipes give them, sorted by what they configure."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from mvfa.hub.checkpoint import read_config
from mvfa.media.recipe import FeatureRecipe
from mvfa.models.configuration import AffectConfig
from mvfa.models.registry import MODEL_TYPES
from mvfa.options import option, refuse_unknown
from mvfa.training.arguments import MVFATrainingArguments

RECIPES = Path(__file__).with_name("recipes")


@dataclass
class DataOptions:
    """Where the rows are, and how to read them."""

    data: str = option("", "A table, a folder of tables, a published data set's files, or a name such as sample.")
    columns: list[str] | None = option(None, "Your names for our columns, as in text=Utterance label=Emotion.")
    encoding: str | None = option(None, "Encoding of text files; by default UTF-8.")
    decimal: str | None = option(None, "The decimal mark, . or , where the numbers leave it open.")

    def reading(self) -> dict[str, Any]:
        """The keywords of `load_dataset`."""
        columns: Any = self.columns
        if columns and not isinstance(columns, Mapping):
            if not all("=" in pair for pair in columns):
                raise ValueError(f"columns takes pairs such as text=Utterance, not {' '.join(columns)}.")
            columns = dict(pair.split("=", 1) for pair in columns)
        return {"columns": columns, "encoding": self.encoding, "decimal": self.decimal}


@dataclass
class PlacementOptions:
    """Where a model runs."""

    dtype: str | None = option(
        None, "Precision of a frozen backbone; by default the fastest.", choices=["bfloat16", "float16", "float32"]
    )
    device_map: str | None = option(None, "As in transformers, such as cpu or auto; by default a GPU if there is one.")

    def placement(self) -> dict[str, Any]:
        return {name: value for name in ("dtype", "device_map") if (value := getattr(self, name))}


@dataclass
class RunOptions(DataOptions, PlacementOptions):
    """What to train, from what."""

    model_type: str | None = option(None, "The model; by default mvfa.", choices=list(MODEL_TYPES))
    backbone: str | None = option(None, "Hub id or folder of the LLM, or of the other models' text encoder.")
    backbone_revision: str | None = option(None, "Branch, tag or commit of the backbone.")
    model: str | None = option(None, "A trained model to fine-tune.")
    recipe: str | None = option(None, "A built-in recipe's name, or a TOML file of settings. Flags override it.")
    report: bool = option(True, "Write report.html.")
    overwrite_output_dir: bool = option(False, "Replace another run in output_dir.")


@dataclass
class Settings:
    """A run's settings. Each dict holds only what was given."""

    run: RunOptions
    config: dict[str, Any] = field(default_factory=dict)
    features: dict[str, Any] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        flat = with_recipe({name: str(value) if isinstance(value, Path) else value for name, value in given.items()})
        settings = cls(
            RunOptions(**{each.name: flat.pop(each.name) for each in fields(RunOptions) if each.name in flat})
        )
        run = settings.run
        if run.model:
            stored = read_config(run.model, {})["model_type"]
            if run.model_type not in (None, stored):
                raise ValueError(
                    f"{run.model} is a model of type {stored}, so --model_type cannot be {run.model_type}."
                )
            run.model_type = stored
        run.model_type = run.model_type or "mvfa"
        refuse_unknown([run.model_type], list(MODEL_TYPES), "model_type")
        owners = {each.name: settings.arguments for each in fields(MVFATrainingArguments) if each.init}
        owners |= {each.name: settings.features for each in fields(FeatureRecipe) if "help" in each.metadata}
        owners |= {each.name: settings.config for each in settings.config_class.options()}
        refuse_unknown(list(flat), [*owners, *vars(run)], f"a model of type {run.model_type}")
        for name, value in flat.items():
            owners[name][name] = value
        if not run.data or not settings.arguments.get("output_dir"):
            raise ValueError("Training needs --data and --output_dir.")
        return settings

    @property
    def config_class(self) -> type[AffectConfig]:
        return MODEL_TYPES[self.run.model_type or "mvfa"].config


def read_toml(name: str, built_in: Path, kind: str) -> dict[str, Any]:
    """A user's file, or else the one of that name in the folder `built_in`."""
    path = Path(name) if Path(name).is_file() else built_in / f"{name}.toml"
    if not path.is_file():
        names = sorted(file.stem for file in built_in.glob("[!_]*.toml"))
        raise ValueError(f"There is no {kind} {name!r}. Give a TOML file, or one of {', '.join(names)}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def read_recipe(name: str) -> dict[str, Any]:
    """A recipe's settings, after those of the recipes that it `extends`."""
    own = read_toml(name, RECIPES, "recipe")
    inherited = {key: value for parent in own.pop("extends", []) for key, value in read_recipe(parent).items()}
    return inherited | own


def with_recipe(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings over those of the recipe that they name."""
    recipe = read_recipe(given["recipe"]) if given.get("recipe") else {}
    if any(given.get(name, recipe.get(name)) != recipe.get(name) for name in ("layout", "prompt_language", "task")):
        recipe.pop("template", None)  # it was written for the recipe's own
    return recipe | dict(given)
