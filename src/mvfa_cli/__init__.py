"""The `mvfa` command. It stands apart from the library so that `mvfa --help` imports nothing heavy."""

import logging
import os
import sys
from collections.abc import Sequence

COMMANDS = {
    "train": "Train a model, and test it",
    "predict": "Label a table, a recording or a folder of clips",
    "evaluate": "Score a model on labelled rows",
    "inspect": "Show what a data set holds, without loading a model",
    "extract": "Turn media into features, or a recording into a table of turns",
    "study": "Train over seeds, ablations or folds, and tabulate the results",
    "report": "Rebuild a run's HTML report, or save its figures",
    "push": "Upload a model to the Hugging Face Hub",
    "app": "Try a model in the browser",
    "cache": "Show or clear what mvfa keeps on disk to be faster next time",
}
USAGE = "\n".join(
    [
        "usage: mvfa COMMAND [options]\n\nMultimodal sentiment analysis and emotion recognition.\n\ncommands:",
        *(f"  {name:10}{purpose}" for name, purpose in COMMANDS.items()),
        "\nmvfa COMMAND --help lists a command's options.",
    ]
)


def show_log() -> None:
    """Print mvfa's log on standard error. Of several processes, only the first prints more than its errors."""
    logger = logging.getLogger("mvfa")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, by default the one that the program was started with, and return its exit code."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(USAGE)
        return 0
    show_log()
    try:
        if name not in COMMANDS:
            raise ValueError(f"{name!r} is not a command. Choose from {', '.join(COMMANDS)}.")
        from mvfa_cli import commands

        commands.execute(name, arguments)
    except (ValueError, OSError, ImportError) as error:
        print(f"mvfa: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mvfa: interrupted. The same command continues from where it stopped.", file=sys.stderr)
        return 130
    return 0
