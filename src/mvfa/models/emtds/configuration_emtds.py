"""EMT-DS's settings."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from mvfa.models.emtds.opinions import FUSION_RULES
from mvfa.models.encoder import EncoderConfig
from mvfa.options import checked, option
from mvfa.utterance import Utterance

JOINT_FUSIONS = ["concat", "attention"]
Fusion = Literal[*FUSION_RULES, *JOINT_FUSIONS]  # type: ignore[valid-type]


@checked
class EMTDSConfig(EncoderConfig):
    """The settings of an EMT-DS model, which predicts classes."""

    model_type = "emtds"

    max_frames: int = option(1024, "Frames per stream; neighbouring frames of a longer one are averaged.", low=1)
    dropout: float = option(0.3, "Dropout in the trained layers.", low=0, high=0.95)
    stream_noise: float = option(0.3, "Most noise added to streams in training, in standard deviations.", low=0)
    hidden_size: int = option(128, "Width of each modality's encoder.", low=1)
    num_attention_heads: int = option(8, "Heads of the encoders' attention.", low=1)
    stream_layers: int = option(1, "Transformer layers over a stream's frames.", low=1)
    signals: list[str] | None = option(None, "Streams that get the 1-D CNN; by default the long and narrow ones.")
    fusion: Fusion = option("dempster", "A rule over opinions, or one head over joined features.")
    evidential: bool = option(True, "Evidential heads. Off: softmax, for concat and attention.")
    risk: Literal["digamma", "squared_error"] = option("digamma", "The evidential risk; squared_error in the paper.")
    kl_weight: float = option(0.02, "Final weight of the KL term.", low=0)
    kl_epochs: float = option(10.0, "Epochs over which that weight rises from a hundredth.", low=0)
    conflict_weight: float = option(0.1, "Weight λ_c of the conflict term.", low=0)
    conflict_margin: float = option(0.5, "Conflict τ that a wrong prediction should reach.", low=0, high=1)
    max_evidence: float = option(1000.0, "Most total evidence of one modality.", low=1)

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.task == "scores":
            raise ValueError("EMT-DS predicts classes. For scores, choose --model_type mvfa or almt.")
        if not self.evidential and self.fusion not in JOINT_FUSIONS:
            raise ValueError("Softmax heads go with the fusion concat or attention; for Dempster's rule over softmax "
                             "outputs, choose the fusion softmax_dempster.")  # fmt: skip
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"hidden_size must be a multiple of num_attention_heads, {self.num_attention_heads}.")

    @classmethod
    def _suited_to(cls, rows: Sequence[Utterance]) -> dict[str, Any]:
        shapes = {
            name: np.median([row.streams[name].shape for row in rows if name in row.streams], axis=0)
            for name in {name for row in rows for name in row.streams}
        }
        signals = [name for name, (frames, width) in shapes.items() if frames >= 48 and frames >= 16 * width]
        settings: dict[str, Any] = {"signals": sorted(signals)}
        if len({row.text for row in rows}) < 100:  # too few texts to fine-tune an encoder on
            settings["encoder_lr_scale"] = 0.0
        return settings

    def training_defaults(self, rows: int) -> dict[str, Any]:
        tuned = self.uses_text and self.encoder_lr_scale > 0
        return {
            "learning_rate": 4e-4 if tuned else 1e-3,
            "per_device_train_batch_size": 32,
            "num_train_epochs": min(max(round((200 if tuned else 400) / math.sqrt(rows)), 2), 30),
        }
