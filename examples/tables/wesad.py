"""Cut the wrist signals of the owners' `S<n>/S<n>.pkl` into windows of one minute, each within one condition.

python examples/tables/wesad.py WESAD --output wesad
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from mvfa.data.pickles import load_pickle

CONDITIONS = {1: "baseline", 2: "stress", 3: "amusement"}
# Samples a second. Windows start on a sample of the slowest signals.
RATES = {"eda": 4, "temp": 4, "acc": 32, "bvp": 64}
LABEL_RATE, SLOWEST = 700, 4
WINDOW = 60 * SLOWEST


def windows(labels):
    """Yield each window's first sample at the slowest rate, and its condition."""
    step = LABEL_RATE // SLOWEST
    labels = labels[step // 2 :: step]
    changes = np.flatnonzero(np.diff(labels)) + 1
    for start, end in zip([0, *changes], [*changes, len(labels)], strict=True):
        if labels[start] in CONDITIONS:
            for first in range(start, end - WINDOW + 1, WINDOW):
                yield first, CONDITIONS[labels[start]]


def subject_rows(file, output):
    content = load_pickle(file)
    for first, condition in windows(content["label"]):
        row = {"id": f"{file.stem}_{first // SLOWEST:05}", "group": file.stem, "label": condition}
        for name, rate in RATES.items():
            step = rate // SLOWEST
            frames = content["signal"]["wrist"][name.upper()][first * step : (first + WINDOW) * step]
            if name == "acc":
                frames = frames.reshape(WINDOW, step, -1).mean(axis=1)
            row[name] = f"signals/{row['id']}_{name}.npy"
            np.save(output / row[name], frames.astype(np.float32))
        yield row


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(arguments)
    files = sorted(args.folder.glob("S*/S*.pkl"), key=lambda file: int(file.stem[1:]))
    if not files:
        parser.error(f"{args.folder} holds no files such as S2/S2.pkl")
    (args.output / "signals").mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(row for file in files for row in subject_rows(file, args.output))
    table.to_csv(args.output / "windows.csv", index=False)


if __name__ == "__main__":
    main()
