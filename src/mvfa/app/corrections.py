"""The rows that a visitor is asked to label, and what the visitor answers.

Corrections are kept in the visitor's browser, by `row_key`. They reach the server only to be put into a timeline or a
download.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mvfa.app.uploads import Upload
from mvfa.prediction.predictions import Predictions
from mvfa.tasks.tables import family
from mvfa.utterance import Utterance

QUEUE_ROWS = 1000

# By `row_key`, the cells that a visitor filled: `speaker`, and `label` or some of `label.<name>`.
Corrections = Mapping[str, Mapping[str, Any]]


def row_key(position: int, row: Utterance) -> str:
    """Name a row, so that a correction is not applied to another turn if the same file is cut differently."""
    return f"{position} {row.start} {row.end}"


def rows_to_label(predictions: Predictions, shown: int) -> list[int]:
    """Return the positions of the rows to offer, in an order that is random but the same on every visit.

    A model learns more from a random sample than from its least trusted rows, and only such a sample shows how good it
    is. A row without a prediction teaches nothing.

    Args:
        shown: This many rows are on the timeline, from which each of them can be chosen.
    """
    order = np.random.default_rng(0).permutation(np.flatnonzero(predictions.valid)).tolist()
    return order[:QUEUE_ROWS] + [position for position in order[QUEUE_ROWS:] if position < shown]


def with_speakers(upload: Upload, predictions: Predictions, corrections: Corrections) -> tuple[Upload, Predictions]:
    """Return the same rows and answers, with the speakers that a visitor gave."""
    rows, examples = list(upload.rows), list(predictions.examples)
    [header] = upload.usage.columns.get("speaker", ["speaker"])
    for position, (row, example) in enumerate(zip(upload.rows, predictions.examples, strict=True)):
        if speaker := str(corrections.get(row_key(position, row), {}).get("speaker", "")):
            changes: dict[str, Any] = {"speaker": speaker, "cells": {**row.cells, header: speaker}}
            rows[position] = replace(row, **changes)
            examples[position] = replace(example, row=replace(example.row, **changes))
    return replace(upload, rows=rows), replace(predictions, examples=examples)


def label_fields(predictions: Predictions) -> list[str]:
    """Return the columns that a row's label fills: `label`, or one for each of the task's `scales`."""
    answered = family(predictions.task.columns(predictions.arrays), "prediction")
    return [name.replace("prediction", "label", 1) for name in answered]
