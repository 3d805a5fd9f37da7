"""Any source as a `datasets` builder, which takes the place of a loading script."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from mvfa.data.arrow_cache import Converted, convert
from mvfa.data.source import Source

# Workers open a Dataset's file by its name, so the cache keeps it for as long as this process runs.
_IN_USE: dict[Path, Converted] = {}


def as_dataset(converted: Converted) -> datasets.Dataset:
    """Return a converted source's rows as a memory-mapped Dataset, without a copy."""
    _IN_USE[converted.path] = converted
    return datasets.Dataset.from_file(str(converted.path))


class UtteranceBuilder(datasets.ArrowBasedBuilder):
    """Gives a source's rows as the single split `rows`. Its columns are those of the table format.

    Args:
        source: The file or folder to read.
        cache_dir: Where the converted rows are kept. By default the cache of `datasets`.
    """

    def __init__(self, source: Source, cache_dir: str | os.PathLike[str] | None = None) -> None:
        self.converted = convert(source, cache_dir)
        stamp = hashlib.sha256(os.fsencode(self.converted.path)).hexdigest()[:32]
        super().__init__(cache_dir=cache_dir and os.fspath(cache_dir), dataset_name="mvfa", hash=stamp)

    def load(self) -> datasets.Dataset:
        """Return the rows, as `download_and_prepare` and `as_dataset("rows")` do, but without a second copy."""
        return as_dataset(self.converted)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=datasets.Features.from_arrow_schema(self.converted.table().schema))

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(name="rows")]

    def _generate_tables(self) -> Iterator[tuple[int, pa.Table]]:
        for number, batch in enumerate(self.converted.table().to_batches()):
            yield number, pa.Table.from_batches([batch])
