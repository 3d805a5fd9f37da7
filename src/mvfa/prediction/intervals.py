"""How far a score could be off by the chance in which rows were scored."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from mvfa.prediction.predictions import Predictions
from mvfa.tasks.tables import predictions_and_labels
from mvfa.utterance import Utterance

CONFIDENCE = 0.95
# A bootstrap over fewer groups, speakers or dialogues than this would give an interval that means little.
_MIN_UNITS = 5
_IMAGINED_ROWS = 2


def main_score_interval(predictions: Predictions, resamples: int) -> tuple[float, float]:
    """Return the bootstrap interval of the task's main metric."""
    task, table = predictions.task, predictions_and_labels(predictions.table(input_columns=False))
    labelled, random = table[predictions.labelled], np.random.default_rng(1)
    imagined = task.imagined_rows(labelled)

    def score(drawn: np.ndarray) -> float:
        added = [each.sample(random.poisson(_IMAGINED_ROWS), replace=True, random_state=random) for each in imagined]
        return task.main_score(pd.concat([table.iloc[drawn], *added]))

    low, high = bootstrap_interval(score, [example.row for example in predictions.examples], resamples)
    # Near 0 or 1 the imagined rows pull towards the middle, and must not push the score itself out.
    measured = task.main_score(labelled)
    return min(low, measured), max(high, measured)


def bootstrap_interval(
    score: Callable[[np.ndarray], float], rows: Sequence[Utterance], resamples: int
) -> tuple[float, float]:
    """Return the percentile interval of a score.

    Args:
        score: Scores the rows at some positions, which may repeat.
    """
    units, random = independent_units(rows)[1], np.random.default_rng(0)
    scores = []
    for _ in range(resamples):
        scores.append(score(np.concatenate([units[index] for index in random.integers(len(units), size=len(units))])))
    low, high = np.nanquantile(scores, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def independent_units(rows: Sequence[Utterance]) -> tuple[str, list[list[int]]]:
    """Return what the bootstrap draws whole, since its rows are not independent, and the labelled rows of each."""
    labelled = [position for position, row in enumerate(rows) if row.label is not None]
    for name in ("group", "dialogue", "speaker"):
        units: dict[str, list[int]] = {}
        for position in labelled:
            units.setdefault(getattr(rows[position], name), []).append(position)
        if "" not in units and len(units) >= _MIN_UNITS:
            return name, list(units.values())
    return "row", [[position] for position in labelled]
