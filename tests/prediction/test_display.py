import numpy as np

import mvfa
from mvfa.models.processing import Example
from mvfa.prediction.display import show_predictions
from mvfa.prediction.predictions import Predictions
from mvfa.utterance import Utterance


def show(rows, **options):
    """Print rows of which each is predicted to be joy, with a probability of 75%."""
    examples = [Example(row, row.text or None, {}, None, 0, row.notes) for row in rows]
    arrays = {
        "predictions": np.ones(len(rows), int),
        "logits": np.log([[0.25, 0.75]] * len(rows)),
        "review_score": np.zeros(len(rows)),
    }
    config = mvfa.MVFAConfig(labels=["anger", "joy"])
    return show_predictions(Predictions(config, examples, arrays), **options).splitlines()


def test_a_timeline_shows_times_speakers_and_only_the_notes_that_set_a_turn_apart():
    turns = [
        Utterance("a#1", "Hello.", speaker="王芳", start=0, end=59.96, notes=("transcribed",)),
        Utterance("a#2", "Hi.", speaker="Bo", start=60, end=3725.5, notes=("transcribed", "no face")),
        Utterance("a#3", speaker="Bo", start=3726, end=3727),
    ]
    assert show(turns) == [
        "start      end        speaker  prediction  confidence  review  text",
        "0:00.0     1:00.0     王芳     joy         75%                 Hello.",
        "1:00.0     1:02:05.5  Bo       joy         75%                 Hi.",
        "                                                               [no face]",
        "1:02:06.0  1:02:07.0  Bo       -                       check   [no prediction]",
    ]


def test_a_text_is_wrapped_to_the_screen_and_cannot_command_the_terminal():
    text = "one two three " * 8
    for name in ("short", "a name so long that it leaves no room beside it.wav"):
        lines = show([Utterance(name, text + "\x1b[2J\nend")], width=80)
        assert max(map(len, lines)) <= 80 and " ".join(" ".join(lines).split()).endswith(f"75% {text}\ufffd[2J end")
