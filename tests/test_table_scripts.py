"""The scripts in examples/tables, on imitations of the owners' files."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

from mvfa.data.loading import load_utterances


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(script, arguments):
    runpy.run_path(Path(__file__).parents[1] / "examples" / "tables" / script)["main"](arguments.split())


def test_meld_joins_audio_values_by_split_dialogue_and_turn():
    for part in ("train", "dev", "test"):
        Path(f"{part}_sent_emo.csv").write_text("Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\nNone,Bo,joy,0,3\n")
    Path("prosody.csv").write_text("id,pitch\ndev_dia0_utt3,120\n")
    run("meld.py", ". --audio prosody.csv --output meld")
    train, validation, _ = load_utterances("meld")
    assert (train.text, train.speaker, train.label, train.streams) == ("None", "Bo", "joy", {})
    assert (validation.split, validation.streams["audio"].tolist()) == ("validation", [[120]])


def test_mosi_groups_clips_by_video():
    Path("labels.csv").write_text("video_id,clip_id,text,label,mode\n-a,01,FINE,0.200000003,valid\n")
    run("mosi.py", "labels.csv --output mosi.csv")
    (row,) = load_utterances("mosi.csv")
    assert (row.id, row.group, row.split, row.label) == ("-a_01", "-a", "validation", 0.2)


def test_ravdess_reads_the_names_and_finds_each_clips_video():
    Path("03-01-05-01-02-01-08.wav").touch()
    Path("units.csv").write_text("AU01_r;name;index\n0.5;01-01-05-01-02-01-08;0\n0.9;01-01-05-01-02-01-09;0\n")
    run("ravdess.py", ". --action_units units.csv --output clips.csv")
    (row,) = load_utterances("clips.csv")
    assert (row.split, row.group, row.label, row.text[:4]) == ("test", "actor08", "angry", "Dogs")
    assert row.streams["video"].tolist() == [[0.5]]


def test_wesad_windows_stay_within_one_condition():
    seconds = np.repeat([0, 1, 4, 2], [10, 130, 70, 60])
    rates = {"EDA": 4, "TEMP": 4, "ACC": 32, "BVP": 64}
    clocks = {name: np.arange(len(seconds) * rate)[:, None] / rate for name, rate in rates.items()}
    Path("S2").mkdir()
    Path("S2/S2.pkl").write_bytes(pickle.dumps({"label": np.repeat(seconds, 700), "signal": {"wrist": clocks}}, 2))
    run("wesad.py", ". --output wesad")
    rows = load_utterances("wesad/windows.csv")
    assert {row.id: row.label for row in rows} == {"S2_00010": "baseline", "S2_00070": "baseline", "S2_00210": "stress"}
    assert {name: len(each) for name, each in rows[2].streams.items()} == {
        "eda": 240,
        "temp": 240,
        "acc": 240,
        "bvp": 3840,
    }
    assert [int(each[0, 0]) for each in rows[2].streams.values()] == [210] * 4
