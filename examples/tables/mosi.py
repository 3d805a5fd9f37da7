"""Build CMU-MOSI's table from MMSA's `label.csv`.

python examples/tables/mosi.py MOSI/label.csv --audio audio.csv --output mosi.csv
"""

import argparse
from pathlib import Path

import pandas as pd


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--audio", type=Path, help="a CSV file with ids such as 03bSnISJMiM_11, and columns of numbers")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(arguments)
    clips = pd.read_csv(args.labels, dtype=str, keep_default_na=False)
    table = pd.DataFrame(
        {
            "id": clips["video_id"] + "_" + clips["clip_id"],
            "split": clips["mode"].replace("valid", "validation"),
            "group": clips["video_id"],
            "text": clips["text"],
            "label": clips["label"].astype(float).round(4),
        }
    )
    if args.audio:
        table = table.join(pd.read_csv(args.audio, index_col="id").add_prefix("audio."), on="id", validate="1:1")
    table.to_csv(args.output, index=False)


if __name__ == "__main__":
    main()
