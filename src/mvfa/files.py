"""Writing files so that they appear whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


@contextmanager
def staged_folder(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` once the block has ended without an error."""
    target = Path(folder)
    target.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target, prefix=".partial-") as scratch:
        yield Path(scratch)
        for file in sorted(Path(scratch).iterdir()):
            file.replace(target / file.name)


@contextmanager
def staged_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has ended without an error."""
    with staged_folder(Path(path).parent) as scratch:
        yield scratch / Path(path).name


def write_text(text: str, path: str | os.PathLike[str]) -> None:
    with staged_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(value: Any, path: str | os.PathLike[str]) -> None:
    write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", path)
