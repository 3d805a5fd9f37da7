"""The text of a file."""

import json
from pathlib import Path


def read_text(path: Path, encoding: str | None) -> str:
    """Return a file's text, without a byte-order mark.

    Args:
        encoding: By default UTF-8, or UTF-16 or UTF-32 where the first bytes show it.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        text = data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not an encoding that Python knows.") from None
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].count(b"\n") + 1
        raise ValueError(
            f"{path}, line {line}: the file is not {encoding or 'UTF-8'}. Save it as UTF-8, or name its encoding "
            "with --encoding, such as cp1252, gb18030 or utf-16."
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL characters. If it is UTF-16, pass --encoding utf-16-le or utf-16-be.")
    return text
