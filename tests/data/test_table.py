import datetime
import io
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook, load_workbook

from mvfa.data.formats.table import TableSource
from mvfa.data.loading import load_utterances, open_data
from mvfa.data.options import ReadOptions
from mvfa.data.writing import write_table

CLEAN = 'id,text,label,audio.f0\n0001,"Oh, café",1.5,1210.25\n0002,NA,-2,\n0003,1.0,0,3\n'
ROWS = [("0001", "Oh, café", 1.5, [[1210.25]]), ("0002", "NA", -2.0, []), ("0003", "1.0", 0.0, [[3.0]])]
SUFFIXES = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]


def read(path, **options):
    return TableSource(path, ReadOptions(**options)).read()


def plain(rows):
    return [(row.id, row.text, row.label, np.asarray(row.streams.get("audio", [])).tolist()) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Study 2, wave 1\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("id,text,label,audio.f0", " ID , Text,LABEL ,Audio.F0"),
        CLEAN.replace("0003", "id,text,label,audio.f0\n0003"),
        CLEAN.replace("0001", ",,-,-----\n0001"),
        CLEAN.encode("utf-16"),
        "\ufeff".encode("utf-16-be") + CLEAN.encode("utf-16-be"),
        CLEAN.replace("-2,", "−２,n/a"),
        "sep=;\nid;text;label;audio.f0\n0001;Oh, café;1,5;1.210,25\n0002;NA;-2\n0003;1.0;0;3\n",
        'id\ttext\tlabel\taudio.f0\t\n0001\tOh, café\t1.5\t"1,210.25"\t\n0002\tNA\t-2\t\t\n0003\t1.0\t0\t3\t\n',
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(write, content):
    assert plain(read(write("a.csv", content))) == ROWS


def test_the_sheet_with_a_header_is_read(tmp_path):
    book = Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["Study"], [], ["Id", "Text", "Label"], [7, "NA", 1.5], [], ["0002", 12, -2]]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    rows = read(tmp_path / "a.xlsx")
    assert plain(rows) == [("7", "NA", 1.5, []), ("0002", "12", -2.0, [])]
    assert rows[1].origin == "a.xlsx, row 6"


