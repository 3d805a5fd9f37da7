"""Splits that keep each group, dialogue and media file on one side."""

import random
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import fmean

from mvfa.utterance import Utterance

SPLITS = ("train", "validation", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "validate", "val", "dev", "devel", "development", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@lru_cache(maxsize=64)
def split_name(typed: str) -> str:
    """Return our name for a split, or the text itself if it names none."""
    word = unicodedata.normalize("NFKC", typed).lower().strip(" .\t").removesuffix("set").rstrip(" _-")
    return _SPELLINGS.get(word, typed)


def assign_splits(rows: Sequence[Utterance]) -> list[str]:
    """Return each row's split, after checking the given ones and carving those that are missing.

    Validation rows are carved from training when there are none, and so are test rows when no row has a split.
    """
    names = [row.split for row in rows]
    if any(names):
        _check(rows)
        missing = ["validation"] if "train" in names and "validation" not in names else []
    else:
        names, missing = ["train"] * len(rows), ["test", "validation"]
    for split in missing:
        training = [position for position, name in enumerate(names) if name == "train"]
        for position in hold_out([rows[position] for position in training]):
            names[training[position]] = split
    return names


def carve(rows: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """Divide training rows into (train, validation), in the same way whatever the training seed."""
    held = hold_out(rows)
    return (
        [_moved(row, "train") for position, row in enumerate(rows) if position not in held],
        [_moved(row, "validation") for position, row in enumerate(rows) if position in held],
    )


def group_folds(
    rows: Sequence[Utterance], folds: int | None = None
) -> list[tuple[list[Utterance], list[Utterance], list[Utterance]]]:
    """Return (train, validation, test) for each fold, so that every group is tested once.

    Args:
        folds: How many folds to make, of about equal size. `None` leaves one group out at a time. Groups that share a
            dialogue or a media file count as one.
    """
    for row in rows:
        if not row.group:
            raise ValueError(f"{row.origin or row.id}, column 'group': cross-validation needs a group for every row.")
    units = _units(rows)
    if len(units) < 3 or not 2 <= (len(units) if folds is None else folds) <= len(units):
        raise ValueError(
            f"Cross-validation needs 3 groups or more, and from 2 folds to one per group. Groups: {len(units)}."
        )
    tests = units
    if folds is not None:
        tests = [[] for _ in range(folds)]
        for unit in sorted(units, key=len, reverse=True):
            min(tests, key=len).extend(unit)
    return [
        (
            *carve([row for position, row in enumerate(rows) if position not in test]),
            [_moved(rows[position], "test") for position in sorted(test)],
        )
        for test in map(set, tests)
    ]


def hold_out(rows: Sequence[Utterance]) -> set[int]:
    """Return the positions of a stratified sample: 15% of the labelled rows, or 10% from 2,000 of them."""
    labelled = [(unit, [rows[i].label for i in unit if rows[i].label is not None]) for unit in _units(rows)]
    labelled = [(unit, labels) for unit, labels in labelled if labels]
    left = Counter(label for _, labels in labelled for label in labels)
    share = 0.15 if left.total() < 2000 else 0.1
    scores = not any(isinstance(label, str) for label in left)

    def stratum(labels: list) -> float | str:
        return fmean(labels) if scores else str(min(labels, key=lambda label: (rarity[label], str(label))))

    def can_spare(labels: list) -> bool:
        """Whether training keeps a row of every class, or for scores any row, without these."""
        return len(labels) < left.total() if scores else all(left[k] > n for k, n in Counter(labels).items())

    rarity = dict(left)
    random.Random(0).shuffle(labelled)
    labelled.sort(key=lambda pair: stratum(pair[1]))
    held: set[int] = set()
    owed, total = 0.0, left.total()
    for unit, labels in labelled:  # Even steps through the sorted units give each stratum its share.
        owed += share * len(labels)
        if owed >= len(labels) / 2 and (len(labels) < total / 2 if scores else can_spare(labels)):
            held.update(unit)
            owed -= len(labels)
            left.subtract(labels)
    if held:
        return held
    spare = [unit for unit, labels in labelled if can_spare(labels)]
    if not spare:
        raise ValueError(
            "Too few labelled rows to set some aside while keeping every class in training, and each group, dialogue "
            "and media file whole. Add rows, or a 'split' column with train, validation and test."
        )
    smallest = min(spare, key=len)
    return set(smallest)


def _check(rows: Sequence[Utterance]) -> None:
    first: dict[str, Utterance] = {}
    for row in rows:
        if row.split not in SPLITS:
            raise ValueError(f"{row.origin}, column 'split': expected train, validation or test, not {row.split!r}.")
        if row.group and (other := first.setdefault(row.group.casefold(), row)).split != row.split:
            raise ValueError(
                f"{row.origin}, column 'group': {row.group!r} is in {row.split}, and also in {other.split} "
                f"({other.origin}), which would inflate the scores. Keep each group in one split."
            )


def _units(rows: Sequence[Utterance]) -> list[list[int]]:
    """Return the sets of positions that a shared group, dialogue or media file ties together."""
    parents = list(range(len(rows)))

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = position = parents[parents[position]]
        return position

    first: dict[Hashable, int] = {}
    for position, row in enumerate(rows):
        for tie in [("group", row.group.casefold()), ("dialogue", row.split, row.dialogue), *zip(row.media.values())]:
            if tie[-1]:
                parents[root(position)] = root(first.setdefault(tie, position))
    units = defaultdict(list)
    for position in range(len(rows)):
        units[root(position)].append(position)
    return list(units.values())


def _moved(row: Utterance, split: str) -> Utterance:
    # Dialogue ids are local to a split, so rows that come from different ones must not meet under one id.
    dialogue = f"{row.split}/{row.dialogue}" if row.dialogue and row.split else row.dialogue
    return replace(row, split=split, dialogue=dialogue)
