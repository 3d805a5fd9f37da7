import pytest
import torch
import torch.nn.functional as F

from mvfa.models.emtds.weighted_fusions import WEIGHTED_FUSIONS, ClassWiseFusion, VarianceFusion

NAMES = ["audio", "video"]


def all_present(features):
    return torch.ones(features.shape[:2], dtype=torch.bool)


@pytest.mark.parametrize("kind", WEIGHTED_FUSIONS.values())
def test_a_missing_modality_gets_no_weight_and_adds_no_loss(kind):
    fusion, features, present = kind(NAMES, 4, 3, 0), torch.randn(1, 2, 4), torch.tensor([[True, False]])
    loss, estimates = fusion(features, present, torch.eye(3)[:1])
    assert (estimates["audio_weight"].item(), estimates["video_weight"].item()) == (1, 0)
    features[:, 1] = torch.randn(4)
    torch.testing.assert_close(fusion(features, present, torch.eye(3)[:1]), (loss, estimates), atol=1e-4, rtol=0)


def test_each_class_can_listen_to_another_modality():
    fusion, features = ClassWiseFusion(NAMES, 4, 2, 0), torch.randn(5, 2, 4)
    fusion.gates["audio"].classifier.bias.data = torch.tensor([50.0, -50.0])
    logits = fusion(features, all_present(features), None)[1]["logits"]
    torch.testing.assert_close(logits[:, 0], fusion.heads["audio"](features[:, 0])[:, 0])
    torch.testing.assert_close(logits[:, 1], fusion.heads["video"](features[:, 1])[:, 1])


def test_the_variance_learns_the_distance_from_the_class_and_so_lowers_a_noisy_modalitys_weight():
    torch.manual_seed(0)
    labels, is_noisy = torch.arange(200) % 2, torch.arange(200) < 50
    features = 4 * torch.eye(8)[labels, None] + 0.3 * torch.randn(200, 2, 8)
    features[is_noisy, 0] = torch.randn(50, 8)
    fusion = VarianceFusion(NAMES, 8, 2, 0)
    optimizer = torch.optim.Adam(fusion.parameters(), 0.03)
    for _ in range(150):
        loss, estimates = fusion(features, all_present(features), torch.eye(2)[labels])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    weights = estimates["audio_weight"]
    assert weights[is_noisy].mean() < weights[~is_noisy].mean() / 3

    audio = F.layer_norm(features[:, 0], [8])
    centres = torch.stack([audio[labels == label].mean(0) for label in (0, 1)])
    torch.testing.assert_close(fusion.centres[0], centres)
    log_distances = (audio - centres[labels]).square().mean(-1).log()
    assert (fusion.log_variances["audio"](audio)[:, 0] - log_distances).abs().mean() < 0.3


def test_validation_rows_do_not_move_the_centres():
    fusion, features = VarianceFusion(NAMES, 4, 2, 0).eval(), torch.randn(2, 2, 4)
    fusion(features, all_present(features), torch.eye(2))
    assert not fusion.centres.any()
