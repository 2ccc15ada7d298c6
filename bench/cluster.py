"""What 1,000 light results cost a Slurm cluster's controller and its login node. It starts its own, as root."""

import itertools
import json
import shlex
import shutil
import sys
from pathlib import Path

from bench.light import RELEASES
from bench.measuring import CUMATRIX, ENV, KEPT, Targets, measure, row, workplace
from bench.peers import results
from tests.world import cluster as clusters

COUNT = 1000
COMMANDS = ("sbatch", "squeue", "scontrol", "scancel", "sacct", "sinfo", "srun")


def main() -> int:
    targets = Targets()
    with workplace() as folder, clusters.start(array_limit=1001) as cluster:
        calls = _count_calls(folder / "bin")
        env = ENV | cluster.env | {"CUMATRIX_CACHE": str(KEPT / "cumatrix"), "PATH": f"{folder}/bin:{ENV['PATH']}"}
        (folder / "s.py").write_text("import six\n")
        scenarios = {f"s{number}": {"script": "s.py"} for number in range(COUNT // len(RELEASES))}
        keys = {"python": "3.8", "matrix": {"six": RELEASES}, "scenarios": scenarios}
        (folder / "matrix.yaml").write_text(json.dumps(keys))
        measure([CUMATRIX, "build", "--runtime=local"], folder, env)

        row(
            f"{COUNT} results on two nodes",
            [taken := measure([CUMATRIX, "run", "--slurm", "--runtime=local"], folder, env)],
        )

        made = [line.split() for line in calls.read_text().splitlines()]
        times = {name: [float(at) for called, at in made if called == name] for name in COMMANDS}
        print("  calls:", ", ".join(f"{len(each)} {name}" for name, each in times.items()))
        print("  files in the run's folder:", sum(1 for _ in (folder / "reports/runs").rglob("*")))
        passes = sum(each["outcome"] == "pass" for each in results(folder))
        targets.hold("results that passed", passes, at_least=COUNT)
        targets.hold("sbatch calls", len(times["sbatch"]), 10)
        gaps = [later - earlier for earlier, later in itertools.pairwise(times["squeue"])]
        targets.hold("fewest seconds between two polls", min(gaps, default=taken.seconds), at_least=3)
        targets.hold("MB of memory on the login node", taken.memory, 300)
    return int(targets.missed)


def _count_calls(folder: Path) -> Path:
    """Each of Slurm's commands notes the time, and then becomes the real one."""
    folder.mkdir()
    for name in COMMANDS:
        note = f"echo {name} $(date +%s.%N) >> {shlex.quote(str(folder / 'calls'))}"
        (folder / name).write_text(f'#!/bin/sh\n{note}\nexec {shutil.which(name)} "$@"\n')
        (folder / name).chmod(0o755)
    return folder / "calls"


if __name__ == "__main__":
    sys.exit(main())
