"""A model's output for some rows, and the table and metrics that follow from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mvfa.data.input_cells import cell_columns
from mvfa.data.options import fold
from mvfa.models.configuration import AffectConfig
from mvfa.models.familiarity import UNFAMILIAR
from mvfa.models.processing import TEXT_CUT, Example
from mvfa.statuses import count_notes
from mvfa.tasks import Task
from mvfa.tasks.tables import family, has_label, has_prediction, prediction_of
from mvfa.tasks.task import as_number

NO_PREDICTION = "no prediction"
# After these notes, a prediction rests on something else than the user meant to give.
_MISLEADING = ("no speech", "file cut off", "damaged file")


@dataclass(frozen=True)
class Explanation:
    """Why rows got their predictions.

    Attributes:
        opinions: By modality, a table of its own `prediction` for each row, with any `confidence`.
        words: For each row, the words that moved its answer most, each with how far.
    """

    opinions: dict[str, pd.DataFrame]
    words: list[list[tuple[str, float]]]

    def of_row(self, row: int) -> dict[str, Any]:
        """Return one row's `modalities` and `words` as plain JSON values. A modality that it lacks is left out."""
        opinions = {name: table.iloc[row].to_dict() for name, table in self.opinions.items()}
        return {
            "modalities": {name: each for name, each in opinions.items() if prediction_of(each) is not None},
            "words": [{"word": word, "effect": effect} for word, effect in self.words[row]],
        }

    def columns(self) -> dict[str, Any]:
        """Return the columns that it adds to a prediction table."""
        columns = {f"{name}_{part}": table[part] for name, table in self.opinions.items() for part in table}
        words = ["; ".join(f"{word} ({effect:+.2f})" for word, effect in own) for own in self.words]
        return columns | {"words": words}


@dataclass(frozen=True)
class Predictions:
    """A model's output for some rows. A row with nothing usable gets no prediction.

    Attributes:
        arrays: By row: `predictions`, `logits` if the model has them, and the model's details.
        unfamiliar_streams: By stream, (rows,), true where a row is unlike the training data.
        loss: The mean loss of the rows, if it was asked for.
        explanation: What `mvfa.prediction.explanation.explain` found, if it was asked for.
    """

    config: AffectConfig
    examples: Sequence[Example]
    arrays: dict[str, np.ndarray]
    unfamiliar_streams: dict[str, np.ndarray] = field(default_factory=dict)
    loss: float | None = None
    explanation: Explanation | None = None

    def take(self, positions: Iterable[int]) -> "Predictions":
        """Return the predictions of the rows at these positions, without a loss or an explanation."""
        rows = list(positions)
        return Predictions(
            self.config,
            [self.examples[row] for row in rows],
            {name: values[rows] for name, values in self.arrays.items()},
            {name: values[rows] for name, values in self.unfamiliar_streams.items()},
        )

    @cached_property
    def task(self) -> Task:
        return self.config.get_task()

    @cached_property
    def valid(self) -> np.ndarray:
        """(rows,), true where a row has a prediction."""
        has_input = np.array([bool(example.modalities) for example in self.examples])
        outputs = self.arrays.get("logits", self.arrays["predictions"]).reshape(len(has_input), -1)
        return has_input & np.isfinite(outputs).all(1)

    @property
    def labelled(self) -> np.ndarray:
        """(rows,), true where a row has a label."""
        return np.array([example.target is not None for example in self.examples])

    @property
    def scored(self) -> np.ndarray:
        """(rows,), true where a row has both a prediction and a label."""
        return self.valid & self.labelled

    @property
    def values(self) -> np.ndarray:
        """(rows,), the `prediction` column. For several scores each value is a dict by name, or `None`."""
        if "prediction" in self._task_columns:
            return self._task_columns["prediction"]
        return np.array([prediction_of(row) for row in pd.DataFrame(self._task_columns).to_dict("records")], object)

    @cached_property
    def notes(self) -> list[tuple[str, ...]]:
        """What is irregular about each row."""
        notes = [example.notes for example in self.examples]
        for name, is_unfamiliar in self.unfamiliar_streams.items():
            for row in np.flatnonzero(is_unfamiliar):
                notes[row] += (f"{name} {UNFAMILIAR}",)
        return [own if is_valid else (NO_PREDICTION, *own) for own, is_valid in zip(notes, self.valid, strict=True)]

    @property
    def unfamiliar(self) -> np.ndarray:
        """(rows,), true where any modality of a row is unlike the training data."""
        return np.array([any(note.endswith(UNFAMILIAR) for note in own) for own in self.notes])

    @cached_property
    def warnings(self) -> list[tuple[str, ...]]:
        """Those of each row's notes for which a person should always check it."""
        return [tuple(filter(_is_warning, own)) for own in self.notes]

    @property
    def doubtful(self) -> np.ndarray | None:
        """(rows,), true where a row is as doubtful as the least trusted fifth of the validation rows were.

        It is `None` for an uncalibrated model.
        """
        threshold = (self.config.calibration or {}).get("review_threshold")
        return None if threshold is None else self._task_columns["review_score"] > threshold

    def status_counts(self) -> dict[str, int]:
        """Return how many rows are `ok` and how many have each note, commonest first."""
        return count_notes(self.notes)

    @cached_property
    def _task_columns(self) -> dict[str, np.ndarray]:
        columns = {}
        for name, values in self.task.columns(self.arrays).items():
            is_text = values.dtype == object
            columns[name] = np.where(self.valid, values if is_text else values.astype(float), _missing(is_text))
        return columns

    def table(self, review: float | None = None, input_columns: bool = True) -> pd.DataFrame:
        """Return one row for each input row, in order.

        The column `review` is true for a row that has no prediction, is unlike the training data, has sound without
        speech, or comes from a file that is damaged or cut off.

        Args:
            review: Also flag the least trusted rows, until this share of all rows is flagged.
            input_columns: Whether the input's own columns follow the results.
        """
        columns: dict[str, Any] = {
            "id": [example.row.id for example in self.examples],
            **{name: self._task_columns[name] for name in family(self._task_columns, "prediction")},
            "status": ["; ".join(own) or "ok" for own in self.notes],
            "review": self._flagged(review),
            **self._task_columns,
            **(self.explanation.columns() if self.explanation else {}),
        }
        columns |= label_columns(self.examples, self.task)
        return pd.DataFrame(columns | self._input_columns(columns) if input_columns else columns)

    def _flagged(self, share: float | None) -> np.ndarray:
        always = np.array([bool(own) for own in self.warnings])
        if share is None:
            return always
        if not 0 <= share <= 1:
            raise ValueError(f"review is a share from 0 to 1, not {share}.")
        scores = pd.Series(np.where(always, np.inf, self._task_columns["review_score"]))
        return always | (scores.rank(method="first", ascending=False) <= round(share * len(scores))).to_numpy()

    def _input_columns(self, results: dict[str, Any]) -> dict[str, Any]:
        """Return the input's columns. One with a result's name gets the prefix `input_`, unless it repeats that."""
        by_folded_name = {fold(name): values for name, values in results.items()}
        labels, columns = family(by_folded_name, "label"), {}
        reserved = {*by_folded_name, *self.task.number_columns} - (set() if labels else {"label"})
        cells = cell_columns([example.row for example in self.examples])
        for name, values in cells.items():
            if (fold(name) == "id" or fold(name) in labels) and _are_the_same(values, by_folded_name.get(fold(name))):
                continue
            while fold(name) in reserved:
                name = f"input_{name}"
            reserved.add(fold(name))
            columns[name] = of_one_type(values)
        return columns

    def metrics(self) -> dict[str, float]:
        """Score the rows that have a label. The result is empty if there are none."""
        return table_metrics(self.table(input_columns=False), self.task)