def test_one_column_keeps_its_commas(write):
    assert [row.text for row in read(write("a.csv", 'text\nOh, no; really\n"a, b"\n'))] == ["Oh, no; really", "a, b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2.*--encoding"),
        ("text\nh\0i\0\n", "--encoding utf-16"),
        ('text,audio.a\nhi,"1,234"\n', "row 2, column 'audio.a'.*--decimal"),
        ("text;audio.a\nhi;1,5\nho;1.5\n", "row 2.*decimal comma.*row 3"),
        ("text,audio.a\nhi,1\n\nho,loud\n", "row 4, column 'audio.a': 'loud'"),
        ("text,label\na,0.5\nb,1.5\nc,1.2x\n", "row 4, column 'label'"),
        ("text,label\nOh, no,joy\n", "row 2: 3 cells"),
        ('text,label\n"open,joy\nb,joy\n', "line 2.*quote"),
        ("text,Text\na,b\n", "two columns"),
        ("id,text,label\na,hi,0.5\nTotal,,0.5\n", "row 3.*totals"),
        ("Utterance,Emotion\nhi,joy\n", "--columns 'text=Utterance'.*--columns 'label=Emotion'"),
        ("text,video\nhi,12\n", "row 2, column 'video'.*--columns video= "),
        ('text\n"Fine" she said\n', "line 2: a line end expected"),
        ("audio,channel\na.wav,0.5\n", "row 2, column 'channel'.*--columns channel="),
        pytest.param("text,audio\nhi," + "[" * 5000 + "]" * 5000, r"a\.csv, row 2, column 'audio'", id="deep"),
        ("text,label\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_fault_is_named(write, content, message):
    with pytest.raises(ValueError, match=message):
        read(write("a.csv", content))


def test_options_settle_what_is_ambiguous(write):
    path = write("a.csv", 'Utterance,text,Voice.a\né,other,"1,234"\n'.encode("cp1252"))
    options = {"encoding": "cp1252", "columns": {"text": "utterance", "audio": "Voice"}}
    assert plain(read(path, decimal=".", **options)) == [("1", "é", None, [[1234.0]])]
    assert read(path, decimal=",", **options)[0].streams["audio"] == np.float32(1.234)


@pytest.mark.parametrize("columns", [{"label": "Emotoin"}, {"speker": "who"}, {"speaker": "whom"}])
def test_a_misspelt_column_mapping_is_refused(write, columns):
    with pytest.raises(ValueError, match=r"emotoin|speker|whom"):
        read(write("a.csv", "text,label,who\nhi,joy,Ann\n"), columns=columns)


@pytest.mark.parametrize(
    ("typed", "labels"),
    [
        (["Joy ", "joy", "joy", "None", ""], ["joy", "joy", "joy", "None", None]),
        (["1", "-1", "1.0", "NA"], ["1", "-1", "1", None]),
        (["1", "0.4", "NaN"], [1.0, 0.4, None]),
    ],
)
def test_labels_are_scores_only_if_some_are_not_whole(write, typed, labels):
    path = write("a.csv", "text,label\n" + "".join(f"hi,{label}\n" for label in typed))
    assert [row.label for row in load_utterances(path)] == labels


def test_media_paths_are_resolved_but_not_opened(write, tmp_path):
    path = write("a.csv", "video,start,face,notes\nclips\\a.mp4,1:02.5,1,mine\nhttps://example.invalid/a.mp4,,,\n")
    local, remote = load_utterances(path)
    clip = str(tmp_path / "clips/a.mp4")
    assert (local.media, local.start, local.face, local.notes) == ({"video": clip}, 62.5, 1, ())
    assert not remote.media and "URL" in remote.notes[0]
    assert load_utterances(path, modalities=["audio"])[0].media == {"audio": clip}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"junk", "cannot read"),
        (npy(np.ones((9, 3)))[:-8], "cannot read"),
        (npy(np.array([{}])), "cannot read"),
        (npy(np.ones((2, 2, 3))), "shape"),
        (npy(np.ones((2, 4))), "width 4"),
        (npy(np.ones(70_000, bool)), "limits"),
    ],
    ids=range(7),
)
def test_a_bad_npy_is_named_unless_its_stream_is_left_out(write, content, message):
    write("good.npy", npy(np.ones((2, 3))))
    if content:
        write("bad.npy", content)
    path = write("a.csv", "text,eda\na,good.npy\nb,bad.npy\n")
    with pytest.raises(ValueError, match=rf"a\.csv, row 3, column 'eda'(?=.*bad\.npy).*{message}"):
        load_utterances(path)
    assert [row.streams for row in load_utterances(path, modalities=["text", "audio"])] == [{}, {}]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_random_texts_and_numbers_read_back_as_written(tmp_path, suffix):
    rng = random.Random(0)
    pieces = [*"=+-@'\"\t\r\n,;|\\ é中\x85\x01", "NA", "1.0", "007", "_x000D_", "#N/A", "text"]
    texts = [("".join(rng.choices(pieces, k=rng.randint(0, 4))) + rng.choice("a1")).lstrip(" ") for _ in range(300)]
    numbers = np.float32([rng.gauss(0, 1) * 10 ** rng.randint(-9, 9) for _ in texts])
    frame = pd.DataFrame({"id": texts[::-1], "text": texts, "label": -0.4, "audio.x": numbers})
    write_table(frame, tmp_path / f"a.{suffix}")
    expected = [(i, text, -0.4, [[number]]) for i, text, number in zip(texts[::-1], texts, numbers, strict=True)]
    assert plain(read(tmp_path / f"a.{suffix}")) == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_gives_rows_or_a_value_error(tmp_path, suffix):
    path, rng, refused = tmp_path / f"a.{suffix}", random.Random(0), 0
    write_table(pd.read_csv(io.StringIO(CLEAN)), path)
    whole = path.read_bytes()
    for _ in range(60):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + rng.randbytes(1) + whole[at + rng.choice([0, 1, 1, 1, len(whole)]) :])
        try:
            read(path)
        except ValueError as error:
            assert path.name in str(error)
            refused += 1
    assert refused


