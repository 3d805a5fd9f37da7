"""The stages of extraction. Each reads one thing from a clip, and turns a batch of those into results."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from mvfa.media.decoding import SAMPLE_RATE, Clip, MediaError
from mvfa.media.encoders import WINDOW, AudioEncoder, feature_dtype
from mvfa.media.languages import Transcript
from mvfa.media.lengths import measure_length
from mvfa.media.recipe import FeatureRecipe
from mvfa.media.speech import speech_detector, speech_spans
from mvfa.media.transcription import Transcriber

NO_SPEECH = "no speech"


class Stage(ABC):
    """One kind of result. Its models are loaded when the first clip needs them.

    Attributes:
        title: What the progress bar says.
        batch_seconds: This much media is held decoded at a time, which is also the most work that a kill can lose.
    """

    title: str
    batch_seconds = 120

    def __init__(self, recipe: FeatureRecipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device

    @property
    @abstractmethod
    def settings(self) -> Any:
        """All that decides a result besides the clip, as JSON. It is part of the result's key in the cache."""

    @abstractmethod
    def read(self, clip: Clip, part: int | None) -> Any:
        """Return what `encode` needs of a clip's channel or face, or raise a `MediaError`."""

    def encode(self, inputs: Sequence[Any]) -> Sequence[np.ndarray | Transcript]:
        """Return one value for each thing that was read."""
        return inputs


class EncoderStage(Stage):
    """A stage that runs one of the recipe's pretrained models."""

    modality: str
    encoder_class: type

    def __init__(self, recipe: FeatureRecipe, device: torch.device) -> None:
        super().__init__(recipe.pinned([self.modality]), device)

    @property
    def settings(self) -> Any:
        return self.recipe.settings(self.modality), str(feature_dtype(self.device))

    def encode(self, inputs: Sequence[Any]) -> Sequence[np.ndarray | Transcript]:
        return self._encoder(inputs)

    @cached_property
    def _encoder(self) -> Any:
        return self.encoder_class(self.recipe, self.device)


class AudioStage(EncoderStage):
    title = "Extracting audio"
    modality = "audio"
    encoder_class = AudioEncoder

    def read(self, clip: Clip, part: int | None) -> np.ndarray:
        return clip.sound(part)


class TextStage(EncoderStage):
    title = "Transcribing"
    modality = "text"
    encoder_class = Transcriber
    # Whisper decodes a batch until its longest passage ends, so it needs many passages to sort by length.
    batch_seconds = 480

    def read(self, clip: Clip, part: int | None) -> list[np.ndarray]:
        sound = clip.sound(part)
        # Whisper makes up words for noise.
        if not speech_detector().has_turn(sound):
            raise MediaError(NO_SPEECH)
        if len(sound) <= WINDOW:
            return [sound]
        spans = speech_spans(speech_detector().probabilities([sound]))
        return [sound[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] for start, end in spans]

    def encode(self, inputs: Sequence[list[np.ndarray]]) -> Sequence[Transcript]:
        return self._encoder(inputs, self.recipe.language)

    def in_language(self, language: str) -> "TextStage":
        """Return a stage that transcribes in this language, and shares this one's model if that is loaded."""
        stage = copy(self)
        stage.recipe = replace(self.recipe, language=language)
        return stage


class SpeechStage(Stage):
    """Whether a clip holds speech, as an array of one truth value."""

    title = "Listening for speech"
    settings = "speech, version 2"

    def read(self, clip: Clip, part: int | None) -> np.ndarray:
        return np.array([speech_detector().has_speech(clip.sound(part))])


class LengthStage(Stage):
    """The readable and the stated seconds of a whole file."""

    title = "Checking files"
    settings = "length, version 2"

    def read(self, clip: Clip, part: int | None) -> np.ndarray:
        length = measure_length(clip.path)
        return np.array([length.readable, length.stated])
