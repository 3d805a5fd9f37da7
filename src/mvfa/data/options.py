"""The options of reading a data set, and the names of the table format."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from mvfa.options import option

TEXT_COLUMNS = ("id", "text", "speaker", "dialogue", "group", "split")
NUMBER_COLUMNS = ("turn", "start", "end", "channel", "face")
COLUMNS = (*TEXT_COLUMNS, "label", *NUMBER_COLUMNS, "context")
DEFAULT_STREAMS = ("audio", "video")
SPLITS = ("train", "validation", "test")

SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "validate", "val", "dev", "devel", "development", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_CHOICES = {"decimal": (".", ","), "time_unit": ("s", "ms"), "unclear_labels": ("keep", "drop")}


def fold(name: object) -> str:
    """Return a column's name without its letter case and stray spaces."""
    return ".".join(" ".join(part.split()) for part in str(name).lower().split("."))


@lru_cache(maxsize=64)
def split_name(typed: str) -> str:
    """Return our name for a split, or the text itself if it names none."""
    word = unicodedata.normalize("NFKC", typed).lower().strip(" .\t").removesuffix("set").rstrip(" _-")
    return SPLIT_SPELLINGS.get(word, typed)


def splits_by_name(names: Iterable[str]) -> dict[str, str]:
    """Return our name for each of a data set's splits.

    `datasets` calls the rows of an undivided data set `train`, so that name alone stands for no split.
    """
    ours = {name: split_name(str(name)) for name in names}
    return dict.fromkeys(ours, "") if set(ours.values()) == {"train"} else ours


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `open_data`, `load_dataset` and `load_utterances`. Most of them are flags too.

    Attributes:
        labels: Whether to read the labels. Without them, a faulty label never stops the reading.
        several_labels: Whether a cell such as `joy;anger`, or a list, gives the labels that apply to its row.
        stored_columns: The `columns` that a model was trained with. Each applies only to a table that has that
            column, and `columns` takes precedence.
        stored_label_map: The `label_map` that a model was trained with. It applies only to labels that it fits.
    """

    modalities: Sequence[str] | None = option(
        None, "What to read. By default text, audio, video and every column of .npy paths."
    )
    columns: Mapping[str, str] | None = option(
        None,
        "Your name for each of our columns, as in text=Utterance or audio=pitch_*. channel= ignores a column, and "
        "text=1 names the first column of a table without a header.",
    )
    name_pattern: str | None = option(None, "The columns that the clips' names hold, as in {group}-{label}_{take}.")
    label_map: Mapping[str, str] | None = option(
        None, "The label that each code stands for, as in 01=neutral 02=calm. xxx= reads a label as missing."
    )
    subset: str | None = option(None, "The subset to read, where a data set's card lists several.")
    encoding: str | None = option(None, "The encoding of text files. By default UTF-8, or UTF-16 where it is marked.")
    decimal: str | None = option(None, "The decimal mark, a point or a comma; by default what the numbers show.")
    sheet: str | None = option(None, "The sheet to read, in a workbook that has several with data.")
    time_unit: Literal["s", "ms"] | None = option(
        None, "The unit of start and end. By default seconds, unless they look like something else."
    )
    unclear_labels: Literal["keep", "drop"] | None = option(
        None, "Take labels such as joy;anger or -99 as they stand, or as missing. By default they are refused."
    )
    speakers: int | None = option(None, "How many people speak in a recording. By default that is found.")
    labels: bool = True
    several_labels: bool = False
    stored_columns: Mapping[str, str] | None = None
    stored_label_map: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise ValueError(f"--{name} is {choices[0]!r} or {choices[1]!r}, not {getattr(self, name)!r}.")
        if isinstance(self.modalities, str):
            raise ValueError(f"modalities is a list of names, such as [{self.modalities!r}].")
        for name in self.streams or ():
            if name in COLUMNS or "." in name:
                raise ValueError(f"A modality cannot be called {name!r}. Give the column another name with --columns.")

    @cached_property
    def streams(self) -> list[str] | None:
        """The modalities other than text, in lower case, or `None` when none were named."""
        if self.modalities is None:
            return None
        return sorted({fold(name) for name in self.modalities} - {"text"})

    @cached_property
    def renames(self) -> dict[str, str]:
        """The table's name for each of ours, in lower case. An empty one ignores the table's column of our name."""
        given = {fold(ours): fold(theirs or "") for ours, theirs in (self.columns or {}).items()}
        stored = {fold(ours): fold(theirs or "") for ours, theirs in (self.stored_columns or {}).items()}
        return stored | given

    @cached_property
    def by_position(self) -> bool:
        """Whether the columns are named by their positions, as in a table without a header."""
        names = [theirs for theirs in self.renames.values() if theirs]
        return bool(names) and all(name.isdecimal() for name in names)

    @cached_property
    def known_names(self) -> frozenset[str]:
        """The headers that mean something to us, by which a header row is found."""
        renamed = [theirs for theirs in self.renames.values() if theirs and not theirs.isdecimal()]
        return frozenset([*COLUMNS, *DEFAULT_STREAMS, *(self.streams or ()), *renamed])

    def wants(self, stream: str) -> bool:
        """Whether a stream is to be read."""
        return self.modalities is None or stream in (self.streams or ())

    def refuse(self, names: Sequence[str], what: object) -> None:
        """Raise a `ValueError` if one of the named options was given, since it means nothing for `what`."""
        for name in names:
            if getattr(self, name):
                raise ValueError(f"--{name} does not apply to {what}. Leave it out.")
