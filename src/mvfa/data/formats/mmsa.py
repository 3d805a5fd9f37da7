"""MMSA's files for MOSI, MOSEI, CH-SIMS and CH-SIMS v2: feature pickles, and `label.csv` beside raw clips."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mvfa.data.column_names import record_columns
from mvfa.data.formats.padded import stored_text, unpad
from mvfa.data.input_cells import row_cells
from mvfa.data.labels import read_labels
from mvfa.data.options import SPLITS, ReadOptions, fold, split_name
from mvfa.data.pickles import load_pickle
from mvfa.data.raw_table import RawTable
from mvfa.data.source import TABLE_OPTIONS, Source
from mvfa.data.tables import read_table
from mvfa.data.typed_numbers import decimal_mark, number_column
from mvfa.utterance import Utterance

ID_JOINT = "$_$"
_STREAMS = {"audio": "audio", "video": "vision"}
_HEADER = ("video_id", "clip_id", "text", "label", "label_t", "label_a", "label_v", "annotation", "mode")
_BARE_ROW = re.compile(rb"[^,\n]+,\d+,.*(,[-\d.]*){4},(Negative|Neutral|Positive),(train|valid|test)\s*\n")
_LABELS = {
    "label": "regression_labels",
    **{f"label_{modality.lower()}": f"regression_labels_{modality}" for modality in "TAV"},
}


class MMSAPickleSource(Source):
    ignores = TABLE_OPTIONS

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
        if not splits:
            # The file holds one clip, without a batch axis.
            splits = {"": {name: [value] for name, value in content.items()}}
        rows = [row for name, part in splits.items() for row in self._rows(file, name, part, key)]
        return _grouped([self.with_wanted_streams(row) for row in rows])

    def _rows(self, file: Path, split: str, part: Any, label_key: str) -> Iterator[Utterance]:
        place = f"{file.name}, {split}".removesuffix(", ")
        keys = ["id", "raw_text", "text_bert", label_key, "audio", "audio_lengths", "vision", "vision_lengths"]
        if not isinstance(part, Mapping) or not {"raw_text", *_STREAMS.values()} & set(part):
            raise ValueError(f"{place}: expected MMSA's columns, such as 'raw_text', 'audio' and 'vision'.")
        sizes = {key: len(part[key]) for key in keys if key in part}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"{place}: the columns differ in length, so their rows cannot be paired: {sizes}.")
        for number in range(max(sizes.values(), default=0)):
            origin = f"{place} row {number + 1}"
            cells = {key: part[key][number] for key in sizes}
            clips = {name: (cells[key], _length(cells, key)) for name, key in _STREAMS.items() if key in cells}
            features, notes = unpad(clips, origin)
            label = cells.get(label_key) if self.options.labels else None
            yield Utterance(
                id=ID_JOINT.join(map(stored_text, np.ravel(cells.get("id", f"{split}_{number + 1}".lstrip("_"))))),
                text=" ".join(map(stored_text, np.ravel(cells.get("raw_text", "")))),
                label=_score(label, f"{origin}, column {label_key!r}"),
                split=split_name(split),
                streams=features,
                notes=notes,
                origin=origin,
            )


class MMSALabelSource(Source):
    ignores = ("time_unit",)

    def recognised(self) -> bool:
        return self._table() is not None

    def files(self) -> list[Path]:
        table = self._table() or self.path
        # A folder's time stamp moves when a clip is added to it or removed.
        return [table, table.parent / "Raw", *sorted(table.parent.glob("Raw/*"))]

    def read(self) -> list[Utterance]:
        path = self._table() or self.path
        options = self.options
        if _BARE_ROW.match(_first_line(path)):
            positions = {name: str(number) for number, name in enumerate(_HEADER, 1)}
            positions["label"] = positions[self.label_choice(_HEADER[3:8])]
            options = replace(options, columns=positions, stored_columns=None)
        table = read_table(path, options)
        for name in ("video_id", "clip_id", "text"):
            if name not in table.columns:
                raise ValueError(f"{path} has no column {name!r}.")
        labels = _labels(table, options) if options.labels else [None] * len(table)
        used = {"id": ["video_id", "clip_id"], "text": ["text"], "split": ["mode"], "label": ["label"]}
        record_columns(table, used, options, hints=False)
        self.usage = table.usage

        videos, clips, texts, modes = (table.texts(name) for name in ("video_id", "clip_id", "text", "mode"))
        raw = path.parent / "Raw"
        has_clips = raw.is_dir()
        rows = []
        for position, cells in enumerate(row_cells(table.input_columns, len(table))):
            row = Utterance(
                id=videos[position] + ID_JOINT + clips[position],
                text=texts[position],
                label=labels[position],
                split=split_name(modes[position]),
                origin=table.origins[position],
                cells=cells,
            )
            rows.append(self.with_clip(row, raw / videos[position] / f"{clips[position]}.mp4") if has_clips else row)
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


def _labels(table: RawTable, options: ReadOptions) -> list[Any]:
    """Return scores, even if all are whole, or the words of the `annotation` column if the user chose that."""
    table.decimal = decimal_mark(table, ["label"], options.decimal)
    labels = read_labels(table, options)
    if any(isinstance(label, str) and fold(label) in ("negative", "neutral", "positive") for label in labels):
        return labels
    scores = number_column(replace(table, columns={"label": labels}), "label")
    return [None if math.isnan(score) else score for score in scores.tolist()]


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
    videos = [row.id.partition(ID_JOINT)[0] if ID_JOINT in row.id else "" for row in rows]
    if len(set(zip(videos, (row.split for row in rows), strict=True))) > len(set(videos)):
        return rows
    return [replace(row, group=video) for row, video in zip(rows, videos, strict=True)]
