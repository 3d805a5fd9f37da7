"""MMSA's files for MOSI, MOSEI, CH-SIMS and CH-SIMS v2: feature pickles, and `label.csv` beside raw clips."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mvfa.data.cells import Cells
from mvfa.data.formats.padded import stored_text, unpad
from mvfa.data.options import fold
from mvfa.data.pickles import load_pickle
from mvfa.data.sheets import read_sheet
from mvfa.data.source import Source
from mvfa.data.splits import SPLITS, split_name
from mvfa.utterance import Utterance

_JOINT = "$_$"
_STREAMS = {"audio": "audio", "video": "vision"}
_HEADER = ("video_id", "clip_id", "text", "label", "label_t", "label_a", "label_v", "annotation", "mode")
_BARE_ROW = re.compile(rb"[^,\n]+,\d+,.*(,[-\d.]*){4},(Negative|Neutral|Positive),(train|valid|test)\s*\n")
_LABELS = {
    "label": "regression_labels",
    **{f"label_{modality.lower()}": f"regression_labels_{modality}" for modality in "TAV"},
}


class MMSAPickleSource(Source):
    def recognised(self) -> bool:
        return bool(self.files())

    def files(self) -> list[Path]:
        if self.path.is_dir():
            return sorted([*self.path.glob("[!.]*.pkl"), *self.path.glob("Processed/[!.]*.pkl")])
        return [self.path] if self.path.suffix.lower() in (".pkl", ".pickle") else []

    def read(self) -> list[Utterance]:
        file, *others = self.files()
        if others:
            raise ValueError(f"{self.path} has several feature files. Name one: {', '.join(map(str, self.files()))}.")
        key = _LABELS[self.label_choice(list(_LABELS))]
        content = load_pickle(file)
        if not isinstance(content, Mapping):
            raise ValueError(f"{file} holds a {type(content).__name__}, not MMSA's dict of train, valid and test.")
        splits = {name: part for name, part in content.items() if split_name(str(name)) in SPLITS}
        if not splits:  # One clip, without a batch axis.
            splits = {"": {name: [value] for name, value in content.items()}}
        rows = [row for name, part in splits.items() for row in self._rows(file, name, part, key)]
        return _grouped(rows)

    def _rows(self, file: Path, split: str, part: Any, label_key: str) -> Iterator[Utterance]:
        place = f"{file.name}, {split}".removesuffix(", ")
        streams = {name: key for name, key in _STREAMS.items() if self.options.wants(name)}
        keys = [
            "id",
            "raw_text",
            "text_bert",
            label_key,
            *(k + end for k in streams.values() for end in ("", "_lengths")),
        ]
        if not isinstance(part, Mapping) or not {"raw_text", *_STREAMS.values()} & set(part):
            raise ValueError(f"{place}: expected MMSA's columns, such as 'raw_text', 'audio' and 'vision'.")
        sizes = {key: len(part[key]) for key in keys if key in part}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"{place}: the columns differ in length, so their rows cannot be paired: {sizes}.")
        for number in range(max(sizes.values(), default=0)):
            origin, cells = f"{place} row {number + 1}", {key: part[key][number] for key in sizes}
            clips = {name: (cells[key], _length(cells, key)) for name, key in streams.items() if key in cells}
            features, notes = unpad(clips, origin)
            yield Utterance(
                id=_JOINT.join(map(stored_text, np.ravel(cells.get("id", f"{split}_{number + 1}".lstrip("_"))))),
                text=" ".join(map(stored_text, np.ravel(cells.get("raw_text", "")))),
                label=_score(cells.get(label_key), f"{origin}, column {label_key!r}"),
                split=split_name(split),
                streams=features,
                notes=notes,
                origin=origin,
            )


class MMSALabelSource(Source):
    def recognised(self) -> bool:
        return self._table() is not None

    def files(self) -> list[Path]:
        table = self._table() or self.path
        # A folder's time stamp moves when a clip is added to it or removed.
        return [table, table.parent / "Raw", *sorted(table.parent.glob("Raw/*"))]

    def read(self) -> list[Utterance]:
        table = self._table() or self.path
        header = _HEADER if _BARE_ROW.match(_first_line(table)) else None
        cells = read_sheet(table, self.options, _HEADER, header)
        for name in ("video_id", "clip_id", "text"):
            if name not in cells.columns:
                raise ValueError(f"{table} has no column {name!r}.")
        cells.settle_decimal(["label"], self.options.decimal)
        raw, rows = table.parent / "Raw", []
        columns = (*map(cells.texts, ("video_id", "clip_id", "text", "mode")), _labels(cells), cells.origins)
        for video, clip, text, mode, label, origin in zip(*columns, strict=True):
            row = Utterance(id=video + _JOINT + clip, text=text, label=label, split=split_name(mode), origin=origin)
            rows.append(self.with_clip(row, raw / video / f"{clip}.mp4") if raw.is_dir() else row)
        return _grouped(rows)

    def _table(self) -> Path | None:
        for file in sorted(self.path.glob("*.csv")) if self.path.is_dir() else [self.path]:
            if file.name.lower() in ("label.csv", "meta.csv", "meta(s).csv"):
                line = _first_line(file)
                if (b"video_id" in line.lower() and b"clip_id" in line.lower()) or _BARE_ROW.match(line):
                    return file
        return None


def _first_line(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.readline(10_000)


def _labels(cells: Cells) -> list[Any]:
    """Return scores, even if all are whole, or the words of the `annotation` column if the user chose that."""
    labels = cells.labels()
    if any(isinstance(label, str) and fold(label) in ("negative", "neutral", "positive") for label in labels):
        return labels
    return [None if math.isnan(score) else score for score in cells.numbers("label").tolist()]


def _score(value: Any, place: str) -> float | None:
    try:
        score = math.nan if value is None else float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise ValueError(f"{place}: {str(value)[:60]!r} is not a score.") from None
    # Rounding undoes the error of float32, which would move 0.4 over the edge of a metric's bin.
    return round(score, 6) if math.isfinite(score) else None


def _length(cells: Mapping[str, Any], key: str) -> Any:
    if f"{key}_lengths" in cells:
        return cells[f"{key}_lengths"]
    # An aligned file has a frame for each word piece, and zeros for the first and last.
    frames, pieces = np.asarray(cells[key]), np.asarray(cells.get("text_bert"))
    if pieces.shape != (3, *frames.shape[:1]):
        return None
    length = np.count_nonzero(pieces[1])
    return None if frames[length:].any() else length


def _grouped(rows: list[Utterance]) -> list[Utterance]:
    """Make each video a group, unless the published splits share videos, as those of CH-SIMS do."""
    videos = [row.id.partition(_JOINT)[0] if _JOINT in row.id else "" for row in rows]
    if len(set(zip(videos, (row.split for row in rows), strict=True))) > len(set(videos)):
        return rows
    return [replace(row, group=video) for row, video in zip(rows, videos, strict=True)]
