"""Writing the report's page, and the file from which it can be rebuilt."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from mvfa.files import write_json, write_text
from mvfa.prediction.predictions import Predictions
from mvfa.report.contents import FORMAT_VERSION, gather
from mvfa.report.figures import METRIC_NAMES, draw_figures
from mvfa.report.rendering import save_figures, to_svg

CONTENTS_NAME = "report.json"
PAGE_NAME = "report.html"


def write_report(
    folder: str | os.PathLike[str],
    predictions: Predictions,
    rows_name: str,
    log_history: list[dict],
    contributions: pd.DataFrame | None,
) -> Path:
    """Write `report.json` and `report.html`, and return the page's path. Both quote rows of the data.

    Args:
        rows_name: Which rows were predicted: `test` or `validation`.
        log_history: The Trainer's.
        contributions: A `robustness_table` of validation rows.
    """
    write_json(gather(predictions, rows_name, log_history, contributions), Path(folder) / CONTENTS_NAME)
    return rebuild_report(folder)


def rebuild_report(folder: str | os.PathLike[str], figures: str | None = None) -> Path:
    """Write `report.html` from `report.json`, and each figure as PNG and PDF into the folder `figures`."""
    contents, page = _read(Path(folder) / CONTENTS_NAME), Path(folder) / PAGE_NAME
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("page.html.jinja")
    svgs = {name: to_svg(figure) for name, figure in draw_figures(contents).items()}
    write_text(template.render(contents, figures=svgs, metric_names=METRIC_NAMES), page)
    if figures is not None:
        save_figures(draw_figures(contents), figures)
    return page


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
