"""One function for each command: it reads the flags, calls the library and prints."""

import logging
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from textwrap import shorten
from typing import Any

import pandas as pd
import transformers
from huggingface_hub import constants

import mvfa
from mvfa.cache import CACHES, SIZE_VARIABLE, size_cap
from mvfa.data.options import SPLITS, ReadOptions
from mvfa.files import naming_full_disk
from mvfa.hardware import reuse_freed_memory
from mvfa.inference import check_prediction_options, timeline
from mvfa.media.recipe import FeatureRecipe
from mvfa.options import options_of
from mvfa.placement import PlacementOptions
from mvfa.prediction.loop import BATCH_SIZE
from mvfa.prediction.predictions import Predictions
from mvfa.prediction.summary import describe_statuses
from mvfa.processes import ALONE, Processes
from mvfa.reading import MIN_COVERAGE_HELP, read_options
from mvfa_cli import COMMANDS
from mvfa_cli.parsing import Parser, flags, parse_training_flags, training_flags

Flags = dict[str, Any]

_FUNCTIONS: dict[str, Callable[[Sequence[str]], None]] = {}
_SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 60


def execute(name: str, arguments: Sequence[str]) -> None:
    """Run one of the `COMMANDS` with its flags."""
    reuse_freed_memory()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    # Whatever writes an output names that place itself. These are the others that a command writes to.
    with naming_full_disk(constants.HF_HUB_CACHE, *(each.folder for each in CACHES.values()), tempfile.gettempdir()):
        _FUNCTIONS[name](arguments)


def _command(function: Callable[[Sequence[str]], None]) -> Callable[[Sequence[str]], None]:
    _FUNCTIONS[function.__name__] = function
    return function


@_command
def train(arguments: Sequence[str]) -> None:
    mvfa.train(**parse_training_flags(arguments))


@_command
def predict(arguments: Sequence[str]) -> None:
    parser = _applying_parser("predict")
    _add_output(parser, "A .csv, .tsv, .json, .jsonl, .parquet, .xlsx, .srt or .vtt; by default the table is printed.")
    parser.add_argument("--subtitles", help="An SRT or VTT file that gives a recording's turns.")
    parser.add_argument("--split", choices=SPLITS, help="Only this split's rows.")
    parser.add_argument("--review", type=float, help="Flag this share of the rows, the least trusted, for checking.")
    given = _parse_with_data(parser, arguments)
    predictor = _take_predictor(given, divided=True)
    if "output" in given:
        predictions = predictor.predict_file(**given)
        _say(predictor.processes, f"Wrote {len(predictions.examples):,} rows to {given['output']}.")
        _say(predictor.processes, describe_statuses(predictions))
        return
    review, batch_size, split = given.pop("review", None), given.pop("batch_size", BATCH_SIZE), given.pop("split", None)
    check_prediction_options(review, batch_size)
    data = predictor.open(**given)
    predictions = predictor.predict(predictor.encode_split(data, split), batch_size)
    # A table's own columns may be thousands of features, so on the screen only its text stands beside the results.
    table = timeline(predictions, review) if data.is_recording else _with_text(predictions, review)
    _say(predictor.processes, table.to_string(index=False, float_format="{:.3f}".format))
    logging.getLogger("mvfa").info(describe_statuses(predictions))


@_command
def evaluate(arguments: Sequence[str]) -> None:
    from mvfa import scoring

    parser = _applying_parser("evaluate")
    _add_output(parser, "A JSON file for the results.")
    parser.add_argument(
        "--split", choices=SPLITS, help="By default the test rows, or else all that the model never saw."
    )
    parser.add_argument("--robustness", action="store_true", help="Also score with modalities missing or noisy.")
    parser.add_argument("--min_coverage", type=float, help=f"{MIN_COVERAGE_HELP} [as in training]")
    given = _parse_with_data(parser, arguments)
    predictor = _take_predictor(given, divided=True)
    _say(predictor.processes, scoring.evaluate(predictor, **given).summary)


