"""What a job would meet on a cluster, as far as the login node can find out. Cached results are held against it."""

import json
import os
import signal
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import Fault
from harness.execution import inputs
from harness.progress import Progress
from harness.runtimes.names import RuntimeName
from harness.runtimes.protocol import Runtime
from harness.scheduling.slurm import client, launcher, parsing, sbatch_options
from harness.scheduling.slurm.site import Site
from harness.system import disk, processes

SURVEY_PREFIX = "cumatrix-survey "
"""Starts the line that holds a survey's answer, since a site's own scripts may print too."""

OTHER_SENDER = "CUMATRIX_OTHER_SENDER"
"""Set for a job that `collect` has sent from a shell that differs from the one that made the run's keys."""

# These don't change what happens in a job. All other keys count, so that a new one can't be forgotten.
_KEYS_LEFT_OUT = {"throttle", "array_size", "retries", "file_delay"}
_VOLATILE_SITE_SETTINGS = {"BOOT_TIME", "NEXT_JOB_ID", "HASH_VAL"}
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_NODE_KIND = ("Arch", "Kernel", "Version", "CPUTot", "Sockets", "RealMemory", "Gres", "ActiveFeatures", "Partitions")
# A node that is down, drained or switched off has a further word in its state, and may be in the middle of an upgrade.
_IN_SERVICE = {"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED", "RESERVED", "CLOUD", "DYNAMIC_NORM"}

_SURVEY_LIMIT_MINUTES = 2
_SURVEY_WAIT_SECONDS = 600
_SURVEY_WAIT_SECONDS_IF_DETACHING = 30


@dataclass(frozen=True)
class Survey:
    """What one small job found on its node."""

    node: str
    gpus: list[dict[str, str]]
    driver: str | None
    unchanged: list[list[str]]
    """The states of files that it was asked about, and that hold there."""


class Conditions:
    """The conditions that a cluster offers one run. They go by a job's suite and its count of real GPUs."""

    def __init__(
        self, site: Site, config: str, runtime: Runtime, detach: bool, progress: Progress, own_files: Sequence[str] = ()
    ) -> None:
        """`config` is what `scontrol show config` prints. `own_files` is as in `Plan`."""
        self._own_files = own_files
        self._site = site
        self._runtime = runtime
        self._progress = progress
        self._wait_seconds = _SURVEY_WAIT_SECONDS_IF_DETACHING if detach else _SURVEY_WAIT_SECONDS
        settings = parsing.settings(config)
        self._site_settings = {name: settings[name] for name in sorted(settings.keys() - _VOLATILE_SITE_SETTINGS)}
        self._nodes = {node["NodeName"]: node for node in site.nodes if _is_in_service(node)}
        self._digests: dict[tuple[str, int], str] = {}
        self.sender = sender_digest(client.command_variables())
        self.boots = {name: disk.digest([_kind(node), node["SlurmdStartTime"]]) for name, node in self._nodes.items()}
        """For each node in service, a digest that changes when it is restarted, or described differently."""
        self.reused_nodes: dict[str, dict[str, Any]] = {}
        """The nodes that once ran this run's cached results, as in `ClusterReport.nodes`."""

    @property
    def are_known(self) -> bool:
        """False inside an allocation, whose options we don't know, and in Docker, where each node has its own image."""
        return bool(self._nodes) and self._site.allocation is None and self._runtime.name != RuntimeName.docker

    def digest(self, suite: str, gpus: int) -> str:
        """Return a digest of the cluster, of what such a job asks of it, and of the kinds of node that may take it."""
        if (suite, gpus) not in self._digests:
            partitions = self._site.possible_partitions(suite, gpus)
            kinds = {_kind(node) for name, node in self._nodes.items() if self.may_take(name, suite, gpus)}
            self._digests[suite, gpus] = disk.digest(
                [
                    self._site_settings,
                    partitions,
                    sorted(kinds),
                    self._site.keys[suite].model_dump(exclude=_KEYS_LEFT_OUT),
                    self.sender,
                    [self._runtime.name, self._runtime.identity, self._runtime.base],
                ]
            )
        return self._digests[suite, gpus]

    def may_take(self, node: str, suite: str, gpus: int) -> bool:
        """Whether a node is in service, in a partition that such a job may go to."""
        if node not in self._nodes:
            return False
        its_partitions = self._nodes[node].get("Partitions", "").split(",")
        return not self._site.possible_partitions(suite, gpus).keys().isdisjoint(its_partitions)

    def request(self, suite: str, gpus: int) -> tuple[str, ...]:
        """Return the options that send a job where these go."""
        return tuple(sbatch_options.resources(self._site.keys[suite], gpus))

    def survey(self, request: Sequence[str], gpus: int, states: Collection[Sequence[str]]) -> Survey:
        """Run one small job that looks at its GPUs and at these files. Raises Fault if it gives no answer."""
        command = [
            "srun",
            *request,
            *sbatch_options.size(1),
            f"--time={_SURVEY_LIMIT_MINUTES}",
            f"--immediate={self._wait_seconds}",
            "--job-name=cumatrix-survey",
            "--mpi=none",
            "--export=ALL",
            *launcher.python_command("harness.scheduling.slurm.survey"),
            str(gpus),
            json.dumps(self._own_files),
            *map(json.dumps, states),
        ]
        variables = client.command_variables() | {"CUMATRIX_CACHE": str(disk.cache_folder())}
        for name, value in os.environ.items():
            if name.startswith("SBATCH_") and name in variables:  # srun has another name for each.
                variables[name.replace("SBATCH_", "SLURM_", 1)] = value

        self._progress.say(f"Checking cached results with one small job, for up to {self._wait_seconds} s.")
        try:
            finished = processes.run(command, variables, stop_with=signal.SIGTERM)
        except OSError as error:
            raise Fault(f"srun: {error.strerror}") from error
        for line in finished.stdout.splitlines():
            if line.startswith(SURVEY_PREFIX):
                return Survey(**json.loads(line.removeprefix(SURVEY_PREFIX)))
        raise Fault(parsing.error_message("srun", finished.stderr) or f"srun gave status {finished.returncode}")


def sender_digest(variables: Mapping[str, str]) -> str:
    """Return a digest of what a job takes over from this process, if sbatch is called with these variables."""
    options = sorted(item for item in variables.items() if item[0].startswith("SBATCH_"))
    return disk.digest([options, [variables.get(name) for name in _SEARCH_PATHS], inputs.inherited()])


def _is_in_service(node: Mapping[str, str]) -> bool:
    has_started = node.get("SlurmdStartTime", "")[:1].isdecimal()
    return has_started and set(node.get("State", "").split("+")) <= _IN_SERVICE


def _kind(node: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(node.get(name, "") for name in _NODE_KIND)
