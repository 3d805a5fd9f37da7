import asyncio
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny

import mvfa
from mvfa.data.loading import open_data
from mvfa.inference import Predictor
from mvfa.media.features import extract_for_training
from mvfa.models.familiarity import UNFAMILIAR
from mvfa.progress import listening
from mvfa.utterance import LabelValues, Utterance

pytest.importorskip("gradio")

from mvfa.app import build_app
from mvfa.app.corrections import row_key, rows_to_label
from mvfa.app.results import render
from mvfa.app.service import Service
from mvfa.app.workers import SharedPredictor


@pytest.fixture(autouse=True)
def _own_uploads(monkeypatch, tmp_path):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "gradio"))


def outcome(service, token):
    """The last view of a job."""

    async def last():
        return [view async for view in service.follow(token)][-1]

    return asyncio.run(last())


def utterance(service, folder, text, audio):
    np.save(folder / "audio.npy", audio)
    return outcome(service, service.start_form({"audio": str(folder / "audio.npy")}, text=text))


def queue_of(view):
    return json.loads(unescape(re.search(r'data-queue="(.*?)"', view.result)[1]))


def download(service, token, name, corrections=None):
    answer = service.download({"token": token, "name": name, "corrections": corrections or {}})
    return Path(answer["address"].partition("=")[2])


@pytest.mark.parametrize(("model_type", "task"), [("mvfa", "scores"), ("almt", "scores"), ("emtds", "classes")])
def test_each_modality_has_its_say(trained, tmp_path, model_type, task):
    predictor, row = Predictor(trained(model_type, task).folder), tiny.make_rows(1)[0]
    assert build_app(predictor).fns
    if model_type == "emtds":
        own = predictor.predict(predictor.processor.encode([{"text": row["text"], "audio": row["audio"]}])).table()
        said = f"{own['audio_prediction'][0]} {own['audio_confidence'][0]:.0%}"
    else:
        said = f"{predictor.predict(predictor.processor.encode([{'audio': row['audio']}])).values[0]:+.1f}"
    html = utterance(Service(predictor), tmp_path, row["text"], row["audio"]).result
    assert f"<td>audio</td><td>{said}</td>" in html and "<td>video</td>" not in html


def test_a_warning_is_said_with_the_answer(trained, tmp_path):
    service, row = Service(Predictor(trained().folder)), tiny.make_rows(1)[0]
    service.config.calibration = None
    assert 'class="warning"' not in utterance(service, tmp_path, row["text"], row["audio"]).result
    odd = utterance(service, tmp_path, row["text"], 1000 * row["audio"] + 5000)
    assert f"audio {UNFAMILIAR}" in odd.status and f"what it seems to: audio {UNFAMILIAR}" in odd.result


def test_a_score_is_shown_with_its_interval(trained, tmp_path):
    predictor, row = Predictor(trained(task="scores").folder), tiny.make_rows(1, "scores")[0]
    predictor.model.config.calibration = {"interval": 0.5, "coverage": 0.9, "review_threshold": 0.0}
    examples = predictor.processor.encode([{"text": row["text"], "audio": row["audio"]}])
    [expected] = predictor.predict(examples).table().to_dict("records")
    html = utterance(Service(predictor), tmp_path, row["text"], row["audio"]).result
    assert f"90% interval: {expected['low']:+.2f} to {expected['high']:+.2f}" in html and "is unsure" in html


