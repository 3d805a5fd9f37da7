"""mvfa's own format: one table, or a folder with one for each split."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from mvfa.data.cells import Cells
from mvfa.data.columns import ORIGIN, find_streams, read_rows
from mvfa.data.frames import NpyFile
from mvfa.data.options import COLUMNS, ReadOptions, fold
from mvfa.data.sheets import READERS, list_names, read_sheet
from mvfa.data.source import Source
from mvfa.data.splits import SPLITS, split_name
from mvfa.utterance import Utterance


class TableSource(Source):
    def recognised(self) -> bool:
        return bool(self._tables)

    def files(self) -> Iterator[str | Path]:
        yield from self._tables.values()
        streams: list[object] = [frames for row in self._rows for frames in row.streams.values()]
        yield from (frames.path for frames in streams if isinstance(frames, NpyFile))

    def read(self) -> list[Utterance]:
        return self._rows

    @cached_property
    def _tables(self) -> dict[str, Path]:
        if not self.path.is_dir():
            return {"": self.path} if self.path.suffix.lower() in READERS else {}
        tables: dict[str, Path] = {}
        for file in sorted(self.path.iterdir()):
            split = split_name(file.stem)
            if split in SPLITS and file.suffix.lower() in READERS and tables.setdefault(split, file) != file:
                raise ValueError(f"{self.path} has two {split} tables, {tables[split].name} and {file.name}. Keep one.")
        return {split: tables[split] for split in SPLITS if split in tables}

    @cached_property
    def _rows(self) -> list[Utterance]:
        sheets = {split: read_sheet(file, self.options) for split, file in self._tables.items()}
        cells = sheets[""] if "" in sheets else _stack(sheets)
        cells.columns.pop(ORIGIN, None)
        if not any(isinstance(cell, list) for cell in cells["context"]):
            cells.columns.pop("context", None)  # A column of plain texts by that name is the user's own.
        streams = find_streams(cells.columns, self.options)
        for ours in map(fold, self.options.columns or ()):
            if ours not in (*COLUMNS, *streams, *find_streams(cells.columns, ReadOptions())):
                raise ValueError(f"--columns: {ours!r} is neither a modality nor one of {', '.join(COLUMNS)}.")
        needed = [name for names in streams.values() for name in names] + ["text"] * ("text" in cells.columns)
        for split, sheet in sheets.items():
            if not needed and not ("video" in sheet.columns and self.options.wants("audio")):
                raise ValueError(
                    f"{self._tables[split]} has no 'text' column and no stream to read. Its columns are "
                    f"{list_names(sheet.columns)}. Say which is which, as in --columns text=Utterance label=Emotion."
                )
            if absent := [name for name in needed if name not in sheet.columns]:
                raise ValueError(f"{self._tables[split]} lacks {list_names(absent)}, which another split has.")
        return read_rows(cells, streams, self.options, self.path if self.path.is_dir() else self.path.parent)


def _stack(sheets: dict[str, Cells]) -> Cells:
    """Put the splits' tables under each other, so that labels and decimal marks are settled over all of them."""
    names = dict.fromkeys(name for sheet in sheets.values() for name in sheet.columns)
    columns = {name: [cell for sheet in sheets.values() for cell in sheet[name]] for name in names}
    columns["split"] = [split for split, sheet in sheets.items() for _ in sheet.origins]
    columns["id"] = [text or str(row) for sheet in sheets.values() for row, text in enumerate(sheet.texts("id"), 1)]
    return Cells(columns, [origin for sheet in sheets.values() for origin in sheet.origins])
