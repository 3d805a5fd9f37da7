import random
from collections import Counter

import pytest

from mvfa.data.splits import assign_splits, carve, group_folds
from mvfa.utterance import Utterance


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
