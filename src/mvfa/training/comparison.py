"""Comparing the variants of a study: their figures over seeds, and how sure each difference is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mvfa.prediction.intervals import CONFIDENCE, bootstrap_interval, independent_units
from mvfa.tasks import Task
from mvfa.tasks.tables import predictions_and_labels
from mvfa.training.study_tables import Comparison
from mvfa.utterance import Utterance

RESAMPLES = 1000


@dataclass(frozen=True)
class Outcome:
    """What one variant gave.

    Attributes:
        tables: By seed, each fold's predictions for its labelled test rows, if any. Without folds there is one.
        rows: The labelled test rows of all folds, in the order of the tables.
        protocol: A sentence on how those rows were kept apart from training.
        uncalibrated: How many of its runs had too few validation rows to be calibrated.
        costs: The mean of each of `COSTS` over its runs.
    """

    task: Task
    tables: dict[int, list[pd.DataFrame]]
    rows: Sequence[Utterance]
    protocol: str
    uncalibrated: int = 0
    costs: Mapping[str, float] = field(default_factory=dict)

    def pooled(self, seed: int) -> pd.DataFrame:
        """Return all of one seed's test predictions."""
        return pd.concat(self.tables[seed], ignore_index=True)

    def can_be_paired_with(self, other: "Outcome") -> bool:
        """Whether both were scored on the same rows by the same metric."""
        same_rows = [(row.id, row.label) for row in self.rows] == [(row.id, row.label) for row in other.rows]
        return same_rows and self.task.main_metric == other.task.main_metric

    def runs(self) -> pd.DataFrame:
        """Return the metrics of each `seed` and `fold`. The fold `all` holds all of a seed's test rows."""
        records = []
        for seed, tables in self.tables.items():
            for number, table in enumerate(tables if len(tables) > 1 else (), 1):
                if len(table):
                    records.append({"seed": seed, "fold": f"fold-{number}", **self.task.metrics(table)})
            records.append({"seed": seed, "fold": "all", **self.task.metrics(self.pooled(seed))})
        return pd.DataFrame(records)


def compare(title: str, outcomes: Mapping[str, Outcome], published: Mapping[str, Mapping[str, float]]) -> Comparison:
    """Summarise the variants, and compare each with the first.

    A seed's figure comes from its pooled test rows, and so does its difference. The difference that is shown is
    therefore that of the means beside it.

    Args:
        published: By variant and metric, the values to show beside ours.
    """
    runs = {variant: outcome.runs() for variant, outcome in outcomes.items()}
    pooled = {variant: own[own["fold"] == "all"].set_index("seed") for variant, own in runs.items()}
    shown = dict.fromkeys(name for outcome in outcomes.values() for name in outcome.task.shown_metrics)
    metrics = [name for name in shown if any(name in own for own in runs.values())]
    first_name, first = next(iter(outcomes.items()))
    main = first.task.main_metric

    summary = []
    for variant, outcome in outcomes.items():
        row: dict[str, Any] = {"variant": variant}
        for name, values in pooled[variant].reindex(columns=metrics).items():
            row |= {f"{name}_mean": values.mean(), f"{name}_std": values.std()}
        row |= {f"{name}_published": value for name, value in published.get(variant, {}).items()}
        difference = low = high = np.nan
        if variant != first_name and outcome.can_be_paired_with(first):
            differences = pooled[variant][main] - pooled[first_name][main]
            difference = differences.mean()
            low, high = _t_interval(differences) if len(differences) > 1 else _bootstrap_interval(outcome, first)
        row |= {"difference": difference, "difference_low": low, "difference_high": high}
        summary.append(row | {"uncalibrated_runs": outcome.uncalibrated, "protocol": outcome.protocol})

    all_runs = pd.concat(runs, names=["variant"]).reset_index(level=0).reset_index(drop=True)
    costs = pd.DataFrame([{"variant": variant, **outcome.costs} for variant, outcome in outcomes.items()])
    return Comparison(title, metrics, all_runs, pd.DataFrame(summary), costs, _notes(outcomes))


def _t_interval(differences: pd.Series) -> tuple[float, float]:
    margin = stats.t.ppf((1 + CONFIDENCE) / 2, len(differences) - 1) * differences.sem()
    return differences.mean() - margin, differences.mean() + margin


def _bootstrap_interval(outcome: Outcome, first: Outcome) -> tuple[float, float]:
    """Return the percentile interval of one seed's difference, drawing the same test rows for both variants."""
    [seed] = outcome.tables
    own, other = (predictions_and_labels(each.pooled(seed)) for each in (outcome, first))

    def difference(drawn: np.ndarray) -> float:
        return outcome.task.main_score(own.iloc[drawn]) - first.task.main_score(other.iloc[drawn])

    return bootstrap_interval(difference, first.rows, RESAMPLES)


def _notes(outcomes: Mapping[str, Outcome]) -> list[str]:
    """Return the sentences under a table, which say what its figures rest on."""
    first = next(iter(outcomes.values()))
    seeds, folds = len(first.tables), len(next(iter(first.tables.values())))
    pooling = f", with the {folds} folds pooled" if folds > 1 else ""
    if seeds > 1:
        notes = [f"Test results as the mean ± the sample standard deviation over {seeds} seeds{pooling}."]
        interval = "t interval over the paired seeds, which leaves out the chance in the choice of test rows"
    else:
        notes = [f"Test results of one seed{pooling}."]
        name, units = independent_units(first.rows)
        interval = f"bootstrap interval over {len(units):,} test {name}s, which leaves out the chance in training"
    if len(outcomes) > 1:
        notes.append(f"The difference is from the first row, with a {CONFIDENCE:.0%} {interval}.")
    if not all(outcome.can_be_paired_with(first) for outcome in outcomes.values()):
        notes.append("A variant with other test rows or another task has no difference.")
    if first.costs:
        notes.append("Seconds are the mean of one run's steps and evaluations, without the one read of the text.")
    notes += dict.fromkeys(outcome.protocol for outcome in outcomes.values())
    if uncalibrated := sum(outcome.uncalibrated for outcome in outcomes.values()):
        total = sum(len(tables) for outcome in outcomes.values() for tables in outcome.tables.values())
        notes.append(f"{uncalibrated} of the {total} runs are uncalibrated, and so is the confidence that they state.")
    return notes
