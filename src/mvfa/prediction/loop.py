"""The one loop that runs a model over rows, for the commands, the pipeline and the Trainer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from tqdm.auto import tqdm

from mvfa.files import staged_file
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import AffectProcessor, Example
from mvfa.prediction.predictions import Predictions
from mvfa.processes import ALONE, Processes
from mvfa.sequences import batches

BATCH_SIZE = 128
# These keys of a batch's results cannot be the name of a model's own value, since no modality's name has a dot.
_UNFAMILIAR, _LOSS = ".unfamiliar.", ".loss"


def predict(
    model: AffectModel, processor: AffectProcessor, data: Any, batch_size: int = BATCH_SIZE, labels: bool = False
) -> Predictions:
    """Predict rows that are in memory.

    Args:
        data: A `Dataset`, a `DataFrame`, or a list of dicts or texts.
        batch_size: Rows for each pass through the model.
        labels: Whether to read the rows' labels too, which `metrics()` needs.

    Example:
        >>> predictions = mvfa.predict(model, processor, data["test"], labels=True)
        >>> predictions.table(review=0.2), predictions.metrics()
    """
    return predict_examples(model, processor, processor.encode(data, labels=labels), batch_size)


@torch.no_grad()
def predict_examples(
    model: AffectModel,
    processor: AffectProcessor,
    examples: Sequence[Example],
    batch_size: int = BATCH_SIZE,
    resume_folder: Path | None = None,
    processes: Processes = ALONE,
    with_loss: bool = False,
) -> Predictions:
    """Run the model in evaluation mode over encoded rows.

    Args:
        resume_folder: Keeps each finished batch, so that the same call continues after an interruption.
        processes: They share out whole batches, so each gets the result that one process would.
        with_loss: Whether to compute the loss too. Every row must then have a label.
    """
    if not examples:
        raise ValueError("There are no rows to predict.")
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    model.eval()
    order = np.argsort([example.batch_group for example in examples], kind="stable")
    own_batches = processes.share(list(enumerate(batches(order.tolist(), batch_size))))
    results = []
    for number, rows in tqdm(
        own_batches, "Predicting", delay=2, leave=False, disable=None if processes.is_main else True
    ):
        file = resume_folder / f"{number}.npz" if resume_folder else None
        if file and file.exists():
            with np.load(file) as stored:
                results.append(dict(stored))
            continue
        results.append(_predict_batch(model, processor.collate([examples[row] for row in rows]), with_loss))
        if file:
            with staged_file(file) as scratch:
                np.savez(scratch, allow_pickle=False, **results[-1])

    results, input_order = processes.gather(results), order.argsort()
    arrays = {name: np.concatenate([each[name] for each in results])[input_order] for name in results[0]}
    unfamiliar = {name: arrays.pop(_UNFAMILIAR + name) for name in model.config.streams}
    loss = float(arrays.pop(_LOSS).mean(dtype=float)) if with_loss else None
    return Predictions(model.config, examples, arrays, unfamiliar, loss)


def _predict_batch(model: AffectModel, batch: dict[str, Any], with_loss: bool) -> dict[str, np.ndarray]:
    if not with_loss:
        batch.pop("labels", None)
    batch = send_to_device(batch, model.device)
    output = model(**batch)
    values = {"predictions": output.predictions, "logits": output.logits, **output.details}
    for name, is_unfamiliar in model.unfamiliar_streams(batch["streams"], batch["stream_masks"]).items():
        values[_UNFAMILIAR + name] = is_unfamiliar
    if with_loss:
        values[_LOSS] = output.loss.expand(len(output.predictions))
    return {name: each.cpu().numpy().copy() for name, each in values.items() if each is not None}
