"""Rows that name media files into rows that hold features."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from threading import Lock
from typing import cast

import numpy as np
import torch

from mvfa.cache import FEATURES, Lease
from mvfa.digests import file_digest, value_digest
from mvfa.hardware import default_device
from mvfa.media.decoding import DAMAGED, SILENT, Clip, MediaError, check_file
from mvfa.media.languages import UNDETERMINED, Transcript, agreed_languages
from mvfa.media.lengths import Length
from mvfa.media.recipe import MODALITIES, FeatureRecipe
from mvfa.media.results import SUFFIX, Result, collect, read_result, write_result
from mvfa.media.speaker_faces import OFF_SCREEN, conversations, own_faces
from mvfa.media.speech import can_detect_speech
from mvfa.media.stages import NO_SPEECH, AudioStage, LengthStage, SpeechStage, Stage, TextStage
from mvfa.media.video import AllFacesStage, OneFaceStage
from mvfa.processes import ALONE, Processes
from mvfa.progress import ProgressBar
from mvfa.utterance import Utterance

STAGES: dict[str, type[Stage]] = {
    "audio": AudioStage,
    "video": AllFacesStage,
    "video, version 1": OneFaceStage,
    "text": TextStage,
    "speech": SpeechStage,
    "length": LengthStage,
}

# Trimming looks at every file of the cache, which a server should not do for each request.
_SECONDS_BETWEEN_TRIMS = 60


@dataclass(frozen=True)
class _Request:
    """What decides a result besides the recipe. `part` is the channel or the face."""

    path: str
    start: float | None = None
    end: float | None = None
    part: int | None = None


class Extractor:
    """Computes a recipe's features and transcripts. A model is loaded when the first clip needs it.

    Args:
        recipe: The encoders and their settings.
        cache_dir: Where results are kept, with no cap on their size. By default they go to mvfa's feature cache.
        device: Where the encoders run. By default this process's GPU if there is one.
        processes: Those that share the clips. Each must be given the same rows, and gets all the results.

    Example:
        >>> row = Utterance(id="1", media={"video": "/data/hello.mp4"})
        >>> [row] = Extractor(FeatureRecipe())([row], ["text", "audio", "video"])
        >>> row.streams["audio"].shape  # (frames, width)
    """

    def __init__(
        self,
        recipe: FeatureRecipe,
        cache_dir: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        processes: Processes = ALONE,
    ) -> None:
        self.recipe = recipe
        self.cache_dir = cache_dir or None
        self.device = default_device() if device is None else torch.device(device)
        self.processes = processes
        self._stages: dict[str, Stage] = {}
        # The encoders keep state while they run, so threads take turns.
        self._lock = Lock()
        self._has_added = False
        self._last_trim = -math.inf

    def __call__(self, rows: Sequence[Utterance], modalities: Collection[str]) -> list[Utterance]:
        """Return the same rows with these modalities filled in from their media, and any fault in their `notes`.

        Features have the shape (frames, width), and may be read-only. A modality that a row has already is kept.
        The rows of one call count as one data set: a clip whose language is unclear takes that of the others, and a
        speaker's face is found from all their turns in a file.
        """
        for row in rows:
            for name in row.media:
                if name in modalities and name not in ("audio", "video"):
                    raise ValueError(f"{row.origin or row.id}: {name} names a media file; only audio and video can.")

        requests = {name: by_row for name in MODALITIES if name in modalities and (by_row := _requests(rows, name))}
        paths = [request.path for by_row in requests.values() for request in by_row.values()]
        found: list[dict[str, Result]] = [{} for _ in rows]
        with self._lock, FEATURES.lease(self.cache_dir) as lease:
            lengths = self._lengths(paths, lease)
            for modality, by_row in requests.items():
                name = "video, version 1" if (modality, self.recipe.version) == ("video", 1) else modality
                results = self._results_within(lengths, name, list(by_row.values()), lease)
                by_position = {index: results[request] for index, request in by_row.items()}
                if name == "video":
                    by_position = self._own_faces(rows, by_position, lease)
                for index, result in by_position.items():
                    found[index][modality] = result
            self._trim(lease)

        extracted = [_filled(row, results) if row.media else row for row, results in zip(rows, found, strict=True)]
        _check_any_usable(extracted, found)
        return extracted

    def has_speech(self, rows: Sequence[Utterance]) -> list[bool | None]:
        """Return for each row whether its clip holds speech, or `None` if its audio would not come from a clip."""
        with self._lock, FEATURES.lease(self.cache_dir) as lease:
            return self._has_speech(_requests(rows, "audio"), len(rows), lease)

    def _has_speech(self, requests: Mapping[int, _Request], count: int, lease: Lease) -> list[bool | None]:
        results = self._results(self._stage("speech"), list(requests.values()), lease)
        answers: list[bool | None] = [None] * count
        for index, request in requests.items():
            value = results[request].value
            if isinstance(value, np.ndarray):
                answers[index] = bool(value[0])
        return answers

    def _trim(self, lease: Lease) -> None:
        if self._has_added and time.monotonic() - self._last_trim > _SECONDS_BETWEEN_TRIMS:
            lease.trim()
            self._has_added = False
            self._last_trim = time.monotonic()

    def _lengths(self, paths: Sequence[str], lease: Lease) -> dict[str, Length]:
        """Return the length of each file that can be opened."""
        results = self._results(self._stage("length"), [_Request(path) for path in paths], lease)
        return {
            request.path: Length(*result.value.tolist())
            for request, result in results.items()
            if isinstance(result.value, np.ndarray)
        }

    def _results_within(
        self, lengths: Mapping[str, Length], name: str, requests: Sequence[_Request], lease: Lease
    ) -> dict[_Request, Result]:
        """Return a stage's results, with a note on each clip that is damaged or reaches past the end of its file."""
        held = [each for each in requests if each.path not in lengths or lengths[each.path].holds(each.start)]
        results = self._transcripts(held, lease) if name == "text" else self._results(self._stage(name), held, lease)
        for request in dict.fromkeys(requests):
            if request.path in lengths:
                result = results.get(request, Result(None))
                file = Path(request.path).name
                notes = lengths[request.path].notes(file, request.start, request.end)
                # The cache goes by content, so its notes cannot name the file.
                damaged = f"{DAMAGED}: parts of {file} were skipped"
                notes += tuple(damaged if note == DAMAGED else note for note in result.notes)
                results[request] = replace(result, notes=notes)
        return results

    def _transcripts(self, requests: Sequence[_Request], lease: Lease) -> dict[_Request, Result]:
        """Transcribe each clip in the language that it seems to have, and again if the other clips outvote that."""
        stage = cast(TextStage, self._stage("text"))
        results = self._results(stage, requests, lease)
        if self.recipe.version == 1:
            return results
        heard = {each: result.value for each, result in results.items() if isinstance(result.value, Transcript)}
        agreed = agreed_languages(list(heard.values()), [request.path for request in heard])
        outvoted = defaultdict(set)
        for (request, transcript), language in zip(heard.items(), agreed, strict=True):
            if language == UNDETERMINED:
                results[request] = replace(results[request], value=replace(transcript, language=language))
            elif language != transcript.language:
                outvoted[language].add(request)
        # All processes must ask in the same order, which that of `results` need not be.
        for language in sorted(outvoted):
            again = [request for request in requests if request in outvoted[language]]
            results |= self._results(stage.in_language(language), again, lease)
        return results

    def _own_faces(self, rows: Sequence[Utterance], found: Mapping[int, Result], lease: Lease) -> dict[int, Result]:
        """Narrow each row's result down to its own face. A still mouth rules a face out only while someone speaks."""
        turns = {index: rows[index] for turns in conversations(rows, found) for index in turns}
        # The sound is asked for even if the row brings its own audio features.
        sounds = _requests([replace(row, streams={}) for row in turns.values()], "audio")
        speech = self._has_speech(sounds, len(turns), lease) if can_detect_speech() else [True] * len(turns)
        return collect(own_faces(rows, found, compress(turns, speech)), lease.folder)

    def _stage(self, name: str) -> Stage:
        if name not in self._stages:
            self._stages[name] = STAGES[name](self.recipe, self.device)
        return self._stages[name]

    def _results(self, stage: Stage, requests: Sequence[_Request], lease: Lease) -> dict[_Request, Result]:
        """Return a stage's result for each request, from the cache where it has one."""
        if not requests:
            return {}
        requests = list(dict.fromkeys(requests))
        if self.processes.count > 1:
            # The processes exchange their results through the cache. Any that do not share a disk make their own.
            for _ in self._cached_or_computed(stage, self.processes.share(requests), lease):
                pass
            self.processes.wait()
        results = collect(self._cached_or_computed(stage, requests, lease), lease.folder)
        # No lease may end while another process has yet to read what it holds.
        self.processes.wait()
        return results

    def _cached_or_computed(
        self, stage: Stage, requests: Sequence[_Request], lease: Lease
    ) -> Iterator[tuple[_Request, Result]]:
        keys = {}
        settings = stage.settings
        for request in requests:
            try:
                keys[request] = _key(request, settings)
            except MediaError as error:
                yield request, Result(None, (str(error),))
            except OSError as error:
                yield request, Result(None, (error.strerror or str(error),))

        missing = []
        for request, path in zip(keys, lease.paths(keys.values(), SUFFIX), strict=True):
            cached = read_result(path)
            # A cache of the first release calls a clip silent if its channels cancel.
            if cached is None or SILENT in cached.notes:
                missing.append(request)
            else:
                yield request, cached

        # Given `None`, tqdm shows its bar only on a terminal. One clip, as in a live conversation, needs none.
        disable = None if self.processes.is_main and len(missing) > 1 else True
        computed = self._compute(stage, missing)
        for request, result in ProgressBar(
            computed, desc=stage.title, total=len(missing), unit="clip", disable=disable, leave=False, smoothing=0
        ):
            if not isinstance(result, _Unreadable):
                with lease.writing(keys[request], SUFFIX) as path:
                    write_result(result, path)
                self._has_added = True
            yield request, result

    def _compute(self, stage: Stage, requests: Sequence[_Request]) -> Iterator[tuple[_Request, Result]]:
        batch: list[tuple[_Request, Clip, object]] = []
        seconds = 0.0
        for request in requests:
            clip = Clip(request.path, request.start, request.end)
            try:
                inputs = stage.read(clip, request.part)
                seconds += max(clip.seconds, 1)
            except MediaError as error:
                kind = _Unreadable if error.__cause__ else Result
                yield request, kind(None, (str(error),))
                continue
            batch.append((request, clip, inputs))
            if seconds >= stage.batch_seconds:
                yield from _encoded(stage, batch)
                batch, seconds = [], 0.0
        if batch:
            yield from _encoded(stage, batch)


