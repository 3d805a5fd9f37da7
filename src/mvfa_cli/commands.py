"""One function for each command: it reads the flags, calls the library and prints."""

import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import transformers

import mvfa
from mvfa.data.writing import check_table_path, write_table
from mvfa.hardware import reuse_freed_memory
from mvfa.prediction.predictions import BATCH_SIZE
from mvfa.prediction.summary import summarize
from mvfa.training.settings import DataOptions, PlacementOptions
from mvfa_cli import COMMANDS
from mvfa_cli.parsing import Parser, feature_flags, parse_training_flags, training_flags

Options = TypeVar("Options")
SPLITS = ["train", "validation", "test"]


def execute(name: str, arguments: Sequence[str]) -> None:
    reuse_freed_memory()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    globals()[name](arguments)


def _parser(command: str, *dataclasses: type, model: bool = False) -> Parser:
    parser = Parser(command, f"{COMMANDS[command]}.", dataclasses)
    if model:
        parser.add_argument("--model", required=True, help="A trained model's folder or Hub id.")
    return parser


def _take(options: type[Options], flags: dict[str, Any]) -> Options:
    names = [each.name for each in fields(options)]  # type: ignore[arg-type]
    return options(**{name: flags.pop(name) for name in names if name in flags})


def _take_data(flags: dict[str, Any]) -> DataOptions:
    data = _take(DataOptions, flags)
    data.data = flags.pop("path", None) or data.data
    if not data.data:
        raise ValueError("Give the rows with --data.")
    return data


def _predictor(flags: dict[str, Any]) -> mvfa.Predictor:
    return mvfa.Predictor(flags.pop("model"), **_take(PlacementOptions, flags).placement())


def train(arguments: Sequence[str]) -> None:
    mvfa.train(**parse_training_flags(arguments))


def predict(arguments: Sequence[str]) -> None:
    parser = _parser("predict", DataOptions, PlacementOptions, model=True)
    parser.add_argument(
        "--output", help="A .csv, .tsv, .json, .jsonl, .parquet, .xlsx, .srt or .vtt; by default printed."
    )
    parser.add_argument("--subtitles", help="An SRT or VTT file that gives a recording's turns.")
    parser.add_argument("--split", choices=SPLITS, help="Only this split's rows.")
    parser.add_argument("--review", type=float, help="Mark this share of the rows, the least trusted, for checking.")
    parser.add_argument("--batch_size", type=int, help=f"Rows per step. [{BATCH_SIZE}]")
    flags = parser.parse(arguments)
    data, predictor = _take_data(flags), _predictor(flags)
    if "output" in flags:
        table = predictor.predict_file(data.data, **flags, **data.reading()).table()
        print(f"Wrote {len(table):,} rows to {flags['output']}.")
        for status, count in table["status"][table["status"] != "ok"].value_counts().head(10).items():
            print(f"  {count:,} with the status: {status}")
    else:
        review, batch_size = flags.pop("review", None), flags.pop("batch_size", BATCH_SIZE)
        predictions = predictor.predict(predictor.read(data.data, **flags, **data.reading()), batch_size)
        print(predictions.table(review).to_string(index=False, float_format="{:.3f}".format))


def evaluate(arguments: Sequence[str]) -> None:
    from mvfa.files import write_json
    from mvfa.prediction.robustness import robustness_table

    parser = _parser("evaluate", DataOptions, PlacementOptions, model=True)
    parser.add_argument("--split", choices=SPLITS, help="By default the test rows, or all rows if there are no splits.")
    parser.add_argument("--robustness", action="store_true", help="Also score with modalities missing or noisy.")
    parser.add_argument("--output", help="A JSON file for the metrics.")
    parser.add_argument("--batch_size", type=int, help=f"Rows per step. [{BATCH_SIZE}]")
    flags = parser.parse(arguments)
    data, predictor, batch_size = _take_data(flags), _predictor(flags), flags.get("batch_size", BATCH_SIZE)
    examples, title = predictor.read_held_out(data.data, flags.get("split"), **data.reading())
    if "robustness" in flags:
        predictor.model.prepare(examples)
    predictions = predictor.predict(examples, batch_size)
    results: dict[str, Any] = predictions.metrics()
    print(summarize(predictions, title))
    if "robustness" in flags:
        table = robustness_table(predictor.model, predictor.processor, examples, batch_size=batch_size)
        print(table.to_string(index=False, float_format="{:.4f}".format))
        results["robustness"] = table.to_dict("records")
    if "output" in flags:
        write_json(results, flags["output"])


