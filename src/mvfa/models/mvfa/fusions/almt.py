"""ALMT's fusion inside the frozen-LLM adapter."""

from torch import Tensor, nn

from mvfa.models.almt.configuration_almt import ALMTConfig
from mvfa.models.almt.fusion import ALMTFusion
from mvfa.models.layers import Frames
from mvfa.models.mvfa.configuration_mvfa import MVFAConfig


class ALMTTokens(nn.Module):
    """ALMT's fused vector, mapped to n pseudo-tokens."""

    def __init__(self, config: MVFAConfig) -> None:
        super().__init__()
        width = config.hidden_size
        n, llm_width = config.pseudo_token_shape
        shape = ALMTConfig(
            streams={name: {"width": width} for name in config.streams},
            hidden_size=width,
            num_attention_heads=config.num_attention_heads,
            head_size=width // config.num_attention_heads,
            max_frames=config.max_frames,
            dropout=config.dropout,
        )
        # Beside its own tokens, the text brings a line break and the cue, which is shorter than the template's bytes.
        self.almt = ALMTFusion(shape, width, config.max_text_tokens + len((config.template or "").encode()))
        self.tokens = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n * width))
        self.projection = nn.Linear(width, llm_width)

    def forward(self, text: Frames, streams: dict[str, Frames]) -> Tensor:
        tokens = self.tokens(self.almt(text, streams).fused)
        return self.projection(tokens.unflatten(-1, (-1, self.projection.in_features)))
