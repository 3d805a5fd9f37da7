import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mvfa.data.inspection import describe
from mvfa.data.loading import load_dataset, load_utterances
from mvfa.data.rows import to_utterances

TABLE = "text,label\n" + "".join(f"t{n},{'ab'[n % 2]}\n" for n in range(40))


def sizes(data):
    return {split: len(part) for split, part in data.items()}


def test_missing_splits_are_carved_quietly(write, capfd):
    data = load_dataset(write("a.csv", TABLE + "unlabelled,\n"))
    assert sizes(data) == {"train": 30, "validation": 5, "test": 6}
    assert all({row.split for row in to_utterances(part)} == {split} for split, part in data.items())
    assert capfd.readouterr() == ("", "")


def test_a_folder_keeps_its_test_rows_and_shares_label_spellings(write):
    write("d/Train.csv", TABLE)
    data = load_dataset(write("d/test.jsonl", '{"text": "x", "label": "A"}\n{"text": "y"}').parent)
    assert sizes(data) == {"train": 34, "validation": 6, "test": 2}
    assert data["test"]["label"][:] == ["a", None]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text,label,split,group\na,x,Training,g\nb,x,DEV,G\n", {}, "row 3, column 'group'.*row 2"),
        ("text,label,split\na,x,train\nb,x,\n", {}, "row 3, column 'split'"),
        ("text,id\na,1\nb,2\n", {}, "no labels"),
        ("text,label\na,x\nb,x\n", {"modalities": ["text", "eda"]}, "no 'eda'"),
    ],
)
def test_what_training_refuses_can_still_be_predicted(write, content, options, message):
    path = write("a.csv", content)
    with pytest.raises(ValueError, match=message):
        load_dataset(path, **options)
    assert [row.text for row in load_utterances(path, **options)] == ["a", "b"]


def test_a_split_that_lacks_a_column_is_refused(write):
    write("d/train.csv", "text,audio.a,audio.b\nhi,1,2\n")
    with pytest.raises(ValueError, match=r"test\.csv lacks 'audio\.b'"):
        load_utterances(write("d/test.csv", "text,audio.a\nhi,1\n").parent)


def test_the_cache_is_reused_but_never_stale(write, tmp_path):
    path, frames = write("a.csv", "text,audio\nold,a.npy\nnone,\n"), tmp_path / "a.npy"
    np.save(frames, [[1.0]])
    load_utterances(path)
    assert load_utterances(path)[1].streams == {}
    assert len(list(tmp_path.rglob("*.arrow"))) == 1
    before = frames.stat()
    np.save(frames, [[2.0]])
    os.utime(frames, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_utterances(path)[0].streams["audio"] == 2
    write("a.csv", "text,audio\nnew,a.npy\nnone,\n")
    assert load_utterances(path)[0].text == "new"


def test_loads_at_the_same_time_share_one_conversion(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert [len(rows) for rows in pool.map(load_utterances, ["sample"] * 3)] == [560] * 3
    assert len(list(tmp_path.rglob("*.arrow"))) == 1


def test_the_sample_needs_its_streams():
    data = load_dataset("sample")
    assert sizes(data) == {"train": 400, "validation": 80, "test": 80}
    rows = to_utterances(data["train"]) + to_utterances(data["validation"])
    words = sorted({word for row in rows for word in row.text.split()})
    text = np.array([[word in row.text.split() for word in words] for row in rows])
    both = np.hstack([text, [np.hstack([frames.mean(0) for frames in row.streams.values()]) for row in rows]])
    labels = [row.label for row in rows]
    alone, fused = (LogisticRegression().fit(x[:400], labels[:400]).score(x[400:], labels[400:]) for x in (text, both))
    assert alone < 0.78 and fused > 0.85


def test_a_local_path_wins_over_a_name(write, tmp_path, monkeypatch):
    write("sample/train.csv", TABLE)
    monkeypatch.chdir(tmp_path)
    assert len(load_utterances("sample")) == 40
    with pytest.raises(ValueError, match="does not exist"):
        load_utterances("smaple")


def test_inspection_shows_counts_shapes_and_faults(write):
    path = write(
        "a.csv", "text,label,split,audio.a,audio.b,video\na,x,train,1,inf,gone.mp4\n,x,train,,,\nc,y,dev,1,2,\n"
    )
    text = describe(path)
    for fact in ["train: 2 rows", "x (2)", "width 2", "missing in 1", "1 empty or non-finite", "1 not found"]:
        assert fact in text


@pytest.mark.parametrize(
    ("name", "counts", "streams"),
    [
        ("meld", [9989, 1109, 2610], {"audio"}),
        ("mosi.csv", [1284, 229, 686], {"audio"}),
        ("wesad/windows.csv", None, {"eda", "temp", "acc", "bvp"}),
    ],
)
def test_real_tables(real_data: Path, name, counts, streams):
    data = load_dataset(real_data / name)
    assert len(data) == 3 and counts in (None, list(sizes(data).values()))
    assert set(to_utterances(data["test"])[0].streams) == streams
