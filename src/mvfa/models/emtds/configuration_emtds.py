"""EMT-DS's settings."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from mvfa.models.emtds.opinions import FUSION_RULES
from mvfa.models.emtds.weighted_fusions import WEIGHTED_FUSIONS
from mvfa.models.encoder import EncoderConfig, epochs_for
from mvfa.options import checked, option
from mvfa.utterance import Utterance

JOINT_FUSIONS = ["concat", "attention"]
Fusion = Literal[*FUSION_RULES, *JOINT_FUSIONS, *WEIGHTED_FUSIONS]  # type: ignore[valid-type]

# A stream with this many frames, and this many for each of its values, is a raw signal rather than features.
SIGNAL_FRAMES, SIGNAL_FRAMES_PER_VALUE = 48, 16
# With fewer different texts than this, the text encoder would only learn them by heart, so it stays frozen.
MIN_TEXTS_TO_TUNE = 100


@checked
class EMTDSConfig(EncoderConfig):
    """The settings of an EMT-DS model, which predicts classes."""

    model_type = "emtds"
    title = "EMT-DS model"
    supported_tasks = ("classes",)

    max_frames: int = option(1024, "Frames per stream; neighbouring frames of a longer one are averaged.", low=1)
    dropout: float = option(0.3, "Dropout in the trained layers.", low=0, high=0.95)
    stream_noise: float = option(0.3, "Most noise added to streams in training, in standard deviations.", low=0)
    hidden_size: int = option(128, "Width of each modality's encoder.", low=1)
    num_attention_heads: int = option(8, "Heads of the encoders' attention.", low=1)
    stream_layers: int = option(1, "Transformer layers over a stream's frames.", low=1)
    signals: list[str] | None = option(
        None, "Streams that get the 1-D CNN; by default the long and narrow ones.", from_data=True
    )
    fusion: Fusion = option("dempster", "A rule over opinions, one head over joined features, or learned weights.")
    evidential: bool = option(True, "Evidential heads. Off: softmax, for concat and attention.")
    risk: Literal["digamma", "squared_error"] = option("digamma", "The evidential risk; squared_error in the paper.")
    kl_weight: float = option(0.02, "Final weight of the KL term.", low=0)
    kl_epochs: float = option(10.0, "Epochs over which that weight rises from a hundredth.", low=0)
    conflict_weight: float = option(0.1, "Weight λ_c of the conflict term.", low=0)
    conflict_margin: float = option(0.5, "Conflict τ that a wrong prediction should reach.", low=0, high=1)
    max_evidence: float = option(1000.0, "Most total evidence of one modality.", low=1)

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if not self.evidential and self.fusion in FUSION_RULES:
            raise ValueError("Softmax heads go with the fusion concat or attention; for Dempster's rule over softmax "
                             "outputs, choose the fusion softmax_dempster.")  # fmt: skip
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"hidden_size must be a multiple of num_attention_heads, {self.num_attention_heads}.")

    @classmethod
    def _suited_to(cls, rows: Sequence[Utterance]) -> dict[str, Any]:
        signals = []
        for name in sorted({name for row in rows for name in row.streams}):
            frames, width = np.median([row.streams[name].shape for row in rows if name in row.streams], axis=0)
            if frames >= max(SIGNAL_FRAMES, SIGNAL_FRAMES_PER_VALUE * width):
                signals.append(name)
        settings: dict[str, Any] = {"signals": signals}
        if len({row.text for row in rows}) < MIN_TEXTS_TO_TUNE:
            settings["encoder_lr_scale"] = 0.0
        return settings

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if self.fusion not in FUSION_RULES:
            unused |= dict.fromkeys(("conflict_weight", "conflict_margin"), f"with the fusion {self.fusion}")
        if self.fusion in WEIGHTED_FUSIONS:
            unused |= dict.fromkeys(("evidential", "max_evidence"), f"with the fusion {self.fusion}")
        if not self.evidential or self.fusion in ("softmax_dempster", *WEIGHTED_FUSIONS):
            unused |= dict.fromkeys(("risk", "kl_weight", "kl_epochs"), "with softmax outputs")
        return unused

    def training_defaults(self, rows: int) -> dict[str, Any]:
        return {
            "learning_rate": 4e-4 if self.tunes_encoder else 1e-3,
            "per_device_train_batch_size": 32,
            "num_train_epochs": epochs_for(rows, 200 if self.tunes_encoder else 400),
        }
