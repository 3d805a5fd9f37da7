"""How predictions look: a colour for each class or range of scores, and a shape that says the same without colour."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mvfa.prediction.predictions import NO_PREDICTION

# Where a bar lies: above, across or below the line in the middle of its track, or standing on the track's floor.
UP, MIDDLE, DOWN, FLOOR = "up", "middle", "down", "floor"


class Colour(NamedTuple):
    """A colour in CSS's `oklch`, in which equal lightness looks equal for every hue."""

    lightness: float
    chroma: float
    hue: float

    def __str__(self) -> str:
        return f"oklch({self.lightness:.2f} {self.chroma} {self.hue})"

    @property
    def ink(self) -> str:
        """The colour of text that stands on this one."""
        return "#14171c" if self.lightness > 0.6 else "#fff"


@dataclass(frozen=True)
class Kind:
    """An entry of the legend: a class, or a range of scores.

    Attributes:
        code: Stands for it in a bar that is too narrow for its name.
        side: Whether its bars rise from the lane's line, as pleasant feelings do, hang from it, or lie across it.
        is_plain: Whether it is the absence of a feeling, and so never a strong moment.
    """

    name: str
    colour: Colour
    code: str = ""
    side: str = MIDDLE
    is_plain: bool = False


_GREY = Colour(0.72, 0.015, 260)
_WARM, _COOL = Colour(0.56, 0.19, 32), Colour(0.55, 0.11, 200)
# Each family of feelings, by how the words for it begin in the field's data sets.
_FAMILIES = {
    "ang|annoy|frustrat|rage|furi|愤怒|生气": Kind("", Colour(0.56, 0.21, 27), side=DOWN),
    "dis$|disgust|disapprov|contempt|厌恶": Kind("", Colour(0.68, 0.16, 132), side=DOWN),
    "fea|afraid|scared|anxi|nervous|stress|恐惧|害怕": Kind("", Colour(0.55, 0.19, 308), side=DOWN),
    "sad|grief|disappoint|remorse|悲伤|伤心|难过": Kind("", Colour(0.55, 0.14, 255), side=DOWN),
    "joy|hap|exc|amus|love|optimis|高兴|开心|快乐": Kind("", Colour(0.84, 0.17, 88), side=UP),
    "sur$|surpris|惊": Kind("", Colour(0.76, 0.13, 200)),
    "neg|消极|负面": Kind("", _WARM, side=DOWN),
    "pos$|positiv|积极|正面": Kind("", _COOL, side=UP),
    "calm|relax": Kind("", Colour(0.82, 0.06, 175), is_plain=True),
    "neu|baseline|none|other|中性|平静": Kind("", _GREY, is_plain=True),
}
_NEGATIONS = {"no", "non", "not"}
# The names of scores that run from unpleasant to pleasant.
_PLEASANTNESS = re.compile("v$|val|sentiment|pleas|polarity", re.IGNORECASE)
_UNPLEASANT_TO_PLEASANT = (_WARM, Colour(0.78, 0.12, 50), _GREY, Colour(0.79, 0.09, 195), _COOL)
UNPREDICTED = Kind(NO_PREDICTION, Colour(0.88, 0, 0), "?", is_plain=True)


@dataclass(frozen=True)
class Scale:
    """The range of a score, which the legend divides into equal bands.

    Attributes:
        name: It is empty if the model predicts no other score.
        colour: That of its highest band.
    """

    name: str
    low: float
    high: float
    colour: Colour

    @cached_property
    def is_intensity(self) -> bool:
        """Whether it says how strong one feeling is, so that its low end is plain, and not its middle."""
        return _family(self.name) is not None and not _PLEASANTNESS.match(self.name)

    def share(self, score: float) -> float:
        """Return where a score lies in the range, from 0 to 1."""
        return min(max((score - self.low) / (self.high - self.low), 0), 1)

    def written(self, score: float, exact: bool = False) -> str:
        """Return a score as text, with a sign if the range has negative scores."""
        digits = "g" if exact else ".1f" if self.high - self.low >= 5 else ".2f"
        return f"{score:{'+' if self.low < 0 else ''}{digits}}"

    @cached_property
    def bands(self) -> list[Kind]:
        """The legend's entries, from low to high."""
        codes = ("○", "+", "++", "+++") if self.is_intensity else ("−−", "−", "○", "+", "++")
        edges = [self.written(edge, exact=True) for edge in np.linspace(self.low, self.high, len(codes) + 1).round(6)]
        return [
            Kind(f"{self.name} {start} to {end}".strip(), colour, code, is_plain=code == "○")
            for code, colour, (start, end) in zip(codes, self._colours(len(codes)), pairwise(edges), strict=True)
        ]

    def _colours(self, count: int) -> Sequence[Colour]:
        if not self.name or _PLEASANTNESS.match(self.name):
            return _UNPLEASANT_TO_PLEASANT
        lightest, darkest = (0.88, 0.05), (min(self.colour.lightness, 0.7) - 0.1, self.colour.chroma)
        shades = np.linspace(lightest, darkest, count).round(2).tolist()
        return [Colour(lightness, chroma, self.colour.hue) for lightness, chroma in shades]


def scales_of(ranges: Mapping[str, tuple[float, float]]) -> dict[str, Scale]:
    """Return a scale for each of a task's `scales`, under the same name."""
    # The first hues differ most from those of pleasantness, which needs none itself.
    kinds = class_kinds(sorted(ranges, key=lambda name: bool(_PLEASANTNESS.match(name))))
    return {
        name: Scale(name if len(ranges) > 1 else "", low, high, kinds[name].colour)
        for name, (low, high) in ranges.items()
    }


def class_kinds(labels: Sequence[str]) -> dict[str, Kind]:
    """Give each class the colour of its family of feelings, or else a hue of its own."""
    kinds = {}
    members: Counter[str | None] = Counter()
    for label in labels:
        family = _family(label)
        earlier = members[family]
        members[family] += 1
        if family is None:
            # Hues that lie 137 degrees apart stay distinct however many there are.
            kind = Kind("", Colour(0.56 + 0.18 * (earlier % 2), 0.12, (285 + 137 * earlier) % 360))
        else:
            # Further classes of a family, such as excited beside happy, are other shades of it.
            kind = _FAMILIES[family]
            lightness = 0.45 + (kind.colour.lightness - 0.45 + 0.31 * earlier) % 0.45
            kind = replace(kind, colour=kind.colour._replace(lightness=lightness))
        kinds[label] = replace(kind, name=label, code=_code(label, labels))
    return kinds


def _family(label: str) -> str | None:
    words = re.findall(r"[^\W_]+", label.lower())
    if _NEGATIONS.intersection(words):
        return None
    return next((family for family in _FAMILIES if any(re.match(family, word) for word in words)), None)


def _code(label: str, labels: Sequence[str]) -> str:
    """Return a label's first two or three letters if no other has them, and otherwise its number."""
    for length in (2, 3):
        if sum(other[:length].lower() == label[:length].lower() for other in labels) == 1:
            return label[:length].capitalize()
    return str(labels.index(label) + 1)
