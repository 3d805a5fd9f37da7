"""MVFA's own fusion, MTF followed by ENQF, reconstructed from the paper's description."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mvfa.models.layers import ByStream, Frames
from mvfa.models.mvfa.configuration_mvfa import MVFAConfig


class TextViews(nn.Module):
    """Pools the text in several ways: (rows, views, width). A row without text gets learned null views."""

    def __init__(self, width: int, views: Sequence[str]) -> None:
        super().__init__()
        self.views = views
        self.null = nn.Parameter(torch.randn(len(views), width) * 0.02)
        if "attention" in views:
            self.scorer = nn.Linear(width, 1, bias=False)

    def forward(self, text: Frames) -> Tensor:
        pooled = torch.stack([self._pool(text, view) for view in self.views], dim=1)
        return pooled.where(text.present[:, None, None], self.null)

    def _pool(self, text: Frames, view: str) -> Tensor:
        blocked = torch.zeros_like(text.values[..., :1]).masked_fill_(text.padding[..., None], -torch.inf)
        if view == "max":
            return (text.values + blocked).max(1).values
        # The mean is attention with equal scores.
        scores = blocked + self.scorer(text.values) if view == "attention" else blocked
        return torch.bmm(scores.mT.softmax(-1), text.values)[:, 0]


class GatedStream(nn.Module):
    """What the views take from one stream: σ(W[g; c]) ⊙ c, with c = Attention(g, H), plus mean(H) as a shortcut."""

    def __init__(self, config: MVFAConfig) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(config.hidden_size, config.num_attention_heads, batch_first=True)
        self.shortcut = config.stream_shortcut
        self.gate = nn.Linear(2 * config.hidden_size, config.hidden_size)

    def forward(self, views: Tensor, stream: Frames) -> Tensor:
        read = self.attention(views, stream.values, stream.values, stream.padding, need_weights=False)[0]
        if self.shortcut:
            read = read + stream.mean()[:, None]
        return self.gate(torch.cat([views, read], dim=-1)).sigmoid() * read * stream.present[:, None, None]


class MTF(nn.Module):
    """Multi-view text-guided fusion: f_k = LN(g_k + Σ_m gated c_km), as (rows, views, width)."""

    def __init__(self, config: MVFAConfig) -> None:
        super().__init__()
        self.views = TextViews(config.hidden_size, config.views if config.use_mtf else ["mean"])
        self.streams = ByStream({name: GatedStream(config) for name in config.streams if config.use_mtf})
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.hidden_size)

    def forward(self, text: Frames, streams: dict[str, Frames]) -> Tensor:
        fused = views = self.views(text)
        for name, stream in streams.items():
            fused = fused + (self.streams[name](views, stream) if self.streams else stream.mean()[:, None])
        return self.dropout(self.norm(fused))


class ENQF(nn.Module):
    """Enhanced Q-Former fusion: Z = Q + α·e, as (rows, n, width)."""

    def __init__(self, config: MVFAConfig) -> None:
        super().__init__()
        width, self.alpha = config.hidden_size, config.enhancement
        n, _ = config.pseudo_token_shape
        self.queries = nn.Parameter(torch.randn(n, width) * 0.02)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, config.num_attention_heads, config.intermediate_size, config.dropout, "gelu", batch_first=True
            )
            for _ in range(config.qformer_layers)
        )
        self.enhance = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, fused: Tensor) -> Tensor:
        queries = self.queries.expand(len(fused), -1, -1)
        for layer in self.layers:
            queries = layer(queries, fused)
        return queries + self.alpha * self.enhance(fused.mean(1, keepdim=True))


class LinearTokens(nn.Linear):
    """Stands in for ENQF: one linear map from the mean view to all n tokens."""

    def __init__(self, config: MVFAConfig) -> None:
        n, _ = config.pseudo_token_shape
        super().__init__(config.hidden_size, n * config.hidden_size)

    def forward(self, fused: Tensor) -> Tensor:
        return super().forward(fused.mean(1)).unflatten(-1, (-1, self.in_features))


class MultiViewFusion(nn.Module):
    """MTF, ENQF and a projection to the LLM's width. See `register_fusion` for the shapes."""

    def __init__(self, config: MVFAConfig) -> None:
        super().__init__()
        self.mtf = MTF(config)
        self.enqf = ENQF(config) if config.use_enqf else LinearTokens(config)
        _, llm_width = config.pseudo_token_shape
        self.projection = nn.Linear(config.hidden_size, llm_width)

    def forward(self, text: Frames, streams: dict[str, Frames]) -> Tensor:
        return self.projection(self.enqf(self.mtf(text, streams)))