def test_a_tables_downloads_keep_its_ids_and_its_corrections_need_no_options(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("mvfa.app.downloads.SHOWN_TABLE_ROWS", 2)
    (tmp_path / "a.csv").write_bytes(
        "id,Said,text,video_x,video_y,video_z,Label,start,end\n-3g5y_10,café,other,1,2,3,joy,0,900\n"
        "b,,other,,,,,1000,2000\nc,no,other,4,5,6,,2000,3500\n".encode("cp1252")
    )
    service = Service(Predictor(trained().folder))
    refused = outcome(service, service.start_files(table=str(tmp_path / "a.csv")))
    assert ">a.csv, line 2: " in refused.status
    service.jobs.discard(refused.token)
    columns = "text=Said video=video_*"
    token = service.start_files(table=str(tmp_path / "a.csv"), columns=columns, encoding="cp1252", time_unit="ms")
    view = outcome(service, token)
    assert "a.csv: predicted 2 of 3 rows" in view.status and "covers the first 2 rows" in view.result
    assert pd.read_excel(download(service, token, "a-predictions.xlsx"))["id"].tolist() == ["-3g5y_10", "b", "c"]

    before = open_data(download(service, token, "a-labels.csv")).rows
    corrections = {row_key(2, before[2]): {"label": "pride", "speaker": "Bo"}, "0 5.0 6.0": {"label": "anger"}}
    rows = open_data(download(service, token, "a-labels.csv", corrections)).rows
    assert [(row.id, row.text, row.label, row.speaker, row.end) for row in rows] == [
        ("-3g5y_10", "café", "joy", "", 0.9),
        ("b", "", None, "", 2),
        ("c", "no", "pride", "Bo", 3.5),
    ]
    predicted = pd.read_csv(download(service, token, "a-predictions.csv", corrections), keep_default_na=False)
    assert predicted["speaker"].tolist() == ["", "", "Bo"]
    assert "no such file" in service.download({"token": token, "name": "../a.csv", "corrections": {}})["problem"]
    assert rows[2].streams["video"].tolist() == [[4, 5, 6]] and rows[2].feature_names["video"] == ("x", "y", "z")

    service.jobs.discard(token)
    assert "corrections stay" in service.download({"token": token, "name": "a-labels.csv"})["problem"]
    assert not list((tmp_path / "gradio").iterdir())


@pytest.fixture
def clip_model(build, tmp_path):
    """A model of sound, and the rows of the three clips in `calls/day`."""
    samples = pytest.importorskip("media.samples")
    samples.save_encoders(tmp_path)
    (tmp_path / "calls/day").mkdir(parents=True)
    clips = [samples.write(tmp_path / f"calls/day/{at}.wav", samples.tone(1, 200 + 300 * at)) for at in range(3)]
    rows = [Utterance(clip, label=label, media={"audio": clip}) for clip, label in zip(clips, tiny.WORDS, strict=True)]
    extracted, stored = extract_for_training(rows, {"audio_encoder": str(tmp_path / "wav2vec2")}, ["audio"])
    for part in build(extracted, feature_recipe=stored):
        part.save_pretrained(tmp_path / "model")
    return Predictor(tmp_path / "model"), rows


def test_a_clip_is_predicted_while_another_visitors_recording_is_encoded(clip_model):
    predictor, rows = clip_model
    shared, meanwhile = SharedPredictor(predictor), []

    def interrupt(step):
        if step.unit == "clip" and not meanwhile:
            meanwhile.append(other.submit(shared, rows[:1], opinions=False).result(60))

    with ThreadPoolExecutor(1) as other, listening(interrupt):
        shared([replace(row, start=0.1, end=0.9) for row in rows], opinions=False)
    assert meanwhile[0].valid.all()


def test_a_zip_of_clips_gets_labels_that_find_the_clips(clip_model, tmp_path):
    predictor, rows = clip_model
    service = Service(predictor)
    token = service.start_files(files=[shutil.make_archive(tmp_path / "calls", "zip", tmp_path / "calls")])

    queue = queue_of(outcome(service, token))
    assert sorted(row["id"] for row in queue) == [f"day/{at}.wav" for at in range(3)]
    labels = download(service, token, "calls-labels.csv", {queue[0]["key"]: {"label": "joy"}})
    read = open_data(shutil.copy(labels, tmp_path / "calls")).rows
    assert [(row.media["audio"], row.label) for row in read if row.label] == [(rows[queue[0]["position"]].id, "joy")]


def test_the_rows_to_label_are_a_random_sample_and_then_the_others_on_the_page(monkeypatch):
    monkeypatch.setattr("mvfa.app.corrections.QUEUE_ROWS", 50)
    predictions = SimpleNamespace(valid=np.arange(1000) != 3)
    offered = rows_to_label(predictions, shown=10)
    assert offered == rows_to_label(predictions, shown=10) and len(offered) == len(set(offered))
    assert 400 < np.mean(offered[:50]) < 600 and offered[:50] != sorted(offered[:50])
    assert set(offered) - set(offered[:50]) <= set(range(10)) and set(range(10)) - set(offered) == {3}


RATINGS = [{"valence": 1, "arousal": 5}, {"valence": 5, "arousal": 4}, {"valence": 2, "arousal": 1}]


@pytest.mark.parametrize(
    ("task", "labels", "shown", "given", "expected"),
    [
        ("labels", ["joy;anger", "none", "fear"], "✓", {"label": "fear;joy"}, {"fear": 1, "joy": 1}),
        ("scores", RATINGS, "<bdi>arousal</bdi>", {"label.arousal": "2"}, {"arousal": 2}),
        (
            "affect",
            RATINGS,
            "<bdi>arousal</bdi>",
            {"label.valence": "3", "label.arousal": "2"},
            {"valence": 3, "arousal": 2},
        ),
    ],
)
def test_several_labels_or_scores_are_shown_and_their_corrections_train(
    build, tmp_path, task, labels, shown, given, expected
):
    rows = [Utterance(str(at), f"word {at}", label=each) for at, each in enumerate(labels)]
    rows = [replace(row, label=LabelValues(row.label)) if isinstance(row.label, dict) else row for row in rows]
    for part in build(rows, task=task):
        part.save_pretrained(tmp_path / "model")
    service = Service(Predictor(tmp_path / "model"))
    assert shown in outcome(service, service.start_form({}, text="Hello")).result

    pd.DataFrame({"text": [f"turn {at}" for at in range(8)]}).to_csv(tmp_path / "a.csv", index=False)
    token = service.start_files(table=str(tmp_path / "a.csv"))
    view = outcome(service, token)
    assert all(f'<input name="{name}"' in view.result for name in given)
    first, *others = (row["key"] for row in queue_of(view))
    cells = [{"label": each} if task == "labels" else {f"label.{name}": each[name] for name in each} for each in labels]
    table = download(service, token, "a-labels.csv", {first: given} | dict(zip(others, cells * 2, strict=False)))
    read = open_data(table, several_labels=task == "labels").rows
    assert read[int(first.split()[0])].label == expected and sum(row.label is None for row in read) == 1
    mvfa.train(model=tmp_path / "model", data=table, output_dir=tmp_path / "mine", report=False)
    assert Predictor(tmp_path / "mine").processor.task.settings() == service.config.get_task().settings()


def test_a_table_with_decimal_commas_takes_a_typed_score(trained, tmp_path):
    (tmp_path / "a.csv").write_text(
        "text;video.x;video.y;video.z;label;start;end\nyes;0,5;1;2;-0,8;0;1,5\nno;1;2;3;;2;3\n"
    )
    service = Service(Predictor(trained(task="scores").folder))
    token = service.start_files(table=str(tmp_path / "a.csv"))
    keys = {row["position"]: row["key"] for row in queue_of(outcome(service, token))}
    rows = open_data(download(service, token, "a-labels.csv", {keys[1]: {"label": "0.25"}})).rows
    assert [(row.label, row.end, row.streams["video"][0, 0]) for row in rows] == [(-0.8, 1.5, 0.5), (0.25, 3, 1)]


def test_a_table_of_votes_gets_its_corrections_as_votes(trained, tmp_path):
    (tmp_path / "a.csv").write_text("text,heard.joy,heard.anger\nyes,3,1\nno,1,2\nso,,\n")
    service = Service(Predictor(trained().folder))
    token = service.start_files(table=str(tmp_path / "a.csv"), columns="label=heard")
    keys = {row["position"]: row["key"] for row in queue_of(outcome(service, token))}
    table = download(service, token, "a-labels.csv", {keys[1]: {"label": "Sadness"}})
    assert [row.label for row in open_data(table).rows] == [
        {"joy": 3, "anger": 1},
        {"joy": 0, "anger": 0, "sadness": 1},
        None,
    ]


def test_a_message_stays_text():
    assert "<img" not in render("problem", "<img src=x>", False)
