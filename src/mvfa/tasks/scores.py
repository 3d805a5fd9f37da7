"""The task of giving each row one score in a range."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvfa.evaluation import charts
from mvfa.evaluation.charts import Chart, Listing
from mvfa.evaluation.metrics import benchmark_for, score_metrics
from mvfa.tasks.task import Estimates, LinearModel, Task, ValidationRows, as_number, label_cell, review_threshold
from mvfa.utterance import LabelValues, Utterance

if TYPE_CHECKING:
    from mvfa.tasks.several_scores import SeveralScores

COVERAGE = 0.9
# These stand for scores at equal steps from the lowest to the highest.
ORDERED_WORDS = {
    "en": (" terrible", " bad", " poor", " okay", " good", " great", " excellent"),
    "zh": ("糟", "差", "弱", "平", "好", "棒", "赞"),
}
# With this share of numbers among the labels, a stray word is a typing error, which `target` then reports.
MOSTLY_NUMBERS = 0.9
PENALTIES = (1e4, 1e3, 1e2, 1e1, 1.0)


class ScoreHead(nn.Module):
    """A linear layer that is trained by squared error, and beside it one that learns the size of its errors."""

    min_spread: Tensor

    def __init__(self, width: int, low: float, high: float) -> None:
        super().__init__()
        self.classifier, self.error_head = nn.Linear(width, 1), nn.Linear(width, 1)
        self.register_buffer("min_spread", torch.tensor(0.05))
        self.middle = (low + high) / 2
        self.unit = max(1, (high - low) / 6)  # A linear layer's own scale suits ranges up to -3..3.

    def forward(self, features: Tensor, labels: Tensor | None) -> tuple[Tensor | None, Estimates]:
        scores = self.classifier(features)[:, 0].float() * self.unit + self.middle
        # The features are detached, so that learning the errors does not change the predictions.
        spread = F.softplus(self.error_head(F.normalize(features.detach()))[:, 0].float()) + self.min_spread
        loss = None
        if labels is not None:
            loss = F.mse_loss(scores / self.unit, labels / self.unit)
            if self.training:
                loss = loss + F.mse_loss(spread, (scores.detach() - labels).abs() / self.unit)
        return loss, {"predictions": scores, "spread": spread * self.unit}


@dataclass(frozen=True)
class Scores(Task):
    """A range of scores. Its estimates are `predictions` and their expected error `spread`, both (rows,).

    Labels with a score for each of several names go under the same `--task`, and are handed to `SeveralScores`.

    Attributes:
        answers: The LLM's answers, which stand for scores at equal steps from `low` to `high`. By default they are
            signed tenths: the scores themselves for ±1, ±2 and ±3, and otherwise -3.0 to +3.0 stretched over the range.
        benchmark: Whose further metrics are reported. See `score_metrics`.
        decoding: How a score is read from the answers: `mean`, `median` or `greedy`.
        jitter: The noise on a training score before it is rounded to an answer, as a share of the range.
    """

    low: float
    high: float
    answers: tuple[str, ...] = ()
    benchmark: str | None = None
    decoding: str = "mean"
    jitter: float = 0.0

    name = "scores"
    subject = "sentiment analysis"
    noun = "Sentiment"
    defined_by = ("score_range",)
    other_settings = ("benchmark_metrics", "score_jitter", "decoding=median")
    main_metric = "mae"
    shown_metrics = (
        *("mae", "corr", "ccc", "r2", "acc2", "f1", "acc2_weak", "acc2_has0", "f1_has0", "acc2_non0", "f1_non0"),
        *("acc3", "acc5", "acc7", "baseline_mae"),
    )
    calibration_metrics = ("interval_coverage", "interval_width")
    robustness_metrics = ("mae", "corr")
    number_columns = ("prediction", "label", "low", "high", "review_score")
    templates = {
        ("fast", "en"): "The sentiment of each line is rated from {answers}.\n{text}. Overall it was{pseudo}",
        ("fast", "zh"): "每句话的情感得分范围是{answers}。\n{text}。总体感觉很{pseudo}",
        ("paper", "en"): (
            "<Multimodal>{pseudo}{text}</Multimodal> Rate the sentiment of the content above with a signed score of "
            "one decimal, from {answers}. Answer:"
        ),
        ("paper", "zh"): (
            "<多模态>{pseudo}{text}</多模态>请给以上内容的情感打分，带正负号和一位小数，范围是{answers}。答案："
        ),
    }

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"score_range must be LOW HIGH with LOW below HIGH, not {self.low} {self.high}.")
        if not self.answers:
            tenths = round(self.high * 10) if self.low == -self.high and self.high in (1, 2, 3) else 30
            object.__setattr__(self, "answers", tuple(f"{each / 10:+.1f}" for each in range(-tenths, tenths + 1)))
        if self.benchmark is None:
            object.__setattr__(self, "benchmark", benchmark_for((self.low, self.high)))

    @classmethod
    def recognises(cls, rows: Sequence[Utterance]) -> bool:
        if _have_names(rows):
            return _several().recognises(rows)
        numbers = [number for row in rows if (number := as_number(row.label)) is not None]
        if len(numbers) <= MOSTLY_NUMBERS * len(rows):
            return False
        if all(number.is_integer() for number in numbers):
            raise ValueError(
                f"{label_cell(rows[0])}: the labels are whole numbers, which could be class codes or scores. "
                "Give --task classes or --task scores."
            )
        return True

    @classmethod
    def from_rows(cls, rows: Sequence[Utterance], **given: Any) -> Any:
        if _have_names(rows):
            return _several().from_rows(rows, **given)
        if given["score_range"]:
            return cls(*_ends(given["score_range"]))
        numbers = [number for row in rows if (number := _score_of(row)) is not None]
        if not numbers:
            raise ValueError(f"{label_cell(rows[0])}: {rows[0].label!r} is not a score. Give --task classes.")
        return cls(*covering_range(numbers, label_cell(rows[0])))

    @classmethod
    def from_config(cls, config: Any) -> Any:
        if config.task_details:
            return _several().from_config(config)
        return cls(*_ends(config.score_range), **stored_settings(config), jitter=getattr(config, "score_jitter", 0.0))

    def settings(self) -> dict[str, Any]:
        return {"task": self.name, "score_range": [self.low, self.high]}

    def describe(self) -> dict[str, str]:
        return {"Scores": f"{self.low:g} to {self.high:g}"}

    def count(self, rows: Sequence[Utterance]) -> dict[str, Any]:
        return {"benchmark_metrics": self.benchmark}

    def inherit(self, source: Task) -> dict[str, Any]:
        """A range that holds the new scores is kept, so that each answer keeps its meaning."""
        if isinstance(source, Scores) and source.low <= self.low and self.high <= source.high:
            return source.settings() | {"benchmark_metrics": source.benchmark}
        return {}

    def target(self, row: Utterance) -> float:
        score = _score_of(row)
        if score is not None:
            return self.checked(score, row)
        if isinstance(row.label, LabelValues):
            raise ValueError(
                f"{label_cell(row)}: the model predicts one score, but the row has {row.label}. "
                "Choose its column with --columns label=NAME."
            )
        raise ValueError(f"{label_cell(row)}: {row.label!r} is not a score. Correct it, or leave the cell empty.")

    def checked(self, score: float, row: Utterance, name: str = "") -> float:
        """Return a row's score if it lies in the range. `name` is that of the score, if it is one of several."""
        if not self.low <= score <= self.high:
            raise ValueError(
                f"{label_cell(row, name)}: the score {score:g} is outside {self.low:g} to {self.high:g}. "
                "Correct it, or give --score_range LOW HIGH when training."
            )
        return score

    def label_cells(self, target: float) -> dict[str, Any]:
        return {"label": target}

    def collate_targets(self, targets: Sequence[float]) -> Tensor:
        return torch.tensor(targets, dtype=torch.float)

    def answer_words(self, language: str) -> tuple[str, ...]:
        return ORDERED_WORDS[language]

    def list_answers(self, language: str) -> str:
        return f"{self.answers[0].strip()}{'到' if language == 'zh' else ' to '}{self.answers[-1].strip()}"

    def answer_indices(self, labels: Tensor, training: bool) -> Tensor:
        share = (labels - self.low) / (self.high - self.low)
        if training and self.jitter:  # The noise teaches that neighbouring answers are alike.
            share = share + torch.randn_like(share) * self.jitter
        return (share.clamp(0, 1) * (len(self.answers) - 1)).round().long()

    def answer_weights(self, labels: Tensor) -> Tensor:
        """A score is shared between its two nearest answers, so that their mean is the score."""
        position = (labels - self.low) / (self.high - self.low) * (len(self.answers) - 1)
        return (1 - (position[:, None] - torch.arange(len(self.answers), device=labels.device)).abs()).clamp(min=0)

    def answer_directions(self, labels: Tensor) -> Tensor:
        """A probe predicts the one number, which tilts the answers towards one end."""
        weights = self.answer_weights(labels)
        steps = torch.linspace(-1, 1, len(self.answers)).to(weights)
        return torch.outer(weights @ steps, steps)

    def answer_values(self) -> list[float]:
        return np.linspace(self.low, self.high, len(self.answers)).round(10).tolist()

    def read_answers(self, logits: Tensor, greedy: Tensor) -> Estimates:
        probabilities = logits.float().softmax(-1)
        values = probabilities.new_tensor(self.answer_values())
        if self.decoding == "greedy":
            scores = values[greedy]
        elif self.decoding == "median":
            scores = values[(probabilities.cumsum(-1) >= 0.5).int().argmax(-1)]
        else:
            scores = (probabilities * values).sum(-1)
        half_step = (values[1] - values[0]) / 2
        spread = (probabilities * (values - scores[:, None]).abs()).sum(-1) + half_step
        return {"predictions": scores, "spread": spread, "logits": logits.float().log_softmax(-1)}

    def build_head(self, width: int) -> nn.Module:
        return ScoreHead(width, self.low, self.high)

    def conclude(self, estimates: Estimates, present: Mapping[str, Tensor], calibration: dict[str, Any]) -> Estimates:
        scores = estimates["predictions"].clamp(self.low, self.high)
        outputs = estimates | {"predictions": scores}
        if "interval" in calibration:
            reach = calibration["interval"] * estimates["spread"]
            outputs |= {"low": (scores - reach).clamp(min=self.low), "high": (scores + reach).clamp(max=self.high)}
        return outputs

    def fit_calibration(self, rows: ValidationRows, hiding: Callable[[], list[ValidationRows]]) -> dict[str, Any]:
        spread = rows.outputs["spread"]
        interval = conformal_reach((rows.outputs["predictions"] - rows.targets).abs() / spread)
        return {"interval": interval, "coverage": COVERAGE, "review_threshold": review_threshold(spread)}

    def columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        # Scores are rounded, since 0.4 in float32 would fall into another bin of a benchmark's metrics.
        scores = outputs["predictions"].astype(float).round(6)
        interval = {name: outputs[name] for name in ("low", "high") if name in outputs}
        return {"prediction": scores, **interval, "review_score": outputs["spread"]}

    def metrics(self, table: pd.DataFrame) -> dict[str, float]:
        """Rows without a prediction are left out."""
        predicted = table[table["prediction"].notna()]
        truth = predicted["label"].to_numpy(float)
        metrics = score_metrics(
            predictions=predicted["prediction"],
            references=truth,
            score_range=(self.low, self.high),
            benchmark=self.benchmark,
        )
        if len(predicted) and "low" in table:
            metrics["interval_coverage"] = float(np.mean((predicted["low"] <= truth) & (truth <= predicted["high"])))
            metrics["interval_width"] = float(np.mean(predicted["high"] - predicted["low"]))
        return metrics

    def main_score(self, table: pd.DataFrame) -> float:
        return float((table["prediction"] - table["label"]).abs().mean())

    def metric_names(self) -> list[str]:
        every_score = np.linspace(self.low, self.high, 11)
        return list(self.metrics(pd.DataFrame({"prediction": every_score, "label": every_score})))

    def entries(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        interval = {name: row[name] for name in ("low", "high") if name in row}
        return [{"label": "sentiment", "score": row["prediction"], **interval}]

    @property
    def scales(self) -> dict[str, tuple[float, float]]:
        return {"sentiment": (self.low, self.high)}

    def caption(self, prediction: float) -> str:
        return self._written(prediction, 1)

    def _written(self, score: float, decimals: int = 2) -> str:
        """Only a scale that has negative scores gets a plus sign."""
        return f"{score:{'+' if self.low < 0 else ''}.{decimals}f}"

    def constant_baseline(self, table: pd.DataFrame) -> dict[str, dict[str, float]]:
        labels = table.loc[table["prediction"].notna(), ["label"]].astype(float)
        return {"always answering the median": self.metrics(labels.assign(prediction=labels["label"].median()))}

    def linear_baseline(self, features: Any, targets: Sequence[float]) -> Iterator[LinearModel]:
        """Ridge regression."""
        from sklearn.linear_model import Ridge

        def predict(regression: Any, features: Any) -> dict[str, np.ndarray]:
            return {"prediction": regression.predict(features).astype(float).clip(self.low, self.high)}

        for penalty in PENALTIES:
            yield partial(predict, Ridge(penalty, solver="lsqr").fit(features, targets))

    def report_contents(self, table: pd.DataFrame) -> dict[str, Any]:
        rows = table[table["prediction"].notna()]
        true, predicted, spread = (rows[name].to_numpy(float) for name in ("label", "prediction", "review_score"))
        errors = np.abs(predicted - true)
        _, tie, tie_sizes = np.unique(spread, return_inverse=True, return_counts=True)
        accepted = tie_sizes.cumsum()
        bins = np.array_split(np.argsort(predicted, kind="stable"), min(10, len(true) // 5 + 1))
        sample = np.random.default_rng(0).permutation(len(true))[: charts.MAX_POINTS]
        worst = np.argsort(-errors / spread, kind="stable")[: charts.MAX_MISTAKES]
        return {
            "metrics": self.metrics(table),
            "score_range": [self.low, self.high],
            "points": np.column_stack([true, predicted])[sample].tolist(),
            "reliability": [[predicted[each].mean(), true[each].mean(), len(each)] for each in bins],
            "risk": charts.at_each_percent(accepted / len(true), np.bincount(tie, errors).cumsum() / accepted),
            "mistakes": [
                [
                    *charts.quoted(row),
                    self._written(row["label"]),
                    self._written(row["prediction"]),
                    f"{row['review_score']:.2f}",
                ]
                for row in rows.iloc[worst[errors[worst] > 0]].to_dict("records")
            ],
        }

    @classmethod
    def report_parts(cls, contents: dict[str, Any]) -> dict[str, Chart | Listing]:
        if "scores" in contents:
            return _several().report_parts(contents)
        return {**cls.score_charts(contents), "mistakes": cls.mistakes_listing(contents["mistakes"])}

    @staticmethod
    def score_charts(contents: dict[str, Any]) -> dict[str, Chart]:
        """Return the figures of one score."""
        points, ends = contents["points"], contents["score_range"]
        is_sample = len(points) < contents["rows"] - contents["invalid_rows"]
        return {
            "scores": Chart(
                "Predicted against true scores",
                "Points on the dashed line are exact."
                + (f" A random {len(points)} rows are shown." if is_sample else ""),
                partial(charts.draw_points, points=points, ends=ends, xlabel="True score", ylabel="Predicted score"),
            ),
            "reliability": charts.reliability_chart(
                contents["reliability"], ends, "Mean predicted score", "Mean true score"
            ),
            "risk_coverage": charts.risk_chart(contents["risk"], "Mean absolute error"),
        }

    @staticmethod
    def mistakes_listing(mistakes: Sequence[Sequence[str]]) -> Listing:
        """Return the table of the `mistakes` in a report's contents."""
        explanation = "The largest errors relative to the spread that the model expected. "
        return charts.mistakes_listing(mistakes, "Spread", explanation)


def covering_range(numbers: Sequence[float], cell: str) -> tuple[float, float]:
    """Round the range of some scores outwards to whole numbers. It is symmetric if it spans zero."""
    low, high = math.floor(min(numbers)), math.ceil(max(numbers))
    if low == high:
        raise ValueError(f"{cell}: every score is {low}. Leave the column out, or give --score_range LOW HIGH.")
    reach = max(-low, high)
    return (-reach, reach) if low < 0 < high else (low, high)


def conformal_reach(errors: Tensor) -> float:
    """Find by split conformal prediction how many spreads an interval must reach to either side.

    Args:
        errors: Those of held-out rows, in spreads. If they are too few to promise the coverage, the reach is infinite.
    """
    rank = math.ceil((len(errors) + 1) * COVERAGE)
    return errors.sort().values[rank - 1].item() if rank <= len(errors) else math.inf


def stored_settings(config: Any) -> dict[str, Any]:
    """Return what every task of scores takes from a model's config, beside the range."""
    if config.class_balance:
        raise ValueError("class_balance needs classes, and this model predicts scores.")
    decoding = getattr(config, "decoding", "mean")
    return {"answers": tuple(config.answers or ()), "benchmark": config.benchmark_metrics, "decoding": decoding}


def _several() -> type["SeveralScores"]:
    # That class is made of `Scores`, so it cannot be imported before this module has run.
    from mvfa.tasks.several_scores import SeveralScores

    return SeveralScores


def _score_of(row: Utterance) -> float | None:
    """Return a row's one score. Raters' whole numbers come as votes, of which it is the mean."""
    return row.label.mean_vote() if isinstance(row.label, LabelValues) else as_number(row.label)


def _have_names(rows: Sequence[Utterance]) -> bool:
    return any(isinstance(row.label, LabelValues) and row.label.mean_vote() is None for row in rows)


def _ends(score_range: Sequence[float]) -> tuple[float, float]:
    if len(score_range) != 2:
        raise ValueError(f"score_range takes two numbers, LOW and HIGH, not {list(score_range)}.")
    return float(score_range[0]), float(score_range[1])
