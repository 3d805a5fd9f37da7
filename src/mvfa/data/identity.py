"""Telling which rows are copies of each other, and which rows of a table were seen before.

Rows are taken as they were read, before any media file became features. Every key is a hash, so it can be stored
without the words or names that it stands for.
"""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from mvfa.data.collector import collector_paused
from mvfa.data.feature_arrays import NpyFile, as_frames, is_npy
from mvfa.data.input_cells import cell_columns
from mvfa.data.options import DEFAULT_STREAMS, fold
from mvfa.sequences import evenly_spaced
from mvfa.utterance import Utterance

# Rows share features with fewer distinct values than this by chance, as they share answers on a scale.
_DISTINCT_VALUES = 6
# A clip or a frame that goes with more texts than this is a placeholder, such as silence or an imputed mean.
_TEXTS_PER_SIGNAL = 3
# A text of this many words is a copy wherever it stands. A shorter one in a dialogue depends on its context.
_DISTINCT_WORDS = 8
# A typo changes one end of a text at most, so this many characters at either end help to find it again.
_END_CHARACTERS = 8
_FEW_VANISHED = 0.05
# Fewer rows than this may share their words with another table by chance.
_FEW_ROWS = 10
_PART_CHARACTERS = 14
_PEOPLE = ("speaker", "group")
_NOT_WORDS = re.compile(r"[\W_]+")
_SAMPLED_FRAMES = 16
_SAMPLED_CELLS = 16
_SAMPLED_BYTES = 2**16
_COMMON = "~"  # This starts the digest of a signal that unrelated rows may share.

Keys = dict[str, str]


@collector_paused()
def row_keys(rows: Sequence[Utterance]) -> list[Keys]:
    """Return a few anonymous keys for each row. None depends on the label, or on which modalities were read.

    Returns:
        For each row, those of these keys that it has. Rows with the same `content` or `signal` are copies.

        - `content`: its text and signals, and its dialogue's where a short text depends on its context.
        - `signal`: its clips and features, where chance would not make them equal.
        - `place`: its text and signals, with the names of its dialogue and speaker.
        - `numbers`: its text and its `<stream>.<name>` cells of the streams that are read only when named.
        - `parts`: its words without their punctuation, and each clip or stream alone, with spaces between the keys.
        - `id`, `head`, `tail`: its id, which is its number by default, and the two ends of its text.
        - `speaker`, `group`: their names.
    """
    texts = [" ".join(row.text.casefold().split()) for row in rows]
    signals = [_signals(row) for row in rows]
    inputs = [digest(text, signal) for text, signal in zip(texts, signals, strict=True)]
    texts_of_signal = defaultdict(set)
    dialogues = defaultdict(list)
    for row, text, signal, own in zip(rows, texts, signals, inputs, strict=True):
        texts_of_signal[signal].add(text)
        if row.dialogue:
            dialogues[row.split, row.dialogue].append(own)
    contexts = {dialogue: digest(sorted(turns)) for dialogue, turns in dialogues.items() if len(turns) > 1}

    # Names and the ends of texts repeat, so each is hashed once.
    short_digest = cache(digest)
    all_keys = []
    for row, text, signal, own, cells in zip(rows, texts, signals, inputs, _named_cells(rows), strict=True):
        keys = {"id": digest(row.id)}
        if text:
            keys["head"] = short_digest(text[:_END_CHARACTERS])
            keys["tail"] = short_digest(text[-_END_CHARACTERS:])
        for name in _PEOPLE:
            if person := getattr(row, name):
                keys[name] = short_digest(person.casefold())
        rare = [each[:_PART_CHARACTERS] for each in signal if not each.startswith(_COMMON)]
        words = _NOT_WORDS.sub("", text)
        keys["parts"] = " ".join([digest(words), *rare] if words else rare)
        if rare and len(texts_of_signal[signal]) <= _TEXTS_PER_SIGNAL:
            keys["signal"] = digest(signal)
        context = contexts.get((row.split, row.dialogue)) or [turn.text for turn in row.context]
        if text or signal:
            stands_alone = "signal" in keys or len(text.split()) >= _DISTINCT_WORDS or not context
            keys["content"] = own if stands_alone else digest(own, context)
            if row.dialogue:
                keys["place"] = digest(own, row.dialogue, row.speaker)
        if len(set(cells)) >= _DISTINCT_VALUES:
            keys["numbers"] = digest(text, cells)
        all_keys.append(keys)
    return all_keys


