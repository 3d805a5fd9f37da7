"""What the report shows, as plain JSON values whose size does not grow with the rows."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from mvfa.evaluation.charts import MAX_POINTS
from mvfa.prediction.predictions import Predictions
from mvfa.sequences import evenly_spaced

FORMAT_VERSION = 1


def gather(
    predictions: Predictions,
    rows_name: str,
    log_history: list[dict],
    contributions: pd.DataFrame | None,
    kept_step: int | None,
    notes: Sequence[str],
) -> dict[str, Any]:
    """Return the contents of `report.json`. The arguments are those of `write_report`."""
    config, task = predictions.config, predictions.task
    table = predictions.table(input_columns=False).assign(text=[each.row.text for each in predictions.examples])
    table = table[predictions.labelled]
    metric, history = task.main_metric, _during_training(log_history)
    contents = {
        "format_version": FORMAT_VERSION,
        "model_type": config.model_type,
        "task": config.task,
        "inputs": config.modalities,
        "calibrated": config.calibration is not None,
        "rows_name": rows_name.lower().removesuffix(" rows"),
        "rows": len(table),
        "invalid_rows": int(table["prediction"].isna().sum()),
        "statuses": predictions.status_counts(),
        "notes": list(notes),
        "metric": metric,
        "curves": {name: _curve(history, name) for name in ("loss", "eval_loss", f"eval_{metric}")},
        "kept_epoch": next((each["epoch"] for each in history if kept_step and each.get("step") == kept_step), None),
    }
    if contributions is not None and len(contributions) > 1 and metric in contributions:
        contents["contributions"] = dict(contributions[["condition", metric]].dropna().to_numpy().tolist())
    if predictions.scored.any():
        contents |= task.report_contents(table)
    return contents


def _during_training(log_history: list[dict]) -> list[dict]:
    """Drop what was logged after training ended. Those figures are of the kept epoch, under the last one's number."""
    ends = [position for position, entry in enumerate(log_history) if "train_runtime" in entry]
    return log_history[: ends[-1]] if ends else log_history


def _curve(log_history: list[dict], name: str) -> list[list[float]]:
    points = [[entry["epoch"], entry[name]] for entry in log_history if math.isfinite(entry.get(name, math.nan))]
    return evenly_spaced(points, MAX_POINTS)
