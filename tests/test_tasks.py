import pytest

from mvfa.tasks import Classes, Scores, infer_task
from mvfa.utterance import Utterance


def rows(*labels):
    return [Utterance(id=str(i), label=label, origin=f"t.csv, row {i + 2}") for i, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("labels", "task", "expected"),
    [
        (["joy", "anger", None, "Joy"], None, Classes(("anger", "joy"))),
        (["10", "2", "2.0"], "classes", Classes(("2", "10"))),
        ([-0.8, 0.2], None, Scores(-1, 1)),
        ([-2.4, 1.0], None, Scores(-3, 3)),
        (["1", "9", "4"], "scores", Scores(1, 9)),
    ],
)
def test_the_task_follows_from_the_labels(labels, task, expected):
    assert infer_task(rows(*labels), task=task) == expected


def test_whole_numbers_are_ambiguous():
    with pytest.raises(ValueError, match="Give --task classes or --task scores"):
        infer_task(rows("0", "1", "2"))


def test_one_word_among_scores_is_reported_and_does_not_make_them_classes():
    data = rows(*[f"0.{index + 1}" for index in range(20)], "n/a")
    with pytest.raises(ValueError, match=r"t\.csv, row 22, column 'label': 'n/a' is not a score"):
        infer_task(data).target(data[-1])


@pytest.mark.parametrize(("low", "high", "count"), [(-1, 1, 21), (-3, 3, 61), (1, 9, 61), (0, 1000, 61)])
def test_any_range_maps_onto_signed_tenths(low, high, count):
    task = Scores(low, high)
    assert (len(task.answers), task.answers[count // 2], *task.answer_values()[:: count - 1]) == (
        count,
        "+0.0",
        low,
        high,
    )


def test_codes_have_a_fixed_width_and_their_number_is_limited():
    assert Classes(tuple("abcdefghijk")).answers[::10] == ("00", "10")
    with pytest.raises(ValueError, match="2 to 1000 classes"):
        infer_task(rows(*(f"text {index}" for index in range(1001))))