class _Unreadable(Result):
    """A failure that may pass, such as a dropped network share, and so is never cached."""


def _requests(rows: Sequence[Utterance], modality: str) -> dict[int, _Request]:
    """Return what to read for a modality, by the position of each row that lacks it and names a file for it."""
    requests = {}
    for index, row in enumerate(rows):
        if modality == "video":
            path, part = row.media.get("video"), row.face
        else:
            path, part = row.media.get("audio") or row.media.get("video"), row.channel
        has_it = bool(row.text.strip()) if modality == "text" else modality in row.streams
        if path and not has_it:
            requests[index] = _Request(path, row.start, row.end, part)
    return requests


def _key(request: _Request, settings: object) -> str:
    """Return a result's key in the cache. Users' caches stay valid only while this stays the same."""
    path = Path(request.path)
    check_file(path)
    span = [None if seconds is None else float(seconds) for seconds in (request.start, request.end)]
    return value_digest(file_digest(path), span, str(request.part), settings)


def _encoded(stage: Stage, batch: Sequence[tuple[_Request, Clip, object]]) -> Iterator[tuple[_Request, Result]]:
    values = stage.encode([inputs for _, _, inputs in batch])
    for (request, clip, _), value in zip(batch, values, strict=True):
        if isinstance(value, Transcript) and not value.text:
            yield request, Result(None, (NO_SPEECH,))
        else:
            yield request, Result(value, tuple(sorted(clip.notes)))


def _filled(row: Utterance, results: Mapping[str, Result]) -> Utterance:
    text, language, streams, notes = row.text, row.language, dict(row.streams), list(row.notes)
    for modality, result in results.items():
        if isinstance(result.value, Transcript):
            text, language = result.value.text, result.value.language
            notes.append("transcribed")
        elif result.value is not None:
            streams[modality] = result.value
        notes.extend(result.notes)
    if "video" in results:
        row = replace(row, face_place=results["video"].face_place)
    return replace(row, text=text, language=language, streams=streams, media={}, notes=tuple(dict.fromkeys(notes)))


def _check_any_usable(rows: Sequence[Utterance], found: Sequence[Mapping[str, Result]]) -> None:
    """Raise an error if several clips were tried and none gave anything, since that is rarely the clips' fault."""
    tried = [row for row, results in zip(rows, found, strict=True) if results]
    results = [result for by_modality in found for result in by_modality.values()]
    all_failed = all(result.value is None and OFF_SCREEN not in result.notes for result in results)
    if len(tried) > 1 and all_failed:
        causes = "; ".join(f"{row.origin or row.id}: {', '.join(row.notes)}" for row in tried[:3])
        raise ValueError(f"None of the {len(tried)} clips could be used. {causes}")
