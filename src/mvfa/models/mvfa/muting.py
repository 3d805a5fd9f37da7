"""Finding streams that only make a trained model worse.

On few rows, a wide stream lets the adapter learn who is speaking in place of what they feel. That fits the training
rows and harms all others. Since training hides streams at random, the model also knows how to do without them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mvfa.evaluation.metrics import is_better_lower
from mvfa.models.processing import Example
from mvfa.tasks import Task

MIN_ROWS = 50
RESAMPLES = 100
# Streams are muted only if the model is better without them in this share of the bootstrap's resamples.
CERTAINTY = 0.8


def harmful_streams(
    predict: Callable[[Sequence[Example]], Any], examples: Sequence[Example], streams: Sequence[str], task: Task
) -> list[str]:
    """Return the streams without which the model predicts rows with text better, by more than chance.

    Each stream is tried alone, and all are tried together.

    Args:
        predict: Runs the model, and returns its `Predictions`.
        examples: Labelled rows that the model was not trained on.
    """
    examples = [example for example in examples if example.text is not None]
    if len(examples) < MIN_ROWS or not streams:
        return []
    sign = -1 if is_better_lower(task.main_metric) else 1

    def predict_without(hidden: Sequence[str]) -> pd.DataFrame:
        return predict([example.without(hidden) for example in examples]).table(input_columns=False)

    def gain(table: pd.DataFrame, rows: Any = slice(None)) -> float:
        return sign * (task.main_score(table.iloc[rows]) - task.main_score(with_all.iloc[rows]))

    with_all = predict_without(())
    candidates = dict.fromkeys([*((name,) for name in streams), tuple(streams)])
    tables = {hidden: predict_without(hidden) for hidden in candidates}
    best = max(tables, key=lambda hidden: gain(tables[hidden]))
    if not gain(tables[best]) > 0:
        return []
    resamples = np.random.default_rng(0).integers(len(examples), size=(RESAMPLES, len(examples)))
    wins = [gain(tables[best], rows) > 0 for rows in resamples]
    return list(best) if np.mean(wins) >= CERTAINTY else []
