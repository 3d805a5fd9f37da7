"""The MVFA model: stream and text encoders, a fusion, and the frozen LLM that answers."""

import gc
import logging
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, set_seed

from mvfa.backbone.answers import Answers
from mvfa.backbone.engine import Engine, HiddenStates
from mvfa.backbone.loading import load_backbone
from mvfa.backbone.lora import add_lora
from mvfa.backbone.prompts import Prompt
from mvfa.backbone.reading import Reading
from mvfa.backbone.transfer import send
from mvfa.hub.checkpoint import backbone_hub_options
from mvfa.models.layers import ByStream, Frames
from mvfa.models.modeling import AffectModel, AffectOutput, output_options
from mvfa.models.mvfa.configuration_mvfa import MVFAConfig
from mvfa.models.mvfa.encoders import MVFAStreamEncoder, MVFATextEncoder
from mvfa.models.mvfa.fusions import find_fusion
from mvfa.models.mvfa.muting import harmful_streams
from mvfa.models.mvfa.probe import Probe, probe_features
from mvfa.models.processing import Example
from mvfa.processes import ALONE, Processes
from mvfa.sequences import batches, evenly_spaced

logger = logging.getLogger(__name__)

STATISTICS_ROWS = 512


class MVFAModel(AffectModel):
    """An adapter for a frozen LLM.

    Args:
        config: The adapter's settings.
        backbone: A causal LM, or `False` to build the adapter alone. It is not changed: the attribute `backbone` is
            a frozen copy that shares its weights' memory, so any number of adapters can wrap one LLM.
        placement: `dtype`, `device_map` or `quantization_config`, for loading the backbone.

    Example:
        >>> model = MVFAModel(config)                # loads the config's backbone
        >>> model = MVFAModel(config, backbone=llm)  # or wraps one that is loaded
    """

    config: MVFAConfig
    main_input_name = "prompts"
    supports_gradient_checkpointing = True
    # Pseudo-tokens that enter at the embeddings are `anchor + token_scale × fusion`.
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
        n, llm_width = config.pseudo_token_shape
        self.text_encoder = MVFATextEncoder(config) if config.uses_text else None
        self.stream_encoders = ByStream({name: MVFAStreamEncoder(config, name) for name in config.streams})
        self.fusion = fusion(config)
        self.register_buffer("token_scale", torch.ones(()))
        self.register_buffer("anchor", torch.zeros(llm_width))
        if config.head == "linear":
            self.classifier = nn.Linear(n * llm_width, len(self.task.answers))
        self.probe = Probe(config, len(self.task.answers)) if config.has_probe else None
        self.post_init()
        if isinstance(backbone, PreTrainedModel):
            self._attach(backbone)

    @staticmethod
    def load_backbone(config: MVFAConfig, hub: dict[str, Any], **placement: Any) -> PreTrainedModel:
        """Load the LLM that a config names, with the Hub's options `hub`."""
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
            if shared:
                # Two LLMs are never in memory at once.
                shared.clear()
                gc.collect()
            shared[key] = cls.load_backbone(config, {}, **placement)
        set_seed(seed)
        return cls(config, shared[key])

    def _attach(self, llm: PreTrainedModel) -> None:
        config = self.config
        self.engine = Engine(llm, config.state_layers, config.entry_layer, config.tail_sees == "prompt")
        backbone = self.engine.backbone
        if config.lora_rank:
            add_lora(backbone, config.lora_rank, config.lora_alpha, config.lora_target_modules, config.entry_layer)
        self.token_scale = _sample_embeddings(backbone).square().mean().sqrt()
        self.to(backbone.device)
        self.backbone = backbone
        if hasattr(backbone, "hf_device_map"):
            self.hf_device_map = backbone.hf_device_map
        self._keys_to_ignore_on_save = {f"backbone.{key}" for key in backbone.state_dict() if "lora_" not in key}

    def train(self, mode: bool = True) -> Self:
        """The backbone stays in evaluation mode. Only its layers' own flags follow, for activation checkpointing."""
        self.training = mode
        for name, module in self.named_children():
            if name == "backbone":
                for layer in self.engine.layers:
                    layer.training = mode
            else:
                module.train(mode)
        return self

    def prepare(
        self,
        examples: Sequence[Example],
        budget: float | None = None,
        progress: bool = False,
        processes: Processes = ALONE,
    ) -> None:
        """Read the rows' prefixes and keep them: hidden states on disk, keys and values within `budget` bytes."""
        blocks = (example.text.block for example in examples if example.text)
        self.engine.prefixes.keep(blocks, budget, progress, processes)

    def read_turn(self, example: Example) -> Reading | None:
        return None if example.text is None else self.engine.prefixes.extend(example.text.block)

    @torch.no_grad()
    def fit_statistics(self, examples: Sequence[Example], processor: Any) -> None:
        super().fit_statistics(examples, processor)
        self.config.muted_streams = []
        if not self.anchor.any():
            # Tokens that start out like answers put the LLM where it answers, and heeds them, from the first step.
            # From a random start, training spends hundreds of steps on finding that place.
            self.anchor.copy_(self.engine.embed(processor.answers.first_choice).float().mean(0))
        prompts = [example.text for example in examples if example.text]
        if self.text_encoder is not None and prompts:
            parts = [self._read(part) for part in batches(evenly_spaced(prompts, STATISTICS_ROWS), 64)]
            tokens = torch.cat([part.tokens.cpu() for part in parts])
            self.text_encoder.fit(tokens, np.concatenate([part.lengths for part in parts]))

    def fit_on_validation(self, predict: Callable[[Sequence[Example]], Any], examples: Sequence[Example]) -> None:
        """Mute the streams that make the trained model worse on rows with text."""
        config = self.config
        config.muted_streams = []
        if config.mute_harmful_streams:
            config.muted_streams = harmful_streams(predict, examples, list(config.streams), self.task)
        if config.muted_streams:
            logger.warning(
                "The validation rows are predicted better without %s, so only rows that have no text use that. "
                "--no_mute_harmful_streams always uses it.",
                " and ".join(config.muted_streams),
            )

    @torch.no_grad()
    def text_features(self, examples: Sequence[Example]) -> np.ndarray | None:
        """Return the mean of each row's token features, and those of its last token. Without text they are NaN."""
        if self.text_encoder is None:
            return None
        features = np.full((len(examples), 2 * self.text_encoder.width), np.nan, np.float32)
        for rows in batches([row for row, example in enumerate(examples) if example.text], 128):
            states = self._read([examples[row].text for row in rows])
            tokens, lengths = states.tokens.float().cpu(), torch.from_numpy(states.lengths)
            means = torch.segment_reduce(tokens, "mean", lengths=lengths)
            features[list(rows)] = torch.cat([means, tokens[lengths.cumsum(0) - 1]], dim=1).numpy()
        return features

    def _read(self, prompts: Sequence[Prompt]) -> HiddenStates:
        """Return what the backbone makes of the text. In the paper layout, that is the tokens' embeddings."""
        if self.config.layout == "fast":
            return self.engine.hidden_states(prompts)
        embeddings = self.engine.embed([token for prompt in prompts for token in prompt.text])
        return HiddenStates(embeddings, np.array([len(prompt.text) for prompt in prompts]), entry=None)

    def _fuse(self, states: HiddenStates, streams: dict[str, Tensor], stream_masks: dict[str, Tensor]) -> Tensor:
        """Return the fusion's output, (rows, n, LLM width), whose values are of about unit size."""
        if self.text_encoder is None:
            text = Frames.absent(len(states.lengths), self.config.hidden_size, self.anchor.device)
        else:
            text = self.text_encoder(states.tokens, states.lengths)
        standardized = self._standardize(streams, stream_masks)
        for name in self.config.muted_streams:
            values, mask = standardized[name]
            standardized[name] = Frames(values, mask & ~text.present[:, None])
        return self.fusion(text, {name: self.stream_encoders[name](frames) for name, frames in standardized.items()})

    def get_pseudo_tokens(
        self, prompts: Sequence[Prompt], streams: dict[str, Tensor], stream_masks: dict[str, Tensor], **_: Any
    ) -> Tensor:
        """Return what the adapter gives the LLM for a batch, (rows, n, LLM width).

        With late entry, a pseudo-token is the cue's last hidden state at the entry layer, plus the fusion's output at
        `token_gain` times that state's size. Otherwise it is an embedding, of `token_gain` times the usual size.

        Example:
            >>> model.get_pseudo_tokens(**processor(rows)).shape
            torch.Size([8, 1, 576])
        """
        states = self._read(prompts)
        return self._as_pseudo_tokens(self._fuse(states, streams, stream_masks), states)

    def embed(self, **batch: Any) -> Tensor:
        """Return the fusion's output, (rows, n × LLM width). The layers that answer are not run."""
        return self._fuse(self._read(batch["prompts"]), batch["streams"], batch["stream_masks"]).flatten(1)

    def get_probe_features(self, **batch: Any) -> dict[str, Tensor]:
        """Return what a probe reads of a batch. See `probe_features`."""
        states, streams = self._read(batch["prompts"]), (batch["streams"], batch["stream_masks"])
        return probe_features(self._fuse(states, *streams), states, self._standardize(*streams), self.config.uses_text)

    def _as_pseudo_tokens(self, fused: Tensor, states: HiddenStates) -> Tensor:
        if states.entry is None:
            return (self.anchor + fused * self.token_scale) * self.config.token_gain
        cue = states.entry.to(fused.device, torch.float32)[:, None]
        size = cue.square().mean(-1, keepdim=True).sqrt()
        return cue + fused * (size * self.config.token_gain)

    @output_options
    def forward(
        self,
        prompts: Sequence[Prompt],
        answers: Answers,
        streams: dict[str, Tensor],
        stream_masks: dict[str, Tensor],
        labels: Tensor | None = None,
    ) -> AffectOutput:
        """Score every allowed answer for a batch from the processor.

        With `labels` there is a loss: the mean over rows of the LLM's next-token loss per token of the right answer.
        If answers have several tokens, training mode then scores only the right one, and gives no logits.
        """
        labels = None if labels is None else labels.to(self.anchor.device)
        states = self._read(prompts)
        fused = self._fuse(states, streams, stream_masks)
        if self.config.head == "linear":
            logits = self.classifier(fused.flatten(1)).float()
            log_probs, greedy, answer_lengths = logits.log_softmax(-1), logits.argmax(-1), 1
        else:
            pseudo_tokens = self._as_pseudo_tokens(fused, states)
            if self.training and labels is not None and answers.depth > 1:
                # Only the right answer's own tokens have to run.
                targets = self.task.answer_indices(labels, training=True)
                losses = self.engine.loss(prompts, pseudo_tokens, answers, targets)
                return AffectOutput(loss=losses.mean(), hidden_states=(fused.flatten(1),))
            # The rest of the vocabulary matters only to the loss of one right answer, and to answers of several tokens.
            answers_only = answers.depth == 1 and (labels is None or not self.task.one_answer)
            token_log_probs = self.engine.score(prompts, pseudo_tokens, answers, answers_only)
            log_probs, greedy = token_log_probs.sum(-1), answers.greedy(token_log_probs.detach())
            answer_lengths = send(answers.real.sum(1), log_probs.device)  # type: ignore[assignment]
        if self.probe is not None:
            features = probe_features(fused, states, self._standardize(streams, stream_masks), self.config.uses_text)
            log_probs = self.probe(log_probs, features)
            greedy = log_probs.argmax(-1)

        loss = None if labels is None else self._loss(log_probs / answer_lengths, labels)
        present = {name: mask[:, 0] for name, mask in stream_masks.items()}
        present["text"] = send([bool(prompt.text) for prompt in prompts], log_probs.device, bool)
        return self._conclude(loss, self.task.read_answers(log_probs, greedy), present, fused.flatten(1))

    def _loss(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        if self.config.enters_late or not self.task.one_answer:
            return self.task.answer_loss(log_probs, labels).mean()
        return F.nll_loss(log_probs, self.task.answer_indices(labels, self.training))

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
        """Have the LLM write its answer for each row, greedily by default. `forward` is much faster.

        Args:
            kwargs: They go to the backbone's `generate`.

        Returns:
            (rows, tokens), padded with -100.

        Example:
            >>> processor.batch_decode(model.generate(**processor(rows)))
            ['joy', 'anger']
        """
        if self.config.head != "llm" or self.probe is not None:
            raise ValueError("This model answers with a linear head or a probe, so it cannot generate.")
        if not self.task.one_answer:
            raise ValueError("This model's prediction is read from several answers at once, so it cannot generate.")
        rows = zip(prompts, self.get_pseudo_tokens(prompts, streams, stream_masks), strict=True)
        generated = [self.engine.generate(prompt, tokens, answers, **kwargs) for prompt, tokens in rows]
        return pad_sequence(generated, batch_first=True, padding_value=-100)


@torch.no_grad()
def _sample_embeddings(backbone: PreTrainedModel) -> Tensor:
    """Return the embeddings of 64 tokens from all over the vocabulary."""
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
