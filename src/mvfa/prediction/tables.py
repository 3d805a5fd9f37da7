"""To be removed."""

from typing import Any

import pandas as pd

from mvfa.prediction import predictions
from mvfa.tasks import Classes, Scores


def _task(columns: Any, score_range: Any) -> Any:
    labels = tuple(name[2:] for name in columns if name.startswith("p_"))
    return Classes(labels) if "confidence" in columns else Scores(*score_range)


def read_predictions(path: Any) -> pd.DataFrame:
    return _task(pd.read_csv(path, nrows=0), (0, 1)).read_table(path)


def table_metrics(table: pd.DataFrame, score_range: Any = None) -> dict[str, float]:
    return predictions.table_metrics(table, _task(table, score_range))


def metric_names(labels: Any, score_range: Any) -> list[str]:
    return (Classes(tuple(labels)) if labels else Scores(*score_range)).metric_names()
