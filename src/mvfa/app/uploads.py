"""What a visitor typed and uploaded, as rows. No file is read that the visitor did not upload."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mvfa.app.folders import NamedFiles, take_uploads
from mvfa.data.feature_arrays import FeatureFile, NpyFile, as_frames
from mvfa.data.formats.table import TableSource
from mvfa.data.held_media import HeldFile
from mvfa.data.loading import open_data
from mvfa.data.options import ReadOptions
from mvfa.data.rows import with_features_loaded
from mvfa.data.tables import READERS
from mvfa.data.usage import Usage
from mvfa.digests import file_digest, value_digest
from mvfa.media.recipe import extracted_modalities
from mvfa.media.suffixes import MEDIA_SUFFIXES, VIDEO_SUFFIXES
from mvfa.models.configuration import AffectConfig
from mvfa.reading import read_options
from mvfa.utterance import Turn, Utterance


@dataclass(frozen=True)
class Upload:
    """The rows of one request.

    Attributes:
        source: The recording, the table or the folder of clips. It is `None` for an utterance without a recording.
        digest: Of the source's content. The visitor's browser keeps corrections under it.
        options: How a table was read. It is `None` for any other source.
        usage: What was used and ignored.
    """

    rows: list[Utterance]
    source: Path | None = None
    digest: str = ""
    options: ReadOptions | None = None
    usage: Usage = field(default_factory=Usage)

    @property
    def is_table(self) -> bool:
        return self.options is not None


def feature_streams(config: AffectConfig) -> list[str]:
    """Return the streams whose features were made elsewhere, and so must be uploaded."""
    return [name for name in config.streams if name not in extracted_modalities(config.feature_recipe)]


def media_suffixes(config: AffectConfig) -> list[str]:
    """Return the kinds of media that the model can take. A model of text alone takes a recording's transcript."""
    extracted = config.streams.keys() - feature_streams(config)
    if "audio" in extracted or not config.streams:
        return sorted(MEDIA_SUFFIXES)
    return sorted(VIDEO_SUFFIXES) if extracted else []


def example_table(config: AffectConfig) -> pd.DataFrame:
    """Return two rows with the columns that the model reads."""
    columns: dict[str, Any] = {"id": ["1", "2"]}
    if config.uses_text:
        columns["text"] = ["Thank you, that made my day!", "This is the third time it broke."]
    for name, spec in config.streams.items():
        if spec.get("names"):
            columns |= {f"{name}.{feature}": 0.0 for feature in spec["names"]}
        else:
            suffix = ".npy" if name in feature_streams(config) else ".mp4" if name == "video" else ".wav"
            columns[name] = [f"{name}/{number}{suffix}" for number in columns["id"]]
    return pd.DataFrame(columns)


def read_form(
    folder: Path,
    features: Mapping[str, str | None],
    text: str = "",
    speaker: str = "",
    context: str = "",
    recording: str | None = None,
    subtitles: str | None = None,
    from_camera: bool = False,
    **options: Any,
) -> Upload:
    """Return the form as one row, or as one for each turn of a recording.

    Args:
        folder: Where the uploads are kept while the result is.
        features: By stream, the uploaded `.npy` file, or `None`.
        context: Earlier turns, one on each line, each with or without a leading `Name: `.
        recording: The uploaded media file.
        subtitles: Its uploaded transcript.
        from_camera: Whether the browser has just made the recording.
        options: Fields of `ReadOptions` for the recording.
    """
    streams = {name: _frames(path, name) for name, path in features.items() if path}
    if subtitles and not recording:
        raise ValueError("Subtitles go with a recording. Upload it too.")
    if not (text.strip() or streams or recording):
        raise ValueError("There is nothing to predict from. Type a text or upload a file.")
    upload = Upload([Utterance("1", origin="The utterance")])
    if recording:
        source = _take_recording(recording, folder, from_camera)
        data = open_data(source, labels=False, subtitles=subtitles, **options)
        upload = Upload(data.rows, source, _digest([source]), usage=data.usage)
    if len(upload.rows) > 1 and (text.strip() or speaker.strip() or context.strip() or streams):
        raise ValueError(
            f"This recording has {len(upload.rows)} turns. Clear the other inputs, which describe a single one."
        )
    turns = tuple(_turn(line) for line in context.splitlines() if line.strip())
    rows = [
        replace(
            row,
            text=text.strip() or row.text,
            speaker=speaker.strip() or row.speaker,
            context=turns,
            streams=streams,
            media={name: path for name, path in row.media.items() if name not in features},
        )
        for row in upload.rows
    ]
    return replace(upload, rows=rows)


