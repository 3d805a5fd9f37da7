"""Running a model over rows, and the table and metrics that follow from its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate.utils import send_to_device
from safetensors.numpy import load_file, save
from torch import Tensor
from tqdm.auto import tqdm

from mvfa.files import staged_file
from mvfa.models.configuration import AffectConfig
from mvfa.models.modeling import AffectModel, AffectOutput
from mvfa.models.processing import AffectProcessor, Example
from mvfa.prediction.tables import table_metrics

BATCH_SIZE = 128
_NO_LABEL = np.array(None)


@dataclass(frozen=True)
class Predictions:
    """A model's output for some rows. A row with nothing usable gets no prediction, and counts as wrong.

    Attributes:
        arrays: By row: `predictions`, `logits` if the model has them, and the model's details.
    """

    config: AffectConfig
    examples: Sequence[Example]
    arrays: dict[str, np.ndarray]

    @property
    def valid(self) -> np.ndarray:
        return np.array([bool(example.modalities) for example in self.examples]) & np.isfinite(
            self.arrays.get("logits", self.arrays["predictions"][:, None])
        ).all(1)

    @property
    def targets(self) -> np.ndarray:
        """Each row's class index or score, and NaN where it has no label."""
        return np.array([example.target for example in self.examples], dtype=float)

    @property
    def scored(self) -> np.ndarray:
        """The rows that have both a prediction and a label."""
        return self.valid & ~np.isnan(self.targets)

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.arrays["logits"].astype(float)).clip(max=1)

    @property
    def values(self) -> np.ndarray:
        """Each row's label or score. Scores are rounded, since 0.4 in float32 would fall into another bin."""
        predictions = self.arrays["predictions"]
        if self.config.labels:
            return np.where(self.valid, np.array(self.config.labels, dtype=object)[predictions], _NO_LABEL)
        return np.where(self.valid, predictions.astype(float).round(6), np.nan)

    def table(self, review: float | None = None) -> pd.DataFrame:
        """One row per input row. `review` marks that share of the rows, the least trusted, for a person to check."""
        valid, labels = self.valid, self.config.labels or []
        numbers = {name: values for name, values in self.arrays.items() if name not in ("predictions", "logits")}
        if labels:
            confidence = self.probabilities[np.arange(len(valid)), self.arrays["predictions"]]
            numbers = {"confidence": confidence, "review_score": numbers.pop("review_score")} | numbers
            numbers |= {f"p_{label}": column for label, column in zip(labels, self.probabilities.T, strict=True)}
        else:
            numbers["review_score"] = numbers.pop("spread")
        columns = {"id": [example.row.id for example in self.examples], "prediction": self.values}
        columns["status"] = [
            "; ".join(example.notes if usable else ("no prediction", *example.notes)) or "ok"
            for example, usable in zip(self.examples, valid, strict=True)
        ]
        for name, values in numbers.items():
            if values.ndim == 1:
                columns[name] = np.where(valid, values.astype(float), np.nan)
            else:  # one modality's own probabilities, which are NaN where the row lacks it
                best = np.array(labels, dtype=object)[values.argmax(1)]
                columns[f"{name}_prediction"] = np.where(np.isnan(values[:, 0]), _NO_LABEL, best)
                columns[f"{name}_confidence"] = values.max(1).astype(float)
        table = pd.DataFrame(columns)
        if review is not None:
            if not 0 <= review <= 1:
                raise ValueError(f"review is a share from 0 to 1, not {review}.")
            rank = table["review_score"].fillna(np.inf).rank(method="first", ascending=False)
            table.insert(3, "review", (rank <= round(review * len(table))) | ~valid)
        if not np.isnan(self.targets).all():
            targets = [example.target for example in self.examples]
            table["label"] = [labels[int(each)] if labels and each is not None else each for each in targets]
        return table

    def metrics(self) -> dict[str, float]:
        """Over the rows that have a label; empty if there are none."""
        return table_metrics(self.table(), self.config.score_range)


def batch_order(examples: Sequence[Example]) -> np.ndarray:
    """An order that keeps each bundle together."""
    return np.argsort([example.bundle for example in examples], kind="stable")


def output_arrays(output: AffectOutput) -> dict[str, Tensor]:
    arrays = {"predictions": output.predictions, "logits": output.logits, **(output.details or {})}
    return {name: values for name, values in arrays.items() if values is not None}


@torch.no_grad()
def predict_examples(
    model: AffectModel,
    processor: AffectProcessor,
    examples: Sequence[Example],
    batch_size: int = BATCH_SIZE,
    journal: Path | None = None,
) -> Predictions:
    """Run the model in evaluation mode.

    Args:
        journal: A folder that keeps each finished batch, so that the same call continues after an interruption.
    """
    if not examples:
        raise ValueError("There are no rows to predict.")
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    order, outputs = batch_order(examples), []
    model.eval()
    for start in tqdm(range(0, len(order), batch_size), desc="Predicting", delay=2, leave=False, disable=None):
        kept = journal / f"{start}.safetensors" if journal else None
        if kept and kept.exists():
            outputs.append(load_file(kept))
            continue
        batch = processor.collate([examples[index] for index in order[start : start + batch_size]])
        batch = send_to_device({name: value for name, value in batch.items() if name != "labels"}, model.device)
        outputs.append({name: values.cpu().numpy().copy() for name, values in output_arrays(model(**batch)).items()})
        if kept:
            with staged_file(kept) as scratch:
                scratch.write_bytes(save(outputs[-1]))
    arrays = {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}
    return Predictions(model.config, examples, {name: values[order.argsort()] for name, values in arrays.items()})


def predict(
    model: AffectModel, processor: AffectProcessor, data: Any, batch_size: int = BATCH_SIZE, labels: bool = False
) -> Predictions:
    """Predict a `Dataset` or a list of rows. With `labels`, the rows' labels are read too, for `metrics()`."""
    return predict_examples(model, processor, processor.encode(data, labels=labels), batch_size)
