"""How to read a data set, and the names of the table format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

TEXT_COLUMNS = ("id", "text", "speaker", "dialogue", "group", "split")
NUMBER_COLUMNS = ("turn", "start", "end", "channel", "face")
COLUMNS = (*TEXT_COLUMNS, "label", *NUMBER_COLUMNS, "context")
DEFAULT_STREAMS = ("audio", "video")


def fold(name: object) -> str:
    """Return a column's name without its letter case and stray spaces."""
    return ".".join(" ".join(part.split()) for part in str(name).lower().split("."))


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `load_dataset` and `load_utterances`.

    Attributes:
        modalities: What to read. By default `audio`, `video` and every column of .npy paths.
        columns: The table's own name for each of ours, as in `{"text": "Utterance"}`.
        encoding: The encoding of text files. By default UTF-8.
        decimal: The decimal mark, `"."` or `","`. By default the one that the numbers show.
    """

    modalities: Sequence[str] | None = None
    columns: Mapping[str, str] | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if isinstance(self.modalities, str):
            raise ValueError(f"modalities is a list of names, such as [{self.modalities!r}].")
        for name in self.streams or ():
            if name in COLUMNS or "." in name:
                raise ValueError(f"A modality cannot be called {name!r}. Give the column another name with --columns.")

    @property
    def streams(self) -> list[str] | None:
        """The modalities other than text, in lower case, or `None` when none were named."""
        if self.modalities is None:
            return None
        return sorted({fold(name) for name in self.modalities} - {"text"})

    def wants(self, stream: str) -> bool:
        return self.streams is None or stream in self.streams
