"""The task of giving each row a distribution over valence and arousal.

It is a reconstruction from the abstract of "Emotion as a Distribution" (Lin, Yang and Chen, 2026), which gives the
9×9 grid, the Gaussian soft target and the cross-entropy. All else is this package's own choice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mvfa.evaluation import charts
from mvfa.evaluation.charts import Chart, Listing
from mvfa.tasks.several_scores import SeveralScores
from mvfa.tasks.tables import has_prediction
from mvfa.tasks.task import Estimates, label_cell
from mvfa.utterance import Utterance

AXES = ("valence", "arousal")
# The target's standard deviation, in cells. A narrower one would jump from cell to cell as the rating changes, and a
# wider one would be cut off further from the edges, which moves its centre of mass inwards.
TARGET_WIDTH = 0.5


@dataclass(frozen=True)
class Affect(SeveralScores):
    """Valence and arousal, with one answer for each cell of a grid over both.

    Beside the estimates of several scores, which are read from its marginals, there is the `distribution`. It is
    (rows, 9, 9), by valence and then by arousal, each in equal steps from its lowest value to its highest.
    """

    name = "affect"
    must_be_named = True
    steps = 9

    def _plain_answers(self) -> tuple[str, ...]:
        return tuple(f" valence {v} arousal {a}" for v, a in product(range(1, self.steps + 1), repeat=2))

    @classmethod
    def recognises(cls, rows: Sequence[Utterance]) -> bool:
        return False

    @classmethod
    def _choose_names(cls, values: Mapping[str, Any], rows: Sequence[Utterance]) -> list[str]:
        if not all(name in values for name in AXES):
            raise ValueError(
                f"{label_cell(rows[0])}: the task affect needs the columns label.valence and label.arousal. "
                "Name yours as in --columns label.valence=V label.arousal=A."
            )
        return list(AXES)

    def describe(self) -> dict[str, str]:
        return super().describe() | {"Distribution": f"{self.steps}×{self.steps} cells over valence and arousal"}

    def answer_words(self, language: str) -> tuple[str, ...]:
        return self.answers

    def list_answers(self, language: str) -> str:
        """Only the corners are named, since the whole grid would be many times as long as an utterance."""
        pairs = list(zip(self._plain_answers(), self.answers, strict=True))
        corners = [pairs[index] for index in (0, self.steps - 1, -self.steps, -1)]
        return "; ".join(f"{plain.strip()}: {answer.strip()}" for plain, answer in corners)

    def _grid(self, values: Tensor) -> Tensor:
        return values.unflatten(1, (self.steps, self.steps))

    def _by_score(self, log_probs: Tensor) -> Tensor:
        grid = self._grid(log_probs.log_softmax(-1))
        return torch.stack([grid.logsumexp(2), grid.logsumexp(1)], dim=1)

    def _step_weights(self, labels: Tensor) -> Tensor:
        low, high = labels.new_tensor(self.ranges).T
        position = (labels - low) / (high - low) * (self.steps - 1)
        distance = position[..., None] - torch.arange(self.steps, device=labels.device)
        return (-((distance / TARGET_WIDTH) ** 2) / 2).softmax(-1).nan_to_num()

    def answer_weights(self, labels: Tensor) -> Tensor:
        """The target is a Gaussian around the rating. It is flat along a score that the row lacks."""
        valence, arousal = self._step_weights(labels).masked_fill(labels.isnan()[..., None], 1 / self.steps).unbind(1)
        return (valence[:, :, None] * arousal[:, None, :]).flatten(1)

    def answer_loss(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """The cross-entropy over the grid, or for a row with only one of the scores over that one's marginal."""
        joint = -(self.answer_weights(labels) * log_probs).sum(1)
        return torch.where(labels.isnan().any(1), super().answer_loss(log_probs, labels), joint)

    def answer_directions(self, labels: Tensor) -> Tensor:
        valence, arousal = self._step_directions(labels).unbind(1)
        return (valence[:, :, None] + arousal[:, None, :]).flatten(1)

    def usual_answers(self, labels: Tensor) -> Tensor:
        """A few rows reach few cells, and the others must not keep a share. One imagined row is spread over all."""
        return (self.answer_weights(labels).sum(0) + 1 / len(self.answers)).log()

    def answer_values(self) -> list[Any]:
        cells = product(*(part.answer_values() for part in self.parts.values()))
        return [dict(zip(AXES, cell, strict=True)) for cell in cells]

    def read_answers(self, logits: Tensor, greedy: Tensor) -> Estimates:
        estimates = super().read_answers(logits, greedy)
        return estimates | {"distribution": self._grid(estimates["logits"].exp())}

    def report_outputs(self, table: pd.DataFrame, outputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Keep the mean distribution beside the mean target, and the distributions of the most extreme rows."""
        labels = table[[f"label.{name}" for name in AXES]].to_numpy(float)
        is_shown = has_prediction(table).to_numpy() & np.isfinite(labels).all(1)
        if not is_shown.any():
            return {}
        rows, labels, distributions = table[is_shown], labels[is_shown], outputs["distribution"][is_shown]
        targets = self._grid(self.answer_weights(torch.from_numpy(labels)))
        examples = []
        for name, (word, sign) in product(AXES, [("Lowest", -1), ("Highest", 1)]):
            row = int(np.argmax(sign * rows[f"prediction.{name}"]))
            _, text = charts.quoted(rows.iloc[row].to_dict())
            example = {"text": text, "rating": labels[row].tolist(), "cells": distributions[row].tolist()}
            examples.append({"title": f"{word} predicted {name}", **example})
        means = {"Predicted": distributions.mean(0).tolist(), "Rated": targets.mean(0).tolist()}
        return {"affect": {"ranges": self.ranges, "means": means, "examples": examples}}

    @classmethod
    def report_parts(cls, contents: dict[str, Any]) -> dict[str, Chart | Listing]:
        if "affect" not in contents:
            return super().report_parts(contents)
        affect = contents["affect"]
        draw = partial(charts.draw_distribution, ranges=affect["ranges"], names=AXES)
        captions = {
            "Predicted": "The mean of the rows' distributions, in percent. It should look like the rated one.",
            "Rated": "The mean of the rows' Gaussian targets, in percent.",
        }
        parts: dict[str, Chart | Listing] = {
            f"distribution-{kind.lower()}": Chart(f"{kind} distribution", captions[kind], partial(draw, cells=cells))
            for kind, cells in affect["means"].items()
        }
        for number, example in enumerate(affect["examples"], 1):
            caption = "One row's distribution, in percent. The cross is its rating."
            parts[f"distribution-{number}"] = Chart(
                example["title"],
                f"“{example['text']}” {caption}" if example["text"] else caption,
                partial(draw, cells=example["cells"], mark=example["rating"]),
            )
        return parts | super().report_parts(contents)
