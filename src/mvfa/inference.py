"""Applying a saved model to data: what `mvfa predict`, `evaluate` and `embed`, and the app do."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from huggingface_hub import try_to_load_from_cache
from transformers.utils import CONFIG_NAME

from mvfa.data.loading import as_labelled_clips
from mvfa.data.options import fold
from mvfa.data.writing import check_table_path, write_table
from mvfa.hardware import default_device
from mvfa.hub.checkpoint import read_config
from mvfa.models.centering import set_centering
from mvfa.models.configuration import AffectConfig
from mvfa.models.inputs import as_row
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import AffectProcessor, Example
from mvfa.models.registry import MODEL_TYPES
from mvfa.outputs import Outputs
from mvfa.pinning import is_local, pin, refuse_moved_backbone
from mvfa.placement import single_device
from mvfa.prediction import embedding, explanation, loop
from mvfa.prediction.given_features import with_usable_features
from mvfa.prediction.loop import BATCH_SIZE, predict_examples
from mvfa.prediction.predictions import Predictions
from mvfa.processes import ALONE, Processes
from mvfa.reading import read_data
from mvfa.run_files.record import RunRecord
from mvfa.run_files.selection import rows_of_split
from mvfa.starter import STARTER, locate_model
from mvfa.timeline import TIMELINE_SUFFIXES, check_timeline, write_timeline
from mvfa.utterance import Utterance, fingerprint

if TYPE_CHECKING:
    from mvfa.data.loading import Data

PathLike = str | os.PathLike[str]


class Predictor:
    """A saved model and its processor. The weights are loaded only once the rows have been found good.

    Its methods take `data` as a path to a table, a recording or a folder of clips, or as a `Dataset`, a `DatasetDict`,
    a `DataFrame`, or a list of dicts, texts or paths of clips.

    Args:
        model: A trained model's folder or Hub id. By default the starter.
        backbone: The folder or Hub id of its frozen LLM, if that is no longer where the model's config says.
        processes: Those that all make the same calls, and share the work. Only the main one writes.
        center_by: `group` or `speaker` subtracts each person's own baseline from the streams, and `none` does not.
            By default the model does as it did in training.
        placement: `dtype` and `device_map`, as for `from_pretrained`.

    Example:
        >>> Predictor().predict(["What a lovely day!"], explain=True).table()
        >>> Predictor("runs/sample").predict_file("new.csv", "predictions.xlsx", review=0.2)
    """

    def __init__(
        self,
        model: PathLike = STARTER,
        backbone: PathLike | None = None,
        processes: Processes = ALONE,
        center_by: str | None = None,
        **placement: Any,
    ) -> None:
        self.name = locate_model(model)
        self.is_starter = self.name == locate_model(STARTER)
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
        self._config_changes = self._locate_backbone(backbone)
        if center_by is not None:
            self._config_changes["center_by"] = None if center_by == "none" else center_by
            set_centering(self.processor.config, center_by, lambda: self.model)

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
        keywords: dict[str, Any] = {"device_map": str(default_device()), **self.placement, **self._config_changes}
        return self.classes.model.from_pretrained(self.name, **keywords)

    def open(self, data: Any, labels: bool = False, **reading: Any) -> "Data":
        """Read the rows under the column names that the model was trained with.

        Args:
            labels: Whether to read the labels too.
            reading: `subtitles`, or fields of `ReadOptions`. `modalities` may leave out some of the model's.
        """
        known = self.processor.config.modalities or []
        modalities = [fold(name) for name in reading.pop("modalities", None) or known]
        for name in modalities:
            if name not in known:
                raise ValueError(f"--modalities names {name}, but this model knows only {', '.join(known)}.")
        if isinstance(data, list | tuple):
            data = _with_clips_recognised(data, self.processor.config)
        options = {"modalities": modalities, "several_labels": self.processor.task.reads_several_labels, **reading}
        if self.record:
            options = {"stored_columns": self.record.columns, "stored_label_map": self.record.label_map} | options
        opened = self.processes.main_first(lambda: read_data(data, labels=labels, **options))
        return with_usable_features(opened, self.processor.config, self.is_starter)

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
            subject = "The input" if data.is_object else data.name
            causes = "; ".join(next((example.row.notes for example in examples if example.row.notes), ()))
            raise ValueError(f"{subject} has no {' or '.join(modalities)} to go by{f': {causes}' if causes else ''}.")
        return list(map(_with_turn_as_cells, examples)) if data.is_recording else examples

    def read(self, data: Any, split: str | None = None, **reading: Any) -> list[Example]:
        """Read and encode the rows. Their labels are left alone, unless `reading` has `labels=True`.

        Args:
            split: Only the rows that the table assigns to this split, or else that the model's run did.
            reading: As for `open`.
        """
        return self.encode_split(self.open(data, **reading), split)

    def encode_split(self, data: "Data", split: str | None) -> list[Example]:
        """Encode the rows of one split of `data`, or all of them."""
        rows = rows_of_split(as_labelled_clips(data), split, self.name, data.name) if split else data.rows
        if split and data.is_recording:
            # A timeline needs the times of the recordings' own rows, each of which has its file's name as its dialogue.
            chosen = {row.id for row in rows}
            rows = [row for row in data.rows if row.id in chosen or row.dialogue in chosen]
        return self.encode(data, rows)

    def predict(
        self, data: Any, batch_size: int = BATCH_SIZE, explain: bool = False, resume_folder: Path | None = None
    ) -> Predictions:
        """Predict `data`, or the examples that `read` made of it.

        Args:
            explain: Whether to add each modality's own prediction, and the words that moved each answer most.
            resume_folder: As for `map_batches`.
        """
        examples = self._examples(data)
        predictions = predict_examples(self.model, self.processor, examples, batch_size, resume_folder, self.processes)
        if explain:
            return explanation.explain(self.model, self.processor, predictions, batch_size, self.processes)
        return predictions

    def embed(self, data: Any, batch_size: int = BATCH_SIZE) -> np.ndarray:
        """Return the fused vectors, (rows, width), of `data` or of the examples that `read` made of it.

        A row with nothing usable is NaN.
        """
        examples = self._examples(data)
        return embedding.embed(self.model, self.processor, examples, batch_size, self.processes)

    def _examples(self, data: Any) -> Sequence[Example]:
        is_encoded = isinstance(data, list | tuple) and all(isinstance(each, Example) for each in data)
        return data if is_encoded else self.read(data)

    def outputs(self, data: "Data", overwrite: bool = False) -> Outputs:
        """Return the guard for the outputs of a command that applies this model to `data`."""
        config = self.processor.config
        backbone = self._config_changes.get("base_model_name_or_path") or config.base_model_name_or_path
        revision = self._config_changes.get("base_model_revision", config.base_model_revision)
        folders = [_folder_of(self.name, None), _folder_of(backbone, revision) if backbone else None]
        return Outputs([*data.files, *filter(None, folders)], overwrite)

    def predict_file(
        self,
        data: Any,
        output: PathLike,
        review: float | None = None,
        batch_size: int = BATCH_SIZE,
        split: str | None = None,
        overwrite: bool = False,
        explain: bool = False,
        **reading: Any,
    ) -> Predictions:
        """Write the predictions for `data` as a table, a page or subtitles. The same call continues after a kill.

        Args:
            output: Its suffix gives the format.
            review: Flag this share of the rows, the least trusted, for a person to check.
            split: As for `read`.
            overwrite: Whether `output` may replace a file that is neither an input nor an earlier output.
            explain: As for `predict`.
            reading: As for `open`.
        """
        output = Path(output)
        check_prediction_options(review, batch_size)
        check_timeline(output, None, review)
        is_timeline = output.suffix.lower() in TIMELINE_SUFFIXES
        if explain and is_timeline:
            raise ValueError(f"--explain adds to a table or to what is printed, and {output} has no place for it.")
        opened = self.open(data, **reading)
        outputs = self.outputs(opened, overwrite)
        self.processes.from_main(lambda: outputs.check(output))
        check_timeline(output, opened, review)

        examples = self.encode_split(opened, split)
        finished = output.with_name(f".{output.name}.mvfa-batches")
        resume_folder = finished / self._fingerprint(examples, batch_size) if len(examples) > batch_size else None
        predictions = self.predict(examples, batch_size, explain, resume_folder)

        def write() -> None:
            with outputs.writing(output) as scratch:
                if is_timeline or opened.is_recording:
                    write_timeline(predictions, opened, scratch, review)
                else:
                    write_table(predictions.table(review), scratch)
            shutil.rmtree(finished, ignore_errors=True)

        self.processes.from_main(write)
        return predictions

    def embed_file(
        self,
        data: Any,
        output: PathLike,
        batch_size: int = BATCH_SIZE,
        split: str | None = None,
        overwrite: bool = False,
        **reading: Any,
    ) -> pd.DataFrame:
        """Write the fused vectors of `data`, and return them as a table of `id`, `status` and `embedding.<n>`.

        Args:
            output: A file for that table, or a .npy file for the vectors alone.
            split, overwrite, reading: As for `predict_file`.
        """
        as_array = Path(output).suffix == ".npy"
        if not as_array:
            check_table_path(output)
        check_prediction_options(None, batch_size)
        opened = self.open(data, **reading)
        outputs = self.outputs(opened, overwrite)
        self.processes.from_main(lambda: outputs.check(output))
        examples = self.encode_split(opened, split)
        vectors = self.embed(examples, batch_size)
        table = embedding.embedding_table(examples, vectors)

        def write() -> None:
            with outputs.writing(output) as scratch:
                if as_array:
                    np.save(scratch, vectors)
                else:
                    write_table(table, scratch)

        self.processes.from_main(write)
        return table

    def _fingerprint(self, examples: Sequence[Example], batch_size: int) -> str:
        """Return a digest of all that a finished batch depends on."""
        rows = fingerprint(example.row for example in examples)
        modalities = [example.modalities for example in examples]
        settings = self.model.config.to_json_string(), self.placement, batch_size
        digest = hashlib.sha256(ascii((rows, modalities, settings)).encode())
        for weights in self.model.stored_weights().values():
            digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]


@overload
def predict(data: Any, model: PathLike = ..., **options: Any) -> Predictions: ...
@overload
def predict(
    model: AffectModel, processor: AffectProcessor, data: Any, batch_size: int = ..., labels: bool = ...
) -> Predictions: ...
def predict(*arguments: Any, **options: Any) -> Predictions:
    """Predict `data` with a saved model, by default the starter, or with a model and a processor that are loaded.

    A saved model is loaded anew by each call, so keep a `Predictor` for many of them.

    Args:
        data: As for `Predictor`. With a loaded model, rows in memory.
        options: With a saved model, the flags of `mvfa predict` that do not concern its output.
        labels: Whether to read the rows' labels too, which `metrics()` needs.

    Example:
        >>> mvfa.predict(["What a lovely day!"], explain=True).table()
        >>> mvfa.predict("talk.mp4", model="runs/mine", center_by="speaker").table()
        >>> mvfa.predict(model, processor, data["test"], labels=True).metrics()
    """
    is_loaded = any(isinstance(each, AffectModel) for each in (*arguments, options.get("model")))
    return (loop.predict if is_loaded else _predict_with_saved)(*arguments, **options)


def _predict_with_saved(
    data: Any, model: PathLike = STARTER, batch_size: int = BATCH_SIZE, explain: bool = False, **options: Any
) -> Predictions:
    loading = {name: options.pop(name) for name in ("backbone", "center_by", "dtype", "device_map") if name in options}
    predictor = Predictor(model, **loading)
    return predictor.predict(predictor.read(data, **options), batch_size, explain)


def check_prediction_options(review: float | None, batch_size: int) -> None:
    """Refuse now the values that would only fail once the model is loaded."""
    if review is not None and not 0 <= review <= 1:
        raise ValueError(f"review is a share from 0 to 1, not {review}.")
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")


def _with_clips_recognised(items: Sequence[Any], config: AffectConfig) -> list[Any]:
    """As in the pipeline, a text that is a clip's path stands for that clip. Paths alone are read as a folder is."""
    named = {at: as_row(item, config, at + 1) for at, item in enumerate(items) if isinstance(item, str | os.PathLike)}
    if len(named) == len(items) and not any("text" in row for row in named.values()):
        return list(map(Path, items))
    return [named.get(at, item) for at, item in enumerate(items)]


def _without(example: Example, modalities: Sequence[str]) -> Example:
    """Hide modalities from a row, whose status then says that it has none of them."""
    notes = dict.fromkeys([*example.notes, *(f"no {name}" for name in modalities)])
    return replace(example.without(modalities), notes=tuple(notes))


def _with_turn_as_cells(example: Example) -> Example:
    """A recording has no columns of its own, so a prediction table repeats each turn's times, speaker and words."""
    cells = {name: getattr(example.row, name) for name in ("start", "end", "speaker", "text")}
    return replace(example, row=replace(example.row, cells=cells))


def _folder_of(model: str, revision: str | None) -> Path | None:
    """Return the folder of a local model, or that of a Hub model in the cache."""
    if is_local(model, revision):
        return Path(model)
    config = try_to_load_from_cache(model, CONFIG_NAME, revision=revision)
    return Path(config).parent if isinstance(config, str) else None
