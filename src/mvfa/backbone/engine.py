"""Runs prompts through a frozen causal LM: the preamble once and without gradient, the tail every time."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from mvfa.backbone import attention
from mvfa.backbone.answers import Answers
from mvfa.backbone.attention import Plan
from mvfa.backbone.grouping import chunk_rows, group_tails
from mvfa.backbone.linear import pack_linear_layers
from mvfa.backbone.lora import lora_disabled
from mvfa.backbone.preambles import Preambles, pass_tokens
from mvfa.backbone.prompts import Block, Prompt
from mvfa.backbone.quantization import adapt_quantized_layers
from mvfa.backbone.transfer import send


class Engine:
    """Gives what a plain forward pass over each row's whole prompt would give.

    The backbone is frozen and its attention is switched to one that also takes packed tails. It still works as an
    ordinary model.

    Args:
        state_layers: The layers, counted from 1, whose hidden states `text_states` returns.
    """

    def __init__(self, backbone: PreTrainedModel, state_layers: Sequence[int] = ()) -> None:
        self.backbone = backbone.requires_grad_(False).eval()
        self.preambles = Preambles(backbone, state_layers)
        adapt_quantized_layers(backbone)
        try:
            self._check_architecture()
        except (NotImplementedError, TypeError, AttributeError, IndexError) as error:
            raise ValueError(
                f"{type(backbone).__name__} cannot be an MVFA backbone: {error}. "
                "Choose a causal LM with plain attention in every layer, such as Llama, Qwen3, Glm or GPT-2."
            ) from error
        pack_linear_layers(backbone)

    @classmethod
    def of(cls, backbone: PreTrainedModel, state_layers: Sequence[int]) -> "Engine":
        """The backbone's engine. Adapters that wrap the same LLM share it, and so share what it has read."""
        engine = getattr(backbone, "_mvfa_engine", None)
        if engine is None or engine.preambles.state_layers != tuple(state_layers):
            engine = backbone._mvfa_engine = cls(backbone, state_layers)
        return engine

    def embed(self, ids: Sequence[int] | np.ndarray | Tensor) -> Tensor:
        return self.backbone.get_input_embeddings()(ids if isinstance(ids, Tensor) else send(ids, self.backbone.device))

    def text_states(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        """For each row, the hidden states of its own turn and cue: (tokens, layers × width), empty without text."""
        preambles = self.preambles.get(prompt.block for prompt in prompts)
        spans = [slice(*p.block.bounds[p.turn : p.turn + 2]) if p.text else slice(0) for p in prompts]
        return [preambles[prompt.block].states[span] for prompt, span in zip(prompts, spans, strict=True)]

    def loss(self, prompts: Sequence[Prompt], pseudo_tokens: Tensor, answers: Answers, targets: Tensor) -> Tensor:
        """Each row's mean next-token loss over the answer that `targets` names."""
        tokens = send(answers.tokens, targets.device)[targets]
        real = send(answers.real, targets.device, bool)[targets]
        with self._precise_logits(answers):
            logits = self.logits(prompts, pseudo_tokens, tokens[:, :-1], np.tri(tokens.shape[1] - 1, dtype=bool))
        losses = F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none")
        return (losses.view_as(real) * real).sum(1) / real.sum(1)

    def score(self, prompts: Sequence[Prompt], pseudo_tokens: Tensor, answers: Answers) -> Tensor:
        """The log-probability of every token of every answer: (rows, answers, depth)."""
        branches = send(answers.branch_tokens, pseudo_tokens.device).expand(len(prompts), -1)
        self.preambles.get(prompt.block for prompt in prompts)  # one read for all the passes
        tail = pseudo_tokens.shape[1] + branches.shape[1] + max(len(prompt.suffix) for prompt in prompts)
        step, scores = max(1, pass_tokens(self.backbone.device) // tail), []
        with self._precise_logits(answers):
            for rows in (slice(start, start + step) for start in range(0, len(prompts), step)):
                logits = self.logits(prompts[rows], pseudo_tokens[rows], branches[rows], answers.branch_visible)
                scores.append(answers.token_log_probs(logits))
        return torch.cat(scores)

    def _precise_logits(self, answers: Answers) -> AbstractContextManager:
        """Make the output head give float32, and compute the answers' own logits in it. In bfloat16 a logit of 40
        is rounded to a quarter, which would tie answers and move probabilities by a tenth."""

        def refine(head: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
            if head.weight.is_meta or head.weight.dtype not in (torch.bfloat16, torch.float16):
                return logits.float()
            tokens = send(np.unique(answers.tokens[answers.real]), logits.device)
            bias = None if head.bias is None else head.bias[tokens].float()
            precise = F.linear(inputs[0].float(), head.weight[tokens].float(), bias)
            return logits.float().index_copy_(-1, tokens, precise)

        return self.backbone.get_output_embeddings().register_forward_hook(refine)

    def logits(self, prompts: Sequence[Prompt], pseudo_tokens: Tensor, branches: Tensor, visible: np.ndarray) -> Tensor:
        """Logits at the end of each prompt and at each branch token after it: (rows, 1 + branches, vocabulary).

        Args:
            pseudo_tokens: (rows, n, width).
            branches: (rows, branches), token ids that continue the prompt.
            visible: (branches, branches), which of them each one sees.
        """
        device, dtype = self.backbone.device, self.backbone.dtype
        (rows, n, _), extra = pseudo_tokens.shape, len(visible)
        preambles = self.preambles.get(prompt.block for prompt in prompts)
        suffixes = np.array([len(prompt.suffix) for prompt in prompts])
        lengths = n + suffixes + extra
        chunks = chunk_rows(prompts, int(lengths.max()))
        groups = [group_tails([prompts[row] for row in chunk], lengths[chunk], visible, preambles) for chunk in chunks]

        # The tails stand group after group. `sources` finds each of their tokens in the table of embeddings.
        order = np.concatenate(chunks)
        embeddings = torch.cat(
            [
                pseudo_tokens.flatten(0, 1).to(device, dtype),
                self.embed([token for prompt in prompts for token in prompt.suffix]),
                self.embed(branches.flatten().to(device)),
            ]
        )
        owners = np.concatenate([np.arange(rows).repeat(count) for count in (n, suffixes, extra)])
        rank = np.argsort(order)
        sources = np.argsort(rank[owners], kind="stable")
        answer_places = lengths[order].cumsum()[rank, None] + np.arange(-1 - extra, 0)
        with torch.autocast(device.type, enabled=False):  # the backbone has its own precision
            output = self.backbone(
                inputs_embeds=embeddings.index_select(0, send(sources, device))[None],
                logits_to_keep=send(answer_places.ravel(), device),
                **Plan(groups, device, dtype).backbone_inputs(),
            )
        return output.logits.view(rows, 1 + extra, -1).to(pseudo_tokens.device)

    @torch.no_grad()
    def generate(self, prompt: Prompt, pseudo_tokens: Tensor, answers: Answers, **kwargs: Any) -> Tensor:
        """The backbone's own `generate` for one row, held to the allowed answers. Returns the new tokens."""
        cache = DynamicCache(config=self.backbone.config)
        preamble = self.embed(prompt.preamble)
        with lora_disabled(self.backbone):
            self.backbone.base_model(inputs_embeds=preamble[None], cache=cache, use_cache=True)
        embeddings = torch.cat([preamble, pseudo_tokens.to(preamble), self.embed(prompt.suffix)])[None]
        settings = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": answers.tokens.shape[1]}
        with self._precise_logits(answers):
            tokens = self.backbone.generate(
                inputs_embeds=embeddings,
                attention_mask=torch.ones(embeddings.shape[:2], dtype=torch.long, device=embeddings.device),
                cache=cache,
                prefix_allowed_tokens_fn=lambda _, prefix: answers.continuations(prefix.tolist()) or [0],
                pad_token_id=0,
                **settings | kwargs,
            )[0]
        size = next((size for size in range(len(tokens)) if not answers.continuations(tokens[:size].tolist())), None)
        return tokens[:size]

    @torch.no_grad()
    def _check_architecture(self) -> None:
        """Refuse what is known to differ, then compare two packed rows with the model's own forward pass."""
        backbone = self.backbone
        layer_types = set(getattr(backbone.config, "layer_types", None) or ())
        if not backbone.is_backend_compatible() or backbone.get_output_embeddings() is None:
            raise NotImplementedError("it is not a causal LM on transformers' attention interface")
        if others := layer_types - {"full_attention", "sliding_attention"}:
            raise NotImplementedError(f"it has layers of type {', '.join(sorted(others))}")

        block = Block(head=(3, 4), turns=((5, 6), (7,)), cue=(8,))
        prompts = [Prompt(block, turn, suffix=(9,)) for turn in (0, 1)]
        expected = backbone(input_ids=send([[*prompts[1].preamble, 11, 9]], backbone.device)).logits[0, -1].float()
        original = backbone.config._attn_implementation
        backbone.set_attn_implementation(attention.register())
        try:
            no_branches = torch.zeros(2, 0, dtype=torch.long)
            logits = self.logits(prompts, self.embed([10, 11])[:, None], no_branches, np.tri(0, dtype=bool))[1, 0]
            exact = backbone.dtype in (torch.float32, torch.float64) and not hasattr(backbone, "hf_quantizer")
            if not (logits - expected).norm() <= (1e-3 if exact else 0.25) * expected.norm():
                raise NotImplementedError("its output changes when prompts are packed together")
        except Exception:
            backbone.set_attn_implementation(original)
            raise
