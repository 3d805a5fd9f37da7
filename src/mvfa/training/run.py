"""A whole run, from data to a folder that is ready for the Hub."""

import gc
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers import AutoConfig, set_seed

from mvfa.backbone.lora import remove_lora
from mvfa.data.writing import write_table
from mvfa.files import write_json
from mvfa.hardware import reuse_freed_memory
from mvfa.hub.push import push_folder, replace_paths
from mvfa.models.configuration import AffectConfig
from mvfa.models.modeling import AffectModel
from mvfa.models.mvfa import MVFAConfig, MVFAModel
from mvfa.models.registry import MODEL_TYPES
from mvfa.prediction.predictions import Predictions, predict_examples
from mvfa.prediction.robustness import robustness_table
from mvfa.prediction.summary import summarize
from mvfa.prediction.tables import metric_names
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.finetuning import adopt_weights, inherited_codes, inherited_settings
from mvfa.training.folder import PREDICTIONS_NAME, RESULTS_NAME, RunFolder
from mvfa.training.run_data import Splits, load_splits
from mvfa.training.settings import Settings
from mvfa.training.trainer import MVFATrainer
from mvfa.utterance import fingerprint

logger = logging.getLogger(__name__)

REPORT_ROWS = 300  # on which the report measures what each modality contributes
# Settings that do not change a run's result, and may differ when it is continued.
_INCIDENTAL = {
    *("data", "output_dir", "overwrite_output_dir", "resume_from_checkpoint", "disable_tqdm", "log_level"),
    *("preamble_budget_gb", "per_device_eval_batch_size", "report"),
    *("push_to_hub", "hub_token", "hub_model_id", "hub_private_repo", "hub_revision"),
}


def train(**settings: Any) -> dict[str, float]:
    """Do what `mvfa train` does, with its flags as keywords, and return the contents of `all_results.json`.

    The same call continues a run that was interrupted.

    Example:
        >>> mvfa.train(data="sample", output_dir="runs/sample", num_train_epochs=5)["test_accuracy"]
    """
    parsed = Settings.of(settings)
    with MVFATrainingArguments(**parsed.arguments).main_process_first(desc="loading the data"):
        splits = load_splits(parsed)
    return run(parsed, splits)


def run(settings: Settings, splits: Splits, backbones: dict[Any, Any] | None = None) -> dict[str, float]:
    """Train on loaded rows. Runs that are given the same `backbones` dict share their LLM and what it has read."""
    reuse_freed_memory()
    args = MVFATrainingArguments(**settings.arguments)
    given = asdict(settings.run) | settings.config | settings.features | settings.arguments
    identity = {name: value for name, value in given.items() if name not in _INCIDENTAL and value is not None}
    data = {name: fingerprint(rows) for name, rows in splits.rows.items()}
    folder = RunFolder(args.output_dir, {"settings": identity, "data": data})
    if settings.run.model and Path(settings.run.model).resolve().is_relative_to(folder.path.resolve()):
        raise ValueError(f"Fine-tuning would replace {settings.run.model} itself. Choose another --output_dir.")
    checkpoint = args.resume_from_checkpoint
    checkpoint = None if str(checkpoint).lower() in ("none", "true") else checkpoint  # the last one is the default
    continues_here = checkpoint and Path(checkpoint).resolve().parent == folder.path.resolve()
    if not settings.run.overwrite_output_dir and not continues_here:
        folder.check()
        if results := folder.results():
            logger.info("%s already holds this run. Give --overwrite_output_dir to train it again.", folder.path)
            _push(args)
            return results

    source = AutoConfig.from_pretrained(settings.run.model, trust_remote_code=False) if settings.run.model else None
    config = _configure(settings, splits, source)
    if args.push_to_hub:
        replace_paths(config.to_dict(), None, HfApi())  # refuses now what the push would refuse after training
    processor = MODEL_TYPES[config.model_type].processor(config)
    examples = {name: processor.encode(rows, training=name == "train") for name, rows in splits.rows.items()}
    _check_metric(args.metric_for_best_model, config)
    model = _build_model(config, settings, args.seed, {} if backbones is None else backbones)
    if source is not None:
        logger.info(adopt_weights(model, source, str(settings.run.model)))
    trainer = MVFATrainer(model, args, examples["train"], examples.get("validation"), processing_class=processor)
    if trainer.is_world_process_zero():
        folder.claim(clear=settings.run.overwrite_output_dir and not continues_here)
    trainer.accelerator.wait_for_everyone()

    if backbones is not None:  # later runs predict the same test rows
        trainer.prepare(examples.get("test", ()))
    results = trainer.train(checkpoint or True).metrics
    results["trainable_parameters"] = model.get_nb_trainable_parameters()[0]
    trainer.save_model(_internal_call=True)  # without a push, which comes once the results are known
    if trainer.eval_dataset:
        results |= trainer.evaluate()
    test = trainer.predict_rows(examples["test"]) if "test" in examples else None
    if test is not None:
        results |= {f"test_{name}": value for name, value in test.metrics().items()}
    if trainer.is_world_process_zero():
        if test is not None:
            write_table(test.table(), folder.path / PREDICTIONS_NAME)
            logger.info(summarize(test, "Test rows"))
        if settings.run.report:
            _report(trainer, test)
        trainer.create_model_card(dataset=Path(settings.run.data).stem, results=results)
        trainer.save_state()
        write_json(results, folder.path / RESULTS_NAME)
        _push(args)
    return results


