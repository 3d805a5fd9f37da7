"""Runs prompts through a frozen causal LM: the prefix once and without gradient, the tail every time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from mvfa.backbone import attention
from mvfa.backbone.answers import Answers
from mvfa.backbone.attention import Past, Plan
from mvfa.backbone.grouping import chunk_rows, group_tails
from mvfa.backbone.linear import use_fast_linear_layers
from mvfa.backbone.lora import remove_lora
from mvfa.backbone.prefix_cache import KeptReadings, PrefixCache
from mvfa.backbone.prompts import Block, Prompt
from mvfa.backbone.quantization import adapt_quantized_layers
from mvfa.backbone.reading import Reader, Reading, pass_tokens
from mvfa.backbone.routing import Route, decoder_layers, following, make_routable
from mvfa.backbone.sharing import frozen_copy
from mvfa.backbone.transfer import send

_KEPT_READINGS: WeakKeyDictionary[PreTrainedModel, KeptReadings] = WeakKeyDictionary()


class HiddenStates(NamedTuple):
    """What the read gives an adapter for a batch.

    Attributes:
        tokens: (tokens, layers × width), the states of each row's own turn and cue, one row after another.
        lengths: (rows,), how many of those each row has. A row without text has none.
        entry: (rows, width), the state of each prefix's last token at the entry layer, or `None` if that is 0.
    """

    tokens: Tensor
    lengths: np.ndarray
    entry: Tensor | None


class Engine:
    """Gives what a plain forward pass over each row's whole prompt would give. docs/engine.md has the definition.

    Args:
        llm: A causal LM. It is not changed: `backbone` is a frozen copy that shares its weights.
        state_layers: `hidden_states` gives the output of this many layers, for each number.
        entry_layer: The pseudo-tokens skip this many layers. With 0 they are input embeddings.
        tail_sees_text: Whether the tail attends to the whole prefix, or to the instruction alone.
    """

    def __init__(
        self, llm: PreTrainedModel, state_layers: Sequence[int] = (), entry_layer: int = 0, tail_sees_text: bool = True
    ) -> None:
        self.state_layers, self.entry_layer, self.tail_sees_text = tuple(state_layers), entry_layer, tail_sees_text
        self.backbone = frozen_copy(llm)
        remove_lora(self.backbone)
        self.layers = decoder_layers(self.backbone)
        adapt_quantized_layers(self.backbone)
        use_fast_linear_layers(self.backbone, self.layers[entry_layer:])
        kept_layers = [*state_layers, entry_layer] if entry_layer else state_layers
        reader = Reader(self.backbone, kept_layers, keeps_past=tail_sees_text)
        self.prefixes = PrefixCache(reader, _KEPT_READINGS.setdefault(llm, KeptReadings()))
        try:
            self._check_architecture()
        except (NotImplementedError, TypeError, AttributeError, IndexError) as error:
            raise ValueError(
                f"{type(llm).__name__} cannot be an MVFA backbone: {error}. "
                "Choose a causal LM with plain attention in every layer, such as Llama, Qwen3, Glm or GPT-2."
            ) from error

    def embed(self, ids: Sequence[int] | np.ndarray | Tensor) -> Tensor:
        """Return the input embeddings of token ids, (..., width)."""
        return self.backbone.get_input_embeddings()(ids if isinstance(ids, Tensor) else send(ids, self.backbone.device))

    def hidden_states(self, prompts: Sequence[Prompt]) -> HiddenStates:
        """Return the hidden states of a batch, on the backbone's device. Whatever is not kept is read now."""
        readings, device = self.prefixes.get(prompt.block for prompt in prompts), self.backbone.device
        spans = [prompt.span if prompt.text else slice(0, 0) for prompt in prompts]
        states = [readings[prompt.block].states for prompt in prompts]
        by_layer = []
        for layer in self.state_layers:
            by_layer.append(_gather([each[layer][span] for each, span in zip(states, spans, strict=True)], device))
        entry = None
        if self.entry_layer:
            entry = _gather([self._last_state(prompt, readings[prompt.block]) for prompt in prompts], device)
        return HiddenStates(torch.cat(by_layer, dim=1), np.array([span.stop - span.start for span in spans]), entry)

    def _last_state(self, prompt: Prompt, reading: Reading) -> Tensor:
        end = prompt.span.stop
        if end == 0:
            return self.prefixes.instruction(prompt.block).states[self.entry_layer][-1:]
        return reading.states[self.entry_layer][end - 1 : end]

    def loss(self, prompts: Sequence[Prompt], pseudo_tokens: Tensor, answers: Answers, targets: Tensor) -> Tensor:
        """Return each row's mean next-token loss, (rows,), over the answer whose index is in `targets`, (rows,)."""
        tokens = send(answers.tokens, targets.device)[targets]
        real = send(answers.real, targets.device, bool)[targets]
        causal = np.tri(answers.depth - 1, dtype=bool)
        logits = self._logits(prompts, pseudo_tokens, tokens[:, :-1], causal, Route(answer_tokens=answers.vocabulary))
        losses = F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none")
        return (losses.view_as(real) * real).sum(1) / real.sum(1)

    def score(
        self, prompts: Sequence[Prompt], pseudo_tokens: Tensor, answers: Answers, answers_only: bool = False
    ) -> Tensor:
        """Return the log-probability of every token of every answer, (rows, answers, depth).

        Args:
            pseudo_tokens: (rows, n, width).
            answers_only: Normalise over the answers' tokens, and leave out the rest of the output head. For answers
                of one token this changes every log-probability of a row by the same amount.
        """
        branches = send(answers.branch_tokens, pseudo_tokens.device).expand(len(prompts), -1)
        if self.tail_sees_text:
            # One read then serves all the passes.
            self.prefixes.get(prompt.block for prompt in prompts)
        tail = pseudo_tokens.shape[1] + branches.shape[1] + max(len(prompt.suffix) for prompt in prompts)
        step = max(1, pass_tokens(self.backbone.device) // tail)
        scores = []
        for start in range(0, len(prompts), step):
            rows = slice(start, start + step)
            route = Route(answer_tokens=answers.vocabulary, answers_only=answers_only)
            logits = self._logits(prompts[rows], pseudo_tokens[rows], branches[rows], answers.branch_visible, route)
            scores.append(answers.token_log_probs(logits, answers_only))
        return torch.cat(scores)

    def _as_the_tail_sees(self, prompts: Sequence[Prompt]) -> Sequence[Prompt]:
        if self.tail_sees_text:
            return prompts
        return [Prompt(prompt.block.without_body, suffix=prompt.suffix) for prompt in prompts]

    def _pasts(self, prompts: Sequence[Prompt]) -> dict[Block, Past]:
        blocks = list(dict.fromkeys(prompt.block for prompt in prompts))
        readings = self.prefixes.get(block for block in blocks if block.size)
        readings = readings | {block.instruction_block: self.prefixes.instruction(block) for block in blocks}
        return {block: reading.past for block, reading in readings.items() if reading.past is not None}

    def _logits(
        self, prompts: Sequence[Prompt], pseudo_tokens: Tensor, branches: Tensor, visible: np.ndarray, route: Route
    ) -> Tensor:
        """Return the logits at the end of each prompt and at each branch token after it, (rows, 1 + branches, tokens).

        Args:
            pseudo_tokens: (rows, n, width).
            branches: (rows, branches), token ids that continue the prompt.
            visible: (branches, branches), which of them each one sees.
            route: What the output head is to give.
        """
        device, dtype = self.backbone.device, self.backbone.dtype
        prompts = self._as_the_tail_sees(prompts)
        rows, n, _ = pseudo_tokens.shape
        suffixes = np.array([len(prompt.suffix) for prompt in prompts])
        lengths = n + suffixes + len(visible)
        chunks, pasts = chunk_rows(prompts, int(lengths.max())), self._pasts(prompts)
        groups = [group_tails([prompts[row] for row in chunk], lengths[chunk], visible, pasts) for chunk in chunks]

        parts = [pseudo_tokens.flatten(0, 1).to(device, dtype)]
        if lengths.max() > n:
            if self.entry_layer:
                raise ValueError("Pseudo-tokens that enter late must end the prompt, and need answers of one token.")
            parts.append(self.embed([token for prompt in prompts for token in prompt.suffix]))
            parts.append(self.embed(branches.flatten().to(device)))
        # The tails are packed group after group. A stable sort by row keeps each tail's own tokens in order.
        order = np.concatenate(chunks)
        rank = np.argsort(order)
        owners = np.concatenate([np.arange(rows).repeat(count) for count in (n, suffixes, len(visible))])
        packed = torch.cat(parts).index_select(0, send(np.argsort(rank[owners], kind="stable"), device))
        ends = lengths[order].cumsum()[rank]
        places = ends[:, None] + np.arange(-1 - len(visible), 0)

        plan = Plan(groups, range(self.entry_layer, len(self.layers)), device)
        with following(self._entering(replace(route, places=places.ravel()), packed), device):
            logits = self.backbone(inputs_embeds=packed[None], **plan.backbone_inputs()).logits
        return logits.view(rows, 1 + len(visible), -1).to(pseudo_tokens.device)

    def _entering(self, route: Route, tail: Tensor) -> Route:
        """Make a route start at the entry layer. The embeddings of such a pass then only say how long it is."""
        return replace(route, first_layer=self.entry_layer, entering=tail) if self.entry_layer else route

    @torch.no_grad()
    def generate(self, prompt: Prompt, pseudo_tokens: Tensor, answers: Answers, **kwargs: Any) -> Tensor:
        """Run the backbone's own `generate` for one row, held to the allowed answers, and return the new tokens.

        Args:
            pseudo_tokens: (n, width).
            kwargs: They go to `generate`.
        """
        device = self.backbone.device
        [prompt] = self._as_the_tail_sees([prompt])
        prefix, cache = self.embed(prompt.prefix), DynamicCache(config=self.backbone.config)
        with following(Route(use_lora=False), device):
            self.backbone.base_model(inputs_embeds=prefix[None], cache=cache, use_cache=True)
        embeddings = torch.cat([prefix, pseudo_tokens.to(prefix), self.embed(prompt.suffix)])[None]
        settings = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": answers.depth} | kwargs
        settings["max_new_tokens"] = min(settings["max_new_tokens"], answers.depth)
        with following(self._entering(Route(answer_tokens=answers.vocabulary), pseudo_tokens), device):
            tokens = self.backbone.generate(
                inputs_embeds=embeddings,
                attention_mask=torch.ones(embeddings.shape[:2], dtype=torch.long, device=embeddings.device),
                cache=cache,
                prefix_allowed_tokens_fn=lambda _, start: answers.continuations(start.tolist()) or [0],
                pad_token_id=0,
                **settings,
            )[0]
        for size in range(len(tokens)):
            if not answers.continuations(tokens[:size].tolist()):
                return tokens[:size]
        return tokens

    @torch.no_grad()
    def _check_architecture(self) -> None:
        """Refuse what is known to differ, then compare two packed rows with the model's own forward pass."""
        backbone, device = self.backbone, self.backbone.device
        layer_types = set(getattr(backbone.config, "layer_types", None) or ())
        if not backbone.is_backend_compatible() or backbone.get_output_embeddings() is None:
            raise NotImplementedError("it is not a causal LM on transformers' attention interface")
        if others := layer_types - {"full_attention", "sliding_attention"}:
            raise NotImplementedError(f"it has layers of type {', '.join(sorted(others))}")
        make_routable(backbone)

        # A pseudo-token that is a real token's own hidden state must give that token's logits.
        block = Block(instruction=(3, 4), turns=((5, 6), (7,)), cue=(8,))
        prompts = [Prompt(block, turn, text=block.turns[turn]) for turn in (0, 1)]
        plain_route = Route(state_layers=[self.entry_layer])
        with following(plain_route, device):
            tokens = [*self._as_the_tail_sees(prompts)[1].prefix, 9]
            expected = backbone(input_ids=send([tokens], device), use_cache=False).logits[0, -1].float()
        token = plain_route.states[self.entry_layer][-1:].to(device) if self.entry_layer else self.embed([9])

        backbone.set_attn_implementation(attention.register())
        pseudo_tokens = torch.stack([token.flip(-1), token])
        no_branches = torch.zeros(2, 0, dtype=torch.long)
        route = Route(answer_tokens=np.array([9]))
        logits = self._logits(prompts, pseudo_tokens, no_branches, np.tri(0, dtype=bool), route)[1, 0]
        is_exact = backbone.dtype in (torch.float32, torch.float64) and not hasattr(backbone, "hf_quantizer")
        if not (logits - expected.to(logits)).norm() <= (1e-3 if is_exact else 0.25) * expected.to(logits).norm():
            raise NotImplementedError("its output changes when prompts are packed together")


def _gather(parts: Sequence[Tensor], device: torch.device) -> Tensor:
    """Join tensors on `device`. Those from disk are on the CPU, and cross in one copy if all are."""
    if all(part.is_cpu for part in parts):
        return torch.cat(list(parts)).to(device, non_blocking=True)
    return torch.cat([part.to(device, non_blocking=True) for part in parts])
