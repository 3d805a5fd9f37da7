"""Bringing the config and weights of an earlier checkpoint format to the current one.

The values here say what earlier releases did. They never follow a default or a constant elsewhere in the code.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

FORMAT_VERSION = 2

Settings = dict[str, Any]
Weights = dict[str, Tensor]

# For all models and by model type: the fields that a config of format 1 may lack, with the values that it had.
_FORMAT_1_FIELDS: dict[str, Settings] = {
    "all": {
        "class_balance": 0.0,
        "transition_prior": False,
        "label_counts": None,
        "clip_deviations": 5.0,
        "benchmark_metrics": None,
        "task_details": {},
        "scripts": None,
        "text_languages": None,
        "center_by": None,
        "stream_means": {},
    },
    "mvfa": {
        "token_gain": 1.0,
        "context_overlap": 0.25,
        "entry_depth": 0.0,
        "tail_sees": "prompt",
        "text_scale": 1.0,
        "mute_harmful_streams": False,
        "muted_streams": [],
        "has_probe": False,
    },
}


def _config_from_1(stored: Settings) -> Settings:
    settings = _FORMAT_1_FIELDS["all"] | _FORMAT_1_FIELDS.get(stored["model_type"], {}) | stored
    codes = settings.pop("label_codes")
    if settings["task"] == "classes":
        codes = codes or range(len(settings["labels"]))
        settings["answers"] = [str(code).zfill(len(str(max(codes)))) for code in codes]
    else:
        low, high = settings["score_range"]
        tenths = round(high * 10) if low == -high and high in (1, 2, 3) else 30
        settings["answers"] = [f"{tenth / 10:+.1f}" for tenth in range(-tenths, tenths + 1)]
        settings["benchmark_metrics"] = {(-1, 1): "ch-sims", (-3, 3): "mosi"}.get((low, high), "none")
    if settings["calibration"] is not None:
        fitted = {name: value for name, value in settings["calibration"].items() if value is not None}
        fitted["conflict_share"] = fitted.pop("conflict_weight", 0.0)
        settings["calibration"] = fitted
    return settings


def _weights_from_1(stored: Settings, weights: Weights) -> Weights:
    weights = dict(weights)
    if stored["model_type"] == "almt":
        for name in [name for name in weights if name.startswith(("classifier.", "error_head."))]:
            weights[f"head.{name}"] = weights.pop(name)
        if stored["task"] == "scores":
            weights["head.min_spread"] = torch.tensor(0.05)
    # Format 1 knew only each value's mean and deviation. A row that lies four deviations out on average is flagged.
    for name, spec in stored["streams"].items():
        width, std = spec["width"], weights[f"standardizers.stream_{name}.std"]
        familiarity = {
            "center": weights[f"standardizers.stream_{name}.mean"].clone(),
            "scale": std.where(std > 0, math.inf),
            "components": torch.zeros(min(width, 32), width),
            "variances": torch.ones(min(width, 32) + 1),
            "magnitudes": torch.full((3, width), math.nan),
            "limits": torch.tensor([4.0, math.inf, math.inf]),
        }
        weights |= {f"familiarity.stream_{name}.{key}": value for key, value in familiarity.items()}
    return weights


class _Migration(NamedTuple):
    """The step from one format to the next. `weights` gets the config in the earlier format."""

    config: Callable[[Settings], Settings]
    weights: Callable[[Settings, Weights], Weights]


_MIGRATIONS = {1: _Migration(_config_from_1, _weights_from_1)}


def migrate_config(stored: Settings) -> Settings:
    """Return the contents of a `config.json` in the current format, or refuse a newer one."""
    if stored["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"This model has format version {stored['format_version']}, and this release of mvfa reads up to "
            f"{FORMAT_VERSION}. Upgrade mvfa."
        )
    for version in range(stored["format_version"], FORMAT_VERSION):
        stored = _MIGRATIONS[version].config(stored) | {"format_version": version + 1}
    return stored


def migrate_weights(stored: Settings, weights: Weights) -> Weights:
    """Return the weights that were saved beside the `config.json` with these contents, in the current format."""
    for version in range(stored["format_version"], FORMAT_VERSION):
        try:
            weights = _MIGRATIONS[version].weights(stored, weights)
        except KeyError as error:
            raise ValueError(f"The model's weights do not fit its config: {error} is missing.") from None
        stored = _MIGRATIONS[version].config(stored)
    return weights
