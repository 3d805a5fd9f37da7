"""The label column: which cells are classes or scores, which are missing, and which are unclear."""

import math
import re
import unicodedata
from bisect import insort
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from mvfa.data.options import ReadOptions, fold
from mvfa.data.raw_table import MISSING_MARKS, RawTable, as_text, is_missing
from mvfa.data.typed_numbers import is_number, parse_number
from mvfa.data.usage import list_names

# Beside its opposite, a mark for a missing value is a class: a polarity, or negative affect.
_OPPOSITES = {"-": "+", "--": "++", "---": "+++", "na": "pa"}
SEPARATORS = re.compile(r"[;|,:/+&；，、]| and | or |' '")
_LIST_MARKS = re.compile(r"[;|；]|^\[.*(,|' ').*\]$")
# Surveys and programs write these numbers for "no answer".
_MISSING_CODES = {9, 55, 66, 77, 88, 97, 98, 99, 100, 255, 777, 888, 997, 998, 999, 9999, 99999}
# A number is a stray if it lies this many times the others' range away from them. For a code, once is enough.
_FAR = 3
_ROWS_TO_JUDGE_RANGE = 20
_STRAY_SHARE = 0.1
_JOINED_REASON = "looks like several labels or a tie. If several apply to a row, pass --task labels"
FAR_REASON = "lies far from the other labels, like a code for a missing answer or a total"
UNCLEAR_ADVICE = (
    "Correct them, or pass --unclear_labels drop to read them as missing, or --unclear_labels keep to take them as "
    "they stand."
)


class SeveralLabelsError(ValueError):
    """A cell holds several labels, and `ReadOptions.several_labels` is not set."""


def read_labels(table: RawTable, options: ReadOptions) -> list[Any]:
    """Return each row's label, or `None` where it is missing.

    The labels are scores (floats) if all are numbers and some are not whole, and otherwise class names. Spellings of
    one class that differ in letter case, spaces, Unicode form or a final full stop take the commonest of them.

    Raises:
        ValueError: Some labels are unclear, and `options.unclear_labels` does not say what to do with them.
    """
    typed = [" ".join(text.split()) for text in label_texts(table)]
    counts = Counter(typed)
    del counts[""]
    numbers = _numbers(table, typed)
    _leave_out(_missing(counts, numbers), counts, table)
    if options.unclear_labels != "keep":
        for find, reason in _CHECKS:
            unclear = find(counts, {text: numbers[text] for text in counts if text in numbers})
            if unclear and options.unclear_labels is None:
                raise _refusal(table, typed, unclear, reason)
            _leave_out(unclear, counts, table)

    labels: dict[str, Any] = {}
    if all(text in numbers for text in counts) and not all(numbers[text].is_integer() for text in counts):
        labels = {text: numbers[text] for text in counts}
    else:
        commonest: dict[str | float, str] = {}
        for text, _ in counts.most_common():
            labels[text] = commonest.setdefault(numbers.get(text, _plain_spelling(text)), text)
    return [labels.get(text) for text in typed]


def _plain_spelling(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def label_texts(table: RawTable) -> list[str]:
    """Return the label cells as texts. A list of one label is that label."""
    cells = table["label"]
    if not any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, cells))):
        return table.texts("label")
    lists = [cell if isinstance(cell, list | tuple | np.ndarray) else [cell] for cell in cells]
    for row, labels in enumerate(lists):
        if len(labels) > 1:
            raise SeveralLabelsError(
                f"{table.place(row, 'label')}: the cell holds a list of labels. If several apply to a row, pass "
                "--task labels. Give raters' votes as a count for each class, in a dict or in 'label.<class>' columns."
            )
    return [as_text(labels[0]) if len(labels) else "" for labels in lists]


def mapped_labels(table: RawTable, options: ReadOptions) -> Sequence[Any]:
    """Return the label cells with each code replaced. Labels that the map lacks stay, but no code stays among names.

    Scores that were mapped already may equal some codes. So a stored map is used only if it has every number.
    """
    label_map = options.label_map or options.stored_label_map
    if not label_map:
        return table["label"]
    names = {_code(as_text(code)): as_text(name) for code, name in label_map.items()}
    typed = label_texts(table)
    codes = {text: _code(text) for text in dict.fromkeys(typed)}
    unnamed = [text for text, code in codes.items() if code not in names and is_number(text)]
    is_unused = names.keys().isdisjoint(codes.values())
    if not options.label_map:
        if is_unused or unnamed:
            return table["label"]
        table.usage.notes.append("The labels were mapped as in training, by its --label_map.")
    elif is_unused:
        raise ValueError(f"--label_map names none of the labels, which are {list_names(codes)}.")
    elif unnamed and not all(is_number(name) for name in names.values() if name):
        raise ValueError(
            f"{table.place(typed.index(unnamed[0]), 'label')}: --label_map has no name for {list_names(unnamed)}. "
            f"Name each code, or give {unnamed[0]}= to read it as missing."
        )
    return [names.get(codes[text], text) for text in typed]


def _code(text: str) -> str | float:
    """A spreadsheet makes 1 of the code 01, so the two are one code."""
    with suppress(ValueError):
        if not is_missing(text):
            return parse_number(text, ".")
    return fold(text)