def _named_cells(rows: Sequence[Utterance]) -> list[tuple[object, ...]]:
    """Return some of each row's `<stream>.<name>` cells, of the streams that `Utterance.left_out` does not cover."""
    dotted = [header for header in (rows[0].cells if rows else ()) if "." in header]
    headers = sorted(header for header in dotted if fold(header).partition(".")[0] not in (*DEFAULT_STREAMS, "label"))
    columns = cell_columns(rows, evenly_spaced(headers, _SAMPLED_CELLS))
    return list(zip(*columns.values(), strict=True)) or [()] * len(rows)


def copy_keys(keys: Keys) -> list[str]:
    """Return those of a row's keys that only its copies share."""
    return [keys[name] for name in ("content", "signal") if name in keys]


@collector_paused()
def find_rows(rows: Sequence[Utterance], stored: Sequence[Mapping[str, str]]) -> list[int | None]:
    """Find rows among those whose keys were stored, even after the table was sorted, extended or corrected.

    Args:
        rows: The whole of the later table.
        stored: What `row_keys` gave for the earlier one, in any order.

    Returns:
        For each row, its position in `stored`, or `None` if it is new. Of several stored copies it is the one with
        the row's id, and otherwise the first.
    """
    keys = row_keys(rows)
    found: list[int | None] = [None] * len(rows)
    for names in (("content", "id"), ("place",), ("content",), ("signal",), ("numbers",)):
        sought = [row for row, each in enumerate(keys) if found[row] is None and names[0] in each]
        if not sought:
            continue
        first: dict[tuple[str | None, ...], int] = {}
        for position, each in enumerate(stored):
            first.setdefault(tuple(map(each.get, names)), position)
        for row in sought:
            found[row] = first.get(tuple(map(keys[row].get, names)))
    if None in found:
        _find_reworked(keys, stored, found)
        _find_corrected(keys, stored, found)
    return found


def _find_reworked(keys: Sequence[Keys], stored: Sequence[Mapping[str, str]], found: list[int | None]) -> None:
    """Fill in `found` for a table whose columns were added, removed or recomputed, by the parts that stayed.

    A part counts only if one row of each table has it, and no other person is named for it. So scripted sentences and
    stock answers pair nothing.
    """
    stored_parts = _unique_parts(stored)
    taken = set(found)
    pairs: dict[int, int] = {}
    for part, row in _unique_parts(keys).items():
        position = stored_parts.get(part)
        if position is None or position in taken or found[row] is not None or row in pairs:
            continue
        named = [name for name in _PEOPLE if name in keys[row] and name in stored[position]]
        if all(keys[row][name] == stored[position][name] for name in named):
            pairs[row] = position
            taken.add(position)
    matched = len(found) - found.count(None) + len(pairs)
    if 2 * matched >= min(len(keys), len(stored)) and matched >= min(_FEW_ROWS, len(stored)):
        for row, position in pairs.items():
            found[row] = position


def _unique_parts(keys: Sequence[Mapping[str, str]]) -> dict[str, int]:
    """Return each part that only one row has, with that row's position."""
    parts = [(part, position) for position, each in enumerate(keys) for part in each["parts"].split()]
    counts = Counter(part for part, _ in parts)
    return {part: position for part, position in parts if counts[part] == 1}


