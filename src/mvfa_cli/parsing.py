"""Flags from the fields of the library's dataclasses."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, Field, fields, make_dataclass
from difflib import get_close_matches
from typing import Any, Literal, NoReturn, get_args, get_origin

from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from mvfa.media.recipe import FeatureRecipe
from mvfa.models.registry import MODEL_TYPES
from mvfa.options import option
from mvfa.training.settings import RunOptions


class Parser(HfArgumentParser):
    """Gives only the options that were typed, so that recipes and the data decide the rest."""

    def __init__(self, command: str, description: str, dataclasses: Iterable[type] = ()) -> None:
        super().__init__(
            list(dataclasses),
            prog=f"mvfa {command}",
            usage="%(prog)s [options]",
            description=description,
            allow_abbrev=False,
            formatter_class=argparse.HelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        for action in self._actions:
            if action.option_strings:
                action.default = argparse.SUPPRESS
            if action.type is string_to_bool and action.nargs is None:  # a bare flag means true, whatever its default
                action.nargs, action.const = "?", True
        parsed, unknown = self.parse_known_args(arguments)
        if unknown:
            close = get_close_matches(unknown[0].split("=")[0], self._option_string_actions, n=1)
            self.error(f"{unknown[0]} is not an option" + (f"; did you mean {close[0]}" if close else ""))
        return vars(parsed)


def _flags(title: str, options: Iterable[Field]) -> type:
    """A dataclass with only these options, which `--help` shows under one title with their defaults."""
    made = []
    for each in options:
        default = each.default_factory() if each.default_factory is not MISSING else each.default
        shown = " ".join(map(str, default)) if isinstance(default, list) else default
        help = each.metadata["help"] + ("" if default is None else f" [{shown}]")
        choices = {"choices": each.metadata["choices"]} if "choices" in each.metadata else {}
        kind: Any = each.type
        if get_origin(kind) is list and get_origin(get_args(kind)[0]) is Literal:
            kind = list[str]  # The parser cannot read a list of choices. The config checks them.
        made.append((each.name, kind, option(default, help, **choices)))
    return make_dataclass("Flags", made, namespace={"_argument_group_name": title})


def feature_flags() -> type:
    return _flags("features from media", (each for each in fields(FeatureRecipe) if "help" in each.metadata))


def training_flags() -> list[type]:
    """Every setting of a run. One that several models have is listed once, under the first."""
    from mvfa.training.arguments import MVFATrainingArguments

    groups, seen = [], set[str]()
    for name, classes in MODEL_TYPES.items():
        groups.append(
            _flags(f"--model_type {name}", [each for each in classes.config.options() if each.name not in seen])
        )
        seen |= {each.name for each in classes.config.options()}
    return [RunOptions, *groups, feature_flags(), MVFATrainingArguments]


def parse_training_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """The flags of `mvfa train`, as keywords of `mvfa.train`."""
    return Parser("train", "Train a model, and test it.", training_flags()).parse(arguments)
