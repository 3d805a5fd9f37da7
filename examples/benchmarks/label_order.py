"""Which rows to label: those that the starter trusts least, random ones, or half of each.

    python examples/benchmarks/label_order.py --data meld --modalities text --pool 2000
    python examples/benchmarks/label_order.py --data ravdess/clips.csv --modalities text audio --pool 600

A pool is a random part of the training rows, in whole dialogues. As in the app's table of labels, all its rows go to
`mvfa train --model starter`, and only the chosen ones have a label. The validation and test rows choose nothing there.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from timing import print_table, set_up

import mvfa
from mvfa.data.loading import open_data
from mvfa.evaluation.reliability import expected_calibration_error
from mvfa.tasks.label_names import match_labels

LEAST_TRUSTED_SHARES = {"random": 0, "half of each": 0.5, "least trusted": 1}


def starters_answers(rows):
    """Return the starter's prediction table, with the data's own names for the classes, and the true labels."""
    predictor = mvfa.Predictor()
    examples = predictor.processor.encode(rows, labels=False)
    predictor.model.prepare(examples)
    table = predictor.predict(examples).table(input_columns=False).assign(label=[row.label for row in rows])
    own_names = match_labels(predictor.model.config.labels, known=sorted(set(table["label"])))
    return table.replace({"prediction": own_names}).assign(split=[row.split for row in rows])


def draw_pool(rows, size, generator):
    """Return the positions of `size` training rows."""
    units = pd.Series({at: row.dialogue or row.id for at, row in enumerate(rows) if row.split == "train"})
    places = {unit: place for place, unit in enumerate(generator.permutation(units.unique()))}
    return sorted(units.map(places).sort_values(kind="stable").index[:size])


def fine_tuned(training, held_out):
    """Return the run's results, and its prediction table for the held-out rows."""
    with TemporaryDirectory() as folder:
        # MELD reuses its dialogue ids in each split.
        hidden = [
            replace(
                row,
                split="test",
                label=None,
                id=f"{row.split} {row.id}",
                dialogue=row.dialogue and f"{row.split} {row.dialogue}",
            )
            for row in held_out
        ]
        results = mvfa.train(
            model="starter", data=training + hidden, output_dir=folder, report=False, disable_tqdm=True
        )
        table = pd.read_csv(Path(folder, "test_predictions.csv"))
    return results, table.assign(label=[row.label for row in held_out], split=[row.split for row in held_out])


def scores(table):
    validation, test = (table[table["split"] == split] for split in ("validation", "test"))
    return {
        "Validation F1": f1_score(validation["label"], validation["prediction"], average="weighted"),
        "Test F1": f1_score(test["label"], test["prediction"], average="weighted"),
        "Test ECE": expected_calibration_error(
            confidences=test["confidence"], correct=test["prediction"] == test["label"]
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="Data with training, validation and test rows.")
    parser.add_argument("--modalities", nargs="+")
    parser.add_argument("--pool", type=int, default=2000, help="The rows to choose from.")
    parser.add_argument("--labels", type=int, default=200, help="The rows that get a label.")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="One for each pool.")
    args = parser.parse_args()
    set_up()

    rows = open_data(args.data, modalities=args.modalities).rows
    held_out, answers = [row for row in rows if row.split != "train"], starters_answers(rows)
    print("The starter itself:", scores(answers), flush=True)
    records = []
    for seed in args.seeds:
        generator = np.random.default_rng(seed)
        pool = draw_pool(rows, args.pool, generator)
        for order, share in LEAST_TRUSTED_SHARES.items():
            chosen = answers.loc[pool].nlargest(round(share * args.labels), "review_score").index
            chosen = chosen.union(generator.permutation(np.setdiff1d(pool, chosen))[: args.labels - len(chosen)])
            training = [rows[at] if at in chosen else replace(rows[at], label=None) for at in pool]
            results, table = fine_tuned(training, held_out)
            wrong = float((answers["prediction"] != answers["label"])[chosen].mean())
            own = {"F1 that the run reports": results["cv_weighted_f1"], "Starter wrong on the chosen rows": wrong}
            records.append({"Labels": order} | scores(table) | own)
            print(records[-1], flush=True)

    percent = (100 * pd.DataFrame(records).set_index("Labels")).groupby("Labels", sort=False)
    cells = percent.agg(lambda each: f"{each.mean():.1f} ({each.min():.1f} to {each.max():.1f})")
    print_table(["Labels", *cells], cells.itertuples())


if __name__ == "__main__":
    main()
