"""The task of finding all the labels that apply to a row, which may be several or none."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score
from torch import Tensor, nn

from mvfa.evaluation import charts
from mvfa.evaluation.charts import Chart, Listing
from mvfa.evaluation.reliability import aurc, expected_calibration_error, reliability_bins, risk_coverage
from mvfa.tasks.answer_head import AnswerHead
from mvfa.tasks.class_names import NamedClasses, as_word, class_listing, distinct_classes
from mvfa.tasks.classes import Classes
from mvfa.tasks.task import Estimates, LinearModel, Task, ValidationRows, label_cell, review_threshold
from mvfa.tasks.thresholds import DEFAULT_THRESHOLD, calibrated, choose_thresholds, fit_odds
from mvfa.utterance import Utterance

SEPARATOR = ";"
# This word says that no label applies, since an empty cell says that a row is unlabelled or has no prediction.
NONE = "none"
MAX_DRAWN_LABELS = 30
PENALTIES = (1e4, 1e3, 1e2, 1e1)
BASELINE_FOLDS = 3

# For each label, whether it applies.
Target = tuple[bool, ...]


def _log_odds(logits: Tensor) -> Tensor:
    """Turn the answers' logits, (rows, labels + 1), into each label's log-odds against the last answer, `none`."""
    return logits[:, :-1] - logits[:, -1:]


def _is_none(name: object) -> bool:
    return str(name).strip().casefold() == NONE


def _values(row: Utterance) -> dict[Any, float]:
    """Return the number that a row gives to each label that it names."""
    values: Any = dict.fromkeys(row.label.split(SEPARATOR), 1) if isinstance(row.label, str) else row.label
    if not isinstance(values, Mapping):
        values = {values: 1}
    if negative := [name for name, value in values.items() if value < 0]:
        raise ValueError(
            f"{label_cell(row)}: {negative[0]} is {values[negative[0]]:g}. Give a label 0 if it does not apply, and "
            "a number above 0 if it does."
        )
    return {name: value for name, value in values.items() if str(name).strip() and not _is_none(name)}


@dataclass(frozen=True)
class Labels(NamedClasses):
    """A set of labels, of which any number may apply to a row.

    The answers are the labels' words and then `none`. A label's odds are those of its word against `none`, so one
    pass of the LLM gives every label a probability of its own. The estimates are `logits`, (rows, labels + 1). After
    `conclude` the last of them is 0 and the others are log-odds, and `predictions` is (rows, labels).

    Attributes:
        answers: The LLM's answer for each label, and for `none`.
        allows_none: Whether a row may be predicted to have no label. It may if some training row has none.

    Example:
        >>> task = Labels(("anger", "fear", "joy"))
        >>> task.label_cells(task.target(Utterance("1", label="joy;anger")))
        {'label': 'anger;joy'}
    """

    answers: tuple[str, ...] = ()
    allows_none: bool = True

    name = "labels"
    subject = "multi-label emotion recognition"
    noun = "Emotions"
    one_answer = False
    reads_several_labels = True
    # Several marks in a row could also be raters who disagree.
    must_be_named = True
    main_metric = "macro_f1"
    # The thresholds are chosen only after training, and this metric needs none.
    selection_metric = "mean_average_precision"
    shown_metrics = (
        *("macro_f1", "micro_f1", "macro_precision", "macro_recall", "exact_match"),
        *("mean_average_precision", "ece", "nll", "aurc"),
    )
    robustness_metrics = ("macro_f1", "micro_f1", "ece")
    number_columns = ("review_score",)
    # The fast prompts are those of classes, so an adapter of classes can be fine-tuned to labels.
    templates = Classes.templates | {
        ("paper", "en"): (
            "<Multimodal>{pseudo}{text}</Multimodal> Name an emotion of the content above, out of {answers}. Answer:"
        ),
        ("paper", "zh"): "<多模态>{pseudo}{text}</多模态>请从以下选项中给出以上内容的一种情绪：{answers}。答案：",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if unfit := [label for label in self.labels if SEPARATOR in label or _is_none(label)]:
            raise ValueError(
                f"A label cannot be called {unfit[0]!r}: '{SEPARATOR}' separates a row's labels, and '{NONE}' says "
                "that no label applies. Rename it, or leave it out of --labels."
            )
        if not self.answers:
            object.__setattr__(self, "answers", self.answer_words("en"))
        if len(self.answers) != len(self.labels) + 1:
            raise ValueError(f"{len(self.labels)} labels and {NONE} need an answer each, but there are {self.answers}.")

    @property
    def calibration_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        """The thresholds are part of the calibration, so it changes every metric."""
        return tuple(self.metric_names())

    @classmethod
    def from_rows(cls, rows: Sequence[Utterance], **given: Any) -> Self:
        values = [_values(row) for row in rows]
        labels = given["labels"] or distinct_classes([name for own in values for name in own])
        details = given["task_details"] or {"allows_none": not all(any(own.values()) for own in values)}
        return cls(tuple(labels), **details)

    @classmethod
    def from_config(cls, config: Any) -> Self:
        return cls(tuple(config.labels), tuple(config.answers or ()), **config.task_details or {})

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"task_details": {"allows_none": self.allows_none}}

    def describe(self) -> dict[str, str]:
        number = f"Any number. If no label applies, the prediction is {NONE}" if self.allows_none else "One or more"
        return {"Labels": ", ".join(self.labels), "Labels in a row": number}

    def inherit(self, source: Task) -> dict[str, Any]:
        """Every label that `source` knew keeps its answer, and new ones take their words."""
        shared, words = self.shared_outputs(source), enumerate(map(as_word, self.answer_values()))
        return {"answers": [source.answers[shared[index]] if index in shared else word for index, word in words]}

    def shared_outputs(self, source: Task) -> dict[int, int]:
        of_none = {len(self.labels): len(source.labels)} if isinstance(source, Labels) else {}
        return super().shared_outputs(source) | of_none

    def target(self, row: Utterance) -> Target:
        applying = {self.known_index(name, row) for name, value in _values(row).items() if value > 0}
        return tuple(index in applying for index in range(len(self.labels)))

    def label_cells(self, target: Target) -> dict[str, Any]:
        return {"label": self._cell(target)}

    def _cell(self, applies: Iterable[bool]) -> str:
        return SEPARATOR.join(compress(self.labels, applies)) or NONE

    def collate_targets(self, targets: Sequence[Target]) -> Tensor:
        return torch.from_numpy(np.array(targets, np.float32))

    def answer_values(self) -> list[str]:
        return [*self.labels, NONE]

    def answer_weights(self, labels: Tensor) -> Tensor:
        right = torch.cat([labels, ~labels.bool().any(1, keepdim=True)], dim=1)
        return right / right.sum(1, keepdim=True)

    def answer_loss(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """Each label's log loss is added up."""
        return F.binary_cross_entropy_with_logits(_log_odds(log_probs), labels.to(log_probs), reduction="none").sum(1)

    def answer_directions(self, labels: Tensor) -> Tensor:
        return F.pad(labels, (0, 1))

    def read_answers(self, logits: Tensor, greedy: Tensor) -> Estimates:
        return {"logits": logits}

    def build_head(self, width: int) -> nn.Module:
        return AnswerHead(width, self)

    def conclude(self, estimates: Estimates, present: Mapping[str, Tensor], calibration: dict[str, Any]) -> Estimates:
        """The review score is the probability that any label is decided wrongly, if they are independent."""
        log_odds = calibrated(_log_odds(estimates["logits"].float()), present, calibration)
        thresholds = log_odds.new_tensor(calibration.get("thresholds", DEFAULT_THRESHOLD))
        applies = self._decide(log_odds - thresholds.logit())
        review_score = -F.logsigmoid(log_odds.where(applies, -log_odds)).sum(1).expm1()
        return estimates | {"logits": F.pad(log_odds, (0, 1)), "predictions": applies, "review_score": review_score}

    def _decide(self, margins: Tensor) -> Tensor:
        """Apply the labels whose margin over their threshold is not negative, and the nearest if a row needs one."""
        applies = margins >= 0
        return applies if self.allows_none else applies.scatter(1, margins.argmax(1, keepdim=True), True)

    def fit_calibration(self, rows: ValidationRows, hiding: Callable[[], list[ValidationRows]]) -> dict[str, Any]:
        """Calibrate the odds, and then choose the thresholds and the review score's limit."""
        parts = [part._replace(outputs={"log_odds": _log_odds(part.outputs["logits"])}) for part in [rows, *hiding()]]
        calibration = fit_odds(parts)
        probabilities = calibrated(parts[0].outputs["log_odds"], rows.present, calibration).sigmoid()
        calibration["thresholds"] = choose_thresholds(probabilities, rows.targets)
        review_scores = self.conclude(rows.outputs, rows.present, calibration)["review_score"]
        return calibration | {"review_threshold": review_threshold(review_scores)}

    def columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        probabilities = torch.from_numpy(outputs["logits"][:, :-1]).double().sigmoid().numpy()
        columns = {"prediction": self._cells(outputs["predictions"]), "review_score": outputs["review_score"]}
        return columns | dict(zip(self.probability_columns, probabilities.T, strict=True))

    def _cells(self, applies: np.ndarray) -> np.ndarray:
        return np.array([self._cell(row) for row in applies.tolist()], object)

    def _marks(self, cells: pd.Series) -> np.ndarray:
        """Return (rows, labels), true where a cell names a label. An empty cell names none."""
        codes, distinct = pd.factorize(cells)
        marks = np.zeros((len(distinct) + 1, len(self.labels) + 1), bool)
        for row, cell in enumerate(distinct.tolist()):
            for name in cell.split(SEPARATOR):
                marks[row, self._positions[name]] = True
        return marks[codes, :-1]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.answer_values())}

    def _counts(self, table: pd.DataFrame) -> np.ndarray:
        """Count for each label the rows that have it, that were given it, and both, (3, labels)."""
        true, given = self._marks(table["label"]), self._marks(table["prediction"])
        return np.stack([true, given, true & given]).sum(1)

    def main_score(self, table: pd.DataFrame) -> float:
        """Average F1 over the labels that occur on either side. If none does, nothing was missed or wrongly given."""
        true, given, hits = self._counts(table)
        occurs = true + given > 0
        return float((2 * hits[occurs] / (true + given)[occurs]).mean()) if occurs.any() else 1.0

    def metrics(self, table: pd.DataFrame) -> dict[str, float]:
        """A row without a prediction misses all its labels, and is left out of the metrics of probabilities."""
        if table.empty:
            return {}
        true, given, hits = self._counts(table)
        occurs = true + given > 0
        metrics = {"macro_f1": self.main_score(table), "exact_match": (table["prediction"] == table["label"]).mean()}
        if occurs.any():
            metrics["micro_f1"] = 2 * hits.sum() / (true + given).sum()
            metrics["macro_precision"] = (hits / given.clip(min=1))[occurs].mean()
            metrics["macro_recall"] = (hits / true.clip(min=1))[occurs].mean()
        predicted = table[table["prediction"].notna()]
        if len(predicted) and "review_score" in table:
            metrics |= self._probability_metrics(predicted)
        f1 = 2 * hits / (true + given).clip(min=1)
        metrics |= {f"f1_{label}": value for label, value in compress(zip(self.labels, f1, strict=True), occurs)}
        return {name: float(metrics[name]) for name in self.metric_names() if name in metrics}

    def _probability_metrics(self, table: pd.DataFrame) -> dict[str, float]:
        true, probabilities = self._marks(table["label"]), table[self.probability_columns].to_numpy(float)
        precisions = [
            average_precision_score(*pair) for pair in zip(true.T, probabilities.T, strict=True) if pair[0].any()
        ]
        # The floor keeps the loss finite when a probability has been rounded to 0 or 1.
        of_the_truth = np.where(true, probabilities, 1 - probabilities).clip(min=np.finfo(float).eps)
        return {
            "mean_average_precision": sum(precisions) / max(len(precisions), 1),
            "ece": expected_calibration_error(confidences=probabilities.ravel(), correct=true.ravel()),
            "nll": -np.log(of_the_truth).mean(),
            "aurc": aurc(correct=table["prediction"] == table["label"], review_scores=table["review_score"]),
        }

    def imagined_rows(self, table: pd.DataFrame) -> list[pd.DataFrame]:
        """As for classes, rows that are right and rows that are wrong keep a few perfect rows from being certain."""
        wrong = self._cells(np.roll(self._marks(table["label"]), 1, axis=1))
        return [table.assign(prediction=each) for each in (table["label"], wrong)]

    def metric_names(self) -> list[str]:
        return [*self.shown_metrics, *(f"f1_{label}" for label in self.labels)]

    def entries(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Each entry also says whether it `applies`, and those that do come first. `none` has one if it is allowed."""
        scores = {label: row[name] for label, name in zip(self.labels, self.probability_columns, strict=True)}
        if self.allows_none:
            scores[NONE] = float(np.prod([1 - score for score in scores.values()]))
        applying = row["prediction"].split(SEPARATOR)
        entries = [{"label": label, "score": score, "applies": label in applying} for label, score in scores.items()]
        return sorted(entries, key=lambda entry: (not entry["applies"], -entry["score"]))

    def caption(self, prediction: str) -> str:
        return prediction.replace(SEPARATOR, ", ")

    def remarks(self, table: pd.DataFrame) -> list[str]:
        never = list(compress(self.labels, self._marks(table["prediction"]).sum(0) == 0))
        return [f"Never predicted: {', '.join(never)}."] if never else []

    def constant_baseline(self, table: pd.DataFrame) -> dict[str, dict[str, float]]:
        """No other constant answer has a higher macro F1. Labels that no row has are left out of it."""
        every_label = self._cell(self._marks(table["label"]).sum(0) > 0)
        return {"always answering every label": self.metrics(table[["label"]].assign(prediction=every_label))}

    def linear_baseline(self, features: Any, targets: Sequence[Target]) -> Iterator[LinearModel]:
        """Ridge regression. Each label's threshold gives it to as many held-out training rows as have it."""
        from sklearn.linear_model import Ridge
        from sklearn.model_selection import KFold, cross_val_predict

        def predict(regression: Ridge, thresholds: list[float], features: Any) -> dict[str, np.ndarray]:
            margins = torch.from_numpy(regression.predict(features) - thresholds)
            return {"prediction": self._cells(self._decide(margins).numpy())}

        if len(targets) < BASELINE_FOLDS:
            return
        true, folds = np.array(targets, np.float32), KFold(BASELINE_FOLDS, shuffle=True, random_state=0)
        for penalty in PENALTIES:
            regression = Ridge(penalty, tol=1e-2).fit(features, true)
            by_label = zip(cross_val_predict(regression, features, true, cv=folds).T, true.mean(0), strict=True)
            thresholds = [np.quantile(scores, 1 - share) if share else np.inf for scores, share in by_label]
            yield partial(predict, regression, thresholds)

    def report_contents(self, table: pd.DataFrame) -> dict[str, Any]:
        metrics, predicted = self.metrics(table), table[table["prediction"].notna()]
        true, probabilities = self._marks(predicted["label"]), predicted[self.probability_columns].to_numpy(float)
        bins = reliability_bins(confidences=probabilities.ravel(), correct=true.ravel())
        correct = (predicted["prediction"] == predicted["label"]).to_numpy(bool)
        mistakes = predicted[~correct].nsmallest(charts.MAX_MISTAKES, "review_score")
        return {
            "metrics": {name: metrics[name] for name in self.shown_metrics if name in metrics},
            "classes": self.scores_by_class(self._counts(table), metrics),
            "reliability": np.column_stack([bins.confidence, bins.accuracy, bins.rows]).tolist(),
            "risk": charts.at_each_percent(*risk_coverage(correct=correct, review_scores=predicted["review_score"])),
            "mistakes": [
                [
                    *charts.quoted(row),
                    *map(self.caption, (row["label"], row["prediction"])),
                    f"{1 - row['review_score']:.1%}",
                ]
                for row in mistakes.to_dict("records")
            ],
        }

    @classmethod
    def report_parts(cls, contents: dict[str, Any]) -> dict[str, Chart | Listing]:
        labels = contents["classes"]
        shown = sorted(labels, key=lambda each: -each["rows"])[:MAX_DRAWN_LABELS]
        names, f1 = [each["label"] for each in shown], [each["f1"] or 0 for each in shown]
        subset = f" The first {len(shown)} are shown." if len(shown) < len(labels) else ""
        return {
            "classes": Chart(
                "F1 by label",
                f"The commonest labels come first.{subset} Precision and recall are in the table of scores by label.",
                partial(charts.draw_bars, names=names, values=f1, label="F1"),
            ),
            "reliability": charts.reliability_chart(
                contents["reliability"], (0, 1), "Probability of a label", "Share in which it applies"
            ),
            "risk_coverage": charts.risk_chart(contents["risk"], "Rows with any error"),
            "class-table": class_listing(labels, "label"),
            "mistakes": charts.mistakes_listing(contents["mistakes"], "Confidence"),
        }
