"""Rows that name media files into rows that hold features."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from mvfa.media.cache import Result, ResultCache, content_hash, hash_of
from mvfa.media.decoding import SAMPLE_RATE, Clip, MediaError, check_file
from mvfa.media.encoders import WINDOW, AudioEncoder, FaceEncoder, Transcriber, feature_dtype
from mvfa.media.faces import follow_face
from mvfa.media.recipe import FeatureRecipe
from mvfa.media.speech import speech_chances, speech_spans
from mvfa.utterance import Utterance

_BATCH_SECONDS = 120  # of media held decoded, which is also the most work that a kill can lose


def _read_sound(clip: Clip, channel: int | None, recipe: FeatureRecipe) -> np.ndarray:
    return clip.sound(channel)


def _read_face(clip: Clip, face: int | None, recipe: FeatureRecipe) -> list[np.ndarray | None]:
    crops, notes = follow_face(clip.pictures(recipe.video_fps, recipe.video_max_frames), recipe.face_size, face)
    clip.notes.update(notes)
    return crops


def _read_speech(clip: Clip, channel: int | None, recipe: FeatureRecipe) -> list[np.ndarray]:
    sound = clip.sound(channel)
    if not (spans := speech_spans(speech_chances([sound]))):  # Whisper makes up words for noise
        raise MediaError("no speech")
    if len(sound) <= WINDOW:
        return [sound]
    return [sound[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] for start, end in spans]


_STAGES: dict[str, tuple[Callable[[Clip, int | None, FeatureRecipe], Any], type]] = {
    "audio": (_read_sound, AudioEncoder),
    "video": (_read_face, FaceEncoder),
    "text": (_read_speech, Transcriber),
}


@dataclass(frozen=True)
class _Request:
    """What decides a result besides the recipe. `part` is the channel or the face."""

    path: str
    start: float | None
    end: float | None
    part: int | None


def _request(row: Utterance, modality: str) -> _Request | None:
    """What to read for a modality, or `None` if the row has it already or names no file for it."""
    if modality == "video":
        path, part = row.media.get("video"), row.face
    else:
        path, part = row.media.get("audio") or row.media.get("video"), row.channel
    has_it = row.text.strip() if modality == "text" else modality in row.streams
    return _Request(path, row.start, row.end, part) if path and not has_it else None


class Extractor:
    """Computes a recipe's features and transcripts. A model is loaded when the first clip needs it.

    Args:
        recipe: The encoders and their settings.
        cache_dir: Where results are kept. By default `mvfa/media/features` in the Hugging Face assets cache.
        device: Where the encoders run. By default a CUDA GPU if there is one.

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
    ) -> None:
        self.recipe = recipe
        self.cache = ResultCache(cache_dir)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._pinned: dict[str, FeatureRecipe] = {}
        self._encoders: dict[str, Any] = {}

    def __call__(self, rows: Sequence[Utterance], modalities: Collection[str]) -> list[Utterance]:
        """Give the same rows with these modalities filled in from their media, and any fault in their `notes`."""
        for row in rows:
            if other := [name for name in row.media if name in modalities and name not in ("audio", "video")]:
                raise ValueError(f"{row.origin or row.id}: {other[0]} names a media file; only audio and video can.")
        found: list[dict[str, Result]] = [{} for _ in rows]
        for modality in filter(modalities.__contains__, _STAGES):
            wanted = {index: request for index, row in enumerate(rows) if (request := _request(row, modality))}
            results = self._extract(modality, list(dict.fromkeys(wanted.values()))) if wanted else {}
            for index, request in wanted.items():
                found[index][modality] = results[request]
        extracted = [_filled(row, results) if row.media else row for row, results in zip(rows, found, strict=True)]
        tried = [(row, results) for row, results in zip(extracted, found, strict=True) if results]
        if len(tried) > 1 and all(result.value is None for _, results in tried for result in results.values()):
            causes = "; ".join(f"{row.origin or row.id}: {', '.join(row.notes)}" for row, _ in tried[:3])
            raise ValueError(f"None of the {len(tried)} clips could be used. {causes}")
        return extracted

    def _extract(self, modality: str, requests: list[_Request]) -> dict[_Request, Result]:
        if modality not in self._pinned:
            self._pinned[modality] = self.recipe.pinned([modality])
        settings = self._pinned[modality].settings(modality), str(feature_dtype(self.device))
        results, keys = {}, {}
        for request in requests:
            try:
                check_file(Path(request.path))
                span = [None if time is None else float(time) for time in (request.start, request.end)]
                key = hash_of(content_hash(Path(request.path)), span, str(request.part), settings)
            except (MediaError, OSError) as error:
                results[request] = Result(None, (getattr(error, "strerror", None) or str(error),))
                continue
            if cached := self.cache.get(key):
                results[request] = cached
            else:
                keys[request] = key
        for request, result in self._compute(modality, list(keys)):
            results[request] = result
            if not isinstance(result, _Unreadable):
                self.cache.put(keys[request], result)
        return results

    def _compute(self, modality: str, requests: list[_Request]) -> Iterator[tuple[_Request, Result]]:
        (read, encoder_class), recipe = _STAGES[modality], self._pinned[modality]
        batch, seconds = [], 0.0
        for request in tqdm(requests, desc=f"Extracting {modality}", unit="clip", disable=len(requests) < 2):
            clip = Clip(request.path, request.start, request.end)
            try:
                batch.append((request, clip, read(clip, request.part, recipe)))
                seconds += max(clip.seconds, 1)
            except MediaError as error:
                yield request, (_Unreadable if error.__cause__ else Result)(None, (str(error),))
            if batch and (seconds >= _BATCH_SECONDS or request is requests[-1]):
                if modality not in self._encoders:
                    self._encoders[modality] = encoder_class(recipe, self.device)
                values = self._encoders[modality]([inputs for _, _, inputs in batch])
                for (done, clip, _), value in zip(batch, values, strict=True):
                    yield done, Result(value, tuple(sorted(clip.notes))) if len(value) else Result(None, ("no speech",))
                batch, seconds = [], 0.0


class _Unreadable(Result):
    """A failure that may pass, such as a dropped network share, and so is never cached."""


def _filled(row: Utterance, results: dict[str, Result]) -> Utterance:
    text, streams, notes = row.text, dict(row.streams), list(row.notes)
    for modality, result in results.items():
        if isinstance(result.value, str):
            text = result.value
            notes.append("transcribed")
        elif result.value is not None:
            streams[modality] = result.value
        notes.extend(result.notes)
    return replace(row, text=text, streams=streams, media={}, notes=tuple(dict.fromkeys(notes)))
