"""The report's figures, each drawn from the stored contents."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mvfa.report.contents import shorten

Contents = dict[str, Any]
BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a8f98"
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "unweighted_accuracy": "Mean recall",
    "weighted_f1": "Weighted F1",
    "macro_f1": "Macro F1",
    "majority_accuracy": "Accuracy of the commonest class",
    "ece": "Calibration error",
    "aurc": "Area under risk-coverage",
    "mae": "Mean absolute error",
    "corr": "Correlation",
    "r2": "R²",
    "baseline_mae": "Error of the median",
    "interval_coverage": "Interval coverage",
    "interval_width": "Interval width",
}


def draw_figures(contents: Contents) -> dict[str, Figure]:
    """Every figure that the contents allow, by name."""
    drawings: dict[str, tuple[Callable[[Axes, Contents], None], Any]] = {
        "loss": (_loss, contents["curves"]["loss"] or contents["curves"]["eval_loss"]),
        "validation": (_validation, contents["curves"][f"eval_{contents['metric']}"]),
        "confusion": (_confusion, contents.get("confusion")),
        "classes": (_classes, contents.get("classes")),
        "scores": (_scores, contents.get("points")),
        "reliability": (_reliability, contents.get("reliability")),
        "risk_coverage": (_risk, contents.get("risk")),
        "modalities": (_modalities, contents.get("contributions")),
    }
    figures = {}
    for name, (draw, data) in drawings.items():
        if data:
            figures[name] = Figure(figsize=(5.2, 3.6), layout="constrained")
            axes = figures[name].subplots()
            axes.spines[["top", "right"]].set_visible(False)
            axes.locator_params(nbins=5)
            draw(axes, contents)
    return figures


def _line(axes: Axes, points: list[list[float]], color: str, label: str) -> None:
    if points:
        axes.plot(*np.transpose(points), color=color, label=label, marker="o" if len(points) < 30 else "", markersize=4)


def _names(axis: Any, names: list[str], **style: Any) -> None:
    axis.set_ticks(range(len(names)), [shorten(name, 20) for name in names], parse_math=False, **style)


def _loss(axes: Axes, contents: Contents) -> None:
    _line(axes, contents["curves"]["loss"], BLUE, "Training")
    _line(axes, contents["curves"]["eval_loss"], ORANGE, "Validation")
    axes.set(xlabel="Epoch", ylabel="Loss")
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)


def _validation(axes: Axes, contents: Contents) -> None:
    _line(axes, contents["curves"][f"eval_{contents['metric']}"], ORANGE, "Validation")
    axes.set(xlabel="Epoch", ylabel=METRIC_NAMES[contents["metric"]])


def _shown_classes(axes: Axes, contents: Contents) -> list[dict[str, Any]]:
    classes = [contents["classes"][code] for code in contents["confusion"]["classes"]]
    axes.get_figure(root=True).set_size_inches(5.2, max(3.6, 2 + 0.2 * len(classes)))  # type: ignore[union-attr]
    _names(axes.yaxis, [each["label"] for each in classes])
    return classes


def _confusion(axes: Axes, contents: Contents) -> None:
    names = [each["label"] for each in _shown_classes(axes, contents)]
    counts = np.array(contents["confusion"]["counts"])
    names += ["(other or none)"] * bool(counts[:, -1].any())
    shares = counts[:, : len(names)] / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for row, column in np.argwhere(shares >= (0.05 if len(names) > 10 else 0.005)):
        share = shares[row, column]
        style = {"color": "white" if share > 0.55 else "black", "fontsize": 6 if len(names) > 10 else 10}
        axes.text(column, row, f"{100 * share:.0f}", style, ha="center", va="center", in_layout=False)
    _names(axes.xaxis, names, rotation=45 if len(names) <= 10 else 90, ha="right", va="center", rotation_mode="anchor")
    axes.spines[:].set_visible(False)
    axes.set(xlabel="Predicted (% of the true class)", ylabel="True")


def _bars(axes: Axes, values: list[float], colors: list[str], label: str) -> None:
    axes.bar_label(axes.barh(range(len(values)), values, 0.65, color=colors), fmt="%.3f", padding=3)
    axes.set(xlabel=label, xlim=(0, 1.15 * (max(values) or 1)), ylim=(len(values) - 0.4, -0.6))


def _classes(axes: Axes, contents: Contents) -> None:
    _bars(axes, [each["f1"] or 0 for each in _shown_classes(axes, contents)], [BLUE], "F1")


def _modalities(axes: Axes, contents: Contents) -> None:
    names, values = zip(*contents["contributions"].items(), strict=True)
    colors = [{"all": BLUE, "only": ORANGE}.get(name.split()[0], GREY) for name in names]
    _bars(axes, list(values), colors, METRIC_NAMES[contents["metric"]])
    _names(axes.yaxis, list(names))


def _diagonal(axes: Axes, contents: Contents) -> None:
    ends = contents.get("score_range", (0, 1))
    axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1)


def _scores(axes: Axes, contents: Contents) -> None:
    _diagonal(axes, contents)
    axes.plot(*np.transpose(contents["points"]), "o", color=BLUE, alpha=0.35, markersize=5, markeredgewidth=0)
    axes.set(xlabel="True score", ylabel="Predicted score")


def _reliability(axes: Axes, contents: Contents) -> None:
    _diagonal(axes, contents)
    said, found, rows = np.transpose(contents["reliability"])
    axes.plot(said, found, color=BLUE, linewidth=1)
    axes.scatter(said, found, s=8 + 90 * rows / rows.max(), color=BLUE)
    if contents["task"] == "classes":
        axes.set(xlabel="Confidence", ylabel="Accuracy")
    else:
        axes.set(xlabel="Mean predicted score", ylabel="Mean true score")


def _risk(axes: Axes, contents: Contents) -> None:
    axes.axhline(contents["risk"][-1][1], color=GREY, linestyle="--", linewidth=1)
    _line(axes, contents["risk"], BLUE, "Risk")
    risk = "Error rate" if contents["task"] == "classes" else METRIC_NAMES["mae"]
    top = 1.1 * max(value for _, value in contents["risk"]) or 1
    axes.set(xlabel="Rows accepted, most trusted first", ylabel=risk, xlim=(0, 1), ylim=(-0.02 * top, top))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
