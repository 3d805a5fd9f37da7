import json
import random
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

from mvfa.data.protocol import Protocol
from mvfa.data.splits import assign_splits, fold_partitions, group_folds, partition
from mvfa.utterance import Utterance


def carve(rows):
    """Divide training rows into (train, validation)."""
    rows = [replace(row, split="train") for row in rows]
    parts = partition(rows).parts(rows)
    return parts["train"], parts["validation"]


def test_carving_is_stratified_and_leaves_a_rare_class_in_training():
    labels = ["a"] * 300 + ["b"] * 100 + ["rare"] + [None] * 50
    train, validation = carve([Utterance(id=str(n), label=label) for n, label in enumerate(labels)])
    assert Counter(row.label for row in validation) == {"a": 45, "b": 15}
    assert len(train) == len(labels) - 60 and {row.split for row in validation} == {"validation"}


def test_carved_scores_cover_their_range():
    _, validation = carve([Utterance(id=str(n), label=n / 100) for n in range(200)])
    assert Counter(int(row.label * 2.5) for row in validation) == dict.fromkeys(range(5), 6)


@pytest.mark.parametrize("seed", range(10))
def test_groups_dialogues_and_media_stay_whole(seed):
    rng = random.Random(seed)

    def maybe():
        return str(rng.randrange(30)) if rng.random() < 0.3 else ""

    rows = [
        Utterance(id=str(n), label=rng.choice("abc"), group=maybe(), dialogue=maybe(), media={"video": maybe()})
        for n in range(150)
    ]
    names = assign_splits(rows)
    assert set(names) == {"train", "validation", "test"} and names == assign_splits(rows)
    for key in (lambda row: row.group, lambda row: row.dialogue, lambda row: row.media["video"]):
        pairs = {(key(row), name) for row, name in zip(rows, names, strict=True) if key(row)}
        assert len(pairs) == len(dict(pairs))


def test_one_group_cannot_be_carved():
    with pytest.raises(ValueError, match="Too few"):
        carve([Utterance(id=str(n), label="ab"[n % 2], group="g") for n in range(20)])


@pytest.mark.parametrize(("folds", "count"), [(None, 6), (3, 3)])
def test_folds_test_each_group_once_and_keep_dialogues_apart(folds, count):
    rows = [
        Utterance(id=f"{g}.{n}", label="ab"[n], group=str(g), dialogue=str(g % 3), split="train" if g < 3 else "test")
        for g in range(6)
        for n in range(2)
    ]
    result = group_folds(rows, folds)
    assert len(result) == count
    assert sorted(row.id for *_, test in result for row in test) == [row.id for row in rows]
    for parts in result:
        assert all(parts) and sum(len({row.group for row in part}) for part in parts) == 6
        assert len({(row.split, row.dialogue) for part in parts for row in part}) == 6


def spoken(speakers=8, each=10):
    return [
        Utterance(id=f"{s}.{n}", text=f"line {n} of {s}", label="ab"[n % 2], speaker=f"S{s}")
        for s in range(speakers)
        for n in range(each)
    ]


def renumbered(rows):
    return [replace(row, id=str(number)) for number, row in enumerate(rows, 1)]


def crossing(rows, names, key):
    splits = defaultdict(set)
    for row, name in zip(rows, names, strict=True):
        splits[key(row)].add(name)
    return [value for value, found in splits.items() if len(found) > 1]


@pytest.mark.parametrize("tie", [None, "speaker", "dialogue", "group"])
@pytest.mark.parametrize("scores", [False, True])
def test_carving_ignores_row_order_and_row_numbers(tie, scores):
    rows = [
        Utterance(
            id="", text=f"line {n}", label=n % 7 / 2 if scores else "abc"[n % 3], **{tie or "origin": str(n % 20)}
        )
        for n in range(120)
    ]
    shuffled = random.Random(0).sample(rows, len(rows))
    first, second = (
        dict(zip((row.text for row in each), assign_splits(renumbered(each)), strict=True)) for each in (rows, shuffled)
    )
    assert first == second and set(first.values()) == {"train", "validation", "test"}


