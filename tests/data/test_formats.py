import io
import pickle
import tracemalloc
import wave

import numpy as np
import pytest
import torch

from mvfa.data import published
from mvfa.data.loading import load_dataset, load_utterances, open_data

MELD_HEADER = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,Season,Episode,StartTime,EndTime\r\n"


def frames(rows, stream="audio"):
    return [row.streams[stream][:, 0].tolist() if stream in row.streams else None for row in rows]


def padded(*clips):
    return np.array(clips, dtype=float)[..., None]


def test_mmsa_unaligned_quirks(write):
    train = {
        "id": [f"-v$_$000{n}" for n in range(6)],
        "raw_text": np.array(["好"] * 6),
        "audio": padded([1, 0, 3, 0], [1, 2, 3, 4], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 2], [-np.inf, 1, 9, 9]),
        "audio_lengths": [3, 9, 0, 1, 2, 2],
        "vision": torch.ones(6, 2, 5),
        "regression_labels": np.float32([0.4, -0.4, 1, 0, 2.4, np.nan]),
        "regression_labels_T": [1.0] * 6,
    }
    valid = {"id": [b"w$_$1"], "raw_text": ["x"], "regression_labels": [1]}
    path = write(
        "sims/Processed/a.pkl", pickle.dumps({"train": train, "valid": valid, "train_mix": train, "config": {}})
    )
    rows = load_utterances(path.parent.parent)
    assert frames(rows) == [[1, 0, 3], [1, 2, 3, 4], None, None, [1, 2], [-np.inf, 1], None]
    assert [row.label for row in rows] == [0.4, -0.4, 1.0, 0.0, 2.4, None, 1.0]
    assert (rows[0].id, rows[0].text, rows[0].group, rows[-1].split) == ("-v$_$0000", "好", "-v", "validation")
    assert rows[0].streams["video"].shape == (2, 5) and "cut" in rows[1].notes[0]
    assert load_utterances(path, columns={"label": "label_T"})[0].label == 1.0
    assert list(load_utterances(path, modalities=["video"])[0].streams) == ["video"]


def test_mmsa_aligned_lengths_come_from_the_word_pieces(write):
    pieces = np.float32([[[0] * 5, [1, 1, 1, 1, 0], [0] * 5]] * 2)
    part = {"audio": padded([0, 1, 2, 0, 0], [0, 0, 0, 1, 2]), "text_bert": pieces}
    assert frames(load_utterances(write("a.pkl", pickle.dumps({"test": part})))) == [[0, 1, 2, 0], [1, 2]]


def test_mmsa_single_clip_and_unequal_columns(write):
    assert frames(load_utterances(write("a.pkl", pickle.dumps({"audio": np.ones((2, 3))})))) == [[1, 1]]
    with pytest.raises(ValueError, match="differ in length"):
        load_utterances(write("b.pkl", pickle.dumps({"train": {"raw_text": ["a"], "audio": np.ones((2, 1, 1))}})))


@pytest.mark.parametrize("header", ["video_id,clip_id,text,label,label_T,label_A,label_V,annotation,mode\n", ""])
def test_mmsa_label_csv_with_raw_clips(write, header):
    path = write("d/label.csv", header + "-v,0001,好,1.0,,,,Positive,train\n-v,0002,NA,-1.0,,,,Negative,valid\n")
    clip = write("d/Raw/-v/0001.mp4")
    first, second = load_utterances(path.parent)
    assert (first.id, first.label, first.media) == ("-v$_$0001", 1.0, {"video": str(clip)})
    assert (second.text, second.media, second.notes) == ("NA", {}, ("clip not found: -v/0002.mp4",))
    assert list(load_dataset(path)) == ["train", "validation"]
    assert load_utterances(path, columns={"label": "annotation"})[0].label == "Positive"


