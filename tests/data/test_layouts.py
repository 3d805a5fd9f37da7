import json

import datasets
import pytest
import tiny

import mvfa
from mvfa.data.inspection import describe
from mvfa.data.loading import as_labelled_clips, load_utterances, open_data
from mvfa.scoring import evaluate

CARD = """---
configs:
- config_name: words
  data_files:
  - {split: train, path: words/a*.csv}
  - {split: test, path: words/b.csv}
- config_name: other
  data_dir: other
dataset_info:
- config_name: words
  features:
  - {name: text, dtype: string}
  - {name: label, dtype: {class_label: {names: {'0': calm, '1': glad}}}}
---
"""


@pytest.fixture
def clips(write, wav, tmp_path):
    """Write clips under these names, and return their folder."""

    def clips(*names, seconds=0.1):
        for number, name in enumerate(names):
            write(f"d/{name}", wav(number, seconds))
        return tmp_path / "d"

    return clips


def test_each_split_has_its_metadata_and_its_own_paths(clips, write):
    folder = clips("train/0.wav", "train/sub/1.mp4", "test/0.wav", "test/extra.wav")
    write("d/train/metadata.csv", "id,file_name,label\n0001,0.wav,a\n0002,sub\\1.mp4,b\n")
    table = write("d/test/metadata.jsonl", '{"file_name": "0.wav", "label": "a"}\n{"file_name": "x.mp4"}')
    data = open_data(folder)
    assert [(row.id, row.split, row.label, row.media) for row in data.rows[:3]] == [
        ("0001", "train", "a", {"audio": str(folder / "train/0.wav")}),
        ("0002", "train", "b", {"video": str(folder / "train/sub/1.mp4")}),
        ("1", "test", "a", {"audio": str(folder / "test/0.wav")}),
    ]
    assert data.rows[0].origin == "train/metadata.csv, row 2"
    assert data.usage.skipped_files == ["test/extra.wav"] and table in data.files
    assert load_utterances(table)[0].media == data.rows[2].media


def test_one_metadata_table_names_the_clips_of_all_splits(clips, write):
    folder = clips("data/train/0.wav", "data/dev/1.wav")
    write("d/metadata.csv", "file_name,label\ndata/train/0.wav,a\ndata/dev/1.wav,b\n")
    assert [row.split for row in load_utterances(folder)] == ["train", "validation"]


def test_metadata_that_names_no_clip_does_not_block_them(clips, write):
    write("d/metadata.csv", "place,date\nhere,today\n")
    assert open_data(clips("a.wav"), labels=False).is_recording


def test_folders_are_classes_and_splits(clips):
    folder = clips("test/glad/0.wav", "train/calm/0.wav", "train/glad/0.wav")
    rows = load_utterances(folder)
    assert [(row.split, row.label) for row in rows] == [("test", "glad"), ("train", "calm"), ("train", "glad")]
    assert [row.id for row in load_utterances(folder, labels=False)] == [row.id for row in rows]
    assert [row.split for row in as_labelled_clips(open_data(folder, labels=False))] == ["test", "train", "train"]
    clips("train/calm/1.wav")
    assert len(load_utterances(folder)) == 4


def test_folders_beside_a_table_of_labels_are_no_classes(clips, write):
    folder = clips("ann/a.wav", "bo/a.wav")
    write("d/out.csv", "id,label,prediction\nann/a.wav,x,x\n")
    assert not open_data(folder).is_recording
    write("d/ratings.csv", "file,Emotion\nann/a.wav,calm\n")
    with pytest.raises(ValueError, match=r"no labels.*'ratings.csv'"):
        open_data(folder).check_for_training()


@pytest.mark.parametrize("names", [("Actor_01/a.wav", "Actor_02/a.wav"), ("a.wav", "calm/a.wav", "glad/a.wav")])
def test_other_folders_are_no_classes(clips, names):
    with pytest.raises(ValueError, match=r"no labels.*--name_pattern"):
        open_data(clips(*names)).check_for_training()


