"""The result cache on a cluster, where a node stores an entry and the login node reuses it.

Only the node can tell what a job read, and that none of it changed meanwhile. So it makes no difference whether a run
is collected at once, later or never. An entry is reused only if a job that was sent now could meet the same conditions.
"""

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.errors import Fault
from harness.execution import inputs
from harness.execution.attempt import Attempt
from harness.execution.inputs import Inputs, InputTracker
from harness.execution.reads import Kind, Read
from harness.jobs.job import Job
from harness.results.judge import Result
from harness.results.result_cache import BaseResultCache
from harness.scheduling.slurm.conditions import OTHER_SENDER, Conditions, Survey
from harness.scheduling.slurm.spool import Spool, TaskTry
from harness.scheduling.slurm.tasks import Task, real_gpus


class _ClusterCache(BaseResultCache):
    """The key, on which both sides have to agree."""

    def __init__(self, cache: Path, runtime_name: str, strict: bool, tracker: InputTracker) -> None:
        super().__init__(cache, runtime_name, strict, tracker)
        self._our_code = inputs.our_code(cache)

    def _conditions(self, job: Job) -> object | None:
        digest = self._cluster_digest(job)
        # What a job of several nodes met on the others isn't recorded.
        if not digest or job.scenario.nodes > 1:
            return None
        return {"cluster": digest, "cumatrix": self._our_code}

    def _cluster_digest(self, job: Job) -> str:
        raise NotImplementedError


class NodeCache(_ClusterCache):
    """Stores the results of one try of a task."""

    def __init__(self, spool: Spool, task: Task, task_try: TaskTry, variables: Mapping[str, str]) -> None:
        plan = spool.plan
        cache = Path(plan.cache)
        super().__init__(cache, plan.runtime, False, InputTracker(cache, list(map(Path, plan.own_files)), variables))
        self._task = task
        self._try = task_try
        self._boot = plan.boots.get(task_try.node)
        self._has_other_sender = OTHER_SENDER in variables
        self._shared_devices = {_device(plan.cache), _device(str(spool.run))}

    def remember(self, job: Job, attempts: Sequence[Attempt], results: Sequence[Result], folder: Path) -> None:
        """As in the base class. A try that can't vouch for its results still drops the entry that they may refute."""
        # After a lost try, a result is more than this try's attempts.
        if self._try.number == 1 and self._boot and not self._has_other_sender:
            super().remember(job, attempts, results, folder)
        else:
            self._drop(job)

    def _cluster_digest(self, job: Job) -> str:
        is_own = real_gpus(job) == self._task.gpus and self._task.nodes == 1  # A `build` check may be another task's.
        return self._task.conditions if is_own else ""

    def _evidence(self, job_inputs: Inputs, states: Sequence[Sequence[str]]) -> dict[str, Any]:
        shared = []
        private = []
        for kind, path, state in states:
            if self._is_shared(Read(Kind(kind), path)):
                shared.append([kind, path, state])
            else:
                private.append([kind, path, state])
        # These are in the key, but the login node makes that from its own copies.
        for path in job_inputs.listings:
            if not self._is_shared(Read(Kind.TREE, path)):
                private.append([Kind.TREE, path, self._tracker.tree_state(path)])
        node = {"name": self._try.node, "boot": self._boot, "gpus": self._try.gpus, "driver": self._try.driver}
        return {"reads": shared, "private_reads": private, "node": node}

    def _is_shared(self, read: Read) -> bool:
        """Whether it lies wholly on the file systems that the login node is sure to see."""
        return all(_device(path) in self._shared_devices for path in self._tracker.reach(read))


class LoginCache(_ClusterCache):
    """Reuses what nodes have stored. Call `note` for every job first, so that one survey can serve them all."""

    def __init__(
        self, cache: Path, runtime_name: str, strict: bool, tracker: InputTracker, conditions: Conditions
    ) -> None:
        super().__init__(cache, runtime_name, strict, tracker)
        self._cluster = conditions
        self._jobs: list[Job] = []
        self._surveys: dict[tuple[tuple[str, ...], int], Survey | None] = {}
        self._recalled_node: Mapping[str, Any] = {}

    def note(self, job: Job) -> None:
        """Work out the job's key."""
        super().note(job)
        self._jobs.append(job)

    def recall(self, job: Job, folder: Path) -> list[Result] | None:
        """As in the base class. The node that ran the job becomes one of the run's."""
        results = super().recall(job, folder)
        if results is not None:
            node = self._recalled_node
            known = self._cluster.reused_nodes.get(node["name"])
            if known is None or len(node["gpus"]) > len(known["gpus"]):
                self._cluster.reused_nodes[node["name"]] = {"driver": node["driver"], "gpus": node["gpus"]}
        return results

    def will_run(self, job: Job) -> None:
        """Drop the job's entry now, since the job may be lost, or collected by a process that has no cache."""
        self._drop(job)

    def remember(self, *_: object) -> None:
        """Do nothing, since the job's node has done it."""

    def _cluster_digest(self, job: Job) -> str:
        return self._cluster.digest(job.suite, real_gpus(job))

    def _still_holds(self, job: Job, stored: Mapping[str, Any]) -> bool:
        node = self._recalled_node = stored["node"]
        if not self._cluster.may_take(node["name"], job.suite, real_gpus(job)):
            return False
        if self._cluster.boots[node["name"]] != node["boot"] or not super()._still_holds(job, stored):
            return False
        # A driver can be replaced with no restart, and Slurm wouldn't know.
        if not real_gpus(job) and not stored["private_reads"]:
            return True
        survey = self._survey(job)
        if survey is None or not self._cluster.may_take(survey.node, job.suite, real_gpus(job)):
            return False
        if (survey.driver, _models(survey.gpus)) != (node["driver"], _models(node["gpus"])):
            return False
        return all(state in survey.unchanged for state in stored["private_reads"])

    def _survey(self, job: Job) -> Survey | None:
        need = self._need(job)
        if need not in self._surveys:
            self._surveys[need] = None
            try:
                self._surveys[need] = self._cluster.survey(*need, self._private_reads(need))
            except Fault as error:
                self.obstacle = f"Some cached results couldn't be checked on a node, and weren't reused: {error}"
        return self._surveys[need]

    def _private_reads(self, need: tuple[tuple[str, ...], int]) -> Collection[Sequence[str]]:
        """Return what the cached results of all the jobs with this need have read from their nodes' own disks."""
        states: set[tuple[str, ...]] = set()
        for job in self._jobs:
            if self._need(job) == need:
                with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                    states.update(map(tuple, self._read(job)["private_reads"]))
        return sorted(states)

    def _need(self, job: Job) -> tuple[tuple[str, ...], int]:
        return self._cluster.request(job.suite, real_gpus(job)), real_gpus(job)


def _models(gpus: Sequence[Mapping[str, str]]) -> list[str]:
    return sorted(gpu["name"] for gpu in gpus)


def _device(path: str) -> int:
    """Return the file system that has a path, or that would have it."""
    while not os.path.exists(path):
        path = os.path.dirname(os.path.realpath(path))
    return os.stat(path).st_dev
