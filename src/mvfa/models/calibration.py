"""The correction that makes a model's confidence match its accuracy."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Calibration:
    """Fitted on validation rows and stored in the config.

    Attributes:
        temperature: Divides the log-probabilities of the classes.
        missing_factors: By modality, what multiplies the temperature of a row that lacks it.
        conflict_weight: The share of conflict in `review_score`; the rest is normalised entropy.
        review_threshold: The `review_score` above which the least trusted fifth of the validation rows lay.
        interval: A score's interval reaches this many of its `spread` to either side.
        coverage: The share of validation scores that their intervals covered.
    """

    temperature: float = 1.0
    conflict_weight: float = 0.0
    review_threshold: float | None = None
    interval: float | None = None
    coverage: float | None = None
    missing_factors: dict[str, float] = field(default_factory=dict)
