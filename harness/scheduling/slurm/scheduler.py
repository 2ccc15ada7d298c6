"""The scheduler for a Slurm cluster. It runs on the login node: it builds, packs jobs into tasks, and submits them."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.environments.environment import Environment
from harness.environments.store.package_cache import PackageCache
from harness.errors import BadInput, Fault
from harness.execution.builder import EnvironmentBuilder
from harness.gpus import stub
from harness.jobs.job import Job, Refusal
from harness.matrix.model import SlurmKeys
from harness.progress import Progress, counted
from harness.reasons import ReasonCode
from harness.runtimes.apptainer.runtime import PACKING
from harness.runtimes.protocol import Runtime
from harness.scheduling.protocol import ClusterReport, Finished
from harness.scheduling.slurm import allocation, client, parsing
from harness.scheduling.slurm.arrays import ArrayLauncher
from harness.scheduling.slurm.collector import mixed_hardware_warning
from harness.scheduling.slurm.conditions import Conditions
from harness.scheduling.slurm.launcher import Launcher
from harness.scheduling.slurm.monitor import Monitor
from harness.scheduling.slurm.site import Site
from harness.scheduling.slurm.spool import Plan, Spool, new_plan_name
from harness.scheduling.slurm.steps import StepLauncher
from harness.scheduling.slurm.submission import Submission, source_digests
from harness.scheduling.slurm.tasks import Task, pack
from harness.system import fingerprints
from harness.system.secrets import looks_secret

_SHELL_VARIABLE = re.compile(
    r"PATH|LD_LIBRARY_PATH|DOCKER_HOST|CUMATRIX_LOCKS|((APPTAINER|SINGULARITY)_)?(TMP|CACHE|CONFIG)DIR"
)


def open_site(flags: SlurmKeys, detach: bool, progress: Progress) -> Site:
    """Ask Slurm what the cluster has. Inside an allocation, jobs run in it, unless a flag asks for new ones."""
    current = None
    if not detach and not flags.partition:
        current = allocation.current()
    if current:
        progress.say(f"Slurm: inside the allocation {current.id}, on its {counted(len(current.nodes), 'node')}.")
    # The flags alone apply until the session knows its suites.
    return Site({"": flags}, current, progress)


class SlurmScheduler:
    """Builds the jobs' environments here, and runs the jobs on the cluster's nodes.

    A run of a `matrix_file` can be detached from and resumed. Other work, such as a bisect's probes, is cancelled if
    this process stops waiting for it.
    """

    pace = "through Slurm"

    def __init__(
        self,
        site: Site,
        builder: EnvironmentBuilder,
        build_simulators: Callable[[Sequence[Environment]], None],
        package_cache: PackageCache,
        runtime: Runtime,
        progress: Progress,
        matrix_file: Path | None,
        detach: bool,
    ) -> None:
        self._site = site
        self._builder = builder
        self._build_simulators = build_simulators
        self._package_cache = package_cache
        self._runtime = runtime
        self._progress = progress
        self._matrix_file = matrix_file
        self._detach = detach
        config = client.config()
        self.conditions = Conditions(site, config, runtime, detach, progress, self._own_files())
        self._array_limit = parsing.array_limit(config)
        if not self._array_limit and not site.allocation:
            raise BadInput("This cluster allows no job arrays (MaxArraySize=0). Run cumatrix inside an allocation.")
        self._nodes: dict[str, dict[str, Any]] = {}
        self._submission: Submission | None = None
        self._sources: Mapping[str, str] = {}
        self._locks = contextlib.ExitStack()

    def admit(self, jobs: Sequence[Job]) -> list[Job]:
        """Check, before anything is built, that some partition can run each job. One that asks for CPUs uses them."""
        admitted = []
        for job in self._site.check_jobs(jobs):
            cpus = self._site.keys[job.suite].cpus
            admitted.append(dataclasses.replace(job, threads=cpus) if cpus else job)
        return admitted

    def note_sources(self, jobs: Sequence[Job], folder: Path) -> None:
        """Note the state of the scenarios' files, before any cached result is chosen for them.

        Checking the cache and building may take long. After an edit in that time, the cells that are run would have
        other files than those that were cached.
        """
        if self._matrix_file:
            self._sources = source_digests(jobs, self._package_cache.cache, folder, self._matrix_file)

    def run(self, jobs: Sequence[Job], folder: Path, finished: Finished) -> None:
        """Submit the jobs to Slurm. With --detach, return at once; otherwise wait for the results."""
        spool, monitor = self._prepare(jobs, folder)
        if self._matrix_file is None:
            self._wait_or_cancel(spool, monitor, finished)
            return

        self._submission = Submission(spool, monitor, self._matrix_file, self._progress)
        self._submission.record_sources(self._sources)
        # Held until `close`, so that no `collect` takes the run over before it is stored.
        self._locks.enter_context(spool.monitor_lock())
        if self._detach:
            self._submission.detach()
        else:
            self._submission.wait(finished, cancel_on_stop=True)

    def cluster_report(self) -> ClusterReport:
        """Describe the nodes that have run jobs so far."""
        if self._submission:
            return self._submission.cluster_report()
        warning = mixed_hardware_warning(self._nodes)
        return ClusterReport(self._nodes, [warning] if warning else [])

    def clean_up(self) -> None:
        """Delete the spool of a run that is finished and stored."""
        if self._submission:
            self._submission.clean_up()

    def close(self) -> None:
        """Let another process collect the run."""
        self._locks.close()

    def _wait_or_cancel(self, spool: Spool, monitor: Monitor, finished: Finished) -> None:
        try:
            monitor.wait(finished)
        except BaseException:
            monitor.cancel()
            raise
        finally:
            self._nodes |= monitor.collector.nodes
            spool.clear()

    def _prepare(self, jobs: Sequence[Job], folder: Path) -> tuple[Spool, Monitor]:
        """Do all that needs the network, and write the spool. Nothing is submitted yet."""
        if "\\" in str(folder):
            raise BadInput(f"Slurm can't write its logs under {folder}, for its backslash. Name another with --out.")
        jobs = self._build(jobs)
        tasks = list(map(self._with_conditions, pack(jobs, self._site.options_for)))
        spool = Spool(folder)
        spool.create(self._plan(jobs, len(tasks)), tasks)
        return spool, Monitor(spool, tasks, self._launcher(spool), self._progress)

    def _with_conditions(self, task: Task) -> Task:
        if self._matrix_file is None or not self.conditions.are_known or not task.needs_a_node:
            return task
        return dataclasses.replace(task, conditions=self.conditions.digest(task.jobs[0].suite, task.gpus))

    def _build(self, jobs: Sequence[Job]) -> list[Job]:
        """Build the jobs' environments. Return the jobs, with a refusal on each whose environment can't be had."""
        labels = {job.environment: job.label for job in jobs if job.environment and not job.refusal}
        built = dict(self._builder.build(labels))
        checked = []
        for job in jobs:
            if job.environment and not job.refusal:
                outcome = built[job.environment]
                refusal = outcome if isinstance(outcome, Refusal) else self._fetch_stub_driver(job, job.environment)
                job = dataclasses.replace(job, refusal=refusal)
            checked.append(job)
        simulated = [job for job in checked if job.gpus.kind == "simulated" and not job.refusal]
        self._build_simulators([job.environment for job in simulated if job.environment])
        return checked

    def _fetch_stub_driver(self, job: Job, environment: Environment) -> Refusal | None:
        """Put the stub of NVIDIA's driver in the cache if the job needs it. Return a refusal if that fails."""
        if job.scenario.gpus and job.scenario.gpus.driver:
            try:
                self._package_cache.tree(stub.host_package(self._package_cache), environment, trusting=True)
            except Fault as error:
                return Refusal("error", str(error), code=ReasonCode.INSTALL_FAILED)
        return None

    def _plan(self, jobs: Sequence[Job], task_count: int) -> Plan:
        variables, secrets = _passed_variables(jobs)
        if self._runtime.shares_files:
            variables[PACKING] = "0"  # The cells were left as folders here, so the nodes have to use those.
        # Where the suites' settings differ, the run takes the most cautious.
        suites = self._site.keys.values()
        array_size = min(keys.array_size for keys in suites)
        return Plan(
            name=new_plan_name(),
            cache=str(self._package_cache.cache),
            runtime=self._runtime.name,
            base=self._runtime.base,
            variables=variables,
            secrets=secrets,
            setting=_shell_variables(),
            jobs=len(jobs),
            tasks=task_count,
            tries=1 + max(keys.retries for keys in suites),
            throttle=min(keys.throttle for keys in suites),
            array_size=min(array_size, self._array_limit) or 1,
            file_delay=max(keys.file_delay for keys in suites),
            boots=self.conditions.boots,
            sender=self.conditions.sender,
            own_files=self._own_files(),
            reused_nodes=self.conditions.reused_nodes,
        )

    def _own_files(self) -> list[str]:
        if self._matrix_file is None:
            return []
        files = [self._matrix_file, self._matrix_file.with_suffix(".lock"), *fingerprints.our_output_files()]
        return sorted(map(str, files))

    def _launcher(self, spool: Spool) -> Launcher:
        if self._site.allocation is None:
            return ArrayLauncher(spool, self._progress)
        cpus_per_task = max(keys.cpus or 1 for keys in self._site.keys.values())
        return StepLauncher(spool, self._site.allocation, cpus_per_task)


def _passed_variables(jobs: Sequence[Job]) -> tuple[dict[str, str], list[str]]:
    """Sort the variables of the scenarios' `pass-env` into those that can be stored, and the names of secret ones."""
    values = {}
    for job in jobs:
        for name in job.scenario.pass_env:
            if name in os.environ:
                values[name] = os.environ[name]

    # The others, such as SLURM_JOB_ID, describe this process. A scenario should get its node's value.
    valid_on_nodes = client.command_variables()
    storable = {}
    secrets = []
    for name, value in values.items():
        if looks_secret(name, value):
            secrets.append(name)
        elif name in valid_on_nodes:
            storable[name] = value
    return storable, secrets


def _shell_variables() -> dict[str, str]:
    """Return the variables through which this shell's modules make the runtime and its folders known."""
    variables = {}
    for name, value in os.environ.items():
        if _SHELL_VARIABLE.fullmatch(name) and not looks_secret(name, value):
            variables[name] = value
    return variables
