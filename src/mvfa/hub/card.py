"""A model's card, filled from what its config says of itself and from what its run measured."""

import json
import math
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from transformers import AutoConfig

from mvfa.files import write_text
from mvfa.hub.checkpoint import is_built_in
from mvfa.media.recipe import MODEL_FIELDS, extracted_modalities
from mvfa.pinning import is_local

CARD_NAME = "README.md"

# The prefix of each split's metrics among a run's results.
_PREFIXES = {"cross-validation": "cv", "validation": "eval", "test": "test"}
_BASELINES = {"linear": "linear baseline", "before": "before fine-tuning"}
_ARGUMENTS = ("learning_rate", "per_device_train_batch_size", "num_train_epochs", "weight_decay", "seed")
_MOST_FEATURE_NAMES = 12
_MOST_STATUSES = 8


def write_card(
    folder: str | os.PathLike[str],
    results: Mapping[str, Any],
    *,
    dataset: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    protocol: str | None = None,
    statuses: Mapping[str, Mapping[str, int]] | None = None,
    is_from_starter: bool = False,
) -> None:
    """Write the `README.md` of a saved model. It holds no local path and no text of any row.

    Args:
        folder: Where the model was saved.
        results: As in `all_results.json`. Without metrics, the card shows no result.
        dataset: The data's bare name.
        arguments: The training arguments, of which a few are shown.
        protocol: A sentence on how the rows were split.
        statuses: By split, how many rows had each status.
        is_from_starter: Whether the model was fine-tuned from the starter, whose data must be credited.
    """
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    task = config.get_task()
    metrics = _metrics(config, results)
    columns = dict(metrics)
    for split, prefix in _PREFIXES.items():
        for name, title in _BASELINES.items():
            baseline = _measured(results, f"{prefix}_{name}", task.shown_metrics)
            if baseline and split in metrics:
                columns[f"{split}, {title}"] = baseline
    ends = {
        split: _measured(results, f"{prefix}_{task.main_metric}", ("low", "high"))
        for split, prefix in _PREFIXES.items()
    }
    text = _template().render(
        metadata=_metadata(config, metrics, dataset).to_yaml(),
        title=config.title,
        subject=task.subject,
        dataset=dataset,
        is_from_starter=is_from_starter,
        settings=_settings(config, results, arguments or {}),
        needs_backbone=bool(config.base_model_name_or_path) and not config.stores_backbone,
        own_type=None if is_built_in(config) else config.model_type,
        uses_text=config.uses_text,
        widths={name: stream["width"] for name, stream in config.streams.items()},
        extracted=extracted_modalities(config.feature_recipe),
        columns=columns,
        has_baseline=any(_BASELINES["linear"] in title for title in columns),
        intervals={split: each for split, each in ends.items() if each},
        main_metric=task.main_metric,
        metric_names=[name for name in task.shown_metrics if any(name in values for values in metrics.values())],
        protocol=protocol,
        statuses={split: _commonest(counts) for split, counts in (statuses or {}).items() if counts},
    )
    write_text(text, Path(folder) / CARD_NAME)


def for_repository(content: str, repo_id: str, backbone: tuple[str, str] | None = None) -> str:
    """Return a card as it should stand in a repository. Whatever its owner added to it is kept.

    Args:
        content: The card in the model's folder.
        repo_id: What its snippet should load.
        backbone: The Hub id and commit that take the place of a local backbone.
    """
    lines = content.split("\n")
    for index, line in enumerate(lines):
        if line.startswith('model_id = "'):
            lines[index] = f"model_id = {json.dumps(repo_id)}"
        elif backbone and line.startswith("| Backbone |"):
            lines[index] = f"| Backbone | {_reference(*backbone)} |"
    content = "\n".join(lines)
    if backbone is None:
        return content
    card = ModelCard(content)
    card.data["base_model"] = backbone[0]
    return card.content


