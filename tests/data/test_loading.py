import json
import os
import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mvfa.cache import TABLES
from mvfa.data import table_rows, tables
from mvfa.data.builder import UtteranceBuilder
from mvfa.data.formats.table import TableSource
from mvfa.data.identity import find_rows, row_keys
from mvfa.data.inspection import describe
from mvfa.data.loading import load_dataset, load_utterances, open_data
from mvfa.data.options import ReadOptions
from mvfa.data.rows import to_utterances
from mvfa.data.splits import assign_splits
from mvfa.data.usage import Usage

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


def test_a_warm_cache_parses_nothing_but_is_never_stale(write, tmp_path, monkeypatch):
    path, frames = write("a.csv", "text,audio\nold,a.npy\nnone,\n"), tmp_path / "a.npy"
    np.save(frames, [[1.0]])
    usage = open_data(path).usage
    with monkeypatch.context() as patch:
        patch.setitem(tables.READERS, ".csv", None)
        patch.setattr(table_rows, "read_streams", None)
        again = open_data(path)
        assert [(row.text, bool(row.streams)) for row in again.rows] == [("old", True), ("none", False)]
        assert again.usage == usage and again.files == [path, frames]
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
    for fact in ["train: 2 rows", "x (2)", "width 2", "missing in 1", "1 empty or non-finite", "1 not found", "video"]:
        assert fact in text


def test_inspection_shows_the_usage_the_protocol_and_overlaps(write):
    text = describe(write("a.csv", "text,label,split,Who\na,x,train,A\nb,x,dev,B\na,x,test,C\n"))
    for fact in ["not used: 'Who'", "speaker=Who", "rows were given", "1 of 1 test rows repeat", "a.csv, row 4"]:
        assert fact in text


def test_inspection_carves_only_where_training_would():
    rows = [{"text": f"line {number}", "label": "ab"[number % 2]} for number in range(400)]
    assert "validation: 51 rows, carved" in describe(rows)
    assert "carves none.\n\ntrain: 399 rows" in describe(rows[1:])


def test_a_loaded_dataset_is_not_parsed_again(write, monkeypatch):
    data = load_dataset(write("a.csv", TABLE))
    monkeypatch.setattr(table_rows, "read_streams", None)
    assert [row.text for row in to_utterances(data["test"])] == data["test"]["text"][:]


def test_the_cache_keeps_to_its_cap_but_spares_a_dataset_in_use(write, monkeypatch):
    monkeypatch.setenv("MVFA_CACHE_GB", "0")
    in_use = load_dataset(write("kept.csv", TABLE))["train"].cache_files[0]["filename"]
    for name in "abc":
        load_utterances(write(f"{name}.csv", TABLE))
    assert len(list(TABLES.folder.rglob("*.arrow"))) == 2 and Path(in_use).exists()


def test_the_builder_gives_the_rows_as_one_split(write, tmp_path):
    path = write("a.csv", 'text,label,audio\na,x,"[[1,2]]"\nb,y,\n')
    builder = UtteranceBuilder(TableSource(path, ReadOptions()), tmp_path / "mine")
    builder.download_and_prepare()
    assert builder.as_dataset("rows")["audio"][:] == builder.load()["audio"][:] == [[[1, 2]], []]


def wav(path):
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16_000))
    return path


def test_a_table_among_clips_is_skipped_unless_it_names_a_split(write, tmp_path):
    folder = write("d/earlier.csv", "id,prediction\na.wav,joy\n").parent
    clips = [wav(folder / "a.wav"), wav(folder / "b.wav")]
    data = open_data(folder, labels=False)
    assert data.is_recording and [row.id for row in data.rows] == ["a.wav", "b.wav"]
    assert data.files == clips and data.usage.skipped_files == ["earlier.csv"]
    with pytest.raises(ValueError, match=r"no labels.*earlier\.csv"):
        load_dataset(folder)

    table = write("d/test.json", '[{"text": "hi", "audio": "b.wav"}]')
    data = open_data(folder, modalities=["text"])
    assert not data.is_recording and [row.text for row in data.rows] == ["hi"]
    assert list(filter(Path.exists, data.files)) == [table, clips[1]] and data.usage.skipped_files == ["earlier.csv"]


