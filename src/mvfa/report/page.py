"""Writing the report's page, and the file from which it can be rebuilt."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from mvfa.files import write_json, write_text
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import AffectProcessor, Example
from mvfa.prediction.loop import predict_examples
from mvfa.prediction.predictions import Predictions
from mvfa.prediction.robustness import robustness_table
from mvfa.report.contents import FORMAT_VERSION, RunFacts, gather
from mvfa.report.figures import draw_figure, report_parts
from mvfa.report.rendering import save_figures, to_svg
from mvfa.report.verdict import tiles, verdict
from mvfa.sequences import evenly_spaced

CONTENTS_NAME = "report.json"
PAGE_NAME = "report.html"
# What each modality contributes is measured on at most this many validation rows.
CONTRIBUTION_ROWS = 300


def write_run_report(
    folder: str | os.PathLike[str],
    model: AffectModel,
    processor: AffectProcessor,
    validation: Sequence[Example],
    test: Predictions | None,
    log_history: list[dict],
    kept_step: int | None = None,
    facts: RunFacts | None = None,
) -> None:
    """Write the report of a finished run: of its test rows, or else of its validation rows, if either has a label.

    The last three arguments are those of `write_report`.
    """
    contributions = None
    if validation and len(model.config.modalities or ()) > 1:
        with model.on_calibration_rows():
            sample = evenly_spaced(validation, CONTRIBUTION_ROWS)
            contributions = robustness_table(model, processor, sample, noise_levels=())
    if test is not None and test.scored.any():
        write_report(folder, test, "test", log_history, contributions, kept_step, facts)
    elif validation:
        with model.on_calibration_rows():
            predictions = predict_examples(model, processor, validation)
        write_report(folder, predictions, "validation", log_history, contributions, kept_step, facts)


def write_report(
    folder: str | os.PathLike[str],
    predictions: Predictions,
    rows_name: str,
    log_history: list[dict],
    contributions: pd.DataFrame | None,
    kept_step: int | None = None,
    facts: RunFacts | None = None,
) -> Path:
    """Write `report.json` and `report.html`, and return the page's path. Both quote rows of the data.

    Args:
        rows_name: Which rows were predicted: `test` or `validation`.
        log_history: The Trainer's.
        contributions: A `robustness_table` of validation rows.
        kept_step: The step whose weights training ended on.
    """
    contents = gather(predictions, rows_name, log_history, contributions, kept_step, facts or RunFacts())
    write_json(contents, Path(folder) / CONTENTS_NAME)
    return rebuild_report(folder)


def rebuild_report(folder: str | os.PathLike[str], figures: str | None = None) -> Path:
    """Write `report.html` from `report.json`, and each figure as PNG and PDF into the folder `figures`."""
    contents, page = _read(Path(folder) / CONTENTS_NAME), Path(folder) / PAGE_NAME
    charts, listings = report_parts(contents)
    svgs = {name: to_svg(draw_figure(chart)) for name, chart in charts.items()}
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("page.html.jinja")
    top = {"verdict": verdict(contents), "tiles": tiles(contents)}
    write_text(template.render(contents, charts=charts, svgs=svgs, listings=listings, **top), page)
    if figures is not None:
        save_figures({name: draw_figure(chart) for name, chart in charts.items()}, figures)
    return page


def figure_files(folder: str | os.PathLike[str]) -> list[str]:
    """Return the names of the files that `rebuild_report` writes into `figures` for this run."""
    charts, _ = report_parts(_read(Path(folder) / CONTENTS_NAME))
    return [f"{name}.{suffix}" for name in charts for suffix in ("png", "pdf")]


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"{path} does not exist. Give the output folder of a finished `mvfa train`.")
    try:
        contents = json.loads(path.read_text(encoding="utf-8"))
        newer = contents["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by mvfa.") from error
    if newer:
        raise ValueError(f"{path} was written by a newer release. Upgrade mvfa.")
    return contents
