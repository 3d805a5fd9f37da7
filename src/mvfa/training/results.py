"""What a trained model scores, as files in its folder and as lines for a person to read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mvfa.data.agreement import agreement
from mvfa.data.writing import write_table
from mvfa.files import write_json
from mvfa.models.processing import Example
from mvfa.prediction.baseline import cross_validated_baseline, linear_baseline
from mvfa.prediction.intervals import CONFIDENCE, main_score_interval
from mvfa.prediction.predictions import Predictions
from mvfa.prediction.robustness import score_conditions
from mvfa.prediction.summary import summarize
from mvfa.run_files.folder import CROSS_VALIDATED_NAME, PREDICTIONS_NAME, RESULTS_NAME
from mvfa.run_files.selection import score_unseen
from mvfa.statuses import count_notes
from mvfa.training.cross_validation import CrossValidatingTrainer
from mvfa.training.probe_trainer import ProbeTrainer
from mvfa.training.resolution import ResolvedRun
from mvfa.training.trainer import MVFATrainer

# By the prefix of their metrics, the rows that a run is judged on. The first that a run has gives its headline.
_JUDGED_ROWS = {"test": "On the test rows", "cv": "In cross-validation", "eval": "On the validation rows"}
_BASELINES = {"before": "the model before fine-tuning", "linear": "a linear model on the same features"}
_RESAMPLES = 300


@dataclass
class Results:
    """The outcome of a run.

    Attributes:
        metrics: The content of `all_results.json`.
        protocol: Sentences on what the metrics rest on.
        test: The predictions for the test rows, if there are any.
        cross_validated: With few labels, those for the training rows, each from a model that has not seen it.
        contributions: Their metrics with each modality hidden, for the report.
    """

    metrics: dict[str, Any]
    protocol: str
    test: Predictions | None
    cross_validated: Predictions | None = None
    contributions: pd.DataFrame | None = None

    @classmethod
    def of(cls, run: ResolvedRun, trainer: MVFATrainer, test_examples: Sequence[Example]) -> "Results":
        """Score a model that has been trained. Every process makes this call."""
        ends = [entry for entry in trainer.state.log_history if "train_runtime" in entry]
        if not ends:
            raise ValueError("Call the Trainer's `train` before the run is evaluated.")
        metrics = {name: value for name, value in ends[-1].items() if name != "step"}
        metrics["trainable_parameters"] = trainer.model.get_nb_trainable_parameters()[0]
        if run.config.center_by:
            metrics["center_by"] = run.config.center_by
        if trainer.eval_dataset:
            metrics |= _validation_metrics(trainer)

        protocol, test = str(run.record.protocol), trainer.predict_rows(test_examples) if test_examples else None
        if test is not None and test.labelled.any():
            unseen, warning = score_unseen(test, run.splits.record.seen_test_rows())
            protocol = f"{protocol} {warning}" if warning else protocol
            metrics |= _prefixed("test", test.metrics() | unseen)
        task, rows = trainer.model.task, [row for part in run.splits.rows.values() for row in part]
        if raters := agreement(rows, as_classes=task.one_answer and not task.scales):
            metrics["rater_alpha"] = raters.alpha
            protocol = f"{protocol} {raters.sentence()}"
        results = cls(metrics, protocol, test)
        if isinstance(trainer, CrossValidatingTrainer):
            results._add_cross_validation(run, trainer)
            if run.settings.run.report and len(run.config.modalities or ()) > 1:
                with trainer.model.on_calibration_rows():
                    results.contributions = score_conditions(trainer.predict_held_out, trainer.model, trainer.judged)
        return results

    def _add_cross_validation(self, run: ResolvedRun, trainer: CrossValidatingTrainer) -> None:
        """Add the held-out folds' metrics, and the intervals that so few rows call for."""
        self.cross_validated = trainer.cross_validated
        # The calibration was fitted to these rows, and would flatter them.
        own = _without_confidence(self.cross_validated) | _interval(self.cross_validated)
        self.metrics |= _prefixed("cv", own)
        if self.test is not None and self.is_tested:
            self.metrics |= _prefixed("test", _interval(self.test))
        if not isinstance(trainer, ProbeTrainer):
            return
        self.metrics |= {"probe_kept": trainer.is_kept}
        # A model of another task had no answers of this kind, so it has no score from before.
        if run.source and type(run.source.get_task()) is type(trainer.model.task):
            self.metrics |= _prefixed("cv_before", _without_confidence(trainer.before))
            if self.test is not None and self.is_tested:
                before = trainer.predict_as_before(self.test.examples)
                self.metrics |= _prefixed("test_before", _without_confidence(before))

    @property
    def is_tested(self) -> bool:
        """Whether there are test rows with a label."""
        return self.test is not None and bool(self.test.labelled.any())

    def write(self, run: ResolvedRun, trainer: MVFATrainer, data: Mapping[str, list[Example]], folder: Path) -> None:
        """Write all but the model into the run's working folder."""
        if self.test is not None:
            write_table(self.test.table(), folder / PREDICTIONS_NAME)
        if self.cross_validated is not None:
            write_table(self.cross_validated.table(), folder / CROSS_VALIDATED_NAME)
        if run.settings.run.report:
            self._write_report(run, trainer, folder)
        statuses = {name: count_statuses(examples) for name, examples in data.items()}
        trainer.create_model_card(
            run.settings.dataset_name,
            self.metrics,
            protocol=self.protocol,
            statuses=statuses,
            is_from_starter=run.settings.is_from_starter,
        )
        if best := trainer.state.best_model_checkpoint:
            trainer.state.best_model_checkpoint = str(Path(run.arguments.output_dir, Path(best).name))
        trainer.save_state()
        run.splits.record.write(folder)
        write_json(self.metrics, folder / RESULTS_NAME)

    def _write_report(self, run: ResolvedRun, trainer: MVFATrainer, folder: Path) -> None:
        from mvfa.report import RunFacts, write_report, write_run_report

        prefix = "test" if self.is_tested else "eval" if self.cross_validated is None else "cv"
        interval = self._named(f"{prefix}_{trainer.model.task.main_metric}")
        facts = RunFacts(
            name=Path(run.arguments.output_dir).resolve().name,
            data=run.settings.dataset_name or "",
            notes=[self.protocol],
            baselines={words: self._named(f"{prefix}_{name}") for name, words in _BASELINES.items()},
            interval=[interval[end] for end in ("low", "high") if end in interval],
        )
        validation, history = trainer.eval_dataset or [], trainer.state.log_history
        if self.cross_validated is not None and not self.is_tested:
            write_report(folder, self.cross_validated, "cross-validated", history, self.contributions, facts=facts)
            return
        write_run_report(
            folder, trainer.model, trainer.processor, validation, self.test, history, trainer.kept_step, facts
        )

    def _named(self, prefix: str) -> dict[str, float]:
        """Return the metrics that have this prefix, without it."""
        start = f"{prefix}_"
        return {name.removeprefix(start): value for name, value in self.metrics.items() if name.startswith(start)}

    def describe(self, trainer: MVFATrainer) -> str:
        """Return every test metric, the protocol, the main metric beside its baselines, and the epoch kept."""
        lines = [summarize(self.test, "Test rows")] if self.test is not None and self.is_tested else []
        lines += [f"Protocol: {self.protocol}", *self._headline(trainer.model.task.main_metric), _kept(trainer)]
        return "\n".join(lines)

    def _headline(self, metric: str) -> list[str]:
        prefix = next((prefix for prefix in _JUDGED_ROWS if f"{prefix}_{metric}" in self.metrics), None)
        if prefix is None:
            return []
        sentence = f"{_JUDGED_ROWS[prefix]} {metric} is {self.metrics[f'{prefix}_{metric}']:.4f}"
        if f"{prefix}_{metric}_low" in self.metrics:
            low, high = (self.metrics[f"{prefix}_{metric}_{end}"] for end in ("low", "high"))
            sentence += f" ({CONFIDENCE:.0%} interval {low:.2f} to {high:.2f})"
        scores = {words: self.metrics.get(f"{prefix}_{name}_{metric}") for name, words in _BASELINES.items()}
        others = " and ".join(f"{score:.4f} for {words}" for words, score in scores.items() if score is not None)
        return [f"{sentence}, beside {others}." if others else f"{sentence}."]


