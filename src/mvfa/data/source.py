"""What a format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mvfa.data.options import ReadOptions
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
        """Return all rows. A stream may be anything of shape (frames, width) that NumPy can convert."""
