"""Starting from a trained model on new data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import torch

from mvfa.hub.checkpoint import read_config, read_weights
from mvfa.media.recipe import FeatureRecipe, extracted_modalities, recipe_settings
from mvfa.models.configuration import AffectConfig
from mvfa.models.layers import ByStream
from mvfa.models.migrations import migrate_weights
from mvfa.models.modeling import AffectModel
from mvfa.tasks import Task
from mvfa.tasks.class_names import distinct_classes, names_in
from mvfa.tasks.label_names import match_labels
from mvfa.utterance import Utterance

# A table with fewer labels than this, or with a class that is rarer than this, may well lack a class by chance.
ENOUGH_LABELS, ENOUGH_OF_A_CLASS = 50, 5


def with_unseen_classes(model: str, task: str | None, rows: Sequence[Utterance]) -> list[str] | None:
    """Return all of a model's classes if the rows have only some of them by chance, and otherwise `None`.

    Someone who corrects a few turns of a recording does not mean to lose the emotions that it did not have.

    Args:
        task: The new model's, if it was named. A model of another task takes only the rows' classes.
    """
    source = read_config(model, {})
    if task not in (None, source.get("task")):
        return None
    known = source.get("labels") or []
    labels = [row.label for row in rows if row.label is not None]
    names = [name for label in labels for name in names_in(label)]
    own, counts = distinct_classes(names), Counter(str(name).casefold() for name in names)
    matches = match_labels(own, known)
    if not own or len(matches) < len(own) or len(own) == len(known):
        return None
    if len(labels) >= ENOUGH_LABELS and min(counts.values()) >= ENOUGH_OF_A_CLASS:
        return None
    own_names = {old: new for new, old in matches.items()}
    return [own_names.get(label, label) for label in known]


def inherited_settings(source: AffectConfig, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a new model takes over from `source`. What was chosen from the old data is chosen again.

    Args:
        source: The trained model's config.
        task: The new model's.
        given: The config fields that the user or a recipe set.

    Returns:
        `backbone`, `backbone_revision` and config fields, for `from_data`.
    """
    settings = source.inherited_settings(task, given)
    if source.lowercase:
        settings["lowercase"] = True  # The model has never seen a capital.
    if getattr(source, "has_probe", False) and type(task) is type(source.get_task()):
        settings["has_probe"] = True  # The probe holds all that the model learned from its few labels.
    of_the_task = task.inherit(_in_new_words(source, task.settings().get("labels")))
    if not of_the_task.keys() & given.keys() & set(task.defined_by):
        settings |= of_the_task
    return settings | {"backbone": source.base_model_name_or_path, "backbone_revision": source.base_model_revision}


def probe_settings(source: Any) -> dict[str, Any]:
    """Return the config fields under which an MVFA model that is to get a probe answers exactly as `source` does."""
    # The instruction goes on listing the old labels, since the adapter was trained on what the LLM made of it.
    template = source.template.replace("{answers}", source.get_task().list_answers(source.prompt_language))
    kept = ("use_context", "use_speakers", "text_scale", "text_languages", "muted_streams")
    return {name: getattr(source, name) for name in kept} | {"template": template, "has_probe": True}


@torch.no_grad()
def adopt_weights(model: AffectModel, source: AffectConfig, name: str) -> str:
    """Copy into `model` the weights of a saved model that still apply.

    Args:
        source: The saved model's config.
        name: Its folder or Hub id.

    Returns:
        A sentence on what was kept.
    """
    config, weights = model.config, migrate_weights(read_config(name, {}), read_weights(name, {}))
    fresh = [stream for stream in config.streams if _meaning(config, stream) != _meaning(source, stream)]
    shared_outputs, copied, total = model.task.shared_outputs(_in_new_words(source, config.labels)), 0, 0
    for key, target in model.stored_weights().items():
        total += target.numel()
        if key not in weights or any(f".{ByStream.key(stream)}." in key for stream in fresh):
            continue
        if shared_outputs is not None and "classifier" in key.split("."):
            if weights[key].shape[1:] == target.shape[1:]:
                new_rows, old_rows = list(shared_outputs), list(shared_outputs.values())
                target[new_rows] = weights[key][old_rows].to(target)
                copied += target[new_rows].numel()
        elif weights[key].shape == target.shape:
            target.copy_(weights[key])
            copied += target.numel()

    labels, old_labels = config.labels or [], source.labels or []
    kept = {new: old for new, old in (shared_outputs or {}).items() if new < len(labels) and old < len(old_labels)}
    parts = {
        "kept streams": [stream for stream in config.streams if stream not in fresh],
        "streams started afresh": fresh,
        "kept labels": [_with_old_name(labels[new], old_labels[old]) for new, old in kept.items()],
        "new labels": [label for index, label in enumerate(labels) if index not in kept],
        "labels left out": [label for index, label in enumerate(old_labels) if index not in kept.values()],
        "modalities left out": [name for name in source.modalities or () if name not in (config.modalities or ())],
    }
    listed = (f"{what}: {', '.join(names)}" for what, names in parts.items() if names)
    start = "Kept the model" if getattr(config, "has_probe", False) else f"Kept {copied / total:.0%} of the weights"
    return "; ".join([start, *listed]) + "."


def new_answers(config: AffectConfig, source: AffectConfig) -> list[bool]:
    """Return for each answer of the new model whether `source` was never trained to give it."""
    task = config.get_task()
    shared = task.shared_outputs(_in_new_words(source, config.labels))
    return [shared is not None and index not in shared for index in range(len(task.answers))]


def _in_new_words(source: AffectConfig, labels: Sequence[str] | None) -> Task:
    """Return the source's task, with each class under the name that the new labels give it, such as happy for joy."""
    new_names = {old: new for new, old in match_labels(labels or (), source.labels or ()).items()}
    renamed = copy(source)
    renamed.labels = source.labels and [new_names.get(label, label) for label in source.labels]
    return renamed.get_task()


def _with_old_name(label: str, old: str) -> str:
    return label if label.casefold() == old.casefold() else f"{label} (was {old})"


def _meaning(config: AffectConfig, stream: str) -> tuple[Any, Any]:
    """Return what must agree for a stream to mean the same to two models."""
    if stream not in extracted_modalities(config.feature_recipe):
        return config.streams.get(stream), None
    return config.streams.get(stream), FeatureRecipe(**recipe_settings(config.feature_recipe)).settings(stream)
