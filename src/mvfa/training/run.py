"""A whole run, from data to a folder that is ready for the Hub."""

import gc
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import AutoConfig, set_seed

from mvfa.data.writing import write_table
from mvfa.evaluation.summary import summarize
from mvfa.files import write_json
from mvfa.hardware import reuse_freed_memory
from mvfa.models.configuration import AffectConfig
from mvfa.models.modeling import AffectModel
from mvfa.models.mvfa import MVFAConfig, MVFAModel
from mvfa.models.registry import MODEL_TYPES
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.finetuning import adopt_weights, inherited_codes, inherited_settings
from mvfa.training.folder import PREDICTIONS_NAME, RESULTS_NAME, RunFolder
from mvfa.training.settings import Settings
from mvfa.training.splits import Splits, load_splits
from mvfa.training.trainer import MVFATrainer
from mvfa.utterance import fingerprint

logger = logging.getLogger(__name__)

# Settings that do not change a run's result, and may differ when it is continued.
_INCIDENTAL = {
    *("data", "output_dir", "overwrite_output_dir", "resume_from_checkpoint", "disable_tqdm", "log_level"),
    *("preamble_budget_gb", "per_device_eval_batch_size", "hub_token", "report"),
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
    if not settings.run.overwrite_output_dir and not args.resume_from_checkpoint:
        folder.check()
        if results := folder.results():
            logger.info("%s already holds this run. Give --overwrite_output_dir to train it again.", folder.path)
            return results

    source = AutoConfig.from_pretrained(settings.run.model, trust_remote_code=False) if settings.run.model else None
    config = _configure(settings, splits, source)
    processor = MODEL_TYPES[config.model_type].processor(config)
    examples = {name: processor.encode(rows, training=name == "train") for name, rows in splits.rows.items()}
    model = _build_model(config, settings, args.seed, {} if backbones is None else backbones)
    if source is not None:
        logger.info(adopt_weights(model, source, str(settings.run.model)))
    trainer = MVFATrainer(model, args, examples["train"], examples.get("validation"), processing_class=processor)
    if trainer.is_world_process_zero():
        folder.claim(clear=settings.run.overwrite_output_dir and not args.resume_from_checkpoint)
    trainer.accelerator.wait_for_everyone()

    results = trainer.train(args.resume_from_checkpoint or True).metrics
    results["trainable_parameters"] = model.get_nb_trainable_parameters()[0]
    trainer.save_model(_internal_call=True)
    if trainer.eval_dataset:
        results |= trainer.evaluate()
    test = trainer.predict_rows(examples["test"]) if "test" in examples else None
    if test is not None:
        results |= {f"test_{name}": value for name, value in test.metrics().items()}
    if trainer.is_world_process_zero():
        if test is not None:
            write_table(test.table(), folder.path / PREDICTIONS_NAME)
            logger.info(summarize(test, "Test rows"))
        trainer.save_state()
        write_json(results, folder.path / RESULTS_NAME)
    return results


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
        backbone = backbones.pop(key, None)
        if backbones:  # never two LLMs in memory
            backbones.clear()
            gc.collect()
        options = {"backbone": backbone or MVFAModel.load_backbone(config, {}, **options)}
        if not config.lora_rank:  # LoRA changes the backbone for good
            backbones[key] = options["backbone"]
    set_seed(seed)
    return MODEL_TYPES[config.model_type].model(config, **options)
