import json
import random
from dataclasses import replace

import numpy as np
import pytest

from mvfa.data.identity import find_rows, row_keys
from mvfa.utterance import Utterance

WORDS = ["kettle", "plum", "garden", "gate", "puddle", "lantern", "marble", "thistle", "walnut", "orchard"]


def table(seed, kind):
    rng = random.Random(seed)
    rows = []
    for number in range(60):
        row = Utterance(id=str(number + 1), text=" ".join(rng.choices(WORDS, k=6)), label=rng.choice("ab"))
        if kind == "features":
            row = replace(row, streams={"audio": np.float32([[rng.random() for _ in range(8)]])})
        if kind == "dialogues":
            row = replace(row, dialogue=str(number // 6), speaker="AB"[number % 2])
        rows.append(row)
    return rows


@pytest.mark.parametrize("kind", ["text", "features", "dialogues"])
@pytest.mark.parametrize("own_ids", [False, True])
def test_rows_are_found_after_sorting_adding_and_correcting(kind, own_ids):
    rows = table(0, kind)
    stored = json.loads(json.dumps(row_keys(rows)))
    later = [*rows, replace(table(1, kind)[0], id="61")]
    later[3] = replace(later[3], text="X" + later[3].text)
    later[4] = replace(later[4], text=later[4].text + "!")
    later[5] = replace(later[5], label="c")
    order = random.Random(0).sample(range(61), 61)
    later = [later[old] if own_ids else replace(later[old], id=str(new + 1)) for new, old in enumerate(order)]
    assert find_rows(later, stored) == [old if old < 60 else None for old in order]


def noise(row, width=8):
    return np.random.default_rng([width, int(row.id)]).normal(size=(1, width)).astype("float32")


REWORKS = {
    "punctuation": ("text", lambda row: replace(row, text=f'"{row.text.capitalize()}."')),
    "a stream added": ("text", lambda row: replace(row, streams={"audio": noise(row)})),
    "a stream removed": ("features", lambda row: replace(row, streams={})),
    "features rounded": ("features", lambda row: replace(row, streams={"audio": row.streams["audio"].round(2)})),
    "text for video": ("features", lambda row: replace(row, text="", streams={**row.streams, "video": noise(row)})),
    "dialogues removed": ("dialogues", lambda row: replace(row, dialogue="", speaker="")),
}


@pytest.mark.parametrize(("kind", "rework"), REWORKS.values(), ids=REWORKS)
def test_rows_are_found_after_every_one_of_them_changed(kind, rework):
    rows = table(0, kind)
    order = random.Random(0).sample(range(60), 60)
    later = [replace(rework(rows[old]), id=str(new + 1)) for new, old in enumerate(order)]
    assert find_rows(later, row_keys(rows)) == order


def test_the_same_script_in_another_voice_is_new():
    old = [replace(row, speaker="Ann") for row in table(0, "features")]
    new = [replace(row, speaker="Bo", streams={"audio": noise(row)}) for row in old]
    assert find_rows(new, row_keys(old)) == [None] * 60
    unnamed = [replace(row, speaker="") for row in new]
    assert find_rows(unnamed[:3], row_keys(old)) == [None] * 3
    twice = old + [replace(row, streams={"audio": noise(row, 9)}) for row in old]
    assert find_rows(unnamed, row_keys(twice)) == [None] * 60


def test_a_short_text_that_was_retyped_is_found_by_its_id():
    rows = table(0, "text")
    assert find_rows([replace(rows[0], text="hm"), *rows[1:]], row_keys(rows))[0] == 0


@pytest.mark.parametrize("kind", ["text", "features", "dialogues"])
def test_a_new_table_with_the_same_ids_is_new(kind):
    old, new = table(0, kind), table(1, kind)
    assert find_rows(new, row_keys(old)) == [None] * 60
    assert find_rows(old + new, row_keys(old)) == [*range(60), *[None] * 60]


def test_new_rows_that_take_the_place_of_many_old_ones_are_new():
    old = table(0, "text")
    new = [replace(row, text=f"{row.text[:8]} and something else") for row in table(1, "text")]
    later = old[:40] + [row for row, gone in zip(new[40:], old[40:], strict=True) if row.text[:8] != gone.text[:8]]
    assert find_rows(later, row_keys(old))[40:] == [None] * (len(later) - 40)
    assert find_rows([old[0], later[-1]], row_keys(old)) == [0, None]


def test_many_corrected_texts_are_found_by_id_and_one_end():
    old = table(0, "text")
    later = [replace(row, text=row.text + "!") if n % 3 == 0 else row for n, row in enumerate(old)]
    assert find_rows(later, row_keys(old)) == list(range(60))


def test_features_that_rows_share_by_chance_or_by_imputation_identify_nothing():
    for shared in np.float32([[3, 4]]), np.float32([np.arange(8)]):
        old, new = ([replace(row, streams={"audio": shared}) for row in table(seed, "text")] for seed in (0, 1))
        assert find_rows(new[:1], row_keys(old)) == [None]


def test_a_clip_is_known_by_its_bytes_and_its_cut(write):
    def row(name, content, **cut):
        return Utterance(id=name, media={"audio": str(write(name, content))}, **cut)

    sound = bytes(500_000)
    later = [row("moved/b.wav", sound), row("c.wav", sound[:-1] + b"1"), row("d.wav", sound, start=2.0)]
    assert find_rows(later, row_keys([row("a.wav", sound)])) == [0, None, None]
