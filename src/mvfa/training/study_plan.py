"""What a study trains: its tables, and the variants that are their rows."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any
from zlib import crc32

from mvfa.models.registry import MODEL_TYPES
from mvfa.options import option, refuse_unknown
from mvfa.training.recipe_files import read_toml

logger = logging.getLogger(__name__)

PAPER_SEEDS = [0, 1111, 2222, 3333, 4444]
STUDIES = Path(__file__).with_name("studies")
_LONGEST_NAME = 80


@dataclass
class StudyOptions:
    """What a study varies."""

    seeds: list[int] | None = option(None, "By default the paper's five, or one seed with --folds.")
    ablations: list[str] | None = option(
        None, "Sets of variants: models, modalities, modules, views, tokens, alpha, fusions, head, context or layout."
    )
    variants: list[str] | None = option(
        None, 'Your own variants, each quoted: "fusion=mse" "views=max,mean dropout=0".'
    )
    folds: str | None = option(None, "Cross-validate by group or speaker: a number of folds, or all to leave one out.")
    plan: str | None = option(None, "Several tables at once: paper, or a TOML file like it.")
    overwrite: bool = option(False, "Let the tables replace files that mvfa did not write, or that were edited.")

    def __post_init__(self) -> None:
        if self.plan and (self.ablations or self.variants):
            raise ValueError("A plan names its own ablations and variants. Give --plan, or those flags.")
        if self.variants and not isinstance(self.variants, dict):
            raise ValueError("In Python, variants maps each name to its settings, as in {'MSE': {'fusion': 'mse'}}.")
        if self.folds is not None and self.folds != "all" and not str(self.folds).isdigit():
            raise ValueError(f"folds is a number or all, not {self.folds!r}.")
        self.seeds = list(self.seeds or (PAPER_SEEDS[:1] if self.folds else PAPER_SEEDS))
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"The seeds {self.seeds} name one twice, which would narrow the intervals.")

    def tables(self) -> list["Table"]:
        """Return the plan's tables, or the one that the flags describe."""
        if self.plan:
            return _available(read_plan(self.plan))
        variants: Any = self.variants or {}
        return [Table("Study", ablations=self.ablations or [], variants=variants)]


@dataclass(frozen=True)
class Table:
    """One table of a study, as a plan's `[[tables]]` gives it.

    Attributes:
        settings: Those of its first row, on which the other rows build.
        first_row: The name of that row. By default it is `full`, or among other models its own type.
        ablations: Names of built-in sets of further rows.
        variants: Further rows, each with the settings that it changes.
        published: By row and metric, the values to show beside ours.
        optional: Whether the study leaves it out if there is nothing at the path of its `data`.
    """

    title: str
    settings: dict[str, Any] = field(default_factory=dict)
    first_row: str | None = None
    ablations: list[str] = field(default_factory=list)
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    optional: bool = False

    def rows(
        self, model_type: str, modalities: Callable[[], Sequence[str]], task: Callable[[], str]
    ) -> dict[str, dict[str, Any]]:
        """Return, by each row's name, the settings that it lays over the table's.

        Args:
            model_type: That of the first row, which decides which ablations there are.
            modalities, task: Give those of the first row. They may read the data, so they are called only if needed.
        """
        known = read_toml("_ablations", STUDIES, "plan").get(model_type, {})
        computed = {
            "models": lambda: _other_models(model_type, task()),
            "modalities": lambda: _modality_subsets(modalities()),
        }
        first_row = self.first_row or (model_type if "models" in self.ablations else "full")
        rows: dict[str, dict[str, Any]] = {first_row: {}}
        for name in self.ablations:
            if name not in computed and name not in known:
                choices = ", ".join([*computed, *known])
                raise ValueError(f"{name!r} is not an ablation of a model of type {model_type}. Choose from {choices}.")
            rows |= known.get(name) or computed[name]()
        for name, changes in self.variants.items():
            if name in rows:
                raise ValueError(f"The table {self.title!r} already has a row {name!r}. Give yours another name.")
            rows[name] = changes
        return rows


def read_plan(name: str) -> list[Table]:
    """Return the tables of a built-in plan, or of a TOML file."""
    plan = read_toml(name, STUDIES, "plan")
    tables = plan.get("tables")
    if not isinstance(tables, list) or not tables:
        raise ValueError(f"The plan {name} has no [[tables]].")
    refuse_unknown(plan, ["tables"], f"the plan {name}")
    for table in tables:
        refuse_unknown(table, Table.__dataclass_fields__, f"a table of the plan {name}")
    return [Table(**{"title": f"Table {number}"} | table) for number, table in enumerate(tables, start=1)]


def _available(tables: list[Table]) -> list[Table]:
    """Leave out the optional tables whose data is not there, and say so."""
    kept = []
    for table in tables:
        if table.optional and not Path(data := table.settings.get("data", "")).exists():
            logger.warning("Left out %r, since its data is not at %s.", table.title, data)
        else:
            kept.append(table)
    if not kept:
        raise ValueError("The data of none of the plan's tables is there.")
    return kept


def folder_name(changes: Mapping[str, Any]) -> str:
    """Name a variant's folder after its settings, so that one which stands in several tables is trained once."""
    if not changes:
        return "full"
    spelled = " ".join(f"{name}={value}" for name, value in sorted(changes.items()))
    readable = re.sub(r"[^0-9A-Za-z_.]+", "-", spelled).strip("-")[:_LONGEST_NAME]
    return f"{readable}-{crc32(spelled.encode()):08x}"


def _other_models(model_type: str, task: str) -> dict[str, dict[str, Any]]:
    """Return a row for each other registered type of model that can learn the task."""
    able = [name for name, each in MODEL_TYPES.items() if task in (each.config.supported_tasks or [task])]
    return {name: {"model_type": name} for name in able if name != model_type}


def _modality_subsets(modalities: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return a row for each modality left out, and for each one alone."""
    if len(modalities) < 2:
        raise ValueError(f"The ablation of modalities needs two or more, and there is only {', '.join(modalities)}.")
    subsets = [*combinations(modalities, len(modalities) - 1), *combinations(modalities, 1)]
    return {" + ".join(subset): {"modalities": list(subset)} for subset in subsets}
