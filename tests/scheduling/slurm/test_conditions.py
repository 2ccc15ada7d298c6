"""Which changes of a cluster keep a cached result from being reused."""

import types

import pytest

from harness.matrix.model import SlurmKeys
from harness.scheduling.slurm.allocation import AllocatedNode, Allocation
from harness.scheduling.slurm.conditions import Conditions
from harness.scheduling.slurm.site import Site

CLUSTER = """
Configuration data as of 2030-01-01T10:00:00
BOOT_TIME               = 2030-01-01T00:30:00
ClusterName             = alpha
MaxMemPerCPU            = 8192
NEXT_JOB_ID             = 71
ConstrainDevices        = no
PartitionName=gpu Default=YES DefMemPerCPU=4000
PartitionName=other Default=NO
NodeName=n1 Arch=x86_64 CPULoad=0.1 ActiveFeatures=ib Gres=gpu:a100:4 OS=Linux 5.15.0-1 #1 SMP  State=IDLE \
Partitions=gpu SlurmdStartTime=2030-01-01T01:00:00
NodeName=n2 Arch=x86_64 Gres=gpu:t4:1 OS=Linux 5.15.0-2 #1 SMP  State=MIXED Partitions=gpu \
SlurmdStartTime=2030-01-01T02:00:00
NodeName=n3 Gres=gpu:v100:2 State=IDLE Partitions=other SlurmdStartTime=2030-01-01T03:00:00
"""


@pytest.fixture
def conditions(commands, progress):
    def conditions(text=CLUSTER, runtime="local", allocation=None, **keys):
        def show(arguments):
            start = "NodeName" if arguments[-1] == "nodes" else "PartitionName"
            return "\n".join(line for line in text.splitlines() if line.startswith(start))

        commands.answers["scontrol"] = show
        site = Site({"default": SlurmKeys(**{"partition": "gpu"} | keys)}, allocation, progress)
        config = text.partition("PartitionName")[0]
        return Conditions(site, config, types.SimpleNamespace(name=runtime, identity="1", base=None), False, progress)

    return conditions


def of_n1(conditions):
    """All that a result from the node n1 is held against."""
    return conditions.digest("default", 1), conditions.boots.get("n1"), conditions.may_take("n1", "default", 1)


@pytest.mark.parametrize(
    ("old", "new", "still_holds"),
    [
        ("T10:00", "T11:00", True),
        ("CPULoad=0.1", "CPULoad=9", True),
        ("SMP  State=IDLE", "SMP  State=ALLOCATED+COMPLETING", True),
        ("T02:00", "T09:00", True),
        ("v100", "h100", True),
        ("T00:30", "T00:45", True),
        ("= 71", "= 72", True),
        ("8192", "512", False),
        ("= no", "= yes", False),
        ("alpha", "beta", False),
        ("4000", "100", False),
        ("T01:00", "T09:00", False),
        ("SMP  State=IDLE", "SMP  State=IDLE+DRAIN", False),
        ("SMP  State=IDLE", "SMP  State=IDLE*", False),
        ("Features=ib", "Features=eth", False),
        ("5.15.0-2", "6.1.0", False),
        ("t4", "l4", False),
    ],
)
def test_a_result_outlasts_only_what_has_no_bearing_on_its_nodes(conditions, old, new, still_holds):
    assert CLUSTER.count(old) == 1
    assert (of_n1(conditions(CLUSTER.replace(old, new))) == of_n1(conditions())) is still_holds


def test_every_setting_that_reaches_a_job_counts(conditions, monkeypatch):
    usual = of_n1(conditions())
    for keys in ({"account": "a"}, {"time": "5"}, {"cpus": 2}, {"options": ["--mem=1G"]}, {"runtime": "apptainer"}):
        assert of_n1(conditions(**keys)) != usual
    assert of_n1(conditions(throttle=3, retries=0)) == usual
    monkeypatch.setenv("SBATCH_CONSTRAINT", "ib")
    assert of_n1(conditions()) != usual


def test_nothing_is_known_of_hidden_nodes_an_allocation_or_each_nodes_docker(conditions):
    assert conditions().are_known
    assert not conditions(CLUSTER.partition("NodeName")[0]).are_known
    assert not conditions(allocation=Allocation("1", (AllocatedNode("n1", 2, 0),))).are_known
    assert not conditions(runtime="docker").are_known