def records(texts, kind=np.asarray, label="joy"):
    def features(number, text):
        clip = kind([[float(number)], [0.0], [0.0]])
        return {"text": text, "audio": clip, "video": clip, "audio_len": 2, "video_len": 0}

    return pickle.dumps([{"label": label, "features": features(n, text)} for n, text in enumerate(texts, 1)])


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor, list])
def test_mse_adapter_records(write, kind):
    for split in "train", "valid", "test":
        path = write(f"d/cherma_{split}.pkl", records(["一", "二"], kind, "高兴"))
    rows = load_utterances(path.parent)
    assert [row.id for row in rows[1:3]] == ["train_2", "validation_1"]
    assert frames(rows) == [[1, 0], [2, 0]] * 3 and frames(rows, "video") == [None] * 6
    assert (rows[0].text, rows[0].label) == ("一", "高兴")


def test_a_name_reads_the_downloaded_repository(write, tmp_path, monkeypatch):
    write("snapshots/c0ffee/MELD/meld_train.pkl", records(["a"]))
    write("snapshots/c0ffee/MELD/meld_test.pkl", records(["b"]))
    asked = []

    def snapshot_download(repository, revision, **_):
        asked.append((repository, revision))
        return tmp_path / "snapshots/c0ffee"

    monkeypatch.setattr(published, "snapshot_download", snapshot_download)
    monkeypatch.chdir(tmp_path)
    assert [(row.split, row.text) for row in load_utterances("meld")] == [("train", "a"), ("test", "b")]
    assert open_data("meld@c0ffee").usage.revision == "AZYoung/MELD_processed@c0ffee"
    assert asked == [("AZYoung/MELD_processed", None), ("AZYoung/MELD_processed", "c0ffee")]


def test_padded_pickles_are_in_memory_one_at_a_time(write):
    def record():
        clip = np.zeros((500, 100), np.float32)
        clip[:10] = 1
        return {"label": "joy", "features": {"text": "hi", "audio": clip, "audio_len": 10}}

    for split in "train", "valid", "test":
        path = write(f"d/cherma_{split}.pkl", pickle.dumps([record() for _ in range(50)]))
    tracemalloc.start()
    rows = load_utterances(path.parent)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 150 and peak < 1.5 * path.stat().st_size


def meld_csv(texts):
    line = '1,{},Ann,joy,positive,0,{},1,1,"0:00:01,00","00:00:03,500"\r\n'
    return MELD_HEADER + "".join(line.format(text, n) for n, text in enumerate(texts))


def test_meld_old_revision_is_repaired(write):
    path = write("dev_sent_emo.csv", meld_csv(["he\x92s\x85\xa0‘ok’"]))
    (row,) = load_utterances(path)
    assert (row.id, row.text, row.label, row.speaker) == ("dev_dia0_utt0", "he’s… ‘ok’", "joy", "Ann")
    assert (row.dialogue, row.start, row.notes) == ("0", None, ())
    assert load_utterances(path, columns={"label": "Sentiment"})[0].label == "positive"