@_command
def inspect(arguments: Sequence[str]) -> None:
    from mvfa.data.inspection import describe

    parser = _data_parser("inspect")
    parser.add_argument("--subtitles", help="An SRT or VTT file that gives a recording's turns.")
    given = _parse_with_data(parser, arguments)
    print(describe(given.pop("data"), **given))


@_command
def extract(arguments: Sequence[str]) -> None:
    from mvfa.media_table import extract_table

    groups = flags("features from media", FeatureRecipe), flags("device", PlacementOptions, without=["dtype"])
    parser = _data_parser("extract", *groups)
    _add_output(parser, "A table of the rows, to label or to train on.")
    parser.add_argument("--subtitles", help="An SRT or VTT file that gives a recording's turns.")
    given = _parse_with_data(parser, arguments)
    processes = Processes.launched(cpu=given.get("device_map") == "cpu")
    features = _take(FeatureRecipe, given)
    table = extract_table(features=features, processes=processes, **given)

    place = f" into {given['output']}" if "output" in given else ""
    counts = Counter(note for status in table["status"] for note in status.split("; "))
    lines = [f"Extracted {len(table):,} rows{place}."]
    lines.append(f"Status: {', '.join(f'{note} ({count:,})' for note, count in counts.most_common(_SHOWN_ROWS))}.")
    irregular = table[~table["status"].isin(["ok", "transcribed"])]
    lines += [f"  {row.id}: {row.status}" for row in irregular.head(_SHOWN_ROWS).itertuples()]
    if len(irregular) > _SHOWN_ROWS:
        lines.append(f"  and {len(irregular) - _SHOWN_ROWS:,} more, which the table of --output lists")
    _say(processes, "\n".join(lines))


@_command
def study(arguments: Sequence[str]) -> None:
    from mvfa.training.study_plan import StudyOptions

    given = _parser("study", flags("study", StudyOptions), *training_flags()).parse(arguments)
    given["variants"] = {variant: _parse_variant(variant) for variant in given.get("variants", ())}
    comparisons = mvfa.study(**given)
    _say(Processes.launched(), comparisons.markdown())


@_command
def report(arguments: Sequence[str]) -> None:
    from mvfa.run_report import rebuild_run_report

    parser = _parser("report")
    parser.add_argument("--model", required=True, help="A run's folder.")
    parser.add_argument("--figures", help="A folder for each figure as PNG and PDF.")
    _add_overwrite(parser)
    given = parser.parse(arguments)
    print(f"Wrote {rebuild_run_report(Path(given.pop('model')), **given)}.")


@_command
def push(arguments: Sequence[str]) -> None:
    from mvfa.hub.push import push_folder

    parser = _parser("push")
    parser.add_argument("--model", required=True, help="A trained model's folder.")
    parser.add_argument("--repo_id", required=True, help="Where to, as in org/mvfa-chatglm3-meld.")
    parser.add_argument("--private", action="store_true", help="Create the repository as private.")
    parser.add_argument("--backbone", help="The Hub id of a backbone that was trained from a local folder.")
    given = parser.parse(arguments)
    print(push_folder(given.pop("model"), **given).commit_url)


@_command
def app(arguments: Sequence[str]) -> None:
    from mvfa.app import launch

    parser = _parser("app", flags("device", PlacementOptions))
    _add_model(parser)
    parser.add_argument("--host", help="The address to listen on. [127.0.0.1]")
    parser.add_argument("--port", type=int, help="By default the first free one from 7860.")
    parser.add_argument("--share", action="store_true", help="Also open a public link through Gradio's servers.")
    given = parser.parse(arguments)
    launch(_take_predictor(given, divided=False), **given)


