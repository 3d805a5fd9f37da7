"""What was read of a data set and what was not, so that nothing is left out in silence."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

_SHOWN = 15


@dataclass
class Usage:
    """The parts of the input that were used and ignored.

    Attributes:
        files: The tables or feature files that were read. Clips and .npy files are not listed.
        revision: For a download, its repository and commit.
        columns: For each of our columns and streams, the input's own headers.
        unused_columns: The headers of all other columns.
        sheet, unused_sheets: In a workbook, the sheet that was read, and the others that are not empty.
        skipped_files: In a folder, the files that were passed over.
        notes: Sentences on what was settled in reading, and on unused columns that look like one of ours.
    """

    files: list[str] = field(default_factory=list)
    revision: str | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)
    sheet: str | None = None
    unused_sheets: list[str] = field(default_factory=list)
    skipped_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """Return a few short lines to print. Long lists are cut."""
        lines = []
        if self.files:
            sheet = f", sheet {self.sheet!r}" if self.unused_sheets else ""
            revision = f" from {self.revision}" if self.revision else ""
            lines.append(f"Read {list_names(self.files)}{sheet}{revision}.")
        if self.columns:
            lines.append(f"Columns used: {', '.join(_used(*pair) for pair in self.columns.items())}.")
        if self.unused_columns:
            lines.append(f"Columns not used: {list_names(self.unused_columns)}.")
        if self.unused_sheets:
            lines.append(f"Sheets not used: {list_names(self.unused_sheets)}.")
        if self.skipped_files:
            lines.append(f"Files skipped ({len(self.skipped_files):,}): {list_names(self.skipped_files)}.")
        return lines + self.notes

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain JSON values. `Usage(**values)` rebuilds it."""
        return asdict(self)

    def add(self, other: "Usage") -> None:
        """Take in the usage of another table of the same data set."""
        self.sheet = self.sheet or other.sheet
        for name, headers in other.columns.items():
            self.columns[name] = list(dict.fromkeys([*self.columns.get(name, ()), *headers]))
        for name in ("files", "unused_columns", "unused_sheets", "skipped_files", "notes"):
            setattr(self, name, list(dict.fromkeys([*getattr(self, name), *getattr(other, name)])))


def list_names(names: Collection[str]) -> str:
    """Return the first few names in quotes, with a count of the rest."""
    shown = ", ".join(repr(name[:60]) for name in islice(names, _SHOWN))
    return f"{shown} and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else shown


def _used(name: str, headers: list[str]) -> str:
    if {header.lower() for header in headers} == {name}:
        return name
    return f"{name} ({list_names(headers)})" if len(headers) <= 3 else f"{name} ({len(headers):,} columns)"
