"""The settings that every model has: its task, its inputs, its pretrained text model and its calibration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import Field, field, fields
from typing import Any, ClassVar, Self

from transformers import PreTrainedConfig

from mvfa.backbone.loading import load_config
from mvfa.data.options import fold
from mvfa.data.rows import to_utterances
from mvfa.hub.references import pin
from mvfa.options import checked, option, refuse_unknown
from mvfa.tasks import Classes, Scores, Task, infer_task
from mvfa.utterance import Utterance

FORMAT_VERSION = 1
# What transformers itself passes to a config, or writes into one.
_INHERITED = ("model_type", "auto_map", "name_or_path", "_name_or_path", "torch_dtype", "use_cache")


@checked
class AffectConfig(PreTrainedConfig):
    """Base of the models' configs. `from_data` fills in all that follows from the training rows.

    Args:
        label_counts: The training rows of each class, for `class_balance`.
        streams: For each modality other than text, its `width` and, if it came as named columns, their `names`.
        feature_recipe: The `FeatureRecipe` that made the streams from media, with those modalities under
            `"modalities"`. `None` if the features came from elsewhere.
        source_fingerprint: Of the data set that a run trained on, so that evaluation leaves out its training rows.
        calibration: A `Calibration` as a dict, or `None` for an uncalibrated model.
    """

    default_backbone: ClassVar[str]

    task: str | None = option(None, "What to predict; inferred from the labels.", choices=["classes", "scores"])
    labels: list[str] | None = option(None, "The classes, in order; by default those of the training rows.")
    score_range: list[float] | None = option(None, "LOW HIGH of the scores; by default it covers the training rows.")
    modalities: list[str] | None = option(None, "Text and streams to use; by default all that the data has.")
    lowercase: bool | None = option(None, "Lower the text; by default if the training text is all upper case.")
    max_text_tokens: int = option(256, "Tokens of an utterance that are read; the rest is cut and counted.", low=1)
    max_frames: int = option(256, "Frames per stream; neighbouring frames of a longer one are averaged.", low=1)
    dropout: float = option(0.1, "Dropout in the trained layers.", low=0, high=0.95)
    modality_dropout: float = option(0.15, "Chance that training hides a modality of a row.", low=0, high=0.95)
    stream_noise: float = option(1.0, "Most noise added to streams in training, in standard deviations.", low=0)
    class_balance: float = option(0.0, "How far the choice of a class favours rare ones.", low=0, high=1)

    format_version: int = FORMAT_VERSION
    base_model_name_or_path: str | None = None
    base_model_revision: str | None = None
    label_codes: list[int] | None = None
    label_counts: list[int] | None = None
    streams: dict[str, dict[str, Any]] = field(default_factory=dict)
    feature_recipe: dict[str, Any] | None = None
    source_fingerprint: str | None = None
    calibration: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {self.format_version}, and this release of mvfa reads up to "
                f"{FORMAT_VERSION}. Upgrade mvfa."
            )
        known = [*(each.name for each in fields(self)), *_INHERITED]
        refuse_unknown(list(kwargs), known, type(self).__name__)
        if self.modalities is None:
            self.modalities = ["text", *self.streams]
        self.streams = {name: spec for name, spec in sorted(self.streams.items()) if name in self.modalities}
        self.task = self.task or ("scores" if self.score_range else "classes")
        if self.class_balance and not self.label_counts:
            raise ValueError("class_balance needs classes, and the `label_counts` that `from_data` records.")
        if self.labels:
            self.id2label = dict(enumerate(self.labels))
        super().__post_init__(**kwargs)

    @classmethod
    def options(cls) -> list[Field]:
        """The fields that users set."""
        return [each for each in fields(cls) if "help" in each.metadata]

    @classmethod
    def from_data(
        cls, data: Any, backbone: str | None = None, backbone_revision: str | None = None, **settings: Any
    ) -> Self:
        """A config for training on `data`: a `Dataset`, or a list of rows. Reads the backbone's config only."""
        rows = to_utterances(data)
        if any(row.media for row in rows):
            raise ValueError("The rows name media files. Turn them into features first, as `mvfa.train` does.")
        task = infer_task(rows, *(settings.pop(name, None) for name in ("task", "labels", "score_range")))
        if isinstance(task, Classes):
            counts = Counter(task.target(row) for row in rows if row.label is not None)
            settings |= {"labels": list(task.labels), "label_counts": [counts[at] for at in range(len(task.labels))]}
        else:
            settings["score_range"] = [task.low, task.high]

        streams = _describe_streams(rows)
        text = " ".join(row.text for row in rows)
        present = ["text"] * bool(text.strip()) + sorted(streams)
        settings["modalities"] = list(dict.fromkeys(map(fold, settings.get("modalities") or present)))
        if absent := [name for name in settings["modalities"] or ["text"] if name not in present]:
            raise ValueError(
                f"{rows[0].origin or 'The data'}: no training row has a value in the column {absent[0]!r}."
            )
        if settings.get("lowercase") is None:
            settings["lowercase"] = sum(map(str.isupper, text)) > 50 * sum(map(str.islower, text))
        settings = cls._suited_to(rows) | settings
        if cls._needs_backbone(settings["modalities"]):
            name, revision = pin(backbone or cls.default_backbone, backbone_revision)
            settings |= {"base_model_name_or_path": name, "base_model_revision": revision}
            settings |= cls._from_backbone(load_config(name, revision=revision))
        return cls(streams=streams, **settings)

    @classmethod
    def _suited_to(cls, rows: Sequence[Utterance]) -> dict[str, Any]:
        """Defaults that depend on the training rows."""
        return {}

    @classmethod
    def _needs_backbone(cls, modalities: Sequence[str]) -> bool:
        return "text" in modalities

    @classmethod
    def _from_backbone(cls, config: PreTrainedConfig) -> dict[str, Any]:
        """What the model must know of its backbone to be built without it."""
        raise NotImplementedError

    def training_defaults(self, rows: int) -> dict[str, Any]:
        """The training arguments that suit this model on this many labelled rows."""
        raise NotImplementedError

    def get_task(self) -> Task:
        if self.task == "scores" and self.score_range:
            return Scores(*self.score_range)
        if self.task == "classes" and self.labels:
            return Classes(tuple(self.labels), tuple(self.label_codes or ()))
        raise ValueError("The config needs `labels` or `score_range`. `from_data` infers them from training rows.")

    @property
    def uses_text(self) -> bool:
        return "text" in (self.modalities or ())

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: repositories import this class from the package, and hold no copy of its source."""


def _describe_streams(rows: Sequence[Utterance]) -> dict[str, dict[str, Any]]:
    streams: dict[str, dict[str, Any]] = {}
    for row in rows:
        for name, frames in row.streams.items():
            if name not in streams:
                streams[name] = {"width": frames.shape[1], "names": list(row.feature_names.get(name, ())) or None}
    return streams
