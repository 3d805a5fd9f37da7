"""Applying a saved model to files: what `mvfa predict`, `mvfa evaluate` and the app do."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from mvfa.data.writing import check_table_path, write_table
from mvfa.hub.checkpoint import read_config
from mvfa.media.suffixes import SUBTITLE_SUFFIXES, is_recording
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import Example
from mvfa.models.registry import MODEL_TYPES
from mvfa.prediction.predictions import BATCH_SIZE, Predictions, predict_examples
from mvfa.utterance import Utterance, fingerprint, source_fingerprint


def read_rows(data: str | os.PathLike[str], subtitles: str | None = None, **reading: Any) -> list[Utterance]:
    """The rows of a table, in its order, or the turns of a recording or of a folder of clips."""
    if is_recording(data):
        from mvfa.media.recordings import read_recordings

        return read_recordings(data, subtitles)
    if subtitles:
        raise ValueError(f"Subtitles go with a media file, and {data} is not one.")
    from mvfa.data.loading import load_utterances

    return load_utterances(data, **reading)


def turn_columns(rows: Sequence[Utterance]) -> pd.DataFrame:
    """When each row was said, by whom, and its words."""
    return pd.DataFrame({name: [getattr(row, name) for row in rows] for name in ("start", "end", "speaker", "text")})


def timeline(predictions: Predictions, review: float | None = None) -> pd.DataFrame:
    """The prediction table, with each turn's times, speaker and text after its id."""
    table = predictions.table(review)
    return pd.concat(
        [table[["id"]], turn_columns([each.row for each in predictions.examples]), table.iloc[:, 1:]], axis=1
    )


class Predictor:
    """A saved model and its processor. The weights are loaded only once the rows have been found good.

    Args:
        placement: `dtype` and `device_map`, as for `from_pretrained`.
    """

    def __init__(self, model: str | os.PathLike[str], **placement: Any) -> None:
        self.name, self.placement = str(model), placement
        self.classes = MODEL_TYPES[read_config(self.name, {})["model_type"]]
        self.processor = self.classes.processor.from_pretrained(self.name)

    @cached_property
    def model(self) -> AffectModel:
        placement = {"device_map": "cuda"} | self.placement if torch.cuda.is_available() else self.placement
        return self.classes.model.from_pretrained(self.name, **placement)

    def read(self, data: str | os.PathLike[str], split: str | None = None, **reading: Any) -> list[Example]:
        """Encode a table, a recording or a folder of clips, without its labels.

        Args:
            split: Only this split's rows, carved as in training if the data lacks it.
            reading: `subtitles`, or the options of `load_dataset`.
        """
        rows = read_rows(data, modalities=self.processor.config.modalities, **reading)
        return self._encode(_of_split(rows, split, data) if split else rows, data, labels=False)

    def read_held_out(
        self, data: str | os.PathLike[str], split: str | None = None, **reading: Any
    ) -> tuple[list[Example], str]:
        """Encode the labelled rows to evaluate on, and say which they are.

        By default they are the test rows. Data without splits is taken whole, unless the model was trained on it.
        """
        rows = read_rows(data, modalities=self.processor.config.modalities, **reading)
        names = {row.split for row in rows}
        if split is None and len(names) > 1:
            split = "test" if "test" in names else "validation"
        elif split is None and self.processor.config.source_fingerprint == source_fingerprint(rows):
            split = "test" if names == {""} else "validation"
        rows = _of_split(rows, split, data) if split else rows
        if all(row.label is None for row in rows):
            raise ValueError(f"{data}: no row has a value in the column 'label', so there is nothing to score.")
        return self._encode(rows, data, labels=True), f"{(split or 'all').capitalize()} rows"

    def _encode(self, rows: list[Utterance], data: object, labels: bool) -> list[Example]:
        examples = self.processor.encode(rows, labels=labels)
        if not any(example.modalities for example in examples):
            modalities = ", ".join(self.processor.config.modalities or ())
            causes = f" ({'; '.join(examples[0].notes)})" if examples else ""
            raise ValueError(f"No row of {data} has anything that the model uses: {modalities}{causes}.")
        return examples

    def predict(self, examples: Sequence[Example], batch_size: int = BATCH_SIZE) -> Predictions:
        return predict_examples(self.model, self.processor, examples, batch_size)

    def predict_file(
        self,
        data: str | os.PathLike[str],
        output: str | os.PathLike[str],
        review: float | None = None,
        batch_size: int = BATCH_SIZE,
        **reading: Any,
    ) -> Predictions:
        """Write the predictions for `data` as a table or as subtitles. The same call continues after a kill."""
        output = Path(output)
        as_subtitles = output.suffix.lower() in SUBTITLE_SUFFIXES
        if not as_subtitles:
            check_table_path(output)
        if review is not None and not 0 <= review <= 1:
            raise ValueError(f"review is a share from 0 to 1, not {review}.")
        if output.exists() and any(
            each and Path(each).exists() and output.samefile(each) for each in (data, reading.get("subtitles"))
        ):
            raise ValueError(f"The output {output} would replace the input. Choose another name.")
        examples = self.read(data, **reading)
        journal = output.with_name(f".{output.name}.partial")
        key = self._fingerprint(examples, batch_size) if len(examples) > batch_size else None
        predictions = predict_examples(self.model, self.processor, examples, batch_size, journal / key if key else None)
        if as_subtitles:
            from mvfa.media.subtitles import write_subtitles

            write_subtitles([example.row for example in examples], _captions(predictions), output)
        else:
            write_table(timeline(predictions, review) if is_recording(data) else predictions.table(review), output)
        shutil.rmtree(journal, ignore_errors=True)
        return predictions

    def _fingerprint(self, examples: Sequence[Example], batch_size: int) -> str:
        rows = fingerprint(example.row for example in examples)
        digest = hashlib.sha256(f"{self.model.config.to_json_string()}{self.placement}{batch_size}{rows}".encode())
        for weights in self.model.stored_weights().values():
            digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]


def _of_split(rows: list[Utterance], split: str, data: object) -> list[Utterance]:
    from mvfa.data.splits import assign_splits

    names = [row.split for row in rows]
    chosen = [
        row for row, name in zip(rows, names if split in names else assign_splits(rows), strict=True) if name == split
    ]
    if not chosen:
        raise ValueError(f"{data} has no {split} rows.")
    return chosen


def _captions(predictions: Predictions) -> list[str]:
    captions = []
    for example, value, valid in zip(predictions.examples, predictions.values, predictions.valid, strict=True):
        shown = "no prediction" if not valid else value if predictions.config.labels else f"{value:+.1f}"
        captions.append(f"[{shown}] {example.row.text}".strip())
    return captions
