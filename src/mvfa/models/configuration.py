"""The settings that every model has: its task, its inputs, its pretrained text model and its calibration."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import Field, field, fields
from typing import Any, ClassVar, Literal, Self

from transformers import PreTrainedConfig

from mvfa.backbone.loading import load_config
from mvfa.data.options import fold
from mvfa.data.rows import to_utterances
from mvfa.media.features import extract_for_training
from mvfa.media.recipe import FeatureRecipe
from mvfa.models.centering import training_means
from mvfa.models.familiarity import common_scripts
from mvfa.models.migrations import FORMAT_VERSION, migrate_config
from mvfa.models.transitions import check_prior
from mvfa.options import checked, option, options_of, refuse_unknown
from mvfa.pinning import pin
from mvfa.starter import locate_model
from mvfa.tasks import TASKS, Classes, Task, find_task, infer_task, named_task, reads_several_labels
from mvfa.utterance import Utterance

# These are what transformers itself passes to a config, or writes into one.
_INHERITED = ("model_type", "auto_map", "name_or_path", "_name_or_path", "torch_dtype", "use_cache")
# A corpus with less than this share of lower-case letters was typed in capitals.
_LOWER_CASE_SHARE = 0.02


@checked
class AffectConfig(PreTrainedConfig):
    """Base of the models' configs. `from_data` fills in all that follows from the training rows.

    A saved config holds every field, and loading takes none from the defaults. So a new field needs a new
    `FORMAT_VERSION`, and in `migrations` the value that earlier models had.

    Args:
        answers: The LLM's answer for each class, or for each step of a score.
        label_counts: The training rows of each class, for `class_balance`.
        task_details: Whatever else a task stores about itself.
        streams: For each modality other than text, its `width` and, if it came as named columns, their `names`.
        stream_means: Each stream's mean frame in the training rows, to which `center_by` moves a person's own.
        scripts: The writing systems of the training text, such as `LATIN`. `None` if they are not known.
        text_languages: The languages that the model can read, such as `en`. The transcript of speech in any other
            is left out, so that it cannot outvote the voice. `None` reads all.
        feature_recipe: The `FeatureRecipe` that made the streams from media, with those modalities under
            `"modalities"`. `None` if the features came from elsewhere.
        source_fingerprint: Of the data set that a model of format 1 was trained on.
        calibration: What the task fitted on the validation rows, or `None` for an uncalibrated model.
    """

    title: ClassVar[str] = "Model"
    default_backbone: ClassVar[str]
    # Whether a saved model holds the weights of its backbone too.
    stores_backbone: ClassVar[bool] = False
    # The tasks that the model can learn, or `None` for any.
    supported_tasks: ClassVar[tuple[str, ...] | None] = None

    task: str | None = option(None, "What to predict; inferred from the labels.", from_data=True)
    labels: list[str] | None = option(
        None, "The classes or labels, in order; by default those of the training rows.", from_data=True
    )
    score_range: list[float] | None = option(
        None,
        "LOW HIGH of the scores, once or for each of several; by default it covers the training rows.",
        from_data=True,
    )
    benchmark_metrics: Literal["ch-sims", "mosi", "none"] | None = option(
        None, "Further metrics of scores; by default CH-SIMS's for ±1 and MOSI's for ±3.", from_data=True
    )
    modalities: list[str] | None = option(
        None, "Text and streams to use; by default all that the data has.", from_data=True
    )
    lowercase: bool | None = option(
        None, "Lower the text; by default if the training text is all upper case.", from_data=True
    )
    max_text_tokens: int = option(256, "Tokens of an utterance that are read; the rest is cut and counted.", low=1)
    max_frames: int = option(256, "Frames per stream; neighbouring frames of a longer one are averaged.", low=1)
    clip_deviations: float = option(5.0, "Standardised features are clipped at this many deviations.", low=1)
    center_by: Literal["group", "speaker"] | None = option(
        None, "Subtract each person's own baseline from the streams; it needs several rows of each."
    )
    dropout: float = option(0.1, "Dropout in the trained layers.", low=0, high=0.95)
    modality_dropout: float = option(0.15, "Chance that training hides a modality of a row.", low=0, high=0.95)
    stream_noise: float = option(1.0, "Most noise added to streams in training, in standard deviations.", low=0)
    class_balance: float = option(0.0, "How far the choice of a class favours rare ones, from 0 to 1.", low=0, high=1)
    transition_prior: bool = option(False, "Favour emotions that are near that of the speaker's previous turn.")

    format_version: int = FORMAT_VERSION
    base_model_name_or_path: str | None = None
    base_model_revision: str | None = None
    answers: list[str] | None = None
    label_counts: list[int] | None = None
    task_details: dict[str, Any] = field(default_factory=dict)
    streams: dict[str, dict[str, Any]] = field(default_factory=dict)
    stream_means: dict[str, list[float]] = field(default_factory=dict)
    scripts: list[str] | None = None
    text_languages: list[str] | None = None
    feature_recipe: dict[str, Any] | None = None
    source_fingerprint: str | None = None
    calibration: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        refuse_unknown(kwargs, [*(each.name for each in fields(self)), *_INHERITED], type(self).__name__)
        if self.modalities is None:
            self.modalities = ["text", *self.streams]
        self.streams = {name: spec for name, spec in sorted(self.streams.items()) if name in self.modalities}
        self.task = (named_task(self.task, labels=self.labels, score_range=self.score_range) or Classes).name
        if self.supported_tasks is not None and self.task not in self.supported_tasks:
            raise ValueError(
                f"An {self.title} predicts {' or '.join(self.supported_tasks)}. "
                f"For {self.task}, choose another --model_type."
            )
        if self._defines_task():
            self.answers = list(self.get_task().answers)
        if self.labels:
            self.id2label = dict(enumerate(self.labels))
        super().__post_init__(**kwargs)

    @classmethod
    def options(cls) -> list[Field]:
        """Return the fields that users set."""
        return options_of(cls)

    @classmethod
    def stored_fields(cls) -> set[str]:
        """Return the names of the fields that mvfa adds to those of every transformers config."""
        return {each.name for each in fields(cls)} - {each.name for each in fields(PreTrainedConfig)}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        """Read the config of a saved model, or of the `starter`."""
        return super().from_pretrained(locate_model(pretrained_model_name_or_path), **kwargs)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Read a saved config of this or any earlier format."""
        return super().from_dict(cls.migrated(config_dict), **kwargs)

    @classmethod
    def migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Bring a saved config to the current format, and refuse one that leaves a field to the defaults."""
        if "format_version" not in stored:
            return stored
        settings = migrate_config(stored)
        missing = cls.stored_fields() - settings.keys()
        if missing:
            raise ValueError(f"The model's config.json is damaged: it lacks {', '.join(sorted(missing))}.")
        return settings

    @classmethod
    def from_data(
        cls,
        data: Any,
        backbone: str | None = None,
        backbone_revision: str | None = None,
        defaults: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Make a config for training on some rows. Of the backbone, only its config is read.

        Args:
            data: The training rows: a `Dataset`, a `DataFrame` or a list.
            backbone: The Hub id or folder of the pretrained text model.
            backbone_revision: Its branch, tag or commit. The config records the commit.
            defaults: Settings from a recipe or an earlier model. Unlike `settings`, they may have no effect here.
            settings: Config fields. They take precedence over `defaults` and over what the rows suggest. For rows
                that name media files, whose features are then extracted, also fields of `FeatureRecipe`.

        Example:
            >>> config = MVFAConfig.from_data(data["train"], backbone="Qwen/Qwen3-8B", num_virtual_tokens=8)
        """
        several_labels = reads_several_labels(settings.get("task") or (defaults or {}).get("task"))
        rows = to_utterances(data, several_labels=several_labels)
        if any(row.media for row in rows):
            features = {each.name: settings.pop(each.name) for each in fields(FeatureRecipe) if each.name in settings}
            rows, settings["feature_recipe"] = extract_for_training(rows, features, settings.get("modalities"))
        stated = {name: value for name, value in {**(defaults or {}), **settings}.items() if value is not None}
        task = infer_task(rows, **stated)
        streams = _describe_streams(rows)
        modalities = _choose_modalities(rows, streams, stated.get("modalities"))

        chosen = {"lowercase": _is_upper_case(rows), "scripts": common_scripts([row.text for row in rows])}
        chosen |= task.count(rows) | cls._suited_to(rows) | stated
        chosen |= task.settings() | {"modalities": modalities, "streams": streams}
        means = training_means(rows, {name: spec for name, spec in streams.items() if name in modalities})
        chosen["stream_means"] = means | {
            name: mean for name, mean in stated.get("stream_means", {}).items() if len(mean) == len(means.get(name, ()))
        }
        if cls._needs_backbone(modalities):
            name, revision = pin(backbone or cls.default_backbone, backbone_revision)
            chosen |= {"base_model_name_or_path": name, "base_model_revision": revision}
            chosen |= cls._from_backbone(load_config(name, revision=revision))
        config = cls(**chosen)
        if config.transition_prior:
            check_prior(config, rows)
        return config

    @classmethod
    def _suited_to(cls, rows: Sequence[Utterance]) -> dict[str, Any]:
        """Return the defaults that depend on the training rows. Their fields are marked `from_data`."""
        return {}

    @classmethod
    def _needs_backbone(cls, modalities: Sequence[str]) -> bool:
        return "text" in modalities

    @classmethod
    def _from_backbone(cls, config: PreTrainedConfig) -> dict[str, Any]:
        """Return what the model must know of its backbone to be built without it."""
        raise NotImplementedError

    def training_defaults(self, rows: int) -> dict[str, Any]:
        """Return the training arguments that suit this model on this many labelled rows."""
        raise NotImplementedError

    def inherited_settings(self, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields that a model keeps when it is fine-tuned from this one.

        Args:
            task: The new model's task.
            given: The settings that the user gave for the new model.
        """
        not_of_the_task = _settings_of_other_tasks(task)
        settings = {
            each.name: getattr(self, each.name)
            for each in self.options()
            if not each.metadata.get("from_data") and each.name not in not_of_the_task
        }
        if given.get("center_by", self.center_by):
            # The new people are then moved to where the inherited weights expect them.
            settings["stream_means"] = self.stream_means
        return settings

    def unused_settings(self) -> dict[str, str]:
        """Map each setting that has no effect on this model to the reason, which completes "has no effect ..."."""
        unused = dict.fromkeys(_settings_of_other_tasks(self.get_task()), f"on a model of {self.task}")
        if not self.streams:
            unused |= dict.fromkeys(("max_frames", "stream_noise", "center_by"), "without streams")
        if not self.uses_text:
            unused |= dict.fromkeys(("lowercase", "max_text_tokens"), "without text")
        return unused

    def refuse_unused(self, given: Mapping[str, Any]) -> None:
        """Raise a `ValueError` if a setting that a user changed from its default would be ignored."""
        unused = self.unused_settings()
        for each in self.options():
            default = each.default_factory() if callable(each.default_factory) else each.default
            value = getattr(self, each.name)
            # A key such as `decoding=median` stands for one value of a setting.
            reason = unused.get(each.name) or unused.get(f"{each.name}={value}")
            if reason and each.name in given and value != default:
                raise ValueError(f"{each.name}={value} has no effect {reason}. Leave it out.")

    def card_rows(self) -> dict[str, str]:
        """Return the settings that are particular to this type of model, as named lines of plain text."""
        return {}

    def _defines_task(self) -> bool:
        return all(getattr(self, name) for name in find_task(str(self.task)).defined_by)

    def get_task(self) -> Task:
        """Return the object that owns all that depends on the kind of label."""
        if not self._defines_task():
            raise ValueError("The config needs `labels` or `score_range`. `from_data` infers them from training rows.")
        return find_task(str(self.task)).from_config(self)

    @property
    def uses_text(self) -> bool:
        return "text" in (self.modalities or ())

    def reads(self, language: str) -> bool:
        """Whether the model can read a transcript in this language. That of a text which was given is empty."""
        return not language or self.text_languages is None or language in self.text_languages

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: repositories import this class from the package, and hold no copy of its source."""


def _settings_of_other_tasks(task: Task) -> set[str]:
    return {name for each in TASKS.values() for name in each.other_settings} - set(task.other_settings)


def _describe_streams(rows: Sequence[Utterance]) -> dict[str, dict[str, Any]]:
    streams: dict[str, dict[str, Any]] = {}
    for row in rows:
        for name, frames in row.streams.items():
            if name not in streams:
                streams[name] = {"width": frames.shape[1], "names": list(row.feature_names.get(name, ())) or None}
    return streams


def _choose_modalities(rows: Sequence[Utterance], streams: Mapping[str, Any], given: Sequence[str] | None) -> list[str]:
    has_text = any(row.text.strip() for row in rows)
    present = ["text", *sorted(streams)] if has_text else sorted(streams)
    modalities = list(dict.fromkeys(map(fold, given or present or ["text"])))
    for name in modalities:
        if name not in present:
            raise ValueError(f"{rows[0].origin or 'The data'}: no training row has a value in the column {name!r}.")
    return modalities


def _is_upper_case(rows: Sequence[Utterance]) -> bool:
    text = "".join(row.text for row in rows)
    return sum(map(str.islower, text)) < _LOWER_CASE_SHARE * sum(map(str.isupper, text))
