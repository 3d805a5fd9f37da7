"""The benchmark metrics as `evaluate` modules. They need no network.

>>> SimsMetrics().compute(predictions=[0.4, -0.2], references=[0.6, 0.2])["acc2"]
0.5
"""

from collections.abc import Callable, Sequence
from inspect import getdoc
from typing import Any

import datasets
import evaluate

from mvfa.evaluation.metrics import class_metrics, mosi_metrics, never_predicted, sims_metrics


class EmotionMetrics(evaluate.Metric):
    """`class_metrics` over label names, plus the list `never_predicted`.

    Pass `labels` to `compute` to fix the label set. By default it is every name that occurs in the rows.
    """

    def _info(self) -> evaluate.MetricInfo:
        return _describe(class_metrics, "string")

    def _compute(
        self, *, predictions: Sequence[str | None], references: Sequence[str], labels: Sequence[str] | None = None
    ) -> dict[str, Any]:
        if labels is None:
            labels = sorted({name for name in (*references, *predictions) if name is not None})
        return {
            **class_metrics(predictions=predictions, references=references, labels=labels),
            "never_predicted": never_predicted(predictions=predictions, labels=labels),
        }

    def _enforce_nested_string_type(self, schema: Any, obj: Any) -> None:
        # `evaluate` checks the first row's type, and would take an invalid answer there for a wrong type.
        if obj is not None:
            super()._enforce_nested_string_type(schema, obj)


class SimsMetrics(evaluate.Metric):
    """`sims_metrics`, for CH-SIMS and CH-SIMS v2."""

    def _info(self) -> evaluate.MetricInfo:
        return _describe(sims_metrics, "float64")

    def _compute(self, *, predictions: Sequence[float], references: Sequence[float]) -> dict[str, float]:
        return sims_metrics(predictions=predictions, references=references)


class MosiMetrics(evaluate.Metric):
    """`mosi_metrics`, for CMU-MOSI and CMU-MOSEI."""

    def _info(self) -> evaluate.MetricInfo:
        return _describe(mosi_metrics, "float64")

    def _compute(self, *, predictions: Sequence[float], references: Sequence[float]) -> dict[str, float]:
        return mosi_metrics(predictions=predictions, references=references)


def _describe(metrics: Callable, dtype: str) -> evaluate.MetricInfo:
    features = datasets.Features(predictions=datasets.Value(dtype), references=datasets.Value(dtype))
    return evaluate.MetricInfo(description=getdoc(metrics), citation="", features=features)
