import re
from dataclasses import replace

import pandas as pd
import pytest
from browser import screenshot, visit
from timeline.samples import MARKUP, TALK, classes, opened, scores, several_labels, several_scores, turns

from mvfa.media.transcripts import read_transcript
from mvfa.timeline import check_timeline, render_page, timeline_table, write_timeline
from mvfa.timeline.legend import DOWN, FLOOR, MIDDLE, UP, class_kinds
from mvfa.timeline.sections import sections_of, shown_turns
from mvfa.utterance import FacePlace


def sections(predictions, rows):
    return sections_of(shown_turns(predictions, rows, None)[1])


def test_a_visitor_reads_and_plays_the_page(tmp_path):
    samples = pytest.importorskip("media.samples")
    recording = tmp_path / "a talk #1.wav"
    samples.write(recording, samples.tone(60))
    rows = turns(recording, notes={2: ("no speech",)})
    write_timeline(classes(rows), opened(recording, rows), tmp_path / "talk.html")
    assert str(tmp_path) not in (tmp_path / "talk.html").read_text("utf-8")

    with visit((tmp_path / "talk.html").as_uri(), "timeline", within=tmp_path.as_uri()) as page:
        assert page.locator(".lane .name").all_inner_texts() == ["Ann", MARKUP]
        assert page.locator(".turn .said").all_text_contents() == [turn[3] for turn in TALK]
        assert page.locator("img").count() == 0
        assert "no speech (1 of 4)" in page.locator(".warnings").inner_text()
        hello, weak, joy, strong = (page.locator(f".bar[data-turn='{at}']").bounding_box() for at in range(4))
        assert joy["width"] == pytest.approx(3 * hello["width"], abs=1)
        assert strong["height"] / weak["height"] == pytest.approx(0.95 / 0.5, abs=0.05)

        # The seek is recorded as it happens, since the player moves on from there.
        page.locator("video").evaluate("video => { video.onseeked = () => window.sought = video.currentTime }")
        page.locator(".bar[data-turn='3']").click()
        assert page.wait_for_function("() => window.sought").json_value() == pytest.approx(6, abs=0.5)
        assert "Stop it." in page.locator("#now").inner_text()

        page.get_by_label("Order").select_option("least trusted first")
        assert page.locator(".turn .said").all_text_contents() == ["What a day!", MARKUP, "Hello.", "Stop it."]
        page.locator(".legend button", has_text="anger").click()
        assert page.locator(".turn:visible .said").all_text_contents() == [MARKUP, "Stop it."]

        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator(".turn:visible .said").first.bounding_box()["width"] > 280
        screenshot(page, "timeline-phone")

        recording.unlink()
        page.reload()
        page.locator(".moment").first.click()
        assert "a talk #1.wav is not beside this page" in page.get_by_role("alert").inner_text()


def test_a_speaker_whose_face_was_followed_is_shown_with_it(tmp_path):
    samples = pytest.importorskip("media.samples")
    video = samples.write(tmp_path / "talk.mp4", samples.tone(8), [samples.scene((80, 20, 140))] * 32)
    rows = [replace(row, media={"video": video}) for row in turns(video)]
    predictions = classes(rows)
    first = predictions.examples[0]
    seen = replace(first.row, media={}, face_place=FacePlace(0.5, 0.47, 0.27, 0.22))
    predictions.examples[0] = replace(first, row=seen, streams={"video": None})
    write_timeline(predictions, opened(video, rows), tmp_path / "talk.html")
    page = (tmp_path / "talk.html").read_text("utf-8")
    faces = set(re.findall(r'src="data:image/jpeg;base64,[^"]+" alt="The face that was followed for (.*?)"', page))
    assert faces == {"Ann"} and page.count("no face found") == 1


def test_speakers_are_summed_up_by_their_time_and_moments_leave_out_doubtful_turns():
    rows = turns("/talk.wav", notes={1: ("damaged file",)})
    [section] = sections(classes(rows), rows)
    shares = section.shares(section.speakers["Ann"])
    assert [(kind.name, share) for kind, share in shares] == [("joy", 0.75), ("neutral", 0.25)]
    assert [turn.text for turn in section.moments] == ["Stop it.", "What a day!"]


def test_scores_rise_and_hang_by_their_distance_from_the_middle():
    rows = turns("/talk.wav")
    rows[3] = replace(rows[3], text="")
    predictions = scores(rows, [0.0, -3.0, 1.5, 2.0])
    [section] = sections(predictions, rows)
    marks = [(mark.caption, mark.side, mark.strength) for turn in section.turns for mark in turn.marks]
    assert marks == [("+0.0", UP, 0), ("-3.0", DOWN, 1), ("+1.5", UP, 0.5), ("no prediction", MIDDLE, 0)]
    assert "mean</small> +0.8" in render_page(predictions, rows, "/talk.wav")


