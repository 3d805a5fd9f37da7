"""The reference recipe: MVFA's adapter, trained and run in the manner of the code that the paper builds on.

The text is padded to 65 tokens, every position goes through the stock model and its output head, and prediction
calls `generate`. The LLM gets no padding mask, as in that code, which is also the faster way.
"""

from copy import deepcopy

import torch
from accelerate.utils import send_to_device
from torch import nn
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import mvfa

TEXT_TOKENS = 65
# About 48 tokens with seven emotions, and 10 more for the tags.
TEMPLATE = (
    "<Multimodal>{pseudo}{text}</Multimodal> From the multimodal content above, tell which emotion is expressed, and "
    "give its code from this list: {answers}. Answer:"
)


class Reference(nn.Module):
    def __init__(self, model: mvfa.MVFAModel, processor: mvfa.MVFAProcessor) -> None:
        """Take the adapter of a model in the paper layout, and put a stock copy of its backbone under it."""
        super().__init__()
        self.model, self.processor = model, processor
        backbone = model.backbone
        with torch.device(backbone.device):
            stock = AutoModelForCausalLM.from_config(deepcopy(backbone.config), dtype=backbone.dtype)
        stock.load_state_dict(backbone.state_dict(), assign=True)
        self.llm = stock.requires_grad_(False).eval()

    def train(self, mode=True):
        self.model.train(mode)
        return self

    def embed(self, batch):
        embed, pseudo_tokens, ids = self.llm.get_input_embeddings(), self.model.get_pseudo_tokens(**batch), []
        for prompt in batch["prompts"]:
            text = prompt.text[:TEXT_TOKENS]
            ids.append([*prompt.prefix, *[0] * (TEXT_TOKENS - len(text)), *text, *prompt.suffix[len(prompt.text) :]])
        tokens, head = embed(torch.tensor(ids, device=self.llm.device)), len(batch["prompts"][0].prefix)
        return torch.cat([tokens[:, :head], pseudo_tokens.to(tokens), tokens[:, head:]], dim=1)

    def forward(self, prompts, answers, streams, stream_masks, labels):
        inputs = self.embed({"prompts": prompts, "streams": streams, "stream_masks": stream_masks})
        answer = torch.as_tensor(answers.tokens, device=labels.device)[labels]
        targets = torch.cat([answer.new_full(inputs.shape[:2], -100), answer], dim=1)
        inputs = torch.cat([inputs, self.llm.get_input_embeddings()(answer)], dim=1)
        return {"loss": self.llm(inputs_embeds=inputs, labels=targets, use_cache=False).loss}

    def fit(self, rows, attention, batch_size, folder):
        """Train for one epoch through the stock Trainer, with one of the stock attentions, and return the rows/s."""
        self.llm.set_attn_implementation(attention)
        args = TrainingArguments(
            folder,
            per_device_train_batch_size=batch_size,
            num_train_epochs=1,
            save_strategy="no",
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            disable_tqdm=True,
        )
        examples = self.processor.encode(rows)
        trainer = Trainer(self, args, data_collator=self.processor.collate, train_dataset=examples)
        return trainer.train().metrics["train_samples_per_second"]

    @torch.no_grad()
    def predict(self, rows, attention, batch_size):
        self.llm.set_attn_implementation(attention)
        self.train(False)
        for start in range(0, len(rows), batch_size):
            batch = send_to_device(self.processor(rows[start : start + batch_size]), self.llm.device)
            inputs = self.embed(batch)
            mask = torch.ones(inputs.shape[:2], dtype=torch.long, device=inputs.device)
            length = batch["answers"].tokens.shape[1]
            self.llm.generate(
                inputs_embeds=inputs, attention_mask=mask, max_new_tokens=length, do_sample=False, pad_token_id=0
            )
