"""Matching a table's names of classes with a model's, as `happy` with `joy`."""

from collections.abc import Iterable, Sequence

# Each line has names that data sets give to one class. Neighbouring emotions, such as calm and neutral, are not here:
# whether to join those is the user's choice.
_SYNONYMS = (
    ("anger", "angry", "ang"),
    ("disgust", "disgusted", "dis"),
    ("fear", "fearful", "afraid", "scared", "fea"),
    ("joy", "joyful", "happy", "happiness", "hap"),
    ("neutral", "neutrality", "neu", "no emotion"),
    ("sadness", "sad"),
    ("surprise", "surprised", "sur"),
    ("positive", "pos"),
    ("negative", "neg"),
)
_MEANINGS = {name: names[0] for names in _SYNONYMS for name in names}


def match_labels(names: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """Return the known label that each name stands for, if any does, whatever the letter case.

    A name that is spelt as a known label takes that one. No two words get the same label, since a table that has both
    `joy` and `happy` may mean two things by them.

    Example:
        >>> match_labels(["Happy", "sad", "calm"], known=["joy", "neutral", "sadness"])
        {'Happy': 'joy', 'sad': 'sadness'}
    """
    spellings = {name: _spelling(name) for name in names}
    matches: dict[str, str] = {}
    for key in (_spelling, meaning):
        free = {key(label): label for label in known if label not in matches.values()}
        for spelling in spellings.values():
            if spelling not in matches and key(spelling) in free:
                matches[spelling] = free.pop(key(spelling))
    return {name: matches[spelling] for name, spelling in spellings.items() if spelling in matches}


def _spelling(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def meaning(name: str) -> str:
    """Return the one name that stands for a class's name and for all its synonyms."""
    return _MEANINGS.get(_spelling(name), _spelling(name))
