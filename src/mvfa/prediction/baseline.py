"""A linear model on the same features, which shows how much a trained model adds."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from mvfa.evaluation.metrics import is_better_lower
from mvfa.models.layers import Frames
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import Example
from mvfa.models.streams import pad_frames
from mvfa.prediction.predictions import label_columns
from mvfa.sequences import batches, evenly_spaced
from mvfa.tasks import Task

# Beyond this many training rows a sample is taken, so that the baseline stays a matter of seconds.
MAX_ROWS = 20_000
MAX_WORD_FEATURES = 20_000

Metrics = dict[str, float]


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

    candidates = task.linear_baseline(features[0], [example.target for example in parts[0]])
    best, metrics = _best(task, candidates, lambda predict: _metrics(task, parts[1], predict(features[1])))
    tested = _metrics(task, parts[2], best(features[2])) if best and parts[2] else {}
    return _named("eval", metrics) | _named("test", tested)


def cross_validated_baseline(
    model: AffectModel, training: Sequence[Example], folds: np.ndarray, test: Sequence[Example]
) -> dict[str, float]:
    """Do what `linear_baseline` does, with held-out folds of labelled rows in the place of validation rows.

    Args:
        folds: (rows,), each training row's fold. A row with a negative one is never held out.

    Returns:
        The task's metrics as `cv_linear_<name>` and `test_linear_<name>`.
    """
    task, test = model.task, [example for example in test if example.target is not None]
    features = _features(model, [list(rows) for rows in (training, test) if rows])
    held_out = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    judged = [training[row] for row in np.concatenate(held_out).tolist()]

    def fit_without(rows: np.ndarray) -> Iterable[Any]:
        others = np.delete(np.arange(len(training)), rows)
        return task.linear_baseline(features[0][others], [training[row].target for row in others.tolist()])

    def score(fits: Sequence[Any]) -> Metrics:
        parts = [pd.DataFrame(predict(features[0][rows])) for predict, rows in zip(fits, held_out, strict=False)]
        return _metrics(task, judged, pd.concat(parts, ignore_index=True))

    # For each penalty there is a fit without each fold, and for the test rows a last one to all rows.
    left_out = [*held_out, np.empty(0, int)] if test else held_out
    best, metrics = _best(task, zip(*map(fit_without, left_out), strict=False), score)
    tested = _metrics(task, test, best[-1](features[1])) if best and test else {}
    return _named("cv", metrics) | _named("test", tested)


def _best(task: Task, candidates: Iterable[Any], score: Callable[[Any], Metrics]) -> tuple[Any, Metrics]:
    """Return the best of candidates with ever less regularisation, or `None` if there is none, and its metrics."""
    best, best_metrics, best_score, sign = None, {}, -math.inf, -1 if is_better_lower(task.main_metric) else 1
    for candidate in candidates:
        metrics = score(candidate)
        candidate_score = sign * metrics.get(task.main_metric, 0)
        if candidate_score < best_score:
            break  # It has begun to overfit, and the fits that would follow are the slowest.
        best, best_metrics, best_score = candidate, metrics, candidate_score
    return best, best_metrics


def _metrics(task: Task, examples: Sequence[Example], predictions: Any) -> Metrics:
    has_input = pd.Series([bool(example.modalities) for example in examples])
    table = pd.DataFrame(predictions).where(has_input, axis="index")
    return task.metrics(table.assign(**label_columns(examples, task)))


def _named(split: str, metrics: Metrics) -> Metrics:
    return {f"{split}_linear_{name}": value for name, value in metrics.items()}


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
