"""A fusion of your own: compare it with MVFA's in a study, then train it and load it again.

    python examples/custom_fusion.py --data sample --output_dir runs/custom

It takes the flags of `mvfa train`.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import mvfa
from mvfa.models.layers import Frames
from mvfa_cli.parsing import parse_training_flags


@mvfa.register_fusion("concat")
class ConcatFusion(nn.Module):
    """Joins the mean of each modality, and maps the result to the pseudo-tokens."""

    def __init__(self, config: mvfa.MVFAConfig) -> None:
        super().__init__()
        width, tokens = config.hidden_size, config.num_virtual_tokens
        self.layers = nn.Sequential(
            nn.Linear((1 + len(config.streams)) * width, tokens * width),
            nn.GELU(),
            nn.Unflatten(-1, (tokens, width)),
            nn.LayerNorm(width),
            nn.Linear(width, config.backbone_hidden_size or 0),
        )

    def forward(self, text: Frames, streams: dict[str, Frames]) -> Tensor:
        # `mean` ignores padding, and is zero for a row that lacks the modality.
        return self.layers(torch.cat([frames.mean() for frames in (text, *streams.values())], dim=-1))


def main(output_dir: str, **settings: Any) -> mvfa.MVFAModel:
    folder = Path(output_dir)
    variants = {"concat": {"fusion": "concat"}}
    print(mvfa.study(output_dir=folder / "study", seeds=[0, 1], variants=variants, **settings).markdown())

    mvfa.train(output_dir=folder / "model", **settings | variants["concat"])
    # A saved model holds only its fusion's name, so the program that loads it must register the fusion too.
    return mvfa.MVFAModel.from_pretrained(folder / "model")


if __name__ == "__main__":
    main(**parse_training_flags(sys.argv[1:])).print_trainable_parameters()
