"""The MVFA model: stream and text encoders, a fusion, and the frozen LLM that answers."""

import gc
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, set_seed

from mvfa.backbone.answers import Answers
from mvfa.backbone.engine import Engine
from mvfa.backbone.loading import load_backbone
from mvfa.backbone.lora import add_lora, has_lora, remove_lora
from mvfa.backbone.prompts import Prompt
from mvfa.backbone.transfer import send
from mvfa.hub.checkpoint import backbone_hub_options
from mvfa.models.layers import ByStream, Dropout, Frames, Standardizer
from mvfa.models.modeling import AffectModel, AffectOutput
from mvfa.models.mvfa.configuration_mvfa import MVFAConfig
from mvfa.models.mvfa.fusions import find_fusion
from mvfa.models.processing import Example
from mvfa.models.streams import length_mask
from mvfa.processes import ALONE, Processes
from mvfa.sequences import batches

STATISTICS_ROWS = 512
MANY_TEXTS = 64


class MVFAStreamEncoder(nn.Module):
    """H_m, one vector per frame. The LSTM runs forward only, so padding cannot reach a real frame."""

    def __init__(self, config: MVFAConfig, name: str) -> None:
        super().__init__()
        width = config.streams[name]["width"]
        lstm_size = (name == "video" and config.video_lstm_size) or config.lstm_size
        self.dropout = Dropout(config.dropout)
        self.lstm = nn.LSTM(width, lstm_size, config.lstm_layers, batch_first=True)
        self.projection = nn.Linear(lstm_size, config.hidden_size)
        self.shortcut = nn.Linear(width, config.hidden_size, bias=False) if config.stream_shortcut else None

    def forward(self, stream: Frames) -> Frames:
        values = self.dropout(stream.values)
        # Many processors have no LSTM kernel for 16 bits, so the LSTM always runs in float32.
        with torch.autocast(values.device.type, enabled=False):
            states, _ = self.lstm(values.float())
        encoded = self.projection(states)
        return Frames(encoded if self.shortcut is None else encoded + self.shortcut(values), stream.mask)


