"""What a user would pick instead: RoBERTa fine-tuned whole, or LoRA on the same LLM, each with the stock Trainer.

    python examples/benchmarks/alternatives.py --data path/to/meld --method roberta --context 192 --target 0.63

Both read `speaker: text` in batches grouped by length, and are validated twice an epoch. Each new best model is scored
on the test rows, outside the measured time.
"""

import argparse
import tempfile
import time
from collections import defaultdict

import torch
from peft import LoraConfig, get_peft_model
from sklearn.metrics import f1_score
from timing import set_up
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import mvfa
from mvfa.data.rows import to_utterances
from mvfa.hardware import fastest_dtype

METHODS = {"roberta": ("FacebookAI/roberta-base", 3e-5), "lora": (mvfa.MVFAConfig.default_backbone, 5e-4)}


def encode(rows, tokenizer, labels, context_tokens):
    """Tokenize each row, followed by as many of its dialogue's earlier turns, latest first, as fit into the limit."""
    earlier, encoded = defaultdict(list), []
    for row in rows:
        line = f"{row.speaker}: {row.text}"
        if context_tokens:
            context = "\n".join(reversed(earlier[row.dialogue]))
            tokens = tokenizer(line, context, truncation=True, max_length=context_tokens)
        else:
            tokens = tokenizer(line, truncation=True)
        encoded.append({**tokens, "label": labels.index(row.label)})
        earlier[row.dialogue].append(line)
    return encoded


def load_model(name, method, labels, tokenizer):
    model = AutoModelForSequenceClassification.from_pretrained(
        name,
        num_labels=len(labels),
        pad_token_id=tokenizer.pad_token_id,
        dtype=fastest_dtype() if method == "lora" else torch.float32,
        use_kernels=False,
    )
    if method != "lora":
        return model
    model.score.float()
    return get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))


def weighted_f1(output):
    return {"weighted_f1": f1_score(output.label_ids, output.predictions.argmax(-1), average="weighted")}


class Race(TrainerCallback):
    """Prints the time and the scores at each validation, and stops once the best model so far reaches the target."""

    def __init__(self, score_test_rows, target):
        self.score_test_rows, self.target = score_test_rows, target
        self.best, self.start = 0.0, time.perf_counter()

    def on_evaluate(self, args, state, control, metrics, **kwargs):
        seconds, validation = time.perf_counter() - self.start, metrics["eval_weighted_f1"]
        line = f"Step {state.global_step}, {seconds:.0f} s: weighted F1 {validation:.1%} on validation"
        if validation > self.best:
            self.best, test = validation, self.score_test_rows()
            line += f", {test:.1%} on test"
            control.should_training_stop |= test >= self.target
            self.start = time.perf_counter() - seconds
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--method", choices=METHODS, required=True)
    parser.add_argument("--backbone", help="In place of the method's own.")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--context", type=int, default=0, help="Show earlier turns, up to this many tokens in all.")
    parser.add_argument("--target", type=float, default=1.0, help="Stop at this weighted F1 on the test rows.")
    parser.add_argument("--steps", type=int, help="Only time this many steps, and one validation.")
    args = parser.parse_args()
    set_up()
    torch.manual_seed(0)

    data = {name: to_utterances(split) for name, split in mvfa.load_dataset(args.data).items()}
    labels = sorted({row.label for row in data["train"]})
    name, learning_rate = METHODS[args.method]
    tokenizer = AutoTokenizer.from_pretrained(args.backbone or name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = load_model(args.backbone or name, args.method, labels, tokenizer)
    encoded = {split: encode(rows, tokenizer, labels, args.context) for split, rows in data.items()}
    for split in ("validation", "test"):
        encoded[split].sort(key=lambda row: len(row["input_ids"]))

    # Few distinct shapes let the processor reuse its kernels.
    collator = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            learning_rate=learning_rate,
            num_train_epochs=args.epochs,
            max_steps=args.steps or -1,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=32,
            warmup_steps=0.1,
            train_sampling_strategy="group_by_length",
            bf16=fastest_dtype() == torch.bfloat16,
            use_cpu=not torch.cuda.is_available(),
            eval_strategy="no" if args.steps else "steps",
            eval_steps=0.5 / args.epochs,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = Trainer(
            model, arguments, collator, encoded["train"], encoded["validation"], tokenizer, compute_metrics=weighted_f1
        )
        if args.steps:
            step = trainer.train().metrics["train_runtime"] / args.steps
            print(f"{step:.2f} s a step, and {trainer.evaluate()['eval_runtime']:.1f} s a validation.")
        else:
            trainer.add_callback(
                Race(lambda: trainer.predict(encoded["test"]).metrics["test_weighted_f1"], args.target)
            )
            trainer.train()


if __name__ == "__main__":
    main()
