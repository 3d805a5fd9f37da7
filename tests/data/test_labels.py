import pytest

from mvfa.data.loading import load_utterances, open_data
from mvfa.data.rows import to_utterances

CLASSES = ["joy", "anger", "fear"] * 8
SCORES = ["-0.8", "0.6", "0.1", "1"] * 6
RATINGS = ["1", "2", "3", "4", "5"] * 5


def table(write, labels):
    return write("a.tsv", "text\tlabel\n" + "".join(f"line {n}\t{label}\n" for n, label in enumerate(labels)))


def labels_of(write, labels, **options):
    return [row.label for row in load_utterances(table(write, labels), **options)]


@pytest.mark.parametrize("others", [CLASSES, SCORES, RATINGS])
def test_missing_is_missing(write, others):
    marks = ["NA", "n/a", "#N/A", "NaN", "-", "?", ".", "NULL", "<NA>", "-----", "#DIV/0!"]
    data = open_data(table(write, others + marks))
    assert [row.label for row in data.rows] == labels_of(write, others) + [None] * len(marks)
    assert "missing (11): 'NA'" in data.usage.notes[0]


@pytest.mark.parametrize(
    ("others", "unclear"),
    [
        *[
            (CLASSES, cell)
            for cell in ("joy;anger", "Fear:joy", "joy, pride", "awe|pride", "joy and fear", "-99", "24")
        ],
        (CLASSES, "['awe', 'pride']"),
        *[(SCORES, cell) for cell in ("-99", "999", "45.5", "0.5x")],
        *[(RATINGS, cell) for cell in ("1,3", "1,2,4", "9", "-99", "refused")],
    ],
)
def test_an_unclear_label_is_named_and_can_be_kept_or_dropped(write, others, unclear):
    labels = [*others, unclear]
    with pytest.raises(ValueError, match=rf"row {len(labels) + 1}, column 'label'.*--unclear_labels") as error:
        labels_of(write, labels)
    assert repr(unclear) in str(error.value)
    assert labels_of(write, labels, unclear_labels="drop") == [*labels_of(write, others), None]
    assert str(labels_of(write, labels, unclear_labels="keep")[-1]).removesuffix(".0") == unclear


@pytest.mark.parametrize(
    "labels",
    [
        [*CLASSES, "happy/excited", "none", "mildly annoyed"],
        ["+", "-", "0"] * 8,
        ["PA", "NA"] * 12,
        [str(n) for n in range(1, 10)] * 3,
        [str(n) for n in range(0, 101, 11)] * 3,
        ["-1", "0", "1"] * 8,
        ["0", "1"] * 12,
        ["0", "50", "100"] * 8,
        ["1", "5", "9"] * 8,
        ["0", "5", "10", "20", "30", "50", "100"] * 4,
        ["1", "2", "3", "12"] * 6,
        ["Neutral, calm", "Neutral", "Angry"] * 8,
        ["positive", "negative", "neither positive or negative"] * 8,
    ],
)
def test_ordinary_classes_are_taken_as_typed(write, labels):
    assert labels_of(write, labels) == labels


@pytest.mark.parametrize(
    ("labels", "options", "last"),
    [
        ([*RATINGS, "1,5", "4,5"], {}, 4.5),
        ([*RATINGS, "2,25"], {}, 2.25),
        ([*RATINGS, "-1", "1,3"], {}, 1.3),
        ([*RATINGS, "1,3"], {"decimal": ","}, 1.3),
    ],
)
def test_scores_with_a_decimal_comma_are_not_lists(write, labels, options, last):
    assert labels_of(write, labels, **options)[-1] == last


def test_a_mixture_of_classes_is_unclear_however_common_it_is(write):
    with pytest.raises(ValueError, match="'joy/fear' looks like several labels"):
        labels_of(write, CLASSES + ["joy/fear"] * 20)


def test_junk_labels_never_block_rows_that_are_read_without_them(write):
    labels = [*SCORES, "0,5", "oops"]
    rows = open_data(table(write, labels), labels=False, columns={"speaker": ""}).rows
    assert [(row.label, row.cells["label"]) for row in rows] == [(None, label) for label in labels]
    records = [{"text": "a", "label": ["joy", "anger"]}]
    assert to_utterances(records, labels=False)[0].label is None
    with pytest.raises(ValueError, match="row 1, column 'label'"):
        to_utterances(records)


def test_a_named_label_column_must_exist_where_labels_are_read(write):
    path = write("d/test.csv", "text\nhi\n")
    with pytest.raises(ValueError, match="no column 'mood'"):
        open_data(path, columns={"label": "Mood"})
    assert len(open_data(path, labels=False, columns={"label": "Mood"}).rows) == 1
    write("d/train.csv", "text,Mood\nho,joy\n")
    assert [row.label for row in load_utterances(path.parent, columns={"label": "Mood"})] == ["joy", None]