@pytest.mark.parametrize(
    ("pattern", "name", "label"),
    [
        ("{group}-{sentence}-{label}_{take}", "x/07-2-sad_1.mp4", "sad"),
        ("*-*-{label}-*-{group}", "Actor_07/03-01-04-02-07.wav", "04"),
        ("{group:2}{sentence:3}{label:1}*", "07a01Wb.wav", "W"),
        ("{Group}_{label}/*", "07_very sad/any.name.wav", "very sad"),
    ],
)
def test_a_name_holds_the_label_and_the_person(clips, pattern, name, label):
    (row,) = load_utterances(clips(name), name_pattern=pattern)
    assert (row.id, row.group, row.label) == (name, "07", label)


def test_a_pattern_reads_a_tables_file_names(write):
    path = write("a.csv", "text,audio\nhi,clips/ann_1.wav\nho,clips/bo_2.wav\n")
    rows = load_utterances(path, name_pattern="{speaker}_{label}", label_map={"01": "calm", 2: "glad"})
    assert [(row.speaker, row.label) for row in rows] == [("ann", "calm"), ("bo", "glad")]


@pytest.mark.parametrize(
    ("label_map", "labels"),
    [
        ({"EXC": "hap", "xxx": ""}, ["hap", "hap", None, "sad"]),
        ({"exc": 1, "hap": "0.5", "xxx": None, "sad": -1}, [1.0, 0.5, None, -1.0]),
    ],
)
def test_labels_can_be_merged_dropped_or_scored(write, label_map, labels):
    path = write("a.csv", "text,label\na,exc\nb,hap\nc,xxx\nd,sad\n")
    assert [row.label for row in load_utterances(path, label_map=label_map)] == labels


@pytest.mark.parametrize(("typed", "labels"), [("1 3", [-0.5, 1.5]), ("-0.5 1", [-0.5, 1.0])])
def test_a_models_own_map_is_used_only_on_codes(write, typed, labels):
    path = write("a.csv", "text,label\n" + "".join(f"hi,{label}\n" for label in typed.split()))
    assert [row.label for row in load_utterances(path, stored_label_map={"1": "-0.5", "3": "1.5"})] == labels


def test_a_run_remembers_its_map(backbone, table, tmp_path):
    label_map = {row["label"]: f"feeling {row['label']}" for row in tiny.make_rows(160)}
    results = mvfa.train(
        data=table(), output_dir=tmp_path / "run", backbone=backbone(), label_map=label_map, **tiny.QUICK
    )
    assert evaluate(mvfa.Predictor(tmp_path / "run"), table()).results["accuracy"] == results["test_accuracy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name_pattern": "{group}-{label}"}, "2 of the 2 names.*such as 'a_1.wav'"),
        ({"name_pattern": "{group}{label}"}, "does not show where"),
        ({"name_pattern": "{group"}, "unpaired brace"),
        ({"name_pattern": "label"}, "must name each"),
        ({"name_pattern": "{group}_{label}", "label_map": {"1": "calm"}}, "b_2.wav.*no name for '2'"),
        ({"name_pattern": "{group}_{label}", "label_map": {"calm": "1"}}, "none of the labels"),
        ({"label_map": {"1": "calm"}}, "--label_map does not apply"),
        ({"name_pattern": "{group}_{label}", "subset": "x"}, "--subset does not apply"),
    ],
)
def test_a_pattern_or_a_map_that_does_not_fit_is_refused(clips, options, message):
    with pytest.raises(ValueError, match=message):
        open_data(clips("a_1.wav", "b_2.wav"), **options)


def test_inspection_gives_durations(clips, write):
    clips("a.wav", seconds=3)
    path = write("d/a.csv", "audio,start\na.wav,\na.wav,2\ngone.wav,\n")
    assert "seconds: 1 to 3, median 2; 0:00:04 in all; 1 cannot be read" in describe(path)


