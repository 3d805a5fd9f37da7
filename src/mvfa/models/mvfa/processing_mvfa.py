"""Rows into prompts for the frozen LLM."""

import logging
from collections.abc import Sequence
from copy import copy
from typing import Any

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from mvfa.backbone.answers import Answers
from mvfa.backbone.loading import MAX_POSITIONS
from mvfa.backbone.prompts import Block, Ids, Prompt
from mvfa.models.dialogues import cut_into_blocks, dialogues_of, vary_dialogues
from mvfa.models.mvfa.answer_tokens import one_token_answers
from mvfa.models.mvfa.configuration_mvfa import MVFAConfig
from mvfa.models.mvfa.fusions import find_fusion
from mvfa.models.mvfa.templates import parse_template
from mvfa.models.processing import AffectProcessor, Example
from mvfa.utterance import Turn, Utterance

logger = logging.getLogger(__name__)

MIN_JUDGED_CHARACTERS = 200
POOR_TOKENS_PER_CHARACTER = 1.2


class MVFAProcessor(AffectProcessor):
    """Builds each row's prompt. Its batches hold `prompts`, `answers`, `streams`, `stream_masks` and `labels`.

    Example:
        >>> model(**processor({"text": "Oh, great.", "audio": frames})).logits
    """

    config: MVFAConfig

    def __init__(self, config: MVFAConfig, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
        super().__init__(config, tokenizer)
        if self.tokenizer is None:
            raise ValueError("The config names no backbone, so the processor needs a tokenizer.")
        # A misspelt fusion is reported here, before any weights are loaded.
        find_fusion(config.fusion)
        config = copy(config)
        if config.has_one_token_answers:
            # A config from `from_data` has such answers already. One made by hand may not have met a tokenizer.
            config.answers = one_token_answers(self.task.answers, self.tokenizer)
        self.answers = Answers([self._ids(answer) for answer in config.answers or self.task.answers])

        template = parse_template(config.template or "", config.get_task().list_answers(config.prompt_language))
        self._middle, self._end = self._ids(template.middle), self._ids(template.end)
        self._text_first, self._newline = template.text_first, self._ids("\n")
        start = _start_tokens(self.tokenizer)
        if template.text_first:
            # Each turn brings its own line break.
            block = Block(start + self._ids(template.instruction.rstrip("\n")), cue=self._middle)
            self._no_text = Prompt(block, suffix=self._end)
        else:
            self._no_text = Prompt(Block(start + self._ids(template.instruction)), suffix=self._middle + self._end)

        positions = config.backbone_positions or min(self.tokenizer.model_max_length, MAX_POSITIONS)
        constant = len([*self._no_text.prefix, *self._no_text.suffix, *self._newline]) + self.answers.depth
        self._room = positions - constant - config.pseudo_token_shape[0]
        if self._room < 1:
            raise ValueError(f"The instruction fills all {positions} positions of the backbone.")

    def _ids(self, text: str) -> Ids:
        return tuple(self._tokenize([text], MAX_POSITIONS)[0][0])

    def _line(self, turn: Turn | Utterance) -> str:
        speaker = " ".join(turn.speaker.split()) if self.config.use_speakers else ""
        return f"{speaker}: {self._clean(turn.text)}" if speaker else self._clean(turn.text)

    def _encode_texts(self, rows: Sequence[Utterance], training: bool) -> Sequence[tuple[Any, int, bool]]:
        if training:
            rows = vary_dialogues(rows, self.config.context_dropout)
        scripts = self._scripts(rows)
        lines = list(dict.fromkeys(line for script in scripts for _, line in script))
        tokenized = self._tokenize(lines, min(self.config.max_text_tokens, self._room)) if lines else []
        tokens = {line: tuple(ids) for line, (ids, _) in zip(lines, tokenized, strict=True)}
        cut_lines = {line for line, (_, was_cut) in zip(lines, tokenized, strict=True) if was_cut}
        if training:
            _warn_of_poor_vocabulary(tokens, self.config.base_model_name_or_path)

        # The rows of a block share its read, and its keys and values. Training on kept hidden states needs neither,
        # and learns more from batches that mix many dialogues.
        keeps_blocks_together = not training or self.config.tail_sees == "prompt"
        encoded: list[tuple[Any, int, bool]] = [(None, index, False) for index in range(len(rows))]
        for script in scripts:
            prompts = self._prompts([tokens[line] for _, line in script])
            first_rows: dict[Block, int] = {}
            for (index, line), prompt in zip(script, prompts, strict=True):
                if index is not None:
                    batch_group = first_rows.setdefault(prompt.block, index) if keeps_blocks_together else index
                    encoded[index] = prompt, batch_group, line in cut_lines
        return encoded

    def _scripts(self, rows: Sequence[Utterance]) -> list[list[tuple[int | None, str]]]:
        """Return each dialogue's turns that have text, as (row number, line). A turn given as context has no row."""
        dialogues = dialogues_of(rows) if self.config.use_context else [[index] for index in range(len(rows))]
        scripts = []
        for indices in dialogues:
            context = rows[indices[0]].context if self.config.use_context else ()
            turns: list[tuple[int | None, Turn | Utterance]] = [(None, turn) for turn in context]
            turns += [(index, rows[index]) for index in indices]
            scripts.append([(index, self._line(turn)) for index, turn in turns if turn.text.strip()])
        return scripts

    def _prompts(self, texts: Sequence[Ids]) -> list[Prompt]:
        """Return the prompts of one dialogue's turns."""
        empty = self._no_text.block
        if not self._text_first:
            return [Prompt(empty, suffix=self._middle + text + self._end, text=text) for text in texts]
        turns = [self._newline + text for text in texts]
        limit = min(self.config.context_tokens, self._room)
        prompts = []
        for start, first, stop in cut_into_blocks(list(map(len, turns)), limit, self.config.context_overlap):
            block = Block(empty.instruction, tuple(turns[start:stop]), empty.cue)
            prompts += [Prompt(block, turn - start, self._end, texts[turn]) for turn in range(first, stop)]
        return prompts

    def context_after(self, example: Example) -> tuple[Turn, ...]:
        """Return the turns of the row's own block. Cutting from their first gives the cuts of the whole dialogue."""
        turns = (*example.row.context, Turn(example.row.text, example.row.speaker))
        return turns[-1 - example.text.turn :] if self.config.use_context else ()

    def _collate_texts(self, texts: Sequence[Any]) -> dict[str, Any]:
        return {"prompts": [prompt or self._no_text for prompt in texts], "answers": self.answers}

    def batch_decode(self, sequences: Tensor) -> list[str | float | None]:
        """Return the label or score of each row of `model.generate`, or `None` where it is no whole answer."""
        meaning = dict(zip(self.answers.sequences, self.task.answer_values(), strict=True))
        return [meaning.get(tuple(token for token in tokens if token >= 0)) for tokens in sequences.tolist()]


def _start_tokens(tokenizer: PreTrainedTokenizerBase) -> Ids:
    """Return the special tokens that the tokenizer puts before a text."""
    marked, plain = (tokenizer("a", add_special_tokens=special)["input_ids"] for special in (True, False))
    return tuple(marked[: marked.index(plain[0])])


def _warn_of_poor_vocabulary(tokens: dict[str, Ids], backbone: str | None) -> None:
    characters = sum(map(len, tokens))
    if characters <= MIN_JUDGED_CHARACTERS:
        return
    rate = sum(map(len, tokens.values())) / characters
    if rate > POOR_TOKENS_PER_CHARACTER:
        logger.warning(
            "The vocabulary of %s fits this language badly (%.1f tokens per character), so training will be slow and "
            "the results poor. Choose a --backbone that knows the language, such as a Qwen3 model.",
            backbone,
            rate,
        )
