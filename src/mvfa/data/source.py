"""What a format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mvfa.data.options import ReadOptions, fold
from mvfa.utterance import Utterance


@dataclass
class Source(ABC):
    """A file or folder in one format. To add a format, subclass this and list it in `mvfa.data.formats.FORMATS`."""

    path: Path
    options: ReadOptions

    @abstractmethod
    def recognised(self) -> bool:
        """Whether the path is in this format."""

    @abstractmethod
    def files(self) -> Iterable[str | Path]:
        """Every path, present or not, whose change would change the rows."""

    @abstractmethod
    def read(self) -> list[Utterance]:
        """Return all rows. A stream is a (frames, width) array of any numeric type, or an `NpyFile`."""

    def label_choice(self, choices: Sequence[str]) -> str:
        """Return the label that `columns` picks in a format with fixed columns. The first is the default."""
        columns = {fold(ours): fold(theirs) for ours, theirs in (self.options.columns or {}).items()}
        choice = columns.pop("label", choices[0])
        if columns or choice not in choices:
            raise ValueError(f"For {self.path}, --columns takes only label=NAME, with one of: {', '.join(choices)}.")
        return choice

    def with_clip(self, row: Utterance, clip: Path, modality: str = "video") -> Utterance:
        """Give a row its media file. A row whose clip is absent stays, with a note."""
        wanted = [name for name in (modality, "audio") if self.options.wants(name)]
        if not wanted:
            return row
        if not clip.is_file():
            return replace(row, notes=(*row.notes, f"clip not found: {clip.parent.name}/{clip.name}"))
        return replace(row, media={wanted[0]: str(clip)})
