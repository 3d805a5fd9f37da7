"""The EMT-DS model: an encoder and an evidential head for each modality, and a rule that fuses their opinions."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvfa.models.emtds import losses
from mvfa.models.emtds.configuration_emtds import JOINT_FUSIONS, EMTDSConfig
from mvfa.models.emtds.heads import EMTDSHead, by_modality
from mvfa.models.emtds.opinions import FUSION_RULES, Opinion, form_opinions, mean_conflict
from mvfa.models.emtds.weighted_fusions import WEIGHTED_FUSIONS
from mvfa.models.encoder import EncoderModel
from mvfa.models.layers import ByStream, Frames
from mvfa.models.modeling import AffectOutput, output_options
from mvfa.tasks import Estimates

RISKS = {"digamma": losses.digamma_risk, "squared_error": losses.squared_error_risk}


class EMTDSFrameEncoder(nn.Module):
    """A transformer over feature frames, and the mean of its output: (rows, width)."""

    def __init__(self, config: EMTDSConfig, width: int) -> None:
        super().__init__()
        size = config.hidden_size
        self.projection = nn.Sequential(nn.Dropout(config.dropout if width > 64 else 0), nn.Linear(width, size))
        self.positions = nn.Parameter(torch.randn(config.max_frames, size) * 0.02)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                size, config.num_attention_heads, 2 * size, config.dropout, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(config.stream_layers)
        )

    def forward(self, frames: Frames) -> Tensor:
        states = self.projection(frames.values) + self.positions[: frames.mask.shape[1]]
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=frames.padding)
        return Frames(states, frames.mask).mean()


class EMTDSSignalEncoder(nn.Module):
    """For physiological signals: four strided convolutions, then the transformer over what they leave.

    A signal's level differs more between people than between states, and would drown its shape. So each channel
    enters three times: as it is, standardised within the row, and as the logarithm of that row's deviation.
    """

    def __init__(self, config: EMTDSConfig, width: int) -> None:
        super().__init__()
        sizes = [3 * width, *(max(config.hidden_size // divisor, 1) for divisor in (8, 4, 2, 2))]
        self.convolutions = nn.ModuleList(
            nn.Conv1d(size, after, 7, stride=stride, padding=3)
            for size, after, stride in zip(sizes, sizes[1:], (2, 2, 4, 4), strict=False)
        )
        for convolution in self.convolutions:  # This keeps the signal's size through layers that have no norm.
            nn.init.kaiming_normal_(convolution.weight)  # type: ignore[arg-type]
        self.transformer = EMTDSFrameEncoder(config, sizes[-1])

    def forward(self, frames: Frames) -> Tensor:
        centred = frames.values - frames.mean()[:, None]
        deviation = (Frames(centred.square(), frames.mask).mean()[:, None] + 1e-6).sqrt()
        views = [frames.values, centred / deviation, (1 + deviation.log() / 2).expand_as(centred)]
        states, mask = torch.cat(views, dim=-1).mT, frames.mask
        for convolution in self.convolutions:  # Zeroed padding looks just like the end of the row.
            states, mask = F.gelu(convolution(states * mask[:, None])), mask[:, :: convolution.stride[0]]  # type: ignore[index]
        return self.transformer(Frames(states.mT, mask))


class EMTDSModel(EncoderModel):
    """With a rule over opinions, its details hold `uncertainty`, `conflict` and each modality's probabilities.

    Most of its fusions make no joint vector, so `embed` gives the modalities' vectors side by side.
    """

    config: EMTDSConfig

    def build(self) -> None:
        config, width, classes = self.config, self.config.hidden_size, len(self.config.labels or ())
        self.names = list(self.modality_widths())
        if self.encoder is not None:
            self.text_projection = nn.Linear(self.encoder.config.hidden_size, width)
        encoders: dict[str, nn.Module] = {}
        for name, spec in config.streams.items():
            if name in (config.signals or ()):
                encoders[name] = EMTDSSignalEncoder(config, spec["width"])
                # Noise at the scale of a signal's level would erase its shape.
                self.standardizers[name].noise = 0.0
            else:
                encoders[name] = EMTDSFrameEncoder(config, spec["width"])
        self.stream_encoders = ByStream(encoders)
        if config.fusion in WEIGHTED_FUSIONS:
            self.weighted_fusion = WEIGHTED_FUSIONS[config.fusion](self.names, width, classes, config.dropout)
        elif config.fusion in JOINT_FUSIONS:
            self.joint_head = EMTDSHead(width * len(self.names), classes, config.dropout)
        else:
            self.heads = ByStream({name: EMTDSHead(width, classes, config.dropout) for name in self.names})
        if config.fusion == "attention":
            self.attention = nn.MultiheadAttention(width, config.num_attention_heads, batch_first=True)
        if config.fusion == "reliability_gated":
            self.gate = nn.Linear(width * len(self.names), len(self.names))

    @output_options
    def forward(
        self,
        streams: dict[str, Tensor],
        stream_masks: dict[str, Tensor],
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        epoch: float = math.inf,
    ) -> AffectOutput:
        """`epoch` is the number of epochs done, over which the weight of the KL term rises."""
        modalities = self.encode(streams, stream_masks, input_ids, attention_mask)
        pooled = [
            self.text_projection(frames.mean()) if name == "text" else self.stream_encoders[name](frames)
            for name, frames in modalities.items()
        ]
        present = torch.stack([frames.present for frames in modalities.values()], dim=1)
        features = torch.stack(pooled, dim=1) * present[..., None]  # (rows, modalities, width)
        targets = None if labels is None else self.task.answer_weights(labels.to(self.device))
        if self.config.fusion in WEIGHTED_FUSIONS:
            loss, estimates = self.weighted_fusion(features, present, targets)
        elif self.config.fusion in JOINT_FUSIONS:
            loss, estimates = self._fuse_features(features, present, targets, epoch)
        else:
            loss, estimates = self._fuse_opinions(features, present, targets, epoch)
        return self.conclude(loss, estimates, modalities, features.flatten(1))

    def _fuse_opinions(
        self, features: Tensor, present: Tensor, targets: Tensor | None, epoch: float
    ) -> tuple[Tensor | None, Estimates]:
        logits = by_modality(self.heads, features)
        evidence = self._evidence(logits)
        gate = {"gate_logits": self.gate(features.flatten(1))} if self.config.fusion == "reliability_gated" else {}
        fused: Opinion = FUSION_RULES[self.config.fusion](evidence, present, **gate)
        conflict, loss = mean_conflict(evidence, present), None
        if targets is not None:
            if self.config.fusion == "softmax_dempster":  # It has no uncertainty, and so no Dirichlet to score.
                own = losses.cross_entropy(logits, targets)
                joint = losses.cross_entropy((logits * present[..., None]).sum(1), targets)
            else:
                own, joint = self._risk(evidence, targets, epoch), self._risk(fused.evidence, targets, epoch)
            hinge = losses.conflict_hinge(conflict, fused.probabilities, targets, self.config.conflict_margin)
            loss = ((own * present).sum(1) + joint + self.config.conflict_weight * hinge).mean()

        log_probs = fused.probabilities.clamp(min=1e-12).log()
        estimates = {"logits": log_probs, "uncertainty": fused.uncertainty, "conflict": conflict}
        opinions = form_opinions(evidence, present)
        for index, name in enumerate(self.names):
            estimates[name] = opinions.probabilities[:, index].where(present[:, index, None], torch.nan)
            estimates[f"{name}_uncertainty"] = opinions.uncertainty[:, index]
        return loss, estimates

    def _fuse_features(
        self, features: Tensor, present: Tensor, targets: Tensor | None, epoch: float
    ) -> tuple[Tensor | None, Estimates]:
        """These are the paper's controls, with one head over all the modalities' features."""
        if self.config.fusion == "attention":
            padding = ~present & present.any(1, keepdim=True)
            attended = self.attention(features, features, features, padding, need_weights=False)[0]
            features = features + attended * present[..., None]
        logits = self.joint_head(features.flatten(1))
        if not self.config.evidential:
            return None if targets is None else F.cross_entropy(logits, targets), {"logits": logits}
        evidence = self._evidence(logits)
        loss = None if targets is None else self._risk(evidence, targets, epoch).mean()
        return loss, {"logits": evidence.log1p(), "uncertainty": 1 / (1 + evidence.mean(-1))}

    def _evidence(self, logits: Tensor) -> Tensor:
        evidence = F.softplus(logits.float())
        return evidence / (evidence.sum(-1, keepdim=True) / self.config.max_evidence).clamp(min=1)

    def _risk(self, evidence: Tensor, targets: Tensor, epoch: float) -> Tensor:
        config = self.config
        risen = min(1, epoch / config.kl_epochs) if config.kl_epochs else 1
        weight = config.kl_weight * (0.01 + 0.99 * risen)
        return RISKS[config.risk](evidence, targets) + weight * losses.misleading_evidence_kl(evidence, targets)
