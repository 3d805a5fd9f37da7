import json

import datasets
import pandas as pd
import pytest

from mvfa import media_table
from mvfa.data.inspection import describe
from mvfa.data.loading import load_dataset, load_utterances, open_data
from mvfa.data.rows import to_utterances
from mvfa.data.splits import partition, training_folds
from mvfa.utterance import LabelValues, Utterance, source_fingerprint

VOTES = [{"joy": 2, "fear": 1}, {"fear": 3}, None]
LISTS = [{"anger": 1, "joy": 1}, {"joy": 1}, {"anger": 0, "joy": 0}, None]


def labels(data, **options):
    return [row.label for row in load_utterances(data, **options)]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("text,label.joy,label.fear\na,2,1\nb,,3\nc,NA,\n", None),
        ("Text;Label.Joy;LABEL. fear\na;2,0;1\nb;-;3\nc;;\n", None),
        ("text,label,heard.joy,heard.fear\na,fear,2,1\nb,joy,,3\nc,joy,,\n", {"label": "heard"}),
        ("text,joy_votes,fear_votes\na,2,1\nb,,3\nc,,\n", {"label": "*_votes"}),
        ("text,label,J,F\na,x,2,1\nb,y,,3\nc,z,,\n", {"label.joy": "J", "label.fear": "F"}),
        ("text,joy,age,fear\na,2,30,1\nb,,40,3\nc,,50,\n", {"label": "joy,fear"}),
        ("text,Joy,fear\na,2,1\nb,,3\nc,,\n", None),
        ("text,label,label.joy,label.fear\na,Joy,2,1\nb,fear,,3\nc,,,\n", None),
        ("text,label\na,\"{'joy': 2, 'fear': 1}\"\nb,{'fear': 3}\nc,\n", None),
    ],
)
def test_a_family_gives_a_number_for_each_name(write, content, columns):
    assert labels(write("a.csv", content), columns=columns) == VOTES


def test_dicts_read_alike_from_files_and_from_memory(write, tmp_path):
    records = [{"text": text, "label": label} for text, label in zip("abc", VOTES, strict=True)]
    dataset = datasets.Dataset.from_list(records)
    dataset.to_parquet(tmp_path / "a.parquet")
    lines = write("a.jsonl", "\n".join(map(json.dumps, records)))
    for data in (lines, tmp_path / "a.parquet", records, dataset, pd.DataFrame(records)):
        assert labels(data) == VOTES
    assert [row.label for row in to_utterances(records)] == [row.label for row in to_utterances(dataset)] == VOTES


def test_names_keep_their_order_spaces_and_dots_through_load_dataset(write):
    lines = [f"line {n},{n % 5 or ''},{n / 10}" for n in range(30)]
    path = write("a.csv", "\n".join(["text,label.very good,label.a.b", *lines]))
    train = load_dataset(path)["train"]
    expected = {row.id: row.label for row in load_utterances(path)}
    assert list(expected["2"].items()) == [("very good", 1), ("a.b", 0.1)]
    for data in (train, list(train), train.to_pandas(), train.add_column("own", range(len(train)))):
        assert [row.label for row in to_utterances(data)] == [expected[each] for each in train["id"]]


def test_ticks_and_percentages_are_numbers(write):
    path = write("a.csv", "text,label.joy,label.fear\na,TRUE,False\nb,x,\nc,no,✓\nd,25%,75 %\n")
    assert labels(path) == [{"joy": 1, "fear": 0}, {"joy": 1}, {"joy": 0, "fear": 1}, {"joy": 0.25, "fear": 0.75}]


@pytest.mark.parametrize(
    "content",
    [
        "text,label,label.confidence\na,joy,0.9\nb,fear,0.5\n",
        "text,label,label.source\na,joy,crowd\nb,fear,crowd\n",
        "text,label,label.joy,label.fear\na,joy,2,1\nb,fear,3,0\n",
    ],
)
def test_a_label_that_the_family_does_not_explain_is_read_alone(write, content):
    data = open_data(write("a.csv", content))
    assert [row.label for row in data.rows] == ["joy", "fear"]
    assert "--columns 'label=label.*'" in data.usage.notes[0]


def test_a_split_with_classes_beside_one_with_votes_has_one_vote_a_row(write):
    write("d/train.csv", "text,label.joy,label.fear\na,2,1\n")
    assert labels(write("d/test.csv", "text,label\nb,fear\n").parent) == [{"joy": 2, "fear": 1}, {"fear": 1}]


@pytest.mark.parametrize("header", ["text,emotion,joy,fear", "text,joy,awe,fear", "text,id,valence,arousal"])
def test_columns_that_may_not_be_all_the_labels_get_a_hint(write, header):
    with pytest.raises(ValueError, match=r"no labels.*are the labels, pass --columns 'label="):
        open_data(write("a.csv", f"{header}\nhi,1,0,1\n")).check_for_training()


