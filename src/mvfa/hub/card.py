"""A model's card, filled from its config and from what its run measured."""

import json
import math
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from mvfa.files import write_text
from mvfa.pinning import is_local

CARD_NAME = "README.md"
_SPLITS = {"eval": "validation", "test": "test"}
_METRICS = (
    *("accuracy", "unweighted_accuracy", "weighted_f1", "macro_f1", "majority_accuracy", "ece", "nll", "brier", "aurc"),
    *("mae", "corr", "r2", "acc2", "f1", "acc2_weak", "acc2_has0", "f1_has0", "acc2_non0", "f1_non0", "acc3", "acc5"),
    *("acc7", "baseline_mae"),
)
_ARGUMENTS = ("learning_rate", "per_device_train_batch_size", "num_train_epochs", "weight_decay", "seed")


def write_card(
    folder: str | os.PathLike[str],
    results: dict[str, Any],
    *,
    dataset: str | None = None,
    arguments: dict[str, Any] | None = None,
) -> None:
    """Write the `README.md` of a saved model. It holds no local path and no text of any row.

    Args:
        results: As in `all_results.json`. Without metrics, the card shows no result.
        dataset: A bare name.
        arguments: The training arguments, of which a few are shown.
    """
    config = json.loads((Path(folder) / "config.json").read_bytes())
    shown = _METRICS if config["task"] == "scores" else _METRICS[: _METRICS.index("mae")]  # f1_has0 could be a class's
    metrics = {
        split: {name: float(value) for name in shown if math.isfinite(value := results.get(f"{key}_{name}", math.nan))}
        for key, split in _SPLITS.items()
    }
    metrics = {split: values for split, values in metrics.items() if values}
    recipe = config.get("feature_recipe") or {}
    text = _template().render(
        metadata=yaml.safe_dump(_metadata(config, metrics, dataset), sort_keys=False, width=math.inf),
        config=config,
        dataset=dataset,
        backbone=_reference(config.get("base_model_name_or_path"), config.get("base_model_revision")),
        encoders={
            name: _reference(recipe.get(f"{name}_encoder"), recipe.get(f"{name}_revision"))
            for name in recipe.get("modalities", ())
        },
        metrics=metrics,
        metric_names=[name for name in shown if any(name in values for values in metrics.values())],
        parameters=results.get("trainable_parameters"),
        arguments={name: value for name in _ARGUMENTS if (value := (arguments or {}).get(name)) is not None},
    )
    write_text(text, Path(folder) / CARD_NAME)


def for_repository(card: str, repo_id: str, backbone: tuple[str, str] | None = None) -> str:
    """The card with its snippet naming this repository and, if given, with this backbone and revision."""
    card = re.sub(r'(?m)^model_id = "[^"\n]*".*$', lambda _: f"model_id = {json.dumps(repo_id)}", card)
    if backbone:
        card = re.sub(r"(?m)^\| Backbone \|.*$", lambda _: f"| Backbone | {_reference(*backbone)} |", card)
        card = re.sub(r"(?m)^base_model: \S+\n", "", card)
        card = re.sub(r"\A---\n", lambda _: f"---\nbase_model: {json.dumps(backbone[0])}\n", card)
    return card


def _reference(name: str | None, revision: str | None) -> str | None:
    if not name:
        return None
    if is_local(name, revision):
        return "from a local folder"
    return f"[{_text(name)}](https://huggingface.co/{name})" + (f" at `{revision}`" if revision else "")


def _metadata(config: dict[str, Any], metrics: dict[str, dict[str, float]], dataset: str | None) -> dict[str, Any]:
    kind = "sentiment-analysis" if config["task"] == "scores" else "emotion-recognition"
    metadata: dict[str, Any] = {"library_name": "transformers", "tags": [config["model_type"], "multimodal", kind]}
    backbone = config.get("base_model_name_or_path")
    if backbone and not is_local(backbone, config.get("base_model_revision")):
        metadata["base_model"] = backbone
    results = [
        {
            "task": {"type": "multimodal-affect", "name": kind},
            "dataset": {"name": dataset or "unnamed", "type": _slug(dataset), "split": split},
            "metrics": [{"type": name, "value": round(value, 4)} for name, value in values.items()],
        }
        for split, values in metrics.items()
    ]
    if results:
        metadata["model-index"] = [{"name": f"{config['model_type']}-{_slug(dataset)}", "results": results}]
    return metadata


def _slug(dataset: str | None) -> str:
    return "-".join(re.findall("[a-z0-9]+", (dataset or "").lower())) or "custom"


def _text(value: Any) -> str:
    """On one line, with nothing that Markdown or HTML would act on."""
    return re.sub(r"[\\`*_|<>&~$\[\]]|:(?=\S)|@|(?<=www)\.", r"\\\g<0>", " ".join(str(value).split()))


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("mvfa.hub", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # A backtick is spelt out so that no name can end the snippet's code block.
    environment.filters |= {"text": _text, "literal": lambda name: json.dumps(name).replace("`", r"\u0060")}
    return environment.get_template("card.md.jinja")
