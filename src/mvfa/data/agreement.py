"""How well raters agree, as Krippendorff's alpha: 1 if they always do, and 0 if no more often than by chance."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from mvfa.data.raters import are_ticks
from mvfa.utterance import LabelValues, Utterance

# With more names than this, a sentence gives only their mean.
_SHOWN_NAMES = 6


@dataclass(frozen=True)
class Agreement:
    """The agreement of the raters on the items that have two or more.

    Attributes:
        alpha: Krippendorff's alpha. For several scores or labels, it is the mean of `by_name`.
        level: `nominal` where two ratings only agree or differ, and `interval` where their distance counts.
        items, ratings: How many of each it rests on.
        by_name: The alpha of each of several scores or labels.
    """

    alpha: float
    level: str
    items: int
    ratings: int
    by_name: dict[str, float] = field(default_factory=dict)

    def sentence(self) -> str:
        """Return it for a log, a report or a card."""
        value = f"{self.alpha:.2f}"
        if len(self.by_name) > _SHOWN_NAMES:
            value += f" on average over {len(self.by_name)} labels"
        elif self.by_name:
            value = ", ".join(f"{alpha:.2f} for {name}" for name, alpha in self.by_name.items())
        return (
            f"The raters' agreement (Krippendorff's {self.level} alpha) is {value}, from {self.ratings:,} ratings of "
            f"{self.items:,} items."
        )


def agreement(rows: Sequence[Utterance], as_classes: bool) -> Agreement | None:
    """Return the raters' agreement, or `None` if no row shows what two raters said, or all said one thing throughout.

    Args:
        as_classes: Whether each rater chose one class, so that a label's whole numbers are votes. Otherwise they gave
            scores, or ticked labels. Shares do not tell how many raters there were, and give no agreement.
    """
    if as_classes:
        votes = [each for each in map(_votes, rows) if each.total() > 1]
        alpha = nominal_alpha(votes)
        return None if alpha is None else Agreement(alpha, "nominal", len(votes), sum(map(Counter.total, votes)))

    items = [ratings for ratings in map(_ratings, rows) if len(ratings) > 1]
    size = len(items), sum(map(len, items))
    if not items or not isinstance(items[0][0], LabelValues):
        alpha = interval_alpha(items)
        return None if alpha is None else Agreement(alpha, "interval", *size)
    every_rating = [rating for item in items for rating in item]
    # Between 0 and 1 the two levels are the same.
    ticked = are_ticks(every_rating)
    by_name = {}
    for name in dict.fromkeys(name for rating in every_rating for name in rating):
        alpha = interval_alpha([[each.get(name, 0) for each in item if ticked or name in each] for item in items])
        if alpha is not None:
            by_name[name] = alpha
    return Agreement(fmean(by_name.values()), "nominal" if ticked else "interval", *size, by_name) if by_name else None


def agreement_lines(rows: Sequence[Utterance]) -> list[str]:
    """Return a sentence for each way of reading the labels that gives an agreement, since no task is known."""
    labels = [row.label for row in rows if isinstance(row.label, LabelValues)]
    ratings = [rating for row in rows for rating in row.ratings]
    # Whole scores could pass for votes, but most rows of votes have a class that nobody chose.
    may_be_votes = (
        isinstance(ratings[0], str) if ratings else 2 * sum(0 in each.values() for each in labels) > len(labels)
    )
    if not ratings and are_ticks(labels):
        return []
    as_classes = agreement(rows, as_classes=True) if may_be_votes else None
    as_scores = agreement(rows, as_classes=False)
    if as_classes and as_scores:
        return [f"As classes: {as_classes.sentence()}", f"As scores: {as_scores.sentence()}"]
    if as_classes and not ratings:
        return [f"If the labels are votes: {as_classes.sentence()}"]
    return [each.sentence() for each in (as_classes, as_scores) if each]


def nominal_alpha(votes: Sequence[Mapping[str, int]]) -> float | None:
    """Return the alpha of items that each have two or more votes, or `None` if all votes are for one class."""

    def differing_pairs(counts: Mapping[str, int]) -> int:
        return sum(counts.values()) ** 2 - sum(count**2 for count in counts.values())

    totals: Counter[str] = Counter()
    for counts in votes:
        totals.update(counts)
    if not differing_pairs(totals):
        return None
    observed = sum(differing_pairs(counts) / (sum(counts.values()) - 1) for counts in votes)
    return 1 - observed * (totals.total() - 1) / differing_pairs(totals)


def interval_alpha(items: Sequence[Sequence[float]]) -> float | None:
    """Return the alpha of the scores that each item got, or `None` if no two scores differ."""
    items = [scores for scores in items if len(scores) > 1]
    scores = np.array([score for each in items for score in each])
    if len(set(scores)) < 2:
        return None
    sizes = np.array(list(map(len, items)))
    owners = np.repeat(np.arange(len(items)), sizes)
    squares = np.bincount(owners, (scores - (np.bincount(owners, scores) / sizes)[owners]) ** 2)
    # Alpha sets the variance within the items against that of all scores.
    return float(1 - (squares * sizes / (sizes - 1)).sum() / len(scores) / scores.var(ddof=1))


def _votes(row: Utterance) -> Counter[str]:
    """Return a row's votes by class. They are empty unless they are counts."""
    sources: Sequence[Any] = row.ratings if row.ratings and isinstance(row.ratings[0], LabelValues) else [row.label]
    votes: Counter[str] = Counter()
    for source in sources:
        if not isinstance(source, LabelValues) or not all(n >= 0 and n.is_integer() for n in source.values()):
            return Counter()
        votes.update({name: int(count) for name, count in source.items()})
    return votes


def _ratings(row: Utterance) -> Sequence[Any]:
    """Return each rater's score, or number for each name. Votes for numbers are scores."""
    if row.ratings and not isinstance(row.ratings[0], str):
        return row.ratings
    if isinstance(row.label, LabelValues) and row.label.mean_vote() is not None:
        return [float(name) for name in _votes(row).elements()]
    return []
