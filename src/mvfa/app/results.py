"""Predictions as the app shows them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from mvfa.inference import Predictor
from mvfa.models.processing import Example
from mvfa.prediction.predictions import Predictions

MAX_CLASSES = 10
PREVIEW_ROWS = 20
_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True)


def render(macro: str, *arguments: Any) -> str:
    """Return the HTML that a macro of the template makes of these arguments."""
    html = str(getattr(_TEMPLATES.get_template("results.html.jinja").module, macro)(*arguments))
    # Gradio's HTML component has a template language of its own.
    return html.replace("{", "&#123;")


def flagged(predictions: Predictions, input_columns: bool = False) -> pd.DataFrame:
    """Return the prediction table, with `review` also true where a calibrated model doubts a row."""
    table = predictions.table(input_columns=input_columns)
    if predictions.doubtful is not None:
        table["review"] |= predictions.doubtful
    return table


def show_turns(predictor: Predictor, examples: Sequence[Example]) -> str:
    """Predict, and return the HTML of one utterance in detail, or of several as a timeline."""
    predictions = predictor.predict(examples)
    task, rows = predictions.task, _turns(predictions)
    opinions = {name: _records(table) for name, table in _opinions(predictor, predictions).items()}
    if len(rows) > 1:
        return render("timeline", rows, opinions, task)
    [row] = rows
    if row["prediction"] is None:
        return render("problem", row["status"][0].upper() + row["status"][1:])
    row["doubtful"] = None if predictions.doubtful is None else bool(predictions.doubtful[0])
    entries = task.entries(row)[:MAX_CLASSES]
    return render("utterance", row, entries, opinions, task, predictions.config.calibration or {})


def show_table(predictions: Predictions, usage: Sequence[str] = ()) -> str:
    """Return the HTML of a table's first rows, below the counts of its rows and statuses and the lines of `usage`."""
    rows = _turns(predictions, PREVIEW_ROWS)
    for_review = int(flagged(predictions)["review"].sum())
    counts = len(predictions.examples), for_review, predictions.status_counts()
    return render("preview", rows, *counts, usage, predictions.task)


def _turns(predictions: Predictions, most: int | None = None) -> list[dict[Any, Any]]:
    """Return the first rows of the prediction table, each with its times, speaker and text."""
    rows = _records(flagged(predictions)[:most])
    for row, example in zip(rows, predictions.examples[:most], strict=True):
        row |= {name: getattr(example.row, name) for name in ("start", "end", "speaker", "text")}
    return rows


def _opinions(predictor: Predictor, predictions: Predictions) -> dict[str, pd.DataFrame]:
    """Return each modality's `prediction` and any `confidence`: the model's own opinion, or that of it alone."""
    modalities = predictions.config.modalities or []
    if len(modalities) < 2:
        return {}
    table = predictions.table(input_columns=False)
    opinions = {}
    for name in modalities:
        if f"{name}_prediction" in table:
            opinions[name] = pd.DataFrame({part: table.get(f"{name}_{part}") for part in ("prediction", "confidence")})
        else:
            others = set(modalities) - {name}
            alone = [example.without(others) for example in predictions.examples]
            opinions[name] = predictor.predict(alone).table(input_columns=False)
    return opinions


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return a table's rows as dicts, with `None` for each missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
