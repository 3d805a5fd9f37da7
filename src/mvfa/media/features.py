"""What training and prediction ask of media. No media library is imported until a row names a clip."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from mvfa.media.recipe import FeatureRecipe, extracted_modalities, recipe_settings
from mvfa.processes import ALONE, Processes
from mvfa.utterance import Utterance

if TYPE_CHECKING:
    import torch

    from mvfa.media.extraction import Extractor

# A model counts as one of speech if this share of its training clips held some.
SPEECH_ONLY_SHARE = 0.95
SPEECH_NOT_CHECKED = "speech not checked"


def extract_for_training(
    rows: Sequence[Utterance],
    settings: Mapping[str, Any],
    modalities: Collection[str] | None = None,
    device: "str | torch.device | None" = None,
    processes: Processes = ALONE,
) -> tuple[list[Utterance], dict[str, Any] | None]:
    """Turn a run's media into features and transcripts.

    Args:
        rows: The rows of all splits. Whether the model is one of speech is decided on those whose `split` is
            `train`, or on all if none is.
        settings: Fields of `FeatureRecipe`.
        modalities: Those that the run uses. By default, all that the media can give.
        device: Where the encoders run.
        processes: Those that share the clips.

    Returns:
        The rows in their order, and the recipe to store in the model's config, or `None` if nothing was extracted.
    """
    wanted = _possible_modalities(rows)
    if modalities:
        wanted &= {" ".join(name.lower().split()) for name in modalities}
    if not wanted:
        return [replace(row, media={}) if row.media else row for row in rows], None

    from mvfa.media.extraction import Extractor
    from mvfa.media.speech import can_detect_speech

    recipe = FeatureRecipe(**settings).pinned(wanted)
    stored = asdict(recipe) | {"modalities": sorted(wanted - {"text"})}
    extractor = Extractor(recipe, device=device, processes=processes)
    extracted = extractor(rows, wanted)
    if "audio" in wanted and can_detect_speech():
        speech = extractor.has_speech(rows)
        stored["speech_only"] = _is_speech_only(rows, speech)
        if stored["speech_only"]:
            extracted = _mark_no_speech(extracted, speech, drop_audio=True)
    return extracted, stored


class StoredFeatures:
    """Turns media into features and transcripts exactly as a model's training did.

    Args:
        stored: The `feature_recipe` of the model's config.
        device: Where the encoders run. Like `processes`, it may be set later.
        processes: Those that share the clips.
    """

    def __init__(
        self, stored: Mapping[str, Any] | None, device: "str | torch.device | None" = None, processes: Processes = ALONE
    ) -> None:
        self.stored = stored or {}
        self.device = device
        self.processes = processes
        self._extractors: dict[str, Extractor] = {}

    def __call__(self, rows: list[Utterance], streams: Collection[str], uses_text: bool) -> list[Utterance]:
        """Return the rows, with what the model takes from their media filled in.

        Args:
            rows: With or without media.
            streams: The names of the model's streams.
            uses_text: Whether the model reads text, so that a clip without any is transcribed.
        """
        with_media = [row for row in rows if row.media]
        if not with_media:
            return rows
        self._check_computable(with_media, streams)
        wanted = [name for name in streams if name in extracted_modalities(self.stored)]
        if uses_text and not all(row.text for row in with_media):
            wanted.append("text")
        if not wanted:
            return rows
        extracted = self._extractor()(rows, wanted)
        return self._check_speech(rows, extracted) if "audio" in wanted else extracted

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as a data loader's worker gets, loads its own encoders if it needs them."""
        return vars(self) | {"_extractors": {}}

    def _extractor(self) -> "Extractor":
        from mvfa.media.extraction import Extractor

        place = str(self.device)
        if place not in self._extractors:
            self._extractors = {place: Extractor(FeatureRecipe(**recipe_settings(self.stored)), device=self.device)}
        self._extractors[place].processes = self.processes
        return self._extractors[place]

    def _check_computable(self, rows: Sequence[Utterance], streams: Collection[str]) -> None:
        extracted = extracted_modalities(self.stored)
        made_elsewhere = [name for name in streams if name not in extracted]
        for row in rows:
            has_only_media = not extracted and not row.streams
            for name in made_elsewhere:
                if name not in row.streams and (name in row.media or has_only_media):
                    raise ValueError(
                        f"{row.origin or f'Row {row.id}'} names a media file, but this model was trained on {name} "
                        "features that were made elsewhere and cannot be computed here. Give it those features, or "
                        "train a model on media files."
                    )

    def _check_speech(self, rows: Sequence[Utterance], extracted: list[Utterance]) -> list[Utterance]:
        from mvfa.media.speech import can_detect_speech

        speech_only = self.stored.get("speech_only")
        if speech_only is False:
            return extracted
        if can_detect_speech():
            # A model whose training clips were not checked keeps its audio, and only the status tells.
            return _mark_no_speech(extracted, self._extractor().has_speech(rows), drop_audio=bool(speech_only))
        if speech_only is None:
            return extracted
        return [
            _with_note(after, SPEECH_NOT_CHECKED) if "audio" in after.streams.keys() - before.streams.keys() else after
            for before, after in zip(rows, extracted, strict=True)
        ]


def _possible_modalities(rows: Sequence[Utterance]) -> set[str]:
    possible: set[str] = set()
    for row in rows:
        possible.update(row.media)
        if "video" in row.media and "audio" not in row.streams:
            possible.add("audio")
        if row.media and not row.text:
            possible.add("text")
    return possible


def _is_speech_only(rows: Sequence[Utterance], speech: Sequence[bool | None]) -> bool:
    heard = [(row.split, answer) for row, answer in zip(rows, speech, strict=True) if answer is not None]
    answers = [answer for split, answer in heard if split == "train"] or [answer for _, answer in heard]
    return bool(answers) and sum(answers) >= SPEECH_ONLY_SHARE * len(answers)


def _mark_no_speech(rows: Sequence[Utterance], speech: Sequence[bool | None], drop_audio: bool) -> list[Utterance]:
    from mvfa.media.stages import NO_SPEECH

    marked = list(rows)
    for index, (row, answer) in enumerate(zip(rows, speech, strict=True)):
        if answer is False:
            streams = {name: frames for name, frames in row.streams.items() if name != "audio" or not drop_audio}
            marked[index] = _with_note(replace(row, streams=streams), NO_SPEECH)
    return marked


def _with_note(row: Utterance, note: str) -> Utterance:
    return row if note in row.notes else replace(row, notes=(*row.notes, note))
