"""The task of giving each row several scores, such as valence and arousal, each in a range of its own."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from mvfa.evaluation import charts
from mvfa.evaluation.charts import Chart, Listing
from mvfa.tasks.answer_head import AnswerHead
from mvfa.tasks.scores import COVERAGE, ORDERED_WORDS, Scores, conformal_reach, covering_range, stored_settings
from mvfa.tasks.tables import family, has_prediction
from mvfa.tasks.task import Estimates, LinearModel, Task, ValidationRows, label_cell, review_threshold
from mvfa.utterance import Utterance

# A table with one of these names, or with just their initials, holds ratings and not votes for classes.
DIMENSIONS = {"valence", "arousal", "dominance"}
INITIALS = ({"v", "a"}, {"v", "a", "d"})
# The LLM answers these scores with words from terrible to excellent, and all others with codes.
BAD_TO_GOOD = {"valence", "v", "sentiment"}
# These metrics are in a score's own unit.
IN_UNITS = ("mae", "baseline_mae", "interval_width")
LISTED_METRICS = {
    "mae": "Mean absolute error",
    "corr": "Correlation",
    "ccc": "Concordance",
    "interval_coverage": "Interval coverage",
    "interval_width": "Interval width",
}
MAX_DRAWN_SCORES = 6
# These estimates have a column for each score.
_BY_SCORE = ("predictions", "spread", "low", "high")

# A row's target has a number for each score, which is NaN if the row lacks it.
Target = tuple[float, ...]
Range = tuple[float, float]


@dataclass(frozen=True)
class SeveralScores(Task):
    """Named scores, each of which is a `Scores` with its own group of ordered answers.

    Labels and the estimates `predictions`, `spread`, `low` and `high` are (rows, scores), in the order of `names`.

    Attributes:
        ranges: The lowest and the highest value of each score.
        answers: The first score's answers from low to high, then the second's, and so on.
        benchmark, decoding: As for `Scores`. They apply to every score.
        parts: Each score as a task of its own, whose answers are its steps.
    """

    names: tuple[str, ...]
    ranges: tuple[Range, ...]
    answers: tuple[str, ...] = ()
    benchmark: str | None = None
    decoding: str = "mean"
    parts: dict[str, Scores] = field(init=False, repr=False, compare=False)

    name = Scores.name
    subject = "emotion recognition"
    noun = "Emotion"
    defined_by = Scores.defined_by
    other_settings = ("benchmark_metrics", "decoding=median")
    main_metric = Scores.main_metric
    calibration_metrics = Scores.calibration_metrics
    robustness_metrics = ("mae", "ccc")
    number_columns = Scores.number_columns
    one_answer = False
    steps: ClassVar[int] = len(ORDERED_WORDS["en"])
    templates = {
        # The prompt is that of a single score, so one read of a data set serves every model of its scores.
        ("fast", "en"): Scores.templates["fast", "en"].replace("{answers}", "terrible to excellent"),
        ("fast", "zh"): Scores.templates["fast", "zh"].replace("{answers}", "糟到赞"),
        ("paper", "en"): "<Multimodal>{pseudo}{text}</Multimodal> Rate the content above: {answers}. Answer:",
        ("paper", "zh"): "<多模态>{pseudo}{text}</多模态>请给以上内容打分：{answers}。答案：",
    }

    def __post_init__(self) -> None:
        if not self.answers:
            object.__setattr__(self, "answers", self._plain_answers())
        if self.benchmark is None:
            object.__setattr__(self, "benchmark", "none")
        steps = tuple(map(str, range(self.steps)))
        parts = {name: Scores(*ends, steps, self.benchmark, self.decoding) for name, ends in self.scales.items()}
        object.__setattr__(self, "parts", parts)

    def _plain_answers(self) -> tuple[str, ...]:
        """Say what each answer means. No such text is one token, so an LLM gets a code in its place."""
        return tuple(f" {name} {step + 1}" for name in self.names for step in range(self.steps))

    @cached_property
    def _weights(self) -> np.ndarray:
        """The factors that bring each score to the mean range, so that a wide one does not outweigh the others."""
        widths = np.ptp(self.ranges, axis=1)
        return widths.mean() / widths

    @property
    def shown_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        own = [f"{metric}.{name}" for name in self.names[:MAX_DRAWN_SCORES] for metric in ("corr", "ccc")]
        return ("mae", "corr", "ccc", "baseline_mae", *own)

    # Making and storing the task.

    @classmethod
    def recognises(cls, rows: Sequence[Utterance]) -> bool:
        """Ratings are known by their names, or by a negative number, which no vote or share can be."""
        values = _values_by_name(rows)
        is_named = not DIMENSIONS.isdisjoint(values) or set(values) in INITIALS
        return is_named or any(min(own) < 0 for own in values.values())

    @classmethod
    def from_rows(cls, rows: Sequence[Utterance], **given: Any) -> Self:
        values = _values_by_name(rows)
        names = (given.get("task_details") or {}).get("names") or cls._choose_names(values, rows)
        for name in names:
            if name not in values:
                raise ValueError(f"{label_cell(rows[0], name)}: no training row has a value in this column.")
        if given["score_range"]:
            return cls(tuple(names), _ranges(given["score_range"], names))
        ranges = [covering_range(values[name], label_cell(rows[0], name)) for name in names]
        return cls(tuple(names), tuple(_common_range(own, ranges) for own in ranges))

    @classmethod
    def _choose_names(cls, values: Mapping[str, Any], rows: Sequence[Utterance]) -> list[str]:
        return list(values)

    @classmethod
    def from_config(cls, config: Any) -> Self:
        names = config.task_details["names"]
        return cls(tuple(names), _ranges(config.score_range, names), **stored_settings(config))

    def settings(self) -> dict[str, Any]:
        ends = [end for pair in self.ranges for end in pair]
        return {"task": self.name, "score_range": ends, "task_details": {"names": list(self.names)}}

    def describe(self) -> dict[str, str]:
        return {"Scores": ", ".join(f"{name} from {low:g} to {high:g}" for name, (low, high) in self.scales.items())}

    def count(self, rows: Sequence[Utterance]) -> dict[str, Any]:
        return {"benchmark_metrics": self.benchmark}

    def inherit(self, source: Task) -> dict[str, Any]:
        """A score that `source` knew keeps its answers, and its range if that holds the new values."""
        if not isinstance(source, SeveralScores) or source.name != self.name:
            return {}
        ends = []
        for name, part in self.parts.items():
            ends += (part.inherit(source.parts.get(name, part)) or part.settings())["score_range"]
        old = dict(zip(source._plain_answers(), source.answers, strict=True))
        return {"score_range": ends, "answers": [old.get(plain, plain) for plain in self._plain_answers()]}

    def shared_outputs(self, source: Task) -> dict[int, int]:
        """An output is shared if it stands for the same step of the same score, under the same answer."""
        if not isinstance(source, SeveralScores):
            return {}
        old = {pair: index for index, pair in enumerate(zip(source._plain_answers(), source.answers, strict=True))}
        pairs = zip(self._plain_answers(), self.answers, strict=True)
        return {index: old[pair] for index, pair in enumerate(pairs) if pair in old}

    # Targets.

    def target(self, row: Utterance) -> Target:
        """A score that the model does not predict is passed over."""
        values = _values(row)
        if not values.keys() & self.parts.keys():
            columns = ", ".join(f"label.{name}" for name in self.names)
            raise ValueError(
                f"{label_cell(row)}: {str(row.label)!r} holds none of the model's scores. Give them in the columns "
                f"{columns}, or name your own as in --columns label.{self.names[0]}=NAME."
            )
        return tuple(
            part.checked(values[name], row, name) if name in values else math.nan for name, part in self.parts.items()
        )

    def label_cells(self, target: Target) -> dict[str, Any]:
        return {f"label.{name}": value for name, value in zip(self.names, target, strict=True)}

    def collate_targets(self, targets: Sequence[Target]) -> Tensor:
        return torch.tensor(targets, dtype=torch.float).view(-1, len(self.names))

    # Learning and answering.

    def _groups(self, answers: Sequence[str]) -> dict[str, Sequence[str]]:
        return {name: answers[at * self.steps : (at + 1) * self.steps] for at, name in enumerate(self.names)}

    def answer_words(self, language: str) -> tuple[str, ...]:
        groups = self._groups(self.answers) | dict.fromkeys(BAD_TO_GOOD & {*self.names}, ORDERED_WORDS[language])
        return tuple(answer for group in groups.values() for answer in group)

    def list_answers(self, language: str) -> str:
        groups = self._groups(self.answers).items()
        return "; ".join(f"{name}: {', '.join(answer.strip() for answer in group)}" for name, group in groups)

    def _by_score(self, log_probs: Tensor) -> Tensor:
        """Turn (rows, answers) into each score's own log-probabilities, (rows, scores, steps)."""
        return log_probs.unflatten(1, (len(self.names), self.steps)).log_softmax(-1)

    def _step_weights(self, labels: Tensor) -> Tensor:
        """Return each score's target as a distribution, (rows, scores, steps). It is 0 where a row lacks the score."""
        pairs = zip(self.parts.values(), labels.T, strict=True)
        return torch.stack([part.answer_weights(own) for part, own in pairs], dim=1).nan_to_num()

    def answer_weights(self, labels: Tensor) -> Tensor:
        weights = self._step_weights(labels).flatten(1)
        return weights / weights.sum(1, keepdim=True)

    def answer_loss(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy of a row's scores, each within its own answers.

        How the LLM shares its probability between the scores is left free, so a missing score teaches nothing.
        """
        weights = self._step_weights(labels)
        return -(weights * self._by_score(log_probs)).sum((1, 2)) / weights.sum((1, 2))

    def _step_directions(self, labels: Tensor) -> Tensor:
        """Return each score's `answer_directions`, (rows, scores, steps). A missing one gets the other rows' mean."""
        pairs = zip(self.parts.values(), labels.T, strict=True)
        directions = torch.stack([part.answer_directions(own) for part, own in pairs], dim=1)
        return directions.where(~directions.isnan(), directions.nanmean(0).nan_to_num())

    def answer_directions(self, labels: Tensor) -> Tensor:
        return self._step_directions(labels).flatten(1)

    def answer_values(self) -> list[Any]:
        return [{name: value} for name, part in self.parts.items() for value in part.answer_values()]

    def read_answers(self, logits: Tensor, greedy: Tensor) -> Estimates:
        log_probs = logits.float().log_softmax(-1)
        pairs = zip(self.parts.values(), self._by_score(log_probs).unbind(1), strict=True)
        estimates = [part.read_answers(own, own.argmax(-1)) for part, own in pairs]
        return _stacked(estimates) | {"logits": log_probs}

    def build_head(self, width: int) -> nn.Module:
        return AnswerHead(width, self)

    # Calibration.

    def conclude(self, estimates: Estimates, present: Mapping[str, Tensor], calibration: dict[str, Any]) -> Estimates:
        concluded = []
        for at, (name, part) in enumerate(self.parts.items()):
            own = {key: estimates[key][:, at] for key in ("predictions", "spread")}
            # A score that had too few validation rows gets its whole range as its interval.
            interval = {"interval": calibration["intervals"].get(name, math.inf)} if calibration else {}
            concluded.append(part.conclude(own, present, interval))
        spread = estimates["spread"]
        return estimates | _stacked(concluded) | {"review_score": (spread * spread.new_tensor(self._weights)).mean(1)}

    def fit_calibration(self, rows: ValidationRows, hiding: Callable[[], list[ValidationRows]]) -> dict[str, Any]:
        """Each score gets a conformal interval of its own, from the rows that have it."""
        errors = (rows.outputs["predictions"] - rows.targets).abs() / rows.outputs["spread"]
        reaches = {name: conformal_reach(own[~own.isnan()]) for name, own in zip(self.names, errors.T, strict=True)}
        return {
            "intervals": {name: reach for name, reach in reaches.items() if math.isfinite(reach)},
            "coverage": COVERAGE,
            "review_threshold": review_threshold(rows.outputs["review_score"]),
        }

    # The prediction table and what is made from it.

    def columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {}
        for at, (name, part) in enumerate(self.parts.items()):
            own = part.columns({key: outputs[key][:, at] for key in _BY_SCORE if key in outputs})
            columns |= {f"{column}.{name}": own[column] for column in own if column != "review_score"}
        return columns | {"review_score": outputs["review_score"]}

    def _tables(self, table: pd.DataFrame) -> Iterator[tuple[str, Scores, pd.DataFrame]]:
        """Yield each score that some row is labelled with, and those rows in the table of a single score."""
        for name, part in self.parts.items():
            own = table.rename(columns=partial(_without_name, name=name))
            own = own[own["label"].notna()]
            if len(own):
                yield name, part, own

    def metrics(self, table: pd.DataFrame) -> dict[str, float]:
        """Each score has its own, as `<metric>.<name>`. Under a metric's plain name stands their mean."""
        weights, own, terms = dict(zip(self.names, self._weights, strict=True)), {}, defaultdict(list)
        for name, part, rows in self._tables(table):
            for metric, value in part.metrics(rows).items():
                own[f"{metric}.{name}"] = value
                terms[metric].append(value * weights[name] if metric in IN_UNITS else value)
        return {metric: float(np.mean(values)) for metric, values in terms.items()} | own

    def main_score(self, table: pd.DataFrame) -> float:
        predicted, true = (
            np.column_stack([table[f"{kind}.{name}"].to_numpy(float) for name in self.names])
            for kind in ("prediction", "label")
        )
        errors = np.abs(predicted - true) * self._weights
        counts = np.isfinite(errors).sum(0)
        return float(np.mean(np.nansum(errors, 0)[counts > 0] / counts[counts > 0])) if counts.any() else math.nan

    def metric_names(self) -> list[str]:
        plain = self.parts[self.names[0]].metric_names()
        return [*plain, *(f"{metric}.{name}" for name in self.names for metric in plain)]

    def entries(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [
            entry | {"label": name}
            for name, part in self.parts.items()
            for entry in part.entries({_without_name(column, name): row[column] for column in row})
        ]

    @property
    def scales(self) -> dict[str, Range]:
        return dict(zip(self.names, self.ranges, strict=True))

    def caption(self, prediction: Mapping[str, float]) -> str:
        return ", ".join(f"{name} {part.caption(prediction[name])}" for name, part in self.parts.items())

    def remarks(self, table: pd.DataFrame) -> list[str]:
        unlabelled = [column.removeprefix("label.") for column in family(table, "label") if table[column].isna().all()]
        return [f"Not scored, since no row is labelled with it: {', '.join(unlabelled)}."] if unlabelled else []

    def constant_baseline(self, table: pd.DataFrame) -> dict[str, dict[str, float]]:
        labels = table.loc[has_prediction(table), family(table, "label")].astype(float)
        medians = {f"prediction.{name}": labels[f"label.{name}"].median() for name in self.names}
        return {"always answering the median": self.metrics(labels.assign(**medians))}

    def linear_baseline(self, features: Any, targets: Sequence[Target]) -> Iterator[LinearModel]:
        """A ridge regression for each score, on the rows that have it."""

        def predict(models: Sequence[LinearModel], features: Any) -> dict[str, np.ndarray]:
            pairs = zip(self.names, models, strict=True)
            return {f"prediction.{name}": model(features)["prediction"] for name, model in pairs}

        fits = []
        for part, values in zip(self.parts.values(), np.transpose(targets), strict=True):
            rows = np.flatnonzero(np.isfinite(values))
            if not len(rows):
                return
            fits.append(part.linear_baseline(features if len(rows) == len(values) else features[rows], values[rows]))
        for models in zip(*fits, strict=True):
            yield partial(predict, models)

    def report_contents(self, table: pd.DataFrame) -> dict[str, Any]:
        scores = {
            name: part.report_contents(rows) | {"rows": len(rows), "invalid_rows": 0}
            for name, part, rows in self._tables(table[has_prediction(table)])
        }
        means = {metric: value for metric, value in self.metrics(table).items() if "." not in metric}
        return {"metrics": means, "scores": scores}

    @classmethod
    def report_parts(cls, contents: dict[str, Any]) -> dict[str, Chart | Listing]:
        scores = contents["scores"]
        drawn = list(scores.items())[:MAX_DRAWN_SCORES]
        figures, mistakes = {}, []
        for number, (name, own) in enumerate(drawn, 1):
            for place, (kind, chart) in enumerate(Scores.score_charts(own).items()):
                figures[place, f"{kind}-{number}"] = chart._replace(title=f"{chart.title}: {name}")
            worst = own["mistakes"][: charts.MAX_MISTAKES // len(drawn)]
            mistakes += [[row_id, text, f"{name} {true}", *others] for row_id, text, true, *others in worst]
        listed = [[name, own["rows"], *map(own["metrics"].get, LISTED_METRICS)] for name, own in scores.items()]
        note = "The metrics above are means over these scores."
        return {
            # Figures of one kind stand side by side.
            **{key: figures[place, key] for place, key in sorted(figures)},
            "score-table": Listing("Each score", ["Score", "Rows", *LISTED_METRICS.values()], listed, note),
            "mistakes": Scores.mistakes_listing(mistakes),
        }


def _values_by_name(rows: Sequence[Utterance]) -> dict[str, list[float]]:
    """Collect the values of each score. The fullest row gives their order, which is then that of the columns."""
    labels = [_values(row) for row in rows]
    values: dict[str, list[float]] = {name: [] for name in max(labels, key=len)}
    for label in labels:
        for name, value in label.items():
            values.setdefault(name, []).append(value)
    return values


def _values(row: Utterance) -> dict[str, float]:
    return {name.casefold(): value for name, value in row.label.items()} if isinstance(row.label, Mapping) else {}


def _common_range(own: Range, ranges: Sequence[Range]) -> Range:
    """Widen a range to those whose ends lie within 1 of its own, but never across zero.

    Such scores were most likely rated on one scale, whose ends the rows reach in some scores and not in others.
    """
    alike = np.array(
        [each for each in ranges if np.allclose(each, own, rtol=0, atol=1) and (each[0] < 0) == (own[0] < 0)]
    )
    return float(alike.min()), float(alike.max())


def _ranges(ends: Sequence[float], names: Sequence[str]) -> tuple[Range, ...]:
    """Read a `score_range`, which has one pair for all scores or one for each."""
    if len(ends) not in (2, 2 * len(names)):
        raise ValueError(
            f"score_range takes LOW and HIGH once, or for each of {', '.join(names)} in turn, not {list(ends)}."
        )
    pairs = np.broadcast_to(np.reshape(ends, (-1, 2)), (len(names), 2))
    return tuple((float(low), float(high)) for low, high in pairs)


def _stacked(estimates: Sequence[Estimates]) -> Estimates:
    """Join the estimates of single scores, each (rows,), into (rows, scores)."""
    return {key: torch.stack([own[key] for own in estimates], dim=1) for key in _BY_SCORE if key in estimates[0]}


def _without_name(column: str, name: str) -> str:
    """Turn one score's `low.valence` into `low`, and leave every other column as it is."""
    kind, _, own_name = column.partition(".")
    return kind if own_name == name and kind in Scores.number_columns else column
