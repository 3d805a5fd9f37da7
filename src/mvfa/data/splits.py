"""Dividing rows into training, validation and test rows, so that the held-out ones are new to a model.

The result depends on the rows' content alone: not on their order, the training seed, or the modalities in use.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from mvfa.data.collector import collector_paused
from mvfa.data.identity import Keys
from mvfa.data.options import SPLITS
from mvfa.data.protocol import Protocol
from mvfa.data.units import FIRM_TIES, Ties, Unit
from mvfa.utterance import LabelValues, Utterance

_HELD_OUT_SHARE = 0.15
_LARGE_HELD_OUT_SHARE = 0.1
_LARGE_ROWS = 2000
# With fewer speakers, holding out two of them would cost half of the training rows.
_MIN_SPEAKERS = 5
_MIN_TRAINING_SHARE = 0.4
# Below this many labelled rows, the validation rows that could be set aside are too few to calibrate on.
CROSS_VALIDATION_ROWS = 400
MIN_FOLDS = 3
NO_FOLD = -1
# Where speakers share a few stock answers, keeping the speakers apart matters more than those repeats.
_TOLERATED_REPEATS = 0.1


@dataclass(frozen=True)
class Partition:
    """One division of a data set.

    Attributes:
        names: The split of each row, by position.
        repeats: The positions of the validation and test rows that a model cannot tell from a training row.
        protocol: How the division came about.
        keys: The `row_keys` of the rows.
    """

    names: list[str]
    repeats: list[int]
    protocol: Protocol
    keys: list[Keys] = field(compare=False, repr=False)

    def parts(self, rows: Sequence[Utterance]) -> dict[str, list[Utterance]]:
        """Return the rows of each split that has any, in their order.

        Args:
            rows: The rows that were divided, or the same rows with features in place of their media.
        """
        parts: dict[str, list[Utterance]] = {split: [] for split in SPLITS}
        moves = {(row.split, name) for row, name in zip(rows, self.names, strict=True)}
        mixes_splits = len(moves) > len(set(self.names))
        for row, name in zip(rows, self.names, strict=True):
            if mixes_splits and row.dialogue and row.split:
                # Dialogue names are local to a split, so rows from different ones must not meet under one name.
                row = replace(row, dialogue=f"{row.split}/{row.dialogue}")
            parts[name].append(row if row.split == name else replace(row, split=name))
        return {split: part for split, part in parts.items() if part}


@dataclass(frozen=True)
class Folds:
    """A division of the training rows for cross-validation.

    Attributes:
        count: The number of folds.
        numbers: Each held-out row's fold, by its origin, id and group. Extracting features leaves those as they are.
    """

    count: int
    numbers: dict[tuple[str, str, str], int]

    def of(self, row: Utterance) -> int:
        """Return a row's fold, or `NO_FOLD` if it is never held out."""
        return self.numbers.get(_fold_key(row), NO_FOLD)


@collector_paused()
def partition(rows: Sequence[Utterance], carve: bool = True) -> Partition:
    """Check the splits that the rows name, and carve those that are missing.

    Validation rows are carved from training when there are none, and so are test rows when no row has a split. Each
    takes a stratified 15% of the labelled rows, or 10% from 2,000 of them. A group, a dialogue and a media file are
    never divided. Nor are copies of a row, speakers and repeated ids, where enough rows remain to carve.

    Args:
        rows: The rows as they were read, before any media file became features.
        carve: Whether to carve at all. If not, all rows that name no other split are training rows.
    """
    names = [row.split for row in rows]
    if any(names):
        _check_given(rows)
        missing = ["validation"] if "train" in names and "validation" not in names else []
    else:
        names = ["train"] * len(rows)
        missing = ["test", "validation"]
    return _carved(Ties(rows), names, missing if carve else [])


@collector_paused()
def fold_partitions(rows: Sequence[Utterance], folds: int | None = None) -> list[Partition]:
    """Divide rows for cross-validation by group, or by speaker if they have no groups. Each row is tested once.

    Args:
        rows: The rows as they were read. Any splits that they name are ignored.
        folds: How many folds to make, of about equal size. `None` leaves one group or speaker out at a time. Those
            that share a dialogue or a media file count as one.
    """
    by = "group" if any(row.group for row in rows) or not any(row.speaker for row in rows) else "speaker"
    for row in rows:
        if not getattr(row, by):
            raise ValueError(
                f"{row.origin or row.id}, column {by!r}: cross-validation needs a group for every row, or else a "
                "speaker for every row."
            )
    ties = Ties(rows)

    def test_folds(kept: Sequence[str], strict: bool) -> list[list[str]]:
        units = ties.units(kept, range(len(rows)))
        count = len(units) if folds is None else folds
        if len(units) < MIN_FOLDS or not 2 <= count <= len(units):
            raise ValueError(
                f"Cross-validation needs {MIN_FOLDS} {by}s or more, and from 2 folds to one per {by}. The data "
                f"has {len(units)}, where those that share a dialogue or a media file count as one."
            )
        if strict and 2 * max(map(len, units)) > len(rows):
            raise ValueError("One unit holds most of the rows.")
        divisions = []
        for test in map(set, _deal(units, count)):
            names = ["test" if position in test else "train" for position in range(len(rows))]
            divisions.append(_carve(rows, names, ["validation"], units))
        return divisions

    kept, divisions = _with_most_ties(ties, (*FIRM_TIES, by), test_folds)
    protocol = Protocol(carved=["validation", "test"], folds=len(divisions), kept_apart=list(kept))
    return [_described(ties, names, protocol) for names in divisions]