def _take_recording(recording: str, folder: Path, from_camera: bool) -> Path:
    if not from_camera:
        return take_uploads([recording], folder)[0]
    from mvfa.app.camera import completed

    return completed(Path(recording), folder)


def _frames(path: str, stream: str) -> np.ndarray:
    file = NpyFile(path, f"The {stream} features")
    # Asking for the shape first refuses a huge file before it is read.
    if 0 in file.shape:
        raise ValueError(f"{Path(path).name} is empty: its shape is {file.shape}. Remove it, or upload another.")
    return as_frames(file)


def _turn(line: str) -> Turn:
    speaker, colon, text = line.replace("：", ": ", 1).partition(": ")
    return Turn(text.strip(), speaker.strip()) if colon else Turn(line.strip())


def read_files(
    folder: Path,
    config: AffectConfig,
    table: str | None = None,
    files: Sequence[str] = (),
    columns: str = "",
    **options: Any,
) -> Upload:
    """Read a table with the files that its cells name, or clips without a table.

    Args:
        folder: Where the uploads are kept while the result is.
        table: The uploaded table, or a zip that holds it.
        files: Further uploads, each of which may be a zip.
        columns: The value of `--columns`, as it is typed in a shell.
        options: Further fields of `ReadOptions` for the table.
    """
    uploads = [table, *files] if table else list(files)
    if not uploads:
        raise ValueError("Upload a table or some clips first.")
    folder /= Path(uploads[0]).stem.strip(". ") if len(uploads) == 1 else "clips"
    taken = take_uploads(uploads, folder)
    source = folder / Path(table).name if table and Path(table).suffix.lower() in READERS else _table_among(taken)
    if source is None:
        return _read_clips(folder, taken)

    try:
        pairs = shlex.split(columns)
    except ValueError:
        raise ValueError("--columns has a quotation mark that is not closed.") from None
    given = read_options({**options, "columns": pairs or None})
    reading = ReadOptions(modalities=config.modalities, labels=False, **given)
    # Unlike `open_data`, the source opens no file that a cell names, and keeps no copy of the rows.
    reader = TableSource(source, reading)
    named = NamedFiles(taken, folder, source)
    rows = with_features_loaded([_with_uploads(row, named, config) for row in reader.read()], reading)
    return Upload(rows, source, _digest([source], reading.sheet), reading, reader.usage)


def _table_among(files: Sequence[Path]) -> Path | None:
    """Return the table that lies highest in the folders. Those below it may hold a clip's frames."""
    tables = [file for file in files if file.suffix.lower() in READERS.keys() - {".txt"}]
    highest = min((len(file.parts) for file in tables), default=0)
    tables = [file for file in tables if len(file.parts) == highest]
    if len(tables) > 1:
        raise ValueError(f"There are {len(tables)} tables among the files. Upload the one to predict as the table.")
    return tables[0] if tables else None


def _read_clips(folder: Path, files: Sequence[Path]) -> Upload:
    clips = [file for file in files if file.suffix.lower() in MEDIA_SUFFIXES]
    if not clips:
        raise ValueError("There is neither a table nor an audio or video file among the uploads.")
    # `open_data` might find a data set in the folder, and follow its paths.
    from mvfa.media.recordings import read_recordings

    rows = read_recordings(folder)
    read = {path for row in rows for path in row.media.values()}
    skipped = [file.relative_to(folder).as_posix() for file in files if str(file) not in read]
    return Upload(rows, folder, _digest(sorted(clips)), usage=Usage(skipped_files=skipped))


def _with_uploads(row: Utterance, named: NamedFiles, config: AffectConfig) -> Utterance:
    """Replace each path in a row by that of the uploaded file."""
    if name := min(row.media.keys() & feature_streams(config), default=""):
        raise ValueError(
            f"{row.origin} names the media file {Path(row.media[name]).name}, but this model takes {name} as features "
            "that were made elsewhere. Name a .npy file there."
        )
    streams, notes = dict(row.streams), row.notes
    for name, frames in row.streams.items():
        if isinstance(frames, FeatureFile):
            streams[name] = file = replace(frames, path=named.find(frames.path, row.origin))
            if isinstance(file, NpyFile) and 0 in file.shape:
                notes += (f"empty file: {Path(file.path).name}",)
    # A held file is a clip that the table itself contains.
    media = {
        name: path if isinstance(path, HeldFile) else named.find(path, row.origin) for name, path in row.media.items()
    }
    return replace(row, streams=streams, media=media, notes=notes, left_out={})


def _digest(files: Iterable[Path], sheet: str | None = None) -> str:
    return value_digest([file_digest(file) for file in files], sheet)
