"""The top of the report: whether the model beats its baselines, and each metric beside them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mvfa.evaluation.metrics import is_better_lower
from mvfa.prediction.intervals import CONFIDENCE
from mvfa.report.figures import metric_title

# A baseline has no confidence, so these metrics stand beside the best that is possible.
_BEST_AT_ZERO = ("ece", "nll", "brier", "aurc", "interval_width")
_BEST_AT_ONE = ("corr", "ccc")
_BASELINE_METRICS = ("majority_accuracy", "baseline_mae")


class Tile(NamedTuple):
    """A metric under its plain name, and by name the values to compare it with."""

    name: str
    value: float
    beside: dict[str, float]


def verdict(contents: Mapping[str, Any]) -> str:
    """Return a sentence that sets the main metric beside the baselines, or nothing if there are none."""
    metric = contents["metric"]
    score, baselines = contents.get("metrics", {}).get(metric), _baseline_scores(contents, metric)
    if score is None or not baselines:
        return ""
    sign = -1 if is_better_lower(metric) else 1
    ahead = {name: value for name, value in baselines.items() if sign * round(score - value, 3) > 0}
    behind = {name: value for name, value in baselines.items() if name not in ahead}
    clauses = [f"beats {_listed(ahead, 'and')}"] if ahead else []
    clauses += [f"does not beat {_listed(behind, 'or')}"] if behind else []
    sentence = f"{metric_title(metric)} is {score:.3f}: the model {', but '.join(clauses)}."
    if not contents.get("interval"):
        return sentence
    low, high = contents["interval"]
    doubt = ", so its lead may be chance" if any(low <= value <= high for value in ahead.values()) else ""
    return f"{sentence} Its {CONFIDENCE:.0%} interval is {low:.2f} to {high:.2f}{doubt}."


def tiles(contents: Mapping[str, Any]) -> list[Tile]:
    """Return a tile for each metric. A baseline's own metric has one only in a report that lists no baselines."""
    targets = {name: {"Best possible": 0.0} for name in _BEST_AT_ZERO} | {
        name: {"Best possible": 1.0} for name in _BEST_AT_ONE
    }
    if contents.get("coverage"):
        targets["interval_coverage"] = {"Target": contents["coverage"]}
    shown = []
    for metric, value in contents.get("metrics", {}).items():
        kind = metric.partition(".")[0]
        if kind not in _BASELINE_METRICS or not contents.get("baselines"):
            beside = {name.capitalize(): each for name, each in _baseline_scores(contents, metric).items()}
            shown.append(Tile(metric_title(metric), value, beside or targets.get(kind, {})))
    return shown


def _baseline_scores(contents: Mapping[str, Any], metric: str) -> dict[str, float]:
    return {name: scores[metric] for name, scores in contents.get("baselines", {}).items() if metric in scores}


def _listed(scores: Mapping[str, float], conjunction: str) -> str:
    return f" {conjunction} ".join(f"{name} ({value:.3f})" for name, value in scores.items())