def training_folds(rows: Sequence[Utterance], most: int) -> tuple[Folds, list[str]]:
    """Divide labelled rows, as they were read, into at most `most` folds.

    Returns:
        The folds, and the ties that none of them cuts. Those are as many as the rows leave room for.
    """
    if len(rows) < MIN_FOLDS:
        raise ValueError(
            f"Cross-validation needs {MIN_FOLDS} or more labelled training rows that are new to the model."
        )
    ties = Ties(rows)
    labels = _single_labels(rows)

    def held_out(kept: Sequence[str], strict: bool) -> list[list[str]]:
        units = ties.units(kept, range(len(rows)))
        if len(units) < MIN_FOLDS or 2 * max(map(len, units)) > len(rows):
            raise ValueError("The rows are tied into too few units.")
        # Dealing units in the order of their labels gives each fold its share of each label.
        units.sort(key=lambda unit: _sortable(labels[unit[0]]))
        folds = map(set, _deal(units, min(len(units), most)))
        return [["validation" if row in fold else "train" for row in range(len(rows))] for fold in folds]

    # All rows may be of one person, or even of one recording. The last choice always succeeds.
    for firm in (FIRM_TIES, ("dialogue", "media file"), ()):
        with suppress(ValueError):
            kept, divisions = _with_most_ties(ties, firm, held_out)
            break
    numbers = [names.index("validation") for names in zip(*divisions, strict=True)]
    return Folds(len(divisions), dict(zip(map(_fold_key, rows), numbers, strict=True))), list(kept)


def _fold_key(row: Utterance) -> tuple[str, str, str]:
    return row.origin, row.id, row.group


def _single_labels(rows: Sequence[Utterance]) -> list[Any]:
    """Return the class or score by which each row is stratified. Of several names, it is the rarest that leads."""
    leading = {row.label: row.label.leading() for row in rows if isinstance(row.label, LabelValues)}
    counts = Counter(name for row in rows if isinstance(row.label, LabelValues) for name in leading[row.label])
    single: dict[Any, Any] = {
        label: min(names, key=lambda name: (counts[name], name), default="") for label, names in leading.items()
    }
    return [single.get(row.label, row.label) for row in rows]


