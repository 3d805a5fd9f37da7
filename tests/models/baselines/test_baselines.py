"""Each baseline's defining property. What must hold for every model is in test_modeling.py."""

from itertools import product

import numpy as np
import pytest
import tiny
import torch
from scipy import stats

import mvfa
from mvfa.models.baselines.lmf import LowRankFusion
from mvfa.models.baselines.misa import BidirectionalEncoder, moment_discrepancy, overlap
from mvfa.models.baselines.self_mm import LabelGenerator, shifted_labels
from mvfa.models.baselines.tfn import tensor_product
from mvfa.models.layers import Frames
from mvfa.models.registry import MODEL_TYPES

BASELINES = ["tfn", "lmf", "mult", "misa", "self_mm"]


def rows_of(task="classes", count=48):
    return [{name: row[name] for name in ("label", "audio", "video")} for row in tiny.make_rows(count, task)]


def build(model_type, rows, **settings):
    classes = MODEL_TYPES[model_type]
    small = {"hidden_size": 16, "stream_noise": 0} | ({"fusion_layers": 1} if model_type == "mult" else {})
    config = classes.config.from_data(rows, **small | settings)
    torch.manual_seed(0)
    return classes.model(config).eval(), classes.processor(config)


def learn(model, processor, rows):
    """Take 30 steps on all the rows, without the Trainer, whose start costs more than they do."""
    model.fit_statistics(processor.encode(rows), processor)
    batch, optimizer = processor(rows), torch.optim.Adam(model.parameters(), 5e-3, fused=True)
    for _ in range(30):
        model.train()(**batch, row_indices=torch.arange(len(rows))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.eval()


@pytest.mark.parametrize("task", ["classes", "scores"])
@pytest.mark.parametrize("model_type", BASELINES)
def test_a_baseline_learns_classes_and_scores(model_type, task):
    rows = rows_of(task)
    model, processor = build(model_type, rows)
    learn(model, processor, rows)
    metrics = mvfa.predict(model, processor, rows, labels=True).metrics()
    assert metrics["accuracy" if task == "classes" else "corr"] > 0.85


@pytest.mark.parametrize("model_type", BASELINES)
@pytest.mark.parametrize("modalities", [["audio"], ["audio", "video"]], ids=str)
def test_every_weight_gets_a_finite_gradient_from_a_single_row_that_lacks_a_modality(model_type, modalities):
    """A weight without a gradient would stop training on several processes."""
    rows = rows_of(count=3)
    model, processor = build(model_type, rows, modalities=modalities)
    model.fit_statistics(processor.encode(rows), processor)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.train()(**processor(rows[0] | {"video": None}), row_indices=torch.tensor([0])).loss
    loss.backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())


def test_tfn_holds_the_product_of_every_subset_of_modalities():
    primes = torch.tensor([[[2.0, 3], [5, 7], [11, 13]]])
    assert tensor_product(primes)[0].tolist() == [a * b * c for a, b, c in product([2, 3, 1], [5, 7, 1], [11, 13, 1])]
    primes[:, 1] = 0
    without = tensor_product(primes)
    assert without[without != 0].tolist() == tensor_product(primes[:, ::2])[0].tolist()


def test_tfn_shrinks_its_vectors_for_many_modalities_and_refuses_a_tensor_that_would_not_fit():
    def config(count, **settings):
        return mvfa.TFNConfig(streams={name: {"width": 2} for name in "abcde"[: count - 1]}, **settings)

    assert [config(count).embedding_size for count in (1, 3, 4, 6)] == [32, 32, 12, 4]
    with pytest.raises(ValueError, match="Lower --embedding_size"):
        config(6, embedding_size=32)


def test_fine_tuning_tfn_keeps_the_size_of_its_vectors():
    config = mvfa.TFNConfig.from_data(rows_of(count=3), embedding_size=5)
    assert config.inherited_settings(config.get_task(), {})["embedding_size"] == 5


