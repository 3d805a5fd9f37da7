"""The parts from which a task builds its share of the report. They draw on matplotlib axes that the report supplies."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a8f98"
FIGURE_SIZE = (5.2, 3.6)
MAX_POINTS = 1000
MAX_MISTAKES = 20
MAX_CHARACTERS = 300
Points = Sequence[Sequence[float]]


class Chart(NamedTuple):
    """A figure of the report. `draw` takes a matplotlib `Axes`."""

    title: str
    caption: str
    draw: Callable[[Any], None]


class Listing(NamedTuple):
    """A table of the report.

    Attributes:
        text_column: The column that may hold long texts.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    text_column: int = 0


def shorten(text: str, length: int) -> str:
    """Return one printable line. Unlike `textwrap.shorten`, this also cuts text that has no spaces."""
    line = "".join(each if each.isprintable() else " " for each in text[:length])
    return f"{line}…" if len(text) > length else line


def quoted(row: Mapping[Any, Any]) -> list[str]:
    """Return the id and the text of a row, short enough to list."""
    return [shorten(row["id"], MAX_CHARACTERS), shorten(row["text"], MAX_CHARACTERS)]


def at_each_percent(coverage: np.ndarray, risk: np.ndarray) -> list[list[float]]:
    """Reduce a risk-coverage curve to a hundred points."""
    percents = np.arange(1, 101) / 100
    return np.column_stack([percents, np.interp(percents, coverage, risk)]).tolist()


def mistakes_listing(rows: Sequence[Sequence[str]], last_column: str, explanation: str = "") -> Listing:
    """List rows as their id, text, label, prediction and one more value."""
    note = f"{explanation}Check these rows' labels first." if rows else "No prediction was wrong."
    return Listing("Most confident mistakes", ["Id", "Text", "True", "Predicted", last_column], rows, note, 1)


def reliability_chart(bins: Points, ends: Sequence[float], xlabel: str, ylabel: str) -> Chart:
    """Chart what was found against what was predicted. Each bin is those two values and its number of rows."""

    def draw(axes: Any) -> None:
        predicted, found, rows = np.transpose(bins)
        _draw_diagonal(axes, ends)
        axes.plot(predicted, found, color=BLUE, linewidth=1)
        axes.scatter(predicted, found, s=8 + 90 * rows / rows.max(), color=BLUE)
        axes.set(xlabel=xlabel, ylabel=ylabel)

    caption = "A calibrated model follows the dashed line. Each dot is a group of rows, and larger dots hold more."
    return Chart("Reliability", caption, draw)


def risk_chart(curve: Points, ylabel: str) -> Chart:
    """Chart a curve from `at_each_percent`."""
    caption = (
        "The error that remains if the rows with the highest review score go to a person. "
        "The dashed line is a random choice."
    )
    return Chart("Risk and coverage", caption, partial(_draw_risk, curve=curve, ylabel=ylabel))


def draw_line(axes: Any, points: Points, color: str, label: str) -> None:
    if points:
        marker = "o" if len(points) < 30 else ""
        axes.plot(*np.transpose(points), color=color, label=label, marker=marker, markersize=4)


def draw_points(axes: Any, points: Points, ends: Sequence[float], xlabel: str, ylabel: str) -> None:
    _draw_diagonal(axes, ends)
    axes.plot(*np.transpose(points), "o", color=BLUE, alpha=0.35, markersize=5, markeredgewidth=0)
    axes.set(xlabel=xlabel, ylabel=ylabel)


def draw_bars(
    axes: Any, names: Sequence[str], values: Sequence[float], label: str, colors: Sequence[str] = (BLUE,)
) -> None:
    name_rows(axes, names)
    axes.bar_label(axes.barh(range(len(values)), values, 0.65, color=colors), fmt="%.3f", padding=3)
    axes.set(xlabel=label, xlim=(0, 1.15 * (max(values) or 1)), ylim=(len(values) - 0.4, -0.6))


def draw_confusion(axes: Any, names: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
    """Draw counts of (true, predicted) as shares of each row. They have one more column, for all other predictions."""
    name_rows(axes, names)
    matrix = np.array(counts)
    columns = [*names, "(other or none)"] if matrix[:, -1].any() else names
    shares = matrix[:, : len(columns)] / matrix.sum(1, keepdims=True).clip(min=1)
    is_crowded = len(columns) > 10
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for row, column in np.argwhere(shares >= (0.05 if is_crowded else 0.005)):
        share = shares[row, column]
        style = {"color": "white" if share > 0.55 else "black", "fontsize": 6 if is_crowded else 10}
        axes.text(column, row, f"{100 * share:.0f}", style, ha="center", va="center", in_layout=False)
    _name_ticks(axes.xaxis, columns, rotation=90 if is_crowded else 45, ha="right", va="center", rotation_mode="anchor")
    axes.spines[:].set_visible(False)
    axes.set(xlabel="Predicted (% of the true class)", ylabel="True")


def draw_distribution(
    axes: Any, cells: Points, ranges: Points, names: Sequence[str], mark: Sequence[float] = ()
) -> None:
    """Draw probabilities over a grid of two scores, the first from left to right, and a cross at `mark`."""
    shares = np.array(cells)
    across, up = (np.linspace(low, high, steps) for (low, high), steps in zip(ranges, shares.shape, strict=True))
    axes.pcolormesh(across, up, shares.T, cmap="Blues", vmin=0)
    for column, row in np.argwhere(shares >= 0.005):
        share = shares[column, row]
        style = {"color": "white" if share > 0.55 * shares.max() else "black", "fontsize": 8}
        axes.text(across[column], up[row], f"{100 * share:.0f}", style, ha="center", va="center", in_layout=False)
    if mark:
        axes.plot(*mark, "x", color=ORANGE, markersize=11, markeredgewidth=2.5)
    axes.set(xlabel=names[0].capitalize(), ylabel=names[1].capitalize())


def name_rows(axes: Any, names: Sequence[str]) -> None:
    """Put one name at each whole number of the vertical axis, and make the figure tall enough for them."""
    width, height = FIGURE_SIZE
    axes.get_figure(root=True).set_size_inches(width, max(height, 2 + 0.2 * len(names)))
    _name_ticks(axes.yaxis, names)


def _draw_risk(axes: Any, curve: Points, ylabel: str) -> None:
    axes.axhline(curve[-1][1], color=GREY, linestyle="--", linewidth=1)
    draw_line(axes, curve, BLUE, "Risk")
    top = 1.1 * max(risk for _, risk in curve) or 1
    axes.set(xlabel="Rows accepted, most trusted first", ylabel=ylabel, xlim=(0, 1), ylim=(-0.02 * top, top))
    axes.xaxis.set_major_formatter("{x:.0%}")


def _draw_diagonal(axes: Any, ends: Sequence[float]) -> None:
    axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1)


def _name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    axis.set_ticks(range(len(names)), [shorten(name, 20) for name in names], parse_math=False, **style)
