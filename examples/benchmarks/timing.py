"""What the benchmarks share."""

import contextlib
import os
import subprocess
import sys
import time

import torch
import transformers
from huggingface_hub import constants

from mvfa.hardware import reuse_freed_memory


def set_up():
    """Give every contender the memory settings of the `mvfa` command, and keep the output to the results."""
    reuse_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def use_empty_caches(folder):
    """Keep hidden states and features under `folder` from now on, and the tables of the commands that are started."""
    os.environ["HF_ASSETS_CACHE"] = constants.HF_ASSETS_CACHE = str(folder / "assets")
    os.environ["HF_DATASETS_CACHE"] = str(folder / "datasets")


def describe_machine(model):
    if model.device.type == "cuda":
        return f"{torch.cuda.get_device_name(model.device)}, {model.dtype}"
    processor = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    return f"{processor}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads, {model.dtype}"


def command(*arguments):
    """Return the wall time of one `mvfa` command, and its peak resident memory in GB."""
    # A process inherits its parent's peak, so the command is started by a new, small interpreter.
    starter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    program = [sys.executable, "-c", starter, sys.executable, "-m", "mvfa_cli", *map(str, arguments)]
    start = time.perf_counter()
    kibibytes = int(subprocess.run(program, check=True, stdout=subprocess.PIPE).stdout)
    return time.perf_counter() - start, kibibytes * 1024 / 1e9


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
