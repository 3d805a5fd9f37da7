"""A visitor's rows and corrections as a table that `mvfa train` takes without options."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mvfa.app.corrections import Corrections, label_fields, row_key
from mvfa.app.uploads import Upload
from mvfa.data.column_names import with_our_names
from mvfa.data.input_cells import cell_columns
from mvfa.data.options import COLUMNS, fold
from mvfa.data.raw_table import RawTable, is_missing
from mvfa.data.typed_numbers import decimal_mark, has_comma, parse_number
from mvfa.prediction.predictions import Predictions
from mvfa.tasks.labels import NONE, SEPARATOR
from mvfa.tasks.tables import family

_TURN_FIELDS = ("id", "group", "dialogue", "start", "end", "channel", "speaker")


def training_table(upload: Upload, predictions: Predictions, corrections: Corrections) -> pd.DataFrame:
    """Return all rows in the table format, with the visitor's labels and speakers and none of the model's answers.

    Its paths lead to the files from the place of the uploaded table, recording or archive.
    """
    table = _own_cells(upload, bool(predictions.task.scales)) if upload.is_table else _turns(upload, predictions)
    columns = ["speaker", *label_fields(predictions)]
    # A table that gives its labels as `label.<class>` gets the new ones in that form.
    has_class_columns = any(f"label.{fold(name)}" in table for name in predictions.config.labels or ())
    if has_class_columns and ("label" not in table or all(map(is_missing, table["label"]))):
        columns.remove("label")
    for name in columns:
        table[name] = table[name].astype(object) if name in table else None
    for position, row in enumerate(upload.rows):
        for name, value in corrections.get(row_key(position, row), {}).items():
            if name == "label" and has_class_columns:
                _tick(table, position, str(value))
            if name in columns:
                table.loc[position, name] = str(value)
    return table


def _tick(table: pd.DataFrame, position: int, label: str) -> None:
    """Give a row 1 in the column of each class that `label` names, and 0 in those of the others."""
    for name in set(family(table, "label")) - {"label"}:
        table.loc[position, name] = 0
    for name in {fold(part) for part in label.split(SEPARATOR)} - {"", NONE}:
        table.loc[position, f"label.{name}"] = 1


def _turns(upload: Upload, predictions: Predictions) -> pd.DataFrame:
    assert upload.source is not None
    folder = upload.source if upload.source.is_dir() else upload.source.parent
    records = []
    for row, example in zip(upload.rows, predictions.examples, strict=True):
        record = {name: getattr(row, name) for name in _TURN_FIELDS}
        # A text in a table counts as readable, which a transcript in another language is not.
        record["text"] = example.row.text if predictions.config.reads(example.row.language) else ""
        records.append(record | {name: _relative(path, folder) for name, path in row.media.items()})
    table = pd.DataFrame(records).astype({"channel": "Int64"})
    return table.drop(columns=[name for name in ("group", "channel") if table[name].replace("", None).isna().all()])


def _own_cells(upload: Upload, has_scores: bool) -> pd.DataFrame:
    """Return a table's own columns, under our names, in seconds and with decimal points."""
    assert upload.options is not None
    cells = cell_columns(upload.rows)
    raw = RawTable(cells, [row.origin for row in upload.rows])
    # The labels were not read, so their columns are found anew.
    naming = replace(upload.options, columns=None, stored_columns=upload.options.renames)
    headers = with_our_names(raw, naming, upload.source).headers
    names = {headers[ours]: ours for ours in family(headers, "label")}
    features = {stream: own for row in upload.rows for stream, own in row.feature_names.items()}
    for ours, used in upload.usage.columns.items():
        if len(features.get(ours, ())) == len(used):
            names |= {header: f"{ours}.{name}" for header, name in zip(used, features[ours], strict=True)}
        elif len(used) == 1:
            names[used[0]] = ours
    # A column that was not read must not come to be read under its own name.
    ours_too = {*COLUMNS, *names.values()}
    names |= {header: f"input_{header}" for header in cells if header not in names and fold(header) in ours_too}
    numeric = [
        header
        for header, ours in names.items()
        if "." in ours or ours in ("start", "end") or (has_scores and ours == "label")
    ]
    cells |= _without_commas(raw, numeric, upload.options.decimal)
    table = pd.DataFrame(cells, dtype=object).rename(columns=names)
    for name in {"start", "end"}.intersection(table):
        table[name] = [getattr(row, name) for row in upload.rows]
    return table


def _without_commas(table: RawTable, headers: Sequence[str], given_mark: str | None) -> dict[str, list[Any]]:
    """Return those of these columns that have commas as numbers, since a table may have only one decimal mark."""
    mark = decimal_mark(table, headers, given_mark)

    def number(cell: Any) -> Any:
        with suppress(ValueError):
            return parse_number(cell, mark)
        return cell

    return {header: list(map(number, table[header])) for header in headers if has_comma(table, [header])}


def _relative(path: str, folder: Path) -> str:
    return Path(path).relative_to(folder).as_posix()
