"""What `mvfa extract` does: turn media into features and transcripts, and write them as a table with .npy files."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from mvfa.data.extracted_tables import LANGUAGE, SOURCE_COLUMNS, STATUS
from mvfa.data.identity import input_files
from mvfa.data.input_cells import cell_columns
from mvfa.data.loading import Data, open_with_any_labels
from mvfa.data.options import COLUMNS, fold
from mvfa.data.raters import are_ticks
from mvfa.data.writing import check_table_path, write_table
from mvfa.media.saved_features import extract_or_recall, save_features
from mvfa.outputs import Outputs, check_writable
from mvfa.placement import single_device
from mvfa.prediction.predictions import of_one_type
from mvfa.processes import ALONE, Processes
from mvfa.reading import read_data
from mvfa.utterance import LabelValues, Utterance, names_of

_FIELDS = ("id", "split", "group", "dialogue", "turn", "start", "end", "channel", "face", "speaker", "text")
# These stay even where they are empty, for the user to fill in.
_ALWAYS_KEPT = ("text", "label")


def extract_table(
    data: Any,
    output: str | os.PathLike[str] | None = None,
    features: Mapping[str, Any] | None = None,
    device_map: str | None = None,
    overwrite: bool = False,
    processes: Processes = ALONE,
    **reading: Any,
) -> pd.DataFrame:
    """Extract a table's clips or a recording's turns, and return them in the table format with transcripts filled in.

    Args:
        output: Where to write the table. The features go to .npy files in its `features_folder`, so that it trains
            and predicts without the media, which `audio_file` and `video_file` still name. Paths are relative to the
            table. Without it, the features are only kept in the cache.
        features: Fields of `FeatureRecipe`.
        device_map: Where the encoders run.
        overwrite: Whether `output` may replace a file that is neither an input nor an earlier output.
        processes: Those that all make this call, and share the clips.
        reading: `subtitles`, or fields of `ReadOptions`. `modalities` says what to compute.
    """
    features = features or {}
    device = single_device(device_map)
    if output is not None:
        check_table_path(output)
    opened = processes.main_first(lambda: open_with_any_labels(read_data, data, **reading))
    if not any(row.media for row in opened.rows):
        raise ValueError(f"{opened.name} names no media file, so there is nothing to extract.")
    encoders = [value for value in features.values() if isinstance(value, str) and Path(value).is_dir()]
    outputs = Outputs([*opened.files, *encoders], overwrite)
    if output is not None:
        processes.from_main(lambda: outputs.check(output))
        check_writable(features_folder(output))

    rows, recipe = extract_or_recall(opened.rows, opened.files, features, reading.get("modalities"), device, processes)
    in_columns = _streams_of_one_named_frame(rows)
    saved: list[dict[str, Path]] = [{} for _ in rows]
    if output is not None:
        arrays = [{name: each for name, each in row.streams.items() if name not in in_columns} for row in rows]
        saved = processes.from_main(lambda: save_features(arrays, recipe, features_folder(output)))
    table = _tabulate(opened.rows, rows, saved, _label_cells(opened), Path(output or "").parent)
    _add_own_columns(table, opened)

    def write() -> None:
        with outputs.writing(output or "") as scratch:
            write_table(table, scratch)

    if output is not None:
        processes.from_main(write)
    return table


def features_folder(table: str | os.PathLike[str]) -> Path:
    """Return the folder for a table's .npy files, which for `turns.csv` is `turns_features`."""
    return Path(table).with_name(f"{Path(table).stem}_features")


def _streams_of_one_named_frame(rows: Sequence[Utterance]) -> set[str]:
    """Return the streams that fit in `<stream>.<name>` columns."""
    longer = {name for row in rows for name, frames in row.streams.items() if len(frames) > 1}
    return {name for row in rows for name in row.feature_names} - longer


def _tabulate(
    sources: Sequence[Utterance],
    extracted: Sequence[Utterance],
    saved: Sequence[Mapping[str, Path]],
    labels: Sequence[dict[str, Any]],
    folder: Path,
) -> pd.DataFrame:
    written = {name for arrays in saved for name in arrays}
    records = []
    for source, row, arrays, label_cells in zip(sources, extracted, saved, labels, strict=True):
        record = {name: getattr(row, name) for name in _FIELDS} | label_cells | {LANGUAGE: row.language}
        record["context"] = json.dumps(list(map(asdict, row.context)), ensure_ascii=False) if row.context else None
        files = {**_files_of(source, written), **arrays}
        record |= {name: _path_from(folder, str(path)) for name, path in sorted(files.items())}
        for stream, names in row.feature_names.items():
            if stream in row.streams and stream not in arrays:
                record |= zip((f"{stream}.{name}" for name in names), row.streams[stream][0], strict=True)
        records.append(record | {STATUS: "; ".join(row.notes) or "ok"})
    table = pd.DataFrame(records).astype({"channel": "Int64", "face": "Int64"})
    is_empty = (table.isna() | table.eq("")).all()
    return table.drop(columns=[name for name in table if is_empty[name] and name not in _ALWAYS_KEPT])


def _label_cells(data: Data) -> list[dict[str, Any]]:
    """Return each row's label by column, in a form that reads back as it."""
    labels: list[Any] = [row.label for row in data.rows]
    named = [label for label in labels if isinstance(label, LabelValues)]
    if not named:
        return [{"label": label} for label in labels]
    if data.options.several_labels and are_ticks(named):
        return [{"label": label and (";".join(label.leading()) or "none")} for label in labels]
    names = names_of(named)
    return [{f"label.{name}": label and label.get(name) for name in names} for label in labels]


def _files_of(row: Utterance, written: Collection[str]) -> dict[str, str | Path]:
    """Return by column the files that a row names. A clip gives way to the features that were written for it."""
    named = input_files(row)
    files: dict[str, str | Path] = {name: path for name, path in {**row.left_out, **row.media}.items() if path in named}
    if "video" in row.media and "audio" not in row.streams and "audio" in written:
        files.setdefault("audio", row.media["video"])
    return {SOURCE_COLUMNS.get(name, name) if name in written else name: path for name, path in files.items()}


def _add_own_columns(table: pd.DataFrame, data: Data) -> None:
    """Add the input's columns that were not read. One with the name of another gets the prefix `input_`."""
    cells = cell_columns(data.rows, data.usage.unused_columns)
    # A stream's column that was not read is in the table already, with its paths made relative to the new place.
    unread = {name for row in data.rows for name in row.left_out if name in table}
    for header, values in cells.items():
        name = header
        while fold(name) in (*COLUMNS, STATUS, *map(fold, table.columns)) or fold(name).startswith("label."):
            name = f"input_{name}"
        if fold(header) not in unread:
            table[name] = of_one_type(values)


def _path_from(folder: Path, path: str) -> str:
    """Return the path relative to the folder, or as it is where none leads there, as across Windows drives."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:
        return path
