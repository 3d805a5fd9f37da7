"""The rows of a run or a study: read once and divided once, and only then turned into features."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from mvfa.data.input_cells import cell_columns
from mvfa.data.options import fold
from mvfa.data.protocol import Protocol
from mvfa.data.splits import Folds, Partition, fold_partitions, partition, training_folds
from mvfa.hub.checkpoint import read_config
from mvfa.media.recipe import extracted_modalities, recipe_settings
from mvfa.media.saved_features import extract_or_recall
from mvfa.placement import single_device
from mvfa.processes import ALONE, Processes
from mvfa.reading import check_coverage, modalities_of, read_data
from mvfa.run_files.record import RunRecord
from mvfa.run_files.split_record import SplitRecord
from mvfa.sequences import evenly_spaced
from mvfa.tasks import TASK_SETTINGS, Task, infer_task, reads_several_labels
from mvfa.training.few_labels import Plan, already_learned, choose_plan
from mvfa.training.finetuning import with_unseen_classes
from mvfa.training.settings import Settings
from mvfa.utterance import Utterance, fingerprint, source_fingerprint

logger = logging.getLogger(__name__)

# A column whose cells typically have this many words holds sentences, and not names or codes.
_SENTENCE_WORDS = 3
_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Splits:
    """What one run trains and tests on.

    Attributes:
        rows: Under `train`, and under `validation` and `test` if there are such rows. Their media are features.
        task: The one that covers the labels of all rows but given test rows.
        record: The same rows as `splits.json` stores them.
        config: The config fields that follow from the whole data set, and not from its training rows alone.
        columns: The table's own name for each of ours, where the user gave one.
        files: Every file that the rows came from.
        plan: How the run uses these rows.
        folds: Those of the training rows, if the plan has any.
    """

    rows: dict[str, list[Utterance]]
    task: Task
    record: SplitRecord
    config: dict[str, Any]
    columns: dict[str, str]
    files: list[Path]
    plan: Plan
    folds: Folds | None

    @cached_property
    def digests(self) -> dict[str, str]:
        """A digest of each split's rows, for a run's identity."""
        return {f"{name} rows": fingerprint(rows) for name, rows in self.rows.items()}


class RunData:
    """A data set and its division, from which every run of a study takes its `Splits`.

    Args:
        runs: The settings of the runs, which agree on the data and on how it is read.
        folds: For cross-validation, their number or `"all"`.
        processes: Those that all make this call.
        is_study: Whether the runs are to be compared, so that even with few labels they need test rows.

    Attributes:
        modalities: Those that a run uses if it names none.
        partitions: One division of the rows, or one for each fold.
    """

    def __init__(
        self,
        runs: Sequence[Settings],
        folds: int | str | None = None,
        processes: Processes = ALONE,
        is_study: bool = True,
    ) -> None:
        first, self._is_study = runs[0], is_study
        named = {fold(name) for run in runs for name in run.modalities or ()}
        has_default = not all(run.modalities for run in runs)
        self._reading = first.reading | {"stored_columns": _source_columns(first)}
        self._reading["several_labels"] = any(reads_several_labels(run.config.get("task")) for run in runs)
        self._read(first, None if has_default else sorted(named), processes)
        self.modalities = {name for row in self.data.rows for name in modalities_of(row)}
        if has_default:
            self._refuse_unused_sentences()
        if has_default and not self.serves(runs):
            self._read(first, sorted(named | self.modalities), processes)

        rows = self.data.rows
        if folds is None:
            self.partitions = [partition(rows, carve=choose_plan(first, rows, is_study).carves)]
            self.protocol = self.partitions[0].protocol
        else:
            self.partitions = fold_partitions(rows, None if folds == "all" else int(folds))
            self.protocol = Protocol.pooled([each.protocol for each in self.partitions])
        if "train" not in self.partitions[0].names:
            present = ", ".join(dict.fromkeys(self.partitions[0].names))
            raise ValueError(f"{self.data.name} has no training rows; its splits are {present}.")
        if self.protocol.test_rows or self.protocol.validation_rows:
            logger.info(self.protocol.sentence())
        self._source_fingerprint = source_fingerprint(rows)
        # Only the latest of each is kept, since features can fill the memory. Runs that share them come in a row.
        self._features: dict[str, tuple[list[Utterance], dict[str, Any] | None]] = {}
        self._splits: dict[str, Splits] = {}

    def _read(self, settings: Settings, modalities: list[str] | None, processes: Processes) -> None:
        self.data = processes.main_first(lambda: read_data(settings.data, modalities=modalities, **self._reading))
        self.data.check_for_training()

    def serves(self, runs: Sequence[Settings]) -> bool:
        """Whether all that these runs name has been read."""
        read = {name for row in self.data.rows for name in modalities_of(row)}
        from_media = {"text", "audio"} if any(row.media for row in self.data.rows) else set()
        named = {fold(name) for run in runs for name in run.modalities or ()}
        return named <= read | from_media

    def trainable_modalities(self, settings: Settings, processes: Processes = ALONE) -> list[str]:
        """Return the modalities that a run has once its media are features, with the text first."""
        present = {name for row in self.splits(settings, 0, processes).rows["train"] for name in modalities_of(row)}
        return sorted(present, key=lambda name: (name != "text", name))

    def splits(self, settings: Settings, fold_index: int = 0, processes: Processes = ALONE) -> Splits:
        """Return one run's rows, with only the modalities that it uses.

        Args:
            fold_index: Which of the `partitions` to use.
            processes: Those that all make this call, and share the clips.
        """
        division = self.partitions[fold_index]
        features = _feature_settings(settings)
        features_key = repr((settings.modalities, features))
        stated_task = {name: settings.config.get(name) for name in TASK_SETTINGS}
        plan = choose_plan(settings, self.data.rows, self._is_study)
        if plan.fits_probe and not (stated_task["labels"] or stated_task["score_range"]):
            stated_task["labels"] = with_unseen_classes(str(settings.run.model), stated_task["task"], self.data.rows)
        key = repr((features_key, fold_index, stated_task, plan, settings.run.model, settings.run.min_coverage))
        if key in self._splits:
            return self._splits[key]
        # A bad label should not wait for hours of extraction.
        task = infer_task(_task_rows(self.data.rows, division), **stated_task)
        task_settings = self._task_settings(task, stated_task, division)
        folds = None
        if plan.folds:
            folds, division = self._with_folds(settings, division, plan.folds)
        if features_key not in self._features:
            self._features = {features_key: self._extract(settings, features, processes)}
        rows, recipe = self._features[features_key]
        if recipe is None and settings.features and not any(row.media for row in self.data.rows):
            raise ValueError(f"{min(settings.features)} is a setting for media files, and {self.data.name} names none.")

        parts = division.parts(rows)
        self._check_coverage(settings, parts)
        source = SplitRecord.read(settings.run.model) if settings.run.model else None
        self._splits = {
            key: Splits(
                rows=parts,
                task=task,
                record=SplitRecord.of(self.data.rows, division, source, is_fine_tuned=bool(settings.run.model)),
                config=task_settings | {"feature_recipe": recipe, "source_fingerprint": self._source_fingerprint},
                columns={**(self._reading["stored_columns"] or {}), **(self._reading.get("columns") or {})},
                files=self.data.files,
                plan=plan,
                folds=folds,
            )
        }
        return self._splits[key]

    def _with_folds(self, settings: Settings, division: Partition, most: int) -> tuple[Folds, Partition]:
        """Divide the labelled training rows that are new to the model, and add that to the protocol."""
        named = zip(self.data.rows, division.names, strict=True)
        labelled = [row for row, split in named if split == "train" and row.label is not None]
        learned = already_learned(settings, labelled)
        new = [row for row, is_learned in zip(labelled, learned, strict=True) if not is_learned]
        folds, kept = training_folds(new, most)
        protocol = replace(
            division.protocol, training_folds=folds.count, kept_in_one_fold=kept, learned_rows=sum(learned)
        )
        return folds, replace(division, protocol=protocol)

    def _task_settings(self, task: Task, given: dict[str, Any], division: Partition) -> dict[str, Any]:
        """Check every label, and return what the task must take from more than the training rows."""
        task_settings = task.settings()
        if not division.protocol.folds:
            # A class that no training row has is still a mistake, most likely of typing.
            task_settings["labels"] = given["labels"]
            training = [row for row, split in zip(self.data.rows, division.names, strict=True) if split == "train"]
            task = infer_task(
                training, **given | {name: task_settings[name] for name in given if name in task_settings}
            )
        for row in self.data.rows:
            if row.label is not None:
                task.target(row)
        return task_settings

    def _extract(
        self, settings: Settings, features: dict[str, Any], processes: Processes
    ) -> tuple[list[Utterance], dict[str, Any] | None]:
        streams = set(map(fold, settings.modalities or self.modalities))
        rows = []
        for row, split in zip(self.data.rows, self.partitions[0].names, strict=True):
            own = {name: frames for name, frames in row.streams.items() if name in streams}
            is_as_wanted = len(own) == len(row.streams) and not row.media
            # Extraction looks at the training clips to tell whether the model is one of speech.
            rows.append(row if is_as_wanted else replace(row, streams=own, split=split if row.media else row.split))
        device = "cpu" if settings.on_cpu else single_device(settings.placement.device_map)
        extracted, recipe = extract_or_recall(rows, self.data.files, features, settings.modalities, device, processes)
        restored = zip(extracted, self.data.rows, strict=True)
        return [row if row.split == read.split else replace(row, split=read.split) for row, read in restored], recipe

    def _check_coverage(self, settings: Settings, parts: dict[str, list[Utterance]]) -> None:
        labelled = {name: [row for row in rows if row.label is not None] for name, rows in parts.items()}
        trained_on = {name for row in labelled["train"] for name in modalities_of(row)}
        modalities = sorted(map(fold, settings.modalities or self.modalities | trained_on))
        everything = [row for rows in labelled.values() for row in rows]
        for rows, described in ((everything, "labelled rows"), (labelled["train"], "training rows")):
            check_coverage(rows, modalities, settings.run.min_coverage, f"{described} of {self.data.name}")

    def _refuse_unused_sentences(self) -> None:
        """A table's text under another name would otherwise give a model without text, or one of transcripts."""
        if "text" in self.modalities:
            return
        cells = cell_columns(evenly_spaced(self.data.rows, _SAMPLED_ROWS))
        for header in self.data.usage.unused_columns:
            texts = [cell for cell in cells.get(header, ()) if isinstance(cell, str) and cell.strip()]
            if texts and median(map(_words, texts)) >= _SENTENCE_WORDS:
                raise ValueError(
                    f"{self.data.name} has no 'text' column, and its column {header!r} holds sentences. To train on "
                    f'them, give --columns "text={header}". To train without them, name the --modalities.'
                )


