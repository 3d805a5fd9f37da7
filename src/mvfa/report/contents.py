"""What the report shows, as plain JSON values whose size does not grow with the rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mvfa.evaluation.charts import MAX_POINTS
from mvfa.prediction.predictions import Predictions
from mvfa.sequences import evenly_spaced
from mvfa.tasks.tables import has_prediction

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunFacts:
    """What a report says about its run.

    Attributes:
        name, data: The names of the run and of its data, without any folder.
        notes: Sentences that stand under the title, such as the evaluation protocol.
        baselines: By a few words that name it, the metrics of each other model on the same rows.
        interval: That of the main metric, if it is known.
    """

    name: str = ""
    data: str = ""
    notes: Sequence[str] = ()
    baselines: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    interval: Sequence[float] = ()


def gather(
    predictions: Predictions,
    rows_name: str,
    log_history: list[dict],
    contributions: pd.DataFrame | None,
    kept_step: int | None,
    facts: RunFacts,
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
        "invalid_rows": int((~has_prediction(table)).sum()),
        "statuses": predictions.status_counts(),
        "name": facts.name,
        "data": facts.data,
        "notes": list(facts.notes),
        "interval": list(facts.interval),
        "coverage": (config.calibration or {}).get("coverage"),
        "metric": metric,
        "curves": {name: _curve(history, name) for name in ("loss", "eval_loss", f"eval_{metric}")},
        "kept_epoch": next((each["epoch"] for each in history if kept_step and each.get("step") == kept_step), None),
    }
    if contributions is not None and len(contributions) > 1 and metric in contributions:
        contents["contributions"] = dict(contributions[["condition", metric]].dropna().to_numpy().tolist())
    if predictions.scored.any():
        contents |= task.report_contents(table)
        contents |= task.report_outputs(table, predictions.take(np.flatnonzero(predictions.labelled)).arrays)
        contents["baselines"] = {
            name: {metric: scores[metric] for metric in contents.get("metrics", ()) if metric in scores}
            for name, scores in {**task.constant_baseline(table), **facts.baselines}.items()
        }
    return contents


def _during_training(log_history: list[dict]) -> list[dict]:
    """Drop what was logged after training ended. Those figures are of the kept epoch, under the last one's number."""
    ends = [position for position, entry in enumerate(log_history) if "train_runtime" in entry]
    return log_history[: ends[-1]] if ends else log_history


def _curve(log_history: list[dict], name: str) -> list[list[float]]:
    points = [[entry["epoch"], entry[name]] for entry in log_history if math.isfinite(entry.get(name, math.nan))]
    return evenly_spaced(points, MAX_POINTS)
