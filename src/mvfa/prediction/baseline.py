"""A linear model on the same features, which shows how much a trained model adds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from mvfa.evaluation.metrics import is_better_lower
from mvfa.models.layers import Frames
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import Example
from mvfa.models.streams import pad_frames
from mvfa.sequences import batches, evenly_spaced

# Beyond this many training rows a sample is taken, so that the baseline stays a matter of seconds.
MAX_ROWS = 20_000
MAX_WORD_FEATURES = 20_000


def linear_baseline(
    model: AffectModel, training: Sequence[Example], validation: Sequence[Example], test: Sequence[Example]
) -> dict[str, float]:
    """Fit the task's linear model on the training rows, choose its penalty on the validation rows, and score it.

    Its features are each stream's mean frame and the frozen LLM's pooled hidden states. For a model that fine-tunes
    its text encoder, the words' TF-IDF weights stand in for the hidden states.

    Args:
        model: A trained model, which supplies the task, the standardisation and the hidden states.

    Returns:
        The task's metrics as `eval_linear_<name>` and `test_linear_<name>`. Without validation rows it is empty.
    """
    task = model.task
    parts = [[each for each in rows if each.target is not None] for rows in (training, validation, test)]
    parts[0] = evenly_spaced([each for each in parts[0] if each.modalities], MAX_ROWS)
    if not parts[0] or not parts[1]:
        return {}
    features = _features(model, [rows for rows in parts if rows])

    def score(predict: Any, part: int) -> dict[str, float]:
        labels = [task.label_of(example.target) for example in parts[part]]
        table = pd.DataFrame({"prediction": predict(features[part]), "label": labels})
        table["prediction"] = table["prediction"].where([bool(example.modalities) for example in parts[part]])
        return task.metrics(table)

    best, best_score, sign = None, -math.inf, -1 if is_better_lower(task.main_metric) else 1
    for candidate in task.linear_baseline(features[0], [example.target for example in parts[0]]):
        candidate_score = sign * score(candidate, 1).get(task.main_metric, 0)
        if candidate_score < best_score:
            break  # It has begun to overfit, and the fits that would follow are the slowest.
        best, best_score = candidate, candidate_score
    if best is None:
        return {}
    results = {f"eval_linear_{name}": value for name, value in score(best, 1).items()}
    if parts[2]:
        results |= {f"test_linear_{name}": value for name, value in score(best, 2).items()}
    return results


def _features(model: AffectModel, parts: list[list[Example]]) -> list[Any]:
    """Return a matrix of (rows, features) for each set of rows, scaled by the first."""
    from scipy import sparse

    dense = [_dense_features(model, rows) for rows in parts]
    present = np.ma.masked_invalid(evenly_spaced(dense[0], 2000))
    mean, std = present.mean(0).filled(0), present.std(0).filled(0)
    std[std == 0] = np.inf
    for matrix in dense:
        matrix -= mean
        matrix /= std
        np.nan_to_num(matrix, copy=False)
        matrix.clip(-model.config.clip_deviations, model.config.clip_deviations, out=matrix)
    if all(each.text is None for each in parts[0]) or model.text_features(parts[0][:1]) is not None:
        return dense
    return [sparse.hstack(pair, format="csr") for pair in zip(dense, _word_features(parts), strict=True)]


@torch.no_grad()
def _dense_features(model: AffectModel, examples: Sequence[Example]) -> np.ndarray:
    text = model.text_features(examples)
    columns = [np.empty((len(examples), 0), np.float32) if text is None else text]
    for name, spec in model.config.streams.items():
        means = []
        for batch in batches(examples, 64):
            padded = pad_frames([each.streams.get(name) for each in batch], spec["width"], model.config.max_frames)
            values, mask = (each.to(model.device) for each in padded)
            means.append(Frames(model.standardizers[name].eval()(values), mask).mean().cpu().numpy())
        columns.append(np.concatenate(means))
    return np.hstack(columns)


def _word_features(parts: list[list[Example]]) -> list[Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    # The model's own tokens serve as words, so that a language without spaces works too.
    tokens = [[example.text or () for example in rows] for rows in parts]
    words = TfidfVectorizer(analyzer=list, max_features=MAX_WORD_FEATURES, sublinear_tf=True).fit(tokens[0])
    # A row of TF-IDF weights has length 1, which the penalties that suit standardised features would erase.
    return [10 * words.transform(each) for each in tokens]
