import asyncio
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

from mvfa.data.loading import open_data
from mvfa.inference import Predictor
from mvfa.media.features import extract_for_training
from mvfa.models.familiarity import UNFAMILIAR
from mvfa.progress import listening
from mvfa.utterance import Utterance

pytest.importorskip("gradio")

from mvfa.app import build_app
from mvfa.app.corrections import row_key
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
    monkeypatch.setattr("mvfa.app.results.SHOWN_TABLE_ROWS", 2)
    (tmp_path / "a.csv").write_bytes(
        "id,Said,text,video_x,video_y,video_z,Label,start,end\n-3g5y_10,café,other,1,2,3,joy,0,900\n"
        "b,,other,,,,,1000,2000\nc,no,other,4,5,6,,2000,3500\n".encode("cp1252")
    )
    service = Service(Predictor(trained().folder))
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


def test_a_zip_of_clips_is_queued_from_the_least_trusted_and_its_labels_find_the_clips(clip_model, tmp_path):
    predictor, rows = clip_model
    clips = [row.id for row in rows]
    service = Service(predictor)
    token = service.start_files(files=[shutil.make_archive(tmp_path / "calls", "zip", tmp_path / "calls")])

    queue = json.loads(unescape(re.search(r'data-queue="(.*?)"', outcome(service, token).result)[1]))
    expected = predictor.predict(predictor.processor.encode(rows)).table()["review_score"].argsort()[::-1]
    assert [row["id"] for row in queue] == [f"day/{at}.wav" for at in expected]
    labels = download(service, token, "calls-labels.csv", {queue[0]["key"]: {"label": "joy"}})
    read = open_data(shutil.copy(labels, tmp_path / "calls")).rows
    assert [(row.media["audio"], row.label) for row in read if row.label] == [(clips[expected.iloc[0]], "joy")]


def test_a_message_stays_text():
    assert "<img" not in render("problem", "<img src=x>", False)
