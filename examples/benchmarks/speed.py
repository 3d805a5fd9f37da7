"""MVFA against the reference recipe and the machine's limit, side by side in one run.

    python examples/benchmarks/speed.py --data path/to/meld
    python examples/benchmarks/speed.py --data path/to/meld --shape Qwen/Qwen3-8B    # random weights, for a GPU

Each contender takes the same whole dialogues. They take turns over several rounds, and each keeps its best round.
"""

import argparse
import tempfile

import torch
from reference import BATCH_SIZE, TEMPLATE, TEXT_TOKENS, Reference
from timing import print_table, seconds, set_up
from transformers import AutoModelForCausalLM

import mvfa
from mvfa.backbone.loading import load_backbone, load_config, load_tokenizer
from mvfa.data.rows import to_utterances
from mvfa.hardware import fastest_dtype
from mvfa.prediction.predictions import predict_examples

EPOCHS = 5


def whole_dialogues(rows, count):
    """The first `count` rows, and the rest of the last one's dialogue."""
    while count < len(rows) and rows[count].dialogue and rows[count].dialogue == rows[count - 1].dialogue:
        count += 1
    return rows[:count]


def make_backbone(args):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if not args.shape:
        return load_backbone(args.backbone, {}, device_map=device)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(load_config(args.shape), dtype=fastest_dtype())


def matrix_rate(llm):
    """FLOP/s of a large matrix product."""
    size = 8192 if llm.device.type == "cuda" else 2048
    matrix = torch.randn(size, size, dtype=llm.dtype, device=llm.device)
    return 2 * size**3 / min(seconds(torch.mm, matrix, matrix) for _ in range(8))


def necessary_flops(model, processor, rows):
    """Per row, for a training step and for a prediction: the backbone's linear layers, and its head at the answer."""
    llm, prompts = model.backbone, processor(rows)["prompts"]
    layer = 2 * sum(each.numel() for block in model.engine.prefixes.layers for each in block.parameters())
    tail = model.config.num_virtual_tokens + sum(len(prompt.suffix) for prompt in prompts) / len(rows)
    read = sum(len(block.body) for block in {prompt.block for prompt in prompts}) / len(rows)
    forward = tail * layer + 2 * llm.get_output_embeddings().weight.numel()
    return 2 * forward, forward + read * layer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="Dialogues with classes, such as MELD.")
    parser.add_argument("--backbone", default=mvfa.MVFAConfig.default_backbone)
    parser.add_argument("--shape", help="Use random weights in the shape of this config, with --backbone's tokenizer.")
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=4, help="The slow contenders take a quarter of the rows in each.")
    args = parser.parse_args()
    set_up()

    data = {name: to_utterances(split) for name, split in mvfa.load_dataset(args.data).items()}
    rows, unseen = (whole_dialogues(data[name], args.rows) for name in ("train", "test"))
    llm, tokenizer, folder = make_backbone(args), load_tokenizer(args.backbone), tempfile.mkdtemp()

    def build(**settings):
        config = mvfa.MVFAConfig.from_data(data["train"], args.backbone, **settings)
        return mvfa.MVFAModel(config, llm), mvfa.MVFAProcessor(config, tokenizer)

    fast, paper = build(), build(template=TEMPLATE)
    reference = Reference(*paper)
    batch_size = fast[0].config.training_defaults(len(data["train"]))["per_device_train_batch_size"]

    def fit(model, processor, rows, batch_size, epochs=1):
        settings = {"per_device_train_batch_size": batch_size, "save_strategy": "no", "disable_tqdm": True}
        arguments = mvfa.MVFATrainingArguments(folder, num_train_epochs=epochs, **settings)
        mvfa.MVFATrainer(model, arguments, rows, processing_class=processor).train()

    def fastest_attention(function):
        """The reference gets whichever stock attention is faster at its task, and is warm afterwards."""
        times = {}
        for name in ("sdpa", "eager"):
            reference.llm.set_attn_implementation(name)
            times[name] = min(seconds(function, rows[:BATCH_SIZE]) for _ in range(2))
        return min(times, key=times.get)

    rates, peaks = {}, {}  # rows per second, and bytes of GPU memory

    def measure(name, count, function, *arguments):
        rates[name] = max(rates.get(name, 0), count / seconds(function, *arguments))
        if torch.cuda.is_available():
            peaks[name] = torch.cuda.max_memory_allocated()
            torch.cuda.reset_peak_memory_stats()

    for_training = fastest_attention(lambda rows: reference.fit(rows, folder))
    for_predicting = fastest_attention(reference.predict)
    for number in range(args.rounds):
        part, unseen_part = rows[number % 4 :: 4], unseen[number % 4 :: 4]
        reference.llm.set_attn_implementation(for_training)
        measure("reference train", len(part), reference.fit, part, folder)
        reference.llm.set_attn_implementation(for_predicting)
        measure("reference predict", len(unseen_part), reference.predict, unseen_part)
        measure("paper train", len(part), fit, *paper, part, BATCH_SIZE)
        measure("paper predict", len(unseen_part), mvfa.predict, *paper, unseen_part)
        measure("fast predict", len(unseen), mvfa.predict, *fast, unseen)
        measure("fast read", len(rows), lambda: fast[0].prepare(fast[1].encode(rows, training=True)))
        measure("fast train", 2 * len(rows), fit, *fast, rows, batch_size, 2)
        measure("fast evaluate", len(rows), predict_examples, *fast, fast[1].encode(rows, training=True))
        fast[0].engine.prefixes.clear()
    report(
        rates, matrix_rate(llm), {"fast": necessary_flops(*fast, rows), "paper": necessary_flops(*paper, rows)}, data
    )
    print(
        f"{len(rows)} rows; {llm.dtype} on {llm.device}, {torch.get_num_threads()} threads; fast at batch {batch_size}."
    )
    for name, peak in peaks.items():
        print(f"Peak GPU memory, {name}: {peak / 1e9:.1f} GB")
    prompt = paper[1](rows[0])["prompts"][0]
    positions = len(prompt.prefix) + len(prompt.suffix) - len(prompt.text) + TEXT_TOKENS + 4
    print(f"The reference has {positions} positions, and trains with {for_training} attention.")


def report(rates, flop_rate, flops, data):
    lines = []
    for layout in ("fast", "paper"):
        for task, needed in zip(("train", "predict"), flops[layout], strict=True):
            ours, theirs = rates[f"{layout} {task}"], rates[f"reference {task}"]
            lines.append(
                [
                    layout,
                    task,
                    f"{ours:.1f}",
                    f"{theirs:.1f}",
                    f"{ours / theirs:.1f}×",
                    f"{ours * needed / flop_rate:.0%}",
                ]
            )
    print_table(["layout", "task", "rows/s", "reference", "ratio", "share of the limit"], lines)

    train, validation, test = (len(data[name]) for name in ("train", "validation", "test"))
    theirs = EPOCHS * train / rates["reference train"] + (EPOCHS * validation + test) / rates["reference predict"]
    ours = (train + validation) / rates["fast read"] + test / rates["fast predict"]
    ours += EPOCHS * (train / rates["fast train"] + validation / rates["fast evaluate"])
    print(f"A whole run of {EPOCHS} epochs, extrapolated: {ours:.0f} s against {theirs:.0f} s, {theirs / ours:.1f}×.")
    print(f"Reading: {rates['fast read']:.0f} rows/s. Matrix products: {flop_rate / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
