"""Storing a run's results as they come, so that a run that is killed keeps what it had."""

import collections
import contextlib
import dataclasses
import datetime
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.errors import Fault
from harness.execution import coverage_data
from harness.execution.workdir import COVERAGE_FILE
from harness.jobs.job import Job
from harness.progress import Progress
from harness.results import fail_on
from harness.results import folder as run_folders
from harness.results.facts import Device, GpuFacts, NodeFacts, RunFacts, SlurmFacts
from harness.results.folder import Run
from harness.results.judge import Result
from harness.scheduling.protocol import ClusterReport
from harness.system import disk

_RESERVE_BYTES = 1_000_000


def now() -> str:
    """Return the present time as a run records it."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


class Recorder:
    """Writes run.json at the start and at the end of a run, and each job's results in between."""

    def __init__(
        self, folder: Path, facts: RunFacts, jobs: Sequence[Job], progress: Progress, cached: Sequence[Result] = ()
    ) -> None:
        """`cached` has the results that an earlier process stored for this run. `jobs` leaves theirs out."""
        self._folder = folder
        self._facts = facts
        self._progress = progress
        self._results: list[Result] = list(cached)
        self._jobs_left = collections.Counter(job.suite for job in jobs)
        self._has_warned = False
        self.jobs = jobs
        self.job_count = facts.planned
        self.jobs_ended = len({result.order for result in cached})
        run_folders.write_run(self.so_far)

        # This space is given up when the disk fills, so that the results until then can still be written. The file
        # has no name, so nothing is left behind if we are killed.
        self._reserve = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        with contextlib.suppress(OSError):
            self._reserve.write(os.urandom(_RESERVE_BYTES))

    @property
    def so_far(self) -> Run:
        """The unfinished run, with its results in the order in which they came."""
        return Run(self._folder, self._facts, self._results)

    def is_complete(self, suite: str) -> bool:
        """Whether every job of a suite has its results."""
        return self._jobs_left[suite] == 0

    def add(self, job: Job, results: Sequence[Result]) -> Sequence[Result]:
        """Hold the results of one job to the run's `--fail-on`, and store and return them."""
        results = fail_on.apply(results, self._facts.fail_on)
        self._store(lambda: run_folders.write_results(self._folder, results))
        self._results += results
        self._jobs_left[job.suite] -= 1
        self.jobs_ended += 1
        return results

    def finish(self, cluster: ClusterReport | None) -> Run:
        """Store and return the whole run. One whose jobs are still in a cluster's queue stays unfinished."""
        self._reserve.close()
        results = sorted(self._results, key=lambda result: result.order)
        if cluster and cluster.still_queued:
            return Run(self._folder, self._facts, results)

        facts = dataclasses.replace(self._facts, finished=now(), interrupted=self.jobs_ended < self.job_count)
        if cluster:
            facts = _with_cluster(facts, cluster)
        run = Run(self._folder, facts, results)
        stored = self._store(lambda: run_folders.write_run(run))
        self._combine_coverage()
        return dataclasses.replace(run, stored=stored)

    def _combine_coverage(self) -> None:
        files = [file for job in self.jobs for file in coverage_data.of_job(self._folder / job.folder)]
        if not files:
            return
        try:
            coverage_data.combine(files, self._folder / COVERAGE_FILE)
        except Fault as fault:
            self._progress.warn(f"{fault}. Each attempt's own is among its artifacts.")

    def _store(self, write: Callable[[], None]) -> bool:
        """Return whether the write worked. A full disk is only warned of, since the table still has every verdict."""
        try:
            try:
                write()
            except OSError:
                self._reserve.close()
                write()
        except OSError as error:
            if not self._has_warned:
                self._progress.warn(f"Not every result can be stored in {self._folder}. {disk.describe_error(error)}")
            self._has_warned = True
            return False
        return True


def _with_cluster(facts: RunFacts, cluster: ClusterReport) -> RunFacts:
    """Add the nodes that ran the jobs. The run's GPUs are the most of each model that one task had."""
    nodes = {}
    for name, node in cluster.nodes.items():
        nodes[name] = NodeFacts(node["driver"], [Device(**gpu) for gpu in node["gpus"]])

    by_model: dict[str, list[Device]] = {}
    for node_facts in sorted(nodes.values(), key=lambda node: len(node.gpus)):
        for gpu in node_facts.gpus:
            by_model[gpu.name] = [gpu] * node_facts.gpus.count(gpu)
    devices = [gpu for model in sorted(by_model) for gpu in by_model[model]]
    drivers = sorted({node.driver for node in nodes.values() if node.driver})

    gpus = GpuFacts(facts.gpus.kind, ", ".join(drivers) or None, devices)
    slurm = SlurmFacts(flags=facts.slurm.flags if facts.slurm else None, nodes=nodes, warnings=cluster.warnings)
    return dataclasses.replace(facts, gpus=gpus, slurm=slurm)