def _sortable(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _deal(units: Sequence[Unit], count: int) -> list[Unit]:
    """Join units into this many folds of about equal size."""
    folds: list[Unit] = [[] for _ in range(count)]
    for unit in sorted(units, key=len, reverse=True):
        min(folds, key=len).extend(unit)
    return folds


def assign_splits(rows: Sequence[Utterance]) -> list[str]:
    """Return the split of each row, as `partition` decides it."""
    return partition(rows).names


def group_folds(
    rows: Sequence[Utterance], folds: int | None = None
) -> list[tuple[list[Utterance], list[Utterance], list[Utterance]]]:
    """Return the (train, validation, test) rows of each fold that `fold_partitions` makes."""
    parts = [fold.parts(rows) for fold in fold_partitions(rows, folds)]
    return [(part["train"], part["validation"], part["test"]) for part in parts]


def _check_given(rows: Sequence[Utterance]) -> None:
    first: dict[str, Utterance] = {}
    for row in rows:
        if row.split not in SPLITS:
            raise ValueError(f"{row.origin}, column 'split': expected train, validation or test, not {row.split!r}.")
        other = first.setdefault(row.group.casefold(), row)
        if row.group and other.split != row.split:
            raise ValueError(
                f"{row.origin}, column 'group': {row.group!r} is in {row.split}, and also in {other.split} "
                f"({other.origin}), which would inflate the scores. Keep each group in one split. If the column "
                "holds something other than people or recordings, ignore it with --columns group="
            )


def _carved(ties: Ties, names: list[str], missing: Sequence[str]) -> Partition:
    """Carve the `missing` splits from the rows that `names` puts in training."""
    rows = ties.rows
    protocol = Protocol(given=[split for split in SPLITS[1:] if split in names], carved=list(reversed(missing)))
    if not missing:
        return _described(ties, names, protocol)
    training = [position for position, name in enumerate(names) if name == "train"]
    labelled = [position for position in training if rows[position].label is not None]

    def carved(kept: Sequence[str], strict: bool) -> list[list[str]]:
        units = ties.units(kept, training)
        if "speaker" in kept:
            spoken = [unit for unit in units if any(rows[position].speaker for position in unit)]
            if len(spoken) < _MIN_SPEAKERS or 2 * max(map(len, spoken)) > len(training):
                raise ValueError("There are too few speakers who never meet.")
        result = _carve(rows, names, missing, units)
        sizes = Counter(result[position] for position in labelled)
        too_small = min(sizes[split] for split in missing) < _share(len(labelled)) * sizes["train"] / 2
        if strict and (too_small or sizes["train"] < _MIN_TRAINING_SHARE * len(labelled)):
            raise ValueError("The splits are far from their shares.")
        return [result]

    kept, (result,) = _with_most_ties(ties, FIRM_TIES, carved)
    return _described(ties, result, replace(protocol, kept_apart=list(kept)))


def _with_most_ties(
    ties: Ties, firm: Sequence[str], divide: Callable[[Sequence[str], bool], list[list[str]]]
) -> tuple[tuple[str, ...], list[list[str]]]:
    """Divide the rows under as many ties as they leave room for. Returns the ties that held, and the divisions.

    Args:
        firm: The ties that must hold.
        divide: Gives one or more divisions under some ties, or raises a `ValueError`. Its second argument says
            whether it should also refuse lopsided ones.
    """
    choices = [(("copy", "speaker"), 1), (("speaker",), _TOLERATED_REPEATS), (("copy",), 1), (("speaker",), 1), ((), 1)]
    firm = ties.present(firm)
    for wanted, most_repeats in choices:
        for kept in dict.fromkeys([ties.present([*firm, *wanted, "id"]), ties.present([*firm, *wanted])]):
            if kept == firm or ("speaker" in wanted and "speaker" not in kept):
                continue
            try:
                divisions = divide(kept, True)
            except ValueError:
                continue
            held_out = sum(len(names) - names.count("train") for names in divisions)
            if most_repeats == 1 or sum(len(ties.repeats(names)) for names in divisions) <= most_repeats * held_out:
                return kept, divisions
    return firm, divide(firm, False)


def _carve(rows: Sequence[Utterance], names: list[str], missing: Sequence[str], units: list[Unit]) -> list[str]:
    """Return `names` with some whole units moved from training to each of the `missing` splits."""
    names = list(names)
    labels = _single_labels(rows)
    for split in missing:
        for unit in _hold_out(labels, [unit for unit in units if names[unit[0]] == "train"]):
            for position in unit:
                names[position] = split
    return names


def _share(labelled_rows: int) -> float:
    return _HELD_OUT_SHARE if labelled_rows < _LARGE_ROWS else _LARGE_HELD_OUT_SHARE


def _hold_out(row_labels: Sequence[Any], units: list[Unit]) -> list[Unit]:
    """Return a stratified sample of the units, which leaves training a row of every class."""
    labelled: list[tuple[Unit, list[Any]]] = []
    for unit in units:
        labels = [row_labels[position] for position in unit if row_labels[position] is not None]
        if labels:
            labelled.append((unit, labels))
    left = Counter(label for _, labels in labelled for label in labels)
    total = left.total()
    are_scores = not any(isinstance(label, str) for label in left)

    def stratum(labels: list[Any]) -> Any:
        """Return a unit's mean score, or its rarest class."""
        return fmean(labels) if are_scores else str(min(labels, key=lambda label: (left[label], str(label))))

    def can_spare(labels: list[Any], most_rows: float) -> bool:
        if are_scores:
            return len(labels) < most_rows
        return all(left[label] > labels.count(label) for label in set(labels))

    # Even steps through the units, sorted by stratum, give each stratum its share.
    labelled.sort(key=lambda pair: stratum(pair[1]))
    held = []
    owed = 0.0
    share = _share(total)
    for unit, labels in labelled:
        owed += share * len(labels)
        if owed >= len(labels) / 2 and can_spare(labels, total / 2):
            held.append(unit)
            owed -= len(labels)
            left.subtract(labels)
    if held:
        return held
    spare = [unit for unit, labels in labelled if can_spare(labels, total)]
    if not spare:
        raise ValueError(
            "Too few labelled rows to set some aside while keeping every class in training, and each group, dialogue "
            "and media file whole. Add rows, or a 'split' column with train, validation and test. A 'group' column "
            "that holds something other than people or recordings can be ignored with --columns group="
        )
    return [min(spare, key=len)]


def _described(ties: Ties, names: list[str], protocol: Protocol) -> Partition:
    """Count what the held-out rows share with the training rows."""
    labelled: dict[str, list[Utterance]] = {split: [] for split in SPLITS}
    for row, name in zip(ties.rows, names, strict=True):
        if row.label is not None:
            labelled[name].append(row)
    repeats = ties.repeats(names)
    counts: dict[str, Any] = {}
    for split in ("validation", "test"):
        counts[f"{split}_rows"] = len(labelled[split])
        counts[f"repeated_{split}_rows"] = sum(names[position] == split for position in repeats)
    for column in ("speaker", "group"):
        tested = {getattr(row, column).casefold() for row in labelled["test"]} - {""}
        trained = {getattr(row, column).casefold() for row in labelled["train"]}
        counts[f"test_{column}s"] = len(tested)
        counts[f"seen_test_{column}s"] = len(tested & trained)
    return Partition(names, repeats, replace(protocol, **counts), ties.keys)
