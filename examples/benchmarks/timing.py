"""What the benchmarks share."""

import contextlib
import sys
import time

import torch
import transformers

from mvfa.hardware import reuse_freed_memory


def set_up():
    """Give every contender the memory settings of the `mvfa` command, and keep the output to the results."""
    reuse_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def seconds(function, *args, **kwargs):
    """The wall time of one call."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        function(*args, **kwargs)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