def test_a_code_is_refused_or_dropped_but_a_rare_class_may_have_many_votes(write):
    lines = ["text,label.joy,label.fear", *(f"line {n},{n % 12},{n % 2}" for n in range(24)), "rare,0,9"]
    assert labels(write("a.csv", "\n".join(lines)))[-1] == {"joy": 0, "fear": 9}
    path = write("b.csv", "\n".join([*lines, "last,3,-99"]))
    with pytest.raises(ValueError, match=r"row 27, column 'label.fear': -99 lies far"):
        labels(path)
    assert labels(path, unclear_labels="drop")[-1] == {"joy": 3}
    assert labels(path, labels=False) == [None] * 26


def test_a_label_map_merges_and_drops_names(write):
    path = write("a.csv", "text,label.hap,label.exc,label.xxx,label.sad\na,2,1,4,1\n")
    assert labels(path, label_map={"hap": "joy", "exc": "joy", "xxx": ""}) == [{"joy": 3, "sad": 1}]


@pytest.mark.parametrize(
    "both",
    ["joy;anger", "Joy; anger;", "joy, anger", "joy|anger|joy", "['joy', 'anger']", "['joy' 'anger']", "anger/joy"],
)
def test_several_labels_in_a_cell(write, both):
    path = write("a.tsv", f"text\tlabel\na\t{both}\nb\tjoy\nc\tnone\nd\t\n" + "e\tjoy\nf\tanger\n" * 6)
    assert labels(path, several_labels=True)[:4] == LISTS
    with pytest.raises(ValueError, match=r"row 2, column 'label'.*--task labels"):
        labels(path)


def test_lists_of_class_labels_get_their_names(tmp_path):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.Sequence(datasets.ClassLabel(names=["joy", "anger"]))
    )
    dataset = datasets.Dataset.from_dict({"text": list("abcd"), "label": [[0, 1], [0], [], None]}, features)
    dataset.rename_column("label", "labels").to_parquet(tmp_path / "a.parquet")
    assert labels(tmp_path / "a.parquet", several_labels=True, columns={"label": "labels"}) == LISTS
    assert labels(dataset, several_labels=True) == LISTS
    assert [row.label for row in to_utterances(dataset, several_labels=True)] == LISTS


def test_lists_of_codes_are_mapped_and_a_vector_of_ticks_is_refused(write):
    path = write("a.tsv", "text\tlabel\na\t0,1\nb\t0\nc\tnone\nd\tNA\n")
    assert labels(path, several_labels=True, label_map={"0": "joy", "1": "anger"}) == LISTS
    with pytest.raises(ValueError, match=r"row 1, column 'label': '\[0, 1, 0\]' is no list of labels"):
        labels([{"text": "a", "label": [0, 1, 0]}], several_labels=True)


def test_carving_gives_each_split_its_share_of_a_rare_leading_name():
    def label(n):
        return LabelValues({"joy": 1, "awe": 1} if n < 20 else {"joy": 1 + n / 1000, "awe": 0})

    rows = [Utterance(str(n), f"line {n}", label(n)) for n in range(200)]
    assert [partition(rows).names[:20].count(split) for split in ("validation", "test")] == [3, 3]
    folds, _ = training_folds(rows, 5)
    assert sorted(map(folds.of, rows[:20])) == sorted([*range(5)] * 4)


def test_a_data_set_is_known_again_whatever_the_order_of_its_names():
    first, second = ([Utterance("1", "a", LabelValues(dict.fromkeys(names, 1)))] for names in ("ab", "ba"))
    assert source_fingerprint(first) == source_fingerprint(second)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["label", "Joy;fear", "none", ""], {"several_labels": True}),
        (["label.joy,label.fear", "2,1", ",0.5", ","], {}),
    ],
)
def test_an_extracted_table_has_the_same_labels(write, wav, monkeypatch, cells, options):
    monkeypatch.setattr(media_table, "extract_or_recall", lambda rows, *_: (rows, {}))
    monkeypatch.setattr(media_table, "save_features", lambda arrays, *_: arrays)
    write("a.wav", wav())
    path = write("a.csv", "\n".join([f"text,audio,{cells[0]}", *(f"hi,a.wav,{each}" for each in cells[1:])]))
    table = media_table.extract_table(path, path.with_name("b.csv"))
    assert ",".join(table.filter(like="label")) == cells[0]
    assert labels(path.with_name("b.csv"), **options) == labels(path, **options)


def test_inspect_describes_several_labels_and_scores(write):
    assert "2 names: joy (2), anger (1)" in describe(write("a.csv", "text,split,label\na,test,joy;anger\nb,test,joy\n"))
    path = write("b.csv", "text,split,label.valence,label.arousal\na,test,1.5,2\nb,test,2.5,4\n")
    assert "valence 1.5 to 2.5, mean 2; arousal 2 to 4, mean 3" in describe(path)
