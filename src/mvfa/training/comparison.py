"""Tables that compare variants over seeds and folds, as Markdown, CSV and LaTeX."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from scipy import stats

from mvfa.data.writing import write_table
from mvfa.files import write_text

# The metrics that are shown, where a task has them. The first is the one that is compared.
_CLASSES = ("weighted_f1", "accuracy", "macro_f1", "ece")
_SCORES = ("mae", "corr", "r2", "acc2", "f1", "acc2_weak", "acc3", "acc5", "acc7", "acc2_non0", "f1_non0")
_PLAIN = ("mae", "corr", "ece")  # the others are shown in percent
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "α": r"$\alpha$",
}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
LEGEND = (
    "Test results as the mean ± the sample standard deviation over seeds, with folds pooled. The difference is from "
    "the first row, with a 95% t interval over runs paired by seed and fold. Published values are their authors'."
)


@dataclass(frozen=True)
class Comparison:
    """One table.

    Attributes:
        runs: The test metrics of each `variant`, `seed` and `fold`. The fold `all` holds all of a seed's test rows.
        summary: By variant: each metric's `_mean`, `_std` and any `_published` value, and the first metric's
            paired `difference` with its interval from `difference_low` to `difference_high`.
    """

    title: str
    metrics: list[str]
    runs: pd.DataFrame
    summary: pd.DataFrame

    def cells(self) -> list[list[str]]:
        """The header and the rows, as plain text."""
        first = self.metrics[0]
        lines = [["variant", *self.metrics, f"difference in {first}"]]
        for row in self.summary.to_dict("records"):
            cells = [row["variant"]]
            for name in self.metrics:
                std, published = row[f"{name}_std"], row.get(f"{name}_published")
                cells.append(_shown(name, row[f"{name}_mean"]) + (f" ± {_shown(name, std)}" if pd.notna(std) else ""))
                cells[-1] += f" (published {_shown(name, published)})" if pd.notna(published) else ""
            difference, low, high = (_shown(first, row[f"difference{end}"], "+") for end in ("", "_low", "_high"))
            lines.append([*cells, difference + (f" [{low}, {high}]" if low else "")])
        return lines

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in line] for line in self.cells())
        lines = (f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))
        return "\n".join([f"## {_markdown(self.title)}\n", *lines])

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in self.cells())
        start = [
            r"\begin{table}",
            rf"\caption{{{_latex(self.title)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.metrics) + 1)}}}",
        ]
        return "\n".join([*start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}"])


@dataclass(frozen=True)
class Comparisons:
    tables: list[Comparison]

    def markdown(self) -> str:
        return "\n\n".join([*(table.markdown() for table in self.tables), LEGEND]) + "\n"

    def save(self, folder: Path) -> None:
        write_text(self.markdown(), folder / "results.md")
        write_text("\n\n".join(table.latex() for table in self.tables) + "\n", folder / "results.tex")
        for name, part in (("results.csv", "summary"), ("runs.csv", "runs")):
            frames = {table.title: getattr(table, part) for table in self.tables}
            write_table(pd.concat(frames, names=["table"]).reset_index(level=0).reset_index(drop=True), folder / name)


def compare(
    title: str, results: Mapping[str, pd.DataFrame], published: Mapping[str, Mapping[str, float]]
) -> Comparison:
    """Summarise each variant's runs: rows of `seed`, `fold` and metrics."""
    runs = pd.concat(results, names=["variant"]).reset_index(level=0).reset_index(drop=True)
    metrics = [name for name in (*_CLASSES, *_SCORES) if name in runs]
    paired = runs[runs["fold"] != "all"] if (runs["fold"] != "all").any() else runs
    paired = paired.pivot(index=["seed", "fold"], columns="variant", values=metrics[0])
    summary = []
    for number, (variant, own) in enumerate(results.items()):
        row: dict[str, object] = {"variant": variant}
        whole = own[own["fold"] == "all"].reindex(columns=metrics)
        for name in metrics:
            row |= {f"{name}_mean": whole[name].mean(), f"{name}_std": whole[name].std()}
        row |= {f"{name}_published": value for name, value in published.get(variant, {}).items()}
        differences = paired[variant] - paired[next(iter(results))]
        mean = differences.mean() if number else float("nan")
        margin = stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
        summary.append(row | {"difference": mean, "difference_low": mean - margin, "difference_high": mean + margin})
    return Comparison(title, metrics, runs, pd.DataFrame(summary))


def _shown(metric: str, value: float | None, sign: str = "") -> str:
    if value is None or pd.isna(value):
        return ""
    return f"{value:{sign}.3f}" if metric in _PLAIN else f"{100 * value:{sign}.2f}"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*|<&!~$]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
