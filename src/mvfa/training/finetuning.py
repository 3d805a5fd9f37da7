"""Starting from a trained model on new data."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import torch

from mvfa.hub.checkpoint import read_weights
from mvfa.media.recipe import FeatureRecipe
from mvfa.models.configuration import AffectConfig
from mvfa.models.layers import ByStream
from mvfa.models.modeling import AffectModel
from mvfa.tasks import Classes, Scores, infer_task
from mvfa.utterance import Utterance

# Settings that follow from the new data, and not from the old model.
_OF_THE_DATA = ("task", "labels", "score_range", "modalities", "lowercase", "use_context", "use_speakers", "signals")


def inherited_settings(source: AffectConfig, rows: Sequence[Utterance], given: dict[str, Any]) -> dict[str, Any]:
    """The source's architecture and backbone, as keywords of `from_data`."""
    settings = {each.name: getattr(source, each.name) for each in source.options() if each.name not in _OF_THE_DATA}
    task = infer_task(rows, *map(given.get, ("task", "labels", "score_range")))
    if type(task) is not type(source.get_task()) or given.keys() & {"layout", "prompt_language"}:
        settings.pop("template", None)
    if isinstance(task, Scores):
        del settings["class_balance"]
    if isinstance(task, Scores) and source.score_range and "score_range" not in given:
        low, high = source.score_range
        settings["score_range"] = [min(low, task.low), max(high, task.high)]
    if signature := getattr(source, "backbone_signature", None):
        settings["backbone_signature"] = signature
    return settings | {"backbone": source.base_model_name_or_path, "backbone_revision": source.base_model_revision}


def matched_classes(source: AffectConfig, config: AffectConfig) -> dict[int, int]:
    """For each class that both have by name, its index in `config` and its index in `source`."""
    task = source.get_task()
    indices = [task.index(label) for label in config.labels or ()] if isinstance(task, Classes) else []
    return {new: old for new, old in enumerate(indices) if old is not None}


def inherited_codes(source: AffectConfig, config: AffectConfig) -> list[int] | None:
    """Answer codes under which every known class keeps its own, and new classes take codes that were never used."""
    if not (matched := matched_classes(source, config)):
        return None
    old = source.label_codes or list(range(len(source.labels or ())))
    unused: Iterator[int] = count(max(old) + 1)
    if max(old) + len(config.labels or ()) - len(matched) >= 10 ** len(str(max(old))):  # rather than widen them all
        unused = (code for code in count() if code not in {old[index] for index in matched.values()})
    return [old[matched[index]] if index in matched else next(unused) for index in range(len(config.labels or ()))]


@torch.no_grad()
def adopt_weights(model: AffectModel, source: AffectConfig, name: str) -> str:
    """Copy into `model` the weights of the saved model `name` that still apply, and say which those were."""
    config, weights = model.config, read_weights(name, {})
    fresh = [stream for stream in config.streams if _describe(config, stream) != _describe(source, stream)]
    matched, copied, total = matched_classes(source, config), 0, 0
    for key, target in model.stored_weights().items():
        total += target.numel()
        if key not in weights or any(f".{ByStream.key(stream)}." in key for stream in fresh):
            continue
        if key.split(".")[-2:-1] == ["classifier"] and (config.labels or source.labels):
            if weights[key].shape[1:] == target.shape[1:]:
                target[list(matched)] = weights[key][list(matched.values())].to(target)
                copied += target[list(matched)].numel()
        elif weights[key].shape == target.shape:
            target.copy_(weights[key])
            copied += target.numel()
    labels = config.labels or []
    parts = {
        "kept streams": [stream for stream in config.streams if stream not in fresh],
        "streams started afresh": fresh,
        "kept labels": [labels[index] for index in matched],
        "new labels": [label for index, label in enumerate(labels) if index not in matched],
    }
    listed = (f"{what}: {', '.join(names)}" for what, names in parts.items() if names)
    return "; ".join([f"Kept {copied / total:.0%} of the weights from {name}", *listed]) + "."


def _describe(config: AffectConfig, stream: str) -> tuple[Any, Any]:
    """What must agree for a stream to mean the same to two models."""
    recipe = dict(config.feature_recipe or {})
    extracted = stream in recipe.pop("modalities", ())
    return config.streams.get(stream), FeatureRecipe(**recipe).settings(stream) if extracted else None
