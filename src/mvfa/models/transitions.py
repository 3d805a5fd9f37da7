"""What `transition_prior` needs to know of the data: where each class lies, and each row's previous turn.

The prior itself is in `mvfa.prediction.transitions`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mvfa.models.dialogues import dialogues_of
from mvfa.tasks import Classes
from mvfa.tasks.label_names import meaning
from mvfa.utterance import Utterance

if TYPE_CHECKING:
    from mvfa.models.configuration import AffectConfig
    from mvfa.models.processing import Example

# Valence and arousal from -1 to 1. These are our own rough readings of Russell's circumplex, and not measurements.
PLACES = {
    "anger": (-0.6, 0.8),
    "bored": (-0.4, -0.7),
    "calm": (0.5, -0.7),
    "contempt": (-0.6, 0.2),
    "disgust": (-0.7, 0.4),
    "excited": (0.7, 0.8),
    "fear": (-0.7, 0.7),
    "frustrated": (-0.6, 0.4),
    "joy": (0.8, 0.5),
    "negative": (-0.7, 0.0),
    "neutral": (0.0, 0.0),
    "positive": (0.7, 0.0),
    "sadness": (-0.7, -0.4),
    "surprise": (0.2, 0.8),
}


def class_distances(labels: Sequence[str]) -> np.ndarray:
    """Return (classes, classes), how far apart the classes are in valence and arousal."""
    places = np.array([PLACES[meaning(label)] for label in labels], np.float32)
    return np.linalg.norm(places[:, None] - places, axis=-1)


def check_prior(config: "AffectConfig", rows: Sequence[Utterance]) -> None:
    """Refuse a prior that could do nothing for a model with this config and these training rows."""
    if config.task != Classes.name or getattr(config, "decoding", None) == "greedy":
        raise ValueError("transition_prior is for a model of classes that does not decode greedily. Leave it out.")
    if unknown := [label for label in config.labels or () if meaning(label) not in PLACES]:
        raise ValueError(
            f"transition_prior knows no valence and arousal for {', '.join(map(repr, unknown[:10]))}. It knows "
            f"{', '.join(PLACES)}. Rename the classes with --label_map, or give --no_transition_prior."
        )
    if all(len({rows[index].speaker for index in turns}) == len(turns) for turns in dialogues_of(rows)):
        raise ValueError(
            "transition_prior needs dialogues in which a speaker has several turns, and the training rows have none. "
            "Add a 'dialogue' column, or give --no_transition_prior."
        )


class LatestTurns:
    """Each speaker's latest turn in one dialogue. Turns without a speaker count as one person's."""

    def __init__(self) -> None:
        self._by_speaker: dict[str, Example] = {}

    def link(self, example: "Example") -> "Example":
        """Return the dialogue's next turn with its `previous`."""
        return replace(example, previous=self._by_speaker.get(example.row.speaker))

    def add(self, example: "Example") -> None:
        """Remember a turn, unless it has nothing to predict from."""
        if example.modalities:
            self._by_speaker[example.row.speaker] = replace(example, previous=None)


def with_previous_turns(examples: Sequence["Example"]) -> list["Example"]:
    """Give each example its `previous`, which it then keeps in whatever company it is predicted."""
    linked = list(examples)
    for turns in dialogues_of([example.row for example in examples]):
        latest = LatestTurns()
        for index in turns:
            linked[index] = latest.link(examples[index])
            latest.add(examples[index])
    return linked