def inspect(arguments: Sequence[str]) -> None:
    from mvfa.data.inspection import describe

    parser = _parser("inspect", DataOptions)
    parser.add_argument("path", nargs="?", help="The same as --data.")
    parser.add_argument("--modalities", nargs="+", help="What to read.")
    flags = parser.parse(arguments)
    data = _take_data(flags)
    print(describe(data.data, **flags, **data.reading()))


def extract(arguments: Sequence[str]) -> None:
    from mvfa.media_table import extract_table

    parser = _parser("extract", DataOptions, feature_flags())
    parser.add_argument("path", nargs="?", help="The same as --data.")
    parser.add_argument("--output", help="A table of the rows, to label or to train on.")
    parser.add_argument("--subtitles", help="An SRT or VTT file that gives a recording's turns.")
    parser.add_argument("--modalities", nargs="+", help="What to compute; by default text, audio and video.")
    flags = parser.parse(arguments)
    data, output = _take_data(flags), flags.pop("output", None)
    if output:
        check_table_path(output)
        if Path(output).exists():
            raise ValueError(f"{output} exists, and may hold your labels. Choose another name, or remove it.")
    table = extract_table(data.data, Path(output or "").parent, reading=data.reading(), **flags)
    if output:
        write_table(table, output)
    print(f"Extracted {len(table):,} rows" + (f" into {output}." if output else "."))
    for row in table[table["status"] != "ok"].itertuples():
        if row.status != "transcribed":
            print(f"  {row.id}: {row.status}")


def study(arguments: Sequence[str]) -> None:
    from mvfa.training.study import StudyOptions

    flags = _parser("study", StudyOptions, *training_flags()).parse(arguments)
    flags["variants"] = {
        variant: parse_training_flags(re.split("[ =,]+", re.sub(r"(^|\s)(?=\w+=)", " --", variant).strip()))
        for variant in flags.get("variants", ())
    }
    print(mvfa.study(**flags).markdown())


def report(arguments: Sequence[str]) -> None:
    from mvfa.report import rebuild_report

    parser = _parser("report", model=True)
    parser.add_argument("--figures", help="A folder for each figure as PNG and PDF.")
    flags = parser.parse(arguments)
    print(f"Wrote {rebuild_report(flags.pop('model'), **flags)}.")


def push(arguments: Sequence[str]) -> None:
    from mvfa.hub.push import push_folder

    parser = _parser("push", model=True)
    parser.add_argument("--repo_id", required=True, help="Where to, as in org/mvfa-chatglm3-meld.")
    parser.add_argument("--private", action="store_true", help="Create the repository as private.")
    parser.add_argument("--backbone", help="The Hub id of a backbone that was trained from a local folder.")
    flags = parser.parse(arguments)
    print(push_folder(flags.pop("model"), **flags).commit_url)


def app(arguments: Sequence[str]) -> None:
    from mvfa.app import launch

    parser = _parser("app", PlacementOptions, model=True)
    parser.add_argument("--host", help="The address to listen on. [127.0.0.1]")
    parser.add_argument("--port", type=int, help="By default the first free one from 7860.")
    parser.add_argument("--share", action="store_true", help="Also open a public link through Gradio's servers.")
    flags = parser.parse(arguments)
    launch(_predictor(flags), **flags)
