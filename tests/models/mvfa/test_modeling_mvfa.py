import json

import numpy as np
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file

import mvfa

REAL_BACKBONE = "HuggingFaceTB/SmolLM2-135M"
ENTRIES = {"late": {}, "at the embeddings": {"entry_depth": 0}, "paper": {"layout": "paper"}}


def fit(model, processor, rows, folder, steps, **arguments):
    args = mvfa.MVFATrainingArguments(folder, max_steps=steps, learning_rate=1e-2, save_strategy="no", **arguments)
    mvfa.MVFATrainer(model, args, rows, processing_class=processor).train()


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_sixteen_rows_are_overfitted_and_the_backbone_never_changes(build, tmp_path, family, entry):
    rows = tiny.make_rows(16)
    quiet = {"dropout": 0, "text_dropout": 0, "modality_dropout": 0, "stream_noise": 0, "context_dropout": 0}
    llm = {"initializer_range": 0.4} if family == "gpt2" else {}  # with smaller weights, its prompt hardly moves it
    model, processor = build(rows, family, llm, **ENTRIES[entry], **quiet)
    before = {name: tensor.clone() for name, tensor in model.backbone.state_dict().items()}
    # In the paper layout the pseudo-tokens reach the answer only through attention across some 80 tokens. A random
    # LLM gives them their even share of it, so they take longer to grow to where they steer it.
    fit(model, processor, rows, tmp_path, 120 if entry == "paper" else 70)
    labels, batch = [row["label"] for row in rows], processor(rows)
    assert mvfa.predict(model, processor, rows).table()["prediction"].tolist() == labels
    assert processor.batch_decode(model.generate(**batch)) == labels
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.backbone.state_dict().items())

    model.save_pretrained(tmp_path / "saved")
    assert not any("backbone" in name for name in load_file(tmp_path / "saved" / "model.safetensors"))
    reloaded = transformers.AutoModel.from_pretrained(tmp_path / "saved", dtype="float32")
    torch.testing.assert_close(reloaded(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_with_text_ablated_text_context_and_speakers_change_nothing(build, family, entry):
    rows = tiny.make_rows(4)
    model, processor = build(rows, family, modalities=["audio", "video"], **ENTRIES[entry])
    changed = [row | {"text": "other words", "speaker": "Cy", "context": ["more words"]} for row in rows]
    assert torch.equal(model(**processor(rows)).logits, model(**processor(changed)).logits)


@pytest.mark.parametrize("entry", ENTRIES)
def test_generate_keeps_the_sign_and_agrees_with_greedy_scoring(build, entry):
    rows = tiny.make_rows(6, "scores")
    model, processor = build(rows, decoding="greedy", **ENTRIES[entry])
    batch = processor(rows)
    assert processor.batch_decode(model.generate(**batch)) == pytest.approx(model(**batch).predictions.tolist())
    assert processor.batch_decode(torch.tensor([processor.answers.sequences[0]])) == [-1.0]
    assert processor.batch_decode(torch.tensor([processor.answers.sequences[0][1:]], dtype=int)) == [None]


@pytest.mark.parametrize(
    "setting",
    [
        {"use_mtf": False},
        {"use_enqf": False},
        {"views": ["max", "mean"]},
        {"num_virtual_tokens": 2},
        {"entry_depth": 0},
        {"entry_depth": 0.3},
        {"tail_sees": "prompt"},
        {"token_gain": 2},
        {"text_scale": 0.5},
        {"clip_deviations": 1},
        {"enhancement": 0.1},
        {"fusion": "mse"},
        {"fusion": "almt"},
        {"head": "linear"},
        {"use_context": False},
        {"use_speakers": False},
        {"context_tokens": 20},
        {"text_layers": [0.3]},
        {"stream_shortcut": False},
        {"lstm_layers": 2},
        {"lstm_size": 8},
        {"video_lstm_size": 8},
        {"qformer_layers": 2},
        {"max_frames": 2},
        {"max_text_tokens": 3},
        {"prompt_language": "zh"},
        {"template": "Codes: {answers}. {text} so {pseudo} is"},
    ],
    ids=str,
)
def test_each_setting_takes_effect_and_leaves_no_parameter_unused(build, setting):
    """A setting either changes which weights there are, or changes the result of the same weights."""
    rows = tiny.make_rows(8)
    (model, processor), (default, default_processor) = build(rows, **setting), build(rows)
    weights = default.stored_weights()
    if shapes(model.stored_weights()) == shapes(weights):
        model.load_state_dict(weights, strict=False)
        ours, theirs = model(**processor(rows)).logits, default(**default_processor(rows)).logits
        assert (ours - theirs).abs().max() > 1e-4
    model.train()(**processor(rows)).loss.backward()
    assert [name for name, each in model.named_parameters() if each.requires_grad and each.grad is None] == []


def shapes(weights):
    return {name: each.shape for name, each in weights.items()}


def test_late_entry_is_the_default_except_with_a_template_or_the_paper_layout():
    def resolved(**settings):
        config = mvfa.MVFAConfig(labels=["Joy", "anger"], **settings)
        return config.entry_depth > 0, config.tail_sees, config.num_virtual_tokens, config.answers

    assert resolved() == (True, "instruction", 1, [" joy", " anger"])
    assert resolved(layout="paper") == resolved(template="A {text} b{pseudo}") == (False, "prompt", 4, ["0", "1"])
    assert resolved(template="A {text} b{pseudo}", entry_depth=0.5) == resolved()
    for settings in ({"layout": "paper"}, {"template": "A {text} b{pseudo} c"}):
        with pytest.raises(ValueError, match="needs the fast layout, and a template that ends with"):
            resolved(entry_depth=0.5, **settings)


def test_a_few_scripted_sentences_are_kept_small_beside_the_streams(build):
    sizes = []
    for texts in (2, 100):
        rows = [{"text": f"line {index % texts}", "label": "ab"[index % 2]} for index in range(100)]
        model, processor = build(rows)
        model.fit_statistics(processor.encode(rows), processor)
        states = model.engine.hidden_states(processor(rows)["prompts"])
        sizes.append(model.text_encoder(states.tokens, states.lengths).mean().std(0).mean())
    assert sizes[0] < sizes[1] / 10


def test_a_stream_of_mixed_lengths_is_encoded_without_most_of_its_padding(build):
    random, frames = np.random.default_rng(0), []
    lengths = [3, 250, 0, 9, 240, 5, 7, 100, 4, 2]
    rows = [{"text": "x", "label": "ab"[length % 2], "audio": random.normal(size=(length, 5))} for length in lengths]
    rows[2]["audio"] = None
    model, processor = build(rows)
    lstm = model.stream_encoders["audio"].lstm
    lstm.register_forward_pre_hook(lambda _, inputs: frames.append(inputs[0].shape[:2].numel()))
    together = model(**processor(rows)).logits
    assert sum(frames) < 1.5 * sum(lengths)
    torch.testing.assert_close(together, torch.cat([model(**processor(row)).logits for row in rows]), atol=1e-4, rtol=0)


def test_a_loaded_llm_can_be_wrapped(backbone, capsys, tmp_path):
    llm, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(backbone()), tiny.make_tokenizer()
    config = mvfa.MVFAConfig(labels=["a", "b"], streams={"audio": {"width": 2}})
    model = mvfa.MVFAModel(config, backbone=llm).eval()
    batch = mvfa.MVFAProcessor(config, tokenizer)({"text": "hello", "audio": [[1.0, 2.0]]})
    model.print_trainable_parameters()
    trainable = sum(each.numel() for each in model.parameters()) - llm.num_parameters()
    assert capsys.readouterr().out.startswith(f"trainable params: {trainable:,} || all params: ")
    model.save_pretrained(tmp_path)
    again = mvfa.MVFAModel.from_pretrained(tmp_path, backbone=llm)
    assert again.backbone.lm_head.weight.data_ptr() == llm.lm_head.weight.data_ptr()
    torch.testing.assert_close(again(**batch).logits, model(**batch).logits)


def test_loading_honours_dtype_and_device_map(trained, tmp_path):
    folder = trained().folder
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.bfloat16)
    assert (model.backbone.dtype, model.fusion.projection.weight.dtype) == (torch.bfloat16, torch.float32)
    places = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu", "lm_head": "disk"}
    places["model.rotary_emb"] = "cpu"
    offloaded = mvfa.MVFAModel.from_pretrained(folder, dtype="float32", device_map=places, offload_folder=tmp_path)
    assert offloaded.backbone.lm_head.weight.is_meta
    batch = transformers.AutoProcessor.from_pretrained(folder)(tiny.make_rows(3))
    expected = mvfa.MVFAModel.from_pretrained(folder, dtype="float32")(**batch).logits
    torch.testing.assert_close(offloaded(**batch).logits, expected)


def test_another_backbone_is_refused_and_a_moved_one_is_not(trained, tmp_path):
    folder = trained().folder
    with pytest.raises(ValueError, match="trained on other weights"):
        mvfa.MVFAModel.from_pretrained(folder, base_model_name_or_path=tiny.save_backbone(tmp_path / "chat", seed=1))
    moved = tiny.save_backbone(tmp_path / "moved")
    assert mvfa.MVFAModel.from_pretrained(folder, base_model_name_or_path=moved).backbone.name_or_path == moved


@pytest.mark.parametrize("entry", ["late", "at the embeddings"])
def test_lora_trains_on_the_tail_only_and_is_reloaded(build, tmp_path, entry):
    rows = tiny.make_rows(8)
    model, processor = build(rows, lora_rank=2, decoding="greedy", **ENTRIES[entry])
    batch = processor(rows)
    states = model.engine.hidden_states(batch["prompts"]).tokens
    fit(model, processor, rows, tmp_path, 5)
    model.engine.prefixes.clear()
    torch.testing.assert_close(model.engine.hidden_states(batch["prompts"]).tokens, states)
    expected = model(**batch)
    assert processor.batch_decode(model.generate(**batch)) == [model.config.labels[i] for i in expected.predictions]

    model.save_pretrained(tmp_path)
    stored = {name: each for name, each in load_file(tmp_path / "model.safetensors").items() if "backbone" in name}
    assert stored and all("lora_" in name and each.any() for name, each in stored.items())
    torch.testing.assert_close(
        mvfa.MVFAModel.from_pretrained(tmp_path, dtype="float32")(**batch).logits, expected.logits
    )


@pytest.mark.parametrize("entry", ["late", "paper"])
def test_activation_checkpointing_recomputes_and_gives_the_same_gradients(build, entry):
    rows, calls = tiny.make_rows(6), []
    model, processor = build(rows, dropout=0, text_dropout=0, stream_noise=0, **ENTRIES[entry])
    batch, weight = processor(rows), model.fusion.projection.weight
    [expected] = torch.autograd.grad(model.train()(**batch).loss, weight)
    model.activation_checkpointing_enable()
    model.backbone.model.layers[-1].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    model.train()(**batch).loss.backward()
    assert len(calls) == 2
    torch.testing.assert_close(weight.grad, expected)


def test_token_gain_scales_the_pseudo_tokens_also_after_reloading(build, tmp_path):
    rows, tokens = tiny.make_rows(4), {}
    for gain in (1, 300):
        model, processor = build(rows, token_gain=gain, entry_depth=0)
        model.fit_statistics(processor.encode(rows), processor)
        model.save_pretrained(tmp_path)
        tokens[gain] = mvfa.MVFAModel.from_pretrained(tmp_path, dtype="float32").get_pseudo_tokens(**processor(rows))
    torch.testing.assert_close(tokens[300] / 300, tokens[1])


@pytest.mark.parametrize("quantization", ["4bit", "8bit"])
def test_a_quantized_backbone_trains_and_reloads(backbone, tmp_path, quantization):
    rows = tiny.make_rows(8)
    config = mvfa.MVFAConfig.from_data(rows, backbone=backbone(), quantization=quantization)
    model, processor = mvfa.MVFAModel(config).eval(), mvfa.MVFAProcessor(config)
    before = model(**processor(rows)).loss
    fit(model, processor, rows, tmp_path, 8)
    model.save_pretrained(tmp_path)
    reloaded = mvfa.MVFAModel.from_pretrained(tmp_path)
    assert not reloaded.backbone.model.layers[0].mlp.up_proj.weight.is_floating_point()
    assert reloaded(**processor(rows)).loss < before


@pytest.mark.parametrize("quantization", ["4bit", "8bit"])
def test_the_real_backbone_quantized_predicts_a_row_as_it_does_alone(quantization):
    rows = [{"text": text, "label": text[:2]} for text in ("Oh, great!", "No. Not again, please.")]
    config = mvfa.MVFAConfig.from_data(rows, backbone=REAL_BACKBONE, quantization=quantization)
    model, processor = mvfa.MVFAModel(config, dtype="float32").eval(), mvfa.MVFAProcessor(config)
    with torch.no_grad():
        together = model(**processor(rows)).logits
        model.engine.prefixes.clear()
        torch.testing.assert_close(model(**processor(rows[1])).logits[0], together[1], atol=1e-3, rtol=0)


@torch.no_grad()
def test_the_real_backbone_is_pinned_and_equals_its_plain_forward(tmp_path):
    rows = tiny.make_rows(4, "scores")
    config = mvfa.MVFAConfig.from_data(rows, backbone=REAL_BACKBONE)
    llm = mvfa.MVFAModel.load_backbone(config, {}, dtype="float32")
    model, processor = mvfa.MVFAModel(config, llm).eval(), mvfa.MVFAProcessor(config)
    batch = processor(rows)
    prompt, pseudo_tokens = batch["prompts"][3], model.get_pseudo_tokens(**batch)[3]

    def enter(_, inputs):
        return torch.cat([inputs[0][:, : -len(pseudo_tokens)], pseudo_tokens[None]], dim=1)

    with llm.model.layers[model.config.entry_layer].register_forward_pre_hook(enter):
        logits = llm(torch.tensor([[*prompt.block.instruction, *[0] * len(pseudo_tokens)]])).logits[0, -1]
    expected = logits[processor.answers.tokens[:, 0]].log_softmax(0)
    torch.testing.assert_close(model(**batch).logits[3], expected, atol=1e-3, rtol=0)
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["base_model_revision"] == llm.pinned_commit
    assert len(llm.pinned_commit) == 40
