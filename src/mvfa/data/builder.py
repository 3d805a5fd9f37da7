"""The `datasets` builder that converts any source to one memory-mapped Arrow schema."""

import hashlib
import os
import pathlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from datasets.exceptions import DatasetGenerationError

from mvfa.data.columns import MEDIA, NOTES, ORIGIN
from mvfa.data.frames import as_frames, stream_widths
from mvfa.data.options import NUMBER_COLUMNS, TEXT_COLUMNS
from mvfa.data.source import Source
from mvfa.utterance import Utterance

_BATCH_VALUES = 2**20


class UtteranceBuilder(datasets.ArrowBasedBuilder):
    """Converts a source once, into the single split `rows`. Its columns are those of the table format."""

    def __init__(self, source: Source, cache_dir: str | os.PathLike[str] | None = None) -> None:
        self.source = source
        super().__init__(cache_dir=cache_dir and os.fspath(cache_dir), dataset_name="mvfa", hash=_stamp(source))

    def load(self) -> datasets.Dataset:
        """Return the rows, from the cache if it has them."""
        was_quiet = datasets.are_progress_bars_disabled()
        if not was_quiet:
            datasets.disable_progress_bars()
        try:
            self.download_and_prepare()
        except DatasetGenerationError as error:
            raise (error.__cause__ or error) from None
        finally:
            if not was_quiet:
                datasets.enable_progress_bars()
        return self.as_dataset("rows")

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo()

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        rows = self.source.read()
        if not rows:
            raise ValueError(f"{self.source.path} has no rows.")
        self.info.features = _features(rows)
        return [datasets.SplitGenerator(name="rows", gen_kwargs={"batches": _batches(rows)})]

    def _generate_tables(self, batches: Iterable[Sequence[Utterance]]) -> Iterator[tuple[int, pa.Table]]:
        for number, rows in enumerate(batches):
            yield number, _table(rows, self.info.features.arrow_schema)


def _stamp(source: Source) -> str:
    """Hash all that the rows depend on: the options, the files, and the code that reads them."""
    digest = hashlib.sha256(repr(source).encode())
    for module in sorted(pathlib.Path(__file__).parent.rglob("*.py")):
        digest.update(module.read_bytes())
    for file in source.files():
        try:
            stat = os.stat(file)  # noqa: PTH116
            # The change time moves even when a copy restores the modification time.
            digest.update(repr((str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        except OSError:
            digest.update(repr(str(file)).encode())
    return digest.hexdigest()[:32]


def _features(rows: Sequence[Utterance]) -> datasets.Features:
    text = datasets.Value("string")
    features: dict[str, Any] = dict.fromkeys(TEXT_COLUMNS, text)
    features["label"] = datasets.Value("float64") if any(isinstance(row.label, float) for row in rows) else text
    for name in NUMBER_COLUMNS:
        if any(getattr(row, name) is not None for row in rows):
            features[name] = datasets.Value("float64")
    if any(row.context for row in rows):
        features["context"] = datasets.List({"speaker": text, "text": text})
    for name, width in stream_widths(rows).items():
        features[name] = datasets.Array2D((None, width), "float32")
    for stream, names in dict(pair for row in rows for pair in row.feature_names.items()).items():
        features |= {f"{stream}.{name}": datasets.Value("float32") for name in names}
    if media := sorted({name for row in rows for name in row.media}):
        features[MEDIA] = dict.fromkeys(media, text)
    return datasets.Features({**features, NOTES: datasets.List(text), ORIGIN: text})


def _batches(rows: Sequence[Utterance]) -> Iterator[Sequence[Utterance]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row.text) + sum(frames.shape[0] * frames.shape[1] for frames in row.streams.values())
        if size >= _BATCH_VALUES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def _table(rows: Sequence[Utterance], schema: pa.Schema) -> pa.Table:
    columns: dict[str, Any] = {
        name: [getattr(row, name.lstrip("_")) for row in rows]
        for name in (*TEXT_COLUMNS, "label", *NUMBER_COLUMNS, MEDIA, NOTES, ORIGIN)
    }
    columns["context"] = [[{"speaker": turn.speaker, "text": turn.text} for turn in row.context] for row in rows]
    for stream in dict.fromkeys(name.partition(".")[0] for name in schema.names if "." in name):
        names = [name for name in schema.names if name.startswith(f"{stream}.")]
        blank = np.full((1, len(names)), np.nan, np.float32)
        block = np.concatenate([row.streams[stream] if stream in row.feature_names else blank for row in rows])
        columns |= zip(names, block.T, strict=True)
    return pa.Table.from_arrays(
        [pa.array(columns[f.name], f.type) if f.name in columns else _stream(rows, f) for f in schema], schema=schema
    )


def _stream(rows: Sequence[Utterance], field: pa.Field) -> pa.Array:
    width = field.type.shape[1]
    empty = np.empty((0, width), np.float32)
    cells = [empty if field.name in row.feature_names else row.streams.get(field.name, empty) for row in rows]
    arrays = [empty if 0 in cell.shape else as_frames(cell) for cell in cells]
    values = np.concatenate(arrays).ravel()
    frames = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, width, dtype=np.int32), values)
    offsets = np.cumsum([0, *map(len, arrays)], dtype=np.int32)
    return pa.ExtensionArray.from_storage(field.type, pa.ListArray.from_arrays(offsets, frames))
