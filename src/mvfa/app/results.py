"""Predictions as the app shows them."""

import os
import shlex
from html import escape
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader

from mvfa.app.corrections import label_fields, row_key, rows_to_label
from mvfa.app.downloads import Downloads
from mvfa.app.uploads import Upload
from mvfa.data.held_media import HeldFile
from mvfa.prediction.predictions import NO_PREDICTION, Predictions
from mvfa.starter import STARTER
from mvfa.tasks.tables import prediction_of
from mvfa.timeline.legend import class_kinds, scales_of
from mvfa.timeline.sections import shown_turns

MAX_CLASSES = 10
_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
_TEMPLATES.filters |= {"prediction": prediction_of, "quoted": shlex.quote}


class Result(NamedTuple):
    """What a job leaves for its visitor.

    Attributes:
        sentence: Says what was predicted, also to a screen reader.
        downloads: A single utterance has none.
    """

    sentence: str
    html: str
    downloads: Downloads | None = None


def render(macro: str, *arguments: Any, **keywords: Any) -> str:
    """Return the HTML that a macro of the template makes of these arguments."""
    return str(getattr(_TEMPLATES.get_template("results.html.jinja").module, macro)(*arguments, **keywords))


def address(path: str | os.PathLike[str]) -> str:
    """Return the URL, relative to the app's, at which Gradio serves a file in its folder of uploads."""
    return f"gradio_api/file={quote(Path(path).as_posix())}"


def show_utterance(upload: Upload, predictions: Predictions) -> Result:
    """Return one utterance in detail, or raise a `ValueError` that says why it has no prediction."""
    _, [turn] = shown_turns(predictions, upload.rows, None)
    name = upload.source.name if upload.source else ""
    if not predictions.valid[0]:
        causes = [note for note in (*turn.warnings, *turn.notes) if note != NO_PREDICTION]
        raise ValueError(f"{name or 'The utterance'} gave no prediction: {'; '.join(causes)}.")
    task = predictions.task
    entries = task.entries(turn.results)
    kinds = class_kinds(sorted(entry["label"] for entry in entries))
    shown = entries if task.scales else entries[: max(MAX_CLASSES, len(turn.marks))]
    html = render("utterance", turn, shown, kinds, scales_of(task.scales), task, predictions.config.calibration)
    # Several answers with their details would be too much for a headline.
    detail = turn.marks[0].detail if len(turn.marks) == 1 else ""
    answer = ", ".join(filter(None, [*(mark.caption for mark in turn.marks), detail, *turn.warnings]))
    return Result(f"{name or task.noun}: {answer}.", html)


def show_rows(upload: Upload, predictions: Predictions, is_starter: bool) -> Result:
    """Return the timeline of a recording, of clips or of a table, with its downloads and the rows to correct."""
    downloads = Downloads.of(upload, predictions)
    source, count, task = downloads.source, len(upload.rows), predictions.task
    html = render(
        "rows",
        page=framed_page(downloads),
        name=source.name,
        lines=upload.usage.lines(),
        shown=downloads.shown if downloads.shown < count else None,
        statuses=predictions.status_counts(),
        files=downloads.names,
    )
    html += render(
        "corrections",
        queue=_queue(upload, predictions, downloads.shown),
        # Labels of one kind are of no use to a model of another.
        digest=f"{upload.digest}-{task.name}",
        task=task,
        scales=dict(zip(label_fields(predictions), scales_of(task.scales).values(), strict=False)),
        speakers=sorted({row.speaker for row in upload.rows} - {""}),
        table=downloads.labels_name,
        model=STARTER if is_starter else "THIS_MODEL",
    )
    noun = "rows" if upload.is_table or source.is_dir() else "turns"
    sentence = (
        f"{source.name}: predicted {predictions.valid.sum():,} of {count:,} {noun}, "
        f"and flagged {downloads.table()['review'].sum():,} for review."
    )
    return Result(sentence, html, downloads)


def framed_page(downloads: Downloads) -> str:
    """Return the timeline for a frame of the app. It looks for the media beside itself, so it is told where that is."""
    return downloads.page().replace("<head>", f'<head><base href="{escape(address(downloads.source.parent))}/">', 1)


def _queue(upload: Upload, predictions: Predictions, shown: int) -> list[dict[str, Any]]:
    """Return what the page's script needs to show and play each of the rows to check."""
    positions = rows_to_label(predictions, shown)
    turns = shown_turns(predictions.take(positions), upload.rows, None)[1] if positions else []
    return [
        {
            "key": row_key(position, turn.row),
            "position": position,
            "id": turn.row.id,
            "speaker": turn.row.speaker,
            "text": turn.text,
            "answer": ", ".join(f"{mark.caption} ({mark.detail})".removesuffix(" ()") for mark in turn.marks),
            "warnings": "; ".join(turn.warnings),
            "address": address(turn.file) if turn.file and not isinstance(turn.file, HeldFile) else "",
            "start": turn.start,
            "end": turn.row.end,
        }
        for position, turn in zip(positions, turns, strict=True)
    ]
