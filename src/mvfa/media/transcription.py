"""Whisper's greedy transcripts, at a cost that follows each clip's own length.

Whisper was trained on windows of 30 s, and repeats itself if a short clip comes without the silence that fills its
window. The positions of that silence differ little from each other, so a sample of them stands in for all. Attention
counts each sampled position as often as the number that it stands for.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor, DynamicCache, PreTrainedModel
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from mvfa.media.decoding import SAMPLE_RATE
from mvfa.media.encoders import load_model
from mvfa.media.languages import Transcript
from mvfa.media.recipe import FeatureRecipe
from mvfa.sequences import batches

_SAMPLES_PER_POSITION = 320
# This many positions of silence follow the clip without gaps, and this many are sampled from the rest.
_MARGIN = 16
_SAMPLED = 64
# oneDNN builds a kernel for each shape, so lengths are rounded up to a multiple of this.
_LENGTH_STEP = 16
_PASSAGES_PER_BATCH = 24

# English has about four tokens a second. A transcript with far more is checked for a phrase that repeats without end.
_USUAL_TOKENS = 8
_USUAL_TOKENS_PER_SECOND = 7
_LONGEST_LOOP = 32
_FEWEST_TOKENS_IN_LOOP = 12


class Transcriber:
    """Transcribes each clip by itself. Clips that share a batch cannot see each other."""

    def __init__(self, recipe: FeatureRecipe, device: torch.device) -> None:
        name, revision = recipe.transcriber, recipe.transcriber_revision
        self.model = load_model(AutoModelForSpeechSeq2Seq, name, revision, device).to(device)
        if self.model.config.model_type != "whisper":
            raise ValueError(f"The transcriber {name} is not a Whisper model.")
        self.processor = AutoProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)
        self.tokens = self.model.generation_config
        is_multilingual = getattr(self.tokens, "is_multilingual", False)
        marked = self.tokens.lang_to_id if is_multilingual else {}
        self.language_tokens = {mark.strip("<|>"): token for mark, token in marked.items()}
        # Models that were stored with version 1 of the recipe keep the transcripts of the whole window.
        self.hears_whole_window = recipe.version == 1

    def __call__(self, clips: Sequence[Sequence[np.ndarray]], language: str | None = None) -> list[Transcript]:
        """Return the transcript of each clip, which comes as passages of at most 30 s.

        Args:
            clips: Each passage is (samples,) at 16 kHz.
            language: A code or a name, such as `de` or `German`. By default it is found in each clip's longest passage.
        """
        longest = [max(range(len(clip)), key=[len(passage) for passage in clip].__getitem__) for clip in clips]
        passages = [clip[index] for clip, index in zip(clips, longest, strict=True)]
        transcripts = self._transcribe(passages, self._code(language))
        for number, (clip, index, found) in enumerate(zip(clips, longest, transcripts, strict=True)):
            texts = [other.text for other in self._transcribe([*clip[:index], *clip[index + 1 :]], found.language)]
            texts.insert(index, found.text)
            transcripts[number] = replace(found, text=" ".join(" ".join(texts).split()))
        return transcripts

    def _code(self, language: str | None) -> str | None:
        if not self.language_tokens:
            return "en"
        if language is None:
            return None
        code = TO_LANGUAGE_CODE.get(language.lower(), language.lower().strip("<|>"))
        if code not in self.language_tokens:
            raise ValueError(f"The transcriber knows no language {language!r}. Give a code such as en, de or zh.")
        return code

    @torch.inference_mode()
    def _transcribe(self, passages: Sequence[np.ndarray], language: str | None) -> list[Transcript]:
        transcripts: dict[int, Transcript] = {}
        by_length = sorted(range(len(passages)), key=lambda index: len(passages[index]))
        for batch in batches(by_length, _PASSAGES_PER_BATCH):
            found = self._transcribe_batch([passages[index] for index in batch], language)
            transcripts.update(zip(batch, found, strict=True))
        return [transcripts[index] for index in range(len(passages))]

    def _transcribe_batch(self, passages: list[np.ndarray], language: str | None) -> list[Transcript]:
        decoder = _Decoder(self.model, [self._encode(passage) for passage in passages])
        count = len(passages)
        states = decoder.step([self.tokens.decoder_start_token_id] * count)
        languages, certainties = ([language] * count, [1.0] * count) if language else self._languages(states)
        if self.language_tokens:
            decoder.step([self.language_tokens[each] for each in languages])
            decoder.step([self.tokens.task_to_id["transcribe"]] * count)
        seconds = [len(passage) / SAMPLE_RATE for passage in passages]
        texts = self.processor.batch_decode(
            self._greedy(decoder, seconds), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return list(map(Transcript, texts, languages, certainties, seconds))

    def _encode(self, passage: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the encoder's states, (positions, width), and the log of how many positions each stands for."""
        encoder = self.model.get_encoder()
        heard = math.ceil((len(passage) / _SAMPLES_PER_POSITION + _MARGIN) / _LENGTH_STEP) * _LENGTH_STEP
        window = encoder.max_source_positions
        positions, counts = _thinned_positions(window if self.hears_whole_window else heard, window)
        mel = self.processor.feature_extractor(
            passage, sampling_rate=SAMPLE_RATE, max_length=len(positions) * _SAMPLES_PER_POSITION, return_tensors="pt"
        ).input_features.to(encoder.device, encoder.dtype)
        states = gelu(encoder.conv2(gelu(encoder.conv1(mel)))).transpose(1, 2).contiguous()
        states += encoder.embed_positions(positions.to(encoder.device))
        bias = counts.log().to(states)
        for layer in encoder.layers:
            states = layer(states, bias[None, None, None])
        return encoder.layer_norm(states)[0], bias

    def _languages(self, states: Tensor) -> tuple[list[str], list[float]]:
        """Return each passage's likeliest language and its probability, from the decoder's first states."""
        weights = self.model.proj_out.weight[list(self.language_tokens.values())]
        best = (states.float() @ weights.float().T).softmax(dim=1).max(dim=1)
        codes = list(self.language_tokens)
        return [codes[index] for index in best.indices.tolist()], best.values.tolist()

    def _greedy(self, decoder: "_Decoder", seconds: Sequence[float]) -> list[list[int]]:
        """Return each passage's tokens. A passage leaves the batch when it ends."""
        written: list[list[int]] = [[] for _ in seconds]
        running = list(range(len(seconds)))
        last = [self.tokens.no_timestamps_token_id] * len(seconds)
        end, banned = self.tokens.eos_token_id, list(self.tokens.suppress_tokens or ())
        while running and decoder.length + 1 < self.model.config.max_target_positions:
            # The tokens after the end mark are languages, tasks and times.
            scores = self.model.proj_out(decoder.step(last))[:, : end + 1]
            unwanted = banned if written[running[0]] else banned + list(self.tokens.begin_suppress_tokens or ())
            scores[:, [token for token in unwanted if token <= end]] = -math.inf
            going_on = []
            for place, (row, token) in enumerate(zip(running, scores.float().argmax(dim=1).tolist(), strict=True)):
                if token != end:
                    written[row].append(token)
                    if not _cut_loop(written[row], seconds[row]):
                        going_on.append(place)
            if 0 < len(going_on) < len(running):
                decoder.keep(going_on)
            running = [running[place] for place in going_on]
            last = [written[row][-1] for row in running]
        return written


