"""Predictions and their metrics as a few lines for a person to read."""

from mvfa.prediction.predictions import Predictions

MAX_STATUSES = 10


def summarize(predictions: Predictions, title: str) -> str:
    """Return every metric under a title, then the count of each status and whatever looks wrong."""
    metrics = predictions.metrics()
    width = max(map(len, metrics), default=0)
    lines = [f"{title}:"]
    for name, value in metrics.items():
        lines.append(f"  {name:{width}}  {value if isinstance(value, int) else f'{value:.4f}'}")
    lines.append(describe_statuses(predictions))

    values = predictions.values[predictions.valid].tolist()
    if len(values) > 1 and len(set(values)) == 1:
        lines.append(f"Warning: every row got the same prediction, {values[0]}.")
    else:
        lines += predictions.task.remarks(predictions.table(input_columns=False))
    if predictions.config.calibration is None:
        lines.append("Confidence is uncalibrated: the model was not calibrated on enough validation rows.")
    return "\n".join(lines)


def describe_statuses(predictions: Predictions) -> str:
    """Return one line that counts the rows by status, as in `Status: ok (58), no audio (2).`"""
    counts = [f"{status} ({count:,})" for status, count in predictions.status_counts().items()]
    more = f", and {len(counts) - MAX_STATUSES} more" if len(counts) > MAX_STATUSES else ""
    return f"Status: {', '.join(counts[:MAX_STATUSES])}{more}."
