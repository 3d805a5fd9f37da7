"""SRT and WebVTT subtitles. They are parsed here because FFmpeg drops a cue that it cannot read without a word."""

import codecs
import html
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mvfa.files import staged_file
from mvfa.media.suffixes import SUBTITLE_SUFFIXES
from mvfa.utterance import Utterance

_TIME = r"(?:(\d+):)?(\d{1,2}):(\d{1,2})(?:[.,](\d{1,3}))?"
_TIMES = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
# A line that was meant as a cue's times has a time beside an arrow, or two exact times with little between them.
_MEANT_AS_TIMES = re.compile(r"\S*\d:\d\S*\s*-->.*|.*-->\s*\d+:\d\S*|[\d:]+[.,]\d+[\s\-–—=>→]+\d+:[\d:]+[.,]\d+")
_VTT_OTHER_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s.*)?")

_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
_MARKUP = re.compile(r"</?(?:[biusvc]|font|lang|ruby|rt)(?:[.\s][^>]*)?>|<[\d:.]+>", re.IGNORECASE)
_SRT_STYLE = re.compile(r"\{\\[^}]*\}")
_NAMED = re.compile(
    r"(?:\[(?P<in_brackets>[^\]]{1,40})\]:|(?P<name>[^\W\d_][\w.'’-]*(?: [\w.'’-]+){0,2})(?::(?=\s)|：))"
    r"\s*(?P<text>.+)"
)
# SRT has no escapes, so this invisible character stands between those that a player would act on.
_JOINER = "\u2060"


@dataclass
class _Cue:
    start: float
    end: float
    lines: list[str] = field(default_factory=list)


def read_subtitles(path: str | os.PathLike[str], encoding: str | None = None) -> list[Utterance]:
    """Return one row per cue, in order of time, with its `text`, `speaker`, `start`, `end` and `origin`.

    Args:
        path: An `.srt` or `.vtt` file.
        encoding: By default UTF-8, or UTF-16 if the file starts with its byte-order mark.
    """
    path = _subtitle_path(path)
    content = _read_text(path, encoding)
    is_vtt = content.lstrip().startswith("WEBVTT")
    cues = sorted(_cues(content, is_vtt, path), key=lambda cue: cue.start)
    if not cues:
        raise ValueError(f"{path} holds no subtitles. They must be SRT or WebVTT.")

    spoken = [_voice_and_text(" ".join(cue.lines), is_vtt) for cue in cues]
    named = [_NAMED.fullmatch(text) for _, text in spoken]
    mostly_named = len(named) > max(1, 3 * named.count(None))
    rows = []
    for number, (cue, (speaker, text), match) in enumerate(zip(cues, spoken, named, strict=True), start=1):
        if match and not speaker:
            name = match["in_brackets"] or match["name"]
            # "Listen: no" opens like "Ann: no", so a name must be in capitals or in a file that names most speakers.
            if name.isupper() or mostly_named:
                speaker, text = name, match["text"]
        origin = f"{path.name}, cue {number}"
        rows.append(Utterance(id=str(number), text=text, speaker=speaker, start=cue.start, end=cue.end, origin=origin))
    return rows


def _read_text(path: Path, encoding: str | None) -> str:
    if not path.is_file():
        raise ValueError(f"{path}: file not found.")
    data = path.read_bytes()
    if encoding is None:
        encoding = "UTF-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "UTF-8"
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"{encoding!r} is not the name of an encoding. Examples are cp1252 and gb18030.") from error
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding}. Give its --encoding, such as cp1252 or gb18030.") from error


