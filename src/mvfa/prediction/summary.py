"""Metrics as a few lines for a person to read."""

from mvfa.evaluation.metrics import never_predicted
from mvfa.prediction.predictions import Predictions


def summarize(predictions: Predictions, title: str) -> str:
    """Every metric, with the trivial baseline and the count of invalid rows among them, and what looks wrong."""
    metrics, config = predictions.metrics(), predictions.config
    width = max(map(len, metrics), default=0)
    lines = [f"{title}:"]
    lines += [
        f"  {name:{width}}  {value:{'d' if isinstance(value, int) else '.4f'}}" for name, value in metrics.items()
    ]
    values = predictions.values[predictions.valid].tolist()
    if len(values) > 1 and len(set(values)) == 1:
        lines.append(f"Warning: every row got the same prediction, {values[0]}.")
    elif config.labels and (never := never_predicted(predictions=values, labels=config.labels)):
        lines.append(f"Never predicted: {', '.join(never)}.")
    if config.calibration is None:
        lines.append("Confidence is uncalibrated: the model was not calibrated on enough validation rows.")
    return "\n".join(lines)
