import numpy as np
import pytest

from mvfa.evaluation.metrics import class_metrics, mosi_metrics, sims_metrics
from mvfa.evaluation.modules import EmotionMetrics, MosiMetrics, SimsMetrics


@pytest.mark.parametrize(("module", "function"), [(SimsMetrics, sims_metrics), (MosiMetrics, mosi_metrics)])
@pytest.mark.parametrize("batch_size", [7, 50])
def test_shuffled_float32_batches_score_as_the_whole_split_does(module, function, batch_size):
    rng = np.random.default_rng(0)
    predicted, true = rng.integers(-10, 11, size=(2, 50)) / 10
    metric = module(keep_in_memory=True)
    for rows in np.split(rng.permutation(50), range(batch_size, 50, batch_size)):
        metric.add_batch(predictions=np.float32(predicted[rows]), references=np.float32(true[rows]))
    assert metric.compute() == pytest.approx(function(predictions=predicted, references=true))


def test_emotion_metrics_take_invalid_answers_and_name_the_classes_never_predicted():
    rows = {"predictions": [None, "joy", "joy"], "references": ["anger", "joy", "anger"]}
    metric = EmotionMetrics(keep_in_memory=True)
    assert metric.compute(**rows) == class_metrics(**rows, labels=["anger", "joy"]) | {"never_predicted": ["anger"]}
    assert metric.compute(**rows, labels=["joy", "fear", "anger"])["never_predicted"] == ["fear", "anger"]