def test_shards_make_up_their_splits(tmp_path):
    for name, texts in [("train-00000-of-00002", "ab"), ("train-00001-of-00002", "c"), ("test-00000-of-00001", "d")]:
        part = datasets.Dataset.from_dict({"text": list(texts), "label": [1] * len(texts)})
        part = part.cast_column("label", datasets.ClassLabel(names=["calm", "glad"]))
        part.to_parquet(tmp_path / "set" / "data" / f"{name}.parquet")
    rows = load_utterances((tmp_path / "set").rename(tmp_path / "set [v2]"))
    assert [(row.split, row.id, row.text, row.label) for row in rows] == [
        ("train", "1", "a", "glad"),
        ("train", "2", "b", "glad"),
        ("train", "3", "c", "glad"),
        ("test", "1", "d", "glad"),
    ]


def test_a_card_gives_subsets_splits_and_classes(write):
    folder = write("d/README.md", CARD).parent
    for name, content in {"words/a1": "a,0", "words/a2": "b,1", "words/b": "c,-1", "other/all": "d,x"}.items():
        write(f"d/{name}.csv", f"text,label\n{content}\n")
    rows = load_utterances(folder, subset="words")
    assert [(row.split, row.label) for row in rows] == [("train", "calm"), ("train", "glad"), ("test", None)]
    assert [(row.split, row.text) for row in load_utterances(folder, subset="other")] == [("", "d")]
    with pytest.raises(ValueError, match=r"several subsets. Name one of 'words', 'other'"):
        open_data(folder)


def test_a_card_cannot_name_files_outside_its_folder(write):
    write("private.csv", "text\nsecret\n")
    with pytest.raises(ValueError, match="outside the data set"):
        open_data(write("d/README.md", CARD.replace("words/b", "../private")).parent, subset="words")


@pytest.mark.parametrize("as_dataset", [False, True])
def test_lists_of_turns_unfold_into_dialogues(write, as_dataset):
    records = [
        {"dialog": ["a ", "b"], "emotion": [0, 1], "topic": "x"},
        {"dialog": ["c"], "emotion": [1], "topic": "y"},
    ]
    if as_dataset:
        kind = datasets.List(datasets.ClassLabel(names=["calm", "glad"]))
        rows = load_utterances(
            datasets.Dataset.from_list(records).cast_column("emotion", kind), columns={"label": "emotion"}
        )
    else:
        path = write("a.jsonl", "\n".join(map(json.dumps, records)))
        rows = load_utterances(path, columns={"label": "emotion"}, label_map={0: "calm", 1: "glad"})
    assert [(row.text, row.label, row.cells["topic"]) for row in rows] == [
        ("a", "calm", "x"),
        ("b", "glad", "x"),
        ("c", "glad", "y"),
    ]
    assert rows[0].dialogue == rows[1].dialogue != rows[2].dialogue


def test_dialogues_are_named_apart_from_their_order_and_their_copies():
    records = [{"text": ["a", "b"]}, {"text": ["a", "b"]}, {"text": ["c"]}]
    forward, backward = ([row.dialogue for row in load_utterances(each)] for each in (records, records[::-1]))
    assert len(set(forward)) == 3 and sorted(forward) == sorted(backward) and forward[-1] == backward[0]


def test_a_list_of_labels_must_fit_its_turns(write):
    with pytest.raises(ValueError, match=r"row 1, column 'label'.*each of the 2 turns"):
        open_data(write("a.json", '{"text": ["a", "b"], "label": ["x"]}'))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "text,label\r\nhi,x"), ("a.csv", "text\nhi"), ("a.json", '[{"text": "hi"}]')],
)
def test_a_markdown_fence_is_no_row(write, name, content):
    assert [row.text for row in load_utterances(write(name, f"\n```{name[2:]}\n{content}\n```\n"))] == ["hi"]
