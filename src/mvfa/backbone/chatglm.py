"""ChatGLM3 checkpoints in transformers' native Glm model, with none of their remote code.

The two architectures are the same, so only the config's fields and the weights' names are translated:

    raw, _ = PreTrainedConfig.get_config_dict(name)
    model = ChatGLM3ForCausalLM.from_pretrained(name, config=load_config(raw))
    tokenizer = load_tokenizer(name)
"""

from typing import Any

from transformers import GlmConfig, GlmForCausalLM
from transformers.conversion_mapping import register_checkpoint_conversion_mapping
from transformers.core_model_loading import Split, WeightConverter, WeightRenaming

from mvfa.backbone.chatglm_tokenizer import load_tokenizer

__all__ = ["ChatGLM3ForCausalLM", "load_config", "load_tokenizer"]

_FIELDS = {
    "padded_vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "ffn_hidden_size": "intermediate_size",
    "num_layers": "num_hidden_layers",
    "num_attention_heads": "num_attention_heads",
    "multi_query_group_num": "num_key_value_heads",
    "kv_channels": "head_dim",
    "layernorm_epsilon": "rms_norm_eps",
    "add_qkv_bias": "attention_bias",
    "seq_length": "max_position_embeddings",
}
# Switches that Glm has no equal for: the one value that it matches, and the value meant when the field is absent.
_SWITCHES = {
    "multi_query_attention": (True, False),
    "rmsnorm": (True, True),
    "post_layer_norm": (True, True),
    "add_bias_linear": (False, False),
    "apply_residual_connection_post_layernorm": (False, False),
    "fp32_residual_connection": (False, False),
    "quantization_bit": (0, 0),
    "pre_seq_len": (None, None),
    "rope_ratio": (1, 1),
}
_WEIGHT_NAMES = {
    "transformer.embedding.word_embeddings.": "model.embed_tokens.",
    "transformer.encoder.layers.": "model.layers.",
    "transformer.encoder.final_layernorm.": "model.norm.",
    "transformer.output_layer.": "lm_head.",
    "self_attention.dense.": "self_attn.o_proj.",
    "mlp.dense_h_to_4h.": "mlp.gate_up_proj.",
    "mlp.dense_4h_to_h.": "mlp.down_proj.",
}


def load_config(raw: dict[str, Any]) -> GlmConfig:
    """Translate the contents of a ChatGLM3 `config.json`, refusing any variant that Glm would compute wrongly."""
    problems = [
        f"{name} is {raw.get(name, absent)!r}, not {supported!r}"
        for name, (supported, absent) in _SWITCHES.items()
        if raw.get(name, absent) != supported
    ] + [f"{name} is missing" for name in _FIELDS if name not in raw]
    if problems:
        raise ValueError(
            f"This ChatGLM variant is not supported: in its config.json, {'; '.join(problems)}. "
            "Use THUDM/chatglm3-6b, THUDM/chatglm3-6b-base or a model fine-tuned from them."
        )
    return GlmConfig(
        **{native: raw[name] for name, native in _FIELDS.items()},
        rope_parameters={"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.5},
        pad_token_id=0,
        eos_token_id=2,
        dtype=raw.get("dtype", raw.get("torch_dtype")),
    )


class ChatGLM3ForCausalLM(GlmForCausalLM):
    """Glm under a name of its own, so that the weight conversion below leaves GLM-4 checkpoints alone."""

    _keys_to_ignore_on_load_unexpected = [r"rotary_pos_emb\.inv_freq"]

    def save_pretrained(self, *args: Any, save_original_format: bool = False, **kwargs: Any) -> None:
        # The saved config says "glm", so under their original names the weights would all be missed on reload.
        super().save_pretrained(*args, save_original_format=save_original_format, **kwargs)


register_checkpoint_conversion_mapping(
    ChatGLM3ForCausalLM.__name__,
    [WeightRenaming(original, native) for original, native in _WEIGHT_NAMES.items()]
    + [
        WeightConverter(
            f"self_attention.query_key_value.{kind}", [f"self_attn.{x}_proj.{kind}" for x in "qkv"], [Split(dim=0)]
        )
        for kind in ("weight", "bias")
    ],
    overwrite=True,
)
