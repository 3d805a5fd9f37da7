"""Studies: many runs that differ in a seed, a setting or a fold, and the tables that compare them."""

import logging
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import combinations
from pathlib import Path
from typing import Any
from zlib import crc32

import pandas as pd

from mvfa.data.splits import group_folds
from mvfa.hub.checkpoint import read_config
from mvfa.options import option, refuse_unknown
from mvfa.prediction.tables import read_predictions, table_metrics
from mvfa.tasks import Classes, infer_task
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.comparison import Comparison, Comparisons, compare
from mvfa.training.folder import CHECKPOINTS, PREDICTIONS_NAME
from mvfa.training.run import run
from mvfa.training.run_data import Splits, load_splits
from mvfa.training.settings import Settings, read_toml

logger = logging.getLogger(__name__)

PAPER_SEEDS = [0, 1111, 2222, 3333, 4444]
STUDIES = Path(__file__).with_name("studies")
_TABLE_KEYS = ("title", "settings", "first_row", "ablations", "variants", "published")
Variants = dict[str, dict[str, Any]]


@dataclass
class StudyOptions:
    """What a study varies."""

    seeds: list[int] | None = option(None, "By default the paper's five, or one seed with --folds.")
    ablations: list[str] | None = option(
        None, "Sets of variants: modalities, modules, views, tokens, alpha, fusions, head, context or layout."
    )
    variants: list[str] | None = option(
        None, 'Your own variants, each quoted: "fusion=mse" "views=max,mean dropout=0".'
    )
    folds: str | None = option(None, "Cross-validate by group: a number of folds, or all to leave one group out.")
    plan: str | None = option(None, "Several tables at once: paper, or a TOML file like it.")


def study(**settings: Any) -> Comparisons:
    """Do what `mvfa study` does, with its flags as keywords. `variants` maps each name to its settings.

    Runs share the loaded backbone and what it has read. The same call continues a study that was stopped.

    Example:
        >>> mvfa.study(data="sample", output_dir="runs/study", variants={"MSE": {"fusion": "mse"}})
    """
    options = StudyOptions(
        **{each.name: settings.pop(each.name) for each in fields(StudyOptions) if each.name in settings}
    )
    if "seed" in settings:
        options.seeds = options.seeds or [settings["seed"]]
    if not settings.get("output_dir"):
        raise ValueError("A study needs --output_dir.")
    if options.plan and (options.ablations or options.variants):
        raise ValueError("A plan names its own ablations and variants. Give --plan, or those flags.")
    own: dict[str, Any] = {"title": "Study", "ablations": options.ablations or [], "variants": options.variants or {}}
    tables = read_plan(options.plan) if options.plan else [own]
    runner = _Runner(settings, options)
    variants = [runner.variants(table) for table in tables]  # a misspelt name should not wait for the first table
    comparisons = Comparisons([runner.compare(table, each) for table, each in zip(tables, variants, strict=True)])
    if MVFATrainingArguments(output_dir=settings["output_dir"]).should_save:
        comparisons.save(Path(settings["output_dir"]))
    return comparisons


def read_plan(name: str) -> list[dict[str, Any]]:
    """The tables of a plan."""
    tables = read_toml(name, STUDIES, "plan").get("tables")
    if not isinstance(tables, list) or not tables:
        raise ValueError(f"The plan {name} has no [[tables]].")
    for table in tables:
        refuse_unknown(list(table), _TABLE_KEYS, f"a table of the plan {name}")
    return [{"title": f"Table {number}"} | table for number, table in enumerate(tables, 1)]


