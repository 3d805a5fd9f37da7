"""A table's cells as texts, numbers and labels, however they were typed."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "–", "—"})
_NUMBERS = {
    mark: re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}
_SPACES = " \xa0\u3000"
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def as_text(cell: Any) -> str:
    """Return a cell as it was typed, less the spaces around it. The float 3.0 was typed as 3."""
    if is_empty(cell):
        return ""
    if isinstance(cell, str):
        return cell.strip(_SPACES)
    return str(cell).removesuffix(".0")


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-").strip()


def _parse(cell: Any, mark: str) -> float:
    if not isinstance(cell, str):
        return math.nan if cell is None else float(cell)
    text = _tidy(cell).lower()
    if text in BLANKS:
        return math.nan
    if text.lstrip("+-") in ("inf", "infinity"):
        return float(text)
    if not _NUMBERS[mark].fullmatch(text):
        raise ValueError(text)
    return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))


def _strings(cells: Sequence[Any]) -> list[str]:
    return [] if isinstance(cells, np.ndarray) else [cell for cell in cells if isinstance(cell, str)]


@dataclass
class Cells:
    """Columns of raw cells, with the origin of each row for messages."""

    columns: dict[str, Any]
    origins: Sequence[str]
    decimal: str = "."

    def __getitem__(self, name: str) -> Sequence[Any]:
        return self.columns[name] if name in self.columns else [None] * len(self.origins)

    def place(self, row: int, name: str) -> str:
        return f"{self.origins[row]}, column {name!r}"

    def texts(self, name: str) -> list[str]:
        if name not in self.columns:
            return [""] * len(self.origins)
        if set(map(type, self[name])) == {str}:
            return ["" if cell.isspace() else cell.strip(_SPACES) for cell in self[name]]
        for row, cell in enumerate(self[name]):
            if isinstance(cell, (list, dict, bytes, np.ndarray)):
                raise ValueError(f"{self.place(row, name)}: expected a text, not a {type(cell).__name__}.")
        return list(map(as_text, self[name]))

    def settle_decimal(self, names: Iterable[str], given: str | None) -> None:
        """Take the given decimal mark, or the one that the named columns show. Refuse numbers that fit both."""
        self.decimal = given or "."
        names = [name for name in names if name in self.columns]
        if given or not any("," in "".join(_strings(self[name])) for name in names):
            return
        shown: dict[str, str] = {}
        for name in names:
            for row, cell in enumerate(self[name]):
                if isinstance(cell, str):
                    marks = "".join(mark for mark, number in _NUMBERS.items() if number.fullmatch(_tidy(cell)))
                    if marks not in shown and (len(marks) == 1 or (marks and "," in cell)):
                        shown[marks] = f"{self.place(row, name)}: {cell!r}"
        if "." in shown and "," in shown:
            raise ValueError(f"{shown[',']} has a decimal comma, but {shown['.']} has a point. Use one of the two.")
        if set(shown) == {".,"}:
            raise ValueError(f"{shown['.,']} may have a decimal comma or thousands. Pass --decimal , or --decimal .")
        self.decimal = "," if "," in shown else "."

    def numbers(self, name: str, clock: bool = False) -> np.ndarray:
        """Return a column as float64, with NaN for its empty cells. With `clock`, 1:02.5 is 62.5 seconds."""
        cells = self[name]
        if isinstance(cells, np.ndarray):
            return cells.astype(np.float64)
        if self.decimal == ".":
            try:  # Clean columns convert in one call; the loop below reads the rest and names the faults.
                array = pa.array(cells)
                if pa.types.is_string(array.type):
                    array = pc.if_else(pc.equal(array, ""), None, array)
                return array.cast(pa.float64()).to_numpy(zero_copy_only=False)
            except (pa.ArrowException, OverflowError):
                pass
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            time = _CLOCK.fullmatch(str(cell).strip()) if clock else None
            try:
                if time:
                    values[row] = int(time[1] or 0) * 3600 + int(time[2]) * 60 + float(time[3].replace(",", "."))
                else:
                    values[row] = _parse(cell, self.decimal)
            except (ValueError, TypeError, OverflowError):
                raise ValueError(f"{self.place(row, name)}: {str(cell)[:60]!r} is not a number.") from None
        return values

    def labels(self) -> list[Any]:
        """Return scores if all labels are numbers and some are not whole, and otherwise class names.

        Spellings of one class that differ in letter case or spaces take the commonest of them.
        """
        typed = [" ".join(text.split()) for text in self.texts("label")]
        counts = Counter(typed)
        values: dict[str, float] = {}
        for cell, text in zip(self["label"], typed, strict=True):
            mark = self.decimal if isinstance(cell, str) else "."
            if text not in values and _NUMBERS[mark].fullmatch(_tidy(text)) and math.isfinite(_parse(text, mark)):
                values[text] = _parse(text, mark)
        words = [text for text in counts if text not in values and text.lower() not in BLANKS]
        fractional = any(not value.is_integer() for value in values.values())
        if fractional and not words:
            return [values.get(text) for text in typed]
        if fractional and sum(counts[text] for text in words) < sum(counts[text] for text in values):
            place = self.place(typed.index(words[0]), "label")
            raise ValueError(f"{place}: {words[0]!r} is not a score, as the other labels are. Correct or empty it.")
        commonest: dict[str | float, str] = {}
        names = {
            text: commonest.setdefault(values.get(text, text.casefold()), text)
            for text, _ in counts.most_common()
            if text and (text in values or words or not values)  # Among numbers, "NA" is no class.
        }
        return [names.get(text) for text in typed]
