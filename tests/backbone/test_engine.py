"""The engine against one plain forward pass of a separately loaded backbone over each row's whole prompt."""

import copy

import numpy as np
import pytest
import tiny
import torch
import transformers

import mvfa
from mvfa.backbone.answers import Answers
from mvfa.backbone.engine import Engine
from mvfa.backbone.grouping import chunk_rows
from mvfa.backbone.linear import PackedLinear
from mvfa.backbone.prompts import Block, Prompt
from mvfa.hardware import cpu_has_bfloat16


def plain_llm(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").requires_grad_(False)


def plain_log_probs(llm, prompt, pseudo_tokens, answer):
    """The log-probability of each token of one answer."""

    def embed(ids):
        return llm.get_input_embeddings()(torch.tensor(ids, dtype=torch.long))

    inputs = torch.cat([embed(prompt.preamble), pseudo_tokens, embed(prompt.suffix + answer[:-1])])
    log_probs = llm(inputs_embeds=inputs[None]).logits[0, -len(answer) :].log_softmax(-1)
    return log_probs[range(len(answer)), answer]


def gradients(model, loss):
    return torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad], allow_unused=True)


@pytest.mark.parametrize("task", ["classes", "scores"])
@pytest.mark.parametrize("layout", ["fast", "paper"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_loss_gradients_and_probabilities_equal_a_plain_forward(build, backbone, family, layout, task):
    rows = tiny.make_rows(7, task)
    rows[2]["text"], rows[5]["audio"] = "", None
    quiet = {"dropout": 0, "text_dropout": 0, "stream_noise": 0, "score_jitter": 0}
    model, processor = build(rows, family, layout=layout, context_tokens=40, **quiet)
    llm, batch, answers = plain_llm(backbone(family)), processor(rows), processor.answers.sequences
    assert layout == "paper" or len({prompt.block for prompt in batch["prompts"]}) > 3

    loss = model.train()(**batch).loss
    pseudo_tokens = model.get_pseudo_tokens(**batch)
    targets = batch["labels"] if task == "classes" else (batch["labels"] * 10 + 10).round().long()
    per_row = zip(batch["prompts"], pseudo_tokens, targets, strict=True)
    plain_loss = -torch.stack([plain_log_probs(llm, p, z, answers[target]).mean() for p, z, target in per_row]).mean()
    torch.testing.assert_close(loss, plain_loss)
    for ours, plain in zip(gradients(model, loss), gradients(model, plain_loss), strict=True):
        torch.testing.assert_close(ours, plain, atol=2e-5, rtol=1e-3)

    with torch.no_grad():
        output = model.eval()(**batch)
        torch.testing.assert_close(output.loss, plain_loss)
        for row in (2, 3, 6):
            scores = [plain_log_probs(llm, batch["prompts"][row], pseudo_tokens[row], each).sum() for each in answers]
            torch.testing.assert_close(output.logits[row].exp(), torch.stack(scores).softmax(0), atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(12))
def test_random_prompts_and_answers_equal_a_plain_forward(backbone, seed):
    random, folder = np.random.default_rng(seed), backbone(list(tiny.FAMILIES)[seed % 4])
    llm, engine = plain_llm(folder), Engine(plain_llm(folder), state_layers=[1, 2])

    def ids(low, high):
        return tuple(random.integers(3, 380, random.integers(low, high)).tolist())

    blocks = [Block(ids(1, 9), tuple(ids(1, 30) for _ in range(random.integers(1, 6))), ids(0, 3)) for _ in range(4)]
    prompts = [
        Prompt(block, turn := int(random.integers(len(block.turns))), ids(0, 12), block.turns[turn])
        for block in random.choice(blocks, 11)
    ]
    answers = Answers([(5,), (6, 7), (6, 8, 9), (6, 8, 10), (11, 5, 5, 5)])
    pseudo_tokens = torch.randn(11, random.integers(1, 5), 32, generator=torch.Generator().manual_seed(seed))
    engine.preambles.keep(blocks[: seed % 3])
    scores, states = engine.score(prompts, pseudo_tokens, answers).sum(-1), engine.text_states(prompts)
    losses = engine.loss(prompts, pseudo_tokens, answers, torch.arange(11) % 5)
    for row, prompt in enumerate(prompts):
        plain = [plain_log_probs(llm, prompt, pseudo_tokens[row], answer) for answer in answers.sequences]
        torch.testing.assert_close(scores[row], torch.stack([each.sum() for each in plain]), atol=1e-4, rtol=0)
        torch.testing.assert_close(losses[row], -plain[row % 5].mean(), atol=1e-4, rtol=0)
        hidden = llm(torch.tensor([prompt.preamble]), output_hidden_states=True).hidden_states
        own = len(prompt.text + prompt.block.cue)
        torch.testing.assert_close(states[row], torch.cat(hidden[1:3], -1)[0, -own:], atol=1e-4, rtol=1e-4)


def test_kept_preambles_stay_within_the_budget_and_change_nothing(build):
    rows = tiny.make_rows(40)
    model, processor = build(rows)
    examples, preambles = processor.encode(rows), model.engine.preambles
    expected = model(**processor.collate(examples)).logits
    model.prepare(examples)
    whole = preambles.nbytes
    preambles.clear()
    model.prepare(examples, budget=whole / 2)
    assert whole / 4 < preambles.nbytes <= whole / 2
    torch.testing.assert_close(model(**processor.collate(examples)).logits, expected, atol=1e-4, rtol=0)


def test_training_reads_each_token_once(build, tmp_path):
    rows, read = tiny.make_rows(24), []
    model, processor = build(rows, modality_dropout=0)
    model.backbone.base_model.register_forward_pre_hook(
        lambda _, args, kwargs: read.append(0 if kwargs.get("input_ids") is None else kwargs["input_ids"].numel()),
        with_kwargs=True,
    )
    args = mvfa.MVFATrainingArguments(tmp_path, num_train_epochs=3, per_device_train_batch_size=4)
    trainer = mvfa.MVFATrainer(model, args, rows[:16], rows[16:], processing_class=processor)
    trainer.train()
    blocks = {example.text.block for example in trainer.examples + trainer.eval_dataset}
    assert sum(read) == len(next(iter(blocks)).head) + sum(len(block.body) for block in blocks)


def test_a_long_instruction_is_not_copied_for_every_row(backbone):
    folder, head = backbone(), tuple(range(3, 303)) * 2
    prompts = [Prompt(Block(head, ((5 + row, 6),))) for row in range(32)]
    assert len(chunk_rows(prompts, 4)) <= 2
    pseudo_tokens, answers = torch.randn(32, 4, 32), Answers([(5,), (6,)])
    scores = Engine(plain_llm(folder)).score(prompts, pseudo_tokens, answers)
    plain = plain_log_probs(plain_llm(folder), prompts[9], pseudo_tokens[9], (6,))
    torch.testing.assert_close(scores[9, 1], plain, atol=1e-4, rtol=0)


@pytest.mark.parametrize("task", ["classes", "scores"])
def test_a_training_step_never_reads_a_value_back_from_the_device(build, task):
    rows = tiny.make_rows(8, task)
    model, processor = build(rows)
    with torch.profiler.profile() as profile:
        model.train()(**processor(rows)).loss.backward()
    assert not {event.name for event in profile.events()} & {"aten::item", "aten::nonzero", "aten::masked_select"}


def test_the_wrapped_llm_still_works_as_an_ordinary_model(backbone):
    llm, ids, mask = plain_llm(backbone()), torch.tensor([[0, 5, 6], [7, 8, 9]]), torch.tensor([[0, 1, 1], [1, 1, 1]])
    expected = llm(ids, attention_mask=mask).logits
    Engine(llm)
    torch.testing.assert_close(llm(ids, attention_mask=mask).logits[:, 1:], expected[:, 1:], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bloom", {}),
        ("mamba", {}),
        ("gemma2", {"head_dim": 8, "num_key_value_heads": 2}),
        ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention", "conv"]}),
    ],
)
def test_an_architecture_that_would_come_out_wrong_is_refused(family, changes):
    llm = transformers.AutoModelForCausalLM.from_config(tiny.make_config(family, **changes))
    with pytest.raises(ValueError, match=f"{type(llm).__name__} cannot be an MVFA backbone"):
        Engine(llm)


def test_prompts_stay_inside_a_sliding_window(tmp_path):
    folder = tiny.save_backbone(tmp_path, "mistral", sliding_window=90, num_key_value_heads=2)
    rows = tiny.make_rows(4)
    rows[3]["text"] *= 30
    config = mvfa.MVFAConfig.from_data(rows, backbone=folder)
    model, processor = mvfa.MVFAModel(config, dtype="float32").eval(), mvfa.MVFAProcessor(config)
    batch, llm = processor(rows), plain_llm(folder)
    pseudo_tokens = model.get_pseudo_tokens(**batch)[3]
    scores = [plain_log_probs(llm, batch["prompts"][3], pseudo_tokens, each) for each in processor.answers.sequences]
    torch.testing.assert_close(model(**batch).logits[3], torch.cat(scores).log_softmax(0), atol=1e-4, rtol=0)
    assert "text cut" in processor.encode(rows)[3].notes


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs bfloat16 instructions")
def test_a_packed_linear_layer_equals_a_plain_one_even_after_its_weights_change(backbone):
    llm = transformers.AutoModelForCausalLM.from_pretrained(backbone("glm"), dtype=torch.bfloat16)
    Engine(llm)
    layer, inputs = llm.model.layers[0].self_attn.q_proj, torch.randn(2, 5, 32).bfloat16().requires_grad_()
    assert isinstance(layer, PackedLinear)
    for _ in range(2):
        ours, plain = layer(inputs), torch.nn.functional.linear(inputs, layer.weight, layer.bias)
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs)[0] for each in (ours, plain)))
        layer.weight.mul_(2)
    torch.testing.assert_close(copy.deepcopy(layer)(inputs), layer(inputs))


def test_greedy_decoding_follows_the_likeliest_token_and_not_the_likeliest_answer():
    answers = Answers([(1, 3), (1, 4), (2, 3)])
    log_probs = torch.tensor([[[0.6, 0.45], [0.6, 0.55], [0.4, 1.0]]]).log()
    assert (answers.greedy(log_probs).item(), log_probs.sum(-1).argmax().item()) == (1, 2)
    with pytest.raises(ValueError, match="cannot tell the answers apart"):
        Answers([(1,), (1, 2)])
