"""Converting a source to Arrow once, and finding the result again without reading the source."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa

from mvfa.cache import TABLES, Lease
from mvfa.data.arrow_rows import write_rows
from mvfa.data.feature_arrays import NpyFile
from mvfa.data.source import Source
from mvfa.data.usage import Usage
from mvfa.files import naming_full_disk

_ROWS = "rows.arrow"
_USAGE = "usage.json"


@dataclass(frozen=True)
class Converted:
    """A source in the cache.

    Attributes:
        path: The Arrow stream of its rows.
        usage: What was used and ignored when it was read.
        npy_files: The .npy files that its cells name.
        lease: Keeps the entry from being removed for as long as this object lives.
    """

    path: Path
    usage: Usage
    npy_files: list[str]
    lease: Lease

    def table(self) -> pa.Table:
        """Return the rows as a memory-mapped table."""
        return pa.ipc.open_stream(pa.memory_map(str(self.path))).read_all()


def convert(source: Source, cache_dir: str | os.PathLike[str] | None = None) -> Converted:
    """Return a source's rows from the cache. They are read again if a file, an option or the readers' code changed.

    Args:
        cache_dir: A folder to use in place of mvfa's cache of tables. Its size is not capped.
    """
    lease = TABLES.lease(None if cache_dir is None else Path(cache_dir) / "mvfa")
    # Only reading a table shows which .npy files it names. So their list is kept under the key of the table, and
    # the rows under a key that covers those files too.
    source_key = _key(_readers_digest() + repr(source), source.files())
    listing = lease.path(source_key, ".json")
    if listing.is_file():
        npy_files = json.loads(listing.read_bytes())
        folder = lease.path(_key(source_key, npy_files))
        if folder.is_dir():
            return Converted(folder / _ROWS, Usage(**json.loads((folder / _USAGE).read_bytes())), npy_files, lease)

    rows = source.read()
    if not rows:
        raise ValueError(f"{source.path} has no rows.")
    streams: Iterable[object] = (frames for row in rows for frames in row.streams.values())
    npy_files = list(dict.fromkeys(frames.path for frames in streams if isinstance(frames, NpyFile)))
    key = _key(source_key, npy_files)
    with naming_full_disk(lease.folder):
        with lease.writing(key) as scratch:
            scratch.mkdir()
            write_rows(rows, scratch / _ROWS)
            (scratch / _USAGE).write_text(json.dumps(source.usage.to_dict()))
        with lease.writing(source_key, ".json") as scratch:
            scratch.write_text(json.dumps(npy_files))
    lease.trim()
    return Converted(lease.path(key) / _ROWS, source.usage, npy_files, lease)


@cache
def _readers_digest() -> str:
    modules = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()


def _key(text: str, files: Iterable[str | Path]) -> str:
    """Return a digest of a text, and of the names, sizes and times of some files, which need not exist."""
    digest = hashlib.sha256(ascii(text).encode())
    for file in map(str, files):
        try:
            stat = os.stat(file)  # noqa: PTH116
            # The change time moves even when a copy restores the modification time.
            digest.update(ascii((file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        except OSError:
            digest.update(ascii(file).encode())
    return digest.hexdigest()[:32]
