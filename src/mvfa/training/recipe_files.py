"""Reading recipes and plans, which are TOML files: a user's own, or those that come with the package."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

RECIPES = Path(__file__).with_name("recipes")
# A recipe's template was written for these settings, and does not hold once a flag changes one of them.
_TEMPLATE_DEPENDS_ON = ("layout", "prompt_language", "task")


def read_toml(name: str, built_in: Path, kind: str) -> dict[str, Any]:
    """Read a user's file, or else the one of that name in the folder `built_in`.

    Args:
        kind: What to call the file in a message, such as `recipe`.
    """
    path = Path(name) if Path(name).is_file() else built_in / f"{name}.toml"
    if not path.is_file():
        names = sorted(file.stem for file in built_in.glob("[!_]*.toml"))
        raise ValueError(f"There is no {kind} {name!r}. Give a TOML file, or one of {', '.join(names)}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def read_recipe(name: str, extended_by: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a recipe's settings, laid over those of the recipes that it `extends`."""
    if name in extended_by:
        raise ValueError(f"The recipe {name} extends itself.")
    own = read_toml(name, RECIPES, "recipe")
    inherited: dict[str, Any] = {}
    for parent in own.pop("extends", []):
        inherited |= read_recipe(parent, (*extended_by, name))
    return inherited | own


def with_recipe(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the given settings, laid over those of the recipe that they name."""
    recipe = read_recipe(given["recipe"]) if given.get("recipe") else {}
    if any(name in given and given[name] != recipe.get(name) for name in _TEMPLATE_DEPENDS_ON):
        recipe.pop("template", None)
    return recipe | dict(given)
