"""The settings that turn media into features, stored with a model so that prediction repeats what training did.

A model's config holds a stored recipe: a dict with the fields of `FeatureRecipe`, and two facts about its training.

- `modalities` names the streams that were made from media.
- `speech_only` says whether nearly all training clips held speech. It is absent where that was not checked.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from mvfa.digests import model_folder_digest
from mvfa.options import checked, option
from mvfa.pinning import pin

# This goes up whenever the same settings would give other features. Stored models need their own version's behaviour.
# Version 2 transcribes without most of the window's silence, and lets clips agree on their language. It also
# follows the speaker's own face, aligns it, and keeps bands of a middle block's states.
VERSION = 2

# For each modality, the field that names its model and the field of that model's revision.
MODEL_FIELDS = {
    "audio": ("audio_encoder", "audio_revision"),
    "video": ("video_encoder", "video_revision"),
    "text": ("transcriber", "transcriber_revision"),
}
_OTHER_FIELDS = {
    "audio": ("audio_layer", "audio_frame_ms"),
    "video": ("video_layer", "video_fps", "video_max_frames", "face_size"),
    "text": ("language",),
}
MODALITIES = tuple(MODEL_FIELDS)
_FACTS = ("modalities", "speech_only")
_ENCODER_STEP_MS = 20


@checked
@dataclass
class FeatureRecipe:
    """How clips become features. Every value is plain JSON: `FeatureRecipe(**asdict(recipe)) == recipe`."""

    audio_encoder: str = option("openai/whisper-small", "Hub id or folder of a Whisper or wav2vec2-like model.")
    audio_revision: str | None = option(None, "Branch, tag or commit of the audio encoder.")
    audio_layer: list[int] | int | None = option(
        None, "Audio block to read, from 1, or several whose outputs are joined. By default, the middle one.", low=1
    )
    audio_frame_ms: int = option(
        320, "Milliseconds of sound averaged into one frame; a multiple of 20.", low=_ENCODER_STEP_MS, high=30_000
    )
    video_encoder: str = option("facebook/dinov2-small", "Hub id or folder of the image encoder for face crops.")
    video_revision: str | None = option(None, "Branch, tag or commit of the video encoder.")
    video_layer: int | None = option(None, "Video block to read, from 1. By default, the middle one.", low=1)
    video_fps: float = option(2.0, "Video frames sampled per second.", low=0.001)
    video_max_frames: int = option(32, "Most video frames per clip. A longer clip is sampled more thinly.", low=1)
    face_size: int = option(112, "Side of a face crop in pixels.", low=1)
    transcriber: str = option("openai/whisper-base", "Hub id or folder of the Whisper model for rows without text.")
    transcriber_revision: str | None = option(None, "Branch, tag or commit of the transcriber.")
    language: str | None = option(None, "Language to transcribe, such as en or zh. By default it is detected.")
    version: int = VERSION

    def __new__(cls, *args: Any, version: int = VERSION, **settings: Any) -> "FeatureRecipe":
        # This comes before `__init__`, which would only object to a newer recipe's unknown fields.
        if version > VERSION:
            raise ValueError(
                f"This feature recipe has version {version}, and this mvfa reads up to {VERSION}: pip install -U mvfa"
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if isinstance(self.audio_layer, list):
            # The same blocks are the same recipe, however they were typed.
            layers = sorted(set(self.audio_layer))
            self.audio_layer = layers if len(layers) > 1 else min(layers, default=None)
        if self.audio_frame_ms % _ENCODER_STEP_MS:
            raise ValueError(f"audio_frame_ms must be a multiple of {_ENCODER_STEP_MS}, not {self.audio_frame_ms}.")

    def pinned(self, modalities: Collection[str] = MODALITIES) -> "FeatureRecipe":
        """Return a copy with these modalities' models fixed: a Hub model to its commit, a folder to its digest."""
        changes: dict[str, Any] = {}
        for modality, (model, revision) in MODEL_FIELDS.items():
            if modality in modalities:
                changes[model], changes[revision] = _pin(model, getattr(self, model), getattr(self, revision))
        return replace(self, **changes)

    def settings(self, modality: str) -> dict[str, Any]:
        """Return the values that decide one modality's result."""
        names = (*MODEL_FIELDS[modality], *_OTHER_FIELDS[modality], "version")
        if self.version == 1:
            names = tuple(name for name in names if name != "video_layer")
        # Audio features are the same in all versions, so they keep their keys in the cache.
        recipe = replace(self, version=1) if modality == "audio" else self
        return {name: value for name, value in asdict(recipe).items() if name in names}


def recipe_settings(stored: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the fields of `FeatureRecipe` that a stored recipe holds."""
    return {name: value for name, value in (stored or {}).items() if name not in _FACTS}


def extracted_modalities(stored: Mapping[str, Any] | None) -> list[str]:
    """Return the streams that a stored recipe made from media."""
    return list((stored or {}).get("modalities", ()))


def _pin(setting: str, model: str, revision: str | None) -> tuple[str, str]:
    try:
        name, commit = pin(model, revision)
    except ValueError as error:
        raise ValueError(f"The {setting} {error}") from error
    if commit is not None:
        return name, commit
    digest = model_folder_digest(name)
    if revision not in (None, digest):
        raise ValueError(f"The {setting} in {model} has changed since the recipe was made. Restore it or retrain.")
    return name, digest
