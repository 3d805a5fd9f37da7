"""What every task provides."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from torch import Tensor, nn

from mvfa.data.writing import unguard
from mvfa.evaluation.charts import Chart, Listing
from mvfa.utterance import Utterance

# A model's values for a batch, by name, each with one entry for each row. Which names there are is up to the task.
Estimates = dict[str, Tensor]
# A fitted baseline, which maps features, (rows, width), to the columns of a prediction table.
LinearModel = Callable[[Any], dict[str, np.ndarray]]


class ValidationRows(NamedTuple):
    """What an uncalibrated model gave for labelled rows.

    Attributes:
        outputs: What `Task.conclude` returned for them.
        present: By modality, (rows,), true where a row has it.
        targets: As `Task.collate_targets` gives them.
    """

    outputs: Estimates
    present: dict[str, Tensor]
    targets: Tensor


class Task(ABC):
    """One kind of label: how it is read, learned, decoded, calibrated, tabulated, scored and shown.

    A model reaches its task in one of two ways. An LLM scores the task's `answers`, which `read_answers` turns into
    estimates. Any other model gives features to the module from `build_head`. Either way, `conclude` then applies the
    calibration and makes the prediction.

    To add a task, subclass this in one file and call `register_task`.

    Attributes:
        name: The value of `--task`.
        subject: What the field calls it, for titles.
        noun: One word for what is predicted, for headings.
        defined_by: The settings by which a user states this task.
        other_settings: Further settings that only some tasks use, of which this is one.
        main_metric: The metric by which models are compared.
        shown_metrics: The metrics for a card or a study's table, the main one first. Some may not be defined.
        calibration_metrics: Those that fitting the calibration improves, and so flatters on the validation rows.
        robustness_metrics: The few that are shown for each missing or noisy modality.
        number_columns: The columns of numbers that it may add to a prediction table, each with its family.
        must_be_named: Whether no labels tell that this task is meant. A fine-tuned model then keeps it.
        one_answer: Whether a row's label is one of the `answers`. If not, the LLM gives each answer one token, so that
            a single pass scores them all, and `answer_indices` is not needed.
        reads_several_labels: Whether a cell such as `joy;anger` is read as a list of labels.
        templates: The prompt for an LLM, by layout and language.
        answers: The texts with which an LLM may answer.
    """

    name: ClassVar[str]
    subject: ClassVar[str]
    noun: ClassVar[str]
    defined_by: ClassVar[tuple[str, ...]] = ()
    other_settings: ClassVar[tuple[str, ...]] = ()
    main_metric: ClassVar[str]
    shown_metrics: ClassVar[tuple[str, ...]]
    calibration_metrics: ClassVar[tuple[str, ...]]
    robustness_metrics: ClassVar[tuple[str, ...]]
    number_columns: ClassVar[tuple[str, ...]]
    must_be_named: ClassVar[bool] = False
    one_answer: ClassVar[bool] = True
    reads_several_labels: ClassVar[bool] = False
    templates: ClassVar[dict[tuple[str, str], str]]
    answers: tuple[str, ...]

    # Making and storing a task.

    @classmethod
    def recognises(cls, rows: Sequence[Utterance]) -> bool:
        """Whether these labelled rows look like this task, when the user named none."""
        return False

    @classmethod
    @abstractmethod
    def from_rows(cls, rows: Sequence[Utterance], **given: Any) -> Self:
        """Make the task for labelled training rows.

        Args:
            given: Each setting of `defined_by` or `None` for it, and any `task_details` that are to be kept.
        """

    @classmethod
    @abstractmethod
    def from_config(cls, config: Any) -> Self:
        """Make the task that a model's config describes."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return the config fields that say what is predicted: `task`, those of `defined_by`, any `task_details`."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Return what is predicted as a few named lines of plain text, for a card."""

    def count(self, rows: Sequence[Utterance]) -> dict[str, Any]:
        """Return further config fields that follow from the training rows."""
        return {}

    def inherit(self, source: "Task") -> dict[str, Any]:
        """Return the config fields that a model of this task takes over when it is fine-tuned from one of `source`."""
        return {}

    def shared_outputs(self, source: "Task") -> dict[int, int] | None:
        """Map each output of a head to the output of `source`'s head that means the same. `None` keeps them all."""
        return None if type(source) is type(self) else {}

    # Targets.

    @abstractmethod
    def target(self, row: Utterance) -> Any:
        """Return what a labelled row trains towards, or raise a `ValueError` that names its cell."""

    @abstractmethod
    def label_cells(self, target: Any) -> dict[str, Any]:
        """Return a target as a prediction table shows it, under `label` or `label.<name>`."""

    @abstractmethod
    def collate_targets(self, targets: Sequence[Any]) -> Tensor:
        """Return the `labels` of a batch."""

    # Learning through an LLM's answers.

    def answer_words(self, language: str) -> tuple[str, ...]:
        """Return answers in words, for a model that answers with one token. A word that is longer gets a code."""
        return self.answers

    @abstractmethod
    def list_answers(self, language: str) -> str:
        """Return the words that stand for `{answers}` in a prompt."""

    def answer_indices(self, labels: Tensor, training: bool) -> Tensor:
        """Return the index of each row's right answer, (rows,)."""
        return self.answer_weights(labels).argmax(1)

    @abstractmethod
    def answer_weights(self, labels: Tensor) -> Tensor:
        """Return each row's target as a distribution over the answers, (rows, answers)."""

    def answer_loss(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """Return each row's loss, (rows,), for the log-probabilities of one-token answers, (rows, answers)."""
        return -(self.answer_weights(labels) * log_probs).sum(1)

    def answer_directions(self, labels: Tensor) -> Tensor:
        """Return how far each row's label should raise each answer, (rows, answers). A probe regresses on it."""
        return self.answer_weights(labels)

    def usual_answers(self, labels: Tensor) -> Tensor:
        """Return logits for any row, (answers,). A probe may add them, where answers are too many for a bias each."""
        return labels.new_zeros(len(self.answers))

    @abstractmethod
    def answer_values(self) -> list[Any]:
        """Return what each answer means."""

    @abstractmethod
    def read_answers(self, logits: Tensor, greedy: Tensor) -> Estimates:
        """Turn the answers' log-probabilities, (rows, answers), and the greedy answer, (rows,), into estimates.

        Adding a constant to a row must change nothing, since the rest of the vocabulary is not always scored.
        A probe for few labels is fitted to the `logits` that this and an uncalibrated `conclude` pass on.
        """

    # Learning through a head.

    @abstractmethod
    def build_head(self, width: int) -> nn.Module:
        """Return a module that maps features, (rows, width), and labels or `None` to a loss or `None` and estimates.

        Name its output layer `classifier`, so that fine-tuning can match the outputs by `shared_outputs`.
        """

    # Predictions and their calibration.

    @abstractmethod
    def conclude(self, estimates: Estimates, present: Mapping[str, Tensor], calibration: dict[str, Any]) -> Estimates:
        """Apply the calibration and decide.

        Args:
            estimates: From `read_answers` or the head. A model may add values of its own, which are passed on.
            present: By modality, (rows,), true where a row has it.
            calibration: What `fit_calibration` returned, or an empty dict.

        Returns:
            `predictions`, any `logits`, and the other values for `columns`.
        """

    @abstractmethod
    def fit_calibration(self, rows: ValidationRows, hiding: Callable[[], list[ValidationRows]]) -> dict[str, Any]:
        """Fit what `conclude` applies, as plain JSON values that include a `review_threshold`.

        Args:
            rows: The validation rows as they are.
            hiding: Predicts a sample of them again with each modality hidden in turn.
        """

    # The prediction table and what is made from it.

    @abstractmethod
    def columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Turn what `conclude` returned into columns: the family `prediction`, `review_score`, and any others."""

    @abstractmethod
    def metrics(self, table: pd.DataFrame) -> dict[str, float]:
        """Score the labelled rows of a prediction table. A metric that they do not define is left out."""

    def main_score(self, table: pd.DataFrame) -> float:
        """Return the main metric from the predictions and labels alone. A bootstrap calls this thousands of times."""
        return self.metrics(table).get(self.main_metric, math.nan)

    @property
    def selection_metric(self) -> str:
        """The metric by which checkpoints are compared, which happens before calibration."""
        return self.main_metric

    @property
    def calibration_decides(self) -> bool:
        """Whether the calibration changes the predictions, as thresholds do, and not only their confidence."""
        return self.main_metric in self.calibration_metrics

    @property
    def flattered_metrics(self) -> tuple[str, ...]:
        """Those not to report for the rows that the calibration was fitted to. One that decides is set aside there."""
        return () if self.calibration_decides else self.calibration_metrics

    def imagined_rows(self, table: pd.DataFrame) -> list[pd.DataFrame]:
        """Return changed copies of labelled rows, a few of which join each resample of a bootstrap."""
        return []

    @abstractmethod
    def metric_names(self) -> list[str]:
        """Return every metric that `metrics` can give before calibration."""

    @abstractmethod
    def entries(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Turn a row of a prediction table into the pipeline's `{"label", "score"}` entries, best first."""

    @abstractmethod
    def caption(self, prediction: Any) -> str:
        """Return what `prediction_of` gives as a few characters for a subtitle or a page."""

    @property
    def scales(self) -> dict[str, tuple[float, float]]:
        """The range of each score in `entries`, by its label. It is empty if they are probabilities."""
        return {}

    def remarks(self, table: pd.DataFrame) -> list[str]:
        """Return sentences on what looks wrong in a prediction table."""
        return []

    def constant_baseline(self, table: pd.DataFrame) -> dict[str, dict[str, float]]:
        """Return the metrics of giving a table's labelled rows one answer, under a few words that say which."""
        return {}

    def linear_baseline(self, features: Any, targets: Sequence[Any]) -> Iterator[LinearModel]:
        """Fit linear models, with ever less regularisation."""
        return iter(())

    @abstractmethod
    def report_contents(self, table: pd.DataFrame) -> dict[str, Any]:
        """Return what the report shows of a table's labelled rows, as JSON whose size does not grow with them.

        The table also has a `text` column, and at least one row with a prediction.
        """

    def report_outputs(self, table: pd.DataFrame, outputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Return further contents from what `conclude` gave for the same rows. A study's report has no such part."""
        return {}

    @classmethod
    def report_parts(cls, contents: dict[str, Any]) -> dict[str, Chart | Listing]:
        """Return the report's figures and tables, by name, for stored contents."""
        return {}

    def is_number_column(self, name: str) -> bool:
        """Whether a prediction table has numbers under this name."""
        return name.partition(".")[0] in self.number_columns

    def read_table(self, path: str | os.PathLike[str]) -> pd.DataFrame:
        """Read a prediction table that mvfa wrote as CSV, so that `metrics` gives the figures of its run."""
        table = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""]).rename(columns=unguard)
        for name in table.columns:
            is_number = self.is_number_column(name)
            table[name] = table[name].astype(float) if is_number else table[name].map(unguard, na_action="ignore")
        return table


def as_number(label: object) -> float | None:
    """Return a label as a finite number, or `None` if it is not one."""
    try:
        value = float(label)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    return value if math.isfinite(value) else None


def label_cell(row: Utterance, name: str = "") -> str:
    """Name the cell that holds a row's label, or its number for one name, for a message."""
    column = f"label.{name}" if name else "label"
    return f"{row.origin or f'row {row.id}'}, column {column!r}"


def review_threshold(review_scores: Tensor) -> float:
    """Return the score above which the least trusted fifth of the rows lie."""
    return float(np.quantile(review_scores.double().numpy(), 0.8))
