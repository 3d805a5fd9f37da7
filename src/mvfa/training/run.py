"""A whole run, from data to a folder that is ready for the Hub."""

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mvfa.data.writing import write_table
from mvfa.files import naming_full_disk, write_json
from mvfa.hub.push import check_push, push_folder
from mvfa.models.modeling import AffectModel
from mvfa.models.processing import AffectProcessor, Example
from mvfa.models.registry import MODEL_TYPES
from mvfa.pinning import pin
from mvfa.prediction.baseline import linear_baseline
from mvfa.prediction.predictions import Predictions
from mvfa.prediction.summary import summarize
from mvfa.processes import ALONE, Processes
from mvfa.run_files.checkpoints import check_continues
from mvfa.run_files.folder import PREDICTIONS_NAME, RESULTS_NAME, RunFolder, locked
from mvfa.run_files.selection import score_unseen
from mvfa.training.finetuning import adopt_weights
from mvfa.training.resolution import ResolvedRun, resolve, training_arguments
from mvfa.training.run_data import RunData
from mvfa.training.settings import Settings
from mvfa.training.trainer import MVFATrainer

logger = logging.getLogger(__name__)


@dataclass
class Encoded:
    """What runs share if they differ only in how they train, as the seeds of a study do."""

    processor: AffectProcessor
    examples: dict[str, list[Example]]
    baseline: dict[str, float] | None = None


@dataclass
class Shared:
    """What one run leaves for the next in the same process.

    Attributes:
        models: Whatever a model type keeps, such as its frozen LLM.
        encoded: The rows of the latest config and data, under a key for both.
    """

    models: dict[Any, Any] = field(default_factory=dict)
    encoded: dict[str, Encoded] = field(default_factory=dict)

    def encode(self, run: ResolvedRun) -> Encoded:
        """Return a run's encoded rows, which are the previous run's if it had the same config and data."""
        key = repr((run.config.to_json_string(), run.record.data, run.placement))
        if key not in self.encoded:
            processor = MODEL_TYPES[run.config.model_type].processor(run.config)
            rows = run.splits.rows
            examples = {name: processor.encode(rows[name], training=name == "train") for name in rows}
            self.encoded = {key: Encoded(processor, examples)}
        return self.encoded[key]


def train(**settings: Any) -> dict[str, float]:
    """Do what `mvfa train` does, with its flags as keywords. The same call continues a run that was interrupted.

    Returns:
        The content of `all_results.json`.

    Example:
        >>> mvfa.train(data="sample", output_dir="runs/sample", num_train_epochs=5)["test_accuracy"]
    """
    given = Settings.of(settings)
    processes = Processes.launched(cpu=given.on_cpu)
    check_before_reading(given, processes)
    run = resolve(given, RunData([given], processes=processes).splits(given, processes=processes), processes)
    run.config.refuse_unused(given.typed)
    if given.features and run.config.feature_recipe is None:
        raise ValueError(f"{min(given.features)} is a setting for media files, and this run uses none.")
    hub = run.arguments.hub_options()
    if run.arguments.push_to_hub:
        processes.from_main(lambda: check_push(run.config, **hub))
    results = carry_out(run, Shared(), processes)
    if run.arguments.push_to_hub and processes.is_main:
        logger.info("Pushed to %s", push_folder(run.arguments.output_dir, **hub).commit_url)
    return results


def check_before_reading(settings: Settings, processes: Processes = ALONE) -> None:
    """Refuse what is wrong whatever the data, since reading and extracting that may take hours."""
    training_arguments(settings, processes)
    folder = RunFolder(settings.arguments["output_dir"])
    if settings.run.model and folder.holds(settings.run.model):
        raise ValueError(f"Fine-tuning would replace {settings.run.model} itself. Choose another --output_dir.")
    if settings.run.backbone:
        pin(settings.run.backbone, settings.run.backbone_revision)
    processes.from_main(lambda: folder.check_usable(settings.run.overwrite_output_dir))


def finished_results(run: ResolvedRun) -> dict[str, float] | None:
    """Return the results of a run that need not be trained again, or else check that its folder may be written."""
    folder, checkpoint = RunFolder(run.arguments.output_dir), _named_checkpoint(run)
    overwrite = run.settings.run.overwrite_output_dir
    results = None if overwrite else folder.results(run.record)
    if results is None:
        if checkpoint is not None:
            check_continues(checkpoint, run.record)
            # Naming a checkpoint of the folder's own run asks for that run to be carried on.
            overwrite = overwrite or checkpoint.resolve().parent in (folder.path.resolve(), folder.working.resolve())
        folder.check(run.record, overwrite, run.splits.files)
    return results


def carry_out(
    run: ResolvedRun, shared: Shared, processes: Processes = ALONE, keep_checkpoints: bool = True
) -> dict[str, float]:
    """Train, test and save a run, unless its folder holds it already, and return its results."""
    folder = RunFolder(run.arguments.output_dir)
    results = processes.from_main(lambda: finished_results(run))
    if results is not None:
        logger.info("%s already holds this run. Give --overwrite_output_dir to train it again.", folder.path)
        return results
    logger.info(run.describe())
    encoded = shared.encode(run)
    for name, examples in encoded.examples.items():
        counts = ", ".join(f"{status} ({count:,})" for status, count in _statuses(examples).items())
        logger.info("  Status of the %s rows: %s.", name, counts)
    model = _build_model(run, shared)

    with ExitStack() as held, naming_full_disk(folder.path):

        def claim() -> None:
            held.enter_context(locked(folder.path))
            # Another run may have come and gone since the first look, which took no lock.
            folder.finish_publishing()
            finished_results(run)
            folder.begin(run.record, _named_checkpoint(run))

        processes.from_main(claim)
        trainer = _build_trainer(run, model, encoded, folder.working)
        results, test = _train_and_test(trainer, encoded)

        def finish() -> dict[str, float]:
            complete = _write_results(run, trainer, encoded, results, test, folder)
            folder.publish(run.record, keep_checkpoints)
            return complete

        return processes.from_main(finish)


