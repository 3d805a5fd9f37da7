"""mvfa's own format: one table, or a folder with one for each split."""

from functools import cached_property
from pathlib import Path
from typing import Any

from mvfa.data.column_names import column_hints
from mvfa.data.options import COLUMNS, DEFAULT_STREAMS, SPLIT_SPELLINGS, SPLITS, ReadOptions, fold, split_name
from mvfa.data.raw_table import RawTable
from mvfa.data.source import Source
from mvfa.data.stream_columns import find_streams, read_left_out
from mvfa.data.table_rows import rows_from_table
from mvfa.data.tables import READERS, read_table
from mvfa.data.usage import list_names
from mvfa.utterance import Utterance


class TableSource(Source):
    """Reading opens no file that a cell names: a .npy file stays an `NpyFile`, and a clip stays a path."""

    def recognised(self) -> bool:
        return bool(self._paths)

    def files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        # A file under any of these names would become a split, so no command may write its output there.
        names = [f"{spelling}{suffix}" for spelling in SPLIT_SPELLINGS for suffix in READERS]
        return list(dict.fromkeys([*self._paths.values(), *(self.path / name for name in names)]))

    def read(self) -> list[Utterance]:
        tables = {
            split: read_table(path, self.options, needs_label=position == 0)
            for position, (split, path) in enumerate(self._paths.items())
        }
        table = tables[""] if "" in tables else _stack(tables)
        streams = find_streams(table, self.options)
        self._check_renames(table, streams)
        self._check_inputs(tables, table, streams)
        folder = self.path if self.path.is_dir() else self.path.parent
        self.usage = table.usage
        return rows_from_table(
            table, streams, self.options, folder, left_out=read_left_out(table, self.options, folder)
        )

    @cached_property
    def _paths(self) -> dict[str, Path]:
        """The table of each split, or the only table under an empty name."""
        if not self.path.is_dir():
            return {"": self.path} if self.path.suffix.lower() in READERS else {}
        paths: dict[str, Path] = {}
        for file in sorted(self.path.iterdir()):
            split = split_name(file.stem)
            if split in SPLITS and file.suffix.lower() in READERS and paths.setdefault(split, file) != file:
                raise ValueError(f"{self.path} has two {split} tables, {paths[split].name} and {file.name}. Keep one.")
        return {split: paths[split] for split in SPLITS if split in paths}

    def _check_renames(self, table: RawTable, streams: dict[str, list[str]]) -> None:
        ours = {*COLUMNS, *DEFAULT_STREAMS, *streams, *find_streams(table, ReadOptions())}
        headers = {fold(header) for header in table.usage.unused_columns}
        ignorable = headers | {header.partition(".")[0] for header in headers}
        for name, theirs in (self.options.columns or {}).items():
            if fold(name) not in ours and (theirs or fold(name) not in ignorable):
                raise ValueError(
                    f"--columns: {fold(name)!r} is neither a modality in use nor one of {', '.join(COLUMNS)}."
                )

    def _check_inputs(self, tables: dict[str, RawTable], whole: RawTable, streams: dict[str, list[str]]) -> None:
        """Check that there is something for a model to read, and that every split has all of it."""
        needed = [name for names in streams.values() for name in names]
        if "text" in whole.columns:
            needed.append("text")
        for split, table in tables.items():
            if not needed and not ("video" in table.columns and self.options.wants("audio")):
                headers = table.usage.unused_columns
                hints = column_hints(headers, table.columns, self.options)
                advice = " ".join(hints) or (
                    "Say which is which, as in --columns text=Utterance label=Emotion, or by position if the table "
                    "has no header: --columns text=1 label=2."
                )
                raise ValueError(
                    f"{self._paths[split]} has no 'text' column and no stream to read. Its columns are "
                    f"{list_names(headers)}. {advice}"
                )
            absent = [name for name in needed if name not in table.columns]
            if absent:
                raise ValueError(f"{self._paths[split]} lacks {list_names(absent)}, which another split has.")


def _stack(tables: dict[str, RawTable]) -> RawTable:
    """Put the splits' tables under each other, so that labels and decimal marks are settled over all of them."""
    parts = list(tables.values())
    sizes = list(map(len, parts))
    whole = RawTable(
        columns=_concatenate([part.columns for part in parts], sizes),
        origins=[origin for part in parts for origin in part.origins],
        input_columns=_concatenate([part.input_columns for part in parts], sizes),
        headers={name: header for part in reversed(parts) for name, header in part.headers.items() if name != "split"},
    )
    whole.columns["split"] = [split for split, part in tables.items() for _ in part.origins]
    whole.columns["id"] = [text or str(number) for part in parts for number, text in enumerate(part.texts("id"), 1)]
    for part in parts:
        whole.usage.add(part.usage)
    return whole


def _concatenate(parts: list[Any], sizes: list[int]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {name: [] for part in parts for name in part}
    for part, size in zip(parts, sizes, strict=True):
        for name, cells in columns.items():
            cells.extend(part[name] if name in part else [None] * size)
    return columns
