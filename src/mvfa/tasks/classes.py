"""The task of choosing one class for each row, which is learned from one label or from raters' votes."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score
from torch import Tensor, nn

from mvfa.evaluation import charts
from mvfa.evaluation.charts import Chart, Listing
from mvfa.evaluation.metrics import class_metrics, never_predicted
from mvfa.evaluation.reliability import aurc, confidence_metrics, reliability_bins, risk_coverage
from mvfa.tasks.class_names import NamedClasses, as_word, class_listing, distinct_classes, names_in
from mvfa.tasks.tables import family
from mvfa.tasks.task import Estimates, LinearModel, Task, ValidationRows, review_threshold
from mvfa.tasks.temperature import fit_temperatures, tempered
from mvfa.tasks.votes import check_votes, vote_shares
from mvfa.utterance import Utterance

MAX_DRAWN_CLASSES = 20
CONFLICT_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
INVERSE_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)

# The index of a row's class, or each class's share of its votes.
Target = int | tuple[float, ...]


def _as_answers(codes: Sequence[int]) -> tuple[str, ...]:
    """Write codes at one width, so that none is the start of another."""
    width = len(str(max(codes)))
    return tuple(f"{code:0{width}d}" for code in codes)


class ClassHead(nn.Module):
    """A linear layer that is trained by cross-entropy."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(width, classes)

    def forward(self, features: Tensor, labels: Tensor | None) -> tuple[Tensor | None, Estimates]:
        logits = self.classifier(features)
        return None if labels is None else F.cross_entropy(logits, labels), {"logits": logits}


