"""What the prior on changes of emotion does to one model's test rows, by whether the speaker's label has changed.

mvfa train --data path/to/meld --output_dir runs/prior --transition_prior
python examples/benchmarks/transitions.py runs/prior path/to/meld
"""

import argparse

import pandas as pd

import mvfa


def kind_of_turn(example) -> str:
    if example.previous is None:
        return "first turn"
    return "same label" if example.previous.target == example.target else "changed label"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    options = parser.parse_args()

    predictor = mvfa.Predictor(options.model)
    examples = predictor.read(options.data, "test", labels=True)
    kinds = pd.Series(map(kind_of_turn, examples))
    calibration, results = predictor.model.config.calibration, {}
    for strength in (calibration["transition_strength"], 0.0):
        calibration["transition_strength"] = strength
        predictions = predictor.predict(examples)
        table, metrics = predictions.table(), predictions.metrics()
        accuracies = (table["prediction"] == table["label"]).groupby(kinds).mean()
        results[f"strength {strength}"] = {name: metrics[name] for name in ("weighted_f1", "accuracy", "nll")}
        results[f"strength {strength}"] |= accuracies.add_prefix("accuracy, ").to_dict()
    print(kinds.value_counts().to_string(), pd.DataFrame(results).round(4), sep="\n")


if __name__ == "__main__":
    main()
