"""Self-MM: multi-task learning with self-generated labels for each modality (Yu et al., AAAI 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mvfa.models.baselines.base import BaselineConfig, BaselineModel, LSTMEncoder, ModalityEncoders, Supervision
from mvfa.models.layers import ByStream, Frames
from mvfa.models.processing import AffectProcessor, Example
from mvfa.options import checked, option

# The method adds distances to labels, so their scale matters. Every task's labels are put on MOSI's, from -3 to 3.
LIMIT = 3.0
EPSILON = 1e-4


@checked
class SelfMMConfig(BaselineConfig):
    """The settings of a Self-MM model."""

    model_type = "self_mm"
    title = "Self-MM model"

    hidden_size: int = option(128, "Width of the fused vector and of each modality's.", low=1)
    unimodal_weight: float = option(1.0, "Weight of each modality's own task.", low=0)


def shifted_labels(labels: Tensor, own: Tensor, fused: Tensor) -> Tensor:
    """Return y_s for a modality whose relative distance is α_s = `own`, where the fused vector's is α_m = `fused`.

    It is the mean of the labels that keep the ratio y_s / y_m = α_s / α_m and the difference y_s − y_m = α_s − α_m.
    """
    ratio = own / fused.where(fused.abs() > EPSILON, EPSILON)
    return ((labels * ratio + labels + own - fused) / 2).clamp(-LIMIT, LIMIT)


class LabelGenerator(nn.Module):
    """The unimodal label generation module (ULGM). It has no parameters, and a saved model holds none of its state.

    Its views are the fused vector and then each modality. A label has one signed value for each of the `outputs`.
    """

    def __init__(self, rows: int, views: int, outputs: int, width: int) -> None:
        super().__init__()
        self.labels = nn.Buffer(torch.zeros(rows, views, outputs), persistent=False)
        self.visits = nn.Buffer(torch.zeros(rows, views, outputs), persistent=False)
        # These are the sum and the number of the features on the positive and on the negative side of each output.
        self.sums = nn.Buffer(torch.zeros(2, views, outputs, width), persistent=False)
        self.counts = nn.Buffer(torch.zeros(2, views, outputs), persistent=False)

    def relative_distances(self, features: Tensor) -> Tensor:
        """Return α = (Dⁿ − Dᵖ) / Dᵖ, (rows, views, outputs), for features of (rows, views, width)."""
        centres = self.sums / self.counts[..., None].clamp(min=EPSILON)
        positive, negative = (features[:, :, None] - centres[:, None]).square().sum(-1) / features.shape[-1] ** 0.5
        return (negative - positive) / (positive + EPSILON)

    @torch.no_grad()
    def forward(self, features: Tensor, present: Tensor, given: Tensor, rows: Tensor) -> Tensor:
        """Update and return the labels of a batch, (rows, views, outputs).

        Args:
            present: (rows, views), true where a row has the view.
            given: (rows, outputs), the rows' own labels. Where one is NaN, the generated labels stay 0.
            rows: The rows' positions among the training rows.
        """
        distances, counted = self.relative_distances(features), present[..., None] & ~given[:, None].isnan()
        given = given[:, None].nan_to_num()
        visits = self.visits[rows] + counted
        # A row's first visit keeps its own label, and so does an output that has not yet seen both of its sides.
        can_shift = (visits > 1) & (self.counts > 0).all(0)
        new = shifted_labels(given, distances, distances[:, :1]).where(can_shift, given)
        new[:, :1] = given
        labels = self.labels[rows].lerp(new, counted * 2 / (visits + 1))
        self.labels[rows], self.visits[rows] = labels, visits

        # The centres are running means that look back about one epoch.
        sides = (torch.stack([labels > 0, labels < 0]) & counted).float()
        kept = max(1 - len(rows) / len(self.labels), 0)
        self.sums.mul_(kept).add_(torch.einsum("srvo,rvw->svow", sides, features))
        self.counts.mul_(kept).add_(sides.sum(1))
        return labels


class SelfMMModel(BaselineModel):
    """Joins the modalities' vectors. In training each modality also predicts a label that is generated for it."""

    config: SelfMMConfig

    def build(self) -> None:
        config, widths, size = self.config, self.modality_widths(), self.config.hidden_size
        self.outputs = len(self.task.scales) or len(self.task.answers)
        self.encoders = ModalityEncoders(widths, size, config.dropout, LSTMEncoder)
        self.fusion = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(len(widths) * size, size), nn.ReLU())
        self.unimodal = ByStream({name: nn.Sequential(nn.Linear(size, size), nn.ReLU()) for name in widths})
        self.unimodal_heads = ByStream({name: nn.Linear(size, self.outputs) for name in widths})
        self.generator = LabelGenerator(0, 1 + len(widths), self.outputs, size)
        self.head = self.task.build_head(size)

    def fit_statistics(self, examples: Sequence[Example], processor: AffectProcessor) -> None:
        super().fit_statistics(examples, processor)
        views = 1 + len(self.unimodal)
        self.generator = LabelGenerator(len(examples), views, self.outputs, self.config.hidden_size).to(self.device)

    def training_state(self) -> dict[str, Tensor]:
        return dict(self.generator.named_buffers())

    def signed_labels(self, labels: Tensor) -> Tensor:
        """Return (rows, outputs) between ±LIMIT: each score itself, or whether each class or label applies.

        A score that a row lacks is NaN.
        """
        if not self.task.scales:
            return LIMIT * (2 * self.task.answer_directions(labels) - 1)
        low, high = labels.new_tensor(list(self.task.scales.values())).T
        return LIMIT * (2 * (labels.view(len(labels), -1) - low) / (high - low) - 1)

    def fuse(self, modalities: dict[str, Frames], supervision: Supervision | None) -> tuple[Tensor, Tensor | float]:
        vectors, present = self.encoders(modalities)
        fused = self.fusion(vectors.flatten(1))
        if supervision is None:
            return fused, 0.0
        if supervision.row_indices is None:
            raise ValueError(
                "Self-MM keeps labels for each training row. Train it with MVFATrainer, or call `fit_statistics` on "
                "the rows and give each batch its `row_indices` among them."
            )
        own = {name: self.unimodal[name](vectors[:, at]) for at, name in enumerate(modalities)}
        predicted = torch.stack([self.unimodal_heads[name](features) for name, features in own.items()], dim=1)
        given = self.signed_labels(supervision.labels)
        with torch.autocast(self.device.type, enabled=False):
            views = torch.stack([fused, *own.values()], dim=1).float()
            has_view = torch.cat([present.any(1, keepdim=True), present], dim=1)
            generated = self.generator(views, has_view, given, supervision.row_indices.to(self.device))[:, 1:]
        # A modality's task counts most where its label differs from the row's.
        weights = (generated - given[:, None]).abs().tanh().nan_to_num() * present[..., None]
        return fused, self.config.unimodal_weight * (weights * (predicted - generated).abs()).sum(1).mean()


class SelfMMProcessor(AffectProcessor):
    """Rows into the inputs of `SelfMMModel`."""
