import json
import runpy
import shutil
from pathlib import Path
from threading import Event

import pandas as pd
import pytest
import tiny
from browser import screenshot, visit

from mvfa.inference import Predictor
from mvfa.progress import ProgressBar

gr = pytest.importorskip("gradio")
expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x><b>高兴</b> ${1+1} {{value}} **a** &amp;"
expect.set_options(timeout=90_000)


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """`serve(folder)` starts the Space's script on a model, and returns the running app."""
    apps = []
    monkeypatch.setattr(gr.Blocks, "block_thread", lambda app: apps.append(app))
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "gradio"))
    monkeypatch.delenv("GRADIO_SERVER_NAME", raising=False)

    def serve(folder):
        monkeypatch.setenv("MVFA_MODEL", str(folder))
        runpy.run_path(Path(__file__).parents[2] / "examples/space/app.py")
        return apps[-1]

    yield serve
    for app in apps:
        app.close()


def upload(block, *files):
    block.locator("input[type=file]").first.set_input_files(files)
    block.locator(".file-preview").wait_for()


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name, exact=True).click()
    return download.value.path()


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
        status, text = page.locator("#status [role=status]"), page.get_by_label("Text", exact=True)
        page.get_by_role("button", name="Predict", exact=True).click()
        expect(status).to_contain_text("There is nothing to predict from")
        upload(page.locator("#features-0"), tmp_path / "rows-0.npy")
        text.fill(MARKUP)
        text.press("Enter")
        expect(status).to_contain_text(f"Emotion: {single['prediction'][0]}, {single['confidence'][0]:.0%}")
        assert page.locator("#result .said").inner_text() == MARKUP
        assert f"{single['confidence'][0]:.1%}" in page.locator("#result .chances tr").first.inner_text()
        screenshot(page, "app-utterance")

        page.get_by_role("tab", name="Table").click()
        upload(page.locator("#table"), table)
        expect(status).to_be_empty()
        page.get_by_role("button", name="Predict the files").click()
        expect(status).to_contain_text("rows-0.npy. Upload it with the table")
        assert str(tmp_path) not in status.inner_text()
        upload(page.locator("#files"), *tmp_path.glob("*.npy"))
        expect(status).to_be_empty()
        page.get_by_role("button", name="Predict the files").click()
        expect(status).to_contain_text("rows.jsonl: predicted 4 of 4 rows")
        assert page.frame_locator("#result iframe").locator(".said").first.text_content() == MARKUP
        page.get_by_role("button", name="joy", exact=True).click()
        expect(page.locator(".place")).to_contain_text("2 of 4")
        expect(page.locator(".count")).to_contain_text("Labels given: 1.")
        path = downloaded(page, "csv")
        assert path.read_bytes().startswith(b"\xef\xbb\xbfid,") and b"'=1+1" in path.read_bytes()
        results = predictor.processor.task.read_table(path)
    for_review = expected["review"] | (expected["review_score"] > threshold)
    assert results["review"].map(str).tolist() == for_review.map(str).tolist()
    assert results["text"].tolist() == [row["text"] for row in rows]
    expected = expected.drop(columns="review")
    pd.testing.assert_frame_equal(results[expected.columns], expected, check_dtype=False, atol=1e-5)


def test_a_visitor_corrects_a_recordings_turns(build, serve, tmp_path, monkeypatch):
    samples = pytest.importorskip("media.samples")
    model, processor = build([{"text": words, "label": label} for label, words in tiny.WORDS.items()], task="labels")
    model.save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    recording = samples.write(tmp_path / "a talk.wav", samples.tone(4))
    (tmp_path / "talk.srt").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\nANN: stop it now\n\n2\n00:00:02,000 --> 00:00:04,000\nBO: ${1+1} & more\n"
    )
    with visit(serve(tmp_path / "model").local_url, "app-cancelled") as page:
        status, predict = page.locator("#status [role=status]"), page.get_by_role("button", name="Predict", exact=True)
        upload(page.locator("#subtitles"), tmp_path / "talk.srt")
        upload(page.locator("#recording"), recording)
        predict.click()
        expect(status).to_contain_text("a talk.wav: predicted 2 of 2 turns")
        timeline = page.frame_locator("#result iframe")
        timeline.locator(".turn .said", has_text="${1+1} & more").click()
        expect(timeline.locator("video")).to_have_js_property("duration", 4)

        said = page.locator(".corrections .said")
        first = "${1+1} & more"
        expect(said).to_have_text(first)
        expect(page.locator(".corrections video")).to_have_js_property("duration", 4)
        page.locator(".corrections [name=speaker]").fill("=Cy")
        for label in ("anger", "sadness", "joy", "anger"):
            page.locator(f"[data-label={label}]").click()
        expect(timeline.locator(".lane .name")).to_have_text(["ANN", "=Cy"])
        page.get_by_role("button", name="Next").click()
        expect(said).not_to_have_text(first)
        page.get_by_label("Text", exact=True).fill("Kept")
        page.reload()
        expect(page.locator(".count")).to_have_text("Labels given: 1. Speakers corrected: 1.")
        expect(page.get_by_label("Text", exact=True)).to_have_value("Kept")
        assert said.inner_text() != first
        expect(timeline.locator(".lane .name")).to_have_text(["ANN", "=Cy"])
        assert "=Cy: [" in downloaded(page, "srt").read_text()
        labels = pd.read_csv(downloaded(page, "Download the labels"), keep_default_na=False).set_index("text")
        assert labels.loc[first, ["label", "speaker", "audio"]].tolist() == ["sadness;joy", "'=Cy", "a talk.wav"]
        assert labels.drop(first)["label"].tolist() == [""]
        screenshot(page, "app-timeline")

        page.locator("#recording").get_by_label("Clear").click()
        expect(page.locator("#subtitles .file-preview")).to_have_count(0)
        expect(page.locator("#result iframe")).to_have_count(0)

        stopped = Event()

        def endless(*arguments, **keywords):
            try:
                for _ in ProgressBar(range(1000), desc="Listening", unit="turn", disable=True):
                    stopped.wait(0.2)
            finally:
                stopped.set()

        monkeypatch.setattr("mvfa.app.service.read_form", endless)
        predict.click()
        expect(page.locator("#progress")).to_contain_text("Listening: turn")
        screenshot(page, "app-progress")
        page.get_by_role("button", name="Cancel").click()
        assert stopped.wait(60)
        expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
        expect(page.locator("#progress progress")).to_have_count(0)
