"""The settings that turn media into features, stored with a model so that prediction repeats what training did."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mvfa.media.cache import content_hash, hash_of
from mvfa.pinning import pin

# Goes up whenever the same settings would give other features. Stored models need their own version's behaviour.
VERSION = 1

# For each modality: the field that names its model, the field of that model's revision, and its other settings.
_FIELDS = {
    "audio": ("audio_encoder", "audio_revision", "audio_layer", "audio_frame_ms"),
    "video": ("video_encoder", "video_revision", "video_fps", "video_max_frames", "face_size"),
    "text": ("transcriber", "transcriber_revision", "language"),
}
MODALITIES = tuple(_FIELDS)


def _setting(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class FeatureRecipe:
    """How clips become features. Every value is plain JSON: `FeatureRecipe(**asdict(recipe)) == recipe`."""

    audio_encoder: str = _setting("openai/whisper-small", "Hub id or folder of a Whisper or wav2vec2-like model.")
    audio_revision: str | None = _setting(None, "Branch, tag or commit of the audio encoder.")
    audio_layer: int | None = _setting(None, "Audio block to read, from 1. By default, the middle one.")
    audio_frame_ms: int = _setting(320, "Milliseconds of sound averaged into one frame; a multiple of 20.")
    video_encoder: str = _setting("facebook/dinov2-small", "Hub id or folder of the image encoder for face crops.")
    video_revision: str | None = _setting(None, "Branch, tag or commit of the video encoder.")
    video_fps: float = _setting(2.0, "Video frames sampled per second.")
    video_max_frames: int = _setting(32, "Most video frames per clip. A longer clip is sampled more thinly.")
    face_size: int = _setting(112, "Side of a face crop in pixels.")
    transcriber: str = _setting("openai/whisper-base", "Hub id or folder of the Whisper model for rows without text.")
    transcriber_revision: str | None = _setting(None, "Branch, tag or commit of the transcriber.")
    language: str | None = _setting(None, "Language to transcribe, such as en or zh. By default it is detected.")
    version: int = VERSION

    def __new__(cls, *args: Any, version: int = VERSION, **settings: Any) -> "FeatureRecipe":
        # Checked before `__init__`, which would only object to a newer recipe's unknown fields.
        if version > VERSION:
            raise ValueError(
                f"This feature recipe has version {version}, and this mvfa reads up to {VERSION}: pip install -U mvfa"
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name in ("audio_layer", "video_fps", "video_max_frames", "face_size"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value}.")
        if self.audio_frame_ms not in range(20, 30_001, 20):
            raise ValueError(f"audio_frame_ms must be a multiple of 20 from 20 to 30000, not {self.audio_frame_ms}.")

    def pinned(self, modalities: Collection[str] = MODALITIES) -> "FeatureRecipe":
        """Fix the models of these modalities: a Hub model to its commit, a folder to the hash of its files."""
        changes: dict[str, Any] = {}
        for modality, (model, revision, *_) in _FIELDS.items():
            if modality in modalities:
                changes[model], changes[revision] = _pin(model, getattr(self, model), getattr(self, revision))
        return replace(self, **changes)

    def settings(self, modality: str) -> dict[str, Any]:
        """The values that decide one modality's result."""
        return {name: value for name, value in asdict(self).items() if name in (*_FIELDS[modality], "version")}


def _pin(setting: str, model: str, revision: str | None) -> tuple[str, str]:
    try:
        name, commit = pin(model, revision)
    except ValueError as error:
        raise ValueError(f"The {setting} {error}") from error
    if commit is not None:
        return name, commit
    files = sorted(file for file in Path(name).glob("[!.]*") if file.suffix in {".bin", ".json", ".safetensors"})
    current = hash_of([content_hash(file) for file in files])
    if revision not in (None, current):
        raise ValueError(f"The {setting} in {model} has changed since the recipe was made. Restore it or retrain.")
    return name, current
