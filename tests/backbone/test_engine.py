"""The engine against plain forward passes of a separately loaded backbone."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import plain
import pytest
import tiny
import torch
import torch.nn.functional as F
import transformers

import mvfa
from mvfa.backbone import attention
from mvfa.backbone.answers import Answers
from mvfa.backbone.engine import Engine
from mvfa.backbone.grouping import chunk_rows
from mvfa.backbone.linear import FrozenLinear
from mvfa.backbone.loading import load_backbone
from mvfa.backbone.prompts import Block, Prompt
from mvfa.backbone.reading import TOKEN_STEP
from mvfa.hardware import cpu_has_bfloat16, cpu_has_onednn

ENTRIES = {
    "late": {},
    "late, seeing the prompt": {"entry_depth": 0.4, "tail_sees": "prompt", "num_virtual_tokens": 3},
    "at the embeddings": {"entry_depth": 0},
    "paper": {"layout": "paper"},
}


def gradients(model, loss):
    return torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad], allow_unused=True)


def target_weights(label, task, answers):
    """The share of the loss of each answer, worked out apart from the task. Scores run from -1 to 1."""
    position = label if task == "classes" else (label + 1) / 2 * (answers - 1)
    if answers > 7:
        return {round(position): 1}
    below, share_above = int(position), position % 1
    return {below: 1 - share_above, below + 1: share_above} if share_above else {below: 1}


@pytest.mark.parametrize("task", ["classes", "scores"])
@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_loss_gradients_and_probabilities_equal_a_plain_forward(build, backbone, family, entry, task):
    rows = tiny.make_rows(7, task)
    rows[2]["text"], rows[5]["audio"] = "", None
    quiet = {"dropout": 0, "text_dropout": 0, "stream_noise": 0, "score_jitter": 0}
    model, processor = build(rows, family, context_tokens=40, **ENTRIES[entry], **quiet)
    llm, batch, answers = plain.load(backbone(family)), processor(rows), processor.answers.sequences
    assert entry == "paper" or len({prompt.block for prompt in batch["prompts"]}) > 3
    entry_layer = {"late": 2, "late, seeing the prompt": 1}.get(entry, 0)

    def log_probs(row, answer):
        return plain.log_probs(llm, batch["prompts"][row], pseudo_tokens[row], answer, entry_layer, entry != "late")

    loss = model.train()(**batch).loss
    pseudo_tokens, plain_loss = model.get_pseudo_tokens(**batch), 0
    for row, label in enumerate(batch["labels"].tolist()):
        for answer, weight in target_weights(label, task, len(answers)).items():
            plain_loss = plain_loss - weight * log_probs(row, answers[answer]).mean() / len(rows)
    torch.testing.assert_close(loss, plain_loss)
    for ours, theirs in zip(gradients(model, loss), gradients(model, plain_loss), strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3)

    with torch.no_grad():
        output, unlabelled = model.eval()(**batch), model(**dict(batch) | {"labels": None})
        torch.testing.assert_close(output.loss, plain_loss)
        for row in (2, 3, 6):
            expected = torch.stack([log_probs(row, answer).sum() for answer in answers]).softmax(0)
            torch.testing.assert_close(output.logits[row].exp(), expected, atol=1e-5, rtol=0)
            torch.testing.assert_close(unlabelled.logits[row].exp(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("template", [None, "Codes: {answers}.{text}{pseudo}"], ids=["a cue", "no cue"])
def test_a_late_pseudo_token_is_the_last_hidden_state_plus_the_adapters_output_at_its_size(build, backbone, template):
    rows = tiny.make_rows(4)
    rows[2]["text"] = ""
    model, processor = build(rows, template=template, entry_depth=0.75, text_layers=[0.3], token_gain=0.5)
    batch, llm, fused = processor(rows), plain.load(backbone()), []
    model.fusion.register_forward_hook(lambda *call: fused.append(call[-1]))
    pseudo_tokens = model.get_pseudo_tokens(**batch)
    for row, prompt in enumerate(batch["prompts"]):
        state = plain.hidden_states(llm, prompt)[2][-1]
        expected = state + 0.5 * fused[0][row] * state.norm() / len(state) ** 0.5
        torch.testing.assert_close(pseudo_tokens[row], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(16))
def test_random_prompts_and_answers_equal_a_plain_forward(backbone, seed):
    random, llm = np.random.default_rng(seed), plain.load(backbone(list(tiny.FAMILIES)[seed % 4]))
    entry_layer, sees_text = [(0, True), (0, False), (1, True), (2, False)][seed // 4]
    engine = Engine(plain.load(llm.name_or_path), [1, 2], entry_layer, sees_text)

    def ids(low, high):
        return tuple(random.integers(3, 380, random.integers(low, high)).tolist())

    blocks = [Block(ids(1, 9), tuple(ids(1, 30) for _ in range(random.integers(1, 6))), ids(0, 3)) for _ in range(4)]
    prompts = []
    for block in random.choice(blocks, 11):
        turn = int(random.integers(len(block.turns)))
        prompts.append(Prompt(block, turn, () if entry_layer else ids(0, 12), block.turns[turn]))
    tree = [(5,), (6, 7), (6, 8, 9), (6, 8, 10), (11, 5, 5, 5)]
    answers = Answers([(9,), (5,), (7,), (6,), (300,)] if entry_layer else tree)
    pseudo_tokens = torch.randn(11, random.integers(1, 5), 32, generator=torch.Generator().manual_seed(seed))
    engine.prefixes.keep(blocks[: seed % 3])
    scores, states = engine.score(prompts, pseudo_tokens, answers).sum(-1), engine.hidden_states(prompts)
    losses = engine.loss(prompts, pseudo_tokens, answers, torch.arange(11) % 5)
    for row, (prompt, own) in enumerate(zip(prompts, states.tokens.split(states.lengths.tolist()), strict=True)):
        expected = [
            plain.log_probs(llm, prompt, pseudo_tokens[row], answer, entry_layer, sees_text)
            for answer in answers.sequences
        ]
        torch.testing.assert_close(scores[row], torch.stack([each.sum() for each in expected]), atol=1e-4, rtol=0)
        torch.testing.assert_close(losses[row], -expected[row % 5].mean(), atol=1e-4, rtol=0)
        hidden = torch.cat(plain.hidden_states(llm, prompt)[1:3], -1)
        torch.testing.assert_close(own, hidden[-len(prompt.text + prompt.block.cue) :], atol=1e-4, rtol=1e-4)


def test_late_entry_runs_the_lower_layers_on_the_text_and_the_upper_ones_on_the_tail(build):
    rows, tokens = tiny.make_rows(8), {0: [], 2: []}
    model, processor = build(rows)
    batch = processor(rows)
    model(**processor("to have the instruction read"))
    for layer, counts in tokens.items():
        mlp = model.backbone.model.layers[layer].mlp
        mlp.register_forward_pre_hook(lambda _, inputs, counts=counts: counts.append(inputs[0].shape[1]))
    model(**batch)
    text_tokens = sum(block.size for block in {prompt.block for prompt in batch["prompts"]})
    assert tokens[0] == [math.ceil(text_tokens / TOKEN_STEP) * TOKEN_STEP]
    assert tokens[2] == [len(rows)]


def test_a_long_instruction_is_not_copied_for_every_row(backbone):
    llm, instruction = plain.load(backbone()), tuple(range(3, 303)) * 2
    prompts = [Prompt(Block(instruction, ((5 + row, 6),))) for row in range(32)]
    assert len(chunk_rows(prompts, 4)) <= 2
    pseudo_tokens, answers = torch.randn(32, 4, 32), Answers([(5,), (6,)])
    scores = Engine(llm).score(prompts, pseudo_tokens, answers)
    torch.testing.assert_close(
        scores[9, 1], plain.log_probs(llm, prompts[9], pseudo_tokens[9], (6,)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("entry", ["late", "at the embeddings"])
@pytest.mark.parametrize("task", ["classes", "scores"])
def test_a_training_step_never_reads_a_value_back_from_the_device(build, task, entry):
    rows = tiny.make_rows(8, task)
    model, processor = build(rows, **ENTRIES[entry])
    with torch.profiler.profile() as profile:
        model.train()(**processor(rows)).loss.backward()
    assert not {event.name for event in profile.events()} & {"aten::item", "aten::nonzero", "aten::masked_select"}


def test_large_attention_scores_keep_their_precision_in_bfloat16():
    generator = torch.Generator().manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 24, 64, generator=generator).bfloat16()
    # A part that all keys share makes every score about 100, where bfloat16 has steps of a half.
    query[..., 0], key[..., 0] = 28, 28
    plan = attention.Plan([attention.Group([], np.tri(24, dtype=bool))], range(1), query.device)
    module = torch.nn.Module()
    module.layer_idx = 0
    ours, _ = transformers.AttentionInterface()[attention.register()](module, query, key, value, None, plan=plan)
    exact = F.scaled_dot_product_attention(query.double(), key.double(), value.double(), is_causal=True)
    assert (ours.transpose(1, 2) - exact).norm() < 0.005 * exact.norm()


def test_a_wrapped_llm_is_left_as_it_was_and_its_weights_are_not_copied(backbone):
    llm = transformers.AutoModelForCausalLM.from_pretrained(backbone(), attn_implementation="eager").train()

    def describe():
        modules = [(name, type(each), each.training, "forward" in vars(each)) for name, each in llm.named_modules()]
        return modules, [each.requires_grad for each in llm.parameters()], llm.config._attn_implementation

    before = describe()
    model = mvfa.MVFAModel(mvfa.MVFAConfig(labels=["a", "b"], lora_rank=2), backbone=llm)
    assert describe() == before
    frozen = {each.data_ptr() for each in model.backbone.parameters() if not each.requires_grad}
    assert frozen == {each.data_ptr() for each in llm.parameters()}


def test_an_adapters_backbone_still_works_as_an_ordinary_model(backbone):
    llm, ids, mask = plain.load(backbone()), torch.tensor([[0, 5, 6], [7, 8, 9]]), torch.tensor([[0, 1, 1], [1, 1, 1]])
    ours = Engine(llm, [1], entry_layer=2).backbone(ids, attention_mask=mask).logits
    torch.testing.assert_close(ours[:, 1:], llm(ids, attention_mask=mask).logits[:, 1:], atol=1e-5, rtol=0)


def with_random_lora(rows, llm, **settings):
    config = mvfa.MVFAConfig.from_data(rows, llm.name_or_path, hidden_size=32, **settings)
    model = mvfa.MVFAModel(config, llm).eval()
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    return model, mvfa.MVFAProcessor(config)


@pytest.mark.parametrize("entry", ["late", "at the embeddings"])
@torch.no_grad()
def test_adapters_on_one_llm_never_affect_each_other(backbone, tmp_path, entry):
    rows, llm = tiny.make_rows(6), plain.load(backbone())
    first, processor = with_random_lora(rows, llm, lora_rank=2, **ENTRIES[entry])
    batch = processor(rows)
    expected = first(**batch).logits
    for source, settings in (
        (llm, {"lora_rank": 4}),
        (first.backbone, {"lora_rank": 3}),
        (llm, {"text_layers": [0.3]}),
    ):
        other, _ = with_random_lora(rows, source, **settings, **ENTRIES[entry])
        other.prepare(processor.encode(rows))
        other.to(torch.float64)
    first.prepare(processor.encode(rows))
    torch.testing.assert_close(first(**batch).logits, expected)
    first.save_pretrained(tmp_path)
    torch.testing.assert_close(mvfa.MVFAModel.from_pretrained(tmp_path, backbone=llm)(**batch).logits, expected)


@pytest.mark.parametrize("entry", ["late", "at the embeddings"])
def test_threads_get_the_results_of_one_thread(backbone, entry):
    rows = tiny.make_rows(96)
    model, processor = with_random_lora(rows, plain.load(backbone()), lora_rank=2, **ENTRIES[entry])
    batches = [processor(rows[start : start + 4]) for start in range(0, len(rows), 4)]
    predict = torch.no_grad()(lambda batch: model(**batch).logits)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predict, batches * 2))
    torch.testing.assert_close(together, [predict(batch) for batch in batches] * 2)


def test_no_kernel_from_the_hub_is_used(backbone, monkeypatch):
    calls, model_class = [], transformers.PreTrainedModel
    monkeypatch.setattr(model_class, "set_use_kernels", lambda _, use, *args, **kwargs: calls.append(use))
    llm = load_backbone(backbone(), {})
    assert calls == [False]
    llm._use_kernels = True
    assert not Engine(llm).backbone.use_kernels
    assert llm.use_kernels


def test_lora_fetches_no_kernel_from_the_hub(backbone):
    pytest.importorskip("kernels")
    program = f"""
