import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
from browser import screenshot, visit

from mvfa import MVFAConfig
from mvfa.inference import Predictor
from mvfa.models.familiarity import UNFAMILIAR

gr = pytest.importorskip("gradio")

from mvfa.app import build_app  # noqa: E402
from mvfa.app.results import render, show_table, show_turns  # noqa: E402
from mvfa.app.uploads import feature_streams, form_rows, media_suffixes, table_rows  # noqa: E402

MARKUP = "<img src=x><b>高兴</b> ${1+1} {{value}} **a** &amp;"
CONFIG = MVFAConfig(streams={"audio": {"width": 5}})


def saved(path, array):
    path.parent.mkdir(exist_ok=True)
    np.save(path, array)
    return str(path)


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """`serve(folder)` starts the Space's script on a model, and returns the running app."""
    apps = []
    monkeypatch.setattr(gr.Blocks, "block_thread", lambda app: apps.append(app))
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "gradio"))
    monkeypatch.delenv("GRADIO_SERVER_NAME", raising=False)

    def serve(folder):
        monkeypatch.setenv("MVFA_MODEL", str(folder))
        runpy.run_path(Path(__file__).parents[1] / "examples/space/app.py")
        return apps[-1]

    yield serve
    for app in apps:
        app.close()


def upload(block, *files):
    block.locator("input[type=file]").first.set_input_files(files)
    block.locator(".file-preview").wait_for()


def test_a_visitor_predicts_an_utterance_and_a_table(trained, serve, tmp_path):
    folder, rows = tmp_path / "model", tiny.make_rows(4)
    shutil.copytree(trained().folder, folder)
    rows[0]["text"], rows[1]["id"] = MARKUP, "=1+1"
    table, predictor = tiny.write_rows(tmp_path / "rows.jsonl", rows), Predictor(folder)
    expected = predictor.predict(predictor.read(table)).table(input_columns=False)
    threshold = expected["review_score"].median()
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"calibration": {"review_threshold": threshold}}))
    single = predictor.predict(predictor.processor.encode([{"text": MARKUP, "audio": rows[0]["audio"]}])).table()

    app = serve(folder)
    assert (app.server_name, app.share, app.analytics_enabled) == ("127.0.0.1", False, False)
    with visit(app.local_url, "app-table") as page:
        predict, audio = page.get_by_role("button", name="Predict", exact=True), page.locator(".features").first
        predict.click()
        page.get_by_text("There is nothing to predict from").wait_for()
        page.get_by_label("Text", exact=True).fill(MARKUP)
        upload(audio, tmp_path / "rows-0.npy")
        predict.click()
        assert page.locator("#result .said").inner_text() == MARKUP
        assert page.locator("#result .answer").inner_text().startswith(single["prediction"][0])
        assert f"{single['confidence'][0]:.1%}" in page.locator("#result .chances tr").first.inner_text()
        assert page.locator("#result .flag").count() == (single["review"][0] or single["review_score"][0] > threshold)
        screenshot(page, "app-utterance")

        page.get_by_role("tab", name="Table").click()
        upload(page.locator("#table"), table)
        page.get_by_role("button", name="Predict the table").click()
        message = page.locator("#table-result .problem").inner_text()
        assert "rows-0.npy. Upload it with the table" in message
        assert str(tmp_path) not in message
        upload(page.locator("#files"), *tmp_path.glob("*.npy"))
        page.get_by_role("button", name="Predict the table").click()
        with page.expect_download() as download:
            page.get_by_text("Download predictions.csv").click()
        assert "'=1+1" in download.value.path().read_text()
        downloaded = predictor.processor.task.read_table(download.value.path())
        assert page.locator("#table-result .said").first.inner_text() == MARKUP
    for_review = expected["review"] | (expected["review_score"] > threshold)
    assert downloaded["review"].map(str).tolist() == for_review.map(str).tolist()
    assert downloaded["text"].tolist() == [row["text"] for row in rows]
    results = expected.drop(columns="review")
    pd.testing.assert_frame_equal(downloaded[results.columns], results, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize(("model_type", "task"), [("mvfa", "scores"), ("almt", "scores"), ("emtds", "classes")])
def test_each_modality_has_its_say(trained, model_type, task):
    predictor, row = Predictor(trained(model_type, task).folder), tiny.make_rows(1)[0]
    assert build_app(predictor).fns
    examples = predictor.processor.encode([{"text": row["text"], "audio": row["audio"]}])
    if model_type == "emtds":
        own = predictor.predict(examples).table().iloc[0]
        said = f"{own['audio_prediction']} <small>{own['audio_confidence']:.0%}</small>"
    else:
        said = f"{predictor.predict(predictor.processor.encode([{'audio': row['audio']}])).values[0]:+.2f}"
    html = show_turns(predictor, examples)
    assert f"<td>audio</td><td>{said}</td>" in html
    assert "<td>video</td><td>–</td>" in html


def test_a_recording_with_subtitles_becomes_a_timeline(build, serve, tmp_path):
    samples = pytest.importorskip("media.samples")
    model, processor = build([{"text": words, "label": label} for label, words in tiny.WORDS.items()])
    model.save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    recording = samples.write(tmp_path / "talk.mp4", samples.tone(4))
    (tmp_path / "talk.srt").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\nANN: stop it now\n\n2\n00:00:02,000 --> 00:00:04,000\nBO: ${1+1} & more\n"
    )
    with visit(serve(tmp_path / "model").local_url, "app-timeline") as page:
        assert page.get_by_label("Earlier turns").count() == 0  # this model was trained without dialogues
        upload(page.locator("#recording"), recording)
        upload(page.locator("#subtitles"), tmp_path / "talk.srt")
        page.get_by_role("button", name="Predict", exact=True).click()
        page.locator("#result .timeline, #result .problem").wait_for()
        assert page.locator("#result .said").all_inner_texts() == ["ANN: stop it now", "BO: ${1+1} & more"]
        first, second = (span.bounding_box()["width"] for span in page.locator(".timeline span").all())
        assert second == pytest.approx(2 * first, abs=1)


