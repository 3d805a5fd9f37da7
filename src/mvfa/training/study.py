"""Studies: many runs that differ in a seed, a setting or a fold, and the tables that compare them."""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from mvfa.data.protocol import with_centering
from mvfa.hardware import default_device
from mvfa.hub.checkpoint import read_config
from mvfa.models.configuration import AffectConfig
from mvfa.models.registry import MODEL_TYPES
from mvfa.options import options_of
from mvfa.outputs import Outputs
from mvfa.processes import Processes
from mvfa.run_files.folder import PREDICTIONS_NAME, RESULTS_NAME, locked
from mvfa.run_files.record import RunRecord
from mvfa.tasks.tables import family, has_label
from mvfa.training.comparison import Outcome, compare
from mvfa.training.recipe_files import with_recipe
from mvfa.training.resolution import resolve, training_arguments
from mvfa.training.run import Run, Shared, check_before_reading, finished_results
from mvfa.training.run_data import RunData
from mvfa.training.settings import Settings
from mvfa.training.study_plan import StudyOptions, Table, folder_name
from mvfa.training.study_tables import COSTS, REPORT_NAME, TABLE_FILES, Comparisons

logger = logging.getLogger(__name__)

# A study cannot honour these settings, for these reasons.
_REFUSED = {
    "push_to_hub": "a study trains many models. Upload the one that you choose with `mvfa push`",
    "resume_from_checkpoint": "the same command continues each run from its own last checkpoint",
}


def study(**settings: Any) -> Comparisons:
    """Do what `mvfa study` does, with its flags as keywords.

    Every run is checked before the first one trains. The runs share the data, its splits, the loaded backbone and what
    that has read. The same call continues a study that was stopped.

    Args:
        settings: Among them, `variants` maps each name to its settings, and `data` may also be a `Dataset`, a
            `DatasetDict`, a `DataFrame` or a list of dicts.

    Returns:
        The tables, which are also written into `output_dir`.

    Example:
        >>> mvfa.study(data="sample", output_dir="runs/study", variants={"MSE": {"fusion": "mse"}})
    """
    if "seed" in settings:
        if settings.get("seeds"):
            raise ValueError("Give --seed or --seeds, and not both.")
        settings["seeds"] = [settings.pop("seed")]
    if not settings.get("output_dir"):
        raise ValueError("A study needs --output_dir.")
    names = [each.name for each in options_of(StudyOptions) if each.name in settings]
    options = StudyOptions(**{name: settings.pop(name) for name in names})
    return _Study(settings, options).conduct()


@dataclass(frozen=True)
class _Variant:
    """One row of one or more tables.

    Attributes:
        changes: The settings in which it differs from the study's.
        folder: Where its runs go.
    """

    changes: dict[str, Any]
    settings: Settings
    folder: Path

    @property
    def source(self) -> str:
        """What variants have in common if they share their rows and splits."""
        return repr((self.settings.run.data, sorted(self.settings.reading.items())))


@dataclass(frozen=True)
class _Run:
    """One seed of one variant, on the fold with this index."""

    variant: _Variant
    fold: int
    seed: int
    folder: Path

    @property
    def settings(self) -> Settings:
        arguments = self.variant.settings.arguments | {"seed": self.seed, "output_dir": str(self.folder)}
        return replace(self.variant.settings, arguments=arguments)


