"""Loading pretrained encoders, and the one that turns sound into features."""

import math
from collections import defaultdict
from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoFeatureExtractor, AutoModel

from mvfa.hardware import fastest_dtype
from mvfa.hub_errors import hub_failure
from mvfa.media.decoding import SAMPLE_RATE
from mvfa.media.recipe import FeatureRecipe
from mvfa.sequences import batches

# Whisper takes at most this many samples at once. The same window bounds the other encoders' attention.
WINDOW = 30 * SAMPLE_RATE
# The convolutions of wav2vec2 need 25 ms, and Whisper's need a multiple of 20 ms.
_FEWEST_SAMPLES = 640

_SAMPLES_PER_BATCH = WINDOW // 2
# While it loads a model, transformers changes global state, which two threads at once would not put back.
_LOADING = Lock()


def feature_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype that the encoders run in. Only a CPU gives up precision for speed."""
    return fastest_dtype("cpu") if device.type == "cpu" else torch.float32


def load_model(auto_class: Any, name: str, revision: str | None, device: torch.device) -> Any:
    """Load a pretrained model in the dtype that suits the device, without moving it there."""
    try:
        with _LOADING:
            # On a GPU, transformers would otherwise download kernels, which are unpinned code and fail offline.
            return auto_class.from_pretrained(
                name, revision=revision, dtype=feature_dtype(device), trust_remote_code=False, use_kernels=False
            )
    except OSError as error:
        raise ValueError(f"{name!r} cannot be loaded: {hub_failure(error)}") from error


def checked_features(features: torch.Tensor, model: Any) -> np.ndarray:
    """Return a model's output as float32, or raise an error that names the model if it is empty or not finite."""
    if not features.numel() or not features.isfinite().all():
        raise ValueError(f"The encoder {model.config.name_or_path} gave empty or non-finite features.")
    return features.float().cpu().numpy()


class AudioEncoder:
    """The output of one block or several, averaged over frames of `audio_frame_ms`. Later blocks are never run."""

    def __init__(self, recipe: FeatureRecipe, device: torch.device) -> None:
        name, revision = recipe.audio_encoder, recipe.audio_revision
        model = load_model(AutoModel, name, revision, device)
        self.is_whisper = model.config.model_type == "whisper"
        is_like_wav2vec2 = model.main_input_name == "input_values" and hasattr(model, "feature_projection")
        if not self.is_whisper and not is_like_wav2vec2:
            raise ValueError(f"The audio_encoder {name} is neither a Whisper nor a wav2vec2-like model.")
        encoder, depth = model.encoder, len(model.encoder.layers)
        layers = recipe.audio_layer or math.ceil(depth / 2)
        *self.earlier_layers, last = layers if isinstance(layers, list) else [layers]
        if last > depth:
            raise ValueError(f"audio_layer is {last}, but {name} has {depth} blocks.")
        encoder.layers = encoder.layers[:last]
        if self.is_whisper:
            # The final norm is fitted to the last block.
            encoder.layer_norm = nn.Identity()
        self.model = (encoder if self.is_whisper else model).to(device)
        self.preprocess = AutoFeatureExtractor.from_pretrained(name, revision=revision, trust_remote_code=False)
        self.frame = recipe.audio_frame_ms * SAMPLE_RATE // 1000

    def __call__(self, sounds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return (frames, width) for each sound of shape (samples,).

        Only windows of one length share a batch, so that a clip's features do not depend on the other clips.
        """
        step = WINDOW // self.frame * self.frame
        windows = [[sound[start : start + step] for start in range(0, len(sound), step)] for sound in sounds]
        by_frames = defaultdict(list)
        for clip, pieces in enumerate(windows):
            for index, piece in enumerate(pieces):
                by_frames[math.ceil(len(piece) / self.frame)].append((clip, index))
        for frames, places in by_frames.items():
            batch_size = max(1, _SAMPLES_PER_BATCH // (frames * self.frame))
            for batch in batches(places, batch_size):
                encoded = self._encode([windows[clip][index] for clip, index in batch], frames)
                for (clip, index), features in zip(batch, encoded, strict=True):
                    windows[clip][index] = features
        return [np.concatenate(pieces) for pieces in windows]

    @torch.inference_mode()
    def _encode(self, windows: list[np.ndarray], frames: int) -> np.ndarray:
        length = max(frames * self.frame, _FEWEST_SAMPLES)
        inputs = self.preprocess(
            windows, sampling_rate=SAMPLE_RATE, padding="max_length", max_length=length, return_tensors="pt"
        )[self.model.main_input_name]
        if self.is_whisper:
            # Told that its window is this long, the stock encoder runs without the padding to 30 s.
            positions = inputs.shape[-1] // 2
            self.model.config.max_source_positions = positions
            self.model.embed_positions.num_embeddings = positions
        inputs = inputs.to(self.model.device, self.model.dtype)
        output = self.model(inputs, output_hidden_states=bool(self.earlier_layers))
        earlier = [output.hidden_states[layer] for layer in self.earlier_layers]
        states = torch.cat([*earlier, output.last_hidden_state], dim=-1).float()
        return checked_features(torch.stack([part.mean(1) for part in _frames_of(states, frames)], dim=1), self.model)


def _frames_of(states: torch.Tensor, frames: int) -> list[torch.Tensor]:
    """Split (batch, steps, width) evenly along the steps. wav2vec2 gives one step fewer than the time holds."""
    steps = states.shape[1]
    return [states[:, i * steps // frames : math.ceil((i + 1) * steps / frames)] for i in range(frames)]
