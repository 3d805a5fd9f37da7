"""From the input's own headers to our column names, and the account of which were used."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from mvfa.data.input_cells import single_values
from mvfa.data.options import COLUMNS, DEFAULT_STREAMS, ReadOptions, fold
from mvfa.data.raw_table import RawTable
from mvfa.data.usage import list_names

# What tables often call our columns. These names give a hint, and are never read without being asked for.
_OTHER_NAMES = {
    "text": ("text", "utterance", "sentence", "transcript", "transcription", "message", "comment", "review", "tweet"),
    "label": ("label", "emotion", "sentiment", "class", "target", "score", "rating"),
    "speaker": ("speaker", "who", "actor", "author"),
    "dialogue": ("dialogue", "dialog", "conversation", "conv"),
    "group": ("group", "subject", "participant"),
    "split": ("split", "mode", "partition"),
    "audio": ("audio", "wav", "speech", "sound", "recording", "file", "filename", "path"),
    "video": ("video", "vision", "visual"),
}
_OURS = {other: ours for ours, others in _OTHER_NAMES.items() for other in others}
_ENDING = re.compile(r"[ _-](id|name|path|file|text|label)$")
# The emotions of Ekman, Plutchik, SemEval and GoEmotions, with the adjectives that acted corpora use.
EMOTIONS = frozenset(
    """admiration amusement anger angry annoyance anticipation approval calm caring confusion contempt curiosity desire
    disappointment disapproval disgust disgusted embarrassment excited excitement fear fearful frustrated frustration
    gratitude grief guilt happiness happy joy love nervousness neutral optimism pessimism pride realization relief
    remorse sad sadness shame surprise surprised trust""".split()  # noqa: SIM905
)
_DIMENSIONS = ("valence", "arousal", "dominance")
_HINTED_COLUMNS = 200


def with_our_names(
    table: RawTable, options: ReadOptions, name: object, needs_label: bool = True, unrepeated: Collection[str] = ()
) -> RawTable:
    """Return the table with its headers in lower case, and renamed or dropped as the options say.

    Args:
        name: What messages call the table.
        needs_label: Whether a label column that the options name must be there. A test table often has none.
        unrepeated: The headers of the columns that a prediction table is not to repeat.
    """
    found = {fold(header): header for header in table.columns}
    headers = dict(found)
    renamed: dict[str, str] = {}
    given = {fold(ours) for ours in options.columns or ()}
    for ours, theirs in options.renames.items():
        is_label = ours.partition(".")[0] == "label"
        matches = _matches(ours, theirs, found) if theirs else {}
        if theirs and not matches:
            is_optional = is_label and not (options.labels and (needs_label or "label" in found))
            if ours in given and not is_optional:
                raise ValueError(f"{name} has no column {theirs!r}. Its columns are {list_names(table.columns)}.")
            continue
        for replaced in (*_family(ours, found), *matches.values(), *(["label"] if is_label else [])):
            headers.pop(replaced, None)
        renamed |= {new: found[old] for new, old in matches.items()}
    headers |= renamed
    columns = {ours: table.columns[header] for ours, header in headers.items()}
    table.usage.unused_columns = list(table.columns)
    repeated = {header: cells for header, cells in table.columns.items() if header not in unrepeated}
    return replace(table, columns=columns, headers=headers, input_columns=single_values(repeated))


def _family(name: str, names: Iterable[str]) -> list[str]:
    """Return the column of this name, and the `<name>.<feature>` columns."""
    return [each for each in names if each == name or each.startswith(f"{name}.")]


def _matches(ours: str, theirs: str, names: Collection[str]) -> dict[str, str]:
    """Return the present name of each column that `ours=theirs` renames, under its new name."""
    if ours in COLUMNS and ours != "label":
        return {ours: theirs} if theirs in names else {}
    family = _family(theirs, names)
    if family:
        return {ours + name.removeprefix(theirs): name for name in family}
    # Patterns and lists gather features. A leading `audio_` is dropped, so that `audio_pitch` becomes `audio.pitch`.
    patterns = [pattern.strip() for pattern in theirs.split(",")]
    matches = [[name for name in names if name == pattern or fnmatchcase(name, pattern)] for pattern in patterns]
    if not all(matches):
        return {}
    pairs = [(pattern, name) for pattern, each in zip(patterns, matches, strict=True) for name in each]
    return {f"{ours}.{_own_part(ours, pattern, name)}": name for pattern, name in pairs}


def _own_part(ours: str, pattern: str, name: str) -> str:
    """Return a column's name within its family. That of a label is what the star stands for: `joy` for `*_votes`."""
    if ours == "label" and pattern.count("*") == 1:
        before, _, after = pattern.partition("*")
        return name.removeprefix(before).removesuffix(after).strip(" _.-") or name
    return re.sub(rf"^{re.escape(ours)}[ _.-]", "", name)


def record_columns(table: RawTable, used: dict[str, list[str]], options: ReadOptions, hints: bool = True) -> None:
    """Note in the table's usage which columns were read, and hint at unused ones that look like ours.

    Args:
        used: For each of our columns and streams, the names of the columns that it was read from.
        hints: Whether to hint. A published format has its own meaning for each column.
    """
    usage = table.usage
    for ours, names in used.items():
        headers = list(dict.fromkeys(table.headers[name] for name in names if name in table.headers))
        if headers:
            usage.columns[ours] = headers
    read = {fold(header) for headers in usage.columns.values() for header in headers}
    if not options.labels:
        read |= {fold(table.headers[name]) for name in _family("label", table.headers)}
    usage.unused_columns = [header for header in usage.unused_columns if fold(header) not in read]
    if hints:
        usage.notes += column_hints(usage.unused_columns, [*table.columns, *usage.columns], options)


def likely_column(name: str) -> str | None:
    """Return the column of ours that a header in lower case is, or is a common name for."""
    return name if name in COLUMNS else _OURS.get(_ENDING.sub("", name))


def column_hints(unused: Collection[str], present: Collection[str], options: ReadOptions) -> list[str]:
    """Return a sentence for each of our columns that the table lacks, and that an unused header resembles."""
    settled = {name.partition(".")[0] for name in present} | set(options.renames)
    settled |= {stream for stream in DEFAULT_STREAMS if not options.wants(stream)}
    if not options.labels:
        settled.add("label")
    hints = {}
    for stream in options.streams or DEFAULT_STREAMS:
        features = [header for header in unused if re.match(rf"{re.escape(stream)}[ _-]", fold(header))]
        if stream not in settled and features and not all(_ENDING.search(fold(header)) for header in features):
            pattern = fold(features[0])[: len(stream) + 1] + "*"
            hints[stream] = f"To read {list_names(features)} as {stream} features, pass --columns '{stream}={pattern}'."
    emotions = [header for header in unused if fold(header) in EMOTIONS or fold(header) in _DIMENSIONS]
    if "label" not in settled and len(emotions) > 1:
        hints["label"] = f"If {list_names(emotions)} are the labels, pass --columns 'label={','.join(emotions)}'."
    # The fields of a file's name are codes, whatever they are called.
    named = [header for header in unused if f"{{{fold(header)}" not in (options.name_pattern or "").lower()]
    for header in named[:_HINTED_COLUMNS]:
        for close in get_close_matches(_ENDING.sub("", fold(header)), _OURS, n=1, cutoff=0.8):
            ours = _OURS[close]
            if ours not in settled:
                hints.setdefault(ours, f"If {header!r} holds the {ours}, pass --columns '{ours}={header}'.")
    return list(hints.values())
