"""What a few labels buy: the starter fine-tuned on them, beside the starter itself, training from scratch and SetFit.

    python examples/benchmarks/few_labels.py --data meld --modalities text
    python examples/benchmarks/few_labels.py --data ravdess/clips.csv --modalities text audio --split test

Each draw is a random sample of the training rows, the same for every method. The score is weighted F1 on the rows of
--split, which choose nothing. The method `setfit` reads the text alone, and needs `pip install setfit`.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score
from timing import print_table, set_up
from transformers import set_seed

import mvfa
from mvfa.data.loading import open_data
from mvfa.hardware import fastest_dtype
from mvfa.tasks.label_names import match_labels

SETFIT_STEPS = 100


def starter(rows):
    model = mvfa.MVFAModel.from_pretrained("starter")
    own_names = match_labels(model.config.labels, known=sorted({row.label for row in rows}))
    predictions = mvfa.predict(model, mvfa.MVFAProcessor(model.config), rows)
    return [own_names.get(label, label) for label in predictions.values]


def fine_tuned(training, rows, folder):
    """This is `mvfa train --model starter`. The rows to score go in as test rows without their labels."""
    data = [*training, *(replace(row, split="test", label=None) for row in rows)]
    mvfa.train(model="starter", data=data, output_dir=folder, report=False, disable_tqdm=True)
    return pd.read_csv(Path(folder, "test_predictions.csv"))["prediction"]


def scratch(training, rows, folder):
    """This is the model that `mvfa train` keeps, without the folds that it also trains to report on it."""
    config = mvfa.MVFAConfig.from_data(training)
    arguments = mvfa.MVFATrainingArguments(folder, save_strategy="no", logging_strategy="no", disable_tqdm=True)
    model, processor = mvfa.MVFAModel(config), mvfa.MVFAProcessor(config)
    mvfa.MVFATrainer(model, arguments, training, processing_class=processor).train()
    return mvfa.predict(model, processor, rows).values


def setfit(training, rows, folder):
    """Its defaults, but for the steps: a whole epoch of pairs would be thousands of them on 350 rows."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    data = Dataset.from_dict({"text": [row.text for row in training], "label": [row.label for row in training]})
    arguments = TrainingArguments(folder, max_steps=SETFIT_STEPS, save_strategy="no", show_progress_bar=False)
    # It trains in the same precision as mvfa does. Autocast's cache would keep the first step's weights for all steps.
    with torch.autocast("cpu", enabled=fastest_dtype("cpu") == torch.bfloat16, cache_enabled=False):
        Trainer(model, arguments, data).train()
    return model.predict([row.text for row in rows])


METHODS = {method.__name__: method for method in (fine_tuned, scratch, setfit)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="Data with training rows and those of --split.")
    parser.add_argument("--modalities", nargs="+")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--sizes", nargs="+", type=int, default=[70, 350])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="One for each draw.")
    parser.add_argument(
        "--methods", nargs="+", choices=["starter", *METHODS], default=["starter", "fine_tuned", "scratch"]
    )
    args = parser.parse_args()
    set_up()

    everything = open_data(args.data, modalities=args.modalities).rows
    pool, rows = ([row for row in everything if row.split == split] for split in ("train", args.split))

    scores = defaultdict(list)

    def measure(name, size, predict):
        start = time.process_time()
        score = 100 * f1_score([row.label for row in rows], list(map(str, predict())), average="weighted")
        scores[name, size].append(score)
        print(f"{name} with {size} labels: {score:.1f}, in {time.process_time() - start:.0f} CPU seconds", flush=True)

    if "starter" in args.methods:
        measure("starter", 0, partial(starter, rows))
    for seed, name, size in product(args.seeds, [name for name in args.methods if name in METHODS], args.sizes):
        set_seed(seed)
        training = [pool[row] for row in sorted(np.random.default_rng(seed).permutation(len(pool))[:size])]
        with TemporaryDirectory() as folder:
            measure(name, size, partial(METHODS[name], training, rows, folder))
    table = [[*key, f"{np.mean(each):.1f}", " ".join(f"{one:.1f}" for one in each)] for key, each in scores.items()]
    print_table(["Method", "Labels", "Weighted F1", "Each draw"], table)


if __name__ == "__main__":
    main()
