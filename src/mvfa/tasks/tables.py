"""The two families of columns in a prediction table, `prediction` and `label`.

A family is the column of that name, or one column for each of several names, such as `prediction.valence`.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd


def family(columns: Iterable[Any], name: str) -> list[str]:
    """Return the columns of a table, or the keys of a row, that are `name` or start with `name.`."""
    return [column for column in columns if column.partition(".")[0] == name]


def has_label(table: pd.DataFrame) -> pd.Series:
    """Return for each row whether it has a label, or any part of one."""
    return table[family(table, "label")].notna().any(axis="columns")


def has_prediction(table: pd.DataFrame) -> pd.Series:
    """Return for each row whether it has a prediction."""
    return table[family(table, "prediction")].notna().any(axis="columns")


def predictions_and_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return only the two families, which is all that `Task.main_score` reads."""
    return table[[*family(table, "prediction"), *family(table, "label")]]


def prediction_of(row: Mapping[Any, Any]) -> Any:
    """Return a row's prediction: its one cell, a dict of its cells by name, or `None` if it has none."""
    cells = {column.removeprefix("prediction."): row[column] for column in family(row, "prediction")}
    if all(pd.isna(cell) for cell in cells.values()):
        return None
    return row.get("prediction", cells)
