"""Measure what a run costs a Slurm cluster's controller and its login node.

First, 1,000 light results really run. Then 10,000 cells of Lightning's size are planned, submitted, collected and
reused, with the stand-ins of unbuilt.py for building and for the nodes. It starts a private cluster as the tests do, so
it needs root.
"""

import itertools
import shlex
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.measuring import (
    CACHE,
    CUMATRIX,
    ENV,
    Measurement,
    Targets,
    last_results,
    measure,
    peak_memory,
    print_row,
    work_folder,
)
from bench.overheads import write_locked_cells
from bench.unbuilt import act_as_nodes
from bench.workloads import write_light_matrix
from harness.results import reading
from harness.scheduling.slurm.spool import Spool
from harness.system import disk
from tests.world import cluster as clusters

COUNT = 1000
AXES = "abcd"  # Each has ten versions.
CELLS = 10 ** len(AXES)
# A rule makes the planner look at every package of every cell, as those of the shipped matrix do.
SCENARIOS = {name: {"script": "s.py", "known-bad": [{"torch": "<1"}]} for name in ("one", "two", "three")}
SLURM_COMMANDS = ("sbatch", "squeue", "scontrol", "scancel", "sacct", "sinfo", "srun")


def wrap_slurm_commands(folder: Path) -> Path:
    """Fill a folder with wrappers that log the time and then run the real command. Return the log's path."""
    folder.mkdir()
    log = folder / "calls"
    for name in SLURM_COMMANDS:
        note = f"echo {name} $(date +%s.%N) >> {shlex.quote(str(log))}"
        (folder / name).write_text(f'#!/bin/sh\n{note}\nexec {shutil.which(name)} "$@"\n')
        (folder / name).chmod(0o755)
    return log


def read_calls(log: Path) -> dict[str, list[float]]:
    """Return the times at which each of Slurm's commands was called."""
    calls: dict[str, list[float]] = {name: [] for name in SLURM_COMMANDS}
    for line in log.read_text().splitlines():
        name, timestamp = line.split()
        calls[name].append(float(timestamp))
    return calls


def light_results(targets: Targets) -> None:
    """Run 1,000 results on two nodes, and then again with nothing changed."""
    with work_folder() as top, clusters.start(array_limit=COUNT + 1) as cluster:
        # The log has to be outside the project, where each line of it would be an edit that empties the result cache.
        log = wrap_slurm_commands(top / "bin")
        folder = top / "project"
        folder.mkdir()
        env = ENV | cluster.env | {"CUMATRIX_CACHE": str(CACHE), "PATH": f"{top}/bin:{ENV['PATH']}"}
        write_light_matrix(folder, COUNT)
        measure([CUMATRIX, "build", "--runtime=local"], folder, env)
        run = measure([CUMATRIX, "run", "--slurm", "--runtime=local"], folder, env)

        calls = read_calls(log)
        files = list((folder / "reports/runs").rglob("*"))
        outcomes = [result["outcome"] for result in last_results(folder)]

        again = measure([CUMATRIX, "run", "--slurm", "--runtime=local"], folder, env)
        reused = sum(result["cached"] for result in last_results(folder))
        calls_again = {name: len(times) - len(calls[name]) for name, times in read_calls(log).items()}

    print_row(f"{COUNT} results on two nodes", [run])
    print("  calls:", ", ".join(f"{len(times)} {name}" for name, times in calls.items()))
    print("  files in the run's folder:", len(files))
    print_row("the same, with nothing changed", [again])
    print("  calls:", ", ".join(f"{count} {name}" for name, count in calls_again.items()))

    poll_gaps = [later - earlier for earlier, later in itertools.pairwise(calls["squeue"])]
    targets.at_least("results that passed", outcomes.count("pass"), COUNT)
    targets.at_most("sbatch calls", len(calls["sbatch"]), 10)
    targets.at_least("fewest seconds between two polls", min(poll_gaps, default=run.seconds), 3)
    targets.at_most("MB of memory on the login node", run.memory, 300)
    targets.at_least("results that were reused", reused, COUNT)


def many_cells(targets: Targets) -> None:
    """Measure the login node's memory in each command. The jobs go to the real Slurm, which holds them."""
    with work_folder() as top, clusters.start(array_limit=1001) as cluster:
        folder = top / "project"
        folder.mkdir()
        (folder / "s.py").touch()
        write_locked_cells(folder, AXES, SCENARIOS)
        env = ENV | cluster.env | {"CUMATRIX_CACHE": str(top / "cache"), "PYTHONPATH": str(disk.PACKAGE.parent)}

        def cumatrix(label: str, *arguments: str | Path) -> Measurement:
            measurement = measure([sys.executable, "-m", "bench.unbuilt", *arguments], folder, env)
            print_row(label, [measurement])
            return measurement

        def run(name: str, *flags: str) -> Measurement:
            cluster.mend()
            spool = Spool(top / name)
            options = ["--slurm", "--runtime=local", "--sbatch=--hold", f"--out={spool.run}"]
            with ThreadPoolExecutor(1) as background:
                running = background.submit(cumatrix, f"run, {name}", "run", *flags, *options)
                while not spool.launches_file.exists() and not running.done():
                    time.sleep(1)
                if spool.launches_file.exists():
                    act_as_nodes(spool.run)
            return running.result()

        print(f"  {CELLS} cells of {len(SCENARIOS)} scenarios:")
        steps = [run("waiting"), run("cached", "--format=json")]
        reused = sum(result.cached for result in reading.read(top / "cached").results)
        steps.append(run("detached", "--fresh", "--detach"))
        steps += [cumatrix(command, command, top / "detached") for command in ("status", "collect")]
        passed = sum(result.outcome == "pass" for result in reading.read(top / "detached").results)

    targets.at_least("results that were collected", passed, CELLS * len(SCENARIOS))
    targets.at_least("results that were reused", reused, CELLS * len(SCENARIOS))
    targets.at_most(f"MB of memory on the login node, for {CELLS} cells", peak_memory(steps), 500)


def main() -> int:
    """Run the benchmark, and return 1 if it misses a target."""
    targets = Targets()
    light_results(targets)
    many_cells(targets)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
