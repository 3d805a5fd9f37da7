import pytest
import tiny
import torch

import mvfa


def build(backbone, rows, **settings):
    config = mvfa.ALMTConfig.from_data(rows, backbone("bert"), **settings)
    return mvfa.ALMTModel(config, dtype="float32").eval(), mvfa.ALMTProcessor(config)


@pytest.mark.parametrize("text_in_output", [True, False])
def test_without_streams_only_the_default_form_still_uses_the_text(backbone, text_in_output):
    rows = tiny.make_rows(3, "scores")
    model, processor = build(backbone, rows, text_in_output=text_in_output, score_range=[-3, 3])
    scores = model(**processor([row["text"] for row in rows])).predictions
    assert (scores.std() > 1e-5) == text_in_output


def test_attention_weights_come_on_request(backbone):
    rows = tiny.make_rows(3)
    model, processor = build(backbone, rows)
    batch = processor([rows[0], rows[1] | {"video": None}])
    assert model(**batch).attentions is None
    layers = model(**batch, output_attentions=True).attentions
    assert [layer["audio"].shape for layer in layers] == [(2, 8, 8, 8)] * 3
    torch.testing.assert_close(layers[0]["video"].sum(-1).mean((1, 2)), torch.tensor([1.0, 0.0]))


def test_the_encoder_is_fine_tuned_at_its_own_rate_and_stored(backbone, tmp_path):
    rows = tiny.make_rows(8)
    model, processor = build(backbone, rows)
    weight = model.encoder.encoder.layer[0].output.dense.weight
    before = weight.clone()
    args = mvfa.MVFATrainingArguments(tmp_path, max_steps=2, learning_rate=1e-3, warmup_steps=0, save_strategy="no")
    trainer = mvfa.MVFATrainer(model, args, rows, processing_class=processor)
    trainer.train()
    assert {round(group["initial_lr"], 8) for group in trainer.optimizer.param_groups} == {1e-3, 1e-4}
    assert 0 < (weight - before).abs().max() < 3e-4
    trainer.save_model()
    reloaded = mvfa.ALMTModel.from_pretrained(tmp_path, base_model_name_or_path="gone", dtype="float32")
    torch.testing.assert_close(reloaded(**processor(rows)).logits, model(**processor(rows)).logits)
