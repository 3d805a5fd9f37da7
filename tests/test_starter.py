"""The starter that ships with the package, and the scripts that train it."""

import importlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from media.samples import babble, write
from transformers import pipeline

import mvfa
from mvfa.media.recipe import FeatureRecipe
from mvfa.starter import FOLDER
from mvfa.utterance import Utterance

EXAMPLES = Path(__file__).parents[1] / "examples"
EMOTIONS = ["anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise"]


@pytest.fixture(scope="module")
def pipe():
    return pipeline("multimodal-affect")


def test_the_starter_is_small_and_names_no_folder(pipe):
    config = pipe.model.config
    assert sum(file.stat().st_size for file in FOLDER.iterdir() if file.is_file()) < 10e6
    assert (config.labels, config.modalities) == (EMOTIONS, ["text", "audio"])
    assert config.base_model_name_or_path == "HuggingFaceTB/SmolLM2-135M"
    assert config.feature_recipe["audio_encoder"] == "openai/whisper-small"


def test_the_starter_labels_plain_sentences(pipe):
    sentences = pd.read_csv(EXAMPLES / "quickstart" / "sentences.csv")["text"].tolist()
    assert [each[0]["label"] for each in pipe(sentences)] == ["joy", "neutral", "sadness", "anger", "fear"]


def test_a_transcript_in_another_language_leaves_the_answer_to_the_voice(pipe):
    voice = {"audio": np.tile(pipe.model.config.stream_means["audio"], (8, 1)).astype(np.float32)}
    words = "I hate you, you idiot!"
    rows = [
        Utterance("1", streams=voice),
        *(Utterance(code, words, streams=voice, language=code) for code in ("de", "en")),
    ]
    alone, german, english = ({each["label"]: each["score"] for each in result} for result in pipe(rows))
    assert german == pytest.approx(alone, abs=1e-3)
    assert english["anger"] > alone["anger"] + 0.3


def write_owners_files(root):
    """Imitate the four open sets as their owners lay them out."""
    names = [
        f"{actor}_{sentence}_{emotion}_XX"
        for actor in (1001, 1002, 1005)
        for sentence in ("DFA", "IEO")
        for emotion in ("ANG", "HAP", "NEU")
    ]
    # The second half of the votes is that of the listeners who saw the face.
    votes = [f"{100_001 + at},4,0,0,1,5,0,{name}" for at, name in enumerate(names)]
    votes += [f"{200_001 + at},0,9,0,0,0,0,{name}" for at, name in enumerate(names)]
    lines = [(f"line {number} of many words", number % 7) for number in range(700)]
    texts = {
        "crema/processedResults/tabulatedVotes.csv": [",A,D,F,H,N,S,fileName", *votes],
        "crema/VideoDemographics.csv": ["ActorID,Age,Sex", "1001,51,Male", "1002,21,Female", "1005,29,Male"],
        "go/emotions.txt": EMOTIONS,
        "go/train.tsv": [f"train {text}\t{label}\tid" for text, label in lines[:70]],
        "go/dev.tsv": [f"dev {text}\t{label}\tid" for text, label in lines[:35]],
        "go/test.tsv": ["a test line\t0\tid"],
        "xed/en-annotated.tsv": [f'"Well , [PERSON] , {number} !\t1, 8' for number in range(60)],
        "xed/neu_en.txt": [f"9\tIt is {number} past four." for number in range(60)],
    }
    for name, content in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n".join(content) + "\n")
    clips = {f"crema/AudioWAV/{name}.wav": (1.5, "pcm_s16le") for name in names}
    clips |= {
        f"libri/{part}/1/{part[-1]}.flac": (9, "flac")
        for part in ("train-clean-100/1", "train-clean-100/2", "test-other/3")
    }
    for seed, (name, (seconds, codec)) in enumerate(clips.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(root / name, babble(seconds, seed), codecs=(None, codec))


def test_the_scripts_train_a_starter_from_the_owners_files(backbone, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "starter")
    monkeypatch.chdir(tmp_path)
    write_owners_files(tmp_path)
    folders = ["--crema_d=crema", "--goemotions=go", "--xed=xed", "--librispeech=libri"]
    importlib.import_module("open_sets").main([*folders, "--output=tables"])

    clips = pd.read_csv("tables/crema-d/clips.csv").set_index("id")
    assert clips.groupby("group")["split"].first().tolist() == ["validation", "train", "test"]
    assert clips.loc["1002_IEO_HAP_XX", ["label", "heard.anger", "heard.disgust", "age"]].tolist() == ["joy", 4, 0, 21]
    assert pd.read_csv("tables/xed.csv").iloc[0].tolist() == ['"Well , [PERSON] , 0 !', "anger;trust"]

    script = importlib.import_module("train")
    small = {"audio_encoder": "openai/whisper-tiny", "transcriber": "openai/whisper-tiny"}
    monkeypatch.setattr(script, "FeatureRecipe", partial(FeatureRecipe, **small))
    monkeypatch.setattr(script, "UNREADABLE_LINES", 10)
    monkeypatch.setattr(script, "VALIDATION_ROWS", 64)
    monkeypatch.setattr(mvfa.MVFAConfig, "default_backbone", backbone())
    script.main(["--open_sets=tables", "--work=work", "--output=model", "--rows=256"])

    predictor = mvfa.Predictor("model")
    table = predictor.predict([{"text": "Well.", "audio": "crema/AudioWAV/1005_DFA_ANG_XX.wav"}]).table()
    assert table["prediction"][0] in EMOTIONS
    assert "no audio" not in table["status"][0]
    assert predictor.model.config.calibration["temperature"] > 0