def label_columns(examples: Sequence[Example], task: Task) -> dict[str, list[Any]]:
    """Return the rows' labels as the columns of a prediction table. There are none if no row has a label."""
    cells = [{} if example.target is None else task.label_cells(example.target) for example in examples]
    names = dict.fromkeys(name for own in cells for name in own)
    return {name: [own.get(name) for own in cells] for name in names}


def table_metrics(table: pd.DataFrame, task: Task) -> dict[str, float]:
    """Score the labelled rows of a prediction table, and count the irregular ones among them."""
    if not family(table, "label"):
        return {}
    labelled = table[has_label(table)]
    return task.metrics(labelled) | {
        "rows": len(labelled),
        "invalid_rows": int((~has_prediction(labelled)).sum()),
        "unfamiliar_rows": int(labelled["status"].str.contains(UNFAMILIAR).sum()),
        "cut_texts": int(labelled["status"].str.contains(TEXT_CUT).sum()),
    }


def _is_warning(note: str) -> bool:
    return note.startswith((NO_PREDICTION, *_MISLEADING)) or note.endswith(UNFAMILIAR)


def _missing(is_text: bool) -> np.ndarray:
    return np.array(None if is_text else np.nan)


def _are_the_same(cells: Sequence[Any], results: Sequence[Any] | None) -> bool:
    """Whether a result's column only repeats the input's, as `1.5` repeats `1.50`."""
    if results is None:
        return False
    for cell, result in zip(cells, results, strict=True):
        is_the_same_number = isinstance(result, float) and as_number(cell) == result
        if not is_the_same_number and str("" if cell is None else cell) != str("" if result is None else result):
            return False
    return True


def of_one_type(cells: Sequence[Any]) -> pd.Series:
    """Keep whole numbers whole beside empty cells, and make a column of mixed types text, which any format holds."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if len(kinds) > 1 and not kinds <= {int, float}:
        cells = [None if cell is None else str(cell) for cell in cells]
    return pd.Series(cells, dtype=object if int in kinds else None)
