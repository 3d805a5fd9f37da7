"""MVFA against the reference recipe, RoBERTa-base and the machine's limit, side by side in one run.

    python examples/benchmarks/speed.py --data path/to/meld              # rates, on a part of the rows
    python examples/benchmarks/speed.py --data path/to/meld --command    # and the whole command, from empty caches
    python examples/benchmarks/speed.py --data path/to/meld --shape Qwen/Qwen3-8B    # random weights, for a GPU

The contenders take turns over several rounds, and each keeps its best round.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch
from reference import TEMPLATE, Reference
from timing import command, describe_machine, print_table, seconds, set_up, use_empty_caches
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import mvfa
from mvfa.backbone.loading import load_backbone, load_config, load_tokenizer
from mvfa.data.rows import to_utterances
from mvfa.hardware import default_device, fastest_dtype
from mvfa.sequences import batches, evenly_spaced

REFERENCE_EPOCHS = 5
# The slow contenders take this many rows on a CPU, and the rivals' batch sizes are chosen from these.
SLOW_ROWS = 32
REFERENCE_BATCH_SIZES = (4, 8, 16, 32)
ENCODER_BATCH_SIZES = (16, 32, 64, 128)
GPU_FACTOR = 8
SEEDS = 5


def whole_dialogues(rows, count):
    """Return the first `count` rows, and the rest of the last one's dialogue."""
    while count < len(rows) and rows[count].dialogue and rows[count].dialogue == rows[count - 1].dialogue:
        count += 1
    return rows[:count]


def make_backbone(args):
    if not args.shape:
        return load_backbone(args.backbone, {})
    with default_device():
        return AutoModelForCausalLM.from_config(load_config(args.shape), dtype=fastest_dtype())


def matrix_rate(llm):
    """Return the FLOP/s of a large matrix product, through the faster of torch's two libraries on a CPU."""
    size = 8192 if llm.device.type == "cuda" else 2048
    matrix = torch.randn(size, size, dtype=llm.dtype, device=llm.device)
    products = [partial(torch.mm, matrix, matrix)]
    if llm.device.type == "cpu" and torch.backends.mkldnn.is_available():
        products.append(partial(torch.nn.functional.linear, matrix.to_mkldnn(), matrix.to_mkldnn()))
    return 2 * size**3 / min(seconds(product) for product in products for _ in range(4))


def necessary_flops(model, processor, rows):
    """Return the FLOPs that a row needs in the backbone's linear layers: in a training step, and in a prediction."""
    engine, prompts = model.engine, processor(rows)["prompts"]
    layer = 2 * sum(each.numel() for each in engine.layers[0].parameters())
    tail_tokens = model.config.num_virtual_tokens + sum(len(prompt.suffix) for prompt in prompts) / len(rows)
    tail = tail_tokens * layer * (len(engine.layers) - engine.entry_layer)
    head = 2 * engine.backbone.get_output_embeddings().weight.numel()
    read_tokens = sum(block.size for block in {prompt.block for prompt in prompts}) / len(rows)
    read_layers = len(engine.layers) if engine.tail_sees_text else max(engine.prefixes.reader.state_layers)
    return 2 * (tail + head), tail + read_tokens * layer * read_layers


class Encoder:
    """RoBERTa's way to predict: `speaker: text` without context, in batches sorted by length, with nothing else."""

    def __init__(self, name, labels):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(
            name, num_labels=labels, dtype=fastest_dtype(), use_kernels=False
        ).to(default_device())

    @torch.no_grad()
    def predict(self, rows, batch_size):
        encoded = self.tokenizer([f"{row.speaker}: {row.text}" for row in rows], truncation=True)["input_ids"]
        for part in batches(sorted(encoded, key=len), batch_size):
            inputs = self.tokenizer.pad({"input_ids": part}, return_tensors="pt").to(self.model.device)
            self.model(**inputs).logits.float().softmax(-1).cpu()


class Race:
    """Each contender's best rate in rows per second, the setting that gave it, and its peak GPU memory."""

    def __init__(self):
        self.rates, self.settings, self.peaks = {}, {}, {}

    def run(self, name, rows, function, *setting):
        """Time `function(rows, *setting)`. Training returns its loop's own rate, which leaves out setting it up."""
        returned = []
        elapsed = seconds(lambda: returned.append(function(rows, *setting)))
        rate = returned[0] or len(rows) / elapsed
        if rate > self.rates.get(name, 0):
            self.rates[name], self.settings[name] = rate, setting
        if torch.cuda.is_available():
            self.peaks[name] = max(self.peaks.get(name, 0), torch.cuda.max_memory_allocated())
            torch.cuda.reset_peak_memory_stats()


