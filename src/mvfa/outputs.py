"""The one rule for what a command may replace.

An input is never replaced. Any other file is replaced only if mvfa wrote it and nobody has changed it since, or if the
user gives `--overwrite`. To know its own outputs again, mvfa keeps a digest of each in its cache. Where that is lost,
the worst that happens is a refusal.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants

from mvfa.digests import file_digest
from mvfa.files import nearest_existing, staged_file


class Outputs:
    """Guards the files that one command writes.

    Args:
        inputs: The files that the command reads, and the folders of the models that it loads.
        overwrite: Whether a file that is no input, and no earlier output either, may be replaced.

    Example:
        >>> outputs = Outputs(inputs=["rows.csv"])
        >>> outputs.check("predictions.csv")  # before the work
        >>> with outputs.writing("predictions.csv") as scratch:
        ...     write_table(table, scratch)
    """

    def __init__(self, inputs: Iterable[str | os.PathLike[str]] = (), overwrite: bool = False) -> None:
        self.inputs = [Path(each).expanduser() for each in inputs]
        self.overwrite = overwrite

    def check(self, path: str | os.PathLike[str]) -> None:
        """Raise a `ValueError` unless the command may write to `path`."""
        path = Path(path)
        self.refuse_input(path)
        if path.exists() and not path.is_file():
            raise ValueError(f"The output {path} is a folder or a device. Give the name of a file.")
        check_writable(path.resolve().parent)
        if path.exists() and not self.overwrite and not is_earlier_output(path):
            raise ValueError(
                f"{path} exists, and mvfa did not write it, or it has been edited since. "
                "Choose another name, or give --overwrite."
            )

    def refuse_input(self, path: Path) -> None:
        """Raise a `ValueError` if `path` is one of the inputs, under any name, or would become one."""
        if not path.exists():
            # A data set's reader also names files that it would read if they existed, such as a folder's test.csv.
            if any(each.name == path.name and each.resolve() == path.resolve() for each in self.inputs):
                raise ValueError(f"The output {path} would be read as a part of the input. Choose another name.")
            return
        for each in self.inputs:
            if _is_or_holds(each, path):
                raise ValueError(f"The output {path} would replace the input {each}. Choose another name.")

    @contextmanager
    def writing(self, path: str | os.PathLike[str]) -> Iterator[Path]:
        """Yield a scratch file with the same name, which becomes `path` once the block has ended without an error."""
        with staged_file(path) as scratch:
            yield scratch
            # The work may have taken hours, in which somebody may have saved a file under this name.
            self.check(path)
            remember_output(scratch)


def check_writable(folder: Path) -> None:
    """Raise a `ValueError` unless files can be made in `folder`, which need not exist yet."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise ValueError(f"Cannot write into {folder}: {existing} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write into {folder}: you have no permission to write in {existing}.")


def is_earlier_output(path: Path) -> bool:
    """Whether the file holds exactly what one of mvfa's commands once wrote."""
    return _entry(path).exists()


def remember_output(path: Path) -> None:
    """Note the content of a file that a command wrote, so that a later one may replace it."""
    # A cache that cannot be written to must not cost the user the output itself.
    with suppress(OSError):
        entry = _entry(path)
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.touch()


def _entry(path: Path) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "mvfa", "outputs", file_digest(path))


def _is_or_holds(source: Path, path: Path) -> bool:
    """Whether `path` is the input `source`, or one of the files of that folder."""
    if source.is_dir():
        is_inside = any(file.exists() and path.samefile(file) for file in source.iterdir())
        return is_inside and not (path.is_file() and is_earlier_output(path))
    return source.exists() and path.samefile(source)
