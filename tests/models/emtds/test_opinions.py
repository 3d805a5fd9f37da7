from functools import partial

import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close

from mvfa.models.emtds.losses import (
    conflict_hinge,
    cross_entropy,
    digamma_risk,
    misleading_evidence_kl,
    squared_error_risk,
)
from mvfa.models.emtds.opinions import FUSION_RULES, dempster, form_opinions, mean_conflict, reliability_gated

WORKED = torch.tensor([[[8.0, 1, 0], [1, 4, 1]]])
BOTH = torch.ones(1, 2, dtype=torch.bool)
LOSSES = [squared_error_risk, digamma_risk, misleading_evidence_kl]


def fuse(name, evidence, present):
    gate = {"gate_logits": evidence[..., 0].tanh()} if name == "reliability_gated" else {}
    return FUSION_RULES[name](evidence, present, **gate)


def random_rows(rows=200):
    generator = torch.Generator().manual_seed(0)
    evidence = (2 * torch.randn(rows, 4, 5, generator=generator, dtype=torch.float64)).exp()
    present = torch.rand(rows, 4, generator=generator) < 0.6
    return evidence, present, F.one_hot(torch.randint(5, (rows,), generator=generator), 5)


@pytest.mark.parametrize(
    ("name", "masses"),
    [
        ("dempster", [0.530303, 0.287879, 0.045455, 0.136364]),
        ("yager", [0.324074, 0.175926, 0.027778, 0.472222]),
        ("pcr5", [0.570635, 0.302381, 0.043651, 0.083333]),
        ("murphy", [0.523504, 0.309562, 0.049145, 0.117788]),
        ("uncertainty_weighted", [0.405229, 0.253268, 0.052288, 0.289216]),
    ],
)
def test_the_worked_vector(name, masses):
    belief, uncertainty = fuse(name, WORKED, BOTH)
    assert [*belief[0].tolist(), uncertainty.item()] == pytest.approx(masses, abs=1e-6)


def test_the_gate_mixes_probabilities():
    fused = reliability_gated(WORKED, BOTH, torch.tensor([[3.0, 1.0]]).log())
    assert_close(fused.probabilities[0], 0.75 * (WORKED[0, 0] + 1) / 12 + 0.25 * (WORKED[0, 1] + 1) / 9)


def test_softmax_dempster_is_the_normalised_product_of_softmaxes():
    logits = random_rows()[0].log()
    fused = fuse("softmax_dempster", F.softplus(logits), torch.ones(200, 4, dtype=torch.bool))
    assert_close(fused.probabilities, F.normalize(logits.softmax(-1).prod(1), p=1, eps=0))


def test_conflict_is_the_mean_over_present_pairs_only():
    evidence = WORKED[:, [0, 1, 0]].expand(4, 3, 3)
    present = torch.tensor([[1, 1, 0], [1, 1, 1], [0, 1, 0], [0, 0, 0]]).bool()
    assert mean_conflict(evidence, present).tolist() == pytest.approx([7 / 18, (7 / 9 + 1 / 9) / 3, 0, 0])


def test_opposed_views_raise_conflict_while_uncertainty_falls():
    evidence = 100 * torch.eye(4)[None, :2]
    assert form_opinions(evidence, BOTH).uncertainty[0].tolist() == pytest.approx([0.038] * 2, abs=5e-4)
    assert dempster(evidence, BOTH).uncertainty.item() == pytest.approx(0.020, abs=5e-4)
    assert mean_conflict(evidence, BOTH).item() == pytest.approx(0.925, abs=5e-4)


def test_dempster_equals_the_pairwise_rule():
    evidence, present, _ = random_rows()
    beliefs, uncertainties = form_opinions(evidence, present)
    belief, uncertainty = 0, 1
    for b, u in zip(beliefs.unbind(1), uncertainties[..., None].unbind(1), strict=True):
        conflict = (1 - uncertainty) * (1 - u) - (belief * b).sum(-1, keepdim=True)
        belief = (belief * b + belief * u + b * uncertainty) / (1 - conflict)
        uncertainty = uncertainty * u / (1 - conflict)
    fused = dempster(evidence, present)
    assert_close(tuple(fused), (belief, uncertainty[:, 0]))
    assert_close(dempster(evidence[:, :1], present[:, :1]).evidence, evidence[:, 0] * present[:, :1])


@pytest.mark.parametrize("name", FUSION_RULES)
def test_masses_sum_to_one_and_no_modality_gives_the_vacuous_opinion(name):
    evidence, present, _ = random_rows()
    present[0] = False
    belief, uncertainty = fuse(name, evidence, present)
    assert belief.min() >= 0 and uncertainty.min() >= 0 and uncertainty[0] == 1
    assert_close(belief.sum(-1) + uncertainty, torch.ones_like(uncertainty))


