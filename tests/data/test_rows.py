import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

from mvfa.data.loading import load_dataset, load_utterances
from mvfa.data.rows import to_utterances
from mvfa.utterance import Turn, Utterance


def test_every_way_to_give_a_stream(tmp_path):
    np.save(tmp_path / "a.npy", [[1, 2]])
    tensor = torch.tensor([[1.0, 2.0]], requires_grad=True).bfloat16()
    streams = [np.array([1, 2]), tensor, [[1, 2]], {"A": 1, "b": 2}, tmp_path / "a.npy"]
    rows = to_utterances([*({"audio": stream} for stream in streams), {"audio.a": 1, "audio.b": "2"}])
    assert [(row.streams["audio"].tolist(), row.streams["audio"].dtype) for row in rows] == [([[1, 2]], "f4")] * 6
    assert rows[3].feature_names == rows[5].feature_names == {"audio": ("a", "b")}


def test_texts_dicts_and_utterances_mix():
    ready = Utterance(id="mine")
    rows = to_utterances(
        ["hi", ready, {"text": None, "eda": [[1], [2]], "context": ["a", {"speaker": "B", "text": "b"}]}]
    )
    assert [(row.id, row.text) for row in rows] == [("1", "hi"), ("mine", ""), ("3", "")]
    assert rows[2].context == (Turn("a"), Turn("b", "B")) and rows[2].streams["eda"].shape == (2, 1)


def test_empty_values_are_ordinary():
    rows = to_utterances([{"audio": cell} for cell in (None, [], {"a": None}, [[np.inf, None]], [1e300, 0])])
    assert [bool(row.streams) for row in rows] == [False, False, False, True, True]
    np.testing.assert_equal(rows[3].streams["audio"], [[np.inf, np.nan]])


@pytest.mark.parametrize("cell", [[[1, 2], [3]], [1, 2, 3], ["a", "b"], np.broadcast_to(0.0, (10**9, 2))])
def test_a_bad_stream_is_named(cell):
    with pytest.raises(ValueError, match="row 2, column 'audio'"):
        to_utterances([{"audio": [1, 2]}, {"audio": cell}])


def test_a_dataset_is_read_in_its_order_without_copies():
    data = load_dataset("sample")["train"].filter(lambda label: label != "joy", input_columns="label")
    data = data.shuffle(seed=0).select(range(3, 40))
    rows = to_utterances(data)
    assert [row.id for row in rows] == data["id"][:]
    assert [row.streams["video"].tolist() for row in rows] == data["video"][:]
    assert np.shares_memory(rows[0].streams["video"], to_utterances(data)[0].streams["video"])


def test_a_users_own_dataset_and_its_parquet_file(tmp_path):
    columns = {"Text": ["a", "b"], "label": [1, -1], "audio": [[[1.0, 2.0]], None], "video": [{"x": 0.5}, {"x": None}]}
    data = datasets.Dataset.from_dict({**columns, "input_ids": [[1], [2, 3]]})
    data = data.cast_column("label", datasets.ClassLabel(names=["anger", "joy"]))
    data.to_parquet(tmp_path / "a.parquet")
    for rows in to_utterances(data), load_utterances(tmp_path / "a.parquet"):
        assert [(row.text, row.label) for row in rows] == [("a", "joy"), ("b", None)]
        assert [{k: v.tolist() for k, v in row.streams.items()} for row in rows] == [
            {"audio": [[1, 2]], "video": [[0.5]]},
            {},
        ]


def test_scores_stay_scores_in_a_subset_of_whole_ones(write):
    data = load_dataset(write("a.csv", "text,label,split\na,0.5,train\nb,1,dev\n"))
    assert to_utterances(data["validation"])[0].label == 1.0


def test_rows_taken_from_a_loaded_dataset_keep_their_media_and_scores(write, tmp_path):
    part = load_dataset(write("a.csv", "audio,label,split\na.wav,0.5,train\nb.wav,1,dev\n"))["validation"]
    for given in part[0], part.to_pandas(), part.flatten_indices():
        (row,) = to_utterances(given)
        assert (row.media, row.label, row.cells["audio"]) == ({"audio": str(tmp_path / "b.wav")}, 1.0, "b.wav")


def test_a_data_frame_is_read_by_row():
    rows = to_utterances(pd.DataFrame({"text": ["a", None], "label": [0.5, None]}))
    assert [(row.text, row.label) for row in rows] == [("a", 0.5), ("", None)]


def test_rows_splits_and_writing_import_without_datasets():
    # The bare package stands in for `import mvfa`, which loads torch.
    code = (
        "import sys, importlib.util as u; sys.modules['mvfa'] = u.module_from_spec(u.find_spec('mvfa'));"
        "sys.modules.update(datasets=None, evaluate=None, av=None, openpyxl=None);"
        "import mvfa.data.splits, mvfa.data.writing, mvfa.data.rows as r; print(r.to_utterances(['hi'])[0].text)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "hi\n"
