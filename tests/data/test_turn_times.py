import datetime

import pytest
from openpyxl import Workbook

from mvfa.data.loading import load_utterances, open_data
from mvfa.data.rows import to_utterances
from mvfa.utterance import Utterance


def turns(**columns):
    return [
        {"dialogue": "d", "text": "hi", **dict(zip(columns, cells, strict=True))}
        for cells in zip(*columns.values(), strict=True)
    ]


@pytest.mark.parametrize(
    ("columns", "order"),
    [
        ({"start": [10, None, 20]}, [0, 1, 2]),
        ({"turn": [1, 2, None]}, [0, 1, 2]),
        ({"turn": [3, None, 1], "start": [30, 20, 10]}, [2, 1, 0]),
        ({"turn": [2, 0, 1], "start": [None, 20, 10]}, [2, 0, 1]),
    ],
)
def test_a_gap_that_leaves_the_order_clear_is_settled(columns, order):
    assert [row.turn for row in to_utterances(turns(**columns))] == order


@pytest.mark.parametrize("name", ["start", "turn"])
def test_a_gap_that_hides_the_order_is_named(write, name):
    with pytest.raises(ValueError, match=f"row 4, column '{name}'.*no place"):
        load_utterances(write("a.csv", f"dialogue,{name},text\nd,30,a\nd,10,b\nd,,c\n"))
    with pytest.raises(ValueError, match=f"c, column '{name}'"):
        to_utterances([Utterance(id=id, dialogue="d", **{name: at}) for id, at in [("a", 3), ("b", 1), ("c", None)]])


def test_times_in_a_workbook_are_read_as_it_shows_them(tmp_path):
    book = Workbook()
    book.active.append(["audio", "start"])
    times = [
        (datetime.time(1, 5), "h:mm"),
        (datetime.time(0, 1, 5, 500_000), "mm:ss.0"),
        (datetime.time(1, 5, 2), "h:mm:ss"),
    ]
    for number, (time, shown_as) in enumerate(times, 2):
        book.active.append(["talk.wav", time])
        book.active.cell(number, 2).number_format = shown_as
    book.save(tmp_path / "a.xlsx")
    assert [row.start for row in load_utterances(tmp_path / "a.xlsx")] == [65, 65.5, 3902]


def test_minutes_that_a_spreadsheet_made_hours_are_named(write):
    path = write("a.csv", "audio,start\ntalk.wav,23:10\ntalk.wav,25:30:00\n")
    with pytest.raises(ValueError, match=r"row 3, column 'start'.*--time_unit s"):
        load_utterances(path)
    assert load_utterances(path, time_unit="s")[1].start == 91_800


@pytest.mark.parametrize("rest", ["end\nt.wav,0,1800\nt.wav,1800,4250\n", "text\nt.wav,0,a\nt.wav,1800,b\n"])
def test_milliseconds_are_named(write, rest):
    path = write("a.csv", "audio,start," + rest)
    with pytest.raises(ValueError, match=r"row 3.*--time_unit ms"):
        load_utterances(path)
    assert load_utterances(path, time_unit="ms")[1].start == 1.8


def test_start_with_a_clip_for_each_turn_needs_one_meaning(write):
    path = write("a.csv", "dialogue,audio,start\nd,a.wav,12\nd,b.wav,3\n")
    with pytest.raises(ValueError, match="--columns turn=start"):
        load_utterances(path)
    rows = load_utterances(path, columns={"turn": "start", "end": ""})
    assert [(row.turn, row.start) for row in rows] == [(12, None), (3, None)]

    clips = ["a.wav", "b.wav", "c.wav", "d.wav"]
    assert to_utterances(turns(audio=clips, turn=range(4), start=[0.3, 0.1, 0.2, 0]))[0].start == 0.3
    assert to_utterances(turns(audio=["a.wav", "b.wav"] * 2, start=[0, 2, 5, 9]))[3].start == 9
    with pytest.raises(ValueError, match="times rise"):
        to_utterances(turns(audio=clips, turn=range(4), start=[0, 2, 5, 9]))


def test_a_users_own_columns_under_our_names_are_ignored_or_can_be(write):
    data = open_data(write("a.csv", "text,channel,start,turn\nhi,phone,2024-03-01,agent\n"))
    assert data.usage.unused_columns == ["channel", "start", "turn"] and data.rows[0].cells["channel"] == "phone"
    path = write("b.csv", "dialogue,text,turn,group\nd,hi,agent,control\n")
    with pytest.raises(ValueError, match="--columns turn="):
        load_utterances(path)
    (row,) = load_utterances(path, columns={"turn": "", "group": ""})
    assert (row.turn, row.group) == (None, "")
