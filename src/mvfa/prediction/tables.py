"""Metrics from a prediction table, so that a saved table always gives the figures of its run."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mvfa.data.writing import unguard
from mvfa.evaluation.metrics import class_metrics, score_metrics
from mvfa.evaluation.reliability import confidence_metrics
from mvfa.models.processing import TEXT_CUT


def labels_of(table: pd.DataFrame) -> list[str]:
    """The classes of a prediction table; none if it holds scores."""
    return [name.removeprefix("p_") for name in table if name.startswith("p_")] if "confidence" in table else []


def read_predictions(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a prediction table that mvfa wrote as CSV."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    texts = ["id", "status", "review", *(["prediction", "label"] if "confidence" in table else [])]
    for name in table:
        is_text = name in texts or (name.endswith("_prediction") and not name.startswith("p_"))
        table[name] = table[name].map(unguard, na_action="ignore") if is_text else table[name].astype(float)
    return table


def table_metrics(table: pd.DataFrame, score_range: Sequence[float] | None = None) -> dict[str, float]:
    """Over the rows that have a label; empty if there are none. For classes, a row with no prediction is wrong."""
    if "label" not in table:
        return {}
    labelled = table[table["label"].notna()]
    scored, labels = labelled[labelled["prediction"].notna()], labels_of(table)
    metrics: dict[str, float] = {}
    if labels:
        predictions = [each if isinstance(each, str) else None for each in labelled["prediction"]]
        metrics |= class_metrics(predictions=predictions, references=labelled["label"].tolist(), labels=labels)
        if len(scored):
            metrics |= confidence_metrics(
                probabilities=scored[[f"p_{label}" for label in labels]].to_numpy(),
                references=pd.Index(labels).get_indexer(scored["label"]),
                review_scores=scored["review_score"].to_numpy(),
                predictions=pd.Index(labels).get_indexer(scored["prediction"]),
            )
    elif len(scored):
        truth = scored["label"].to_numpy(float)
        metrics |= score_metrics(predictions=scored["prediction"], references=truth, score_range=score_range or ())
        if "low" in table:
            metrics["interval_coverage"] = float(np.mean((scored["low"] <= truth) & (truth <= scored["high"])))
            metrics["interval_width"] = float(np.mean(scored["high"] - scored["low"]))
    cut = int(labelled["status"].str.contains(TEXT_CUT).sum())
    return metrics | {"rows": len(labelled), "invalid_rows": len(labelled) - len(scored), "cut_texts": cut}


def metric_names(labels: Sequence[str] | None, score_range: Sequence[float] | None) -> list[str]:
    """The metrics of a task, found by scoring a perfect table."""
    truth = list(labels or np.interp(range(11), [0, 10], score_range or ()))
    columns: dict[str, Any] = {"label": truth, "prediction": truth, "status": "ok", "review_score": 0.0}
    if labels:
        columns |= {"confidence": 1.0} | {
            f"p_{label}": each for label, each in zip(labels, np.eye(len(labels)), strict=True)
        }
    return list(table_metrics(pd.DataFrame(columns), score_range))
