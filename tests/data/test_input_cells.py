import pickle

import numpy as np
import pandas as pd
import pytest

from mvfa.data.input_cells import cell_columns
from mvfa.data.loading import load_dataset, load_utterances
from mvfa.data.rows import to_utterances
from mvfa.data.writing import write_table
from mvfa.utterance import Utterance

HEADERS = ["Code", "Said", "label", "audio.f0", "Note"]
TABLE = ",".join(HEADERS) + "\n" + "".join(f"{n:04},line {n},{'ab'[n % 2]},1.50,=A{n}\n" for n in range(30))


def typed(row):
    number = int(row.text.split()[1])
    return list(zip(HEADERS, [f"{number:04}", row.text, row.label, "1.50", f"=A{number}"], strict=True))


def test_cells_stay_as_typed_through_the_cache_and_a_changed_dataset(write):
    path = write("a.csv", TABLE)
    test = load_dataset(path, columns={"text": "said"})["test"].shuffle(seed=0)
    extended = test.map(lambda _: {"eda": [[1.0]]})
    for rows in load_utterances(path, columns={"text": "said"}), to_utterances(test), to_utterances(extended):
        assert [list(row.cells.items()) for row in rows] == [typed(row) for row in rows]
        assert all(row.origin.startswith("a.csv") for row in rows)
    assert set(rows[0].streams) == {"audio", "eda"}


def test_a_format_without_cells_gives_its_words_and_speakers():
    rows = load_utterances("sample")
    cells = cell_columns(rows)
    assert list(cells) == ["split", "dialogue", "speaker", "text"]
    assert cells["text"] == [row.text for row in rows]


def test_rows_in_memory_keep_their_single_values():
    records = [{"Text": "a", "age": 3, "audio": np.ones(2), "blob": b"x"}, {"text": "b", "town": "Ely"}]
    rows = [*to_utterances(records), Utterance(id="3", cells={"age": 5}), Utterance(id="4")]
    assert cell_columns(rows) == {
        "Text": ["a", "b", None, None],
        "age": [3, None, 5, None],
        "town": [None, "Ely", None, None],
    }
    assert pickle.loads(pickle.dumps(rows[0])).cells == {"Text": "a", "age": 3, "town": None}


def test_a_folders_tables_may_differ_in_their_own_columns(write):
    write("d/train.csv", ",text,x,x\n7,a,1,2\n")
    folder = write("d/test.jsonl", '{"text": "b", "x": 3, "big": 123456789012345678901234567890}').parent
    assert cell_columns(load_utterances(folder)) == {
        "column 1": ["7", None],
        "text": ["a", "b"],
        "x": ["1", "3"],
        "x (column 4)": ["2", None],
        "big": [None, "123456789012345678901234567890"],
    }


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_cells_that_are_written_read_back_the_same(tmp_path, suffix):
    cells = {"text": ["a", "b", "c"], "=note": ["=1+1", "'@me", "0001"], "code": ["-0.50", "+49 30", "-1e-3"]}
    write_table(pd.DataFrame(cells), tmp_path / f"a.{suffix}")
    assert cell_columns(load_utterances(tmp_path / f"a.{suffix}")) == cells
