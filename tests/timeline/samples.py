"""Predictions with known values, made without a model."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from mvfa import MVFAConfig
from mvfa.models.processing import Example
from mvfa.prediction.predictions import Predictions
from mvfa.utterance import Utterance

LABELS = ["anger", "joy", "neutral"]
MARKUP = '</script><img src=x onerror="alert(1)"><b>高兴</b> {{7*7}} &amp;'
# The start, the end, the speaker, the text, the answer and its probability.
TALK = [
    (0, 1, "Ann", "Hello.", "neutral", 0.9),
    (1, 3, MARKUP, MARKUP, "anger", 0.5),
    (3, 6, "Ann", "What a day!", "joy", 0.8),
    (6, 8, MARKUP, "Stop it.", "anger", 0.95),
]


def turns(recording, talk=TALK, notes=None):
    """The rows of a recording. `notes` has those of some rows, by position."""
    name = Path(recording).name
    return [
        Utterance(
            f"{name}#{at + 1}",
            text,
            speaker=speaker,
            dialogue=name,
            start=start,
            end=end,
            media={"audio": str(recording)},
            notes=(notes or {}).get(at, ()),
        )
        for at, (start, end, speaker, text, _, _) in enumerate(talk)
    ]


def examples_of(rows):
    return [Example(row, [1] if row.text else None, {}, None, 0, row.notes) for row in rows]


def classes(rows, talk=TALK):
    chosen = np.array([LABELS.index(turn[4]) for turn in talk])
    confidence = np.array([turn[5] for turn in talk])[:, None]
    shares = np.where(np.eye(3, dtype=bool)[chosen], confidence, (1 - confidence) / 2)
    arrays = {"predictions": chosen, "logits": np.log(shares), "review_score": 1 - confidence[:, 0]}
    return Predictions(MVFAConfig(labels=LABELS), examples_of(rows), arrays)


def scores(rows, values):
    arrays = {"predictions": np.array(values), "spread": np.ones(len(values))}
    return Predictions(MVFAConfig(score_range=[-3, 3]), examples_of(rows), arrays)


def several_scores(rows, values):
    """`values` has each row's valence, from 1 to 5, and anger, from 0 to 3."""
    config = MVFAConfig(task="scores", score_range=[1, 5, 0, 3], task_details={"names": ["valence", "anger"]})
    arrays = {"predictions": np.array(values), "spread": np.ones_like(values), "review_score": np.ones(len(values))}
    return Predictions(config, examples_of(rows), arrays)


def several_labels(rows, probabilities):
    probabilities = np.array(probabilities)
    log_odds = np.pad(np.log(probabilities / (1 - probabilities)), ((0, 0), (0, 1)))
    arrays = {"predictions": probabilities > 0.5, "logits": log_odds, "review_score": np.ones(len(rows))}
    return Predictions(MVFAConfig(task="labels", labels=LABELS), examples_of(rows), arrays)


def opened(source, rows, is_recording=True):
    return SimpleNamespace(name=str(source), rows=rows, is_recording=is_recording)
