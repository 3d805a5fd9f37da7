"""Turn the owners' own files of the four open sets into the tables that the starter is trained from.

Give the folders of the sets that you want. The starter needs all four.

    python examples/starter/open_sets.py --crema_d CREMA-D --goemotions google-research/goemotions/data \\
        --xed XED/AnnotatedData --librispeech LibriSpeech --output open-sets
"""

import argparse
import csv
from pathlib import Path

import pandas as pd

CREMA_EMOTIONS = {"A": "anger", "D": "disgust", "F": "fear", "H": "joy", "N": "neutral", "S": "sadness"}
CREMA_SENTENCES = {
    "DFA": "Don't forget a jacket",
    "IEO": "It's eleven o'clock",
    "IOM": "I'm on my way to the meeting",
    "ITH": "I think I have a doctor's appointment",
    "ITS": "I think I've seen this before",
    "IWL": "I would like a new alarm clock",
    "IWW": "I wonder what this is about",
    "MTI": "Maybe tomorrow it will be cold",
    "TAI": "The airplane is almost full",
    "TIE": "That is exactly what happened",
    "TSI": "The surface is slick",
    "WSI": "We'll stop in a couple of minutes",
}
# XED numbers these from 1.
XED_EMOTIONS = ["anger", "anticipation", "disgust", "fear", "joy", "sadness", "surprise", "trust", "neutral"]


def read_tsv(path, names):
    return pd.read_csv(path, sep="\t", names=names, dtype=str, keep_default_na=False, quoting=csv.QUOTE_NONE)


def name_labels(numbers, names, first):
    """Turn a column of cells such as `1, 7` into `anger;surprise`."""
    return numbers.map(lambda cell: ";".join(names[int(number) - first] for number in cell.split(",")))


def crema_d(folder):
    """Every fifth actor is for testing, and every tenth for validation."""
    votes = pd.read_csv(folder / "processedResults/tabulatedVotes.csv", index_col=0)
    # The rows of the listeners who had the voice alone are numbered from 100001, and the others from 200001.
    votes = votes[votes.index < 200_000].sort_values("fileName")
    names = votes["fileName"]
    actors = names.str[:4].astype(int)
    people = pd.read_csv(folder / "VideoDemographics.csv", index_col="ActorID").loc[actors]
    return pd.DataFrame(
        {
            "id": names,
            "split": actors.map(
                lambda actor: "test" if actor % 5 == 0 else "validation" if actor % 10 == 1 else "train"
            ),
            "group": "actor" + actors.astype(str),
            "text": names.str.split("_").str[1].map(CREMA_SENTENCES),
            "label": names.str.split("_").str[2].str[0].map(CREMA_EMOTIONS),
            "audio": [(folder / "AudioWAV" / f"{name}.wav").resolve() for name in names],
            **{f"heard.{emotion}": votes[letter] for letter, emotion in CREMA_EMOTIONS.items()},
            "sex": people["Sex"].to_numpy(),
            "age": people["Age"].to_numpy(),
        }
    )


def goemotions(folder, part):
    table = pd.read_csv(folder / f"{part}.tsv", sep="\t", names=["text", "label", "id"], dtype=str)
    return table.assign(label=name_labels(table["label"], (folder / "emotions.txt").read_text().split(), first=0))


def xed(folder):
    emotional = read_tsv(folder / "en-annotated.tsv", ["text", "label"])
    table = pd.concat([emotional, read_tsv(folder / "neu_en.txt", ["label", "text"])])
    return table.assign(label=name_labels(table["label"], XED_EMOTIONS, first=1))


def librispeech(folder):
    """Take one clip of each reader of train-clean-100, and ten clips of each of ten readers of test-other."""
    rows = []
    for subset, readers, clips in (("train-clean-100", None, 1), ("test-other", 10, 10)):
        for reader in sorted((folder / subset).iterdir())[:readers]:
            rows += [
                {"id": clip.stem, "group": f"reader{reader.name}", "subset": subset, "audio": clip.resolve()}
                for clip in sorted(reader.rglob("*.flac"))[:clips]
            ]
    return pd.DataFrame(rows)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("crema_d", "goemotions", "xed", "librispeech"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(arguments)
    tables = {}
    if args.crema_d:
        tables["crema-d/clips.csv"] = crema_d(args.crema_d)
    if args.goemotions:
        for split, part in (("train", "train"), ("validation", "dev"), ("test", "test")):
            tables[f"goemotions/{split}.csv"] = goemotions(args.goemotions, part)
    if args.xed:
        tables["xed.csv"] = xed(args.xed)
    if args.librispeech:
        tables["librispeech/clips.csv"] = librispeech(args.librispeech)
    if not tables:
        parser.error("give the folder of at least one set")
    for name, table in tables.items():
        (args.output / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(args.output / name, index=False)


if __name__ == "__main__":
    main()
