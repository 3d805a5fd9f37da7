"""A recording, or a folder of them, as rows: a short clip is one row, and a long recording one per turn."""

import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from mvfa.media.decoding import Clip, MediaError, mix
from mvfa.media.speech import speech_chances, speech_spans, steps_of
from mvfa.media.subtitles import read_subtitles
from mvfa.media.suffixes import AUDIO_SUFFIXES, MEDIA_SUFFIXES, files_in
from mvfa.utterance import Utterance

MAX_RECORDING_HOURS = 12
_SHORT_SECONDS = 30
_STRETCH_SECONDS = 10  # of a recording without speech


def read_recordings(path: str | os.PathLike[str], subtitles: str | os.PathLike[str] | None = None) -> list[Utterance]:
    """Read a media file, or every one in a folder, into rows for an `Extractor`.

    A file is cut at the cues of `subtitles` if they are given, and otherwise by speech if it is over 30 s long.
    An unreadable file is one row, which gets the cause in its notes when it is extracted.
    """
    path = Path(path).absolute()
    if path.is_dir():
        if subtitles is not None:
            raise ValueError(f"Subtitles belong to one recording, but {path} is a folder.")
        files = {file.relative_to(path).as_posix(): file for file in files_in(path, MEDIA_SUFFIXES)}
    else:
        files = {path.name: path} if path.exists() else {}
    if not files:
        raise ValueError(f"There is no audio or video file at {path}.")
    rows = []
    for name, file in files.items():
        media = dict.fromkeys(["audio"] if file.suffix.lower() in AUDIO_SUFFIXES else ["audio", "video"], str(file))
        whole = Utterance(id=name, dialogue=name, media=media, origin=name)
        if subtitles is not None:
            turns = [replace(cue, id=name, dialogue=name, media=whole.media) for cue in read_subtitles(subtitles)]
        else:
            turns = _turns(whole, Clip(file))
        if len(turns) > 1:
            turns = [replace(turn, id=f"{name}#{number}") for number, turn in enumerate(turns, start=1)]
        rows += turns
    return rows


def _turns(whole: Utterance, clip: Clip) -> list[Utterance]:
    try:
        seconds = clip.seconds
    except MediaError:
        return [whole]
    if seconds <= _SHORT_SECONDS or seconds > MAX_RECORDING_HOURS * 3600:  # extraction refuses the second kind
        return [replace(whole, start=0.0, end=seconds)]
    try:
        spans = _speech_by_channel(Clip(clip.path, end=MAX_RECORDING_HOURS * 3600))
    except MediaError:
        spans = []
    if not spans:  # the pictures still count
        edges = np.linspace(0, seconds, round(seconds / _STRETCH_SECONDS) + 1).round(3).tolist()
        spans = [(start, end, None) for start, end in pairwise(edges)]
    return [
        replace(
            whole,
            start=start,
            end=end,
            channel=channel,
            speaker="" if channel is None else f"Speaker {channel + 1}",
            origin=f"{whole.id}, {start:.1f} s",
        )
        for start, end, channel in spans
    ]


def _speech_by_channel(clip: Clip) -> list[tuple[float, float, int | None]]:
    power = _call_power(clip)
    if power is None:
        return [(start, end, None) for start, end in speech_spans(speech_chances(map(mix, clip.blocks())))]
    spans: list[tuple[float, float, int | None]] = []
    for channel in (0, 1):
        chances = speech_chances(block[:, channel] for block in clip.blocks())
        # The other side's echo, judged over half a second so that the gaps between its syllables go too.
        chances[np.convolve(power[:, 1 - channel] - 10 * power[:, channel], np.ones(15), "same") > 0] = 0
        spans += [(start, end, channel) for start, end in speech_spans(chances)]
    return sorted(spans)


def _call_power(clip: Clip) -> np.ndarray | None:
    """The power of each step, (steps, 2), if each of two channels at times carries the sound alone, as in a call."""
    first = next(clip.blocks(), None)
    if first is None or first.shape[1] != 2:
        return None
    power: np.ndarray = np.fromiter((step.var(axis=0) for step in steps_of(clip.blocks())), np.dtype((np.float32, 2)))
    loud = power.max(axis=1) > power.max(initial=0) / 1000
    alone = (power > 10 * power[:, ::-1])[loud].sum(axis=0)
    return power if alone.min() >= 10 and alone.sum() * 2 > loud.sum() else None