class MVFATextEncoder(nn.Module):
    """Projects the backbone's features of each row's tokens, and pads them only afterwards.

    In the fast layout the last token, the end of the cue, has seen the whole utterance and is about to name its
    feeling. It gets a projection of its own, which is added to every token.
    """

    def __init__(self, config: MVFAConfig) -> None:
        super().__init__()
        width = (config.backbone_hidden_size or 0) * max(len(config.state_layers), 1)
        self.standardizer = Standardizer(width, config.clip_deviations)
        self.dropout = Dropout(config.text_dropout)
        self.projection = nn.Linear(width, config.hidden_size)
        self.cue_standardizer = Standardizer(width, config.clip_deviations) if config.state_layers else None
        self.cue_projection = nn.Linear(width, config.hidden_size, bias=False) if config.state_layers else None

    def fit(self, features: Sequence[Tensor], different_texts: int) -> None:
        tokens = torch.cat(list(features))
        self.standardizer.fit(tokens[:: -(-len(tokens) // (8 * STATISTICS_ROWS))])
        if self.cue_standardizer is not None and len(features) >= 16:
            self.cue_standardizer.fit(torch.stack([tokens[-1] for tokens in features]))
        elif self.cue_standardizer is not None:
            self.cue_standardizer.load_state_dict(self.standardizer.state_dict())
        # With a few scripted sentences, all the features move as one. Each step would then shift the projection
        # so far that it drowned the streams.
        for standardizer in filter(None, (self.standardizer, self.cue_standardizer)):
            standardizer.std.mul_(max(1, MANY_TEXTS / different_texts))

    def forward(self, features: Sequence[Tensor]) -> Frames:
        device = self.projection.weight.device
        lengths = np.array([len(tokens) for tokens in features])
        mask = length_mask(lengths)
        tokens = torch.cat(list(features)).to(device).float()
        projected = self.projection(self.dropout(self.standardizer(tokens)))
        if self.cue_standardizer is not None and self.cue_projection is not None:
            counts = lengths[lengths > 0]
            cues = self.cue_projection(self.dropout(self.cue_standardizer(tokens[send(counts.cumsum() - 1, device)])))
            projected = projected + cues.index_select(0, send(np.arange(len(counts)).repeat(counts), device))
        padded = projected.new_zeros(mask.size, projected.shape[1])
        padded = padded.index_copy(0, send(np.flatnonzero(mask), device), projected)
        return Frames(padded.view(*mask.shape, -1), send(mask, device, bool))


class MVFAModel(AffectModel):
    """An adapter for a frozen LLM.

    Example:
        >>> model = MVFAModel(config)                # loads the config's backbone
        >>> model = MVFAModel(config, backbone=llm)  # or wraps one that is loaded

    Args:
        backbone: A causal LM, or `False` to build the adapter alone.
        placement: `dtype`, `device_map` or `quantization_config`, for loading the backbone.
    """

    config: MVFAConfig
    main_input_name = "prompts"
    supports_gradient_checkpointing = True
    token_scale: Tensor
    anchor: Tensor

    def __init__(self, config: MVFAConfig, backbone: PreTrainedModel | bool = True, **placement: Any) -> None:
        super().__init__(config)
        config = self.config
        fusion = find_fusion(config.fusion)
        if backbone is True:
            backbone = self.load_backbone(config, {}, **placement)
        if isinstance(backbone, PreTrainedModel):
            _match_backbone(config, backbone)
        self.text_encoder = MVFATextEncoder(config) if config.uses_text else None
        self.stream_encoders = ByStream({name: MVFAStreamEncoder(config, name) for name in config.streams})
        self.fusion = fusion(config)
        self.register_buffer("token_scale", torch.ones(()))
        self.register_buffer("anchor", torch.zeros(config.backbone_hidden_size or 0))
        if config.head == "linear":
            width = config.num_virtual_tokens * (config.backbone_hidden_size or 0)
            self.classifier = nn.Linear(width, len(self.task.answers))
        self.post_init()
        if isinstance(backbone, PreTrainedModel):
            self._attach(backbone)

    @staticmethod
    def load_backbone(config: MVFAConfig, hub: dict[str, Any], **placement: Any) -> PreTrainedModel:
        find_fusion(config.fusion)  # a misspelt name should not wait for the weights
        if not config.base_model_name_or_path:
            raise ValueError("The config names no backbone. Pass a loaded one as `backbone`.")
        if config.quantization:
            placement.setdefault("quantization", config.quantization)
        return load_backbone(config.base_model_name_or_path, backbone_hub_options(config, hub), **placement)

    @classmethod
    def _for_loading(cls, config: Any, hub: dict[str, Any], **options: Any) -> Self:
        return cls(config, options.pop("backbone", None) or cls.load_backbone(config, hub, **options))

    @classmethod
    def for_run(cls, config: Any, shared: dict[Any, Any], seed: int, **placement: Any) -> Self:
        key = config.base_model_name_or_path, config.base_model_revision, config.quantization, str(placement)
        if key not in shared:
            if shared:  # Two LLMs are never in memory at once.
                shared.clear()
                gc.collect()
            shared[key] = cls.load_backbone(config, {}, **placement)
        remove_lora(shared[key])
        set_seed(seed)
        return cls(config, shared[key])

    def _attach(self, backbone: PreTrainedModel) -> None:
        config = self.config
        if has_lora(backbone):
            raise ValueError("The backbone already has LoRA layers. Load a fresh one, or merge them first.")
        self.engine = Engine.of(backbone, config.state_layers)
        if config.lora_rank:
            add_lora(backbone, config.lora_rank, config.lora_alpha, config.lora_target_modules)
        self.token_scale = _sample_embeddings(backbone).square().mean().sqrt()
        self.to(backbone.device)
        self.backbone = backbone
        if hasattr(backbone, "hf_device_map"):
            self.hf_device_map = backbone.hf_device_map
        self._keys_to_ignore_on_save = {f"backbone.{key}" for key in backbone.state_dict() if "lora_" not in key}

    def train(self, mode: bool = True) -> Self:
        """The backbone stays in evaluation mode. Only its blocks' own flags follow, for activation checkpointing."""
        self.training = mode
        for name, module in self.named_children():
            if name != "backbone":
                module.train(mode)
            else:
                for layer in self.engine.preambles.layers:
                    layer.training = mode
        return self

    def prepare(
        self,
        examples: Sequence[Example],
        budget: float | None = None,
        progress: bool = False,
        processes: Processes = ALONE,
    ) -> None:
        self.engine.preambles.keep((example.text.block for example in examples if example.text), budget, progress)

    @torch.no_grad()
    def fit_statistics(self, examples: Sequence[Example], processor: Any) -> None:
        super().fit_statistics(examples, processor)
        if not self.anchor.any():
            # Tokens that start out like answers put the LLM where it answers, and heeds them, from the first step.
            # From a random start, training spends hundreds of steps on finding that place.
            self.anchor.copy_(self.engine.embed(processor.answers.first_choice).float().mean(0))
        prompts = [example.text for example in examples if example.text]
        if self.text_encoder is not None and not self.text_encoder.standardizer.fitted and prompts:
            sample = prompts[:: -(-len(prompts) // STATISTICS_ROWS)]
            batches = (self._text_features(sample[start : start + 16]) for start in range(0, len(sample), 16))
            features = [tokens.clone() for batch in batches for tokens in batch]
            self.text_encoder.fit(features, different_texts=len({prompt.text for prompt in prompts}))

    @torch.no_grad()
    def text_features(self, examples: Sequence[Example]) -> np.ndarray | None:
        """The mean of each row's token features, and those of its last token. Both are NaN for a row without text."""
        if self.text_encoder is None:
            return None
        features = np.full((len(examples), 2 * len(self.text_encoder.standardizer.mean)), np.nan, np.float32)
        for rows in batches([row for row, example in enumerate(examples) if example.text], 128):
            states = self._text_features([examples[row].text for row in rows])
            pooled = [torch.cat([tokens.float().mean(0), tokens[-1].float()]) for tokens in states]
            features[list(rows)] = torch.stack(pooled).cpu().numpy()
        return features

    def _text_features(self, prompts: Sequence[Prompt]) -> Sequence[Tensor]:
        if self.config.layout == "fast":
            return self.engine.text_states(prompts)
        embeddings = self.engine.embed([token for prompt in prompts for token in prompt.text])
        return embeddings.split([len(prompt.text) for prompt in prompts])

    def get_pseudo_tokens(
        self, prompts: Sequence[Prompt], streams: dict[str, Tensor], stream_masks: dict[str, Tensor], **_: Any
    ) -> Tensor:
        """The adapter's output for a batch: (rows, n, LLM width), `token_gain` times the size of embeddings."""
        if self.text_encoder is not None:
            text = self.text_encoder(self._text_features(prompts))
        else:
            text = Frames.absent(len(prompts), self.config.hidden_size, self.token_scale.device)
        standardized = self._standardize(streams, stream_masks).items()
        encoded = {name: self.stream_encoders[name](frames) for name, frames in standardized}
        return (self.anchor + self.fusion(text, encoded) * self.token_scale) * self.config.token_gain

    def forward(
        self,
        prompts: Sequence[Prompt],
        answers: Answers,
        streams: dict[str, Tensor],
        stream_masks: dict[str, Tensor],
        labels: Tensor | None = None,
    ) -> AffectOutput:
        """The loss is the mean over rows of the next-token loss per token of the right answer."""
        pseudo_tokens = self.get_pseudo_tokens(prompts, streams, stream_masks)
        targets = None if labels is None else self.task.answer_indices(labels.to(pseudo_tokens.device), self.training)
        if self.config.head == "linear":
            fused = (pseudo_tokens / self.config.token_gain - self.anchor) / self.token_scale
            logits = self.classifier(fused.flatten(1))
            loss, greedy = None if targets is None else F.cross_entropy(logits, targets), logits.argmax(-1)
        elif self.training and targets is not None:
            return AffectOutput(loss=self.engine.loss(prompts, pseudo_tokens, answers, targets).mean())
        else:
            token_log_probs = self.engine.score(prompts, pseudo_tokens, answers)
            logits, greedy = token_log_probs.sum(-1), answers.greedy(token_log_probs)
            loss = None if targets is None else F.nll_loss(logits / send(answers.real.sum(1), logits.device), targets)
        present = {name: mask[:, 0] for name, mask in stream_masks.items()}
        present["text"] = send([bool(prompt.text) for prompt in prompts], logits.device, bool)
        return self._conclude(loss, self.task.read_answers(logits, greedy), present)

    @torch.no_grad()
    def generate(
        self,
        prompts: Sequence[Prompt],
        answers: Answers,
        streams: dict[str, Tensor],
        stream_masks: dict[str, Tensor],
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """The LLM's answer tokens for a batch, greedy by default and padded with -100, for `processor.batch_decode`.

        `kwargs` go to the backbone's `generate`. `forward` is much faster, and gives probabilities too.
        """
        if self.config.head != "llm":
            raise ValueError("This model answers with a linear head, so it cannot generate.")
        rows = zip(prompts, self.get_pseudo_tokens(prompts, streams, stream_masks), strict=True)
        generated = [self.engine.generate(prompt, tokens, answers, **kwargs) for prompt, tokens in rows]
        return pad_sequence(generated, batch_first=True, padding_value=-100)


@torch.no_grad()
def _sample_embeddings(backbone: PreTrainedModel) -> Tensor:
    embeddings = backbone.get_input_embeddings()
    ids = torch.arange(1, 65, device=backbone.device) * (embeddings.num_embeddings // 66)
    return embeddings(ids).float()


def _match_backbone(config: MVFAConfig, backbone: PreTrainedModel) -> None:
    """Record which backbone the adapter belongs to, or refuse another."""
    signature = _sample_embeddings(backbone)[:, :2].flatten().cpu()
    if config.backbone_signature is None:
        config.backbone_signature = signature.tolist()
        config.base_model_name_or_path = config.base_model_name_or_path or backbone.name_or_path or None
        config.update(config._from_backbone(backbone.config))
    elif not torch.allclose(signature, torch.tensor(config.backbone_signature), rtol=2**-7, atol=1e-6):
        raise ValueError(
            f"This adapter was trained on other weights than those of {backbone.name_or_path or 'this backbone'}. "
            f"It needs {config.base_model_name_or_path} at revision {config.base_model_revision or 'unrecorded'}."
        )
