"""Build RAVDESS's table of clips from the owners' speech files, and each clip's mean face action units.

python examples/tables/ravdess.py Audio_Speech_Actors_01-24 --action_units df_average_AUs_total.csv --output clips.csv
"""

import argparse
from pathlib import Path

import pandas as pd

EMOTIONS = ["neutral", "calm", "happy", "sad", "angry", "fearful", "disgust", "surprised"]
SENTENCES = ["Kids are talking by the door", "Dogs are sitting by the door"]
HELD_OUT_ACTORS = {**dict.fromkeys((1, 4, 9, 22), "validation"), **dict.fromkeys((8, 17, 21, 23, 24), "test")}


def clip_row(clip):
    """A name holds the modality, speech or song, emotion, intensity, sentence, repetition and actor, each from 1."""
    _, _, emotion, _, sentence, _, actor = map(int, clip.stem.split("-"))
    return {
        "id": clip.stem,
        "split": HELD_OUT_ACTORS.get(actor, "train"),
        "group": f"actor{actor:02}",
        "text": SENTENCES[sentence - 1],
        "label": EMOTIONS[emotion - 1],
        "audio": clip.resolve(),
    }


def action_units(path):
    """Return them by the id of the sound file, which differs from the video's only in its modality."""
    units = pd.read_csv(path, sep=";")
    return units.set_index("03" + units["name"].str[2:]).filter(regex="^AU").round(4).add_prefix("video.")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--action_units", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(arguments)
    # Some copies of the set hold each clip twice.
    clips = {clip.stem: clip for clip in sorted(args.folder.rglob("03-01-*")) if clip.suffix in (".wav", ".flac")}
    if not clips:
        parser.error(f"{args.folder} holds no files such as 03-01-01-01-01-01-01.wav")
    table = pd.DataFrame(clip_row(clips[name]) for name in sorted(clips))
    if args.action_units:
        table = table.join(action_units(args.action_units), on="id", validate="1:1")
    table.to_csv(args.output, index=False)


if __name__ == "__main__":
    main()
