"""What `mvfa extract` does: fill the feature cache, and give the rows as a table."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mvfa.data.input_cells import cell_columns
from mvfa.data.options import fold
from mvfa.data.writing import check_table_path, write_table
from mvfa.media.features import extract_for_training
from mvfa.outputs import Outputs
from mvfa.placement import single_device
from mvfa.processes import ALONE, Processes
from mvfa.reading import read_data
from mvfa.utterance import Utterance

logger = logging.getLogger(__name__)

_FIELDS = ("id", "split", "group", "dialogue", "turn", "start", "end", "channel", "face", "speaker", "text", "label")
# These stay even where they are empty, for the user to fill in.
_ALWAYS_KEPT = ("text", "label")


def extract_table(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    features: Mapping[str, Any] | None = None,
    device_map: str | None = None,
    overwrite: bool = False,
    processes: Processes = ALONE,
    **reading: Any,
) -> pd.DataFrame:
    """Extract a table's clips or a recording's turns, and return them in the table format with transcripts filled in.

    The table still names the media, so a model trained on it knows its feature recipe, and finds the features cached.

    Args:
        output: Where to write the table. Its paths are relative to that file.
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
    opened = processes.main_first(lambda: read_data(data, **reading))
    if not any(row.media for row in opened.rows):
        raise ValueError(f"{data} names no media file, so there is nothing to extract.")
    encoders = [value for value in features.values() if isinstance(value, str) and Path(value).is_dir()]
    outputs = Outputs([*opened.files, *encoders], overwrite)
    if output is not None:
        processes.from_main(lambda: outputs.check(output))

    extracted, _ = extract_for_training(opened.rows, features, reading.get("modalities"), device, processes)
    table = _tabulate(opened.rows, extracted, Path(output or "").parent)
    own_cells = cell_columns(opened.rows)
    for header in opened.usage.unused_columns:
        if header in own_cells and fold(header) not in (*_FIELDS, *table.columns):
            table[header] = own_cells[header]

    carried = {name.partition(".")[0] for name in table.columns}
    left_out = [name for name in opened.usage.columns if name not in (*_FIELDS, *carried)]
    if left_out and output is not None:
        logger.warning("%s will not have these columns of the input: %s.", output, ", ".join(left_out))

    def write() -> None:
        with outputs.writing(output or "") as scratch:
            write_table(table, scratch)

    if output is not None:
        processes.from_main(write)
    return table


def _tabulate(sources: Sequence[Utterance], extracted: Sequence[Utterance], folder: Path) -> pd.DataFrame:
    records = []
    for source, row in zip(sources, extracted, strict=True):
        record = {name: getattr(row, name) for name in _FIELDS}
        record |= {name: _path_from(folder, path) for name, path in source.media.items()}
        for stream, names in source.feature_names.items():
            if stream in source.streams:
                record |= zip((f"{stream}.{name}" for name in names), source.streams[stream][0], strict=True)
        records.append(record | {"status": "; ".join(row.notes) or "ok"})
    table = pd.DataFrame(records).astype({"channel": "Int64", "face": "Int64"})
    is_empty = (table.isna() | table.eq("")).all()
    return table.drop(columns=[name for name in table if is_empty[name] and name not in _ALWAYS_KEPT])


def _path_from(folder: Path, path: str) -> str:
    """Return the path relative to the folder, or as it is where none leads there, as across Windows drives."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:
        return path
