"""Benchmark metrics for emotion classes and sentiment scores.

Arguments are keyword-only because swapping predictions and references silently inflates weighted F1. Rates are
fractions, errors are in label units, and a metric that the rows do not define is left out of the result.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, f1_score, mean_absolute_error, precision_recall_fscore_support, r2_score

# float32 0.1 widens to 0.10000000149, which lies past the bin edge at 0.1. Rounding puts it back on the edge.
_DECIMALS = 6
_SIMS_EDGES = {"acc2": [0.0], "acc3": [-0.1, 0.1], "acc5": [-0.7, -0.1, 0.1, 0.7]}
_SIMS_WEAK = 0.4
_BENCHMARK_OF_RANGE: dict[tuple[float, ...], str] = {(-1, 1): "ch-sims", (-3, 3): "mosi"}
_BETTER_LOWER = ("loss", "mae", "ece", "nll", "brier", "aurc", "interval_width")


def class_metrics(
    *, predictions: Sequence[str | None], references: Sequence[str], labels: Sequence[str]
) -> dict[str, float]:
    """Accuracy and F1 over label names. A prediction of `None` is an invalid answer and counts as wrong.

    `unweighted_accuracy` is the mean recall of the classes in the references. `macro_f1` and `f1_<label>` cover the
    classes that occur on either side. `majority_accuracy` is the score of always answering the commonest reference.
    """
    _check_lengths(predictions, references)
    if len(references) == 0:
        return {}
    codes: dict[str | None, int] = {label: code for code, label in enumerate(labels)}
    true = _encode(references, codes, "reference")
    predicted = _encode(predictions, codes | {None: len(labels)}, "prediction")
    _, recall, f1, support = precision_recall_fscore_support(
        true, predicted, labels=np.arange(len(labels)), zero_division=np.nan
    )
    return {
        "accuracy": float(accuracy_score(true, predicted)),
        "unweighted_accuracy": float(np.nanmean(recall)),
        "weighted_f1": float(np.nansum(f1 * support) / len(true)),
        "macro_f1": float(np.nanmean(f1)),
        **{f"f1_{label}": float(value) for label, value in zip(labels, f1, strict=True) if not np.isnan(value)},
        "majority_accuracy": float(support.max() / len(true)),
    }


def never_predicted(*, predictions: Sequence[str | None], labels: Sequence[str]) -> list[str]:
    """The labels that no row was given, in the order of `labels`."""
    seen = set(predictions)
    return [label for label in labels if label not in seen]


def sims_metrics(*, predictions: ArrayLike, references: ArrayLike) -> dict[str, float]:
    """The CH-SIMS set, all on values clipped to [-1, 1].

    Bins are closed on the right, so zero is negative. `acc2_weak` covers references from -0.4 to 0.4, ends included.
    """
    predicted, true = (values.round(_DECIMALS).clip(-1, 1) for values in _scores(predictions, references))
    weak = np.abs(true) <= _SIMS_WEAK
    metrics = _regression(predicted, true)
    for name, edges in _SIMS_EDGES.items():
        metrics |= _accuracy(name, np.searchsorted(edges, predicted), np.searchsorted(edges, true))
    metrics |= _binary_f1("f1", predicted > 0, true > 0)
    return metrics | _accuracy("acc2_weak", predicted[weak] > 0, true[weak] > 0)


def mosi_metrics(*, predictions: ArrayLike, references: ArrayLike) -> dict[str, float]:
    """The CMU-MOSI and CMU-MOSEI set. `mae`, `corr` and `r2` use unclipped values.

    `*_has0` counts zero as positive. `*_non0` drops references of zero, and counts a prediction of zero as negative.
    `acc5` and `acc7` round halves to even, as the published tables do: 0.5 becomes 0, and 1.5 and 2.5 become 2.
    """
    predicted, true = (values.round(_DECIMALS) for values in _scores(predictions, references))
    metrics = _regression(predicted, true)
    signs = {"has0": (predicted >= 0, true >= 0), "non0": (predicted[true != 0] > 0, true[true != 0] > 0)}
    for convention, pair in signs.items():
        metrics |= _accuracy(f"acc2_{convention}", *pair) | _binary_f1(f"f1_{convention}", *pair)
    for name, limit in {"acc5": 2, "acc7": 3}.items():
        metrics |= _accuracy(name, predicted.clip(-limit, limit).round(), true.clip(-limit, limit).round())
    return metrics


def benchmark_for(score_range: Sequence[float]) -> str:
    """The benchmark whose scores have this range: `ch-sims` for -1 to 1, `mosi` for -3 to 3, and otherwise `none`."""
    return _BENCHMARK_OF_RANGE.get(tuple(score_range), "none")


def score_metrics(
    *, predictions: ArrayLike, references: ArrayLike, score_range: Sequence[float], benchmark: str | None = None
) -> dict[str, float]:
    """`mae`, `corr`, `ccc` and `r2`, a benchmark's further metrics, and `baseline_mae` for always answering the median.

    Args:
        predictions: Shape (rows,).
        references: Shape (rows,).
        score_range: The lowest and the highest possible score.
        benchmark: `ch-sims`, `mosi` or `none`. By default it is `benchmark_for` the range.
    """
    predicted, true = _scores(predictions, references)
    if len(true) == 0:
        return {}
    benchmark = benchmark or benchmark_for(score_range)
    if benchmark == "none":
        metrics = _regression(predicted, true)
    else:
        metrics = {"ch-sims": sims_metrics, "mosi": mosi_metrics}[benchmark](predictions=predicted, references=true)
    return metrics | {"baseline_mae": float(np.abs(true - np.median(true)).mean())}


def is_better_lower(metric: str) -> bool:
    """Whether the smaller of two values of this metric is the better one.

    It may have a prefix, and the name of one of several scores, as in `eval_mae.valence`.
    """
    name = metric.removeprefix("eval_").removeprefix("test_").partition(".")[0]
    return name in _BETTER_LOWER or name.endswith("_loss")


def _check_lengths(predictions: Sequence | np.ndarray, references: Sequence | np.ndarray) -> None:
    if len(predictions) != len(references):
        raise ValueError(f"There are {len(predictions)} predictions for {len(references)} references.")


def _encode(names: Sequence[str | None], codes: dict[str | None, int], role: str) -> np.ndarray:
    for row, name in enumerate(names):
        if name not in codes:
            labels = [label for label in codes if label is not None]
            raise ValueError(f"The {role} at index {row}, {name!r}, is not one of the labels {labels}.")
    return np.array([codes[name] for name in names])


def _scores(predictions: ArrayLike, references: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    predicted, true = (np.asarray(values, dtype=np.float64).reshape(-1) for values in (predictions, references))
    _check_lengths(predicted, true)
    for role, values in {"prediction": predicted, "reference": true}.items():
        if not np.isfinite(values).all():
            raise ValueError(f"The {role} at index {np.isfinite(values).argmin()} is not a finite number.")
    return predicted, true


def _accuracy(name: str, predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    return {name: float(accuracy_score(true, predicted))} if len(true) else {}


def _binary_f1(name: str, predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    return {name: float(f1_score(true, predicted, average="weighted", zero_division=0))} if len(true) else {}


def _concordance(predicted: np.ndarray, true: np.ndarray) -> float:
    """Lin's concordance correlation, which unlike Pearson's also falls with a shift or a wrong spread."""
    covariance = np.cov(predicted, true, bias=True)
    return float(2 * covariance[0, 1] / (covariance.trace() + (predicted.mean() - true.mean()) ** 2))


def _regression(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    if len(true) == 0:
        return {}
    metrics = {"mae": float(mean_absolute_error(true, predicted))}
    if np.ptp(true) > 0:
        if np.ptp(predicted) > 0:
            metrics["corr"] = float(np.corrcoef(predicted, true)[0, 1])
        metrics["ccc"] = _concordance(predicted, true)
        metrics["r2"] = float(r2_score(true, predicted))
    return metrics