def measure_rates(args, data, folder):
    """Print the table of rates, and return them."""
    rows, unseen = whole_dialogues(data["train"], args.rows), whole_dialogues(data["test"], args.rows // 3)
    llm, tokenizer = make_backbone(args), load_tokenizer(args.backbone)
    factor = GPU_FACTOR if llm.device.type == "cuda" else 1
    few, few_unseen = (evenly_spaced(each, SLOW_ROWS * factor) for each in (rows, unseen))

    def build(**settings):
        config = mvfa.MVFAConfig.from_data(data["train"], args.backbone, **settings)
        return mvfa.MVFAModel(config, llm), mvfa.MVFAProcessor(config, tokenizer)

    default, paper = build(), build(template=TEMPLATE)
    reference, encoder = Reference(*paper), Encoder(args.encoder, len(default[0].config.labels))
    batch_size = default[0].config.training_defaults(len(data["train"]))["per_device_train_batch_size"]

    def fit(contender, rows, batch_size):
        settings = {"per_device_train_batch_size": batch_size, "save_strategy": "no", "disable_tqdm": True}
        arguments = mvfa.MVFATrainingArguments(folder, num_train_epochs=1, **settings)
        trainer = mvfa.MVFATrainer(contender[0], arguments, rows, processing_class=contender[1])
        return trainer.train().metrics["train_samples_per_second"]

    def predict(contender, rows):
        contender[0].engine.prefixes.clear()
        mvfa.predict(*contender, rows)

    race = Race()
    race.run("read", rows, lambda rows: default[0].prepare(default[1].encode(rows, training=True)))
    # The rivals first find their best attention and batch size, which also warms them up.
    for task, function in (("train", partial(reference.fit, folder=folder)), ("predict", reference.predict)):
        warm_up = Race()
        for attention in ("sdpa", "sdpa", "eager"):
            warm_up.run(task, few[:4], function, attention, 4)
        for size in REFERENCE_BATCH_SIZES:
            race.run(f"reference {task}", few, function, warm_up.settings[task][0], size * factor)
    for size in ENCODER_BATCH_SIZES:
        race.run("encoder", unseen, encoder.predict, size * factor)
    for _ in range(args.rounds):
        race.run("reference train", few, partial(reference.fit, folder=folder), *race.settings["reference train"])
        race.run("default train", rows, partial(fit, default), batch_size)
        race.run("encoder", unseen, encoder.predict, *race.settings["encoder"])
        race.run("default predict", unseen, partial(predict, default))
    race.run("paper train", few, partial(fit, paper), 8)
    race.run("paper predict", few_unseen, partial(predict, paper))

    flop_rate, rates = matrix_rate(llm), race.rates
    flops = {}
    for name, contender in (("default", default), ("paper", paper)):
        flops[f"{name} train"], _ = necessary_flops(*contender, rows)
        _, flops[f"{name} predict"] = necessary_flops(*contender, unseen)
    comparisons = [
        ("A training epoch, against the reference", "default train", "reference train"),
        ("Predicting with context, against the encoder without", "default predict", "encoder"),
        ("Predicting with context, against the reference", "default predict", "reference predict"),
        ("The paper layout, training, against the reference", "paper train", "reference train"),
        ("The paper layout, predicting, against the reference", "paper predict", "reference predict"),
    ]
    lines = []
    for title, ours, theirs in comparisons:
        ratio, share = rates[ours] / rates[theirs], rates[ours] * flops[ours] / flop_rate
        lines.append([title, f"{rates[ours]:.1f}", f"{rates[theirs]:.1f}", f"{ratio:.2f}×", f"{share:.0%}"])
    print_table(["", "rows/s", "rival", "ratio", "share of the limit"], lines)
    print(f"{describe_machine(llm)}. Matrix products: {flop_rate / 1e9:.0f} GFLOP/s.")
    print(f"Reading: {rates['read']:.0f} rows/s. Training: {len(rows)} rows at batch {batch_size}.")
    for name in ("reference train", "reference predict", "encoder"):
        print(f"Best setting, {name}: {', '.join(map(str, race.settings[name]))}")
    for name, peak in race.peaks.items():
        print(f"Peak GPU memory, {name}: {peak / 1e9:.1f} GB")
    return rates


def measure_command(args, data, rates, folder):
    """Time `mvfa train` from empty caches, and what further seeds add to it."""
    flags = ["--data", args.data, "--backbone", args.backbone, "--disable_tqdm"]
    use_empty_caches(folder / "first")
    one, memory = command("train", "--output_dir", folder / "run", *flags)
    train, validation, test = (len(data[name]) for name in ("train", "validation", "test"))
    theirs = REFERENCE_EPOCHS * train / rates["reference train"]
    theirs += (REFERENCE_EPOCHS * validation + test) / rates["reference predict"]
    print(f"\nThe whole command: {one:.0f} s and {memory:.2f} GB at its peak.")
    print(f"The reference's {REFERENCE_EPOCHS} epochs, extrapolated: {theirs:.0f} s, which is {theirs / one:.1f}×.")
    if args.seeds:
        use_empty_caches(folder / "second")
        several, _ = command("study", "--output_dir", folder / "study", "--seeds", *range(SEEDS), *flags)
        print(f"{SEEDS} seeds, from empty caches: {several:.0f} s, which is {several / one:.2f} times as long as one.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="Dialogues with classes, such as MELD.")
    parser.add_argument("--backbone", default=mvfa.MVFAConfig.default_backbone)
    parser.add_argument("--encoder", default="FacebookAI/roberta-base", help="The rival in prediction.")
    parser.add_argument("--shape", help="Use random weights in the shape of this config, with --backbone's tokenizer.")
    parser.add_argument("--rows", type=int, default=1536, help="Training rows. A third as many are predicted.")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--command", action="store_true", help="Also time the whole of `mvfa train`.")
    parser.add_argument("--seeds", action="store_true", help=f"Also time that, and `mvfa study` with {SEEDS} seeds.")
    args = parser.parse_args()
    set_up()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        use_empty_caches(folder / "rates")
        data = {name: to_utterances(split) for name, split in mvfa.load_dataset(args.data).items()}
        rates = measure_rates(args, data, folder)
        if args.command or args.seeds:
            measure_command(args, data, rates, folder)


if __name__ == "__main__":
    main()
