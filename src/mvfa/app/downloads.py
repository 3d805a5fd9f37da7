"""The files that a result offers. Each is written when it is asked for, with the visitor's corrections."""

import codecs
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from mvfa.app.corrections import Corrections, with_speakers
from mvfa.app.training_table import training_table
from mvfa.app.uploads import Upload
from mvfa.data.writing import write_table
from mvfa.files import write_text
from mvfa.media.suffixes import SUBTITLE_SUFFIXES
from mvfa.prediction.predictions import Predictions
from mvfa.timeline import render_page, timeline_table
from mvfa.timeline.subtitles import write_captions

SHOWN_TABLE_ROWS = 500
_NO_FRAMES = np.empty((0, 0))


@dataclass(frozen=True)
class Downloads:
    """The predicted rows of a recording, of clips or of a table, which stay on the server as long as their job.

    Attributes:
        source: That of the upload.
    """

    source: Path
    upload: Upload
    predictions: Predictions

    @classmethod
    def of(cls, upload: Upload, predictions: Predictions) -> Self:
        """Keep everything but the rows' features, which would fill the server's memory."""
        assert upload.source is not None
        rows = [replace(row, streams={}) for row in upload.rows]
        examples = [
            replace(example, row=replace(example.row, streams={}), streams=dict.fromkeys(example.streams, _NO_FRAMES))
            for example in predictions.examples
        ]
        return cls(upload.source, replace(upload, rows=rows), replace(predictions, examples=examples))

    @property
    def shown(self) -> int:
        """How many rows the page has."""
        count = len(self.upload.rows)
        return min(count, SHOWN_TABLE_ROWS) if self.upload.is_table else count

    @property
    def names(self) -> list[str]:
        """The files of predictions. Only a single recording has subtitles."""
        suffixes = [".xlsx", ".csv"]
        if not self.upload.is_table:
            suffixes += [".html", ".srt", ".vtt"] if self.source.is_file() else [".html"]
        return [f"{self.source.stem}-predictions{suffix}" for suffix in suffixes]

    @property
    def labels_name(self) -> str:
        """The table to train on."""
        return f"{self.source.stem}-labels.csv"

    def corrected(self, corrections: Corrections) -> Self:
        """Return the same with the visitor's speakers. The answers stay the model's."""
        upload, predictions = with_speakers(self.upload, self.predictions, corrections)
        return replace(self, upload=upload, predictions=predictions)

    def page(self) -> str:
        """Return the timeline."""
        shown = self.predictions.take(range(self.shown)) if self.upload.is_table else self.predictions
        return render_page(shown, self.upload.rows, self.source)

    def table(self) -> pd.DataFrame:
        """Return the prediction table, which also flags the rows that the page calls unsure."""
        predictions = replace(self.predictions, explanation=None)
        table = predictions.table() if self.upload.is_table else timeline_table(predictions)
        if predictions.doubtful is not None:
            table["review"] |= predictions.doubtful
        return table

    def write(self, name: str, corrections: Corrections, folder: Path) -> Path:
        """Write the file of this name into `folder`, and return its path."""
        if name not in (*self.names, self.labels_name):
            raise ValueError("This result has no such file.")
        path = folder / name
        if name == self.labels_name:
            write_table(training_table(self.upload, self.predictions, corrections), path)
        elif path.suffix == ".html":
            write_text(self.corrected(corrections).page(), path)
        elif path.suffix in SUBTITLE_SUFFIXES:
            write_captions(self.corrected(corrections).predictions, path)
        else:
            write_table(self.corrected(corrections).table(), path)
        if path.suffix == ".csv":
            # Excel takes a CSV file for UTF-8 only after a byte-order mark.
            path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
        return path