def test_folds_ignore_row_order_and_need_no_groups():
    rows = spoken()
    first, second = (
        [[{row.text for row in part} for part in fold] for fold in group_folds(renumbered(each), 4)]
        for each in (rows, rows[::-1])
    )
    assert first == second
    folds = fold_partitions(rows, 4)
    assert not any(crossing(rows, fold.names, lambda row: row.speaker) for fold in folds)
    pooled = Protocol.pooled([fold.protocol for fold in folds])
    assert (pooled.folds, pooled.test_rows, pooled.test_speakers, pooled.seen_test_speakers) == (4, 80, 8, 0)
    with pytest.raises(ValueError, match="a group for every row, or else a speaker"):
        fold_partitions([replace(row, speaker="") for row in rows], 4)


@pytest.mark.parametrize("pairs", [False, True])
def test_speakers_are_kept_apart_even_in_dialogues(pairs):
    rows = spoken(12)
    if pairs:
        rows = [replace(row, dialogue=f"{n // 20}.{n % 5}") for n, row in enumerate(rows)]
    result = partition(rows)
    assert not crossing(rows, result.names, lambda row: row.speaker)
    assert "0 of 2 test speakers were seen in training" in result.protocol.sentence()


def test_a_few_speakers_who_all_meet_are_reported():
    rows = [replace(row, dialogue=str(n % 20)) for n, row in enumerate(spoken(3, 20))]
    protocol = partition(rows).protocol
    assert (protocol.kept_apart, protocol.test_speakers, protocol.seen_test_speakers) == (["dialogue"], 3, 3)
    assert Protocol.from_dict(json.loads(json.dumps(protocol.to_dict()))) == protocol


def test_one_stock_answer_does_not_put_speakers_in_every_split():
    rows = [replace(row, text="fine") if row.id.endswith(".0") else row for row in spoken(8, 20)]
    result = partition(rows)
    assert not crossing(rows, result.names, lambda row: row.speaker)
    assert [rows[position].text for position in result.repeats] == ["fine", "fine"]


@pytest.mark.parametrize("shared", ["text", "id", "features", "clip"])
def test_copies_stay_together(shared, write):
    def copy(item, rater):
        row = Utterance(id=f"{item}.{rater}", text=f"item {item} as {rater} heard it", label="ab"[(item + rater) % 2])
        if shared == "features":
            return replace(row, streams={"audio": np.float32([np.arange(8) + item / 64])})
        if shared == "clip":
            return replace(row, media={"audio": str(write(f"{item}.{rater}.wav", f"sound {item}"))})
        return replace(row, **{shared: f"Item {item}"})

    rows = [copy(item, rater) for rater in range(3) for item in range(40)]
    result = partition(rows)
    assert result.names[:40] == result.names[40:80] == result.names[80:]
    assert len(set(result.names)) == 3 and not result.repeats


def test_scripted_sentences_with_different_sound_are_not_copies():
    rows = [
        Utterance(id=str(n), text="Dogs are sitting", label="ab"[n % 2], streams={"audio": np.float32([[n]])})
        for n in range(40)
    ]
    result = partition(rows)
    assert not result.repeats and result.protocol.test_rows == 6


def test_few_distinct_texts_are_carved_and_reported():
    result = partition([Utterance(id=str(n), text="ab"[n % 2], label="ab"[n % 2]) for n in range(40)])
    assert len(result.repeats) == 11 and "6 of 6 test rows repeat a training row" in result.protocol.sentence()


def test_given_splits_that_overlap_are_counted():
    cells = [("a", "train"), ("b", "train"), ("c", "validation"), (" A", "test"), ("d", "test")]
    result = partition([Utterance(id=text, text=text, label="x", speaker="Ann", split=split) for text, split in cells])
    assert result.repeats == [3]
    assert result.protocol.sentence() == (
        "Validation and test rows were given; 1 of 1 test speakers were seen in training; "
        "1 of 2 test rows repeat a training row."
    )
