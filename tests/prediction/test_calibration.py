import numpy as np
import pytest
import torch

from mvfa.evaluation.reliability import aurc, expected_calibration_error
from mvfa.tasks import Classes, ValidationRows

TASK = Classes(("a", "b", "c", "d"))


def overconfident_without_audio(seed, rows=4000):
    """Logits that are calibrated where a row has audio, and four times too large in the half that lacks it."""
    generator = torch.Generator().manual_seed(seed)
    has_audio = torch.arange(rows) % 2 == 0
    true_logits = torch.randn(rows, 4, generator=generator) * torch.where(has_audio, 2.0, 0.7)[:, None]
    targets = torch.multinomial(true_logits.softmax(-1), 1, generator=generator)[:, 0]
    present = {"text": torch.ones(rows, dtype=torch.bool), "audio": has_audio}
    estimates = {"logits": true_logits * torch.where(has_audio, 1.0, 4.0)[:, None]}
    return ValidationRows(TASK.conclude(estimates, present, {}), present, targets)


def test_rows_that_lack_a_modality_do_not_spoil_the_calibration_of_the_others():
    calibration = TASK.fit_calibration(overconfident_without_audio(seed=0), list)
    assert (calibration["temperature"], calibration["missing_factors"]["audio"]) == pytest.approx((1, 4), rel=0.12)

    new = overconfident_without_audio(seed=1)
    outputs = TASK.conclude(new.outputs, new.present, calibration)
    confidence, correct = outputs["logits"].amax(-1).exp(), outputs["predictions"] == new.targets
    for rows in (new.present["audio"], ~new.present["audio"]):
        assert expected_calibration_error(confidences=confidence[rows], correct=correct[rows]) < 0.04
    assert (outputs["review_score"] > calibration["review_threshold"]).float().mean() == pytest.approx(0.2, abs=0.02)


def test_the_review_score_judges_the_class_that_class_balance_chose():
    rows = overconfident_without_audio(seed=0)
    logits, targets = rows.outputs["logits"][::2], rows.targets[::2]
    balanced = Classes(TASK.labels, counts=(1000, 1000, 1000, 10), balance=1.0).conclude({"logits": logits}, {}, {})
    plain = TASK.conclude({"logits": logits}, {}, {})
    is_the_same = balanced["predictions"] == plain["predictions"]
    np.testing.assert_allclose(balanced["review_score"][is_the_same], plain["review_score"][is_the_same])
    correct = balanced["predictions"] == targets
    ours, entropy_alone = (aurc(correct=correct, review_scores=each["review_score"]) for each in (balanced, plain))
    assert ours < entropy_alone - 0.05
