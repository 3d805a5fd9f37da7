"""Opening data by its path or name. This is the one place that decides what a path is."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvfa.data.arrow_cache import Converted, convert, named_feature_files
from mvfa.data.arrow_rows import rows_from_arrow
from mvfa.data.collector import collector_paused
from mvfa.data.formats import FORMATS
from mvfa.data.formats.clip_folders import ClipFolderSource
from mvfa.data.formats.objects import ObjectSource
from mvfa.data.formats.transcripts import read_turns
from mvfa.data.hub_datasets import download_dataset, is_hub_id
from mvfa.data.identity import input_files
from mvfa.data.labels import SeveralLabelsError
from mvfa.data.options import SPLITS, ReadOptions, fold
from mvfa.data.published import PUBLISHED, download
from mvfa.data.rows import with_features_loaded
from mvfa.data.source import LAYOUT_OPTIONS, Source
from mvfa.data.tables import READERS
from mvfa.data.usage import Usage, list_names
from mvfa.media.suffixes import MEDIA_SUFFIXES, files_in, skipped_files
from mvfa.options import refuse_unknown
from mvfa.utterance import Utterance

if TYPE_CHECKING:
    import datasets

PathLike = str | os.PathLike[str]

# For a recording, these options say how to read its subtitles.
_TRANSCRIPT_OPTIONS = ("columns", "decimal", "encoding", "sheet", "time_unit")


@dataclass(frozen=True)
class Data:
    """A table, a data set or a recording that has been read.

    Attributes:
        name: The path or name as it was given, or the type of an object, such as `<DataFrame>`.
        rows: Every row in input order, with no splits carved or checked.
        usage: The columns, sheets and files that were used and ignored.
        options: How it was read.
        sources: The files that were opened to read it, and those that would have been if they existed.
        converted: Its entry in the cache. A recording has none, and nor has an object.
        is_object: Whether it was given in memory.
    """

    name: str
    rows: list[Utterance]
    usage: Usage
    options: ReadOptions
    sources: Sequence[str | Path]
    converted: Converted | None = None
    is_object: bool = False

    @property
    def is_recording(self) -> bool:
        """Whether the rows are the turns of a media file, or of a folder of them."""
        return self.converted is None and not self.is_object

    @cached_property
    def files(self) -> list[Path]:
        """Every input: the `sources`, and the .npy files and clips of any modality that exist."""
        named = dict.fromkeys(path for row in self.rows for path in input_files(row))
        # Unlike `Path.is_file`, this never raises for a name that is too long.
        paths = [*map(str, self.sources), *filter(os.path.isfile, named)]
        return list(map(Path, dict.fromkeys(paths)))

    def check_for_training(self) -> None:
        """Raise a `ValueError` if no row has a label, or if a modality that was named is in no row."""
        hints = "".join(f" {note}" for note in self.usage.notes)
        if self.is_recording:
            raise ValueError(
                f"{self.name} has no labels. Give a table that names each file and its label, a folder for each "
                f"class, or a --name_pattern such as '{{group}}-{{label}}_{{take}}'.{hints}"
            )
        if all(row.label is None for row in self.rows):
            raise ValueError(
                f"{self.name} has no labels. Fill a 'label' column, or name yours: --columns label=NAME.{hints}"
            )
        present = {name for row in self.rows for name in (*row.streams, *row.media)}
        if any(row.text for row in self.rows):
            present.add("text")
        if any("video" in row.media for row in self.rows):
            present.add("audio")
        for name in map(fold, self.options.modalities or ()):
            if name not in present:
                raise ValueError(
                    f"{self.name} has no {name!r} in any row. Fill a column of that name, name yours with "
                    f"--columns {name}=NAME, or leave it out of --modalities.{hints}"
                )


def open_data(
    path_or_name: Any,
    *,
    labels: bool = True,
    subtitles: PathLike | None = None,
    cache_dir: PathLike | None = None,
    **read_options: Any,
) -> Data:
    """Read a table, a data set in any of the formats, a recording, a folder of clips, or rows in memory.

    A folder is a data set if it is in any of the formats, and otherwise a folder of clips.

    Args:
        path_or_name: A file or folder, a data set's Hub id, or a built-in name such as `sample`. Or else a `Dataset`,
            a `DatasetDict`, a `DataFrame`, or a list of dicts or texts, none of which is written to the cache. A list
            of `Path`s is read as a folder of those clips is.
        labels: Whether to read the labels. Without them, a faulty label never stops the reading.
        subtitles: For a recording, the transcript or table that gives its turns.
        cache_dir: Where the converted rows are kept. By default the cache of `datasets`.
        read_options: The fields of `ReadOptions`, such as `modalities` and `columns`.

    Example:
        >>> data = open_data("reviews.csv", columns={"text": "Review"})
        >>> print(len(data.rows), *data.usage.lines(), sep="\\n")
    """
    refuse_unknown(read_options, [each.name for each in fields(ReadOptions)], "reading data")
    options = ReadOptions(labels=labels, **read_options)
    source: Source | None
    if isinstance(path_or_name, str | os.PathLike):
        name = os.fspath(path_or_name)
        path, revision = _locate(name, options)
        source = _find_source(path, options)
    elif _is_list_of_paths(path_or_name):
        return _open_clips(path_or_name, subtitles, options)
    else:
        path = Path.cwd()
        source = ObjectSource(path, options, path_or_name)
        name = source.name
    if source is None:
        return _open_recordings(name, path, subtitles, options)
    if subtitles:
        raise ValueError(f"Subtitles go with a media file, and {name} is not one.")
    options.refuse(["speakers"], f"{name}, which is not a recording")
    source.refuse_unused_options(name)
    with collector_paused():
        if type(source) is ObjectSource:
            rows = source.read()
            files = named_feature_files(rows)
            return Data(name, with_features_loaded(rows, options), source.usage, options, files, is_object=True)
        converted = convert(source, cache_dir)
        rows = rows_from_arrow(converted.table(), options)
    usage = converted.usage
    usage.revision = revision
    sources = [*source.files(), *converted.feature_files]
    usage.files = usage.files or [Path(file).name for file in source.files() if Path(file).is_file()]
    if path.is_dir():
        usage.add(Usage(skipped_files=_names(path, _unread_tables(path, sources))))
    return Data(name, rows, usage, options, sources, converted)


def open_with_any_labels(opener: Callable[..., Data], path_or_name: Any, **options: Any) -> Data:
    """Call `open_data` or its like for a command that has no task, and so takes several labels where it finds them."""
    try:
        return opener(path_or_name, **options)
    except SeveralLabelsError:
        data = opener(path_or_name, **options | {"several_labels": True})
        data.usage.notes.append("Some cells hold several labels or a tie. They were read as --task labels reads them.")
        return data


def load_dataset(
    path_or_name: PathLike,
    *,
    modalities: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    cache_dir: PathLike | None = None,
    **read_options: Any,
) -> "datasets.DatasetDict":
    """Load labelled data as memory-mapped `train`, `validation` and `test` splits.

    Validation rows are carved from training if there are none, and so are test rows if there are no splits at all.

    Args:
        path_or_name: A file or folder in any supported format, a Hub id, or a built-in name such as `sample`.
        modalities: What to read. By default `audio`, `video` and every column of .npy paths.
        columns: The table's own name for each of ours, as in `{"text": "Utterance"}`.
        cache_dir: Where the converted rows are kept. By default the cache of `datasets`.
        read_options: The other fields of `ReadOptions`, such as `encoding` and `name_pattern`.

    Example:
        >>> load_dataset("sample")["train"][0]["text"]
    """
    import datasets

    from mvfa.data.builder import as_dataset
    from mvfa.data.splits import assign_splits

    data = open_data(path_or_name, modalities=modalities, columns=columns, cache_dir=cache_dir, **read_options)
    data.check_for_training()
    if data.converted is None:
        raise ValueError(
            f"load_dataset takes a path or a name. Give {data.name} to mvfa.train or the Trainer as it is."
        )
    dataset = as_dataset(data.converted)
    names = assign_splits(data.rows)
    if names != [row.split for row in data.rows]:
        dataset = dataset.remove_columns("split").add_column("split", names)
    splits = {}
    for split in SPLITS:
        positions = [position for position, name in enumerate(names) if name == split]
        if positions:
            splits[split] = dataset.select(positions, keep_in_memory=True)
    return datasets.DatasetDict(splits)


def load_utterances(path_or_name: PathLike, **options: Any) -> list[Utterance]:
    """Load every row in input order, labelled or not, with no splits carved or checked. Options as `open_data`."""
    return open_data(path_or_name, **options).rows


def as_labelled_clips(data: Data) -> list[Utterance]:
    """Return the rows that training would read. Without labels, a folder for each class was read as recordings."""
    if not data.is_recording:
        return data.rows
    source = ClipFolderSource(Path(data.name).expanduser().absolute(), ReadOptions())
    return source.read() if source.recognised() else data.rows


def _locate(name: str, options: ReadOptions) -> tuple[Path, str | None]:
    """Return the local path of a file, a folder, a Hub id or a built-in name, and the revision of a download."""
    # The path is not resolved, so that the paths in a linked table stay relative to the link's own folder.
    path = Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100
    if path.exists():
        return path, None
    if name == "sample":
        return Path(name), None
    if name.partition("@")[0] in PUBLISHED:
        return download(name)
    if is_hub_id(name):
        return download_dataset(name, options.subset)
    raise ValueError(f"{name} does not exist, and is none of the names sample, {', '.join(PUBLISHED)}.")


def _find_source(path: Path, options: ReadOptions) -> Source | None:
    sources = (kind(path, options) for kind in FORMATS)
    return next((source for source in sources if source.recognised()), None)


def _open_recordings(name: str, path: Path, subtitles: PathLike | None, options: ReadOptions) -> Data:
    tables = _unread_tables(path, []) if path.is_dir() else []
    hint = f"To read a table in the folder, give its own path: {list_names(_names(path, tables))}."
    has_media = files_in(path, MEDIA_SUFFIXES) if path.is_dir() else path.suffix.lower() in MEDIA_SUFFIXES
    if not has_media:
        raise ValueError(
            f"{name} is in no format that mvfa reads. Give a table ({', '.join(READERS)}), a folder with tables named "
            "train, validation and test, a recording, a folder of clips, or the files of MELD, MMSA, MSE-Adapter, "
            "IEMOCAP, DEAP or KEMDy20. In Python, whatever datasets.load_dataset returns can be given too. "
            f"{hint if tables else ''}".rstrip()
        )
    options.refuse(["unclear_labels", *LAYOUT_OPTIONS], f"the recordings at {name}")
    if not subtitles:
        options.refuse(_TRANSCRIPT_OPTIONS, "a recording without subtitles")
    from mvfa.media.recordings import read_recordings

    sources = [Path(subtitles).absolute()] if subtitles else []
    turns, usage = read_turns(sources[0], options) if sources else (None, Usage())
    rows = read_recordings(path, turns, speakers=options.speakers)
    usage.files.insert(0, path.name)
    usage.notes += [hint] if tables else []
    if path.is_dir():
        usage.skipped_files = _names(path, skipped_files(path))
    return Data(name, rows, usage, options, sources)


def _is_list_of_paths(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(each, os.PathLike) for each in data)


def _open_clips(files: Sequence[Path], subtitles: PathLike | None, options: ReadOptions) -> Data:
    from mvfa.media.recordings import read_recordings

    options.refuse([*_TRANSCRIPT_OPTIONS, "unclear_labels", *LAYOUT_OPTIONS], "a list of clips")
    rows = read_recordings(files, subtitles, speakers=options.speakers)
    return Data("The list of clips", rows, Usage(), options, [])


def _unread_tables(folder: Path, read: Iterable[str | Path]) -> list[Path]:
    """Return the tables and pickles directly in a folder that are not among the files that were read."""
    names = set(map(str, read))
    suffixes = {*READERS, ".pkl"} - {".txt"}
    return [file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in suffixes and str(file) not in names]


def _names(folder: Path, files: Iterable[Path]) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in files]
