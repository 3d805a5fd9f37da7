"""From rows to model inputs: what every model's processor does."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
import torch
from huggingface_hub import CommitInfo
from transformers import AutoConfig, AutoTokenizer, BatchFeature, PreTrainedTokenizerBase, ProcessorMixin
from transformers.utils import PROCESSOR_NAME, cached_file

from mvfa.backbone.loading import load_tokenizer
from mvfa.data.options import COLUMNS, DEFAULT_STREAMS
from mvfa.data.rows import to_utterances
from mvfa.files import staged_folder
from mvfa.hub.checkpoint import backbone_hub_options, take_hub_options
from mvfa.hub.push import push_saved
from mvfa.media.features import StoredFeatures
from mvfa.media.recipe import extracted_modalities
from mvfa.models.centering import center_examples
from mvfa.models.configuration import AffectConfig
from mvfa.models.familiarity import UNFAMILIAR, is_in_another_script
from mvfa.models.inputs import as_rows, columns_of_keywords
from mvfa.models.streams import describe_gaps, length_mask, matched_frames, pad_frames
from mvfa.models.transitions import with_previous_turns
from mvfa.starter import locate_model
from mvfa.utterance import Turn, Utterance

# No tokenizer has longer tokens in practice, so text beyond this many characters per allowed token is not tokenized.
MAX_TOKEN_CHARACTERS = 32
TEXT_CUT = "text cut"
FOREIGN_WORDS = "words left out, since the model cannot read their language"
# A processor always does what these keywords of transformers' tokenizers ask for with these values.
_ALWAYS = {"return_tensors": ("pt", None), "padding": (True, "longest"), "truncation": (True, "longest_first")}
# A tokenizer keeps state during a call, and processors may share one, so threads take turns.
_TOKENIZING = Lock()


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """A row that is ready to be batched.

    Attributes:
        text: Its tokens in the form that its model takes, or `None` without text.
        target: What the task makes of its label, or `None` without one.
        batch_group: Rows with the same or close numbers are cheapest in the same batch.
        notes: What is irregular about it, for the `status` of its prediction.
        previous: Its speaker's previous turn, for a model that has a `transition_prior`.
    """

    row: Utterance
    text: Any
    streams: Mapping[str, np.ndarray]
    target: Any
    batch_group: int
    notes: tuple[str, ...]
    previous: "Example | None" = None

    @property
    def modalities(self) -> list[str]:
        return list(self.streams) if self.text is None else ["text", *self.streams]

    def __getitem__(self, column: str) -> Any:
        """Return a column of the row, as a data collator expects. A modality that is missing or hidden is `None`."""
        if column == "text":
            return None if self.text is None else self.row.text
        if column in COLUMNS:
            return getattr(self.row, column)
        is_stream = column in DEFAULT_STREAMS or column in self.row.streams
        return self.streams.get(column) if is_stream else self.row.cells[column]

    def without(self, modalities: Collection[str]) -> "Example":
        """Return a copy in which these modalities are missing."""
        streams = {name: frames for name, frames in self.streams.items() if name not in modalities}
        previous = self.previous and self.previous.without(modalities)
        return replace(self, text=None if "text" in modalities else self.text, streams=streams, previous=previous)


class Batch(BatchFeature):
    """A model's inputs by name."""

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move every tensor. The parent would leave behind the streams, which stand in dicts."""
        for name in ("streams", "stream_masks"):
            self[name] = BatchFeature(self[name]).to(*args, **kwargs).data
        return super().to(*args, **kwargs)


class AffectProcessor(ProcessorMixin):
    """Turns rows into a model's inputs, by the settings in the model's config.

    On its own it suits models with a text encoder, and gives `input_ids` and `attention_mask` beside the streams.

    Args:
        tokenizer: By default that of the config's backbone.
    """

    def __init__(self, config: AffectConfig, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
        if tokenizer is None and config.base_model_name_or_path:
            tokenizer = load_tokenizer(config.base_model_name_or_path, revision=config.base_model_revision)
        self.config, self.tokenizer, self.chat_template = config, tokenizer, None
        self.task, self.features = config.get_task(), StoredFeatures(config.feature_recipe)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(modalities={self.config.modalities}, task={self.task})"

    def __call__(self, rows: Any = None, *, sampling_rate: int | None = None, **columns: Any) -> Batch:
        """Make one batch, as `collate` describes it, from rows in any form that the pipeline takes, or from columns.

        Args:
            sampling_rate: Says that `audio` is a waveform at this rate, or a list of them, and not features.
            columns: Those of the table format, each with one value or a list. `videos` may stand for `video`.

        Example:
            >>> model(**processor({"text": "Oh, great.", "audio": frames})).logits
            >>> processor(text=["Oh, great."], audio=[samples], sampling_rate=16000, return_tensors="pt").to("cuda")
        """
        for name, values in _ALWAYS.items():
            if columns.pop(name, values[0]) not in values:
                raise ValueError(f"The processor takes only {name}={values[0]!r}.")
        columns = columns_of_keywords(columns, sampling_rate, self.config)
        if (rows is None) == (not columns) or (rows is not None and sampling_rate is not None):
            raise ValueError("Give the processor either rows, or keywords such as text=, audio= and sampling_rate=.")
        if _is_encoded(rows):
            return Batch(self.collate(rows))
        examples = self.encode(as_rows(columns or rows, self.config))
        if not examples:
            raise ValueError("There are no rows to make a batch of.")
        for example in examples:
            # A batch has no status that could say this.
            if example.row.notes and not example.modalities:
                raise ValueError(f"{example.row.origin} has nothing to predict from: {'; '.join(example.row.notes)}.")
        return Batch(self.collate(examples))

    def encode(self, data: Any, labels: bool = True, training: bool = False) -> list[Example]:
        """One example per row, in order. Examples stay as they are.

        Args:
            labels: Whether to read the rows' labels, and so to refuse unknown ones.
            training: Whether to vary the rows as the config asks for training.
        """
        if _is_encoded(data):
            return data
        rows = self.extract(to_utterances(data, labels=labels, several_labels=self.task.reads_several_labels))
        texts: Sequence[tuple[Any, int, bool]] = [(None, index, False) for index in range(len(rows))]
        if self.config.uses_text and rows:
            # Words that the model cannot read would outvote the voice, in their own row and as later rows' context.
            readable = [row if self.config.reads(row.language) else replace(row, text="") for row in rows]
            texts = self._encode_texts(readable, training)
        examples = []
        for row, (text, batch_group, cut) in zip(rows, texts, strict=True):
            matched = {name: matched_frames(row, name, spec) for name, spec in self.config.streams.items()}
            streams = {name: frames for name, frames in matched.items() if frames is not None}
            notes = self._notes(row, text is not None, cut, streams)
            target = self.task.target(row) if labels and row.label is not None else None
            examples.append(Example(row, text, streams, target, batch_group, notes))
        examples = center_examples(examples, self.config)
        return with_previous_turns(examples) if self.config.transition_prior else examples

    def _notes(
        self, row: Utterance, has_text: bool, is_cut: bool, streams: Mapping[str, np.ndarray]
    ) -> tuple[str, ...]:
        notes = list(row.notes)
        if is_cut:
            notes.append(TEXT_CUT)
        if self.config.uses_text and not has_text:
            is_foreign = row.text and not self.config.reads(row.language)
            notes.append(FOREIGN_WORDS if is_foreign else "no text")
        if has_text and self.config.scripts is not None and is_in_another_script(row.text, self.config.scripts):
            notes.append(f"text {UNFAMILIAR}")
        notes += [f"no {name}" for name in self.config.streams if name not in streams]
        has_faces = "video" in extracted_modalities(self.config.feature_recipe)
        for name, frames in streams.items():
            if not np.isfinite(frames).all():
                notes.append(describe_gaps(name, frames, is_face=has_faces and name == "video"))
        return tuple(dict.fromkeys(notes))

    def collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Pad examples into a batch.

        Returns:
            `streams` and `stream_masks`, which have by name (rows, frames, width) and (rows, frames); the text as the
            model takes it; and `labels` if every row has one.
        """
        streams = {
            name: pad_frames([each.streams.get(name) for each in examples], spec["width"], self.config.max_frames)
            for name, spec in self.config.streams.items()
        }
        batch = {
            "streams": {name: values for name, (values, _) in streams.items()},
            "stream_masks": {name: mask for name, (_, mask) in streams.items()},
            **self._collate_texts([example.text for example in examples]),
        }
        targets = [example.target for example in examples]
        if all(target is not None for target in targets):
            batch["labels"] = self.task.collate_targets(targets)
        return batch

    def extract(self, rows: list[Utterance]) -> list[Utterance]:
        """Turn the rows' media into features and transcripts exactly as in training."""
        return self.features(rows, streams=self.config.streams, uses_text=self.config.uses_text)

    def context_after(self, example: Example) -> tuple[Turn, ...]:
        """Return those of a row's `context` and of its own turn that the later turns of its dialogue depend on."""
        return ()

    def _clean(self, text: str) -> str:
        """One line, so that a text cannot pass for several turns."""
        line = " ".join(text.split())
        return line.lower() if self.config.lowercase else line

    def _tokenize(self, texts: list[str], limit: int, special_tokens: bool = False) -> list[tuple[list[int], bool]]:
        """Each text's first `limit` tokens, and whether it had more. Special tokens' spellings stay plain text."""
        assert self.tokenizer is not None
        characters = limit * MAX_TOKEN_CHARACTERS
        # A text that was cut inside an emoji ends in half a surrogate pair, which tokenizers refuse.
        valid = [text[:characters].encode("utf-16", "surrogatepass").decode("utf-16", "replace") for text in texts]
        with _TOKENIZING:
            encoded = self.tokenizer(
                valid,
                add_special_tokens=special_tokens,
                split_special_tokens=True,
                return_attention_mask=False,
                verbose=False,
            )["input_ids"]
        results = []
        for ids, text in zip(encoded, texts, strict=True):
            is_cut = len(ids) > limit or len(text) > characters
            if len(ids) > limit:
                # An encoder's closing token stays.
                ids = [*ids[: limit - 1], ids[-1]] if special_tokens else ids[:limit]
            results.append((ids, is_cut))
        return results

    def _encode_texts(self, rows: Sequence[Utterance], training: bool) -> Sequence[tuple[Any, int, bool]]:
        """For each row: its text as the model takes it, its batch group, and whether it was cut."""
        texts = [self._clean(row.text) for row in rows]
        tokens = self._tokenize(texts, self.config.max_text_tokens, special_tokens=True)
        # Each row is a group of its own, numbered so that prediction batches rows of similar length.
        return [(ids if texts[at] else None, len(ids) * len(rows) + at, cut) for at, (ids, cut) in enumerate(tokens)]

    def _collate_texts(self, texts: Sequence[Any]) -> dict[str, Any]:
        if self.tokenizer is None or not self.config.uses_text:
            return {}
        mask = length_mask(np.array([len(ids or ()) for ids in texts]))
        input_ids = np.full(mask.shape, self.tokenizer.pad_token_id or 0)
        input_ids[mask] = [token for ids in texts for token in ids or ()]
        return {"input_ids": torch.from_numpy(input_ids), "attention_mask": torch.from_numpy(mask)}

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """Save the tokenizer. The settings are the model's, so save the model to the same folder."""
        with staged_folder(save_directory) as folder:
            (folder / PROCESSOR_NAME).write_text(json.dumps({"processor_class": type(self).__name__}))
            if self.tokenizer is not None:
                self.tokenizer.save_pretrained(folder)
                _forget_paths(folder / "tokenizer_config.json")

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> CommitInfo:
        """Upload the tokenizer, to stand beside a model. See `mvfa.hub.push.push_folder`."""
        return push_saved(self.save_pretrained, repo_id, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:
        """Load the processor of a saved model or the `starter`. If no tokenizer was saved, it takes the backbone's.

        Args:
            kwargs: The Hub's options, and config fields to override.
        """
        name, hub = locate_model(pretrained_model_name_or_path), take_hub_options(kwargs)
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
        config.update({key: value for key, value in kwargs.items() if key in config.stored_fields()})
        if cached_file(name, "tokenizer_config.json", _raise_exceptions_for_missing_entries=False, **hub):
            return cls(config, AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False, **hub))
        backbone = config.base_model_name_or_path
        return cls(config, backbone and load_tokenizer(backbone, **backbone_hub_options(config, hub)))

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: see `AffectConfig.register_for_auto_class`."""


def _is_encoded(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and isinstance(data[0], Example)


def _forget_paths(tokenizer_config: Path) -> None:
    """A tokenizer records where its files were, which is no business of a shared model."""
    settings = json.loads(tokenizer_config.read_text(encoding="utf-8"))
    kept = {name: value for name, value in settings.items() if not name.endswith(("_file", "_path", "_dir"))}
    tokenizer_config.write_text(json.dumps(kept, indent=2, ensure_ascii=False), encoding="utf-8")