def test_subtitles_are_an_input_and_take_the_encoding(write, tmp_path):
    subtitles = write("a.srt", "1\n00:00:00,000 --> 00:00:00,900\ncafé\n".encode("cp1252"))
    data = open_data(wav(tmp_path / "a.wav"), subtitles=subtitles, encoding="cp1252")
    assert [row.text for row in data.rows] == ["café"] and set(data.files) == {subtitles, tmp_path / "a.wav"}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.wav", {"columns": {"text": "x"}}, "--columns does not apply"),
        ("a.pkl", {"decimal": ","}, "--decimal does not apply"),
        ("a.csv", {"sheet": "one"}, "--sheet does not apply"),
        ("a.csv", {"subtitles": "a.srt"}, "Subtitles go with a media file"),
        ("a.csv", {"encodng": "cp1252"}, "Did you mean 'encoding'"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(write, name, options, message):
    with pytest.raises(ValueError, match=message):
        open_data(write(name, TABLE), **options)


def test_usage_lists_the_columns_and_hints_at_ours(write):
    path = write("a.csv", "Utterance,Mood,audio_pitch,audio_energy,video.smile,age\nhi,joy,1,2,3,40\n")
    usage = open_data(path, columns={"label": "mood"}).usage
    assert usage.columns == {"label": ["Mood"], "video": ["video.smile"]}
    assert usage.unused_columns == ["Utterance", "audio_pitch", "audio_energy", "age"]
    printed = "\n".join(usage.lines())
    assert "--columns 'audio=audio_*'" in printed and "--columns 'text=Utterance'" in printed
    assert Usage(**json.loads(json.dumps(usage.to_dict()))) == usage

    data = open_data(path, columns={"label": "mood", "audio": "audio_*", "text": "Utterance"})
    assert data.rows[0].feature_names["audio"] == ("pitch", "energy")
    assert (data.usage.unused_columns, data.usage.notes) == (["age"], [])


@pytest.mark.parametrize("kind", ["named", "npy", "clip", "own name"])
def test_splits_and_keys_are_the_same_for_any_modalities(write, tmp_path, kind):
    header = {"named": [f"audio.{n}" for n in range(8)], "own name": [f"eda.{n}" for n in range(8)]}.get(
        kind, ["audio"]
    )
    lines = [",".join(["text", "label", *header])]
    for row in range(60):
        values = np.random.default_rng(row // 2).random(8)
        np.save(tmp_path / f"{row}.npy", values)
        write(f"{row}.wav", values.tobytes())
        cells = {"npy": [f"{row}.npy"], "clip": [f"{row}.wav"]}.get(kind, map(str, values))
        lines.append(",".join([f"sentence {row // 2 % 5}", "ab"[row // 2 % 2], *cells]))
    path = write("a.csv", "\n".join(lines))
    everything = load_utterances(path, modalities=["text", "audio", "eda"])
    text = load_utterances(path, modalities=["text"])
    assert not any(row.streams or row.media for row in text)
    assert [found // 2 for found in find_rows(text, row_keys(everything))] == [row // 2 for row in range(60)]
    names = assign_splits(everything)
    assert names[::2] == names[1::2]
    if kind != "own name":
        assert assign_splits(text) == names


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


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_a_file_name_need_not_be_utf8(write):
    assert load_utterances(write(os.fsdecode(b"caf\xe9.csv"), TABLE))[0].origin == "caf?.csv, row 2"


def test_a_name_that_would_become_a_split_counts_among_the_inputs(write):
    folder = write("d/train.csv", "text\nhi\n").parent
    data = open_data(folder)
    assert data.usage.files == ["train.csv"]
    assert {folder / "train.csv", folder / "test.xlsx", folder / "eval.json"} <= set(data.files)
    assert folder / "predictions.csv" not in data.files
