"""What a user would pick instead: RoBERTa fine-tuned whole, or LoRA on the same LLM, each with the stock Trainer.

    python examples/benchmarks/alternatives.py --data path/to/meld --method roberta --epochs 3

Both read `speaker: text`, in batches grouped by length, and end on their best epoch by validation.
"""

import argparse
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from timing import seconds, set_up
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

import mvfa
from mvfa.data.rows import to_utterances
from mvfa.evaluation.metrics import class_metrics
from mvfa.hardware import fastest_dtype
from mvfa.tasks import infer_task

METHODS = {"roberta": ("FacebookAI/roberta-base", 3e-5), "lora": (mvfa.MVFAConfig.default_backbone, 5e-4)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--method", choices=METHODS, required=True)
    parser.add_argument("--backbone", help="In place of the method's own.")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    set_up()
    torch.manual_seed(0)

    data = {name: to_utterances(split) for name, split in mvfa.load_dataset(args.data).items()}
    task, name, learning_rate = infer_task(data["train"]), *METHODS[args.method]
    tokenizer = AutoTokenizer.from_pretrained(args.backbone or name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForSequenceClassification.from_pretrained(
        args.backbone or name,
        num_labels=len(task.labels),
        pad_token_id=tokenizer.pad_token_id,
        dtype=fastest_dtype() if args.method == "lora" else torch.float32,
    )
    if args.method == "lora":
        model.score.float()
        model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))
    encoded = {
        split: [{**tokenizer(f"{row.speaker}: {row.text}", truncation=True), "label": task.target(row)} for row in rows]
        for split, rows in data.items()
    }

    def score(output):
        predictions, references = ([task.labels[i] for i in each] for each in (output[0].argmax(-1), output[1]))
        return class_metrics(predictions=predictions, references=references, labels=task.labels)

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            learning_rate=learning_rate,
            num_train_epochs=args.epochs,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=64,
            warmup_steps=0.1,
            train_sampling_strategy="group_by_length",
            bf16=fastest_dtype() == torch.bfloat16,
            use_cpu=not torch.cuda.is_available(),
            eval_strategy="epoch",
            save_strategy="best",
            save_only_model=True,
            load_best_model_at_end=True,
            metric_for_best_model="weighted_f1",
            disable_tqdm=True,
        )
        trainer = Trainer(
            model, arguments, None, encoded["train"], encoded["validation"], tokenizer, compute_metrics=score
        )
        training, test = seconds(trainer.train), trainer.predict(encoded["test"]).metrics
    print(
        f"{args.method}: {args.epochs} epochs in {training:.0f} s, {args.epochs * len(data['train']) / training:.0f} "
        f"rows/s; predicting {test['test_samples_per_second']:.0f} rows/s; weighted F1 "
        f"{trainer.state.best_metric:.1%} on validation and {test['test_weighted_f1']:.1%} on test."
    )


if __name__ == "__main__":
    main()
