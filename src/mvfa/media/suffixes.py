"""Finding media files by their names, without any media library."""

import os
from pathlib import Path

AUDIO_SUFFIXES = frozenset({".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wma"})
VIDEO_SUFFIXES = frozenset({".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
MEDIA_SUFFIXES = AUDIO_SUFFIXES | VIDEO_SUFFIXES
SUBTITLE_SUFFIXES = frozenset({".srt", ".vtt"})


def files_in(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """List the files of these kinds at any depth, in order of name, without hidden ones such as macOS's `._` stubs."""
    return [file for file in _visible(folder) if file.suffix.lower() in suffixes and file.is_file()]


def skipped_files(folder: str | os.PathLike[str]) -> list[Path]:
    """List what reading a folder of recordings leaves out, apart from hidden files.

    These are files of other kinds, links that lead nowhere, and links to folders, which are not followed.
    """
    read = set(files_in(Path(folder), MEDIA_SUFFIXES))
    return [path for path in _visible(Path(folder)) if path not in read and (path.is_symlink() or not path.is_dir())]


def _visible(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.rglob("*") if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