def score_baseline(trainer: MVFATrainer, data: Mapping[str, list[Example]]) -> dict[str, float]:
    """Return the metrics of a linear model that is fitted and judged on the same rows as the trainer's."""
    training, validation, test = (data.get(name, []) for name in ("train", "validation", "test"))
    if isinstance(trainer, CrossValidatingTrainer) and not trainer.eval_dataset:
        return cross_validated_baseline(trainer.model, trainer.labelled, trainer.folds_of(trainer.labelled), test)
    return linear_baseline(trainer.model, training, validation, test)


def count_statuses(examples: Sequence[Example]) -> dict[str, int]:
    """Count the rows' notes. What follows a note's colon may be the name of a user's file, and is left out."""
    return count_notes((example.notes for example in examples), details=False)


def _validation_metrics(trainer: MVFATrainer) -> dict[str, float]:
    """The calibration was fitted to these rows and would flatter them, so its metrics are those from before it."""
    kept = [entry for entry in trainer.state.log_history if entry["step"] == trainer.kept_step]
    uncalibrated = {name: value for entry in kept for name, value in entry.items()}
    fitted = [f"eval_{name}" for name in trainer.model.task.calibration_metrics]
    metrics = {name: value for name, value in trainer.evaluate().items() if name not in fitted}
    return metrics | {name: uncalibrated[name] for name in fitted if name in uncalibrated}


def _without_confidence(predictions: Predictions) -> dict[str, float]:
    flattered = predictions.task.flattered_metrics
    return {name: each for name, each in predictions.metrics().items() if name not in flattered}


def _interval(predictions: Predictions) -> dict[str, float]:
    metric, (low, high) = predictions.task.main_metric, main_score_interval(predictions, _RESAMPLES)
    return {f"{metric}_low": low, f"{metric}_high": high}


def _prefixed(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


def _kept(trainer: MVFATrainer) -> str:
    if isinstance(trainer, ProbeTrainer):
        if trainer.is_kept:
            return f"Kept the probe, fitted to all {len(trainer.examples):,} training rows."
        return "Kept the model's answers as they were: in cross-validation a probe was not clearly better."
    state = trainer.state
    if not (trainer.args.load_best_model_at_end and state.best_model_checkpoint):
        return f"Kept the last epoch, {round(state.epoch, 2):g}, of training on {len(trainer.examples):,} rows."
    epoch = next(entry["epoch"] for entry in state.log_history if entry["step"] == trainer.kept_step)
    return f"Kept epoch {round(epoch, 2):g}, the best on the validation rows."
