from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from mvfa.evaluation.reliability import aurc, confidence_metrics, errors_caught, reliability_bins, risk_coverage
from mvfa.tasks import Classes

pytestmark = pytest.mark.filterwarnings("error")


def test_a_worked_example():
    result = confidence_metrics(
        probabilities=[[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.55, 0.45]],
        references=[0, 0, 1, 1],
        review_scores=[0.1, 0.1, 0.3, 0.45],
    )
    assert result == pytest.approx(
        {
            "ece": (0.1 + 0.1 + 0.3 + 0.55) / 4,
            "nll": -np.log(0.9 * 0.9 * 0.7 * 0.45) / 4,
            "brier": (0.02 + 0.02 + 0.18 + 0.605) / 4,
            "aurc": 1 / 16,
            "errors_caught_at_20": 0.8,
        }
    )


def test_a_table_is_judged_by_its_predictions_where_they_are_not_the_most_probable():
    row = {"label": "b", "prediction": "b", "confidence": 0.3, "p_a": 0.7, "p_b": 0.3, "review_score": 0.9}
    metrics = Classes(("a", "b")).metrics(pd.DataFrame([row, row | {"review_score": 0.1}]))
    assert (metrics["aurc"], metrics["ece"]) == (0, pytest.approx(0.7))


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_bins_are_closed_on_the_right_and_empty_ones_are_left_out(kind):
    bins = reliability_bins(confidences=kind([0.55, 0.6, 1]), correct=[True, False, True])
    np.testing.assert_allclose(bins, [[8 / 15, 14 / 15], [0.6, 1], [2, 1], [0.575, 1], [0.5, 1]], rtol=1e-6)


def test_the_curve_accepts_the_lowest_review_score_first():
    curve = risk_coverage(correct=[False, True, True, True], review_scores=[2, 0, 1, 3])
    np.testing.assert_allclose(curve, [[0.25, 0.5, 0.75, 1], [0, 0, 1 / 3, 1 / 4]])


def test_ties_give_the_mean_over_their_orders():
    correct = [True, False, True, False, True]
    each = [aurc(correct=correct, review_scores=[0, *order, 9]) for order in permutations([1, 2, 3])]
    assert aurc(correct=correct, review_scores=[0, 1, 1, 1, 9]) == pytest.approx(np.mean(each))
    assert errors_caught(correct=correct, review_scores=[1] * 5, share=0.3) == pytest.approx(0.3)


def test_row_order_does_not_matter():
    rng = np.random.default_rng(0)
    rows = {
        "probabilities": rng.dirichlet(np.ones(4), 99),
        "references": rng.integers(4, size=99),
        "review_scores": rng.integers(3, size=99),
    }
    order = rng.permutation(99)
    shuffled = {name: values[order] for name, values in rows.items()}
    assert confidence_metrics(**shuffled) == pytest.approx(confidence_metrics(**rows))


def test_certain_answers_stay_finite():
    right = confidence_metrics(probabilities=[[1, 0]], references=[0], review_scores=[0])
    assert right == {"ece": 0, "nll": 0, "brier": 0, "aurc": 0}
    assert 80 < confidence_metrics(probabilities=[[1, 0]], references=[1], review_scores=[0])["nll"] < 90


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probabilities": [[2.0, 1.0]]}, "sum to 1"),
        ({"references": [-100]}, "class indices from 0 to 1"),
        ({"references": [0, 1]}, "Expected probabilities"),
        ({"review_scores": [np.nan]}, "review_scores"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        confidence_metrics(**{"probabilities": [[0.6, 0.4]], "references": [0], "review_scores": [0]} | change)
