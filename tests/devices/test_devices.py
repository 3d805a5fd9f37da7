"""The simulated accelerator changes torch for good, so the scenarios that use it run in another process."""

import subprocess
import sys
from pathlib import Path


def test_every_interface_places_its_work_as_on_two_gpus():
    scenarios = Path(__file__).with_name("scenarios.py")
    command = [sys.executable, "-m", "pytest", scenarios, "--tb=short", "--show-capture=no", "-p", "no:cacheprovider"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