def _task_rows(rows: Sequence[Utterance], division: Partition) -> list[Utterance]:
    """A row that was carved, or that chooses the checkpoint, must not fall outside the range of scores."""
    has_given_test = "test" in division.protocol.given
    return [row for row, split in zip(rows, division.names, strict=True) if split != "test" or not has_given_test]


def _words(text: str) -> int:
    """Count the words that have letters. Chinese and Japanese have no spaces, and about two characters to a word."""
    ideographs = sum("\u3040" <= character <= "\u9fff" for character in text)
    return sum(any(map(str.isalpha, word)) for word in text.split()) + ideographs // 2


def _source_columns(settings: Settings) -> dict[str, str] | None:
    record = RunRecord.read(settings.run.model) if settings.run.model else None
    return record.columns if record else None


def _feature_settings(settings: Settings) -> dict[str, Any]:
    """A model that is fine-tuned goes on with the features that it knows, unless others are asked for."""
    if settings.run.model and not settings.features:
        stored = read_config(settings.run.model, {}).get("feature_recipe")
        # Audio features are the same in all versions, so only a model that knows faces keeps an earlier one.
        keeps_version = "video" in extracted_modalities(stored)
        return {name: value for name, value in recipe_settings(stored).items() if name != "version" or keeps_version}
    return settings.features
