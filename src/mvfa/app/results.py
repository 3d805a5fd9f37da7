"""Predictions as the app shows them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from mvfa.inference import Predictor, timeline
from mvfa.models.configuration import AffectConfig
from mvfa.models.processing import Example
from mvfa.prediction.predictions import Predictions

MAX_CLASSES = 10
PREVIEW_ROWS = 20
_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True)


def render(macro: str, *arguments: Any) -> str:
    """HTML from a macro of the template."""
    html = str(getattr(_TEMPLATES.get_template("results.html.jinja").module, macro)(*arguments))
    return html.replace("{", "&#123;")  # Gradio's HTML component has a template language of its own


def flagged(table: pd.DataFrame, config: AffectConfig) -> pd.DataFrame:
    """A calibrated model's table gets `review`: whether a row is as doubtful as the least trusted validation rows."""
    if (threshold := (config.calibration or {}).get("review_threshold")) is not None:
        table.insert(list(table).index("status") + 1, "review", ~(table["review_score"] <= threshold))
    return table


def show_turns(predictor: Predictor, examples: Sequence[Example]) -> str:
    """One utterance in detail, or several as a timeline."""
    predictions = predictor.predict(examples)
    config, rows = predictions.config, _records(flagged(timeline(predictions), predictions.config))
    opinions = {name: _records(table) for name, table in _opinions(predictor, predictions).items()}
    if len(rows) > 1:
        return render("timeline", rows, opinions, config)
    chances = sorted(((label, rows[0][f"p_{label}"] or 0) for label in config.labels or ()), key=lambda pair: -pair[1])
    return render("utterance", rows[0], chances[:MAX_CLASSES], opinions, config)


def show_table(table: pd.DataFrame, examples: Sequence[Example]) -> str:
    first = table.head(PREVIEW_ROWS).assign(text=[example.row.text for example in examples[:PREVIEW_ROWS]])
    return render("preview", _records(first), len(table), int(table["review"].sum()) if "review" in table else None)


def _opinions(predictor: Predictor, predictions: Predictions) -> dict[str, pd.DataFrame]:
    """By modality, its `prediction` and `confidence`: the model's own opinion, or else that of the modality alone."""
    modalities, table, opinions = predictions.config.modalities or [], predictions.table(), {}
    for name in modalities if len(modalities) > 1 else ():
        if name in predictions.arrays:
            opinions[name] = pd.DataFrame({part: table[f"{name}_{part}"] for part in ("prediction", "confidence")})
        else:
            others = set(modalities) - {name}
            opinions[name] = predictor.predict([each.without(others) for each in predictions.examples]).table()
    return opinions


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
