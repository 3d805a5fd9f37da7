"""A study's tables as Markdown, LaTeX and CSV."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mvfa.data.writing import write_table
from mvfa.outputs import Outputs

TABLE_FILES = ("results.md", "results.tex", "results.csv", "runs.csv", "costs.csv")
REPORT_NAME = "report.html"
# These of a run's results say what it cost. Each has its heading and its format.
COSTS = {"trainable_parameters": ("trained parameters", ",.0f"), "train_runtime": ("training seconds", ",.1f")}
# These rates are shown in percent, as the papers show them. Any other metric is shown as it is.
_RATE = re.compile(r"acc|f1|r2$|precision|recall|match")
# pandas' own escaping leaves out half of these, and captions altogether.
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "α": r"$\alpha$",
    }
)
# Markdown acts on these characters, on the end of a link's text, and on an underscore at the edge of a word.
_MARKDOWN = re.compile(r"[\\`*|<&!~$]|\](?=[(\[])|(?<!\w)_|_(?!\w)")


@dataclass(frozen=True)
class Comparison:
    """One table of a study.

    Attributes:
        metrics: The metrics that are shown. The first is the one that is compared.
        runs: The test metrics of each `variant`, `seed` and `fold`. The fold `all` holds all of a seed's test rows.
        summary: By variant: each metric's `_mean`, `_std` and any `_published` value, the first metric's paired
            `difference` with its interval from `difference_low` to `difference_high`, the number of
            `uncalibrated_runs`, and the `protocol`.
        costs: By `variant`, the mean of each of `COSTS`. They stand apart because times differ from run to run.
        notes: Sentences on what the figures rest on.
    """

    title: str
    metrics: list[str]
    runs: pd.DataFrame
    summary: pd.DataFrame
    costs: pd.DataFrame
    notes: list[str]

    def cells(self) -> pd.DataFrame:
        """Return the table as it is shown, in plain text."""
        rows = self.summary.to_dict("records")
        columns = {"variant": [row["variant"] for row in rows]}
        columns |= {name: [_figure(name, row) for row in rows] for name in self.metrics}
        if len(rows) > 1:
            columns[f"difference in {self.metrics[0]}"] = [_difference(self.metrics[0], row) for row in rows]
        for name, (heading, spec) in COSTS.items():
            if name in self.costs:
                columns[heading] = ["" if pd.isna(value) else format(value, spec) for value in self.costs[name]]
        return pd.DataFrame(columns)

    def markdown(self) -> str:
        """Return the title, the table and its notes."""
        table = self.cells().map(_markdown).rename(columns=_markdown).to_markdown(index=False, disable_numparse=True)
        return f"## {_markdown(self.title)}\n\n{table}\n\n{_markdown(self.footnote())}\n"

    def latex(self) -> str:
        """Return a `table` environment that needs no package, with the notes in its caption."""
        cells = self.cells().map(_latex).rename(columns=_latex)
        rules = [{"selector": name, "props": ":hline;"} for name in ("toprule", "midrule", "bottomrule")]
        styled = cells.style.hide(axis="index").set_table_styles(rules)
        alignment = "l" + "r" * (len(cells.columns) - 1)
        return styled.to_latex(column_format=alignment, caption=_latex(f"{self.title}. {self.footnote()}"))

    def footnote(self) -> str:
        """Return the notes as one paragraph."""
        has_published = any(name.endswith("_published") for name in self.summary)
        return " ".join([*self.notes, "Published values are their authors'."] if has_published else self.notes)


@dataclass(frozen=True)
class Comparisons:
    """All the tables of a study."""

    tables: list[Comparison]

    def markdown(self) -> str:
        """Return the content of `results.md`."""
        return "\n".join(table.markdown() for table in self.tables)

    def save(self, folder: Path, outputs: Outputs | None = None) -> None:
        """Write the `TABLE_FILES` into a folder, under the guard of `outputs`."""
        outputs = outputs or Outputs()
        texts = {"results.md": self.markdown(), "results.tex": "\n".join(table.latex() for table in self.tables)}
        for name, text in texts.items():
            with outputs.writing(folder / name) as scratch:
                scratch.write_text(text, encoding="utf-8")
        frames = {
            "results.csv": [table.summary for table in self.tables],
            "runs.csv": [table.runs for table in self.tables],
            "costs.csv": [table.costs for table in self.tables],
        }
        for name, parts in frames.items():
            joined = pd.concat(parts, keys=[table.title for table in self.tables], names=["table"])
            with outputs.writing(folder / name) as scratch:
                write_table(joined.reset_index(level=0).reset_index(drop=True), scratch)


def _figure(metric: str, row: Mapping[Any, Any]) -> str:
    mean, std, published = (shown(metric, row.get(f"{metric}_{part}")) for part in ("mean", "std", "published"))
    spread = f" ± {std}" if std else ""
    return f"{mean}{spread} (published {published})" if published else f"{mean}{spread}"


def _difference(metric: str, row: Mapping[Any, Any]) -> str:
    difference, low, high = (shown(metric, row[f"difference{end}"], sign="+") for end in ("", "_low", "_high"))
    return f"{difference} [{low}, {high}]" if low else difference


def shown(metric: str, value: float | None, sign: str = "") -> str:
    """Return a metric's value as the tables show it, or an empty text if there is none."""
    if value is None or pd.isna(value):
        return ""
    # A dot is followed by the user's name for one of several scores.
    is_rate = _RATE.search(metric.partition(".")[0])
    return f"{100 * value:{sign}.2f}" if is_rate else f"{value:{sign}.3f}"


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
