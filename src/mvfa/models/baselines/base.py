"""What the baselines share: their forward pass, and the encoders that give one vector for each modality."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mvfa.models.encoder import EncoderConfig, EncoderModel
from mvfa.models.layers import ByStream, Dropout, Frames
from mvfa.models.modeling import AffectOutput, output_options
from mvfa.options import checked


@checked
class BaselineConfig(EncoderConfig):
    """Base of the baselines' configs. All five train alike, so that a study compares their fusions."""

    def training_defaults(self, rows: int) -> dict[str, Any]:
        defaults = super().training_defaults(rows)
        # Only a pretrained encoder needs the parent's low rate.
        return defaults if self.tunes_encoder else defaults | {"learning_rate": 1e-3}


class Supervision(NamedTuple):
    """What a training step knows of its rows: their labels, and from the Trainer their positions among all rows."""

    labels: Tensor
    row_indices: Tensor | None


class BaselineModel(EncoderModel):
    """A subclass creates its layers and a `head` in `build`, and defines `fuse`."""

    head: nn.Module

    def fuse(self, modalities: dict[str, Frames], supervision: Supervision | None) -> tuple[Tensor, Tensor | float]:
        """Return the vector that the head reads, (rows, width), and what the method adds to the task's loss.

        Args:
            supervision: `None` outside training. Nothing is then added, so the validation loss is the task's alone.
        """
        raise NotImplementedError

    @output_options
    def forward(
        self,
        streams: dict[str, Tensor],
        stream_masks: dict[str, Tensor],
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        row_indices: Tensor | None = None,
    ) -> AffectOutput:
        modalities = self.encode(streams, stream_masks, input_ids, attention_mask)
        labels = None if labels is None else labels.to(self.device)
        supervision = Supervision(labels, row_indices) if self.training and labels is not None else None
        fused, auxiliary_loss = self.fuse(modalities, supervision)
        loss, estimates = self.head(fused, labels)
        return self.conclude(None if loss is None else loss + auxiliary_loss, estimates, modalities, fused)


class MeanEncoder(nn.Module):
    """The mean over time, and then two layers: (rows, size)."""

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, size), nn.ReLU(), nn.Linear(size, size))

    def forward(self, frames: Frames) -> Tensor:
        return self.layers(frames.mean())


class LSTMEncoder(nn.Module):
    """An LSTM's state after the last real frame, projected: (rows, size)."""

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.lstm = nn.LSTM(width, size, batch_first=True)
        # An untrained LSTM's states are small, and without the norm the layers behind it would learn slowly.
        self.projection = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, size))

    def forward(self, frames: Frames) -> Tensor:
        # Many processors have no LSTM kernel for 16 bits, so the LSTM always runs in float32.
        with torch.autocast(frames.values.device.type, enabled=False):
            states, _ = self.lstm(self.dropout(frames.values.float()))
        return self.projection(last_states(Frames(states, frames.mask)))


class ModalityEncoders(ByStream):
    """One vector for each modality. The text always gets a `MeanEncoder`, since its encoder has seen the order."""

    def __init__(
        self, widths: dict[str, int], size: int, dropout: float, stream_encoder: type[nn.Module] = MeanEncoder
    ) -> None:
        kinds = {name: MeanEncoder if name == "text" else stream_encoder for name in widths}
        super().__init__({name: kinds[name](width, size, dropout) for name, width in widths.items()})

    def forward(self, modalities: dict[str, Frames]) -> tuple[Tensor, Tensor]:
        """Return the vectors, (rows, modalities, size), and which are present, (rows, modalities). The rest are 0."""
        vectors = torch.stack([self[name](frames) for name, frames in modalities.items()], dim=1)
        present = torch.stack([frames.present for frames in modalities.values()], dim=1)
        return vectors * present[..., None], present


def last_states(frames: Frames) -> Tensor:
    """Return (rows, width), each row's last real place. It is zero for a row that has none."""
    last = (frames.mask.sum(1) - 1).clamp(min=0)
    return frames.values.take_along_dim(last[:, None, None], dim=1)[:, 0] * frames.present[:, None]
