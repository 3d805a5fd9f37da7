"""Loading a data set by its path or name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from mvfa.data.builder import UtteranceBuilder
from mvfa.data.formats import FORMATS
from mvfa.data.options import ReadOptions, fold
from mvfa.data.published import PUBLISHED, download
from mvfa.data.rows import to_utterances
from mvfa.data.sheets import READERS
from mvfa.data.source import Source
from mvfa.data.splits import SPLITS, assign_splits
from mvfa.utterance import Utterance


def load_dataset(
    path_or_name: str | os.PathLike[str],
    *,
    modalities: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> datasets.DatasetDict:
    """Load labelled data as memory-mapped `train`, `validation` and `test` splits.

    Validation rows are carved from training if there are none, and so are test rows if there are no splits at all.

    Args:
        path_or_name: A file or folder in any supported format, or a built-in name such as `sample`.
        modalities: What to read. By default `audio`, `video` and every column of .npy paths.
        columns: The table's own name for each of ours, as in `{"text": "Utterance"}`.
        encoding: The encoding of text files. By default UTF-8.
        decimal: The decimal mark, `"."` or `","`. By default the one that the numbers show.
        cache_dir: Where the converted rows are kept. By default the cache of `datasets`.
    """
    table = _load(path_or_name, cache_dir, modalities=modalities, columns=columns, encoding=encoding, decimal=decimal)
    rows = to_utterances(table)
    if all(row.label is None for row in rows):
        raise ValueError(f"{path_or_name} has no labels. Fill a 'label' column, or name yours: --columns label=NAME.")
    present = {name for row in rows for name in (*row.streams, *row.media, "text" if row.text else "")} - {""}
    for name in map(fold, modalities or ()):
        if name not in present and not (name == "audio" and any("video" in row.media for row in rows)):
            raise ValueError(
                f"{path_or_name} has no {name!r} in any row. Fill a column of that name, name yours with "
                f"--columns {name}=NAME, or leave it out of --modalities."
            )
    names = assign_splits(rows)
    if names != [row.split for row in rows]:
        table = table.remove_columns("split").add_column("split", names)
    positions = {split: np.flatnonzero(np.array(names) == split) for split in SPLITS}
    return datasets.DatasetDict(
        {split: table.select(chosen, keep_in_memory=True) for split, chosen in positions.items() if len(chosen)}
    )


def load_utterances(
    path_or_name: str | os.PathLike[str], *, cache_dir: str | os.PathLike[str] | None = None, **options: Any
) -> list[Utterance]:
    """Load every row in input order, labelled or not, with no splits carved or checked. Options as `load_dataset`."""
    return to_utterances(_load(path_or_name, cache_dir, **options))


def find_source(path_or_name: str | os.PathLike[str], options: ReadOptions) -> Source:
    """Return the reader of the format that the path is in."""
    path = Path(os.path.abspath(Path(path_or_name).expanduser()))  # noqa: PTH100 (a link keeps its own folder)
    if not path.exists():
        name = str(path_or_name)
        if name not in ("sample", *PUBLISHED):
            raise ValueError(f"{name} does not exist, and is none of the names sample, {', '.join(PUBLISHED)}.")
        path = download(name) if name in PUBLISHED else Path(name)
    for source in (kind(path, options) for kind in FORMATS):
        if source.recognised():
            return source
    raise ValueError(
        f"{path_or_name} is in no format that mvfa reads. Give a table ({', '.join(READERS)}), a folder with "
        "tables named train, validation and test, or the files of MELD, MMSA, MSE-Adapter, IEMOCAP or DEAP."
    )


def _load(path_or_name: str | os.PathLike[str], cache_dir: Any, **options: Any) -> datasets.Dataset:
    return UtteranceBuilder(find_source(path_or_name, ReadOptions(**options)), cache_dir).load()
