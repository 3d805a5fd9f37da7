"""ALMT's settings."""

from mvfa.models.encoder import EncoderConfig
from mvfa.options import checked, option


@checked
class ALMTConfig(EncoderConfig):
    """The settings of an ALMT model. The defaults depart from the authors' code where its recipes say so."""

    model_type = "almt"
    title = "ALMT model"

    hidden_size: int = option(128, "Width of the fusion.", low=1)
    num_attention_heads: int = option(8, "Heads of the fusion's attention.", low=1)
    head_size: int = option(16, "Width of a head in the standard blocks; 64 in the authors' code.", low=1)
    modality_tokens: int = option(8, "Tokens into which each modality is embedded.", low=1)
    hyper_layers: int = option(3, "Layers of adaptive hyper-modality learning.", low=1)
    fusion_layers: int = option(2, "Layers of the cross-modal fusion.", low=1)
    use_embedding: bool = option(True, "Modality embedding. Off: each modality's mean, repeated.")
    use_hyper_modality: bool = option(True, "Hyper-modality learning. Off: the sum of the streams' tokens.")
    use_fusion: bool = option(True, "The cross-modal fusion. Off: the sum of both sides' means.")
    text_in_output: bool = option(True, "Let the text reach the output directly, unlike in the authors' code.")

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | ({} if self.use_fusion else {"fusion_layers": "without the fusion"})
