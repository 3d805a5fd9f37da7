import pytest

from mvfa.media.recordings import read_recordings
from mvfa.media.subtitles import read_subtitles, write_subtitles
from mvfa.utterance import Utterance


def srt(*texts):
    return "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},500\n{text}\n\n" for n, text in enumerate(texts, start=1))


def spoken(path):
    return [(row.speaker, row.text) for row in read_subtitles(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_srt_as_editors_save_it(tmp_path, encoding):
    text = srt("ANN: <i>Café</i>\nnow", "{\\an8}Listen: 1 < 2 > 0", "你好 this&nothing")
    (tmp_path / "a.srt").write_text(text, encoding, newline="\r\n")
    assert spoken(tmp_path / "a.srt") == [("ANN", "Café now"), ("", "Listen: 1 < 2 > 0"), ("", "你好 this&nothing")]


def test_names_are_speakers_where_most_cues_have_one(tmp_path):
    (tmp_path / "a.srt").write_text(srt("Ann Lee: Hi", "[SPEAKER_01]: At 10:30", "小明：你好", "Bye"), "utf-8")
    assert spoken(tmp_path / "a.srt") == [("Ann Lee", "Hi"), ("SPEAKER_01", "At 10:30"), ("小明", "你好"), ("", "Bye")]


def test_vtt_comments_and_cue_names_are_not_speech(tmp_path):
    (tmp_path / "a.vtt").write_text(
        "WEBVTT\n\nfirst\n00:01.000 --> 00:02.000 line:0\n<v.loud Ann>Q&amp;A</v>\n\nNOTE x\n\n"
        "second\n00:03.000 --> 00:04.000\nSo <00:03.500><c>long</c>\n"
    )
    assert spoken(tmp_path / "a.vtt") == [("Ann", "Q&A"), ("", "So long")]


@pytest.mark.parametrize(("data", "message"), [(srt("Café").encode("cp1252"), "not UTF-8"), (b"Hello", "a.srt")])
def test_unreadable_subtitles_name_the_cause(tmp_path, data, message):
    (tmp_path / "a.srt").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_subtitles(tmp_path / "a.srt")


@pytest.mark.parametrize(("text", "encoding"), [("Café", "cp1252"), ("你好", "gb18030"), ("Café", "utf-16-be")])
def test_a_given_encoding_is_used(tmp_path, talk, text, encoding):
    (tmp_path / "a.srt").write_text(srt(text), encoding)
    assert [row.text for row in read_recordings(talk, tmp_path / "a.srt", encoding=encoding)] == [text]
    with pytest.raises(ValueError, match="has neither"):
        read_recordings(talk, encoding=encoding)


def test_no_cue_is_dropped(tmp_path):
    repeated = "5\n00:00:04,000 --> 00:00:04,500\nSame\n"
    untidy = "6\n0:00:06.5-->0:00:07\nA --> B\n\n10:30 - 11:30\n\n00:00:00,100 --> 00:00:00,200\nFirst"
    (tmp_path / "a.srt").write_text(srt("Hi", "", "42", "Same") + repeated + untidy)
    assert [(row.start, row.text) for row in read_subtitles(tmp_path / "a.srt")] == [
        *[(0.1, "First"), (1, "Hi"), (2, ""), (3, "42"), (4, "Same"), (4, "Same")],
        (6.5, "A --> B 10:30 - 11:30"),
    ]


@pytest.mark.parametrize(
    "times", ["00:00:02,000 -> 00:00:03,000", "00:00:02,000 -->", "00:00:O2,000 --> 00:00:03,000", "0:02.0 – 0:03.0"]
)
def test_a_cue_with_broken_times_is_named(tmp_path, times):
    (tmp_path / "a.srt").write_text(srt("Hi") + f"2\n{times}\nLost\n", "utf-8")
    with pytest.raises(ValueError, match="line 6: cannot read the times"):
        read_subtitles(tmp_path / "a.srt")


@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
def test_written_text_stays_text(tmp_path, name):
    caption = "<i>a</i> &amp; {\\an8}\n\n2\n00:00:05,000 --> 00:00:06,000\nb"
    rows = [Utterance(id="1", speaker="ANN", start=3661.5, end=3662.25), Utterance(id="2", start=0, end=1)]
    write_subtitles(rows, [caption, "first"], tmp_path / name)
    assert [(row.start, row.end, row.speaker, row.text) for row in read_subtitles(tmp_path / name)] == [
        (0, 1, "", "first"),
        (3661.5, 3662.25, "ANN", " ".join(caption.split())),
    ]


def test_rows_without_times_cannot_be_subtitles(tmp_path):
    with pytest.raises(ValueError, match="no start and end"):
        write_subtitles([Utterance(id="1")], ["joy"], tmp_path / "a.srt")
