"""How far a classifier's confidence can be trusted: calibration, and how well a review score finds its errors.

A higher review score means that the row is more likely wrong. Rows with equal scores share their errors evenly, which
is the mean over all their orders, so no result depends on row order. `correct` is true or false for each row, or
the share of its raters who agree with the prediction.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class ReliabilityBins(NamedTuple):
    """The occupied bins of a reliability diagram, each holding confidences in (lower, upper]."""

    lower: np.ndarray
    upper: np.ndarray
    rows: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


class RiskCoverage(NamedTuple):
    """The error rate (`risk`) among the most trusted share (`coverage`) of the rows, with one point per row."""

    coverage: np.ndarray
    risk: np.ndarray


def confidence_metrics(
    *, probabilities: ArrayLike, references: ArrayLike, review_scores: ArrayLike, predictions: ArrayLike | None = None
) -> dict[str, float]:
    """`ece`, `nll`, `brier` (from 0 to 2), `aurc` and, if any row is wrong, `errors_caught_at_20`.

    Args:
        probabilities: Shape (rows, classes).
        references: Class indices, shape (rows,), or shares of raters' votes, shape (rows, classes).
        review_scores: Shape (rows,).
        predictions: Class indices, shape (rows,). By default the most probable classes.
    """
    p, true = np.asarray(probabilities, dtype=np.float64), np.asarray(references)
    if p.size == 0 and true.size == 0:
        return {}
    if p.ndim != 2 or true.shape not in (p.shape[:1], p.shape):
        raise ValueError(f"Expected probabilities (rows, classes) and references (rows,), got {p.shape}, {true.shape}.")
    if not (p >= 0).all() or not np.allclose(p.sum(axis=1), 1, atol=0.01):
        raise ValueError("Each row of probabilities must be non-negative and sum to 1. Apply softmax to logits first.")
    target = true if true.ndim == 2 else true[:, None] == np.arange(p.shape[1])
    if not target.any(axis=1).all():
        raise ValueError(f"References must be class indices from 0 to {p.shape[1] - 1}.")
    chosen = p.argmax(axis=1) if predictions is None else np.asarray(predictions)
    correct = target[np.arange(len(p)), chosen]
    metrics = {
        "ece": expected_calibration_error(confidences=p[np.arange(len(p)), chosen], correct=correct),
        # The floor keeps the loss finite when a probability has underflowed to zero.
        "nll": float(-(target * np.log(p.clip(min=np.finfo(np.float32).tiny))).sum(axis=1).mean()),
        "brier": float(np.square(p - target).sum(axis=1).mean()),
        "aurc": aurc(correct=correct, review_scores=review_scores),
    }
    if (correct < 1).any():
        metrics["errors_caught_at_20"] = errors_caught(correct=correct, review_scores=review_scores, share=0.2)
    return metrics


def reliability_bins(*, confidences: ArrayLike, correct: ArrayLike, bins: int = 15) -> ReliabilityBins:
    """Mean confidence and accuracy in equal-width bins of confidence."""
    confidence, right = _per_row(confidences, correct, "confidences")
    edges = np.arange(bins + 1) / bins
    # Rounding keeps a float32 confidence that lies on an edge in the same bin as its float64 value.
    index = np.searchsorted(edges[1:-1].round(6), confidence.round(6))
    used, index, rows = np.unique(index, return_inverse=True, return_counts=True)
    return ReliabilityBins(
        edges[used], edges[used + 1], rows, np.bincount(index, confidence) / rows, np.bincount(index, right) / rows
    )


def expected_calibration_error(*, confidences: ArrayLike, correct: ArrayLike, bins: int = 15) -> float:
    """The gap between confidence and accuracy, averaged over the bins by their share of the rows."""
    table = reliability_bins(confidences=confidences, correct=correct, bins=bins)
    return float(np.average(np.abs(table.accuracy - table.confidence), weights=table.rows))


def risk_coverage(*, correct: ArrayLike, review_scores: ArrayLike) -> RiskCoverage:
    """The error rate that remains as rows are accepted from the lowest review score to the highest."""
    errors = _ranked_errors(correct, review_scores)
    accepted = np.arange(1, len(errors) + 1)
    return RiskCoverage(accepted / len(errors), errors.cumsum() / accepted)


def aurc(*, correct: ArrayLike, review_scores: ArrayLike) -> float:
    """The area under the risk-coverage curve. Lower is better, and an uninformative score gives the error rate."""
    return float(risk_coverage(correct=correct, review_scores=review_scores).risk.mean())


def errors_caught(*, correct: ArrayLike, review_scores: ArrayLike, share: float) -> float:
    """The fraction of all errors that lie in the most suspect `share` of the rows. A partial row counts in part."""
    errors = _ranked_errors(correct, review_scores)[::-1]
    if not errors.any():
        raise ValueError("No row is wrong, so there are no errors to catch.")
    reviewed = (share * len(errors) - np.arange(len(errors))).clip(0, 1)
    return float((reviewed * errors).sum() / errors.sum())


def _per_row(values: ArrayLike, correct: ArrayLike, name: str) -> tuple[np.ndarray, np.ndarray]:
    numbers, right = np.asarray(values, dtype=np.float64), np.asarray(correct, dtype=np.float64)
    if right.size == 0 or right.ndim != 1 or numbers.shape != right.shape or np.isnan(numbers).any():
        raise ValueError(f"`{name}` must hold one number, not NaN, for each of the {right.size} rows (at least one).")
    return numbers, right


def _ranked_errors(correct: ArrayLike, review_scores: ArrayLike) -> np.ndarray:
    """The expected error at each rank, from the most trusted row to the least."""
    scores, right = _per_row(review_scores, correct, "review_scores")
    _, tie, size = np.unique(scores, return_inverse=True, return_counts=True)
    return np.repeat(np.bincount(tie, 1 - right) / size, size)
