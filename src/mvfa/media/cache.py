"""What has been extracted, on disk, under a name made from a file's content and the settings that apply."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps
from pathlib import Path
from typing import TypeVar

import numpy as np
from huggingface_hub import cached_assets_path

from mvfa.files import staged_file

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """One modality of one clip: its features or transcript, or `None` with the cause among the notes."""

    value: np.ndarray | str | None
    notes: tuple[str, ...] = ()


def once_per_file(function: Callable[[Path], T]) -> Callable[[Path], T]:
    """Remember a result until the file changes, so that the turns of a long recording share one reading."""
    remembered = lru_cache(maxsize=65536)(lambda path, *state: function(path))

    @wraps(function)
    def look_up(path: Path) -> T:
        status = path.stat()
        return remembered(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    return look_up


@once_per_file
def content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class ResultCache:
    """One file per result, which appears whole or not at all, so runs can share the folder and be killed."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(folder or cached_assets_path("mvfa", "media", "features"))

    def get(self, key: str) -> Result | None:
        try:
            with self._path(key).open("rb") as file, np.load(file) as stored:
                fields = json.loads(stored["fields"].item())
                return Result(stored.get("features", fields["text"]), tuple(fields["notes"]))
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):  # absent, or torn by a power cut
            return None

    def put(self, key: str, result: Result) -> None:
        fields = json.dumps({"text": result.value if isinstance(result.value, str) else None, "notes": result.notes})
        with staged_file(self._path(key)) as path:
            if isinstance(result.value, np.ndarray):
                np.savez(path, fields=fields, features=result.value)
            else:
                np.savez(path, fields=fields)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.npz"
