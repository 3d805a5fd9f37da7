"""Each way of calling a model, on small and large inputs: what an interface adds, and how time and memory grow.

    python examples/benchmarks/interfaces.py --models runs/meld runs/mosi runs/almt
    python examples/benchmarks/interfaces.py --scaling

The inputs are generated, so they are none that the defaults were tuned on.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from timing import command, print_table, seconds, set_up, use_empty_caches

import mvfa
from mvfa.data.rows import to_utterances

SENTENCE = "well I never thought that you would come back here after all we said and did so what now my friend"
WORDS = SENTENCE.split()
LONG_STREAMS = {
    "CH-SIMS v2": {"audio": (925, 25), "video": (232, 177)},
    "CHERMA": {"audio": (543, 1024), "video": (16, 2048)},
}


def make_rows(count, streams, turns=10, seed=0):
    """Rows of 3 to 17 words in dialogues of `turns`, with random streams of these shapes."""
    random = np.random.default_rng(seed)
    return [
        {
            "dialogue": str(index // turns),
            "speaker": ["Ann", "Bo", "Cy"][index % 3],
            "text": " ".join(random.choice(WORDS, random.integers(3, 18))),
            "label": "abc"[index % 3],
            **{name: random.standard_normal(shape, dtype=np.float32) for name, shape in streams.items()},
        }
        for index in range(count)
    ]


def write_table(rows, path, names):
    """Each stream goes in as one frame of named columns, or as .npy files if the model has no names for it."""
    frame = pd.DataFrame(rows)
    for stream, columns in names.items():
        values = frame.pop(stream)
        if columns:
            frame = frame.join(pd.DataFrame(np.concatenate(values), columns=[f"{stream}.{name}" for name in columns]))
        else:
            frame[stream] = [f"{stream}{index}.npy" for index in frame.index]
            for name, frames in zip(frame[stream], values, strict=True):
                np.save(path.with_name(name), frames)
    frame.to_csv(path, index=False)
    return path


def interfaces(models, count, folder):
    lines = []
    for name in models:
        pipe = transformers.pipeline("multimodal-affect", model=name)
        streams = pipe.model.config.streams
        shapes = {stream: (1 if spec["names"] else 12, spec["width"]) for stream, spec in streams.items()}
        # Each interface gets other rows, since a model remembers its last batch.
        rows, other_rows = make_rows(count, shapes), make_rows(count, shapes, seed=1)
        table = write_table(rows, folder / "rows.csv", {stream: spec["names"] for stream, spec in streams.items()})
        one = np.median([seconds(pipe, row) for row in rows[:15]])
        api, piped = seconds(mvfa.predict, pipe.model, pipe.processor, rows), seconds(pipe, other_rows)
        output = folder / f"predictions-{len(lines)}.csv"
        whole, _ = command("predict", "--model", name, "--data", table, "--output", output)
        lines.append(
            [Path(name).name, f"{one * 1000:.0f} ms", f"{count / api:.0f}", f"{count / piped:.0f}", f"{whole:.1f} s"]
        )
    print_table(
        ["model", "one row, pipeline", "rows/s, predict()", "rows/s, pipeline", f"mvfa predict, {count} rows"], lines
    )
    print(f"mvfa --help: {command('--help')[0]:.2f} s. mvfa inspect: {command('inspect', table)[0]:.1f} s.\n")


def shapes(backbone, folder):
    """Long streams and one very long dialogue, against short ones."""
    cases = {"short streams": (make_rows(256, {"audio": (12, 64), "video": (1, 35)}), {})}
    for name, streams in LONG_STREAMS.items():
        cases[f"{name}'s streams, averaged to 256 frames"] = make_rows(128, streams), {}
        cases[f"{name}'s streams, every frame"] = make_rows(128, streams), {"max_frames": 1024}
    cases["a dialogue of 2,000 turns"] = make_rows(2000, {"audio": (12, 64), "video": (1, 35)}, turns=2000), {}
    lines, llm = [], None
    for name, (rows, settings) in cases.items():
        rows = to_utterances(rows)
        config = mvfa.MVFAConfig.from_data(rows, backbone, **settings)
        llm = llm or mvfa.MVFAModel.load_backbone(config, {})
        model, processor = mvfa.MVFAModel(config, llm), mvfa.MVFAProcessor(config)
        predicting = len(rows) / seconds(mvfa.predict, model, processor, rows)
        args = mvfa.MVFATrainingArguments(
            folder, num_train_epochs=2, per_device_train_batch_size=64, save_strategy="no", disable_tqdm=True
        )
        trainer = mvfa.MVFATrainer(model, args, rows[:256], processing_class=processor)
        seconds(trainer.train)
        lines.append([name, f"{trainer.state.log_history[-1]['train_samples_per_second']:.0f}", f"{predicting:.0f}"])
    print_table(["input", "training rows/s", "predicting rows/s"], lines)


def growth(backbone, sizes, folder):
    """Whole commands on ten times the rows. The backbone is cut to two narrow layers, so the rest shows."""
    small = transformers.AutoConfig.for_model(
        "llama", hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone).train_new_from_iterator([SENTENCE], 400)
    small.vocab_size = len(tokenizer)
    transformers.AutoModelForCausalLM.from_config(small).save_pretrained(folder / "llm")
    tokenizer.save_pretrained(folder / "llm")
    lines = []
    for size in sizes:
        table = write_table(make_rows(size, {"audio": (1, 8)}), folder / f"{size}.csv", {"audio": list("abcdefgh")})
        flags = ["--backbone", folder / "llm", "--num_train_epochs", 1, "--hidden_size", 32]
        training = command("train", "--data", table, "--output_dir", folder / str(size), "--disable_tqdm", *flags)
        output = folder / f"predictions-{size}.csv"
        predicting = command("predict", "--model", folder / str(size), "--data", table, "--output", output)
        lines.append([f"{size:,}", *(f"{wall:.0f} s, {memory:.2f} GB" for wall, memory in (training, predicting))])
    print_table(["rows", "mvfa train, one epoch", "mvfa predict"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="*", default=[], help="Trained models to time through each interface.")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--scaling", action="store_true", help="Time long streams, a long dialogue and many rows.")
    parser.add_argument("--backbone", default=mvfa.MVFAConfig.default_backbone)
    args = parser.parse_args()
    set_up()
    with tempfile.TemporaryDirectory() as folder:
        use_empty_caches(Path(folder))
        if args.models:
            interfaces(args.models, args.rows, Path(folder))
        if args.scaling:
            growth(args.backbone, (10_000, 100_000), Path(folder))
            shapes(args.backbone, Path(folder))


if __name__ == "__main__":
    main()
