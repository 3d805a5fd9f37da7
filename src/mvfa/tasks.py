"""What a model predicts: one of a set of classes, or a score in a range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvfa.utterance import Utterance

MAX_CLASSES = 1000


def _number(label: str | float | None) -> float | None:
    try:
        value = float(label)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    return value if math.isfinite(value) else None


def _name(label: str | float | None) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label).strip()


def _key(label: str | float | None) -> str | float:
    """What the spellings of one class have in common: `Joy` is `joy`, and `1.0` is `1`."""
    number = _number(label)
    return _name(label).casefold() if number is None else number


def _cell(row: Utterance) -> str:
    return f"{row.origin or f'row {row.id}'}, column 'label'"


@dataclass(frozen=True)
class Classes:
    """A label set. A target is an index into it, and an answer is its code at a fixed width.

    Attributes:
        codes: Each label's code, if not its index. A fine-tuned adapter keeps the codes that it knew.
    """

    labels: tuple[str, ...]
    codes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not 2 <= len(self.labels) <= MAX_CLASSES:
            raise ValueError(f"A task needs 2 to {MAX_CLASSES} classes, but the labels give {len(self.labels)}.")
        if len(self._indices) < len(self.labels):
            raise ValueError(f"The labels {list(self.labels)} name one class twice.")

    @cached_property
    def _indices(self) -> dict[str | float, int]:
        return {_key(label): index for index, label in enumerate(self.labels)}

    @property
    def answers(self) -> list[str]:
        codes = self.codes or range(len(self.labels))
        return [f"{code:0{len(str(max(codes)))}d}" for code in codes]

    def index(self, label: str | float | None) -> int | None:
        return self._indices.get(_key(label))

    def target(self, row: Utterance) -> int:
        index = self.index(row.label)
        if index is None:
            raise ValueError(
                f"{_cell(row)}: unknown label {row.label!r}. The classes are {', '.join(self.labels[:30])}; "
                "correct the cell, or list every class in --labels when training."
            )
        return index


@dataclass(frozen=True)
class Scores:
    """A range of scores. Its answers are signed tenths: the scores themselves from -1..1 up to -3..3, and
    otherwise -3.0 to +3.0 stretched over the range."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"score_range must be LOW HIGH with LOW below HIGH, not {self.low} {self.high}.")

    @property
    def _tenths(self) -> int:
        return round(self.high * 10) if self.low == -self.high and self.high in (1, 2, 3) else 30

    @property
    def answers(self) -> list[str]:
        return [f"{tenth / 10:+.1f}" for tenth in range(-self._tenths, self._tenths + 1)]

    @property
    def grid(self) -> np.ndarray:
        """The score of each answer."""
        return np.linspace(self.low, self.high, 2 * self._tenths + 1).round(10)

    def target(self, row: Utterance) -> float:
        score = _number(row.label)
        if score is None:
            raise ValueError(f"{_cell(row)}: {row.label!r} is not a score. Correct it, or leave the cell empty.")
        if not self.low <= score <= self.high:
            raise ValueError(
                f"{_cell(row)}: the score {score:g} is outside {self.low:g} to {self.high:g}. "
                "Correct it, or give --score_range LOW HIGH when training."
            )
        return score


Task = Classes | Scores


def infer_task(
    rows: Sequence[Utterance],
    task: str | None = None,
    labels: Sequence[str] | None = None,
    score_range: Sequence[float] | None = None,
) -> Task:
    """Complete what the user stated about the task from the labels of the training rows."""
    labelled = [row for row in rows if row.label is not None]
    if not labelled:
        source = rows[0].origin.rpartition(",")[0] if rows else ""
        raise ValueError(f"{source or 'The training data'}: no training row has a value in the column 'label'.")
    if (labels and (score_range or task == "scores")) or (score_range and task == "classes"):
        raise ValueError("--labels goes with --task classes, and --score_range with --task scores; give one of them.")
    if labels:
        return Classes(tuple(labels))
    if score_range:
        if len(score_range) != 2:
            raise ValueError(f"score_range takes two numbers, LOW and HIGH, not {list(score_range)}.")
        return Scores(*map(float, score_range))

    numbers = [number for row in labelled if (number := _number(row.label)) is not None]
    if task is None:
        # Mostly numbers: a stray word among them is a typing error, which `target` then reports.
        task = "scores" if len(numbers) > 0.9 * len(labelled) else "classes"
        if task == "scores" and all(number.is_integer() for number in numbers):
            raise ValueError(
                f"{_cell(labelled[0])}: the labels are whole numbers, which could be class codes or scores. "
                "Give --task classes or --task scores."
            )
    if task == "classes":
        names = {_key(row.label): _name(row.label) for row in reversed(labelled)}
        return Classes(tuple(names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))))
    if task != "scores":
        raise ValueError(f"task must be 'classes' or 'scores', not {task!r}.")
    if not numbers:
        raise ValueError(f"{_cell(labelled[0])}: {labelled[0].label!r} is not a score. Give --task classes.")
    low, high = math.floor(min(numbers)), math.ceil(max(numbers))
    reach = max(-low, high)
    return Scores(-reach, reach) if low < 0 < high else Scores(low, high)
