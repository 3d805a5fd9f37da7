"""Predictions and their metrics as a few lines for a person to read."""

from collections.abc import Iterable, Mapping

from mvfa.prediction.predictions import Predictions
from mvfa.statuses import count_notes

MAX_STATUSES = 10


def summarize(predictions: Predictions, title: str) -> str:
    """Return every metric under a title, then the count of each status and whatever looks wrong."""
    metrics = predictions.metrics()
    width = max(map(len, metrics), default=0)
    lines = [f"{title}:"]
    for name, value in metrics.items():
        lines.append(f"  {name:{width}}  {value if isinstance(value, int) else f'{value:.4f}'}")
    lines.append(describe_statuses(predictions))

    values = list(map(str, predictions.values[predictions.valid]))
    if len(values) > 1 and len(set(values)) == 1:
        lines.append(f"Warning: every row got the same prediction, {values[0]}.")
    else:
        lines += predictions.task.remarks(predictions.table(input_columns=False))
    if predictions.config.calibration is None:
        lines.append("Confidence is uncalibrated: the model was not calibrated on enough validation rows.")
    return "\n".join(lines)


def describe_statuses(predictions: Predictions) -> str:
    """Return one line that counts the rows by status, as in `Status: ok (58), no audio (2).`"""
    return _status_line(predictions.status_counts())


def describe_status_column(statuses: Iterable[str]) -> str:
    """Do the same for the `status` column of a table."""
    return _status_line(count_notes(status.split("; ") for status in statuses))


def _status_line(counts: Mapping[str, int]) -> str:
    listed = [f"{status} ({count:,})" for status, count in counts.items()]
    more = f", and {len(listed) - MAX_STATUSES} more" if len(listed) > MAX_STATUSES else ""
    return f"Status: {', '.join(listed[:MAX_STATUSES])}{more}."