def _named_checkpoint(run: ResolvedRun) -> Path | None:
    """A run continues from its own last checkpoint in any case, so `true` and `none` name no other."""
    named = run.arguments.resume_from_checkpoint
    return None if str(named).lower() in ("none", "true", "false") else Path(named)


def _build_model(run: ResolvedRun, shared: Shared) -> AffectModel:
    model_class = MODEL_TYPES[run.config.model_type].model
    model = model_class.for_run(run.config, shared.models, run.arguments.seed, **run.placement)
    if run.source is not None:
        logger.info(adopt_weights(model, run.source, str(run.settings.run.model)))
    return model


def _build_trainer(run: ResolvedRun, model: AffectModel, encoded: Encoded, working_folder: Path) -> MVFATrainer:
    arguments = copy.copy(run.arguments)
    # The push comes once the run is whole and in its place.
    arguments.output_dir, arguments.push_to_hub = str(working_folder), False
    training, validation = encoded.examples["train"], encoded.examples.get("validation")
    return MVFATrainer(model, arguments, training, validation, processing_class=encoded.processor)


def _train_and_test(trainer: MVFATrainer, encoded: Encoded) -> tuple[dict[str, float], Predictions | None]:
    test_examples = encoded.examples.get("test", [])
    trainer.prepare(test_examples)
    results = trainer.train(resume_from_checkpoint=True).metrics
    results["trainable_parameters"] = trainer.model.get_nb_trainable_parameters()[0]
    trainer.save_model()
    if trainer.eval_dataset:
        # The calibration was fitted to these rows and would flatter them, so its metrics are those from before it.
        kept = [entry for entry in trainer.state.log_history if entry["step"] == trainer.kept_step]
        uncalibrated = {name: value for entry in kept for name, value in entry.items()}
        fitted = [f"eval_{name}" for name in trainer.model.task.calibration_metrics]
        results |= {name: value for name, value in trainer.evaluate().items() if name not in fitted}
        results |= {name: uncalibrated[name] for name in fitted if name in uncalibrated}
    return results, trainer.predict_rows(test_examples) if test_examples else None


def _write_results(
    run: ResolvedRun,
    trainer: MVFATrainer,
    encoded: Encoded,
    results: dict[str, float],
    test: Predictions | None,
    folder: RunFolder,
) -> dict[str, float]:
    """Complete the results, log them, and write all but the model into the working folder."""
    examples, protocol = encoded.examples, run.splits.record.protocol
    if encoded.baseline is None:
        parts = [examples.get(name, []) for name in ("train", "validation", "test")]
        encoded.baseline = linear_baseline(trainer.model, *parts)
    lines = []
    if test is not None:
        write_table(test.table(), folder.working / PREDICTIONS_NAME)
    if test is not None and test.labelled.any():
        unseen, warning = score_unseen(test, run.splits.record.seen_test_rows())
        protocol = f"{protocol} {warning}" if warning else protocol
        results = results | {f"test_{name}": value for name, value in (test.metrics() | unseen).items()}
        lines.append(summarize(test, "Test rows"))
    results = results | encoded.baseline
    lines += [*_compare_with_baseline(results, trainer.model.task.main_metric), f"Protocol: {protocol}"]
    logger.info("\n".join(lines))

    if run.settings.run.report:
        from mvfa.report import write_run_report

        history = trainer.state.log_history
        validation = trainer.eval_dataset or []
        write_run_report(
            folder.working, trainer.model, encoded.processor, validation, test, history, trainer.kept_step, [protocol]
        )
    statuses = {name: _statuses(rows) for name, rows in examples.items()}
    dataset = Path(str(run.settings.run.data)).stem
    trainer.create_model_card(dataset, results, protocol=protocol, statuses=statuses)
    if trainer.state.best_model_checkpoint:
        trainer.state.best_model_checkpoint = str(folder.path / Path(trainer.state.best_model_checkpoint).name)
    trainer.save_state()
    run.splits.record.write(folder.working)
    write_json(results, folder.working / RESULTS_NAME)
    return results


def _compare_with_baseline(results: dict[str, float], metric: str) -> list[str]:
    for prefix, rows in (("test", "test"), ("eval", "validation")):
        own, linear = results.get(f"{prefix}_{metric}"), results.get(f"{prefix}_linear_{metric}")
        if own is not None and linear is not None:
            return [
                f"On the {rows} rows {metric} is {own:.4f}, and {linear:.4f} for a linear model on the same features."
            ]
    return []


def _statuses(examples: Sequence[Example]) -> dict[str, int]:
    """Count the rows' notes. What follows a note's colon may be the name of a user's file, and is left out."""
    counts = Counter(note.partition(":")[0] for example in examples for note in example.notes or ("ok",))
    return dict(counts.most_common())