def test_meld_raw_rows_come_from_the_csv(write, tmp_path):
    def mp4(seconds):
        # FFmpeg goes by a file's content, whatever its suffix.
        with wave.open(content := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(bytes(int(seconds * 16_000)))
        return content.getvalue()

    write("d/train/train_sent_emo.csv", meld_csv("ab"))
    write("d/test_sent_emo.csv", meld_csv("ab"))
    clips = [write("d/train/train_splits/dia0_utt0.mp4", "corrupt"), None]
    write("d/train/train_splits/dia9_utt9.mp4")
    test = "d/output_repeated_splits_test/"
    write(test + "dia0_utt0.mp4", mp4(9))
    write(test + "final_videos_testdia0_utt1.mp4", mp4(9))
    clips += [write(test + "final_videos_testdia0_utt0.mp4", mp4(2.4)), write(test + "dia0_utt1.mp4", mp4(2.6))]
    rows = load_utterances(tmp_path / "d")
    assert [row.media.get("video") for row in rows] == [clip and str(clip) for clip in clips]
    assert [bool(row.notes) for row in rows] == [False, True, True, False]
    write("d/train/train_splits/dia0_utt1.mp4")
    assert load_utterances(tmp_path / "d")[1].media


def test_meld_features_are_joined_by_content(write):
    texts = [f"it’s {n}" for n in range(200)]
    folder = write("d/train_sent_emo.csv", meld_csv(texts)).parent
    write("d/meld_train.pkl", records(["extra", "extra", "It's 0", *texts[2:]]))
    rows = load_utterances(folder)
    assert frames(rows[:3]) == [[3, 0], None, [4, 0]] and rows[1].notes and rows[0].speaker == "Ann"
    for options in {"labels": False}, {"columns": {"label": "Sentiment"}}:
        assert frames(load_utterances(folder, **options)) == frames(rows)
    write("d/meld_train.pkl", records(texts[::-1]))
    with pytest.raises(ValueError, match="only 1 of 200"):
        load_utterances(folder)


def test_iemocap_is_split_by_session(write, tmp_path):
    for n in range(1, 6):
        name, root = f"Ses0{n}F_impro01", f"d/Session{n}"
        turns = [("F000", 1, "exc"), ("F001", 9, "xxx"), ("M000", 5, "fru")]
        lines = [f"[{t}.0 - {t}.5]\t{name}_{i}\t{e}\t[2.5, 3.0, 1.0]\r\nC-E2:\tNeutral;\r\n" for i, t, e in turns]
        write(f"{root}/dialog/EmoEvaluation/{name}.txt", "% [START_TIME - END_TIME]\r\n" + "".join(lines))
        write(f"{root}/dialog/transcriptions/{name}.txt", f"M: Hm.\r\n{name}_F000 [001.0-001.5]: Hi: you.\r\n")
        write(f"{root}/dialog/avi/DivX/{name}.avi")
        wav = write(f"{root}/sentences/wav/{name}/{name}_F000.wav")
    data = load_dataset(tmp_path / "d")
    assert [set(data[split]["group"]) for split in ("validation", "test")] == [{"Session4"}, {"Session5"}]
    assert [(r.text, r.label, r.speaker, r.face, r.start) for r in load_utterances(tmp_path / "d")[:3]] == [
        ("Hi: you.", "happy", "Ses01F", 0, 1),
        ("", None, "Ses01M", 1, 5),
        ("", None, "Ses01F", 0, 9),
    ]
    rows = load_utterances(tmp_path / "d", modalities=["text", "audio"], columns={"label": "six"})[-3:]
    assert [row.label for row in rows] == ["excited", "frustrated", None]
    assert (rows[0].media, rows[0].start) == ({"audio": str(wav)}, None)


def test_deap_drops_the_baseline_and_keeps_subjects_apart(write):
    signal = np.broadcast_to(np.arange(386.0), (2, 40, 386))
    content = {"data": signal, "labels": np.array([[5.0, 9, 1, 1], [5.1, 1, 1, 1]])}
    for subject in range(1, 5):
        folder = write(f"d/data_preprocessed_python/s0{subject}.dat", pickle.dumps(content, 2)).parents[1]
    assert sorted(len(set(part["group"])) for part in load_dataset(folder).values()) == [1, 1, 2]
    rows = load_utterances(folder)[:2]
    assert [row.label for row in rows] == ["low", "high"] and frames(rows, "eeg") == [[384, 385]] * 2
    assert [array.shape for array in rows[0].streams.values()] == [(2, 32), (2, 8)]
    assert load_utterances(folder, columns={"label": "arousal"})[0].label == "high"


def test_kemdy20_joins_labels_transcripts_speech_and_signals(write, wav):
    ids = [f"Sess01_script01_User00{speaker}_00{number}" for speaker, number in (("2M", 1), ("1F", 1), ("2M", 2))]
    judged = ["disqust,2.5,3,disqust,2,3,disqust,3,3", "happy;sad,3,3,happy,4,3,sad,2,3", "sad,2,1.5,sad,2,1,sad,2,2"]
    header = "Numb,Wav, ,Segment ID,Total Evaluation, , ,Eval01F, , ,Eval02M, , \n,start,end,"
    lines = [f"{n},{n * 5},{n * 5 + 4},{ids[n]},{judged[n]}\n" for n in range(3)]
    write("k/annotation/Sess01_eval.csv", header + ",Emotion,Valence,Arousal" * 3 + "\n" + "".join(lines))
    write(f"k/wav/Session01/{ids[0]}.txt", "n/ 어/ 안녕+ 안녕 b/\n".encode("cp949"))
    write("k/EDA/Session01/Sess01_script01_User002M.csv", f"1,t\n4,t\n0.5,t\n0.25,t,{ids[0]}\n0.75,t,{ids[0]}\n")
    write("k/IBI/Session01/Sess01_script01_User002M.csv", f"1, IBI\n9.5,0.5,t,{ids[2]}\n")
    folder = write(f"k/wav/Session01/{ids[0]}.wav", wav()).parents[2]

    first, second, third = rows = load_utterances(folder)
    assert (first.text, first.speaker, first.group, list(first.media)) == (
        "어 안녕 안녕",
        "User002M",
        "Session01",
        ["audio"],
    )
    assert (frames(rows, "eda"), frames(rows, "ibi")) == ([[0.25, 0.75], None, None], [None, None, [0.5]])
    assert "clip not found" in second.notes[0] and third.turn == 10
    expected = {
        "five": [None, None, "sad"],
        "seven": ["disgust", None, "sad"],
        "votes": [{"disgust": 2}, {"happy": 1, "sad": 1}, {"sad": 2}],
        "arousal": [3, 3, 1.5],
    }
    for choice, labels in expected.items():
        assert [row.label for row in load_utterances(folder, columns={"label": choice})] == labels


def test_mosei_emotions_are_paired_by_order_and_sentiment(write, tmp_path):
    h5py = pytest.importorskip("h5py")
    # Each segment has its start, its sentiment and six emotions. Video b has a segment that MMSA lacks.
    videos = {
        "a": [[9, -1, 0, 1, 1, 0, 0, 0], [-0.5, 1 / 3, 0, 0, 0, 2, 0, 1], [4, 0, 0, 0, 0, 0, 0, 0]],
        "b": [[0, 2, 1, 0, 0, 0, 0, 0], [3, 2, 0, 1, 0, 0, 0, 0], [6, -2, 0, 0, 0, 0, 0, 1 / 3]],
    }
    with h5py.File(path := tmp_path / "CMU_MOSEI_Labels.csd", "w") as file:
        for video, segments in videos.items():
            file[f"All Labels/data/{video}/intervals"] = np.array(segments)[:, :1] + [0, 2]
            file[f"All Labels/data/{video}/features"] = np.array(segments, np.float32)[:, 1:]
    with pytest.raises(ValueError, match="Put MMSA's label"):
        open_data(path)
    clips = ["a,10,-1", "a,2,0.333333", "a,5,0", "b,0,2", "b,7,-2"]
    write("label.csv", "video_id,clip_id,label,text,mode\n" + "".join(f"{clip},hi,train\n" for clip in clips))

    data = open_data(path)
    assert [row.label for row in data.rows] == [None, "surprise", None, None, "fear"]
    assert "no emotion: 1. With a tie for the strongest: 1." in data.usage.notes[0]
    tie, _, nothing, unpaired, _ = (row.label for row in load_utterances(path, columns={"label": "intensities"}))
    assert (tie.leading(), set(nothing.values()), unpaired) == (["sad", "anger"], {0}, None)


def test_real_meld_revisions_agree(real_data):
    rows = load_utterances(real_data / "as-published/meld")
    dev = [row for row in rows if row.split == "validation"]
    old = load_utterances(real_data / "as-published/meld-2019")
    assert (len(rows), len(dev)) == (13_708, 1109)
    assert [(row.id, row.text) for row in old] == [(row.id, row.text) for row in dev]


@pytest.mark.parametrize(("name", "counts"), [("mosi", [1284, 229, 686]), ("ch-sims", [1368, 456, 457])])
def test_real_label_files(real_data, name, counts):
    data = load_dataset(real_data / "as-published" / name)
    assert [len(part) for part in data.values()] == counts and data["test"].features["label"].dtype == "float64"