def test_lmf_at_full_rank_equals_any_linear_map_of_the_full_tensor_product():
    torch.manual_seed(0)
    weights, vectors = torch.randn(3, 3, 3, 5), torch.randn(7, 3, 2)
    # W is the sum over (i, j) of e_i ⊗ e_j ⊗ W[i, j], so its rank is at most 9.
    first, second = (torch.eye(3)[each, None].expand(9, 5, 3) for each in (torch.arange(9) // 3, torch.arange(9) % 3))
    fusion = LowRankFusion("abc", size=2, rank=9, width=5)
    for layer, factor in zip(fusion.factors.values(), (first, second, 9 * weights.flatten(0, 1).mT), strict=True):
        layer.weight.data, layer.bias.data = factor.flatten(0, 1)[:, :2], factor.flatten(0, 1)[:, 2]
    torch.testing.assert_close(fusion(vectors), tensor_product(vectors) @ weights.flatten(0, 2))


def test_mult_reads_each_modality_from_each_other_ones_low_level_sequence_of_any_length():
    rows = [row | {"audio": np.eye(7, 5), "video": np.eye(2, 3), "eda": np.eye(4, 1)} for row in rows_of(count=3)]
    model, processor = build("mult", rows, fusion_layers=2)
    embedded, reads = {}, []
    for name in model.config.streams:
        model.embeddings[name].register_forward_hook(lambda *call, name=name: embedded.update({name: call[2].values}))
    for name, module in model.crossmodal.named_modules():
        if name.endswith(("blocks.0", "blocks.1")):
            module.register_forward_hook(lambda *call, name=name: reads.append((name, call[1][1], call[2])))
    model(**processor(rows))
    assert len(reads) == 3 * 2 * 2
    for name, source, output in reads:
        target_name, source_name = (part.removeprefix("stream_") for part in name.split(".")[:2])
        assert source is embedded[source_name] and source_name != target_name
        assert output.shape == embedded[target_name].shape


def test_misa_reads_only_the_real_frames_backwards():
    encoder, read = BidirectionalEncoder(1, 2, dropout=0), []
    encoder.backwards.register_forward_hook(lambda _, inputs, __: read.extend(inputs))
    encoder(Frames(torch.tensor([[1.0, 2, 3], [4, 5, 0]])[..., None], torch.tensor([[1, 1, 1], [1, 1, 0]]).bool()))
    assert read[0].values[read[0].mask].flatten().tolist() == [3, 2, 1, 5, 4]


def test_misas_losses_match_their_definitions_on_the_rows_that_count():
    one, other = torch.rand(2, 30, 4, generator=torch.Generator().manual_seed(0))
    counted = torch.arange(30) < 20
    a, b = one[:20].numpy(), other[:20].numpy()
    differences = [a.mean(0) - b.mean(0), *(stats.moment(a, order) - stats.moment(b, order) for order in (2, 3, 4, 5))]
    assert moment_discrepancy(one, other, counted).item() == pytest.approx(sum(map(np.linalg.norm, differences)), 1e-4)

    signs = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1], [9, 9]])
    assert overlap(signs[:, :1], signs[:, 1:], counted[16:21]) == 0
    assert overlap(signs[:, :1], 2 * signs[:, :1] + 3, counted[16:21]) == pytest.approx(1)


def test_each_of_misas_losses_shapes_its_subspaces():
    rows, names = rows_of(), ("similarity", "difference", "reconstruction")

    def losses_after_training(*weighted):
        model, processor = build("misa", rows, **{f"{name}_weight": 3 * (name in weighted) for name in names})
        learn(model, processor, rows)
        batch = processor(rows)
        return model.auxiliary_losses(*model.decompose(model.encode(batch["streams"], batch["stream_masks"])))

    unweighted = losses_after_training()
    for name in names:
        assert losses_after_training(name)[name] < 0.7 * unweighted[name], name


def test_self_mm_shifts_a_label_by_the_papers_formula():
    label, own, fused = torch.tensor(1.0), torch.tensor(0.2), torch.tensor(0.8)
    assert shifted_labels(label, own, fused) == pytest.approx(label + (own - fused) / 2 * (label + fused) / fused)


def test_self_mm_gives_a_modality_that_contradicts_the_label_a_label_of_its_own():
    given = torch.tensor([1.0, -1] * 10)[:, None]
    features = given[:, None].repeat(1, 3, 2) + 0.5 * torch.randn(20, 1, 2, generator=torch.Generator().manual_seed(0))
    features[0, 2] = -1  # The first row is positive, and its second modality looks negative.
    generator, present = LabelGenerator(20, 3, 1, 2), torch.ones(20, 3, dtype=torch.bool)
    first = generator(features, present, given, torch.arange(20))
    assert first.equal(given[:, None].expand(20, 3, 1))
    distances = generator.relative_distances(features)
    second = generator(features, present, given, torch.arange(20))
    torch.testing.assert_close(second, first / 3 + 2 / 3 * shifted_labels(first, distances, distances[:, :1]))
    torch.testing.assert_close(second[:, :2], first[:, :2])
    assert second[0, 2] < 0


def test_self_mm_generates_labels_only_for_the_scores_that_a_row_has():
    rows = [row | {"label": {"valence": 1 + at % 5, "arousal": 5 - at % 5}} for at, row in enumerate(rows_of(count=5))]
    rows[0]["label"] = {"arousal": 5}
    model, processor = build("self_mm", rows)
    model.fit_statistics(processor.encode(rows), processor)
    assert model.train()(**processor(rows), row_indices=torch.arange(5)).loss.isfinite()
    generated = dict(zip(model.task.scales, model.generator.labels[:, 1].T.tolist(), strict=True))
    low, high = model.task.scales["valence"]
    assert generated["valence"] == pytest.approx([0, *(6 * (score - low) / (high - low) - 3 for score in (2, 3, 4, 5))])
    assert generated["arousal"][0] == 3


def test_self_mm_refuses_to_train_without_its_own_tasks():
    model, processor = build("self_mm", rows_of(count=3))
    with pytest.raises(ValueError, match="row_indices"):
        model.train()(**processor(rows_of(count=3)))


def test_self_mm_resumes_with_its_labels_and_saves_none_of_them(tmp_path):
    rows = rows_of("scores")
    args = mvfa.MVFATrainingArguments(tmp_path, max_steps=12, save_strategy="steps", save_steps=8, disable_tqdm=True)
    (whole, processor), (resumed, _) = build("self_mm", rows), build("self_mm", rows)
    before = whole.unimodal_heads["audio"].bias.clone()
    for model, checkpoint in ((whole, None), (resumed, str(tmp_path / "checkpoint-8"))):
        mvfa.MVFATrainer(model, args, rows, processing_class=processor).train(checkpoint)
    assert not whole.unimodal_heads["audio"].bias.equal(before)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert not any("generator" in name for name in whole.stored_weights())