def are_code_lists(table: RawTable) -> bool:
    """Whether labels such as `1,3` could as well be lists of class numbers as scores with a decimal comma."""
    texts = set(label_texts(table)) - {""}
    if any(re.match(r"[-−]\d", text) for text in texts):
        return False
    singles = [int(text) for text in texts if text.isdecimal() and len(text) < 10]
    lists = [text.split(",") for text in texts if re.fullmatch(r"\d{1,9}(,\d{1,9})+", text)]
    if not singles or not lists or all(codes[1:] == ["5"] for codes in lists):
        return False
    for codes in lists:
        is_padded = any(code != str(int(code)) for code in codes)
        if is_padded or len(set(codes)) < len(codes) or max(map(int, codes)) > max(singles) + 1:
            return False
    return True


def _numbers(table: RawTable, typed: list[str]) -> dict[str, float]:
    """Return the value of each label that is a finite number."""
    marks = {
        text: table.decimal if isinstance(cell, str) else "." for cell, text in zip(table["label"], typed, strict=True)
    }
    numbers = {}
    for text, mark in marks.items():
        with suppress(ValueError):
            numbers[text] = parse_number(text, mark)
    return {text: number for text, number in numbers.items() if math.isfinite(number)}


def _missing(counts: Counter[str], numbers: Mapping[str, float]) -> list[str]:
    present = {text.lower() for text in counts}
    marks = [text for text in counts if text.lower() in MISSING_MARKS or not text.strip("-")]
    marks = [text for text in marks if _OPPOSITES.get(text.lower()) not in present]
    only_numbers = bool(numbers) and len(marks) + len(numbers) == len(counts)
    # Among words, "none" is the usual name of the class without an emotion.
    return [text for text in marks if only_numbers or text.lower() != "none"]


def _leave_out(texts: list[str], counts: Counter[str], table: RawTable) -> None:
    if texts:
        rows = sum(counts.pop(text) for text in texts)
        table.usage.notes.append(f"Labels read as missing ({rows:,}): {list_names(texts)}.")


def joined_labels(counts: Counter[str], numbers: Mapping[str, float]) -> list[str]:
    """Find lists and ties. A name such as `happy/excited` is one class if no part of it is a label too.

    So is a common name with some part that is no label, such as `Neutral, calm` beside `Neutral`.
    """
    alone = {text.casefold() for text in counts}
    few = _STRAY_SHARE * counts.total()
    found = []
    for text in counts:
        parts = [part.strip(" []()'\"") for part in SEPARATORS.split(text.casefold()) if part.strip()]
        if text in numbers or len(parts) < 2:
            continue
        known = alone.intersection(parts)
        if _LIST_MARKS.search(text) or known == set(parts) or (known and counts[text] < few):
            found.append(text)
    return found


def _words_among_numbers(counts: Counter[str], numbers: Mapping[str, float]) -> list[str]:
    words = [text for text in counts if text not in numbers]
    most = _STRAY_SHARE if all(number.is_integer() for number in numbers.values()) else 0.5
    return words if sum(counts[text] for text in words) < most * counts.total() else []


def _numbers_among_words(counts: Counter[str], numbers: Mapping[str, float]) -> list[str]:
    are_few = sum(counts[text] for text in numbers) < _STRAY_SHARE * counts.total()
    are_codes = len(numbers) < len(counts) and all(abs(number) in _MISSING_CODES for number in numbers.values())
    return list(numbers) if are_few or are_codes else []


def far_numbers(counts: Counter[Any], numbers: Mapping[Any, float]) -> list[Any]:
    """Find codes such as -99 outside the range of the other numbers, and a lone number far outside it."""
    can_judge = counts.total() >= _ROWS_TO_JUDGE_RANGE
    codes = {value for value in numbers.values() if abs(value) in _MISSING_CODES and (can_judge or abs(value) > 9)}
    others = sorted(set(numbers.values()) - codes)
    if len(others) < 2:
        return []
    far = set()
    for code in sorted(codes, key=abs):
        gap = max(others[0] - code, code - others[-1])
        widest_step = max(higher - lower for lower, higher in pairwise(others))
        # On a coarse scale such as 0, 50, 100, the gap is just another step.
        if gap >= others[-1] - others[0] and gap > _FAR * widest_step:
            far.add(code)
        else:
            # It is an ordinary value, and so may bring the next code within the range.
            insort(others, code)
    if can_judge and len(others) > 3:
        for end, nearest, opposite in ((others[-1], others[-2], others[0]), (others[0], others[1], others[-1])):
            rows = sum(counts[text] for text, value in numbers.items() if value == end)
            if abs(end - nearest) > _FAR * abs(nearest - opposite) and rows < _STRAY_SHARE * counts.total():
                far.add(end)
    return [text for text, value in numbers.items() if value in far]


_CHECKS = (
    (joined_labels, _JOINED_REASON),
    (_words_among_numbers, "is not a number, as the other labels are"),
    (_numbers_among_words, "is a number among names of classes"),
    (far_numbers, FAR_REASON),
)


def _refusal(table: RawTable, typed: list[str], unclear: list[str], reason: str) -> ValueError:
    wanted = set(unclear)
    rows = [row for row, text in enumerate(typed) if text in wanted]
    message = f"{table.place(rows[0], 'label')}: {typed[rows[0]][:60]!r} {reason}."
    if len(rows) > 1:
        message += f" {len(rows):,} rows have such labels: {list_names(unclear)}."
    if any(re.fullmatch(r"\d+,\d+", text) for text in unclear):
        return ValueError(f"{message} If they are scores with a decimal comma, pass --decimal ','. {UNCLEAR_ADVICE}")
    return (SeveralLabelsError if reason == _JOINED_REASON else ValueError)(f"{message} {UNCLEAR_ADVICE}")