class _Decoder:
    """Whisper's decoder, a token at a time. The stock one takes no mask for the encoder's states.

    Args:
        model: The whole Whisper model.
        encoded: For each passage, the encoder's states, (positions, width), and attention's bias, (positions,).
    """

    def __init__(self, model: PreTrainedModel, encoded: Sequence[tuple[Tensor, Tensor]]) -> None:
        self.stock = model.get_decoder()
        self.heard = pad_sequence([states for states, _ in encoded], batch_first=True)
        self.bias = pad_sequence([bias for _, bias in encoded], batch_first=True, padding_value=-math.inf)
        self.cache = DynamicCache()
        self.length = 0

    def step(self, tokens: list[int]) -> Tensor:
        """Take each passage's next token, and return the last layer's states, (passages, width)."""
        states = self.stock.embed_tokens(torch.tensor(tokens, device=self.heard.device)[:, None])
        states += self.stock.embed_positions.weight[self.length]
        for layer in self.stock.layers:
            states += layer.self_attn(layer.self_attn_layer_norm(states), None, self.cache)[0]
            states += self._cross_attention(layer.encoder_attn, layer.encoder_attn_layer_norm(states))
            states += layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(states))))
        self.length += 1
        return self.stock.layer_norm(states[:, 0])

    def _cross_attention(self, attention: Any, states: Tensor) -> Tensor:
        """Return what a layer's attention to the encoder adds to the states, (passages, 1, width).

        Reading each layer's own keys and values would take most of a step. So the keys' weights are applied to the
        query, and the values' weights to the result, and all layers read the same states of the encoder.
        """
        # Both are (heads, head width, width). Whisper's keys have no bias.
        to_key = attention.k_proj.weight.unflatten(0, (attention.num_heads, -1))
        to_value = attention.v_proj.weight.unflatten(0, (attention.num_heads, -1))
        queries = (attention.q_proj(states) * attention.scaling).view(len(states), attention.num_heads, -1)
        scores = _by_head(queries, to_key) @ self.heard.mT + self.bias[:, None]
        values = _by_head(scores.softmax(dim=2) @ self.heard, to_value.mT)
        return attention.out_proj(values.flatten(1) + attention.v_proj.bias)[:, None]

    def keep(self, places: list[int]) -> None:
        """Go on with only these passages."""
        self.heard, self.bias = self.heard[places], self.bias[places]
        self.cache.batch_select_indices(torch.tensor(places, device=self.heard.device))


def _by_head(vectors: Tensor, weights: Tensor) -> Tensor:
    """Multiply vectors, (passages, heads, inputs), by their head's weights, (heads, inputs, outputs)."""
    return (vectors.transpose(0, 1).contiguous() @ weights).transpose(0, 1).contiguous()


def _thinned_positions(heard: int, window: int) -> tuple[Tensor, Tensor]:
    """Return the first `heard` positions and a sample of the window's others, and how many each stands for."""
    if heard + _SAMPLED >= window:
        return torch.arange(window), torch.ones(window)
    sampled = torch.linspace(heard - 1, window - 1, _SAMPLED + 1).round().long()
    return torch.cat([torch.arange(heard), sampled[1:]]), torch.cat([torch.ones(heard), sampled.diff()])


def _cut_loop(tokens: list[int], seconds: float) -> bool:
    """If too many tokens end in a phrase that keeps repeating, leave only its first occurrence and return true."""
    if len(tokens) <= _USUAL_TOKENS + _USUAL_TOKENS_PER_SECOND * seconds:
        return False
    for period in range(1, _LONGEST_LOOP + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= max(2 * period, _FEWEST_TOKENS_IN_LOOP):
            del tokens[end:]
            return True
    return False
