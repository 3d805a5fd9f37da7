"""The built-in `sample`: synthetic dialogues in which voice and face sometimes overturn the words."""

from pathlib import Path

import numpy as np

from mvfa.data.source import TABLE_OPTIONS, Source
from mvfa.utterance import Utterance

_SIZES = {"train": 400, "validation": 80, "test": 80}
_TURNS = 4
_WIDTHS = {"audio": 8, "video": 6}
_SPEAKERS = ("Ann", "Bo", "Cleo", "Dev", "Eli", "Fay")
_TOPICS = ("the trip", "the meeting", "the report", "the party", "the move", "the exam", "the dinner", "the game")
_PHRASES = {
    "anger": ("I am furious about {}!", "Who ruined {}?", "I have had enough of {}!", "How dare they cancel {}!"),
    "joy": ("I loved {}!", "What great news about {}!", "I am so happy with {}.", "Hooray, {} went well!"),
    "neutral": ("I wrote down the date of {}.", "When is {}?", "We can discuss {} later.", "Here is a note on {}."),
    "sadness": ("I feel so low about {}.", "I cried after {}.", "It hurts to think of {}.", "I will miss {}."),
}
_OVERTURNED = 0.3  # The share of rows whose words belong to another emotion.
_FLAT = 0.2  # The share of the other rows in which only the words show the emotion.


class SampleSource(Source):
    ignores = (*TABLE_OPTIONS, "columns")

    def recognised(self) -> bool:
        return self.path.name == "sample" and not self.path.exists()

    def files(self) -> list[Path]:
        return []

    def read(self) -> list[Utterance]:
        rng = np.random.default_rng(0)
        emotions = list(_PHRASES)
        rows = []
        # Each emotion has a direction, and all are equally far apart: (emotions, width).
        directions = {
            name: np.linalg.qr(rng.normal(size=(width, len(emotions))))[0].T for name, width in _WIDTHS.items()
        }
        for split, size in _SIZES.items():
            for number, felt in enumerate(rng.permutation(size) % len(emotions)):
                dialogue, turn = divmod(number, _TURNS)
                if turn == 0:
                    speakers, topic = rng.choice(_SPEAKERS, 2, replace=False), rng.choice(_TOPICS)
                overturned = rng.random() < _OVERTURNED
                said = (felt + overturned * rng.integers(1, len(emotions))) % len(emotions)
                strength = 1.5 if overturned or rng.random() > _FLAT else 0.0
                streams = {}
                for name, width in _WIDTHS.items():
                    manner = strength * directions[name][felt] + rng.normal(scale=0.4, size=width)
                    streams[name] = manner + rng.normal(scale=0.6, size=(rng.integers(4, 13), width))
                rows.append(
                    Utterance(
                        id=f"{split}-{number + 1}",
                        text=str(rng.choice(_PHRASES[emotions[said]])).format(topic),
                        label=emotions[felt],
                        speaker=str(speakers[turn % 2]),
                        dialogue=str(dialogue),
                        split=split,
                        streams=streams,
                        origin=f"sample, {split} row {number + 1}",
                    )
                )
        return [self.with_wanted_streams(row) for row in rows]
