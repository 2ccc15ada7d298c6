"""The small job that tells the login node what Slurm can't: a node's GPUs and driver, and what is on its own disks."""

import json
import sys
from pathlib import Path

from harness.execution.inputs import InputTracker
from harness.scheduling.slurm import node
from harness.scheduling.slurm.conditions import SURVEY_PREFIX, Survey
from harness.system import disk


def main() -> None:
    """Print a `Survey`, and exit. The arguments, as JSON, are the count of GPUs, `Plan.own_files` and files' states."""
    count, own_files, *states = map(json.loads, sys.argv[1:])
    node.exit_after(lambda: _survey(count, own_files, states), sys.stderr)


def _survey(count: int, own_files: list[str], states: list[list[str]]) -> None:
    name = node.own_name()
    gpus, driver = node.describe_gpus(node.granted_gpus(count, name))
    tracker = InputTracker(disk.cache_folder(), list(map(Path, own_files)), {})
    unchanged = [state for state in states if tracker.still_holds([state])]
    print(SURVEY_PREFIX + json.dumps(vars(Survey(name, gpus, driver, unchanged))), flush=True)
