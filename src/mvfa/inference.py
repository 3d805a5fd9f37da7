"""Applying a saved model to files: what `mvfa predict`, `mvfa evaluate` and the app do."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from huggingface_hub import try_to_load_from_cache
from transformers.utils import CONFIG_NAME

from mvfa.data.options import fold
from mvfa.data.writing import check_table_path, write_table
from mvfa.hardware import default_device
from mvfa.hub.checkpoint import read_config
from mvfa.media.suffixes import SUBTITLE_SUFFIXES
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import Example
from mvfa.models.registry import MODEL_TYPES
from mvfa.outputs import Outputs
from mvfa.pinning import is_local, pin, refuse_moved_backbone
from mvfa.placement import single_device
from mvfa.prediction.loop import BATCH_SIZE, predict_examples
from mvfa.prediction.predictions import Predictions
from mvfa.processes import ALONE, Processes
from mvfa.reading import read_data
from mvfa.run_files.record import RunRecord
from mvfa.run_files.selection import rows_of_split
from mvfa.utterance import Utterance, fingerprint

if TYPE_CHECKING:
    from mvfa.data.loading import Data

PathLike = str | os.PathLike[str]


class Predictor:
    """A saved model and its processor. The weights are loaded only once the rows have been found good.

    Args:
        model: A trained model's folder or Hub id.
        backbone: The folder or Hub id of its frozen LLM, if that is no longer where the model's config says.
        processes: Those that all make the same calls, and share the work. Only the main one writes.
        placement: `dtype` and `device_map`, as for `from_pretrained`.

    Example:
        >>> Predictor("runs/sample").predict_file("new.csv", "predictions.xlsx", review=0.2)
    """

    def __init__(
        self, model: PathLike, backbone: PathLike | None = None, processes: Processes = ALONE, **placement: Any
    ) -> None:
        self.name = str(model)
        self.processes = processes
        self.placement = placement
        model_type = read_config(self.name, {})["model_type"]
        if model_type not in MODEL_TYPES:
            raise ValueError(f"{self.name} is of type {model_type!r}. Import the code that registers it.")
        self.classes = MODEL_TYPES[model_type]
        self.processor = self.classes.processor.from_pretrained(self.name)
        self.processor.features.device = single_device(placement.get("device_map"))
        self.processor.features.processes = processes
        self.record = RunRecord.read(self.name)
        self._moved = self._locate_backbone(backbone)

    def _locate_backbone(self, backbone: PathLike | None) -> dict[str, Any]:
        """Return the config fields that point to a backbone which has moved."""
        config = self.processor.config
        stored = None if config.stores_backbone else config.base_model_name_or_path
        if backbone is not None:
            if config.stores_backbone:
                raise ValueError(f"{self.name} holds all of its weights, so --backbone has no use. Leave it out.")
            name, revision = pin(str(backbone), config.base_model_revision if str(backbone) == stored else None)
            return {"base_model_name_or_path": name, "base_model_revision": revision}
        refuse_moved_backbone(self.name, stored, config.base_model_revision)
        return {}

    @cached_property
    def model(self) -> AffectModel:
        """The model, on a GPU if there is one and no `device_map` was given."""
        keywords: dict[str, Any] = {"device_map": str(default_device()), **self.placement, **self._moved}
        return self.classes.model.from_pretrained(self.name, **keywords)

    def open(self, data: PathLike, labels: bool = False, **reading: Any) -> "Data":
        """Read a table, a recording or a folder of clips, under the column names that the model was trained with.

        Args:
            labels: Whether to read the labels too.
            reading: `subtitles`, or fields of `ReadOptions`. `modalities` may leave out some of the model's.
        """
        known = self.processor.config.modalities or []
        modalities = [fold(name) for name in reading.pop("modalities", None) or known]
        for name in modalities:
            if name not in known:
                raise ValueError(f"--modalities names {name}, but this model knows only {', '.join(known)}.")
        options = {"modalities": modalities, "stored_columns": self.record.columns if self.record else None, **reading}
        return self.processes.main_first(lambda: read_data(data, labels=labels, **options))

    def encode(self, data: "Data", rows: Sequence[Utterance]) -> list[Example]:
        """Encode some of the rows of `data`, with only the modalities and the labels that were read."""
        config = self.processor.config
        modalities = data.options.modalities or ()
        left_out = [name for name in config.modalities or () if name not in modalities]
        if left_out:
            # The processor would compute all of the model's modalities from a clip, also those that are left out.
            streams = [name for name in config.streams if name in modalities]
            extracted = self.processor.features(list(rows), streams=streams, uses_text="text" in modalities)
            rows = [replace(row, media={}) if row.media else row for row in extracted]
        examples = self.processor.encode(rows, labels=data.options.labels)
        if left_out:
            examples = [_without(example, left_out) for example in examples]
        if not any(example.modalities for example in examples):
            causes = f" ({'; '.join(examples[0].notes)})" if examples else ""
            raise ValueError(
                f"No row of {data.name} has anything that the model uses: {', '.join(modalities)}{causes}."
            )
        return examples

    def read(self, data: PathLike, split: str | None = None, **reading: Any) -> list[Example]:
        """Read and encode a table, a recording or a folder of clips, without its labels.

        Args:
            split: Only the rows that the table assigns to this split, or else that the model's run did.
            reading: As for `open`.
        """
        return self.encode_split(self.open(data, **reading), split)

    def encode_split(self, data: "Data", split: str | None) -> list[Example]:
        """Encode the rows of one split of `data`, or all of them."""
        return self.encode(data, rows_of_split(data.rows, split, self.name, data.name) if split else data.rows)

    def predict(self, examples: Sequence[Example], batch_size: int = BATCH_SIZE) -> Predictions:
        """Predict encoded rows."""
        return predict_examples(self.model, self.processor, examples, batch_size, processes=self.processes)

    def outputs(self, data: "Data", overwrite: bool = False) -> Outputs:
        """Return the guard for the outputs of a command that applies this model to `data`."""
        config = self.processor.config
        backbone = self._moved.get("base_model_name_or_path") or config.base_model_name_or_path
        revision = self._moved.get("base_model_revision", config.base_model_revision)
        folders = [_folder_of(self.name, None), _folder_of(backbone, revision) if backbone else None]
        return Outputs([*data.files, *filter(None, folders)], overwrite)

    def predict_file(
        self,
        data: PathLike,
        output: PathLike,
        review: float | None = None,
        batch_size: int = BATCH_SIZE,
        split: str | None = None,
        overwrite: bool = False,
        **reading: Any,
    ) -> Predictions:
        """Write the predictions for `data` as a table or as subtitles. The same call continues after a kill.

        Args:
            output: Its suffix gives the format.
            review: Flag this share of the rows, the least trusted, for a person to check.
            split: As for `read`.
            overwrite: Whether `output` may replace a file that is neither an input nor an earlier output.
            reading: As for `open`.
        """
        output = Path(output)
        as_subtitles = output.suffix.lower() in SUBTITLE_SUFFIXES
        if not as_subtitles:
            check_table_path(output)
        elif review is not None:
            raise ValueError("--review adds to a table, and subtitles have no place for it.")
        check_prediction_options(review, batch_size)
        opened = self.open(data, **reading)
        outputs = self.outputs(opened, overwrite)
        self.processes.from_main(lambda: outputs.check(output))
        if as_subtitles and any(row.start is None or row.end is None for row in opened.rows if not opened.is_recording):
            raise ValueError(f"Subtitles need a start and an end in every row, which {data} lacks. Write a table.")

        examples = self.encode_split(opened, split)
        finished = output.with_name(f".{output.name}.mvfa-batches")
        resume_folder = finished / self._fingerprint(examples, batch_size) if len(examples) > batch_size else None
        predictions = predict_examples(self.model, self.processor, examples, batch_size, resume_folder, self.processes)

        def write() -> None:
            with outputs.writing(output) as scratch:
                if as_subtitles:
                    _write_captions(predictions, scratch)
                else:
                    table = timeline(predictions, review) if opened.is_recording else predictions.table(review)
                    write_table(table, scratch)
            shutil.rmtree(finished, ignore_errors=True)

        self.processes.from_main(write)
        return predictions

    def _fingerprint(self, examples: Sequence[Example], batch_size: int) -> str:
        """Return a digest of all that a finished batch depends on."""
        rows = fingerprint(example.row for example in examples)
        modalities = [example.modalities for example in examples]
        settings = self.model.config.to_json_string(), self.placement, batch_size
        digest = hashlib.sha256(ascii((rows, modalities, settings)).encode())
        for weights in self.model.stored_weights().values():
            digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]


def check_prediction_options(review: float | None, batch_size: int) -> None:
    """Refuse now the values that would only fail once the model is loaded."""
    if review is not None and not 0 <= review <= 1:
        raise ValueError(f"review is a share from 0 to 1, not {review}.")
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")


def timeline(predictions: Predictions, review: float | None = None) -> pd.DataFrame:
    """Return the prediction table, with each turn's times, speaker and text after its id."""
    table = predictions.table(review, input_columns=False)
    rows = [example.row for example in predictions.examples]
    for position, name in enumerate(("start", "end", "speaker", "text"), start=1):
        table.insert(position, name, [getattr(row, name) for row in rows])
    return table


def _without(example: Example, modalities: Sequence[str]) -> Example:
    """Hide modalities from a row, whose status then says that it has none of them."""
    notes = dict.fromkeys([*example.notes, *(f"no {name}" for name in modalities)])
    return replace(example.without(modalities), notes=tuple(notes))


def _folder_of(model: str, revision: str | None) -> Path | None:
    """Return the folder of a local model, or that of a Hub model in the cache."""
    if is_local(model, revision):
        return Path(model)
    config = try_to_load_from_cache(model, CONFIG_NAME, revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _write_captions(predictions: Predictions, path: Path) -> None:
    from mvfa.media.subtitles import write_subtitles

    captions = []
    for example, value, is_valid in zip(predictions.examples, predictions.values, predictions.valid, strict=True):
        shown = predictions.task.caption(value) if is_valid else "no prediction"
        captions.append(f"[{shown}] {example.row.text}".strip())
    write_subtitles([example.row for example in predictions.examples], captions, path)