@pytest.mark.parametrize(
    ("streams", "extracted", "features", "media"),
    [
        (["audio", "video"], [], ["audio", "video"], []),
        (["audio", "eeg"], ["audio"], ["eeg"], [".mp4", ".wav"]),
        (["video"], ["video"], [], [".mp4"]),
        ([], [], [], [".mp4", ".wav"]),
    ],
)
def test_only_inputs_that_the_model_can_take_are_offered(streams, extracted, features, media):
    config = SimpleNamespace(streams=dict.fromkeys(streams), feature_recipe={"modalities": extracted})
    assert feature_streams(config) == features
    assert [suffix for suffix in media_suffixes(config) if suffix in (".mp4", ".wav")] == media


@pytest.mark.parametrize("name", ["own.npy", "own.wav"])
@pytest.mark.parametrize("cell", ["{folder}/{name}", "{name}", "../{folder.name}/{name}"])
def test_cells_name_uploads_and_never_the_servers_files(tmp_path, cell, name):
    saved(tmp_path / "own.npy", np.zeros((1, 5)))
    (tmp_path / "own.wav").touch()
    table = tmp_path / "rows.csv"
    table.write_text(f"text,audio\nhello,{cell.format(folder=tmp_path, name=name)}\n")
    with pytest.raises(ValueError, match=f"{name}. Upload it"):
        table_rows(CONFIG, str(table), [])
    uploads = [saved(tmp_path / "upload/own.npy", np.ones((1, 5))), str(tmp_path / "upload/own.wav")]
    (row,), _ = table_rows(CONFIG, str(table), uploads)
    assert row.streams["audio"].all() if name == "own.npy" else row.media == {"audio": uploads[1]}


def test_a_column_that_is_not_used_is_named_and_labels_are_not_read(tmp_path):
    (tmp_path / "rows.csv").write_text("text,audio_pitch,label\nhello,1,A:S\n")
    [row], usage = table_rows(CONFIG, str(tmp_path / "rows.csv"), [])
    assert row.label is None and any("not used" in line and "audio_pitch" in line for line in usage)
    assert str(tmp_path) not in " ".join(usage)


def test_a_table_may_have_the_headers_that_training_had(tmp_path):
    (tmp_path / "rows.csv").write_text("Nr,Said\n1,hello\n")
    [row], _ = table_rows(CONFIG, str(tmp_path / "rows.csv"), [], {"text": "Said"})
    assert row.text == "hello"


def test_files_of_one_name_are_not_taken_for_each_other(tmp_path):
    table, uploads = tmp_path / "rows.csv", [saved(tmp_path / each / "1.npy", np.ones((1, 5))) for each in "ab"]
    table.write_text("text,audio\nhello,a/1.npy\nagain,b/1.npy\n")
    for files in (uploads, uploads[:1]):
        with pytest.raises(ValueError, match=r"called 1\.npy"):
            table_rows(CONFIG, str(table), files)


def test_earlier_turns_are_read_with_their_speakers():
    (row,) = form_rows(CONFIG, {}, "Oh.", context="Bo: It broke: again.\n\nAt 10:30\n小明：好")
    assert [(turn.speaker, turn.text) for turn in row.context] == [
        ("Bo", "It broke: again."),
        ("", "At 10:30"),
        ("小明", "好"),
    ]


@pytest.mark.parametrize("task", ["classes", "scores"])
def test_unfamiliar_input_is_flagged_with_its_status(trained, task):
    predictor, row = Predictor(trained(task=task).folder), tiny.make_rows(1, task)[0]
    predictor.model.config.calibration = None
    usual, odd = predictor.processor.encode([row, row | {"id": "odd", "audio": 1000 * row["audio"] + 5000}])
    assert 'class="flag"' not in show_turns(predictor, [usual])
    for html in (show_turns(predictor, [odd]), show_table(predictor.predict([usual, odd]))):
        assert html.count('class="flag"') == 1 and f"audio {UNFAMILIAR}" in html


def test_a_score_is_shown_with_its_interval(trained):
    predictor = Predictor(trained(task="scores").folder)
    predictor.model.config.calibration = {"interval": 0.5, "coverage": 0.9, "review_threshold": 0.0}
    examples = predictor.processor.encode(tiny.make_rows(1, "scores"))
    [row] = predictor.predict(examples).table().to_dict("records")
    html = show_turns(predictor, examples)
    assert f"90% interval: {row['low']:+.2f} to {row['high']:+.2f}" in html and "As doubtful as" in html


def test_a_message_stays_text():
    assert "<img" not in render("problem", MARKUP)