@dataclass(frozen=True)
class Classes(NamedClasses):
    """A set of classes, of which each row has one.

    Its estimates are `logits`, (rows, classes). A model may add its own `conflict`, (rows,), which then takes part in
    the review score, and under a modality's name that modality's probabilities, (rows, classes).

    Attributes:
        answers: The LLM's answer for each class. By default it is the class's index.
        counts: The training rows of each class.
        balance: How far the choice favours rare classes, from 0 to 1.
        greedy: Whether the LLM's own greedy answer is the prediction.
    """

    answers: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    balance: float = 0.0
    greedy: bool = False

    name = "classes"
    subject = "emotion recognition"
    noun = "Emotion"
    other_settings = ("class_balance", "transition_prior")
    main_metric = "weighted_f1"
    shown_metrics = (
        *("weighted_f1", "accuracy", "unweighted_accuracy", "macro_f1", "rater_accuracy", "majority_accuracy"),
        *("ece", "nll", "brier", "aurc"),
    )
    calibration_metrics = ("ece", "nll", "brier", "aurc", "errors_caught_at_20")
    robustness_metrics = ("accuracy", "weighted_f1", "ece")
    number_columns = ("confidence", "review_score", "uncertainty", "conflict")
    templates = {
        ("fast", "en"): "The emotion of each line is one of {answers}.\n{text} Feeling{pseudo}",
        ("fast", "zh"): "每句话的情绪是以下之一：{answers}。\n{text}（情绪：{pseudo}",
        ("paper", "en"): (
            "<Multimodal>{pseudo}{text}</Multimodal> Name the emotion of the content above by its code: {answers}. "
            "Answer:"
        ),
        ("paper", "zh"): "<多模态>{pseudo}{text}</多模态>请用编号给出以上内容的情绪：{answers}。答案：",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.answers:
            object.__setattr__(self, "answers", _as_answers(range(len(self.labels))))
        if len(self.answers) != len(self.labels):
            raise ValueError(f"There are {len(self.labels)} labels, but {len(self.answers)} answers.")
        if self.balance and not self.counts:
            raise ValueError("class_balance needs the `label_counts` that `from_data` records.")
        if self.balance and self.greedy:
            raise ValueError("Greedy decoding takes the LLM's own answer, so it cannot go with class_balance.")

    @classmethod
    def recognises(cls, rows: Sequence[Utterance]) -> bool:
        check_votes(rows)
        return True

    @classmethod
    def from_rows(cls, rows: Sequence[Utterance], **given: Any) -> Self:
        if given["labels"]:
            return cls(tuple(given["labels"]))
        return cls(distinct_classes([name for row in rows for name in names_in(row.label)]))

    @classmethod
    def from_config(cls, config: Any) -> Self:
        return cls(
            labels=tuple(config.labels),
            answers=tuple(config.answers or ()),
            counts=tuple(config.label_counts or ()),
            balance=config.class_balance,
            greedy=getattr(config, "decoding", None) == "greedy",
        )

    def describe(self) -> dict[str, str]:
        lines = {"Labels": ", ".join(self.labels)}
        if self.balance:
            lines["Choice of class"] = (
                f"Favours rare classes (class_balance={self.balance}), so it is not always the most probable"
            )
        return lines

    def count(self, rows: Sequence[Utterance]) -> dict[str, Any]:
        targets = self.collate_targets([self.target(row) for row in rows if row.label is not None])
        counts = targets.sum(0).ceil() if targets.ndim == 2 else targets.bincount(minlength=len(self.labels))
        return {"label_counts": counts.long().tolist()}

    def inherit(self, source: Task) -> dict[str, Any]:
        """Every class that `source` knew keeps its answer. New classes take their words, or codes that are new."""
        shared = self.shared_outputs(source)
        if not shared:
            return {}
        if not all(answer.isdecimal() for answer in source.answers):
            words = enumerate(map(as_word, self.labels))
            return {"answers": [source.answers[shared[index]] if index in shared else word for index, word in words]}
        old_codes = [int(answer) for answer in source.answers]
        kept = {index: old_codes[old_index] for index, old_index in shared.items()}
        first_free = max(old_codes) + 1
        if first_free + len(self.labels) - len(kept) > 10 ** len(source.answers[0]):
            first_free = 0  # Reusing a dropped class's code does less harm than making every code longer.
        free = (code for code in count(first_free) if code not in kept.values())
        codes = [kept[index] if index in kept else next(free) for index in range(len(self.labels))]
        return {"answers": list(_as_answers(codes))}

    def target(self, row: Utterance) -> Target:
        if not isinstance(row.label, Mapping):
            return self.known_index(row.label, row)
        shares = [0.0] * len(self.labels)
        for name, share in vote_shares(row).items():
            shares[self.known_index(name, row)] += share
        return tuple(shares)

    def label_cells(self, target: Target) -> dict[str, Any]:
        """Votes are shown as their shares, and under `label` as the class that has the most."""
        if not isinstance(target, tuple):
            return {"label": self.labels[target]}
        majority = self.labels[target.index(max(target))]
        return {"label": majority} | dict(zip(self._share_columns, target, strict=True))

    def collate_targets(self, targets: Sequence[Target]) -> Tensor:
        """Return class indices, (rows,), or if any row has votes, shares, (rows, classes)."""
        if not any(isinstance(target, tuple) for target in targets):
            return torch.tensor(targets, dtype=torch.long)
        return torch.tensor([target if isinstance(target, tuple) else self._all_votes(target) for target in targets])

    def _all_votes(self, index: int) -> list[float]:
        return [float(each == index) for each in range(len(self.labels))]

    def answer_indices(self, labels: Tensor, training: bool) -> Tensor:
        """Training draws one rater's vote, which on average gives the loss of all the votes."""
        if labels.ndim == 1:
            return labels
        return labels.multinomial(1)[:, 0] if training else labels.argmax(1)

    def answer_weights(self, labels: Tensor) -> Tensor:
        if labels.ndim == 2:
            return labels
        return (labels[:, None] == torch.arange(len(self.labels), device=labels.device)).float()

    def read_answers(self, logits: Tensor, greedy: Tensor) -> Estimates:
        return {"logits": logits, "predictions": greedy} if self.greedy else {"logits": logits}

    def build_head(self, width: int) -> nn.Module:
        return ClassHead(width, len(self.labels))

    def conclude(self, estimates: Estimates, present: Mapping[str, Tensor], calibration: dict[str, Any]) -> Estimates:
        temperature, factors = calibration.get("temperature", 1.0), calibration.get("missing_factors", {})
        log_probs = tempered(estimates["logits"].float(), present, temperature, factors)
        chosen = estimates["predictions"] if self.greedy else self._choose(log_probs)

        entropy = torch.special.entr(log_probs.exp()).sum(-1) / math.log(len(self.labels))
        doubt = torch.lerp(entropy, estimates.get("conflict", entropy), calibration.get("conflict_share", 0.0))
        # A class that was chosen over a likelier one is more doubtful than the distribution alone would say.
        shortfall = 1 - (log_probs.gather(1, chosen[:, None])[:, 0] - log_probs.amax(-1)).exp()
        review_score = doubt + (1 - doubt) * shortfall
        return estimates | {"logits": log_probs, "predictions": chosen, "review_score": review_score}

    def _choose(self, log_probs: Tensor) -> Tensor:
        """Return the class with the highest probability / training rows ** `balance` (Menon et al. 2021)."""
        if not self.balance:
            return log_probs.argmax(-1)
        rows = [each or max(self.counts) for each in self.counts]  # A class that training never saw is not favoured.
        return (log_probs - self.balance * log_probs.new_tensor(rows).log()).argmax(-1)

    def fit_calibration(self, rows: ValidationRows, hiding: Callable[[], list[ValidationRows]]) -> dict[str, Any]:
        """Fit a temperature together with a factor for each missing modality, and then the review score."""
        parts = [part._replace(targets=self.answer_weights(part.targets)) for part in [rows, *hiding()]]
        calibration = fit_temperatures(parts)

        def concluded(share: float) -> Estimates:
            return self.conclude(rows.outputs, rows.present, calibration | {"conflict_share": share})

        def area_under_risk(share: float) -> float:
            outputs = concluded(share)
            correct = parts[0].targets.gather(1, outputs["predictions"][:, None])[:, 0]
            return aurc(correct=correct, review_scores=outputs["review_score"])

        share = min(CONFLICT_SHARES, key=area_under_risk)
        threshold = review_threshold(concluded(share)["review_score"])
        return calibration | {"conflict_share": share, "review_threshold": threshold}

    def columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names, chosen = np.array(self.labels, dtype=object), outputs["predictions"]
        probabilities = np.exp(outputs["logits"].astype(float)).clip(max=1)
        columns = {
            "prediction": names[chosen],
            "confidence": probabilities[np.arange(len(chosen)), chosen],
            "review_score": outputs["review_score"],
        }
        for name, values in outputs.items():
            if name in ("predictions", "logits"):
                continue
            if values.ndim == 1:
                columns[name] = values
            else:  # These are one modality's own probabilities, which are NaN where the row lacks it.
                columns[f"{name}_prediction"] = np.where(
                    np.isnan(values[:, 0]), np.array(None), names[values.argmax(1)]
                )
                columns[f"{name}_confidence"] = values.max(1)
        return columns | dict(zip(self.probability_columns, probabilities.T, strict=True))

    @cached_property
    def _share_columns(self) -> list[str]:
        return [f"label.{label}" for label in self.labels]

    def is_number_column(self, name: str) -> bool:
        return super().is_number_column(name) or name in self._share_columns

    def _codes(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's true and predicted class, or -1 for none. In a tie of votes, each leading class is true."""
        true, answered = (pd.Index(self.labels).get_indexer(table[name]) for name in ("label", "prediction"))
        if self._share_columns[0] in table:
            shares = self._shares(table)
            leads = (answered >= 0) & (shares[np.arange(len(table)), answered] == shares.max(1))
            true = np.where(leads, answered, true)
        return true, answered

    def _shares(self, table: pd.DataFrame) -> np.ndarray:
        """Return each row's share of the votes for each class, (rows, classes). A plain label has them all."""
        certain = (table["label"].to_numpy(object)[:, None] == np.array(self.labels, object)).astype(float)
        shares = table.reindex(columns=self._share_columns).to_numpy(float)
        return np.where(np.isnan(shares), certain, shares)

    def metrics(self, table: pd.DataFrame) -> dict[str, float]:
        """A row without a prediction counts as wrong. With votes, confidence is scored against every rater."""
        names, (true, answered) = np.array([*self.labels, None], object), self._codes(table)
        metrics = class_metrics(predictions=list(names[answered]), references=list(names[true]), labels=self.labels)
        shares, is_predicted = self._shares(table), answered >= 0
        if len(table) and self._share_columns[0] in table:
            metrics["rater_accuracy"] = float((shares[np.arange(len(table)), answered] * is_predicted).mean())
        if is_predicted.any() and "confidence" in table:
            predicted = table[is_predicted]
            metrics |= confidence_metrics(
                probabilities=predicted[self.probability_columns].to_numpy(),
                references=shares[is_predicted],
                review_scores=predicted["review_score"].to_numpy(),
                predictions=answered[is_predicted],
            )
        return metrics

    def main_score(self, table: pd.DataFrame) -> float:
        return float(f1_score(*self._codes(table), average="weighted", zero_division=0))

    def imagined_rows(self, table: pd.DataFrame) -> list[pd.DataFrame]:
        """A few rows that are all right would give the interval 1 to 1.

        So each resample also gets rows that are right and rows that are wrong, as in Agresti and Coull's interval.
        """
        next_class = dict(zip(self.labels, [*self.labels[1:], self.labels[0]], strict=True))
        return [table.assign(prediction=each) for each in (table["label"], table["label"].map(next_class))]

    def metric_names(self) -> list[str]:
        return [*self.shown_metrics, *(f"f1_{label}" for label in self.labels)]

    def entries(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        entries = [{"label": label, "score": row[f"p_{label}"]} for label in self.labels]
        return sorted(entries, key=lambda entry: (entry["label"] != row["prediction"], -entry["score"]))

    def caption(self, prediction: str) -> str:
        return prediction

    def remarks(self, table: pd.DataFrame) -> list[str]:
        never = never_predicted(predictions=table["prediction"].tolist(), labels=self.labels)
        return [f"Never predicted: {', '.join(never)}."] if never else []

    def constant_baseline(self, table: pd.DataFrame) -> dict[str, dict[str, float]]:
        labels = table[family(table, "label")]
        return {
            "always answering the commonest class": self.metrics(labels.assign(prediction=labels["label"].mode()[0]))
        }

    def linear_baseline(self, features: Any, targets: Sequence[Target]) -> Iterator[LinearModel]:
        """Logistic regression, on the majority where there are votes."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        def predict(regression: Any, features: Any) -> dict[str, np.ndarray]:
            return {"prediction": regression.predict(features)}

        labels = [self.label_cells(target)["label"] for target in targets]
        if len(set(labels)) < 2:
            return
        # Unlike the default solver, this one works on float32 features without copying them.
        regression = LogisticRegression(solver="newton-cg", warm_start=True, tol=1e-3)
        for inverse_penalty in INVERSE_PENALTIES:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                regression.set_params(C=inverse_penalty).fit(features, labels)
            yield partial(predict, deepcopy(regression))

    def report_contents(self, table: pd.DataFrame) -> dict[str, Any]:
        metrics = self.metrics(table)
        true, answered = self._codes(table)
        is_predicted = answered >= 0
        predicted, correct = table[is_predicted], self._shares(table)[is_predicted, answered[is_predicted]]
        bins = reliability_bins(confidences=predicted["confidence"], correct=correct)
        mistakes = table[is_predicted & (true != answered)].nlargest(charts.MAX_MISTAKES, "confidence")
        return {
            "metrics": {name: metrics[name] for name in self.shown_metrics if name in metrics},
            "classes": self.scores_by_class(self._counts(true, answered), metrics),
            "confusion": self._confusion(true, answered),
            "reliability": np.column_stack([bins.confidence, bins.accuracy, bins.rows]).tolist(),
            "risk": charts.at_each_percent(*risk_coverage(correct=correct, review_scores=predicted["review_score"])),
            "mistakes": [
                [*charts.quoted(row), row["label"], row["prediction"], f"{row['confidence']:.1%}"]
                for row in mistakes.to_dict("records")
            ],
        }

    def _counts(self, true: np.ndarray, answered: np.ndarray) -> np.ndarray:
        parts = true, answered[answered >= 0], true[true == answered]
        return np.stack([np.bincount(each, minlength=len(self.labels)) for each in parts])

    def _confusion(self, true: np.ndarray, answered: np.ndarray) -> dict[str, Any]:
        """Count the commonest classes. The last column holds rarer classes, and rows with no prediction."""
        support = np.bincount(true, minlength=len(self.labels))
        shown = np.sort(np.argsort(-support, kind="stable")[:MAX_DRAWN_CLASSES])
        place = np.full(len(self.labels) + 1, len(shown))
        place[shown] = np.arange(len(shown))
        counts = np.zeros((len(shown) + 1, len(shown) + 1), dtype=int)
        np.add.at(counts, (place[true], place[answered]), 1)
        return {"classes": shown.tolist(), "counts": counts[:-1].tolist()}

    @classmethod
    def report_parts(cls, contents: dict[str, Any]) -> dict[str, Chart | Listing]:
        classes = contents["classes"]
        shown = [classes[index] for index in contents["confusion"]["classes"]]
        names = [each["label"] for each in shown]
        subset = f" The {len(shown)} commonest classes are shown." if len(shown) < len(classes) else ""
        return {
            "confusion": Chart(
                "Confusion matrix",
                f"Each row shows what the rows of one true class were taken for.{subset}",
                partial(charts.draw_confusion, names=names, counts=contents["confusion"]["counts"]),
            ),
            "classes": Chart(
                "F1 by class",
                f"Precision and recall are in the table of scores by class.{subset}",
                partial(charts.draw_bars, names=names, values=[each["f1"] or 0 for each in shown], label="F1"),
            ),
            "reliability": charts.reliability_chart(contents["reliability"], (0, 1), "Confidence", "Accuracy"),
            "risk_coverage": charts.risk_chart(contents["risk"], "Error rate"),
            "class-table": class_listing(classes, "class"),
            "mistakes": charts.mistakes_listing(contents["mistakes"], "Confidence"),
        }
