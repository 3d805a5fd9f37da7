"""What the tasks whose labels are named classes have in common."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mvfa.evaluation.charts import Listing
from mvfa.tasks.task import Task, as_number, label_cell
from mvfa.utterance import Utterance

MAX_CLASSES = 1000


@dataclass(frozen=True)
class NamedClasses(Task):
    """Base of the tasks that give a probability to each of `labels`, in the columns `p_<label>`."""

    labels: tuple[str, ...]

    defined_by = ("labels",)

    def __post_init__(self) -> None:
        if not 2 <= len(self.labels) <= MAX_CLASSES:
            raise ValueError(f"A task needs 2 to {MAX_CLASSES} classes, but the labels give {len(self.labels)}.")
        if len(self._indices) < len(self.labels):
            raise ValueError(f"The labels {list(self.labels)} name one class twice.")

    @cached_property
    def _indices(self) -> dict[str | float, int]:
        return {_identity(label): index for index, label in enumerate(self.labels)}

    def index(self, label: object) -> int | None:
        """Return the position of the class that a label spells, or `None` if there is none."""
        return self._indices.get(_identity(label))

    def known_index(self, label: object, row: Utterance) -> int:
        """Return the position of a class that a row names, or raise a `ValueError` that names the row."""
        index = self.index(label)
        if index is None:
            raise ValueError(
                f"{label_cell(row)}: unknown label {label!r}. The classes are {', '.join(self.labels[:30])}; "
                "correct the cell, or list every class in --labels when training."
            )
        return index

    def settings(self) -> dict[str, Any]:
        return {"task": self.name, "labels": list(self.labels)}

    def shared_outputs(self, source: Task) -> dict[int, int]:
        if not isinstance(source, NamedClasses):
            return {}
        old_indices = map(source.index, self.labels)
        return {index: old_index for index, old_index in enumerate(old_indices) if old_index is not None}

    def list_answers(self, language: str) -> str:
        listed = []
        for answer, label in zip(self.answers, self.answer_values(), strict=True):
            # A numeric code is always explained, also where the class is named by the same number.
            is_own_word = answer.strip() == label.lower() and not answer.isdecimal()
            listed.append(answer.strip() if is_own_word else f"{answer.strip()} {label}")
        return ", ".join(listed)

    def answer_values(self) -> list[str]:
        return list(self.labels)

    def answer_words(self, language: str) -> tuple[str, ...]:
        return tuple(map(as_word, self.answer_values()))

    @cached_property
    def probability_columns(self) -> list[str]:
        return [f"p_{label}" for label in self.labels]

    def scores_by_class(self, counts: np.ndarray, metrics: Mapping[str, float]) -> list[dict[str, Any]]:
        """Return each class's line of the report.

        Args:
            counts: For each class, the rows that have it, that were given it, and both, (3, classes).
        """
        return [
            {
                "label": label,
                "rows": rows,
                "precision": hits / given if given else None,
                "recall": hits / rows if rows else None,
                "f1": metrics.get(f"f1_{label}"),
            }
            for label, rows, given, hits in zip(self.labels, *counts.tolist(), strict=True)
        ]

    def is_number_column(self, name: str) -> bool:
        return super().is_number_column(name) or name in self.probability_columns


def class_listing(lines: Sequence[Mapping[str, Any]], noun: str) -> Listing:
    """Return the report's table of `scores_by_class`. `noun` is `class` or `label`."""
    cells = [[line[name] for name in ("label", "rows", "precision", "recall", "f1")] for line in lines]
    return Listing(f"Scores by {noun}", [noun.capitalize(), "Rows", "Precision", "Recall", "F1"], cells)


def names_in(label: object) -> Iterable[Any]:
    """Return the classes that a row's label names: itself, or the names of its numbers."""
    return label if isinstance(label, Mapping) else [label]


def distinct_classes(names: Sequence[object]) -> tuple[str, ...]:
    """Return each class once, in its first spelling. Numbers come first, and then words in alphabetical order."""
    spellings = {_identity(name): _spelling(name) for name in reversed(list(dict.fromkeys(names)))}
    numbers_first = sorted(spellings, key=lambda identity: (isinstance(identity, str), identity))
    return tuple(spellings[identity] for identity in numbers_first)


def as_word(label: str) -> str:
    """Write a label as it would continue a sentence."""
    return f" {label.lower()}"


def _spelling(label: object) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label).strip()


def _identity(label: object) -> str | float:
    """Return what the spellings of one class have in common: `Joy` is `joy`, and `1.0` is `1`."""
    number = as_number(label)
    return _spelling(label).casefold() if number is None else number
