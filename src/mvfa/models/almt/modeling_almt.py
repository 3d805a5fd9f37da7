"""The ALMT model: a fine-tuned text encoder, ALMT's fusion and a linear head."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from mvfa.models.almt.configuration_almt import ALMTConfig
from mvfa.models.almt.fusion import ALMTFusion
from mvfa.models.encoder import EncoderModel
from mvfa.models.layers import Frames
from mvfa.models.modeling import AffectOutput
from mvfa.tasks import Scores

MIN_SPREAD = 0.05


@dataclass
class ALMTOutput(AffectOutput):
    """`attentions` holds, for each hyper-modality layer, each stream's weights (rows, heads, tokens, tokens)."""

    attentions: tuple[dict[str, Tensor], ...] | None = None


class ALMTModel(EncoderModel):
    """Predicts scores, by squared error, or classes."""

    config: ALMTConfig

    def build(self) -> None:
        config = self.config
        self.fusion = ALMTFusion(config, self.encoder.config.hidden_size if self.encoder else 1, config.max_text_tokens)
        self.classifier = nn.Linear(config.hidden_size, len(config.labels) if config.labels else 1)
        if not config.labels:
            self.error_head = nn.Linear(config.hidden_size, 1)

    def forward(
        self,
        streams: dict[str, Tensor],
        stream_masks: dict[str, Tensor],
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_attentions: bool = False,
    ) -> ALMTOutput:
        standardized = self._standardize(streams, stream_masks)
        if self.encoder is not None:
            text = self._encode_text(input_ids, attention_mask)
        else:
            text = Frames.absent(len(next(iter(streams.values()))), 1, self.device)
        fused, attentions = self.fusion(text, standardized)
        logits = self.classifier(fused)
        if not isinstance(self.task, Scores):
            loss = None if labels is None else F.cross_entropy(logits, labels)
            output = self._class_output(loss, logits, stream_masks | {"text": text.mask})
        else:
            low, high = self.task.low, self.task.high
            unit = max(1, (high - low) / 6)  # the head's own scale suits ranges up to -3..3
            scores = logits[:, 0] * unit + (low + high) / 2
            # The expected error, for intervals and review. It learns beside the model, and does not change it.
            spread = F.softplus(self.error_head(F.normalize(fused.detach()))[:, 0]) + MIN_SPREAD
            loss = None if labels is None else F.mse_loss(scores / unit, labels / unit)
            if self.training and loss is not None and labels is not None:
                loss = loss + F.mse_loss(spread, (scores.detach() - labels).abs() / unit)
            output = self._score_output(loss, scores, None, spread * unit)
        return ALMTOutput(**output, attentions=attentions if output_attentions else None)
