"""The fusion of MSE-Adapter, the paper's baseline."""

import torch
from torch import Tensor, nn

from mvfa.models.layers import Frames
from mvfa.models.mvfa.configuration_mvfa import MVFAConfig
from mvfa.models.mvfa.fusions.multi_view import TextViews


class MSEFusion(nn.Module):
    """f = Σ_m h_m ⊙ t from each stream's last state, three MLPs mixed by scalars, and n scaled copies of the result.

    Unlike the original it masks padding, and a row without any stream passes its text on.
    """

    def __init__(self, config: MVFAConfig) -> None:
        super().__init__()
        width = config.hidden_size
        n, llm_width = config.pseudo_token_shape
        self.text = TextViews(width, ["mean"])
        # The text multiplies the streams, so a missing text must start out as ones.
        nn.init.ones_(self.text.null)
        sizes = [max(llm_width // divisor, 1) for divisor in (8, 32, 16)]
        self.scales = nn.ModuleList(
            nn.Sequential(nn.Linear(width, size), nn.GELU(), nn.Linear(size, width)) for size in sizes
        )
        self.mix = nn.Linear(len(sizes), 1)
        self.projection = nn.Linear(width, llm_width)
        self.copies = nn.Linear(1, n)

    def forward(self, text: Frames, streams: dict[str, Frames]) -> Tensor:
        guide = self.text(text)[:, 0]
        total, any_present = torch.zeros_like(guide), torch.zeros_like(text.present)
        for stream in streams.values():
            last = stream.values[torch.arange(len(guide), device=guide.device), stream.mask.sum(1) - 1]
            total, any_present = total + last * stream.present[:, None], any_present | stream.present
        fused = guide * total.where(any_present[:, None], 1)
        mixed = self.mix(torch.stack([scale(fused) for scale in self.scales], dim=-1))[..., 0]
        return self.copies(self.projection(mixed)[..., None]).mT
