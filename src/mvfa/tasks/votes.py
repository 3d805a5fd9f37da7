"""Raters' votes as a row's label: a count or a share for each class."""

from collections.abc import Mapping, Sequence

import numpy as np

from mvfa.tasks.task import as_number, label_cell
from mvfa.utterance import Utterance

# Rounded shares, or the votes of a panel that is not always complete, have totals within this share of the usual one.
SHARES_TOLERANCE, VOTES_TOLERANCE = 0.05, 0.3
# At least this share of the rows must have such a total.
MOST_ROWS = 0.9


def vote_shares(row: Utterance) -> dict[str, float]:
    """Return each class's share of a row's votes. A class without any is left out."""
    votes = row.label if isinstance(row.label, Mapping) else {}
    if any(count < 0 for count in votes.values()):
        raise ValueError(f"{label_cell(row)}: votes cannot be negative ({row.label}). For scores, give --task scores.")
    total = sum(votes.values())
    if not total:
        raise ValueError(
            f"{label_cell(row)}: no class has a vote. Empty the row's label cells to leave it unlabelled, or give "
            "--task labels if a row may have no label."
        )
    return {name: count / total for name, count in votes.items() if count}


def check_votes(rows: Sequence[Utterance]) -> None:
    """Raise a `ValueError` if rows have a number for each name that could be something else than votes.

    Votes have about the same total in every row. Ratings and intensities do not, and ratings are seldom 0.
    """
    labels = [row.label for row in rows if isinstance(row.label, Mapping)]
    if not labels:
        return
    names = {name for label in labels for name in label}
    if all(as_number(name) is not None for name in names):
        raise ValueError(
            f"{label_cell(rows[0])}: the raters gave whole numbers, which could be class codes or scores. "
            "Give --task classes or --task scores."
        )
    values = np.array([[label.get(name, 0) for name in names] for label in labels])
    totals = values.sum(1)
    are_shares = any(_mostly_near(totals, whole, SHARES_TOLERANCE) for whole in (1, 100))
    are_counts = np.all(values % 1 == 0) and np.any(values == 0)
    are_votes = are_shares or (are_counts and _mostly_near(totals, np.median(totals), VOTES_TOLERANCE))
    # Ticks are votes only if every row has exactly one.
    are_ticks = np.isin(values, (0, 1)).all() and np.any(totals != 1)
    if are_ticks or not are_votes:
        raise ValueError(
            f"{label_cell(rows[0])}: it is unclear what numbers such as {labels[0]} are. Give --task classes for "
            "raters' votes, --task labels if each name above 0 applies, or --task scores to predict each number."
        )


def _mostly_near(totals: np.ndarray, usual: float, tolerance: float) -> bool:
    return bool(np.mean(np.abs(totals - usual) < tolerance * usual) >= MOST_ROWS)
