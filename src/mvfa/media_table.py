"""What `mvfa extract` does: fill the feature cache, and give the rows as a table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mvfa.inference import read_rows
from mvfa.training.run_data import extract_features

_FIELDS = ("id", "split", "group", "dialogue", "turn", "start", "end", "channel", "face", "speaker", "text", "label")


def extract_table(
    data: str | os.PathLike[str],
    folder: Path,
    modalities: Sequence[str] | None = None,
    subtitles: str | None = None,
    reading: dict[str, Any] | None = None,
    **features: Any,
) -> pd.DataFrame:
    """Extract a table's clips or a recording's turns, and return them in the table format with transcripts filled in.

    The table still names the media, so a model trained on it knows its feature recipe, and finds the features cached.

    Args:
        folder: Where the table will stand. Its paths are relative to that.
        features: Fields of `FeatureRecipe`.
    """
    rows = read_rows(data, subtitles, **reading or {})
    if not any(row.media for row in rows):
        raise ValueError(f"{data} names no media file, so there is nothing to extract.")
    records = []
    for source, row in zip(rows, extract_features(rows, features, modalities)[0], strict=True):
        record = {name: getattr(row, name) for name in _FIELDS}
        record |= {name: Path(os.path.relpath(path, folder)).as_posix() for name, path in source.media.items()}
        for stream, names in source.feature_names.items():
            if stream in source.streams:
                record |= zip((f"{stream}.{name}" for name in names), source.streams[stream][0], strict=True)
        records.append(record | {"status": "; ".join(row.notes) or "ok"})
    table = pd.DataFrame(records).astype({"channel": "Int64", "face": "Int64"})
    empty = [
        name for name in table if name not in ("text", "label") and (table[name].isna() | table[name].eq("")).all()
    ]
    return table.drop(columns=empty)
