"""The allocation that we are inside, if any."""

import os
import re
from dataclasses import dataclass

from harness.scheduling.slurm import client


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Allocation:
    id: str
    nodes: tuple[Node, ...]


def current() -> Allocation | None:
    """The variable may have outlived its job, as in a terminal multiplexer."""
    if not (job := os.environ.get("SLURM_JOB_ID", "")).isdecimal():
        return None
    try:
        records = client.call("scontrol", "--details", "show", "job", job).split("\n\n")
    except client.Refused:
        return None
    # The id of an array's last element names the whole array too.
    own = next((each for each in records if each.startswith(f"JobId={job} ") and "JobState=RUNNING" in each), "")
    nodes = []
    for names, cpus, gres in re.findall(r"^\s*Nodes=(\S+) CPU_IDs=(\S+) .*?GRES=(\S*)", own, re.MULTILINE):
        count = sum(int(last or first) - int(first) + 1 for first, last in re.findall(r"(\d+)(?:-(\d+))?", cpus))
        listed = client.call("scontrol", "show", "hostnames", names).split()
        nodes += [Node(name, count, sum(client.gpus(gres).values())) for name in listed]
    return Allocation(job, tuple(nodes)) if nodes else None
