"""The one loop that runs a model over rows, for the commands, the pipeline and the Trainer."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device

from mvfa.files import staged_file
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import AffectProcessor, Example
from mvfa.prediction.predictions import Predictions
from mvfa.prediction.transitions import apply_prior
from mvfa.processes import ALONE, Processes
from mvfa.progress import ProgressBar
from mvfa.sequences import batches

# Values by name, each with one entry for each row.
Arrays = dict[str, np.ndarray]

BATCH_SIZE = 128
# These keys of a batch's results cannot be the name of a model's own value, since no modality's name has a dot.
_UNFAMILIAR, _LOSS = ".unfamiliar.", ".loss"


def predict(
    model: AffectModel, processor: AffectProcessor, data: Any, batch_size: int = BATCH_SIZE, labels: bool = False
) -> Predictions:
    """Predict a `Dataset`, a `DataFrame`, or a list of dicts or texts. `mvfa.predict` describes the arguments."""
    return predict_examples(model, processor, processor.encode(data, labels=labels), batch_size)


def predict_examples(
    model: AffectModel,
    processor: AffectProcessor,
    examples: Sequence[Example],
    batch_size: int = BATCH_SIZE,
    resume_folder: Path | None = None,
    processes: Processes = ALONE,
    with_loss: bool = False,
    title: str | None = "Predicting",
) -> Predictions:
    """Run the model in evaluation mode over encoded rows.

    Args:
        resume_folder, processes, title: As for `map_batches`.
        with_loss: Whether to compute the loss too. Every row must then have a label.
    """
    model.eval()

    def predict_batch(batch: Sequence[Example]) -> Arrays:
        return _predict_batch(model, processor.collate(batch), with_loss)

    arrays = map_batches(predict_batch, examples, batch_size, title, resume_folder, processes)
    unfamiliar = {name: arrays.pop(_UNFAMILIAR + name) for name in model.config.streams}
    loss = float(arrays.pop(_LOSS).mean(dtype=float)) if with_loss else None
    predict_more = partial(predict_examples, model, processor, batch_size=batch_size, processes=processes, title=None)
    return apply_prior(Predictions(model.config, examples, arrays, unfamiliar, loss), predict_more)


@torch.no_grad()
def map_batches(
    compute: Callable[[Sequence[Example]], Arrays],
    examples: Sequence[Example],
    batch_size: int,
    title: str | None,
    resume_folder: Path | None = None,
    processes: Processes = ALONE,
) -> Arrays:
    """Call `compute` on the batches that are cheapest to run, and join its arrays in the order of `examples`.

    Args:
        title: That of the progress bar, or `None` for no bar.
        resume_folder: Keeps each finished batch, so that the same call continues after an interruption.
        processes: They share out whole batches, so each gets the result that one process would.
    """
    if not examples:
        raise ValueError("There are no rows to predict.")
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    order = np.argsort([example.batch_group for example in examples], kind="stable")
    own_batches = processes.share(list(enumerate(batches(order.tolist(), batch_size))))
    results = []
    with row_progress(title, sum(len(rows) for _, rows in own_batches), processes) as progress:
        for number, rows in own_batches:
            file = resume_folder / f"{number}.npz" if resume_folder else None
            if file and file.exists():
                with np.load(file) as stored:
                    results.append(dict(stored))
            else:
                results.append(compute([examples[row] for row in rows]))
                if file:
                    with staged_file(file) as scratch:
                        np.savez(scratch, allow_pickle=False, **results[-1])
            progress.update(len(rows))

    results, input_order = processes.gather(results), order.argsort()
    return {name: np.concatenate([each[name] for each in results])[input_order] for name in results[0]}


def row_progress(title: str | None, rows: int, processes: Processes) -> ProgressBar:
    """Return a progress bar that appears only on a terminal, and only once the work has lasted a while."""
    is_wanted = title is not None and processes.is_main
    return ProgressBar(desc=title, total=rows, unit="row", delay=2, leave=False, disable=None if is_wanted else True)


def _predict_batch(model: AffectModel, batch: dict[str, Any], with_loss: bool) -> Arrays:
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
