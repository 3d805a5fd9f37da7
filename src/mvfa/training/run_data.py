"""A run's rows, with any media turned into features."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mvfa.data.options import fold
from mvfa.data.rows import to_utterances
from mvfa.hub.checkpoint import read_config
from mvfa.media.recipe import FeatureRecipe
from mvfa.tasks import infer_task
from mvfa.training.settings import Settings
from mvfa.utterance import Utterance, source_fingerprint


@dataclass(frozen=True)
class Splits:
    """What a run trains and tests on.

    Attributes:
        rows: Under `train`, and under `validation` and `test` if there are such rows.
        feature_recipe: How streams were made from media, as `AffectConfig` stores it.
    """

    rows: dict[str, list[Utterance]]
    feature_recipe: dict[str, Any] | None = None
    source_fingerprint: str | None = None


def load_splits(settings: Settings) -> Splits:
    from mvfa.data.loading import load_dataset

    data = load_dataset(settings.run.data, modalities=settings.config.get("modalities"), **settings.run.reading())
    rows = {name: to_utterances(split) for name, split in data.items()}
    if "train" not in rows:
        raise ValueError(f"{settings.run.data} has no training rows; its splits are {', '.join(rows)}.")
    everything = [row for split in rows.values() for row in split]
    task = infer_task(rows["train"], *map(settings.config.get, ("task", "labels", "score_range")))
    for row in everything:  # a bad label should not wait for hours of extraction
        if row.label is not None:
            task.target(row)

    features = settings.features
    if settings.run.model and not features:
        stored = read_config(settings.run.model, {}).get("feature_recipe") or {}
        features = {name: value for name, value in stored.items() if name != "modalities"}
    extracted, recipe = extract_features(everything, features, settings.config.get("modalities"))
    if recipe is None and settings.features:
        raise ValueError(f"{min(settings.features)} is a setting for media files, and {settings.run.data} names none.")
    rows = {name: [row for row in extracted if row.split == name] for name in rows}
    return Splits(rows, recipe, source_fingerprint(everything))


def extract_features(
    rows: Sequence[Utterance], features: dict[str, Any], modalities: Sequence[str] | None
) -> tuple[list[Utterance], dict[str, Any] | None]:
    """The rows with features and transcripts in place of their media, and the recipe that made them, if any."""
    possible = {name for row in rows for name in row.media}
    possible |= {"audio"} if any("video" in row.media and "audio" not in row.streams for row in rows) else set()
    possible |= {"text"} if any(row.media and not row.text for row in rows) else set()
    wanted = sorted(possible & set(map(fold, modalities)) if modalities else possible)
    if not wanted:
        return [replace(row, media={}) if row.media else row for row in rows], None
    from mvfa.media.extraction import Extractor

    recipe = FeatureRecipe(**features).pinned(wanted)
    return Extractor(recipe)(rows, wanted), asdict(recipe) | {"modalities": [name for name in wanted if name != "text"]}
