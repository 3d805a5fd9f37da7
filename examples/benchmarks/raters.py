"""Train on CREMA-D's listeners' votes and on their majority, from the voice, and score both against the votes.

python examples/benchmarks/raters.py crema-d/clips.csv runs/raters
"""

import argparse
from pathlib import Path

import pandas as pd

import mvfa
from mvfa.prediction.calibration import fit_calibration
from mvfa_cli import show_log

SHOWN = ["nll", "brier", "ece", "rater_accuracy", "accuracy"]


def with_majority(path: Path) -> pd.DataFrame:
    """Return the table with the class that most listeners heard as its label. A tie goes to one of them at random."""
    table = pd.read_csv(path)
    votes = table.filter(like="heard.").rename(columns=lambda name: name.removeprefix("heard."))
    majority = [row.sample(frac=1, random_state=index).idxmax() for index, row in votes.iterrows()]
    return table.assign(label=majority, audio=[str(path.resolve().parent / name) for name in table["audio"]])


def score_against_votes(folder: Path, path: Path, recalibrate: bool = False) -> pd.Series:
    predictor = mvfa.Predictor(folder)
    data = predictor.open(path, labels=True, columns={"label": "heard"})
    if recalibrate:
        config = predictor.model.config
        config.calibration = None
        config.calibration = fit_calibration(predictor.predict, predictor.encode_split(data, "validation"))
    return pd.Series(predictor.predict(predictor.encode_split(data, "test")).metrics())[SHOWN]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("output_dir", type=Path)
    args = parser.parse_args()
    show_log()

    votes, majority = args.output_dir / "votes", args.output_dir / "majority"
    mvfa.train(data=args.table, output_dir=votes, modalities=["audio"], columns=["label=heard"])
    mvfa.train(data=with_majority(args.table), output_dir=majority, modalities=["audio"])
    scores = {
        "votes": score_against_votes(votes, args.table),
        "majority": score_against_votes(majority, args.table),
        "majority, calibrated on the votes": score_against_votes(majority, args.table, recalibrate=True),
    }
    print(pd.DataFrame(scores).T.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
