"""What the report shows, as plain JSON values whose size does not grow with the rows."""

from typing import Any

import numpy as np
import pandas as pd

from mvfa.evaluation.metrics import class_metrics
from mvfa.evaluation.reliability import aurc, expected_calibration_error, reliability_bins, risk_coverage
from mvfa.prediction.predictions import Predictions

FORMAT_VERSION = 1
MAX_CLASSES = 20  # in a figure
MAX_POINTS = 1000
MAX_MISTAKES = 20
MAX_CHARACTERS = 300
_COVERAGE = np.arange(1, 101) / 100


def gather(
    predictions: Predictions, rows_name: str, log_history: list[dict], contributions: pd.DataFrame | None
) -> dict[str, Any]:
    config, valid, targets = predictions.config, predictions.valid, predictions.targets
    labelled = ~np.isnan(targets)
    scored = np.flatnonzero(valid & labelled)
    metric = "weighted_f1" if config.labels else "mae"
    contents = {
        "format_version": FORMAT_VERSION,
        "model_type": config.model_type,
        "task": config.task,
        "inputs": config.modalities,
        "calibrated": config.calibration is not None,
        "rows_name": rows_name.lower().removesuffix(" rows"),
        "rows": int(labelled.sum()),
        "invalid_rows": int(labelled.sum()) - len(scored),
        "metric": metric,
        "curves": {name: _curve(log_history, name) for name in ("loss", "eval_loss", f"eval_{metric}")},
    }
    if contributions is not None and len(contributions) > 1 and metric in contributions:
        contents["contributions"] = dict(contributions[["condition", metric]].dropna().to_numpy().tolist())
    if len(scored):
        contents |= (_of_classes if config.labels else _of_scores)(predictions, targets, scored)
    return contents


def _curve(log_history: list[dict], name: str) -> list[list[float]]:
    """Epochs and values. The first entry of an epoch counts: the best checkpoint is evaluated again at the end."""
    points = {each["epoch"]: each[name] for each in reversed(log_history) if np.isfinite(each.get(name, np.nan))}
    return [list(point) for point in sorted(points.items())[:: len(points) // MAX_POINTS + 1]]


def _of_classes(predictions: Predictions, targets: np.ndarray, scored: np.ndarray) -> dict[str, Any]:
    # The prediction table is avoided: it has a column for every class.
    labels, labelled = predictions.config.labels or [], ~np.isnan(targets)
    names = np.array([*labels, None], dtype=object)
    predicted = np.full(len(targets), len(labels))
    predicted[scored] = predictions.arrays["predictions"][scored]
    true, answered = targets[labelled].astype(int), predicted[labelled]
    metrics = class_metrics(predictions=names[answered].tolist(), references=names[true].tolist(), labels=labels)
    support, given, hits = (
        np.bincount(each, minlength=len(names)) for each in (true, answered, true[true == answered])
    )
    classes = [
        {
            "label": label,
            "rows": int(support[code]),
            "precision": hits[code] / given[code] if given[code] else None,
            "recall": hits[code] / support[code] if support[code] else None,
            "f1": metrics.pop(f"f1_{label}", None),
        }
        for code, label in enumerate(labels)
    ]

    shown = np.sort(np.argsort(-support[:-1], kind="stable")[:MAX_CLASSES])
    place = np.full(len(names), len(shown))  # the last column holds rarer classes and rows with no prediction
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1, len(shown) + 1), dtype=int)
    np.add.at(counts, (place[true], place[answered]), 1)

    correct, review = predicted[scored] == targets[scored], predictions.arrays["review_score"][scored]
    confidence = np.exp(predictions.arrays["logits"][scored, predicted[scored]].astype(float)).clip(max=1)
    bins = reliability_bins(confidences=confidence, correct=correct)
    metrics["ece"] = expected_calibration_error(confidences=confidence, correct=correct)
    metrics["aurc"] = aurc(correct=correct, review_scores=review)
    worst = np.flatnonzero(~correct)[np.argsort(-confidence[~correct], kind="stable")[:MAX_MISTAKES]]
    return {
        "metrics": metrics,
        "classes": classes,
        "confusion": {"classes": shown.tolist(), "counts": counts[:-1].tolist()},
        "reliability": np.column_stack([bins.confidence, bins.accuracy, bins.rows]).tolist(),
        "risk": _at_each_percent(*risk_coverage(correct=correct, review_scores=review)),
        "mistakes": [
            _mistake(predictions, row, labels[int(targets[row])], labels[predicted[row]], f"{value:.1%}")
            for row, value in zip(scored[worst], confidence[worst], strict=True)
        ],
    }


def _of_scores(predictions: Predictions, targets: np.ndarray, scored: np.ndarray) -> dict[str, Any]:
    true, predicted, spread = targets[scored], predictions.values[scored], predictions.arrays["spread"][scored]
    errors = np.abs(predicted - true)
    _, tie, size = np.unique(spread, return_inverse=True, return_counts=True)
    tenths = np.array_split(np.argsort(predicted, kind="stable"), min(10, len(true) // 5 + 1))
    sample = np.random.default_rng(0).permutation(len(true))[:MAX_POINTS]
    worst = np.argsort(-errors / spread, kind="stable")[:MAX_MISTAKES]
    return {
        "metrics": {name: value for name, value in predictions.metrics().items() if isinstance(value, float)},
        "score_range": predictions.config.score_range,
        "points": np.column_stack([true, predicted])[sample].tolist(),
        "reliability": [[predicted[rows].mean(), true[rows].mean(), len(rows)] for rows in tenths],
        "risk": _at_each_percent(size.cumsum() / len(true), np.bincount(tie, errors).cumsum() / size.cumsum()),
        "mistakes": [
            _mistake(predictions, scored[at], f"{true[at]:+.2f}", f"{predicted[at]:+.2f}", f"{spread[at]:.2f}")
            for at in worst
            if errors[at] > 0
        ],
    }


def _at_each_percent(coverage: np.ndarray, risk: np.ndarray) -> list[list[float]]:
    return np.column_stack([_COVERAGE, np.interp(_COVERAGE, coverage, risk)]).tolist()


def _mistake(predictions: Predictions, index: int, *cells: str) -> list[str]:
    row = predictions.examples[index].row
    return [shorten(row.id, MAX_CHARACTERS), shorten(row.text, MAX_CHARACTERS), *cells]


def shorten(text: str, length: int) -> str:
    """One printable line. Unlike `textwrap.shorten`, it cuts text that has no spaces."""
    line = "".join(each if each.isprintable() else " " for each in text[:length])
    return line + "…" * (len(text) > length)