@pytest.mark.parametrize("name", sorted(FUSION_RULES.keys() - {"pcr5"}))
def test_modality_order_does_not_matter(name):
    evidence, present, _ = random_rows()
    assert_close(fuse(name, evidence[:, [2, 0, 3, 1]], present[:, [2, 0, 3, 1]]), fuse(name, evidence, present))


@pytest.mark.parametrize("name", FUSION_RULES)
def test_an_absent_modality_is_never_read(name):
    evidence, present, _ = random_rows()
    evidence[:, 0], present[:, 0] = torch.nan, False
    assert_close(fuse(name, evidence, present), fuse(name, evidence[:, 1:], present[:, 1:]))


@pytest.mark.parametrize("name", ["dempster", "yager", "pcr5", "uncertainty_weighted"])
def test_a_vacuous_opinion_is_neutral(name):
    evidence, present, _ = random_rows()
    evidence[:, 0], present[:, 0] = 0, True
    assert_close(fuse(name, evidence, present), fuse(name, evidence[:, 1:], present[:, 1:]))


@pytest.mark.parametrize("name", FUSION_RULES)
def test_gradients_match_finite_differences(name):
    evidence, present, _ = random_rows(3)
    assert torch.autograd.gradcheck(partial(fuse, name, present=present), evidence.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("name", FUSION_RULES)
@pytest.mark.parametrize(("size", "dtype"), [(1e8, torch.float32), (1e4, torch.bfloat16), (0, torch.float32)])
@pytest.mark.parametrize("views", [1, 6])
def test_opposed_views_stay_finite_through_the_loss_and_its_gradient(name, size, dtype, views):
    evidence = (size * torch.eye(4, dtype=dtype)[:2].repeat(2, views, 1)).requires_grad_()
    present = torch.tensor([[True], [False]]).expand(2, 2 * views)
    fused, labels = fuse(name, evidence, present), torch.eye(4)[[1, 1]]
    loss = sum(term(fused.evidence, labels).sum() for term in LOSSES) + mean_conflict(evidence, present).sum()
    assert_close(fused.probabilities.sum(-1), torch.ones(2))
    assert loss.isfinite() and torch.autograd.grad(loss, evidence)[0].isfinite().all()


def test_the_risks_are_expectations_under_the_dirichlet():
    evidence, _, labels = random_rows()
    dirichlet, target = Dirichlet(evidence + 1), labels[:, None]
    assert_close(squared_error_risk(evidence, labels), ((target - dirichlet.mean) ** 2 + dirichlet.variance).sum(-1))
    # ψ(12) − ψ(2) and ψ(9) − ψ(5) are sums of reciprocals.
    expected = [sum(1 / n for n in range(2, 12)), sum(1 / n for n in range(5, 9))]
    assert digamma_risk(WORKED, torch.eye(3)[[1]])[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("scale", [0, 1, 1e6])
def test_the_kl_in_float32_and_its_gradient_equal_the_definition_in_float64(scale):
    evidence, _, labels = random_rows()
    evidence = (scale * evidence[:, 0]).requires_grad_()
    misleading = Dirichlet(1 + evidence * (1 - labels))
    expected = kl_divergence(misleading, Dirichlet(torch.ones_like(evidence)))
    found = misleading_evidence_kl(evidence.float(), labels).double()
    assert_close(found, expected, atol=1e-4, rtol=0)
    assert_close(*(torch.autograd.grad(kl.sum(), evidence) for kl in (found, expected)), atol=1e-5, rtol=0)


def test_a_soft_target_costs_the_mean_of_what_its_raters_labels_would():
    evidence, shares = WORKED[:, 0], torch.tensor([[0.5, 0.3, 0.2]])
    for term in (digamma_risk, cross_entropy, partial(conflict_hinge, torch.tensor([0.1]))):
        assert_close(term(evidence, shares), shares @ term(evidence.expand(3, 3), torch.eye(3)))


def test_the_hinge_only_raises_low_conflict_on_wrong_rows():
    conflict = torch.tensor([0.1, 0.1, 0.7], requires_grad=True)
    loss = conflict_hinge(conflict, torch.tensor([[0.9, 0.1]] * 3), torch.eye(2)[[0, 1, 1]])
    assert loss.tolist() == pytest.approx([0, 0.4, 0])
    assert torch.autograd.grad(loss.sum(), conflict)[0].tolist() == [0, -1, 0]
