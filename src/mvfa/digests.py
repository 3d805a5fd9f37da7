"""Digests of files and values, which name cache entries and tell whether a model folder has changed."""

import hashlib
import json
import os
from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")

_MODEL_SUFFIXES = {".bin", ".json", ".safetensors"}


def once_per_file(function: Callable[[Path], Value]) -> Callable[[Path], Value]:
    """Remember a function's result for a file until that file changes."""

    @lru_cache(maxsize=65536)
    def remembered(path: Path, state: tuple[int, int, int]) -> Value:
        return function(path)

    @wraps(function)
    def look_up(path: Path) -> Value:
        status = path.stat()
        return remembered(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    return look_up


@once_per_file
def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(*values: object) -> str:
    """Return the SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def model_folder_digest(folder: str | os.PathLike[str]) -> str:
    """Return a digest of the weights and settings in a model's folder.

    Stored feature recipes hold this value, so the way it is computed cannot change.
    """
    files = sorted(file for file in Path(folder).glob("[!.]*") if file.suffix in _MODEL_SUFFIXES)
    return value_digest([file_digest(file) for file in files])
