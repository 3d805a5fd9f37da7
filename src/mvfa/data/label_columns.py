"""Which of a table's columns hold its labels: `label`, the family `label.<name>`, or a column for each rater."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from mvfa.data.column_names import EMOTIONS, likely_column
from mvfa.data.label_families import read_family, unfold_label_dicts
from mvfa.data.label_lists import read_label_lists
from mvfa.data.labels import are_code_lists, mapped_labels, read_labels
from mvfa.data.options import ReadOptions
from mvfa.data.raters import combined_label, rater_columns
from mvfa.data.raw_table import RawTable, as_text, is_missing
from mvfa.data.tool_exports import tool_of
from mvfa.data.typed_numbers import decimal_mark, has_comma
from mvfa.data.usage import Usage, list_names


def read_label_columns(
    table: RawTable, options: ReadOptions, streams: Collection[str], numeric: Sequence[str]
) -> tuple[dict[str, list[Any]], list[str]]:
    """Read the labels, and settle the table's decimal mark.

    Args:
        streams: The streams that are read, whose columns are no labels.
        numeric: The other columns of numbers, which share that mark.

    Returns:
        Fields of `Utterance`, each with a value for each row, and the columns that they came from.
    """
    unfold_label_dicts(table)
    if not any(name.partition(".")[0] == "label" for name in table.columns):
        if raters := rater_columns(table, options):
            table.decimal = decimal_mark(table, numeric, options.decimal)
            return _read_raters(table, raters, options), raters
        _adopt_emotion_columns(table, options, streams)
    family = [name for name in table.columns if name.startswith("label.")]
    if family and _is_family_meant(table, family, options):
        table.decimal = decimal_mark(table, [*family, *numeric], options.decimal)
        return {"label": read_family(table, family, options)}, ["label", *family]
    if family:
        headers = [table.headers[name] for name in family]
        table.usage.notes.append(f"To read {list_names(headers)} as the labels, pass --columns 'label=label.*'.")
    return {"label": _read_column(table, options, numeric)}, ["label"]


def _read_column(table: RawTable, options: ReadOptions, numeric: Sequence[str]) -> list[Any]:
    if options.several_labels:
        table.decimal = decimal_mark(table, numeric, options.decimal)
        return read_label_lists(table, options)
    if "label" in table.columns:
        table.columns["label"] = mapped_labels(table, options)
    if has_comma(table, numeric) or not are_code_lists(table):
        numeric = ["label", *numeric]
    table.decimal = decimal_mark(table, numeric, options.decimal)
    return read_labels(table, options)


def _read_raters(table: RawTable, raters: Sequence[str], options: ReadOptions) -> dict[str, list[Any]]:
    """Read the raters' columns as one long column, so that they share their spellings and their checks."""
    answers = RawTable(
        columns={"label": [cell for name in raters for cell in table[name]]},
        origins=[*table.origins] * len(raters),
        headers={"label": " or ".join(table.headers[name] for name in raters)},
        usage=table.usage,
    )
    labels = _read_column(answers, options, [])
    ratings = [tuple(each for each in labels[row :: len(table)] if each is not None) for row in range(len(table))]
    return {"label": list(map(combined_label, ratings)), "ratings": ratings}


def _adopt_emotion_columns(table: RawTable, options: ReadOptions, streams: Collection[str]) -> None:
    """Make a label family of neighbouring columns that are named for emotions, unless the labels may be elsewhere."""
    names = list(table.columns)
    emotions = [name for name in names if name in EMOTIONS and name not in streams]
    if len(emotions) < 2 or "label" in options.renames or "label" in map(likely_column, names) or tool_of(table):
        return
    # A column between them may be an emotion that we do not know, and would be left out.
    if names.index(emotions[-1]) - names.index(emotions[0]) >= len(emotions):
        return
    for name in emotions:
        table.columns[f"label.{name}"] = table.columns.pop(name)
        table.headers[f"label.{name}"] = table.headers.pop(name)
    table.usage.notes.append(f"The labels are the columns {list_names(emotions)}.")


def _is_family_meant(table: RawTable, family: Sequence[str], options: ReadOptions) -> bool:
    """Whether `label` says no more than the family does: each of its cells is the name with the most votes.

    If so, a row with a `label` and no numbers is given one vote for it.
    """
    classes = {row: f"label.{as_text(cell).lower()}" for row, cell in enumerate(table["label"]) if not is_missing(cell)}
    if not classes:
        return True
    if not set(classes.values()) <= set(family):
        return False
    numbers = replace(table, decimal=decimal_mark(table, family, options.decimal), usage=Usage())
    votes = read_family(numbers, family, ReadOptions(unclear_labels="keep"))
    for row, name in classes.items():
        if (given := votes[row]) and given.get(name.partition(".")[2], 0) < max(given.values()):
            return False
    for name in set(classes.values()):
        cells = enumerate(table[name])
        table.columns[name] = [1 if classes.get(row) == name and not votes[row] else cell for row, cell in cells]
    return True
