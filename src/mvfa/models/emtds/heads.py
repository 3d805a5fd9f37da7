"""The head that turns one modality's vector into a value for each class."""

import torch
from torch import Tensor, nn

from mvfa.models.layers import ByStream


class EMTDSHead(nn.Module):
    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(width, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(self.dropout(features))


def by_modality(modules: ByStream, features: Tensor) -> Tensor:
    """Apply each modality's module to its part of (rows, modalities, width)."""
    return torch.stack([module(own) for module, own in zip(modules.values(), features.unbind(1), strict=True)], dim=1)