def _metrics(config: Any, results: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Return the model's metrics by split, without those that were measured on the rows they were fitted to."""
    task = config.get_task()
    metrics = {}
    for split, prefix in _PREFIXES.items():
        fitted = task.flattered_metrics if config.calibration and split == "validation" else ()
        values = _measured(results, prefix, tuple(name for name in task.shown_metrics if name not in fitted))
        if values:
            metrics[split] = values
    return metrics


def _measured(results: Mapping[str, Any], prefix: str, names: tuple[str, ...]) -> dict[str, float]:
    values = {name: float(results.get(f"{prefix}_{name}", math.nan)) for name in names}
    return {name: value for name, value in values.items() if math.isfinite(value)}


def _metadata(config: Any, metrics: Mapping[str, Mapping[str, float]], dataset: str | None) -> ModelCardData:
    subject = _slug(config.get_task().subject)
    results = [
        EvalResult(
            task_type="multimodal-affect",
            task_name=subject,
            dataset_type=_slug(dataset),
            dataset_name=dataset or "unnamed",
            dataset_split=split,
            metric_type=name,
            metric_value=round(value, 4),
        )
        for split, values in metrics.items()
        for name, value in values.items()
    ]
    backbone = config.base_model_name_or_path
    return ModelCardData(
        library_name="transformers",
        tags=[config.model_type, "multimodal", subject],
        pipeline_tag=_pipeline_tag(config),
        base_model=None if is_local(backbone, config.base_model_revision) else backbone,
        model_name=f"{config.model_type}-{_slug(dataset)}" if results else None,
        eval_results=results or None,
    )


def _pipeline_tag(config: Any) -> str:
    """An Inference Endpoint needs a task from the Hub's own list."""
    tags = (f"{name}-classification" for name in ("text", "audio", "video") if name in config.modalities)
    return next(tags, "other")


def _settings(config: Any, results: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return the rows of the table of settings, as Markdown."""
    rows = {}
    if config.base_model_name_or_path:
        rows["Backbone"] = _reference(config.base_model_name_or_path, config.base_model_revision)
    rows |= _plain(config.get_task().describe() | {"Modalities": ", ".join(config.modalities)})
    for name, stream in config.streams.items():
        rows[f"Features of {_text(name)}"] = _describe_stream(name, stream, config.feature_recipe)
    if config.center_by:
        rows["Centering"] = f"`center_by={config.center_by}`: give it several rows of each person at once"
    rows |= _plain(config.card_rows())
    rows["Confidence"] = "calibrated on held-out rows" if config.calibration else "uncalibrated"
    if results.get("trainable_parameters"):
        rows["Trained parameters"] = f"{int(results['trainable_parameters']):,}"
    shown = [f"`{name}={arguments[name]}`" for name in _ARGUMENTS if arguments.get(name) is not None]
    if shown and "probe_kept" not in results:
        rows["Training"] = ", ".join(shown)
    return rows


def _describe_stream(name: str, stream: Mapping[str, Any], recipe: Any) -> str:
    if name in extracted_modalities(recipe):
        model, revision = MODEL_FIELDS[name]
        source = f"computed from media files by the encoder {_reference(recipe[model], recipe.get(revision))}"
    else:
        source = "made outside this package"
    description = f"{stream['width']} values per frame, {source}"
    names = stream["names"] or []
    if names:
        description += f": {_text(', '.join(names[:_MOST_FEATURE_NAMES]))}"
    if len(names) > _MOST_FEATURE_NAMES:
        description += ", and the others in `config.json`"
    return description


def _commonest(counts: Mapping[str, int]) -> str:
    ordered = sorted(counts.items(), key=lambda pair: pair[1], reverse=True)
    parts = [f"{_text(status)} ({count:,})" for status, count in ordered[:_MOST_STATUSES]]
    if len(ordered) > _MOST_STATUSES:
        parts.append(f"{len(ordered) - _MOST_STATUSES} rarer statuses")
    return ", ".join(parts)


def _reference(name: str, revision: str | None) -> str:
    if is_local(name, revision):
        return "from a local folder"
    link = f"[{_text(name)}](https://huggingface.co/{name})"
    return f"{link} at `{revision}`" if revision else link


def _slug(name: str | None) -> str:
    return "-".join(re.findall("[a-z0-9]+", (name or "").lower())) or "custom"


def _plain(rows: Mapping[str, str]) -> dict[str, str]:
    return {_text(name): _text(value) for name, value in rows.items()}


def _text(value: Any) -> str:
    """Return a value on one line, with nothing that Markdown or HTML would act on."""
    line = " ".join(str(value).split())
    # Besides markup, this covers what would turn into a link: a scheme's colon, an @, and the dot after www.
    return re.sub(r"[\\`*_|<>&~$\[\]]|:(?=\S)|@|(?<=www)\.", r"\\\g<0>", line)


def _literal(name: str) -> str:
    """Return a Python string for the snippet. A backtick is spelt out, so that no name can end the code block."""
    return json.dumps(name).replace("`", r"\u0060")


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("mvfa.hub", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _text, "literal": _literal}
    return environment.get_template("card.md.jinja")