class _Study:
    def __init__(self, given: dict[str, Any], options: StudyOptions) -> None:
        # Unless `report` is given, the study gets a report and its runs get none.
        self.given, self.has_report = {"report": False} | given, given.get("report", True)
        self.options = options
        self.folder = Path(given["output_dir"])
        self.processes = Processes.launched(cpu=given.get("device_map") == "cpu" or bool(given.get("use_cpu")))
        self.data: dict[str, RunData] = {}
        # By variant's folder, the config of each fold. Making it once also gives all seeds one commit of the backbone.
        self.configs: dict[Path, dict[int, AffectConfig]] = {}

    def conduct(self) -> Comparisons:
        tables = [(table, self._variants(table)) for table in self.options.tables()]
        variants = list({variant.folder: variant for _, rows in tables for variant in rows.values()}.values())
        outputs = Outputs(overwrite=self.options.overwrite)
        self.processes.from_main(lambda: self._check_outputs(outputs))
        self._read(variants)
        outputs.inputs += [file for data in self.data.values() for file in data.data.files]
        self.processes.from_main(lambda: self._check_outputs(outputs))
        pending = [run for variant in variants for run in self._pending_runs(variant)]
        for table, rows in tables:
            self._refuse_unused(table, rows)

        with ExitStack() as held:
            self.processes.from_main(lambda: held.enter_context(locked(self.folder)))
            self._train(pending)
            return self.processes.from_main(lambda: self._tabulate(tables, outputs))

    def _variants(self, table: Table) -> dict[str, _Variant]:
        inherited = self.given | table.settings
        first = self._variant(table.settings, inherited)
        if "models" in table.ablations and (first.settings.run.recipe or first.settings.run.model):
            raise ValueError("The ablation of models takes no --recipe or --model, since those fit one type of model.")

        def modalities() -> list[str]:
            if first.settings.modalities:
                return first.settings.modalities
            self._read([first])
            return self.data[first.source].trainable_modalities(first.settings, self.processes)

        def task() -> str:
            self._read([first])
            return self.data[first.source].splits(first.settings, processes=self.processes).config["task"]

        first_class = first.settings.config_class
        return {
            name: self._variant(table.settings | own, _row_flags(inherited, first_class, own))
            for name, own in table.rows(first_class.model_type, modalities, task).items()
        }

    def _variant(self, changes: dict[str, Any], flags: dict[str, Any]) -> _Variant:
        for name in ("seed", "output_dir"):
            if name in changes:
                raise ValueError(f"A variant cannot set {name}, which the study gives to each run.")
        if not isinstance(changes.get("data", ""), str | os.PathLike):
            raise ValueError("A variant's own data must be a path. Give rows in memory as the study's data.")
        settings = Settings.of(flags)
        for name, reason in _REFUSED.items():
            if settings.arguments.get(name):
                raise ValueError(f"A study does not take --{name}: {reason}.")
        # This refuses a bad argument, or a device that several processes cannot share.
        training_arguments(settings, self.processes)
        if self.processes.count > 1 and not settings.on_cpu and torch.cuda.is_available():
            own_device = replace(settings.placement, device_map=str(default_device()))
            settings = replace(settings, placement=own_device)
        return _Variant(changes, settings, self.folder / folder_name(changes))

    def _check_outputs(self, outputs: Outputs) -> None:
        for name in [*TABLE_FILES, REPORT_NAME] if self.has_report else TABLE_FILES:
            outputs.check(self.folder / name)

    def _read(self, variants: list[_Variant]) -> None:
        """Read and divide each data set once, with all the modalities that any of its variants needs."""
        by_source = defaultdict(list)
        for variant in variants:
            by_source[variant.source].append(variant.settings)
        for source, runs in by_source.items():
            if source not in self.data or not self.data[source].serves(runs):
                self.data[source] = RunData(runs, self.options.folds, self.processes)
            if not self.data[source].protocol.test_rows:
                raise ValueError(f"{runs[0].run.data} has no labelled test rows. Add some, or give --folds.")

    def _runs(self, variant: _Variant) -> Iterator[_Run]:
        for fold in range(len(self.data[variant.source].partitions)):
            for seed in self.options.seeds or ():
                folder = variant.folder / f"seed-{seed}"
                yield _Run(variant, fold, seed, folder / f"fold-{fold + 1}" if self.options.folds else folder)

    def _pending_runs(self, variant: _Variant) -> list[_Run]:
        """Extract a variant's features with all processes, check each of its runs, and return those to be trained."""
        data = self.data[variant.source]
        data.splits(variant.settings, processes=self.processes)
        runs = list(self._runs(variant))

        def check() -> tuple[dict[int, AffectConfig], list[bool]]:
            configs: dict[int, AffectConfig] = {}
            is_pending = []
            with self.processes.apart():
                for run in runs:
                    check_before_reading(run.settings)
                    resolved = resolve(run.settings, data.splits(run.settings, run.fold), config=configs.get(run.fold))
                    configs[run.fold] = resolved.config
                    is_pending.append(finished_results(resolved) is None)
            # The processor checks what needs the tokenizer, such as the prompt.
            MODEL_TYPES[configs[0].model_type].processor(configs[0])
            return configs, is_pending

        self.configs[variant.folder], is_pending = self.processes.from_main(check)
        return [run for run, is_due in zip(runs, is_pending, strict=True) if is_due]

    def _refuse_unused(self, table: Table, rows: Mapping[str, _Variant]) -> None:
        """Refuse a flag that has no effect on any row, and a change of the user's that has none on its own row."""
        configs = {name: self.configs[variant.folder][0] for name, variant in rows.items()}
        for name, changes in table.variants.items():
            configs[name].refuse_unused(changes)
        for flag, value in self.given.items():
            having = [config for config in configs.values() if flag in _option_names(config)]
            refusals = []
            for config in having:
                try:
                    config.refuse_unused({flag: value})
                except ValueError as refusal:
                    refusals.append(refusal)
            if having and len(refusals) == len(having):
                raise refusals[0]

    def _train(self, runs: list[_Run]) -> None:
        """Each process trains its share of the runs alone, so the results are those of a single process."""
        shared = Shared()
        with self.processes.apart():
            for run in self.processes.share(runs):
                logger.info("Run %s", run.folder)
                splits = self.data[run.variant.source].splits(run.settings, run.fold)
                config = self.configs[run.variant.folder][run.fold]
                Run(resolve(run.settings, splits, config=config), shared).carry_out()
        self.processes.wait()

    def _tabulate(self, tables: list[tuple[Table, dict[str, _Variant]]], outputs: Outputs) -> Comparisons:
        outcomes, comparisons = [], []
        for table, rows in tables:
            outcomes.append({name: self._outcome(variant) for name, variant in rows.items()})
            comparisons.append(compare(table.title, outcomes[-1], table.published))
        Comparisons(comparisons).save(self.folder, outputs)
        if self.has_report:
            from mvfa.training.study_report import render_report  # It loads matplotlib.

            with outputs.writing(self.folder / REPORT_NAME) as scratch:
                scratch.write_text(render_report(comparisons, outcomes), encoding="utf-8")
            logger.info("The study's report is %s.", self.folder / REPORT_NAME)
        return Comparisons(comparisons)

    def _outcome(self, variant: _Variant) -> Outcome:
        data, config = self.data[variant.source], self.configs[variant.folder][0]
        task, tables, results = config.get_task(), defaultdict(list), []
        uncalibrated = 0
        for run in self._runs(variant):
            # Test rows without a label only give context. A whole fold may have no others.
            table = task.read_table(run.folder / PREDICTIONS_NAME)
            tables[run.seed].append(table[has_label(table)] if family(table, "label") else pd.DataFrame())
            results.append(json.loads((run.folder / RESULTS_NAME).read_bytes()))
            uncalibrated += read_config(str(run.folder), {})["calibration"] is None
        tested = [row for division in data.partitions for row in division.parts(data.data.rows)["test"]]
        rows = [row for row in tested if row.label is not None]
        record = RunRecord.read(run.folder)
        pooled_protocol = with_centering(data.protocol.sentence(), config.center_by)
        protocol = pooled_protocol if self.options.folds or record is None else str(record.protocol)
        costs = pd.DataFrame(results, columns=list(COSTS)).mean().to_dict()
        return Outcome(task, dict(tables), rows, protocol, uncalibrated, costs)


def _row_flags(inherited: dict[str, Any], first: type[AffectConfig], own: dict[str, Any]) -> dict[str, Any]:
    """Return a row's own settings, over those of the first row that its type of model can take."""
    model_type = with_recipe(own).get("model_type")
    config_class = MODEL_TYPES[model_type].config if model_type in MODEL_TYPES else first
    foreign = _option_names(first) - _option_names(config_class)
    # An LLM cannot stand in for a text encoder, nor the other way round.
    if config_class.stores_backbone != first.stores_backbone:
        foreign |= {"backbone", "backbone_revision"}
    return {name: value for name, value in inherited.items() if name not in foreign} | own


def _option_names(config: AffectConfig | type[AffectConfig]) -> set[str]:
    return {each.name for each in config.options()}