def test_each_of_several_scores_has_a_track_and_a_feelings_strength_starts_from_the_floor(tmp_path):
    rows = turns("/talk.wav")
    rows[3] = replace(rows[3], text="")
    predictions = several_scores(rows, [[3, 0], [2, 3], [5, 0.6], [3, 0]])
    [section] = sections(predictions, rows)
    valence, anger = section.turns[1].marks
    assert (valence.caption, valence.kind.name, valence.side, valence.strength) == (
        "valence 2.00",
        "valence 1.8 to 2.6",
        DOWN,
        0.5,
    )
    assert (anger.caption, anger.kind.name, anger.side, anger.strength) == ("anger 3.00", "anger 2.25 to 3", FLOOR, 1)
    assert [turn.strongest.caption for turn in section.moments] == ["anger 3.00", "valence 5.00"]
    assert [section.mean_score(section.speakers["Ann"], mark.scale) for mark in (valence, anger)] == [4, 0.3]
    assert render_page(predictions, rows, "/talk.wav").count('<button class="bar') == 2 * len(rows)
    write_timeline(predictions, opened("/talk.wav", rows), tmp_path / "talk.srt")
    assert [turn.text for turn in read_transcript(tmp_path / "talk.srt")][:3] == [turn[3] for turn in TALK[:3]]
    assert timeline_table(predictions)["prediction.anger"].tolist()[:3] == [0, 3, 0.6]


def test_the_labels_of_a_turn_share_its_width_and_each_counts_its_whole_time():
    rows = turns("/talk.wav")
    predictions = several_labels(rows, [[0.1, 0.2, 0.3], [0.6, 0.1, 0.1], [0.7, 0.9, 0.1], [0.1, 0.1, 0.8]])
    [section] = sections(predictions, rows)
    assert [[mark.caption for mark in turn.marks] for turn in section.speakers["Ann"]] == [["none"], ["joy", "anger"]]
    shares = section.shares(section.speakers["Ann"])
    assert [(kind.name, share) for kind, share in shares] == [("joy", 0.75), ("anger", 0.75), ("none", 0.25)]
    places = re.findall(r'data-turn="2".*?left:(.*?)%;width:(.*?)%', render_page(predictions, rows, "/talk.wav"))
    assert places == [("37.500", "18.750"), ("56.250", "18.750")]


def test_each_recording_has_a_section_and_clips_share_one():
    rows = [*turns("/calls/a.wav", TALK[:2]), *turns("/calls/b.wav", TALK[:1]), *turns("/calls/c.wav", TALK[:1])]
    found = [(each.title, each.is_timed, len(each.turns)) for each in sections(classes(rows), rows)]
    assert found == [("a.wav", True, 2), ("Clips", False, 2)]


def test_rows_of_one_id_keep_their_own_clips():
    rows = [replace(turns(f"/{at}.wav")[0], id="x", dialogue="", origin=f"row {at}") for at in range(4)]
    [section] = sections(classes([replace(row, media={}) for row in rows]), rows)
    assert [turn.file for turn in section.turns] == ["/0.wav", "/1.wav", "/2.wav", "/3.wav"]


def test_classes_differ_in_colour_and_in_code():
    labels = ["ang", "annoyance", "excited", "happy", "not happy", "sad", "sarcasm", "Überraschung"]
    kinds = class_kinds(labels)
    assert len({kind.colour for kind in kinds.values()}) == len({kind.code for kind in kinds.values()}) == len(labels)
    assert [kinds[name].side for name in ("ang", "happy", "not happy")] == [DOWN, UP, MIDDLE]


@pytest.mark.parametrize("name", ["talk.csv", "talk.srt", "talk.vtt"])
def test_tables_and_subtitles_carry_the_speakers(tmp_path, name):
    rows = turns("/talk.wav")
    write_timeline(classes(rows), opened("/talk.wav", rows), tmp_path / name)
    read = pd.read_csv(tmp_path / name).itertuples() if name.endswith(".csv") else read_transcript(tmp_path / name)
    assert [(row.start, row.end, row.speaker, row.text) for row in read] == [turn[:4] for turn in TALK]
    assert "joy" in (tmp_path / name).read_text("utf-8")


def test_a_clips_one_speaker_is_named_in_the_table():
    rows = [replace(turns("/a.wav")[0], speaker="")]
    assert timeline_table(classes(rows, TALK[:1]))["speaker"].tolist() == ["Speaker 1"]


@pytest.mark.parametrize(
    ("name", "rows", "review", "message"),
    [
        ("a.pdf", turns("/a.wav"), None, "A page ends in .html"),
        ("a.srt", turns("/a.wav"), 0.2, "subtitles have no place"),
        ("a.vtt", turns("/a.wav") + turns("/b.wav"), None, "one recording, and calls has 2"),
    ],
)
def test_what_cannot_be_written_is_refused_before_the_work(name, rows, review, message):
    with pytest.raises(ValueError, match=message):
        check_timeline(name, opened("calls", rows), review)
