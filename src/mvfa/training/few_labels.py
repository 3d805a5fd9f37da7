"""What a run does about few labels: whether it cross-validates, and whether it fits a probe."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import AutoConfig

from mvfa.data.splits import CROSS_VALIDATION_ROWS, MIN_FOLDS
from mvfa.models.mvfa.configuration_mvfa import MVFAConfig
from mvfa.run_files.split_record import SplitRecord
from mvfa.training.settings import Settings, is_incidental
from mvfa.utterance import Utterance

# A probe's cost grows with the cube of the rows, so it takes no more than this.
PROBE_ROWS = 2000
# It sees only a stream's mean frame, so with this many rows of sequences the adapter learns more.
PROBE_ROWS_WITH_FRAMES = 600
# Each fold of gradient descent costs a whole training, so that gets fewer.
PROBE_FOLDS, TRAINING_FOLDS = 5, 3

# These settings of the config leave a trained model as it is. Any other asks for training.
_LEAVE_THE_MODEL = (
    *("task", "labels", "score_range", "benchmark_metrics", "class_balance", "modalities", "center_by"),
    *("lowercase", "use_context", "use_speakers", "context_tokens", "max_text_tokens", "max_frames"),
)
_NEED_VALIDATION = (
    *("eval_strategy", "eval_steps", "eval_delay", "eval_on_start", "early_stopping_patience"),
    *("load_best_model_at_end", "metric_for_best_model", "greater_is_better"),
)


@dataclass(frozen=True)
class Plan:
    """How a run uses its rows.

    Attributes:
        carves: Whether validation and test rows are set aside where the data names none.
        fits_probe: Whether a linear probe is fitted to the frozen model, in place of gradient descent.
        folds: Into how many folds the training rows are divided at most, or 0 for none. A probe always has folds.
    """

    carves: bool
    fits_probe: bool
    folds: int

    def describe(self) -> str | None:
        """Say what is done differently for few labels, and how to turn that off."""
        if self.fits_probe:
            return "Fitting a linear probe to the frozen model. --no_probe trains the adapter instead."
        if self.folds:
            return "Cross-validating, and then training on all rows. --no_cross_validate sets rows aside instead."
        return None


def choose_plan(settings: Settings, rows: Sequence[Utterance], is_study: bool) -> Plan:
    """Choose the plan for these rows, as they were read.

    Raises:
        ValueError: If a probe or cross-validation was asked for, and is not possible.
    """
    labelled = [row for row in rows if row.label is not None and row.split in ("", "train")]
    count = len(labelled)

    def choose(name: str, default: bool, obstacle: str | None) -> bool:
        given = getattr(settings.run, name)
        if not (default if given is None else given):
            return False
        obstacle = obstacle or _obstacle_to_folds(settings, labelled)
        if obstacle and given:
            raise ValueError(f"--{name} {obstacle}.")
        return obstacle is None

    suits_probe = count < PROBE_ROWS_WITH_FRAMES or (count <= PROBE_ROWS and not any(map(_has_frames, labelled)))
    probe = choose("probe", suits_probe, _obstacle_to_probe(settings, count))
    is_few = probe or count < CROSS_VALIDATION_ROWS
    cross_validates = choose("cross_validate", is_few, _obstacle_to_cross_validation(settings, rows, is_study))
    folds = PROBE_FOLDS if probe else TRAINING_FOLDS if cross_validates else 0
    return Plan(carves=not cross_validates, fits_probe=probe, folds=folds)


def already_learned(settings: Settings, rows: Sequence[Utterance]) -> list[bool]:
    """Return for each row whether the model to fine-tune has learned it, as far as its folder tells."""
    record = SplitRecord.read(settings.run.model) if settings.run.model else None
    return record.seen(rows) if record else [False] * len(rows)


def _has_frames(row: Utterance) -> bool:
    return bool(row.media) or any(len(frames) > 1 for frames in row.streams.values())


def _obstacle_to_folds(settings: Settings, labelled: Sequence[Utterance]) -> str | None:
    if already_learned(settings, labelled).count(False) < MIN_FOLDS:
        return f"needs {MIN_FOLDS} or more labelled training rows that the model has not learned yet"
    return None


def _obstacle_to_probe(settings: Settings, rows: int) -> str | None:
    if not settings.run.model:
        return "needs a trained --model to start from, such as starter"
    source = AutoConfig.from_pretrained(settings.run.model, trust_remote_code=False)
    if not (isinstance(source, MVFAConfig) and source.enters_late and source.uses_text and source.fusion == "mvfa"):
        return "needs an MVFA model that reads text, with late entry and MVFA's own fusion"
    if rows > PROBE_ROWS:
        return f"takes at most {PROBE_ROWS:,} labelled training rows. With {rows:,}, train the adapter"
    of_training = [name for name in settings.config if name not in _LEAVE_THE_MODEL]
    of_training += [name for name in settings.arguments if _steers_training(name)]
    of_training += [name for name in ("backbone", "backbone_revision") if getattr(settings.run, name)]
    return f"leaves the model as it is, so it cannot go with --{of_training[0]}" if of_training else None


def _steers_training(argument: str) -> bool:
    return argument == "resume_from_checkpoint" or not (is_incidental(argument) or argument in ("seed", "calibrate"))


def _obstacle_to_cross_validation(settings: Settings, rows: Sequence[Utterance], is_study: bool) -> str | None:
    if is_study:
        return "is for a single run. A study takes --folds"
    if any(row.split == "validation" for row in rows):
        return "is for data without validation rows, and this has some"
    given = [name for name in _NEED_VALIDATION if name in settings.arguments]
    return f"sets no validation rows aside, so it cannot go with --{given[0]}" if given else None
