"""mvfa's own format: one table, or a folder with one for each split."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mvfa.data.column_names import column_hints
from mvfa.data.options import COLUMNS, DEFAULT_STREAMS, SPLIT_SPELLINGS, SPLITS, ReadOptions, fold, split_name
from mvfa.data.raters import with_raters_joined
from mvfa.data.raw_table import RawTable
from mvfa.data.source import Source
from mvfa.data.stream_columns import find_streams, read_left_out
from mvfa.data.table_layouts import in_table_format
from mvfa.data.table_rows import rows_from_table
from mvfa.data.tables import READERS, read_cells
from mvfa.data.usage import list_names
from mvfa.utterance import Utterance


class Part(NamedTuple):
    """One table of a data set.

    Attributes:
        split: The split of all its rows. If it is empty, the table's own `split` column counts.
        name: What messages call it.
    """

    split: str
    name: object
    table: RawTable


class TableSource(Source):
    """Reading opens no file that a cell names: a feature file stays a `FeatureFile`, and a clip stays a path.

    Other layouts of tables subclass this. They find their own `tables`, or make their own parts.
    """

    also_takes: ClassVar[Sequence[str]] = ("label_map", "name_pattern")

    def recognised(self) -> bool:
        return bool(self.tables)

    def files(self) -> Iterable[Path]:
        if not self.path.is_dir():
            return [self.path]
        # A file under any of these names would become a split, so no command may write its output there.
        names = [f"{spelling}{suffix}" for spelling in SPLIT_SPELLINGS for suffix in READERS]
        return list(dict.fromkeys([*self.tables, *(self.path / name for name in names)]))

    @cached_property
    def tables(self) -> dict[Path, str]:
        """The table files, each with its split."""
        if not self.path.is_dir():
            return {self.path: ""} if self.path.suffix.lower() in READERS else {}
        paths: dict[str, Path] = {}
        for file in sorted(self.path.iterdir()):
            split = split_name(file.stem)
            if split in SPLITS and file.suffix.lower() in READERS and paths.setdefault(split, file) != file:
                raise ValueError(f"{self.path} has two {split} tables, {paths[split].name} and {file.name}. Keep one.")
        return {paths[split]: split for split in SPLITS if split in paths}

    def parts(self) -> list[Part]:
        """Return the tables with their cells as they were typed."""
        parts = []
        for path, split in self.tables.items():
            table = read_cells(path, self.options)
            if self.path not in (path, path.parent):
                # Each split's folder may have a table of this name.
                subfolder = path.parent.relative_to(self.path).as_posix()
                table.origins = [f"{subfolder}/{origin}" for origin in table.origins]
                table.usage.files = [f"{subfolder}/{path.name}"]
            parts.append(Part(split, path, table))
        return parts

    def read(self) -> list[Utterance]:
        return self.rows_of(self.parts())

    def rows_of(self, parts: Sequence[Part]) -> list[Utterance]:
        """Return the rows of all parts, and note in `usage` which columns they came from."""
        parts = [
            Part(split, name, in_table_format(table, self.options, name, position))
            for position, (split, name, table) in enumerate(parts)
        ]
        table = parts[0].table if len(parts) == 1 and not parts[0].split else _stack(parts)
        streams = find_streams(table, self.options)
        self._check_renames(table, streams)
        self._check_inputs(parts, table, streams)
        self.usage = table.usage
        rows = rows_from_table(table, streams, self.options, left_out=read_left_out(table, self.options))
        return with_raters_joined(rows, table, self.options)

    def _check_renames(self, table: RawTable, streams: dict[str, list[str]]) -> None:
        ours = {*COLUMNS, "rater", *DEFAULT_STREAMS, *streams, *find_streams(table, ReadOptions())}
        headers = {fold(header) for header in table.usage.unused_columns}
        ignorable = headers | {header.partition(".")[0] for header in headers}
        for name, theirs in (self.options.columns or {}).items():
            if (
                fold(name) not in ours
                and not fold(name).startswith("label.")
                and (theirs or fold(name) not in ignorable)
            ):
                raise ValueError(
                    f"--columns: {fold(name)!r} is neither a modality in use nor one of {', '.join(COLUMNS)}."
                )

    def _check_inputs(self, parts: Sequence[Part], whole: RawTable, streams: dict[str, list[str]]) -> None:
        """Check that there is something for a model to read, and that every split has all of it."""
        needed = [name for names in streams.values() for name in names]
        if "text" in whole.columns:
            needed.append("text")
        for _, name, table in parts:
            if not needed and not ("video" in table.columns and self.options.wants("audio")):
                headers = table.usage.unused_columns
                hints = column_hints(headers, table.columns, self.options)
                advice = " ".join(hints) or (
                    "Say which is which, as in --columns text=Utterance label=Emotion, or by position if the table "
                    "has no header: --columns text=1 label=2."
                )
                raise ValueError(
                    f"{name} has no 'text' column and no stream to read. Its columns are {list_names(headers)}. "
                    f"{advice}"
                )
            absent = [column for column in needed if column not in table.columns]
            if absent:
                raise ValueError(f"{name} lacks {list_names(absent)}, which another split has.")


def _stack(parts: Sequence[Part]) -> RawTable:
    """Put the tables under each other, so that labels and decimal marks are settled over all of them."""
    tables = [part.table for part in parts]
    sizes = list(map(len, tables))
    whole = RawTable(
        columns=_concatenate([table.columns for table in tables], sizes),
        origins=[origin for table in tables for origin in table.origins],
        folders=[folder for table in tables for folder in table.folders],
        input_columns=_concatenate([table.input_columns for table in tables], sizes),
        headers={name: header for table in reversed(tables) for name, header in table.headers.items()},
    )
    if all(part.split for part in parts):
        whole.headers.pop("split", None)
    splits: list[Any] = []
    ids: list[str] = []
    # Rows are numbered within their split, through all of its shards.
    counts = dict.fromkeys((part.split for part in parts), 0)
    for split, _, table in parts:
        splits += [split] * len(table) if split else table["split"]
        ids += [text or str(number) for number, text in enumerate(table.texts("id"), counts[split] + 1)]
        counts[split] += len(table)
        whole.usage.add(table.usage)
    whole.columns |= {"split": splits, "id": ids}
    return whole


def _concatenate(parts: list[Any], sizes: list[int]) -> dict[str, Any]:
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        pieces = [part.get(name, [None] * size) for part, size in zip(parts, sizes, strict=True)]
        are_arrays = all(isinstance(piece, np.ndarray) and piece.dtype == pieces[0].dtype for piece in pieces)
        columns[name] = np.concatenate(pieces) if are_arrays else list(chain.from_iterable(pieces))
    return columns