def _find_corrected(keys: Sequence[Keys], stored: Sequence[Mapping[str, str]], found: list[int | None]) -> None:
    """Pair the new rows with stored rows that have vanished, by id or by one end of the text, and fill in `found`.

    Unrelated rows share such keys too. So they count only in a table that is evidently the stored one, and one of
    them alone counts only if few stored rows have vanished.
    """
    matched = [(row, position) for row, position in enumerate(found) if position is not None]
    if 2 * len(matched) < min(len(keys), len(stored)):
        return
    kept_ids = sum(keys[row]["id"] == stored[position]["id"] for row, position in matched)
    ids_agree = 2 * kept_ids > len(matched)
    present = {stored[position].get("content") for _, position in matched}
    vanished = [position for position, each in enumerate(stored) if each.get("content") not in present]
    evidence: list[tuple[str, ...]] = [("id", "head"), ("id", "tail"), ("head", "tail")]
    if len(vanished) <= max(1, _FEW_VANISHED * len(stored)):
        evidence += [("id",), ("head",), ("tail",)]
    for names in evidence:
        if "id" in names and not ids_agree:
            continue
        taken = set(found)
        candidates = defaultdict(list)
        for position in vanished:
            if position not in taken:
                candidates[tuple(map(stored[position].get, names))].append(position)
        for row, each in enumerate(keys):
            values = tuple(map(each.get, names))
            if found[row] is None and None not in values and candidates[values]:
                found[row] = candidates[values].pop(0)


def digest(*parts: object) -> str:
    """Return 14 hexadecimal digits that stand for texts, numbers and containers of them, in any process."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=7).hexdigest()


def features_digest(frames: np.ndarray, names: tuple[str, ...] | None = None) -> str:
    """Return a digest of one row's (frames, width) features. Named ones give the same in any order of columns."""
    sample = evenly_spaced(frames, _SAMPLED_FRAMES)
    if sample.dtype != np.float32:
        sample = as_frames(sample)
    values = (sample.take(_alphabetical(names), axis=1) if names else sample).ravel()
    # The values are compared by their bits, under which one NaN equals another.
    distinct = set(evenly_spaced(values, 64).view(np.uint32).tolist())
    mark = _COMMON if len(distinct) < _DISTINCT_VALUES else ""
    return mark + hashlib.blake2b(values.tobytes(), digest_size=8, salt=len(frames).to_bytes(8)).hexdigest()


def input_files(row: Utterance) -> list[str]:
    """Return the paths of the files that a row still names, with those of the modalities that were not read."""
    if not row.media and not row.left_out:
        return []
    return [*filter(None, row.media.values()), *filter(_is_path, row.left_out.values())]


def media_files(row: Utterance) -> set[str]:
    """Return those of a row's `input_files` that are media."""
    return {path for path in input_files(row) if not is_npy(path)}


def _is_path(source: str) -> bool:
    return os.sep in source


@lru_cache(maxsize=64)
def _alphabetical(names: tuple[str, ...]) -> np.ndarray:
    return np.argsort(names)


def _signals(row: Utterance) -> tuple[str, ...]:
    """Return a digest of each of a row's streams and clips, without the modality under which it was read."""
    signals = {features_digest(frames, row.feature_names.get(name)) for name, frames in row.streams.items()}
    for path in media_files(row):
        cut = [
            float(value) if value is not None else None for value in (row.start or 0, row.end, row.channel, row.face)
        ]
        signals.add(digest(_file_digest(path), cut))
    for source in row.left_out.values():
        if not _is_path(source):
            signals.add(source)
        elif is_npy(source):
            signals.add(_npy_digest(source))
    return tuple(sorted(signals - {""}))


def _npy_digest(path: str) -> str:
    file = NpyFile(path, path)
    try:
        return "" if 0 in file.shape else features_digest(as_frames(file))
    except ValueError:
        return ""  # A file that no model reads may be absent or damaged.


def _file_digest(path: str) -> str:
    """Return a digest of a file's size, beginning, middle and end. A file that cannot be read is known by its path."""
    try:
        size = Path(path).stat().st_size
        if size:
            content = hashlib.blake2b(salt=size.to_bytes(8))
            with Path(path).open("rb") as file:
                for offset in range(0, size, max(_SAMPLED_BYTES, (size - _SAMPLED_BYTES) // 2)):
                    file.seek(offset)
                    content.update(file.read(_SAMPLED_BYTES))
            return content.hexdigest()
    except (OSError, ValueError):
        pass
    return path
