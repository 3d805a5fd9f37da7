import numpy as np
import pytest
from sklearn import metrics as sklearn

from mvfa.evaluation.metrics import class_metrics, mosi_metrics, never_predicted, score_metrics, sims_metrics

pytestmark = pytest.mark.filterwarnings("error")

MELD_TEST = {"neutral": 1256, "surprise": 281, "fear": 50, "sadness": 208, "joy": 402, "disgust": 68, "anger": 345}


def test_always_neutral_on_meld_scores_the_known_baseline():
    references = [label for label, count in MELD_TEST.items() for _ in range(count)]
    predictions = ["neutral"] * len(references)
    result = class_metrics(predictions=predictions, references=references, labels=list(MELD_TEST))
    assert result["accuracy"] == result["majority_accuracy"] == pytest.approx(0.4812, abs=5e-5)
    assert result["weighted_f1"] == pytest.approx(0.3127, abs=5e-5)
    assert never_predicted(predictions=predictions, labels=list(MELD_TEST)) == list(MELD_TEST)[1:]


@pytest.mark.parametrize("metric", [class_metrics, sims_metrics, mosi_metrics, score_metrics])
def test_positional_arguments_are_refused(metric):
    with pytest.raises(TypeError, match="takes 0 positional"):
        metric([1], [1])


def test_class_metrics_agree_with_scikit_learn_in_any_row_order():
    rng = np.random.default_rng(0)
    true, predicted = rng.choice(list("abc"), 200), rng.choice(list("bcd"), 200)
    per_class = sklearn.f1_score(true, predicted, average=None)
    expected = {
        "accuracy": sklearn.accuracy_score(true, predicted),
        "unweighted_accuracy": sklearn.recall_score(true, predicted, labels=list("abc"), average="macro"),
        "weighted_f1": sklearn.f1_score(true, predicted, average="weighted"),
        "macro_f1": per_class.mean(),
        "majority_accuracy": max(np.mean(true == label) for label in "abc"),
        **{f"f1_{label}": value for label, value in zip("abcd", per_class, strict=True)},
    }
    for order in (np.arange(200), rng.permutation(200)):
        result = class_metrics(predictions=predicted[order], references=true[order], labels=list("abcde"))
        assert result == pytest.approx(expected)


def test_an_invalid_prediction_is_wrong_and_belongs_to_no_class():
    result = class_metrics(predictions=[None, "a", "b"], references=["a", "a", "b"], labels=["a", "b"])
    assert (result["accuracy"], result["f1_a"], result["f1_b"]) == pytest.approx((2 / 3, 2 / 3, 1))


def test_bad_rows_are_named():
    with pytest.raises(ValueError, match="reference at index 1, 'c'"):
        class_metrics(predictions=["a", "a"], references=["a", "c"], labels=["a", "b"])
    with pytest.raises(ValueError, match="prediction at index 1 is not a finite"):
        sims_metrics(predictions=[0, None], references=[0, 1])
    with pytest.raises(ValueError, match="1 predictions for 2 references"):
        mosi_metrics(predictions=[0], references=[0, 1])


@pytest.mark.parametrize("kind", [list, np.float32, np.float64, lambda values: np.float32(values).tolist()])
def test_sims_edges_fall_in_the_lower_bin_in_every_float_type(kind):
    edges, inside = [-0.7, -0.4, -0.1, 0.1, 0.4, 0.7], [-0.9, -0.3, -0.3, 0.05, 0.3, 0.3]
    result = sims_metrics(predictions=kind(edges), references=kind(inside))
    assert result["acc3"] == result["acc5"] == 1
    assert result == sims_metrics(predictions=edges, references=inside)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_the_weak_subset_has_five_label_values_and_zero_is_negative(kind):
    result = sims_metrics(predictions=[1] * 7, references=kind([-0.6, -0.4, -0.2, 0, 0.2, 0.4, 0.6]))
    assert (result["acc2_weak"], result["acc2"], result["f1"]) == pytest.approx((2 / 5, 3 / 7, 0.6 * 3 / 7))


def test_sims_clips_its_errors_and_mosi_does_not():
    assert sims_metrics(predictions=[5, -0.5], references=[1, -1])["mae"] == 0.25
    assert mosi_metrics(predictions=[5, -0.5], references=[1, -1])["mae"] == 2.25


def test_mosi_reports_both_conventions_for_zero():
    result = mosi_metrics(predictions=[0, 0, 0, 1, -1], references=[0, 1, 2, 1, -1])
    assert (result["acc2_has0"], result["f1_has0"]) == (1, 1)
    assert (result["acc2_non0"], result["f1_non0"]) == (0.5, 0.5)


def test_mosi_rounds_halves_to_even():
    result = mosi_metrics(predictions=[0.5, 1.5, 2.5, -2.5, 3], references=[0, 2, 2, -2, 2])
    assert (result["acc5"], result["acc7"]) == (1, 0.8)


@pytest.mark.parametrize(
    ("limit", "extra"),
    [
        (1, {"acc2", "f1", "acc2_weak", "acc3", "acc5"}),
        (3, {"acc2_has0", "f1_has0", "acc2_non0", "f1_non0", "acc5", "acc7"}),
        (5, set()),
    ],
)
def test_the_range_picks_the_set_and_the_truth_scores_perfectly(limit, extra):
    true = np.linspace(-limit, limit, 21)
    result = score_metrics(predictions=true, references=true, score_range=[-limit, limit])
    baseline = {"mae": 0, "baseline_mae": np.abs(true).mean()}
    assert result == pytest.approx(dict.fromkeys({"corr", "ccc", "r2", *extra}, 1) | baseline)


def test_regression_metrics_agree_with_scikit_learn():
    true, predicted = np.random.default_rng(0).exponential(size=(2, 50))
    assert score_metrics(predictions=predicted, references=true, score_range=(0, 9)) == pytest.approx(
        {
            "mae": sklearn.mean_absolute_error(true, predicted),
            "corr": np.corrcoef(true, predicted)[0, 1],
            # Lin's own definition: the squared differences, relative to those of all pairs.
            "ccc": 1 - np.square(true - predicted).mean() / np.square(true[:, None] - predicted).mean(),
            "r2": sklearn.r2_score(true, predicted),
            "baseline_mae": min(np.abs(true - answer).mean() for answer in true),
        }
    )


def test_undefined_metrics_are_left_out():
    assert "corr" not in sims_metrics(predictions=[0.1] * 3, references=[-1, 0, 1])
    assert sims_metrics(predictions=[1], references=[1]).keys() == {"mae", "acc2", "f1", "acc3", "acc5"}
    assert not {"acc2_non0", "f1_non0", "r2"} & mosi_metrics(predictions=[1, 2], references=[0, 0]).keys()
    assert score_metrics(predictions=[], references=[], score_range=(-1, 1)) == {}
    assert class_metrics(predictions=[], references=[], labels=["a"]) == {}
