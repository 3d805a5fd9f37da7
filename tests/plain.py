"""The engine's definition, as plain forward passes of a separately loaded backbone over one row at a time."""

import torch
import transformers


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").requires_grad_(False)


def hidden_states(llm, prompt):
    """Item n is the output of n layers for every token of the prefix, (tokens, width)."""
    return [each[0] for each in llm(torch.tensor([prompt.prefix]), output_hidden_states=True).hidden_states]


def log_probs(llm, prompt, pseudo_tokens, answer, entry_layer=0, tail_sees_text=True):
    """The log-probability of each token of one answer."""

    def embed(ids):
        return llm.get_input_embeddings()(torch.tensor(ids, dtype=torch.long))

    def enter(_, inputs):
        return torch.cat([inputs[0][:, : len(seen)], pseudo_tokens[None]], dim=1), *inputs[1:]

    seen = prompt.prefix if tail_sees_text else prompt.block.instruction
    placeholders = torch.zeros_like(pseudo_tokens) if entry_layer else pseudo_tokens
    inputs = torch.cat([embed(seen), placeholders, embed(prompt.suffix + answer[:-1])])
    layers = llm.transformer.h if hasattr(llm, "transformer") else llm.model.layers
    with layers[entry_layer].register_forward_pre_hook(enter if entry_layer else lambda *_: None):
        logits = llm(inputs_embeds=inputs[None]).logits[0, -len(answer) :]
    return logits.log_softmax(-1)[range(len(answer)), answer]