def _check_metric(name: str | None, config: AffectConfig) -> None:
    known = ["loss", *metric_names(config.labels, config.score_range)]
    if name and name.removeprefix("eval_") not in known:
        raise ValueError(f"metric_for_best_model is {name!r}. For this task choose from {', '.join(known[:20])}.")


def _push(args: MVFATrainingArguments) -> None:
    if args.push_to_hub and args.should_save:
        logger.info("Pushed to %s", push_folder(args.output_dir, **args.hub_options()).commit_url)


def _report(trainer: MVFATrainer, test: Predictions | None) -> None:
    from mvfa.report import write_report

    model, processor, validation = trainer.model, trainer.processor, trainer.eval_dataset
    contributions = None
    if validation and len(model.config.modalities or ()) > 1:
        bundles = sorted({example.bundle for example in validation})
        chosen = set(bundles[:: -(-len(validation) // REPORT_ROWS)])
        sample = [example for example in validation if example.bundle in chosen]
        contributions = robustness_table(model, processor, sample, noise_levels=())
    if test is not None and test.scored.any():
        write_report(trainer.args.output_dir, test, "test", trainer.state.log_history, contributions)
    elif validation:
        predictions = predict_examples(model, processor, validation)
        write_report(trainer.args.output_dir, predictions, "validation", trainer.state.log_history, contributions)


def _configure(settings: Settings, splits: Splits, source: AffectConfig | None) -> AffectConfig:
    run, rows = settings.run, splits.rows["train"]
    chosen = inherited_settings(source, rows, settings.config) if source is not None else {}
    if run.backbone or run.backbone_revision:
        chosen |= {"backbone": run.backbone or chosen.get("backbone"), "backbone_revision": run.backbone_revision}
    chosen |= {"feature_recipe": splits.feature_recipe, "source_fingerprint": splits.source_fingerprint}
    config = settings.config_class.from_data(rows, **chosen | settings.config)
    if source is not None:
        config.label_codes = inherited_codes(source, config)
    return config


def _build_model(config: AffectConfig, settings: Settings, seed: int, backbones: dict[Any, Any]) -> AffectModel:
    options = settings.run.placement()
    if isinstance(config, MVFAConfig):
        key = config.base_model_name_or_path, config.base_model_revision, config.quantization, str(options)
        if key not in backbones:
            if backbones:  # never two LLMs in memory
                backbones.clear()
                gc.collect()
            backbones[key] = MVFAModel.load_backbone(config, {}, **options)
        remove_lora(backbones[key])  # an earlier run's
        options = {"backbone": backbones[key]}
    set_seed(seed)
    return MODEL_TYPES[config.model_type].model(config, **options)
