"""What `mvfa evaluate` does: score a saved model on the labelled rows that are fair to score it on."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from mvfa.data.usage import list_names
from mvfa.files import write_json
from mvfa.inference import Predictor, check_prediction_options
from mvfa.prediction.loop import BATCH_SIZE
from mvfa.prediction.predictions import Predictions
from mvfa.prediction.robustness import robustness_table
from mvfa.prediction.summary import summarize
from mvfa.reading import MIN_COVERAGE, check_coverage, modalities_of
from mvfa.run_files.selection import score_unseen, select_rows
from mvfa.tasks.label_names import match_labels
from mvfa.utterance import LabelValues, Utterance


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
    data: Any,
    *,
    split: str | None = None,
    robustness: bool = False,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    min_coverage: float | None = None,
    batch_size: int = BATCH_SIZE,
    **reading: Any,
) -> Evaluation:
    """Score a model on labelled rows.

    A class that has another name in the model, as `happy` is `joy`, counts as that one. For the starter, rows of a
    class that it lacks are left out and counted. For any other model they are an error.

    Args:
        data: As for `Predictor`.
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
            f"{opened.name} has no label in the rows to score ({selection.title.lower()}). "
            "Fill a 'label' column, or name yours: --columns label=NAME."
        )
    classes = _match_classes(selection.rows, predictor, opened.name)
    chosen = [classes.renamed(row) for row in selection.rows]
    # The rows without a label are encoded too, since they give context to the others.
    is_labelled = [row.label is not None for row in chosen]
    examples = list(compress(predictor.encode(opened, chosen), is_labelled))
    needed = [name for name in opened.options.modalities or () if not predictor.is_starter or _gives(chosen, name)]
    check_coverage([example.row for example in examples], needed, min_coverage, f"rows to score in {opened.name}")
    seen = None if selection.seen is None else list(compress(selection.seen, is_labelled))

    if robustness:
        predictor.model.prepare(examples, processes=processes)
    predictions = predictor.predict(examples, batch_size)
    unseen, warning = ({}, None) if seen is None else score_unseen(predictions, seen)
    results: dict[str, Any] = predictions.metrics() | unseen
    sentences = [selection.protocol, warning, *classes.sentences()]
    if classes.left_out:
        results["left_out_classes"] = classes.left_out
    if predictor.is_starter and (score := _score_among_given_classes(predictions)) is not None:
        metric = predictions.task.main_metric
        results[f"given_classes_{metric}"] = score
        sentences.append(f"If it may answer only with the classes of these rows, {metric} is {score:.4f}.")
    if center_by := predictions.config.center_by:
        results["center_by"] = center_by
        sentences.append(f"Each {center_by}'s own baseline, from these rows without their labels, was subtracted.")
    protocol = " ".join(filter(None, sentences))
    results |= {"protocol": protocol, "statuses": predictions.status_counts()}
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


@dataclass(frozen=True)
class _ClassMatch:
    """How the classes of the rows to score stand to the model's.

    Attributes:
        names: The model's name for each class that the rows call by another word.
        left_out: The number of rows of each class that the model lacks.
    """

    names: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)

    def renamed(self, row: Utterance) -> Utterance:
        """Return the row with the model's name for its class, or without a label if the model lacks that class."""
        if isinstance(row.label, LabelValues):
            if self.left_out.keys() & row.label.leading():
                return replace(row, label=None)
            values = {self.names.get(name, name): each for name, each in row.label.items() if name not in self.left_out}
            return replace(row, label=LabelValues(values))
        name = str(row.label)
        return replace(row, label=self.names.get(name)) if name in self.names or name in self.left_out else row

    def sentences(self) -> Iterator[str]:
        if self.names:
            yield f"Classes were matched by name: {', '.join(f'{own} as {its}' for own, its in self.names.items())}."
        if self.left_out:
            counts = ", ".join(f"{name} ({count:,})" for name, count in self.left_out.items())
            yield f"Rows of classes that the model lacks are left out: {counts}."


def _match_classes(rows: Sequence[Utterance], predictor: Predictor, data: str) -> _ClassMatch:
    known = predictor.processor.config.labels
    if not known:
        return _ClassMatch()
    counts: Counter[str] = Counter()
    for label in (row.label for row in rows if row.label is not None):
        if isinstance(label, LabelValues):
            # A class that leads no row is counted as 0, so that its name is matched too.
            counts.update(dict.fromkeys(label, 0) | dict.fromkeys(label.leading(), 1))
        else:
            counts[str(label)] += 1
    matches = match_labels(counts, known)
    names = {own: its for own, its in matches.items() if own.casefold() != its.casefold()}
    lacking = {name: count for name, count in counts.most_common() if name not in matches}
    if not (lacking and predictor.is_starter):
        return _ClassMatch(names)
    # Of positive, negative and neutral, scoring only the neutral rows would mislead.
    if len(set(matches.values())) < 2:
        raise ValueError(
            f"The starter knows {', '.join(known)}, and {data} has {list_names(lacking)}. To teach it those labels, "
            "use mvfa train --model starter. To score a model of your own, give --model."
        )
    return _ClassMatch(names, lacking)


def _gives(rows: Sequence[Utterance], modality: str) -> bool:
    """Whether any row was meant to have a modality. Any clip is meant to have sound."""
    return any(modality in modalities_of(row) or (modality == "audio" and row.media) for row in rows)


def _score_among_given_classes(predictions: Predictions) -> float | None:
    """Return the main metric for the likeliest of the classes that the rows have, or `None` if that changes nothing."""
    table = predictions.table(input_columns=False)
    given = table["label"].unique()
    is_other = table["prediction"].notna() & ~table["prediction"].isin(given)
    if len(given) < 2 or not is_other.any():
        return None
    likeliest = table.loc[is_other, [f"p_{label}" for label in given]].to_numpy().argmax(1)
    table.loc[is_other, "prediction"] = given[likeliest]
    return predictions.task.main_score(table)
