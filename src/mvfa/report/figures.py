"""The report's figures and tables: those of every run, around those of its task."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mvfa.evaluation.charts import BLUE, FIGURE_SIZE, GREY, ORANGE, Chart, Listing, draw_bars, draw_line
from mvfa.evaluation.metrics import is_better_lower
from mvfa.tasks import find_task

Contents = dict[str, Any]
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "unweighted_accuracy": "Mean recall",
    "weighted_f1": "Weighted F1",
    "macro_f1": "Macro F1",
    "micro_f1": "Micro F1",
    "macro_precision": "Mean precision",
    "macro_recall": "Mean recall",
    "exact_match": "Rows with all labels right",
    "mean_average_precision": "Mean average precision",
    "rater_accuracy": "Agreement with a rater",
    "majority_accuracy": "Accuracy of the commonest class",
    "ece": "Calibration error",
    "nll": "Log loss",
    "brier": "Brier score",
    "aurc": "Area under risk-coverage",
    "mae": "Mean absolute error",
    "corr": "Correlation",
    "ccc": "Concordance correlation",
    "r2": "R²",
    "acc2": "Accuracy of the sign",
    "f1": "F1 of the sign",
    "acc2_weak": "Accuracy of the sign, on weak scores",
    "acc2_has0": "Accuracy of the sign, with zero as positive",
    "f1_has0": "F1 of the sign, with zero as positive",
    "acc2_non0": "Accuracy of the sign, without zeros",
    "f1_non0": "F1 of the sign, without zeros",
    "acc3": "Accuracy in 3 steps",
    "acc5": "Accuracy in 5 steps",
    "acc7": "Accuracy in 7 steps",
    "baseline_mae": "Error of the median",
    "interval_coverage": "Interval coverage",
    "interval_width": "Interval width",
}


def report_parts(contents: Contents) -> tuple[dict[str, Chart], dict[str, Listing]]:
    """Return every figure and every table that the contents allow, by name and in the order of the page."""
    parts: dict[str, Chart | Listing] = dict(_learning_curves(contents))
    if "metrics" in contents:
        parts |= find_task(contents["task"]).report_parts(contents)
    if "contributions" in contents:
        parts["modalities"] = _contributions(contents)
    charts = {name: part for name, part in parts.items() if isinstance(part, Chart)}
    return charts, {name: part for name, part in parts.items() if isinstance(part, Listing)}


def draw_figure(chart: Chart) -> Figure:
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    chart.draw(axes)
    return figure


def metric_title(metric: str) -> str:
    """Return a metric's plain name. One of several scores has its own after a dot, as in `mae.valence`."""
    name, dot, score = metric.partition(".")
    return f"{METRIC_NAMES[name]}, {score}" if dot and name in METRIC_NAMES else METRIC_NAMES.get(metric, metric)


def _learning_curves(contents: Contents) -> dict[str, Chart]:
    curves, metric, kept_epoch = contents["curves"], contents["metric"], contents.get("kept_epoch")
    kept = "" if kept_epoch is None else " The dashed line marks the epoch that was kept."

    def finish(axes: Axes, label: str) -> None:
        if kept_epoch is not None:
            axes.axvline(kept_epoch, color=GREY, linestyle="--", linewidth=1)
        axes.set(xlabel="Epoch", ylabel=label)

    def draw_losses(axes: Axes) -> None:
        draw_line(axes, curves["loss"], BLUE, "Training")
        draw_line(axes, curves["eval_loss"], ORANGE, "Validation")
        axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
        finish(axes, "Loss")

    def draw_metric(axes: Axes) -> None:
        draw_line(axes, curves[f"eval_{metric}"], ORANGE, "Validation")
        finish(axes, metric_title(metric))

    charts = {}
    if curves["loss"] or curves["eval_loss"]:
        caption = "A validation loss that rises while the training loss falls is a sign of overfitting."
        charts["loss"] = Chart("Loss", caption + kept, draw_losses)
    if curves[f"eval_{metric}"]:
        caption = "Measured on the validation rows at each evaluation."
        charts["validation"] = Chart("Validation during training", caption + kept, draw_metric)
    return charts


def _contributions(contents: Contents) -> Chart:
    metric = contents["metric"]
    names, values = list(contents["contributions"]), list(contents["contributions"].values())
    colors = [{"all": BLUE, "only": ORANGE}.get(name.split()[0], GREY) for name in names]
    better = "Lower" if is_better_lower(metric) else "Higher"
    return Chart(
        "What each modality contributes",
        f"The same model on rows that it was not trained on, with modalities hidden. {better} is better.",
        partial(draw_bars, names=names, values=values, label=metric_title(metric), colors=colors),
    )
