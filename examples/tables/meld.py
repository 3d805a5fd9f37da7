"""Build MELD's three tables from the owners' `*_sent_emo.csv`.

python examples/tables/meld.py MELD/data/MELD --audio prosody.csv --output meld
"""

import argparse
from pathlib import Path

import pandas as pd


def split_table(folder, part):
    turns = pd.read_csv(folder / f"{part}_sent_emo.csv", dtype=str, keep_default_na=False)
    # Dialogue numbers start again in each split, so the id names the split too.
    return pd.DataFrame(
        {
            "id": f"{part}_dia" + turns["Dialogue_ID"] + "_utt" + turns["Utterance_ID"],
            "dialogue": turns["Dialogue_ID"],
            "speaker": turns["Speaker"],
            "text": turns["Utterance"],
            "label": turns["Emotion"],
        }
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--audio", type=Path, help="a CSV file with ids such as dev_dia0_utt3, and columns of numbers")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)
    for split, part in (("train", "train"), ("validation", "dev"), ("test", "test")):
        table = split_table(args.folder, part)
        if args.audio:
            table = table.join(pd.read_csv(args.audio, index_col="id").add_prefix("audio."), on="id", validate="1:1")
        table.to_csv(args.output / f"{split}.csv", index=False)


if __name__ == "__main__":
    main()
