import pytest

from mvfa.data.agreement import agreement
from mvfa.data.inspection import describe
from mvfa.data.loading import load_dataset, load_utterances, open_data
from mvfa.data.rows import to_utterances

# Four raters' values for twelve items, from Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability".
WORKED_EXAMPLE = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
VOTES = [{"fear": 1, "joy": 2}, {"fear": 1}]


def labels(path, **options):
    return [row.label for row in load_utterances(path, **options)]


def worked_example(write, header="label", cells=str):
    lines = [
        f"{item},line {item},{rater},{cells(value)}"
        for rater, values in enumerate(WORKED_EXAMPLE)
        for item, value in enumerate(values)
        if value != "."
    ]
    return write("a.csv", "\n".join([f"id,text,rater,{header}", *lines]))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,text,rater,label\n1,a,x,joy\n2,b,x,fear\n1,a,y,Joy\n1,a,z,fear\n2,b,y,NA\n", None),
        ("id,text,rater,label\n1,a b,x,joy\n2,b,x,fear\n1,a\xa0 b,y,joy.\n1,a b,z,ｆｅａｒ\n", None),
        ("text,Annotator ID,label\na,x,joy\nb,x,fear\na,y,joy\na,z,fear\n", None),
        ("id,text,who,label\n1,a,x,joy\n2,b,x,fear\n3,a,y,joy\n4,a,z,fear\n", {"rater": "who"}),
        ("text,Rater 1,rater2,rater_3\na,joy,joy,fear\nb,,fear,\n", None),
        ("text,label,Ann,Bo,Cy\na,joy,joy,joy,fear\nb,fear,,fear,\n", {"rater": "Ann,Bo,Cy", "label": ""}),
    ],
)
def test_raters_classes_become_votes(write, content, columns):
    assert labels(write("a.csv", content), columns=columns) == VOTES


def test_raters_scores_and_ticks_become_means(write):
    def joined(header, first, second, **options):
        return labels(write("a.csv", f"id,text,rater,{header}\n1,a,x,{first}\n1,a,y,{second}\n"), **options)

    assert joined("label", 1.5, 2) == [1.75]
    assert joined("label.valence,label.arousal", "1,5", "4,") == [{"valence": 2.5, "arousal": 5}]
    assert joined("label.joy,label.fear", "x,x", "x,") == [{"joy": 1, "fear": 0.5}]
    assert joined("label", "joy;fear", "joy", several_labels=True) == [{"joy": 1, "fear": 0.5}]
    (whole,) = joined("label", 1, 4)
    assert (whole, whole.mean_vote()) == ({"1": 1, "4": 1}, 2.5)


def test_an_item_keeps_the_cells_that_its_rows_share(write):
    (row,) = load_utterances(write("a.csv", "id,text,rater,label,shop\n1,a,x,joy,north\n1,a,y,fear,north\n"))
    assert dict(row.cells) == {"id": "1", "text": "a", "shop": "north"}


def test_a_row_of_totals_is_told_from_an_utterance_by_its_numbers(write):
    rated = "text,rater1,rater2\na,1.5,2\nb,2,2\nc,1,3\n"
    assert labels(write("a.csv", f"{rated}Total,1,2\n"))[-1] == 1.5
    with pytest.raises(ValueError, match="row 5: 'Total' looks like a row of totals"):
        labels(write("b.csv", f"{rated}Total,4.5,7\n"))


def test_a_rater_counts_once(write):
    data = open_data(write("a.csv", "id,text,rater,label\n1,a,x,joy\n1,a,X,joy\n1,a,y,fear\n"))
    assert data.rows[0].label == {"joy": 1, "fear": 1}
    assert "count once (1)" in data.usage.notes[-1]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,a,train,x,fear", "row 4, column 'rater': 'x' gave this item another label in a.csv, row 2"),
        ("1,a,test,z,joy", "row 4 is the same item in another split"),
        ("1,,train,z,joy", "row 4 has the same id, but another text"),
    ],
)
def test_rows_that_contradict_each_other_are_refused(write, last, message):
    path = write("a.csv", f"id,text,split,rater,label\n1,a,train,x,joy\n1,a,train,y,joy\n{last}\n")
    with pytest.raises(ValueError, match=message):
        labels(path)
    assert len(labels(path, columns={"rater": ""})) == 3


def test_a_table_with_one_rater_for_each_item_is_read_row_by_row(write):
    path = write("a.csv", "text,annotator,label\nThanks,x,joy\nThanks,x,calm\nb,y,fear\nc,y,joy\n")
    assert labels(path) == ["joy", "calm", "fear", "joy"]
    calls = write("b.csv", "id,text,coder,label\ncall,Yes,x,joy\ncall,No,x,fear\ncall,Yes,x,calm\n")
    assert labels(calls) == ["joy", "fear", "calm"]


def test_without_labels_rows_are_joined_only_as_turns(write):
    path = write("a.csv", "id,dialogue,text,rater,label\n1,d,a,x,joy\n1,d,a,y,fear\n")
    assert len(labels(path, labels=False)) == 1
    assert len(labels(path, labels=False, columns={"dialogue": ""})) == 2


def test_agreement_equals_the_published_values(write):
    path = worked_example(write)
    rows = load_utterances(path)
    nominal, interval = agreement(rows, as_classes=True), agreement(rows, as_classes=False)
    assert (round(nominal.alpha, 3), round(interval.alpha, 3)) == (0.743, 0.849)
    assert (nominal.items, nominal.ratings) == (interval.items, interval.ratings) == (11, 40)
    assert "nominal alpha) is 0.74, from 40 ratings of 11 items.\nAs scores:" in describe(path)


def test_each_score_has_its_own_agreement_which_load_dataset_keeps(write):
    path = worked_example(write, "label.valence,label.arousal", lambda value: f"{value},{int(value) / 2}")
    rows = [row for split in load_dataset(path).values() for row in to_utterances(split)]
    assert agreement(rows, as_classes=False).by_name == pytest.approx({"valence": 0.849, "arousal": 0.849}, abs=1e-3)
    halves = load_utterances(worked_example(write, cells=lambda value: int(value) / 2))
    assert round(agreement(halves, as_classes=False).alpha, 3) == 0.849


@pytest.mark.parametrize("cells", ["0.5,0.5", "1,0", "3,0"])
def test_shares_single_votes_and_one_class_give_no_agreement(write, cells):
    rows = load_utterances(write("a.csv", f"text,label.joy,label.fear\na,{cells}\nb,{cells}\n"))
    assert agreement(rows, as_classes=True) is None
