import csv
import json
import os
from pathlib import Path

import pytest
import sentencepiece
import torch
from safetensors.torch import save_file
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, PreTrainedConfig

from mvfa.backbone.chatglm import ChatGLM3ForCausalLM, load_config, load_tokenizer

RAW = {
    "model_type": "chatglm",
    "auto_map": {"AutoConfig": "remote.Config", "AutoModelForCausalLM": "remote.Model"},
    "add_qkv_bias": True,
    "ffn_hidden_size": 128,
    "hidden_size": 64,
    "kv_channels": 16,
    "layernorm_epsilon": 1e-5,
    "multi_query_attention": True,
    "multi_query_group_num": 2,
    "num_attention_heads": 4,
    "num_layers": 2,
    "padded_vocab_size": 96,
    "seq_length": 64,
    "torch_dtype": "float16",
}
IDS = torch.arange(3, 93, 9)[None]
TEXTS = ["people like a philosopher", "  Oh,   great.\n", "我不想嫁给他🙂", "+0.4", "-1.0", ""]
MARKUP = "a</s><s> <unk>[gMASK]<sop><|user|><0x0A>"


def named_folder(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


def original_weights(layers):
    generator = torch.Generator().manual_seed(0)
    block = {
        "input_layernorm.weight": (64,),
        "self_attention.query_key_value.weight": (128, 64),
        "self_attention.query_key_value.bias": (128,),
        "self_attention.dense.weight": (64, 64),
        "post_attention_layernorm.weight": (64,),
        "mlp.dense_h_to_4h.weight": (256, 64),
        "mlp.dense_4h_to_h.weight": (64, 128),
    }
    shapes = {
        "embedding.word_embeddings.weight": (96, 64),
        "rotary_pos_emb.inv_freq": (4,),
        **{f"encoder.layers.{n}.{name}": shape for n in range(layers) for name, shape in block.items()},
        "encoder.final_layernorm.weight": (64,),
        "output_layer.weight": (96, 64),
    }
    return {
        f"transformer.{name}": (torch.randn(shape, generator=generator) / 8 + ("layernorm" in name)).half()
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, weights, shards=None, raw=RAW):
    (folder / "config.json").write_text(json.dumps(raw))
    (folder / "remote.py").write_text("raise SystemExit('remote code ran')")
    if shards is None:
        save_file(weights, folder / "model.safetensors")
    else:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
        for shard in set(shards.values()):
            torch.save({name: weights[name] for name in shards if shards[name] == shard}, folder / shard)
    return folder


def load(folder, **kwargs):
    config = load_config(PreTrainedConfig.get_config_dict(folder)[0])
    model, info = ChatGLM3ForCausalLM.from_pretrained(folder, config=config, output_loading_info=True, **kwargs)
    assert not any(info.values()), info
    return model


def original_logits():
    """ChatGLM3's equations, worked directly on the weights under their original names."""
    weights = {name.removeprefix("transformer."): value.float() for name, value in original_weights(2).items()}
    angles = torch.arange(IDS.shape[1])[:, None] / 10000 ** (torch.arange(4) / 4)

    def norm(x, name):
        return F.rms_norm(x, (64,), weights[f"{name}.weight"], eps=1e-5)

    def linear(x, name):
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def rotate(x):
        turned = torch.complex(x[..., 0:8:2], x[..., 1:8:2]) * torch.exp(1j * angles)
        return torch.cat([torch.view_as_real(turned).flatten(-2), x[..., 8:]], dim=-1)

    x = weights["embedding.word_embeddings.weight"][IDS]
    for layer in ("encoder.layers.0", "encoder.layers.1"):
        heads = linear(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attention.query_key_value")
        q, k, v = heads.unflatten(-1, (8, 16)).transpose(1, 2).split([4, 2, 2], dim=1)
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
        x = x + linear(mixed.transpose(1, 2).flatten(2), f"{layer}.self_attention.dense")
        gate, up = linear(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.dense_h_to_4h").chunk(2, dim=-1)
        x = x + linear(F.silu(gate) * up, f"{layer}.mlp.dense_4h_to_h")
    return linear(norm(x, "encoder.final_layernorm"), "output_layer")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("chatglm"), original_weights(2))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_safetensors_give_the_original_logits(checkpoint, attention):
    model = load(checkpoint, dtype=torch.float32)
    model.set_attn_implementation(attention)
    assert model.config._attn_implementation == attention
    torch.testing.assert_close(model(IDS).logits, original_logits(), atol=1e-4, rtol=0)


def test_sharded_bin_files_give_the_original_logits_with_a_layer_on_disk(tmp_path):
    weights = original_weights(2)
    shards = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(weights)}
    devices = dict.fromkeys(
        ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    model = load(
        write_checkpoint(tmp_path, weights, shards),
        dtype=torch.float32,
        device_map=devices | {"model.layers.1": "disk"},
        offload_folder=tmp_path / "offload",
    )
    torch.testing.assert_close(model(IDS).logits, original_logits(), atol=1e-4, rtol=0)


def test_a_saved_model_keeps_its_precision_and_reloads_as_stock_glm(checkpoint, tmp_path):
    model = load(checkpoint)
    assert model.dtype == torch.float16
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize("bits", [4, 8])
def test_quantizing_equals_quantizing_the_native_checkpoint(checkpoint, tmp_path, bits):
    pytest.importorskip("bitsandbytes")
    load(checkpoint).save_pretrained(tmp_path)
    options = {"dtype": torch.float32, "device_map": "cpu"}
    options["quantization_config"] = BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    model, native = load(checkpoint, **options), AutoModelForCausalLM.from_pretrained(tmp_path, **options)
    assert not any(getattr(model.model.layers[0].self_attn, f"{x}_proj").weight.is_floating_point() for x in "qkv")
    embeddings = model.get_input_embeddings()(IDS).detach().requires_grad_()
    logits = model(inputs_embeds=embeddings).logits
    torch.testing.assert_close(logits, native(inputs_embeds=embeddings).logits)
    assert F.cosine_similarity(logits.flatten(), original_logits().flatten(), dim=0) > {4: 0.85, 8: 0.99}[bits]
    assert torch.autograd.grad(logits.sum(), embeddings)[0].norm() > 0


@pytest.mark.parametrize(
    "change",
    [
        {"multi_query_attention": False},
        {"add_bias_linear": True},
        {"rmsnorm": False},
        {"post_layer_norm": False},
        {"apply_residual_connection_post_layernorm": True},
        {"fp32_residual_connection": True},
        {"quantization_bit": 4},
        {"pre_seq_len": 128},
        {"rope_ratio": 50},
    ],
)
def test_other_variants_are_refused(change):
    with pytest.raises(ValueError, match=f"not supported.*{next(iter(change))} is"):
        load_config(RAW | change)


def test_the_real_index_fills_the_model_and_the_real_config_gives_its_size(tmp_path):
    folder = named_folder("MVFA_TEST_BACKBONES") / "chatglm3-6b"
    raw, _ = PreTrainedConfig.get_config_dict(folder)
    index = json.loads((folder / "pytorch_model.bin.index.json").read_text())
    narrow = raw | RAW | {"num_layers": raw["num_layers"]}
    load(write_checkpoint(tmp_path, original_weights(raw["num_layers"]), index["weight_map"], narrow))
    with torch.device("meta"):
        model = ChatGLM3ForCausalLM(load_config(raw))
    assert 2 * (model.num_parameters() + model.model.rotary_emb.inv_freq.numel()) == index["metadata"]["total_size"]


def train_pieces(folder, **options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXTS, "a<s s> </s /s> x</ <un nk>"] * 9),
        model_prefix=str(folder / "tokenizer"),
        vocab_size=350,
        model_type="bpe",
        byte_fallback=True,
        split_by_unicode_script=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))