def test_formulas_are_inert_and_numbers_untouched(tmp_path):
    frame = pd.DataFrame({"text": ["=1+1", "@a", "-1"], "score": [-0.5, 1.0, 2.0]})
    write_table(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().split() == ["text,score", "'=1+1,-0.5", "'@a,1.0", "-1,2.0"]
    write_table(frame, tmp_path / "a.xlsx")
    assert [cell.data_type for cell in load_workbook(tmp_path / "a.xlsx").active[2]] == ["s", "n"]
    assert frame["text"][0] == "=1+1"


def test_negative_numbers_in_texts_are_written_as_they_stand(tmp_path):
    write_table(pd.DataFrame({"text": ["-3.2e-05", "-.5", "-1,5", "-1+2"]}), tmp_path / "a.tsv")
    assert (tmp_path / "a.tsv").read_text().split()[1:] == ["-3.2e-05", "-.5", "-1,5", "'-1+2"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_cells_of_any_type_can_be_written(tmp_path, suffix):
    moment = datetime.datetime(2024, 3, 1, 9, 30, tzinfo=datetime.UTC)
    frame = pd.DataFrame({"text": [7, "seven"], "id": [Path("a.wav"), moment]}, dtype=object)
    write_table(frame, tmp_path / f"a.{suffix}")
    assert [(row.text, row.id) for row in read(tmp_path / f"a.{suffix}")] == [("7", "a.wav"), ("seven", str(moment))]


def test_a_text_too_long_for_a_cell_is_refused(tmp_path):
    with pytest.raises(ValueError, match="row 3: a text is too long"):
        write_table(pd.DataFrame({"text": ["a", "b" * 40_000]}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_table_too_wide_for_a_sheet_is_refused(tmp_path):
    with pytest.raises(ValueError, match="16,384 columns"):
        write_table(pd.DataFrame(np.zeros((1, 16_385))), tmp_path / "a.xlsx")


def test_texts_that_look_like_formulas_or_errors_stay_texts_in_a_workbook(tmp_path):
    write_table(pd.DataFrame({"=A1": ["=1+1", "#N/A", "plain"]}), tmp_path / "a.xlsx")
    cells = [row[0] for row in load_workbook(tmp_path / "a.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        (text, "s") for text in ("=A1", "=1+1", "#N/A", "plain")
    ]


def test_a_failed_write_keeps_the_old_file(write):
    path = write("out/a.xlsx", "old")
    with pytest.raises(ValueError, match="too long"):
        write_table(pd.DataFrame({"text": ["a" * 40_000]}), path)
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("empty", ['""', "", " "])
def test_an_empty_answer_in_one_column_keeps_its_row(write, tmp_path, empty):
    workbook(tmp_path / "a.xlsx", answers=[["text"], ["a"], [None], ["b"]])
    for path in write("a.csv", f"text\na\n{empty}\nb\n\n"), tmp_path / "a.xlsx":
        assert [(row.id, row.text) for row in read(path)] == [("1", "a"), ("2", ""), ("3", "b")]


def test_doubled_carriage_returns_add_no_empty_answers(write):
    assert [row.text for row in read(write("a.csv", b"text\r\r\na\r\r\nb\r\r\n"))] == ["a", "b"]


def test_a_second_sheet_of_data_must_be_chosen(tmp_path):
    path = tmp_path / "a.xlsx"
    workbook(path, old=[["text", "label"], ["a", "joy"]], new=[["text"], ["b"]], codes=[["label"], ["joy"]])
    with pytest.raises(ValueError, match=r"'old', 'new'\. .*--sheet"):
        read(path)
    data = open_data(path, sheet="New")
    assert [row.text for row in data.rows] == ["b"] and data.usage.unused_sheets == ["old", "codes"]


def test_merged_cells_and_padded_ids_read_as_the_sheet_shows_them(tmp_path):
    book = workbook(tmp_path / "a.xlsx", one=[["Study"], ["id", "dialogue", "text"], [1, "d", "a"], [12, None, "b"]])
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("B3:B4")
    book.active["A3"].number_format = book.active["A4"].number_format = "0000"
    book.save(tmp_path / "a.xlsx")
    assert [(row.id, row.dialogue) for row in read(tmp_path / "a.xlsx")] == [("0001", "d"), ("0012", "d")]


def test_a_formatted_last_column_costs_no_memory(tmp_path):
    book = workbook(tmp_path / "a.xlsx", one=[["text", "label"], *[["hi", "joy"]] * 400])
    for row in range(1, 402):
        book.active.cell(row, 16_384).number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    rows, peak = peak_bytes(lambda: read(tmp_path / "a.xlsx"))
    assert len(rows) == 400 and peak < 10e6


def test_new_keys_in_an_unused_field_cost_no_memory(write):
    path = write("a.jsonl", "".join(f'{{"text": "hi", "votes": {{"rater{n}": 1}}}}\n' for n in range(3000)))
    rows, peak = peak_bytes(lambda: read(path))
    assert len(rows) == 3000 and peak < 10e6
    with pytest.raises(ValueError, match="keep bringing new keys"):
        read(write("b.jsonl", "".join(f'{{"text": "hi", "rater{n}": 1}}\n' for n in range(3000))))


def test_a_nested_field_can_be_named(write):
    assert read(write("a.jsonl", '{"post": {"body": "hi"}}'), columns={"text": "post.body"})[0].text == "hi"


def test_half_an_emoji_becomes_the_replacement_character(write):
    path = write("a.jsonl", r'{"text": "\ud83d\ude00 \\ud83d \uD83D", "note": "\ude00"}')
    assert load_utterances(path)[0].text == "😀 \\ud83d \ufffd"


@pytest.mark.parametrize("texts", [['"Stop, she said.', 'It burns."', "Fine."], ['"Stop," she said.', '"Why?"']])
def test_quotes_in_an_unquoted_tsv_are_text(write, texts):
    path = write("a.tsv", "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert [row.text for row in read(path)] == texts


def test_a_quoted_tsv_keeps_a_cell_of_two_lines(write):
    assert [row.text for row in read(write("a.tsv", 'id\ttext\n1\t"Stop.\nNow."\n'))] == ["Stop.\nNow."]


@pytest.mark.parametrize(
    "content", ["yes, sir\t2\nno, sir\t1\n", '"yes, sir",2\n"no, sir",1\n', "1;2\nyes, sir;2\nno, sir;1"]
)
def test_a_table_without_a_header_is_named_by_position(write, content):
    path = write("a.txt", content)
    with pytest.raises(ValueError, match="--columns text=1"):
        read(path)
    rows = read(path, columns={"text": "1", "label": "2"})
    assert [(row.text, row.label) for row in rows] == [("yes, sir", "2"), ("no, sir", "1")]


@pytest.mark.parametrize("import_ids", ["", '"{""ImportId"":""a""}",x,y,z\n'])
def test_the_extra_header_rows_of_a_survey_are_no_data(write, import_ids):
    content = f"StartDate,ResponseId,Q1,Q2\nStart Date,Response ID,Say it,Mood?\n{import_ids}2024,R_1,hi,joy\n"
    data = open_data(write("a.csv", content), columns={"text": "Q1", "label": "Q2"})
    assert [(row.text, row.label) for row in data.rows] == [("hi", "joy")] and "header" in data.usage.notes[0]


def test_context_is_a_text_or_a_list(write):
    path = write("a.csv", 'text,context\na,[sighs] It broke.\nb,"[""One."", ""Two.""]"\nc,NA\n')
    assert [[turn.text for turn in row.context] for row in load_utterances(path)] == [
        ["[sighs] It broke."],
        ["One.", "Two."],
        [],
    ]
    assert not read(path, columns={"context": ""})[0].context


def test_stored_columns_apply_where_the_table_has_them(write):
    stored = {"text": "Said", "label": "Mood"}
    assert plain(read(write("a.csv", "Said,Mood,label\nhi,joy,x\n"), stored_columns=stored)) == [("1", "hi", "joy", [])]
    assert plain(read(write("b.csv", "text,label\nho,x\n"), stored_columns=stored)) == [("1", "ho", "x", [])]
    assert read(write("c.csv", "Said,New\na,b\n"), stored_columns=stored, columns={"text": "New"})[0].text == "b"
