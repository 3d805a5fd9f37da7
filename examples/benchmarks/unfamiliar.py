"""How often rows are flagged as unlike the training data: a data set's own held-out rows, and altered copies of them.

    python examples/benchmarks/unfamiliar.py path/to/meld path/to/mosi.csv

The flag depends only on the training rows' statistics, so no model is trained.
"""

import argparse
from dataclasses import replace

import numpy as np
from timing import print_table

import mvfa
from mvfa.data.rows import to_utterances
from mvfa.media.features import extract_for_training
from mvfa.models.familiarity import common_scripts, is_in_another_script
from mvfa.prediction.loop import predict_examples

OTHER_SCRIPTS = [
    "今天真是太好了。",
    "Это ужасно!",
    "OK，我不想去",
    "هذا رائع",
    "それはひどい",
    "정말 좋아요",
    "बहुत अच्छा",
]


def alterations(random):
    """By name, functions that alter one row's frames."""

    def one_column(frames, factor):
        changed = frames.copy()
        changed[:, random.integers(frames.shape[1])] *= factor
        return changed

    return {
        "×1000": lambda frames: frames * 1000,
        "×100": lambda frames: frames * 100,
        "×10": lambda frames: frames * 10,
        "÷10": lambda frames: frames / 10,
        "÷100": lambda frames: frames / 100,
        "÷1000": lambda frames: frames / 1000,
        "one column ×1000": lambda frames: one_column(frames, 1000),
        "one column ÷1000": lambda frames: one_column(frames, 1e-3),
    }


def measure(path, split):
    """Yield a line of the table for each stream of a data set, and one for its text."""
    data = {name: to_utterances(rows) for name, rows in mvfa.load_dataset(path).items()}
    rows, _ = extract_for_training([row for part in data.values() for row in part], {}, ["audio"])
    data = {name: [row for row in rows if row.split == name] for name in data}
    if split == "validation":
        # The limits must not be set on the rows that they are tried on.
        cut = len(data["train"]) * 5 // 6
        data = {"train": data["train"][:cut], "validation": data["train"][cut:], "test": data["validation"]}

    streams = sorted({name for row in rows for name in row.streams})
    config = mvfa.ALMTConfig.from_data(data["train"], modalities=streams, hidden_size=8, num_attention_heads=1)
    model, processor = mvfa.ALMTModel(config), mvfa.ALMTProcessor(config)
    training, validation, test = (
        processor.encode(data[name], labels=False) for name in ("train", "validation", "test")
    )
    model.fit_familiarity(training, validation)

    def flagged(examples, name):
        return f"{predict_examples(model, processor, examples).unfamiliar_streams[name].mean():.1%}"

    for name in streams:
        own = [example for example in test if name in example.streams]
        line = [path, name, flagged(own, name)]
        for alter in alterations(np.random.default_rng(0)).values():
            line.append(flagged([replace(each, streams={name: alter(each.streams[name])}) for each in own[:400]], name))
        yield line
    scripts = common_scripts([row.text for row in data["train"]])
    own = np.mean([is_in_another_script(row.text, scripts) for row in data["test"]])
    others = np.mean([is_in_another_script(text, scripts) for text in OTHER_SCRIPTS])
    in_all = predict_examples(model, processor, test).unfamiliar.mean()
    print(f"{path}: {in_all:.1%} of its own rows by any stream, {own:.1%} of its texts, {others:.0%} of other scripts")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    args = parser.parse_args()
    lines = [line for path in args.data for line in measure(path, args.split)]
    print_table(["data", "stream", "own rows", *alterations(None)], lines)


if __name__ == "__main__":
    main()
