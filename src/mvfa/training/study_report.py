"""A study's report: for each table, its figures by fold and by person, and each variant's pooled predictions."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader
from matplotlib.axes import Axes

from mvfa.evaluation.charts import BLUE, ORANGE, Chart, Listing, name_rows, shorten
from mvfa.evaluation.metrics import is_better_lower
from mvfa.report.figures import draw_figure, metric_title
from mvfa.report.rendering import to_svg
from mvfa.tasks.tables import has_prediction, predictions_and_labels
from mvfa.training.comparison import Outcome
from mvfa.training.study_tables import Comparison, shown

MAX_PEOPLE = 40
MAX_NAME_CHARACTERS = 60


def render_report(comparisons: Sequence[Comparison], outcomes: Sequence[Mapping[str, Outcome]]) -> str:
    """Return one self-contained HTML page for a study's tables and, for each table, its variants' outcomes.

    The page names groups or speakers, and quotes no row.
    """
    sections = []
    for comparison, own in zip(comparisons, outcomes, strict=True):
        cells, (metric, *further) = comparison.cells(), comparison.metrics
        # The table is wider than the page, so the further metrics go behind the difference and the costs.
        cells = cells.drop(columns=further).join(cells[further])
        charts = [_spread_chart(comparison), *filter(None, (_pooled_chart(name, each) for name, each in own.items()))]
        sections.append(
            {
                "table": Listing(comparison.title, list(cells), cells.to_numpy().tolist(), comparison.footnote()),
                "charts": [(chart, to_svg(draw_figure(chart))) for chart in charts],
                "listings": list(filter(None, [_by_fold(comparison), _by_person(own, metric)])),
            }
        )
    loader = ChoiceLoader([PackageLoader("mvfa.training", "."), PackageLoader("mvfa.report", ".")])
    return Environment(loader=loader, autoescape=True).get_template("study_report.html.jinja").render(sections=sections)


def _spread_chart(comparison: Comparison) -> Chart:
    metric, runs = comparison.metrics[0], comparison.runs
    has_folds = (runs["fold"] != "all").any()
    single_runs = runs[runs["fold"] != "all"] if has_folds else runs
    variants = pd.Index(comparison.summary["variant"])

    def draw(axes: Axes) -> None:
        name_rows(axes, list(variants))
        axes.plot(single_runs[metric], variants.get_indexer(single_runs["variant"]), "o", color=BLUE, alpha=0.5)
        axes.plot(comparison.summary[f"{metric}_mean"], range(len(variants)), "|", color=ORANGE, markersize=18, mew=2.5)
        axes.xaxis.set_major_formatter(lambda value, _: shown(metric, value))
        axes.set(xlabel=metric_title(metric), ylim=(len(variants) - 0.4, -0.6))

    unit, better = "one fold of one seed" if has_folds else "one seed", "Lower" if is_better_lower(metric) else "Higher"
    return Chart("Every run", f"Each dot is {unit}, and the bar is the table's figure. {better} is better.", draw)


def _pooled_chart(variant: str, outcome: Outcome) -> Chart | None:
    """Return the first figure of the task's own report, such as the confusion matrix, over all folds and seeds."""
    table = pd.concat(map(outcome.pooled, outcome.tables), ignore_index=True).assign(text="")
    invalid = int((~has_prediction(table)).sum())
    if invalid == len(table):
        return None
    contents = {"rows": len(table), "invalid_rows": invalid} | outcome.task.report_contents(table)
    chart = next((part for part in outcome.task.report_parts(contents).values() if isinstance(part, Chart)), None)
    if chart is None:
        return None
    pooling = f"It pools {len(table):,} test predictions from every fold and seed."
    return chart._replace(title=f"{chart.title}: {variant}", caption=f"{chart.caption} {pooling}")


def _by_fold(comparison: Comparison) -> Listing | None:
    metric, runs = comparison.metrics[0], comparison.runs
    folds = runs[runs["fold"] != "all"]
    if folds.empty:
        return None
    means = folds.pivot_table(metric, "fold", "variant", sort=False, dropna=False)
    rows = [[fold, *map(partial(shown, metric), values)] for fold, values in means.iterrows()]
    return Listing(f"{metric_title(metric)} by fold", ["Fold", *means], rows, "The mean over the seeds.")


def _by_person(outcomes: Mapping[str, Outcome], metric: str) -> Listing | None:
    """List the main metric for each group, or else each speaker, of the variants that share the first one's rows."""
    first = next(iter(outcomes.values()))
    unit = "group" if any(row.group for row in first.rows) else "speaker"
    names = np.array([getattr(row, unit) for row in first.rows], dtype=object)
    counts = pd.Series(names[names != ""]).value_counts()
    if len(counts) < 2:
        return None
    paired = {variant: outcome for variant, outcome in outcomes.items() if outcome.can_be_paired_with(first)}
    pooled = [[predictions_and_labels(outcome.pooled(seed)) for seed in outcome.tables] for outcome in paired.values()]
    rows = []
    for name, count in counts.head(MAX_PEOPLE).sort_index().items():
        scores = [
            float(np.mean([outcome.task.main_score(table[names == name]) for table in seeds]))
            for outcome, seeds in zip(paired.values(), pooled, strict=True)
        ]
        rows.append([shorten(str(name), MAX_NAME_CHARACTERS), f"{count:,}", *map(partial(shown, metric), scores)])
    subset = f" These are the {MAX_PEOPLE} of {len(counts):,} with the most rows." if len(counts) > MAX_PEOPLE else ""
    title = f"{metric_title(metric)} by {unit}"
    return Listing(title, [unit.capitalize(), "Rows", *paired], rows, f"The mean over the seeds.{subset}")