def _cues(content: str, is_vtt: bool, path: Path) -> list[_Cue]:
    """Return a cue for each line of times. Any other line is text of the cue before it, or else an error."""
    lines = [line.strip() for line in re.split(r"\r*\n|\r", content)]
    cues: list[_Cue] = []
    in_other_block = False
    for index, line in enumerate(lines):
        follows_blank = index == 0 or not lines[index - 1]
        precedes_times = index + 1 < len(lines) and _MEANT_AS_TIMES.match(lines[index + 1]) is not None
        times = _TIMES.fullmatch(line)
        if times:
            cues.append(_Cue(_seconds(*times.groups()[:4]), _seconds(*times.groups()[4:])))
            in_other_block = False
        elif not line:
            in_other_block = False
        elif in_other_block or (is_vtt and follows_blank and _VTT_OTHER_BLOCK.fullmatch(line)):
            in_other_block = True
        elif _MEANT_AS_TIMES.fullmatch(line):
            raise ValueError(
                f"{path}, line {index + 1}: cannot read the times {line!r}. Write 00:01:02,500 --> 00:01:04,000."
            )
        elif precedes_times and (line.isdigit() or (is_vtt and follows_blank)):
            continue  # This is the next cue's number or name.
        elif cues:
            cues[-1].lines.append(line)
        else:
            raise ValueError(f"{path}, line {index + 1}: this text has no times. Subtitles must be SRT or WebVTT.")
    return cues


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    whole = 3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)
    return float(f"{whole}.{fraction or 0}")


def _voice_and_text(cue: str, is_vtt: bool) -> tuple[str, str]:
    voice = _VOICE.search(cue)
    speaker = _unescaped(voice[1].strip()) if voice else ""
    if not is_vtt:
        cue = _SRT_STYLE.sub("", cue)
    text = " ".join(_MARKUP.sub("", cue).split())
    return speaker, _unescaped(text).replace(_JOINER, "")


def _unescaped(text: str) -> str:
    # On its own, `html.unescape` would also read the "&not" of "this&nothing".
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def write_subtitles(rows: Sequence[Utterance], captions: Sequence[str], path: str | os.PathLike[str]) -> None:
    """Write one cue per row.

    Args:
        rows: The turns of one recording, with their times and speakers.
        captions: The text of each row's cue. A player shows it as it is, whatever markup it holds.
        path: Its suffix, `.srt` or `.vtt`, decides the format.
    """
    path = _subtitle_path(path)
    is_vtt = path.suffix.lower() == ".vtt"
    recordings = {row.dialogue for row in rows}
    if len(recordings) > 1:
        raise ValueError(f"Subtitles belong to one recording, but there are {len(recordings)}. Write a CSV instead.")
    cues = []
    for row, caption in zip(rows, captions, strict=True):
        if row.start is None or row.end is None:
            raise ValueError(f"{row.origin or row.id} has no start and end, which subtitles need. Write a CSV instead.")
        cues.append((row.start, row.end, _cue_text(row.speaker, caption, is_vtt)))

    decimal_mark = "." if is_vtt else ","
    blocks = ["WEBVTT"] if is_vtt else []
    for number, (start, end, text) in enumerate(sorted(cues), start=1):
        blocks.append(f"{number}\n{_timestamp(start, decimal_mark)} --> {_timestamp(end, decimal_mark)}\n{text}")
    with staged_file(path) as staged:
        staged.write_text("".join(f"{block}\n\n" for block in blocks), encoding="utf-8")


def _cue_text(speaker: str, caption: str, is_vtt: bool) -> str:
    speaker = " ".join(speaker.split())
    # A blank line would end the cue.
    text = "\n".join(line.strip() for line in caption.splitlines() if line.strip())
    if is_vtt:
        voice = f"<v {html.escape(speaker, quote=False)}>" if speaker else ""
        return voice + html.escape(text, quote=False)
    named = f"{speaker}: {text}" if speaker else text
    return re.sub(r"[<{\\&]|--(?=>)", rf"\g<0>{_JOINER}", named)


def _timestamp(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(max(time, 0) * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"


def _subtitle_path(path: str | os.PathLike[str]) -> Path:
    if Path(path).suffix.lower() not in SUBTITLE_SUFFIXES:
        raise ValueError(f"{path}: subtitles must be an .srt or a .vtt file.")
    return Path(path)