@_command
def cache(arguments: Sequence[str]) -> None:
    parser = _parser("cache")
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help="By default show.")
    parser.add_argument("name", nargs="?", choices=list(CACHES), help="One cache; by default all of them.")
    given = parser.parse(arguments)
    for each in [CACHES[given["name"]]] if given["name"] else CACHES.values():
        if given["action"] == "clear":
            removed, left = each.clear(), each.usage()
            in_use = f" {left.entries:,} stay, since a running job uses them." if left.entries else ""
            print(f"{each.name}: removed {removed.entries:,} entries, {_size(removed.size)}.{in_use}")
        else:
            usage = each.usage()
            print(f"{each.name}: {_size(usage.size)} of {_size(size_cap())}, in {usage.entries:,} entries")
            print(f"  {each.holds}, in {each.folder}")
    if given["action"] == "show":
        print(f"{SIZE_VARIABLE} sets each cache's cap, and `mvfa cache clear [NAME]` empties them.")


def _parser(command: str, *groups: type) -> Parser:
    return Parser(command, f"{COMMANDS[command]}.", groups)


def _data_parser(command: str, *groups: type) -> Parser:
    parser = _parser(command, flags("reading", ReadOptions), *groups)
    parser.add_argument("--data", help="A table, a folder of tables, a published data set, or recordings.")
    parser.add_argument("path", nargs="?", help="The same as --data.")
    return parser


def _applying_parser(command: str) -> Parser:
    """Return the parser of a command that applies a saved model to data."""
    parser = _data_parser(command, flags("device", PlacementOptions))
    _add_model(parser)
    parser.add_argument("--batch_size", type=int, help=f"Rows per step. [{BATCH_SIZE}]")
    return parser


def _add_model(parser: Parser) -> None:
    parser.add_argument("--model", required=True, help="A trained model's folder or Hub id.")
    parser.add_argument("--backbone", help="The folder or Hub id of the model's LLM, if that has moved.")


def _add_output(parser: Parser, help: str) -> None:
    parser.add_argument("--output", help=help)
    _add_overwrite(parser)


def _add_overwrite(parser: Parser) -> None:
    help = "Replace a file that mvfa did not write, or that was edited. An input is never replaced."
    parser.add_argument("--overwrite", action="store_true", help=help)


def _parse_with_data(parser: Parser, arguments: Sequence[str]) -> Flags:
    given = parser.parse(arguments)
    path = given.pop("path", None)
    if bool(path) == ("data" in given):
        raise ValueError("Give the rows once, with --data.")
    if "overwrite" in given and "output" not in given:
        raise ValueError("--overwrite goes with --output.")
    reading = read_options(_take(ReadOptions, given))
    return {"data": path, **given, **reading}


def _parse_variant(variant: str) -> Flags:
    """Read a variant such as `views=max,mean dropout=0` as the flags `--views max mean --dropout 0`."""
    arguments: list[str] = []
    for setting in re.split(r"\s+(?=\w+=)", variant.strip()):
        name, _, values = setting.partition("=")
        arguments += [f"--{name}", *re.split(r"[ ,]+", values)] if values else [f"--{name}"]
    return parse_training_flags(arguments)


def _take(settings: type, given: Flags) -> Flags:
    """Remove the options of a dataclass from the flags, and return them."""
    return {each.name: given.pop(each.name) for each in options_of(settings) if each.name in given}


def _take_predictor(given: Flags, divided: bool) -> mvfa.Predictor:
    placement = PlacementOptions(**_take(PlacementOptions, given))
    processes = Processes.launched(cpu=placement.device_map == "cpu") if divided else ALONE
    return mvfa.Predictor(given.pop("model"), given.pop("backbone", None), processes, **placement.keywords())


def _with_text(predictions: Predictions, review: float | None) -> pd.DataFrame:
    table = predictions.table(review, input_columns=False)
    texts = [shorten(example.row.text, _SHOWN_CHARACTERS, placeholder="...") for example in predictions.examples]
    return table.assign(text=texts) if any(texts) else table


def _say(processes: Processes, text: str) -> None:
    if processes.is_main:
        print(text)


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
