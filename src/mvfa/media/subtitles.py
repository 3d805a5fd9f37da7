"""SRT and WebVTT subtitles."""

import html
import os
import re
from collections.abc import Sequence
from pathlib import Path

from mvfa.files import staged_file
from mvfa.media.decoding import MediaError, open_file
from mvfa.media.suffixes import SUBTITLE_SUFFIXES
from mvfa.utterance import Utterance

_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
_MARKUP = re.compile(r"</?(?:[biusvc]|font|lang|ruby|rt)(?:[.\s][^>]*)?>|<[\d:.]+>", re.IGNORECASE)
_SRT_STYLE = re.compile(r"\{\\[^}]*\}")
_NAME = re.compile(r"(?:\[([^\]]{1,40})\]:|([^\W\d_][\w.'’-]*(?: [\w.'’-]+){0,2})(?::(?=\s)|：))\s*(.+)")
_JOINER = "\u2060"  # invisible; SRT has no escapes, so it stands between characters that a player would act on


def read_subtitles(path: str | os.PathLike[str]) -> list[Utterance]:
    """Give one row per cue, in order of time, with its `text`, `speaker`, `start`, `end` and `origin`."""
    path = _subtitle_path(path)
    try:
        with open_file(path) as container:
            packets = [packet for packet in container.demux(*container.streams.subtitles) if packet.size]
            cues = [(bytes(p), float(p.pts * p.time_base), float((p.pts + p.duration) * p.time_base)) for p in packets]
            srt = container.format.name == "srt"
        spoken = [(*_voice_and_text(data.decode(), srt), start, end) for data, start, end in cues]
    except MediaError as error:
        raise ValueError(f"{path}: {error}. Subtitles must be SRT or WebVTT.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8. Save it as UTF-8.") from error
    if not spoken:
        raise ValueError(f"{path} holds no subtitles.")
    names = [match[1] or match[2] if (match := _NAME.fullmatch(text)) else "" for _, text, _, _ in spoken]
    mostly_named = len(names) > max(1, 3 * names.count(""))
    rows = []
    for number, (name, (speaker, text, start, end)) in enumerate(zip(names, spoken, strict=True), start=1):
        # "Listen: no" opens like "Ann: no", so a name must be in capitals or in a file that names most speakers.
        if name and not speaker and (name.isupper() or mostly_named):
            speaker, text = name, _NAME.sub(r"\3", text)
        origin = f"{path.name}, cue {number}"
        rows.append(Utterance(id=str(number), text=text, speaker=speaker, start=start, end=end, origin=origin))
    return rows


def _voice_and_text(cue: str, srt: bool) -> tuple[str, str]:
    voice = _VOICE.search(cue)
    text = " ".join(_MARKUP.sub("", _SRT_STYLE.sub("", cue) if srt else cue).split())
    return _unescaped(voice[1].strip()) if voice else "", _unescaped(text).replace(_JOINER, "")


def _unescaped(text: str) -> str:
    """`html.unescape` alone would also read the "&not" of "this&nothing"."""
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def write_subtitles(rows: Sequence[Utterance], captions: Sequence[str], path: str | os.PathLike[str]) -> None:
    """Write one cue per row, with its times, its speaker and its caption, as SRT or WebVTT by the path's suffix."""
    path = _subtitle_path(path)
    vtt = path.suffix.lower() == ".vtt"
    if len(recordings := {row.dialogue for row in rows}) > 1:
        raise ValueError(f"Subtitles belong to one recording, but there are {len(recordings)}. Write a CSV instead.")
    cues = []
    for row, caption in zip(rows, captions, strict=True):
        if row.start is None or row.end is None:
            raise ValueError(f"{row.origin or row.id} has no start and end, which subtitles need. Write a CSV instead.")
        speaker = " ".join(row.speaker.split())
        text = "\n".join(line.strip() for line in caption.splitlines() if line.strip())  # a blank line ends a cue
        if vtt:
            text = (f"<v {html.escape(speaker, quote=False)}>" if speaker else "") + html.escape(text, quote=False)
        else:
            text = re.sub(r"[<{\\&]|--(?=>)", rf"\g<0>{_JOINER}", f"{speaker}: {text}" if speaker else text)
        cues.append((row.start, row.end, text))
    mark = "." if vtt else ","
    blocks = [
        f"{number}\n{_timestamp(start, mark)} --> {_timestamp(end, mark)}\n{text}\n\n"
        for number, (start, end, text) in enumerate(sorted(cues), start=1)
    ]
    with staged_file(path) as staged:
        staged.write_text(("WEBVTT\n\n" if vtt else "") + "".join(blocks), encoding="utf-8")


def _timestamp(time: float, mark: str) -> str:
    seconds, milliseconds = divmod(round(max(time, 0) * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{mark}{milliseconds:03}"


def _subtitle_path(path: str | os.PathLike[str]) -> Path:
    if Path(path).suffix.lower() not in SUBTITLE_SUFFIXES:
        raise ValueError(f"{path}: subtitles must be an .srt or a .vtt file.")
    return Path(path)
