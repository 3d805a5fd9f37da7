"""Fine-tune a model. It takes the flags of `mvfa train`, and runs under `accelerate launch` too:

    python examples/run_mvfa.py --data sample --output_dir runs/sample

To change more than the settings, build the Trainer yourself as docs/api.md shows.
"""

import sys

import mvfa
from mvfa_cli import show_log
from mvfa_cli.parsing import parse_training_flags


def main() -> None:
    show_log()
    try:
        settings = parse_training_flags(sys.argv[1:])
        mvfa.train(**settings)
    except ValueError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