import kernels, mvfa
asked = []
kernels.get_kernel = lambda name, **options: asked.append(name)
mvfa.MVFAModel(mvfa.MVFAConfig(labels=["a", "b"], lora_rank=2, base_model_name_or_path={backbone()!r}))
print(asked)
"""
    assert tiny.run_python("-c", program).strip() == "[]"


@pytest.mark.parametrize("entry_layer", [0, 2])
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bloom", {}),
        ("mamba", {}),
        ("gemma2", {"head_dim": 8, "num_key_value_heads": 2}),
        ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention", "conv"]}),
    ],
)
def test_an_architecture_that_would_come_out_wrong_is_refused(family, changes, entry_layer):
    llm = transformers.AutoModelForCausalLM.from_config(tiny.make_config(family, **changes))
    with pytest.raises(ValueError, match=f"{type(llm).__name__} cannot be an MVFA backbone"):
        Engine(llm, [1], entry_layer, tail_sees_text=not entry_layer)


def test_a_model_that_scales_its_logits_keeps_doing_so(tmp_path):
    llm = plain.load(tiny.save_backbone(tmp_path, "granite", logits_scaling=4.0, num_key_value_heads=2))
    prompt, pseudo_tokens = Prompt(Block((3, 4, 5))), torch.randn(1, 1, 32)
    ours = Engine(llm, [1], 2, False).score([prompt], pseudo_tokens, Answers([(9,), (6,)]), answers_only=True)
    expected = torch.cat([plain.log_probs(llm, prompt, pseudo_tokens[0], answer, 2) for answer in ((9,), (6,))])
    torch.testing.assert_close(ours.flatten(), expected.log_softmax(0), atol=1e-5, rtol=0)


def test_prompts_stay_inside_a_sliding_window(tmp_path):
    folder = tiny.save_backbone(tmp_path, "mistral", sliding_window=90, num_key_value_heads=2)
    rows = tiny.make_rows(4)
    rows[3]["text"] *= 30
    config = mvfa.MVFAConfig.from_data(rows, backbone=folder, entry_depth=0)
    model, processor = mvfa.MVFAModel(config, dtype="float32").eval(), mvfa.MVFAProcessor(config)
    batch, llm = processor(rows), plain.load(folder)
    pseudo_tokens = model.get_pseudo_tokens(**batch)[3]
    scores = [plain.log_probs(llm, batch["prompts"][3], pseudo_tokens, each) for each in processor.answers.sequences]
    torch.testing.assert_close(model(**batch).logits[3], torch.cat(scores).log_softmax(0), atol=1e-4, rtol=0)
    assert "text cut" in processor.encode(rows)[3].notes


@pytest.mark.skipif(not cpu_has_onednn(), reason="needs oneDNN")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16][: 1 + cpu_has_bfloat16()], ids=str)
def test_a_packed_linear_layer_equals_a_plain_one_even_after_its_weights_change(backbone, dtype):
    llm = Engine(transformers.AutoModelForCausalLM.from_pretrained(backbone("glm"), dtype=dtype)).backbone
    layer, inputs = llm.model.layers[0].self_attn.q_proj, torch.randn(2, 5, 32).to(dtype).requires_grad_()
    assert isinstance(layer, FrozenLinear) and layer.packs
    for _ in range(2):
        ours, expected = layer(inputs), F.linear(inputs, layer.weight, layer.bias)
        torch.testing.assert_close(ours, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs)[0] for each in (ours, expected)))
        layer.weight.mul_(2)
    torch.testing.assert_close(copy.deepcopy(layer)(inputs), layer(inputs))


def test_greedy_decoding_follows_the_likeliest_token_and_not_the_likeliest_answer():
    answers = Answers([(1, 3), (1, 4), (2, 3)])
    log_probs = torch.tensor([[[0.6, 0.45], [0.6, 0.55], [0.4, 1.0]]]).log()
    assert (answers.greedy(log_probs).item(), log_probs.sum(-1).argmax().item()) == (1, 2)
    with pytest.raises(ValueError, match="cannot tell the answers apart"):
        Answers([(1,), (1, 2)])