@pytest.mark.parametrize("reloaded", [False, True])
def test_the_tokenizer_is_sentencepiece_after_the_prefix(tmp_path, reloaded):
    pieces = train_pieces(tmp_path, normalization_rule_name="identity", remove_extra_whitespaces=False)
    tokenizer = load_tokenizer(tmp_path)
    if reloaded:
        tokenizer.save_pretrained(tmp_path / "saved")
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "saved")
    prefix = [len(pieces) + 1, len(pieces) + 3]
    assert tokenizer.is_fast
    assert tokenizer(TEXTS).input_ids == [prefix + ids for ids in pieces.encode(TEXTS)]
    assert tokenizer.decode(tokenizer(TEXTS).input_ids, skip_special_tokens=True) == TEXTS
    assert tokenizer.encode(MARKUP, add_special_tokens=False, split_special_tokens=True) == pieces.encode(MARKUP)
    assert tokenizer.encode("<|user|></s>", add_special_tokens=False) == [len(pieces) + 6, 2]
    assert tokenizer([""], padding="max_length", max_length=3).input_ids == [[0, *prefix]]
    assert tokenizer.decode([len(pieces) + 100]) == ""


def test_another_kind_of_tokenizer_model_is_refused(tmp_path):
    train_pieces(tmp_path, normalization_rule_name="nmt_nfkc")
    with pytest.raises(ValueError, match="other rules"):
        load_tokenizer(tmp_path)
    (tmp_path / "tokenizer.model").write_text("IQ== 0\n")
    with pytest.raises(ValueError, match="cannot be read"):
        load_tokenizer(tmp_path)


def test_the_real_tokenizer_is_sentencepiece_on_all_of_ch_sims_and_meld():
    folder = named_folder("MVFA_TEST_BACKBONES") / "chatglm3-6b"
    data = named_folder("MVFA_TEST_DATA") / "as-published"
    texts = [*TEXTS, MARKUP, *(f"a{' ' * count}b" for count in range(40))]
    for path in [data / "ch-sims/label.csv", *data.glob("meld*/*.csv")]:
        with path.open(encoding="utf-8", newline="") as file:
            texts += [row.get("text") or row["Utterance"] for row in csv.DictReader(file)]
    assert len(texts) > 15000
    expected = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model")).encode(texts)
    found = load_tokenizer(folder)(texts, split_special_tokens=True).input_ids
    assert [text for text, a, b in zip(texts, found, expected, strict=True) if a != [64790, 64792, *b]] == []
