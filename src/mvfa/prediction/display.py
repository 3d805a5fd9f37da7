"""Predictions as lines for a terminal: one for each row, with its text, and below it whatever needs saying."""

import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mvfa.prediction.predictions import Predictions
from mvfa.tasks import Task
from mvfa.tasks.tables import prediction_of

_GAP = "  "
_MOST_CHARACTERS = 300
_NARROWEST_TEXT = 30
# These could move the cursor, or reorder what follows them.
_UNSAFE = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def show_predictions(predictions: Predictions, review: float | None = None, width: int | None = None) -> str:
    """Return the predictions as aligned columns, without those that say nothing, such as ids that only count.

    Args:
        review: Also flag the least trusted rows, until this share of all rows is flagged.
        width: That of the screen, to which the texts are wrapped. Without it, each text stays on its row's line.
    """
    table = predictions.table(review, input_columns=False)
    columns = _row_columns(predictions) | _result_columns(table, predictions.task)
    padded = [_padded([name, *map(printable, cells)]) for name, cells in columns.items() if any(cells)]
    header, *starts = (_GAP.join(cells) + _GAP for cells in zip(*padded, strict=True))
    texts = [_shortened(example.row.text) for example in predictions.examples]

    # Where too little room is left beside the columns, a text goes on at the screen's left.
    has_room = width is None or width - len(header) >= _NARROWEST_TEXT
    indent = " " * (len(header) if has_room else 4)
    lines = [header + ("text" if any(texts) and has_room else "")]
    for start, text, remarks in zip(starts, texts, _remarks(predictions), strict=True):
        below = [line for part in filter(None, [text, *remarks]) for line in _wrapped(part, width, len(indent))]
        lines.append(start + (below.pop(0) if has_room and below else ""))
        lines += [indent + line for line in below]
    return "\n".join(line.rstrip() for line in lines)


def printable(text: str) -> str:
    """Return a user's text on one line, with nothing in it that a terminal would take for a command."""
    line = " ".join(text.split())
    if line.isprintable():
        return line
    return "".join("\ufffd" if each in _UNSAFE or unicodedata.category(each) in ("Cc", "Cs") else each for each in line)


def _row_columns(predictions: Predictions) -> dict[str, list[str]]:
    """Return the columns that say which row a line is about."""
    rows = [example.row for example in predictions.examples]
    columns = {}
    is_timed = all(row.start is not None and row.end is not None for row in rows)
    is_one_recording = is_timed and len({row.dialogue for row in rows}) == 1
    if not is_one_recording and any(row.id != str(number) for number, row in enumerate(rows, 1)):
        columns["id"] = [row.id for row in rows]
    if is_one_recording or any(row.start for row in rows):
        columns["start"] = [_clock(row.start) for row in rows]
        columns["end"] = [_clock(row.end) for row in rows]
    return columns | {"speaker": [row.speaker for row in rows]}


def _result_columns(table: pd.DataFrame, task: Task) -> dict[str, list[str]]:
    if "prediction" in table:
        columns = {"prediction": ["-" if pd.isna(each) else task.caption(each) for each in table["prediction"]]}
    else:
        rows = table.to_dict("records")
        columns = {printable(name): [_score_with_interval(row, name) for row in rows] for name in task.scales}
    if "confidence" in table:
        columns["confidence"] = ["" if pd.isna(each) else f"{each:.0%}" for each in table["confidence"]]
    for name in table.filter(["low", "high"]):
        columns[name] = ["" if pd.isna(each) else task.caption(each) for each in table[name]]
    return columns | {"review": ["check" if each else "" for each in table["review"]]}


def _score_with_interval(row: Mapping[Any, Any], name: str) -> str:
    score, low, high = (row.get(f"{part}.{name}") for part in ("prediction", "low", "high"))
    if pd.isna(score):
        return "-"
    return f"{score:.2f}" if low is None else f"{score:.2f} ({low:.2f} to {high:.2f})"


def _remarks(predictions: Predictions) -> Iterator[list[str]]:
    """Yield for each row its warnings, the notes that most rows do not have, and any explanation."""
    counts, explanation = Counter(note for own in predictions.notes for note in own), predictions.explanation
    for row, (notes, warnings) in enumerate(zip(predictions.notes, predictions.warnings, strict=True)):
        shown = [note for note in notes if note in warnings or 2 * counts[note] <= len(predictions.notes)]
        remarks = [f"[{'; '.join(shown)}]"] if shown else []
        if explanation is not None:
            remarks += _reasons(explanation.of_row(row), predictions.task)
        yield list(map(printable, remarks))


def _reasons(explanation: Mapping[str, Any], task: Task) -> Iterator[str]:
    opinions = []
    for name, opinion in explanation["modalities"].items():
        confidence = f" {opinion['confidence']:.0%}" if "confidence" in opinion else ""
        opinions.append(f"{name}: {task.caption(prediction_of(opinion))}{confidence}")
    if len(opinions) > 1:
        yield f"[alone, {'; '.join(opinions)}]"
    if explanation["words"]:
        effects = [f"{each['word']} {each['effect']:+.2f}" for each in explanation["words"]]
        yield f"[words: {', '.join(effects)}]"


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, tenths = divmod(round(seconds * 10), 600)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{start}:{tenths / 10:04.1f}"


def _shortened(text: str) -> str:
    return printable(text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "...")


def _wrapped(text: str, width: int | None, indent: int) -> list[str]:
    return [text] if width is None else textwrap.wrap(text, max(width - indent, _NARROWEST_TEXT))


def _padded(cells: list[str]) -> list[str]:
    """Fill the cells of a column to one width. A Chinese character takes the room of two letters."""
    widths = [len(cell) + sum(unicodedata.east_asian_width(each) in "WF" for each in cell) for cell in cells]
    widest = max(widths)
    return [cell + " " * (widest - own) for cell, own in zip(cells, widths, strict=True)]