class _Runner:
    def __init__(self, given: dict[str, Any], options: StudyOptions) -> None:
        self.given: dict[str, Any] = {"report": False} | given
        self.options = options
        self.seeds = options.seeds or (PAPER_SEEDS[:1] if options.folds else PAPER_SEEDS)
        self.backbones: dict[Any, Any] = {}
        self._loaded: tuple[str, Splits] | None = None
        self._finished: set[Path] = set()

    def variants(self, table: Mapping[str, Any]) -> Variants:
        """The table's rows, each as the settings in which it differs from the given ones."""
        base = table.get("settings", {})
        variants: Variants = {table.get("first_row", "full"): {}}
        settings = Settings.of(self.given | base)
        known = read_toml("_ablations", STUDIES, "plan")[settings.run.model_type or ""]
        for name in table.get("ablations", []):
            if name != "modalities" and name not in known:
                raise ValueError(
                    f"{name!r} is not an ablation of this model. Choose from modalities, {', '.join(known)}."
                )
            variants |= known.get(name) or dict(self._modality_subsets(settings))
        variants = {name: base | changes for name, changes in (variants | table.get("variants", {})).items()}
        for changes in variants.values():
            Settings.of(self.given | changes)
        return variants

    def compare(self, table: Mapping[str, Any], variants: Variants) -> Comparison:
        results = {
            name: pd.concat([self._seed(changes, seed) for seed in self.seeds]) for name, changes in variants.items()
        }
        return compare(table["title"], results, table.get("published", {}))

    def _seed(self, changes: dict[str, Any], seed: int) -> pd.DataFrame:
        """One row of test metrics for each fold, and with several folds one more for their pooled predictions."""
        folder = Path(self.given["output_dir"]) / _folder_name(changes) / f"seed-{seed}"
        settings = Settings.of(self.given | changes | {"seed": seed})
        results, tables = [], []
        for fold, splits in self._folds(settings):
            output_dir = settings.arguments["output_dir"] = str(folder / fold)
            if Path(output_dir) not in self._finished:
                logger.info("Run %s", output_dir)
                run(settings, splits, self.backbones)
                self._finished.add(Path(output_dir))
            for checkpoint in Path(output_dir).glob(CHECKPOINTS):  # the run's best model stays
                shutil.rmtree(checkpoint, ignore_errors=True)
            tables.append(read_predictions(Path(output_dir) / PREDICTIONS_NAME))
            score_range = read_config(output_dir, {})["score_range"]
            results.append({"seed": seed, "fold": fold or "all"} | table_metrics(tables[-1], score_range))
        if len(tables) > 1:
            results.append({"seed": seed, "fold": "all"} | table_metrics(pd.concat(tables), score_range))
        return pd.DataFrame(results)

    def _splits(self, settings: Settings) -> Splits:
        key = repr((settings.run.data, settings.run.reading(), settings.config.get("modalities"), settings.features))
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = key, load_splits(settings)
        return self._loaded[1]

    def _folds(self, settings: Settings) -> Iterator[tuple[str, Splits]]:
        splits, folds = self._splits(settings), str(self.options.folds or "")
        if not folds:
            if all(row.label is None for row in splits.rows.get("test", ())):
                raise ValueError(f"{settings.run.data} has no labelled test rows. Add some, or give --folds.")
            yield "", splits
            return
        if folds != "all" and not folds.isdigit():
            raise ValueError(f"folds is a number or all, not {folds!r}.")
        rows = [row for split in splits.rows.values() for row in split]
        task = infer_task(rows, *map(settings.config.get, ("task", "labels", "score_range")))  # the same in each fold
        settings.config |= (
            {"labels": list(task.labels)} if isinstance(task, Classes) else {"score_range": [task.low, task.high]}
        )
        for number, parts in enumerate(group_folds(rows, None if folds == "all" else int(folds)), 1):
            yield f"fold-{number}", replace(splits, rows=dict(zip(("train", "validation", "test"), parts, strict=True)))

    def _modality_subsets(self, settings: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each modality left out, and each one alone."""
        rows = self._splits(settings).rows["train"]
        present = ["text"] * any(row.text for row in rows) + sorted({name for row in rows for name in row.streams})
        modalities = settings.config.get("modalities") or present
        for size in sorted({len(modalities) - 1, 1} - {0, len(modalities)}, reverse=True):
            for subset in combinations(modalities, size):
                yield " + ".join(subset), {"modalities": list(subset)}


def _folder_name(changes: dict[str, Any]) -> str:
    """Named after the settings, so that a run that stands in several tables is trained once."""
    spelled = " ".join(f"{name}={value}" for name, value in sorted(changes.items()))
    return (
        f"{re.sub(r'[^0-9A-Za-z_.]+', '-', spelled).strip('-')[:80]}-{crc32(spelled.encode()):08x}"
        if changes
        else "full"
    )
