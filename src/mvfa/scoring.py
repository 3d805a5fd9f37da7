"""What `mvfa evaluate` does: score a saved model on the labelled rows that are fair to score it on."""

import os
from dataclasses import dataclass
from itertools import compress
from typing import Any

from mvfa.files import write_json
from mvfa.inference import Predictor, check_prediction_options
from mvfa.prediction.loop import BATCH_SIZE
from mvfa.prediction.robustness import robustness_table
from mvfa.prediction.summary import summarize
from mvfa.reading import MIN_COVERAGE, check_coverage
from mvfa.run_files.selection import score_unseen, select_rows


@dataclass(frozen=True)
class Evaluation:
    """The outcome of `evaluate`.

    Attributes:
        results: What its JSON file holds: the metrics, the `protocol`, the count of `statuses`, and any `robustness`.
        summary: The same as lines for a person to read.
    """

    results: dict[str, Any]
    summary: str


def evaluate(
    predictor: Predictor,
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    robustness: bool = False,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    min_coverage: float | None = None,
    batch_size: int = BATCH_SIZE,
    **reading: Any,
) -> Evaluation:
    """Score a model on a table.

    Args:
        split: The rows to score. By default they are those that `select_rows` chooses.
        robustness: Whether to score with modalities missing or noisy too.
        output: A JSON file for the results.
        overwrite: Whether that may replace a file that is neither an input nor an earlier output.
        min_coverage: The share of the rows that must have each modality. By default the same as in training.
        reading: As for `Predictor.open`.
    """
    check_prediction_options(None, batch_size)
    processes = predictor.processes
    if min_coverage is None:
        min_coverage = predictor.record.min_coverage if predictor.record else MIN_COVERAGE
    opened = predictor.open(data, labels=True, **reading)
    outputs = predictor.outputs(opened, overwrite)
    if output is not None:
        processes.from_main(lambda: outputs.check(output))
    selection = select_rows(opened.rows, split, predictor.name, predictor.processor.config, opened.name)
    if all(row.label is None for row in selection.rows):
        raise ValueError(
            f"{data} has no label in the rows to score ({selection.title.lower()}). "
            "Fill a 'label' column, or name yours: --columns label=NAME."
        )
    # The rows without a label are encoded too, since they give context to the others.
    is_labelled = [row.label is not None for row in selection.rows]
    examples = list(compress(predictor.encode(opened, selection.rows), is_labelled))
    rows = [example.row for example in examples]
    check_coverage(rows, opened.options.modalities or (), min_coverage, f"rows to score in {data}")
    seen = None if selection.seen is None else list(compress(selection.seen, is_labelled))

    if robustness:
        predictor.model.prepare(examples, processes=processes)
    predictions = predictor.predict(examples, batch_size)
    unseen, warning = ({}, None) if seen is None else score_unseen(predictions, seen)
    protocol = f"{selection.protocol} {warning}" if warning else selection.protocol
    results = {**predictions.metrics(), **unseen, "protocol": protocol, "statuses": predictions.status_counts()}
    lines = [summarize(predictions, selection.title), f"Protocol: {protocol}"]
    if robustness:
        table = robustness_table(
            predictor.model, predictor.processor, examples, batch_size=batch_size, processes=processes
        )
        results["robustness"] = table.to_dict("records")
        lines.append(table.to_string(index=False, float_format="{:.4f}".format))

    def write() -> None:
        with outputs.writing(output or "") as scratch:
            write_json(results, scratch)

    if output is not None:
        processes.from_main(write)
    return Evaluation(results, "\n".join(lines))
