"""The one place where the pipeline is wired together.

`run`, `bisect`, `shell`, `build` and a cluster's node each open a `Session`, so a job meets the same conditions
whichever of them runs it. Only this module decides between this machine and Slurm, or between a built environment and
an existing one.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from harness.environments.environment import Environment
from harness.environments.existing import ExistingEnvironment, survey
from harness.errors import Fault, Unsupported
from harness.execution.attempt import Attempt
from harness.execution.builder import EnvironmentBuilder, ReadyEnvironment, refusal_for_error
from harness.execution.executor import Executor
from harness.execution.existing import ExistingEnvironmentBuilder
from harness.execution.inputs import InputTracker
from harness.execution.nodes.node import Cluster
from harness.frameworks.kernels import CudaBuild
from harness.gpus.assignment import GpuAssignment, assign_for_build, assign_simulated_card
from harness.gpus.available import AvailableGpus, available_gpus, check_spelling, without_real_gpus
from harness.gpus.discover import discover
from harness.gpus.locks import GpuLocks
from harness.jobs import existing, planner, shards, windows
from harness.jobs.job import Job, Refusal
from harness.jobs.planner import PlannedCell
from harness.jobs.shards import WHOLE, Shard
from harness.matrix.cells import Cell
from harness.matrix.model import SlurmKeys
from harness.matrix.selection import Selection, select_suites
from harness.matrix.suite import Suite
from harness.progress import Progress
from harness.reasons import ReasonCode
from harness.results.judge import Result
from harness.results.judge_tests import judge_job
from harness.results.result_cache import BaseResultCache, ResultCache
from harness.runtimes import probe, wine
from harness.runtimes.choose import choose
from harness.runtimes.existing import ExistingRuntime
from harness.runtimes.local import Local, check_host
from harness.runtimes.names import parse_runtime_name
from harness.runtimes.protocol import Runtime
from harness.runtimes.several_bases import SeveralBases
from harness.scheduling.job_queue import Durations
from harness.scheduling.local import LocalScheduler
from harness.scheduling.protocol import Scheduler
from harness.simulator import interpreter
from harness.simulator.build.builds import BuiltSimulator, SimulatorBuilds
from harness.system import architecture, stop
from harness.system.stop import StopSignal
from harness.workspace import Workspace

if TYPE_CHECKING:
    from harness.scheduling.slurm.scheduler import SlurmScheduler
    from harness.scheduling.slurm.site import Site

OnResults = Callable[[Job, Sequence[Result]], None]

_MOST_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Options:
    """Where and how jobs run. The fields are the command line's options of the same names."""

    runtime: str = "auto"
    base_image: str | None = None
    gpus: str = "auto"
    in_env: str | None = None
    workers: int | None = None
    strict: bool = False
    fresh: bool = False
    slurm: SlurmKeys | None = None
    """None runs jobs on this machine. Otherwise, these are the settings that override the matrix file's."""
    detach: bool = False

    def __post_init__(self) -> None:
        # The runtime starts only after locking, which is too long to wait for news of a typo.
        parse_runtime_name(self.runtime)


@dataclass(frozen=True)
class NodeGrant:
    """What a cluster has granted one task, on a node that other people's jobs may share."""

    gpus: AvailableGpus
    peers: Cluster | None = None
    """Its other nodes, if its scenarios need several."""


class Session(Workspace):
    """Owns the cache, the indexes, the runtime, the GPUs, the scheduler and the stop signal, and gets jobs' results.

    The steps of the pipeline come first, in order, and the parts that they use follow. Without a `matrix_file`, the
    caller brings cells or jobs of its own, and nothing is kept for a later run.
    """

    def __init__(
        self,
        options: Options,
        progress: Progress,
        matrix_file: Path | None = None,
        stop_signal: StopSignal | None = None,
        node: NodeGrant | None = None,
    ) -> None:
        super().__init__(progress, matrix_file, stop_signal)
        self.options = options
        self._node = node
        self._gpus = node.gpus if node else None
        self._base_images = [options.base_image]
        self._has_only_windows_cells = False
        self._cuda_builds: dict[Environment, CudaBuild] = {}
        # A file lock may not reach other machines, so from a node all work in the cache would look abandoned.
        self._sweeps_cache = node is None
        self.simulator_builds = SimulatorBuilds(
            self.cache, lambda: self.packages.package_cache, progress, on_node=node is not None
        )

    # The steps.

    def prepare_cells(self, selection: Selection, locked: bool, shard: Shard = WHOLE) -> list[PlannedCell]:
        """Lock the selected cells of every shard, and build the project for the cells of this `shard`."""
        self.use_suites(select_suites(self.file, selection))
        if self._existing_environment:
            return existing.plan(self.file, selection, self._existing_environment)

        cells = []
        for planned in shards.split(self.planner.lock(selection, locked), shard.count):
            if planned.shard == shard.index:
                planned = self.planner.fill(planned)
            planned = self._on_its_base_image(planned)
            cells.append(planned)
        self.record_usage(cells)
        self.use_cells([planned.cell for planned in cells])
        return cells

    def use_suites(self, suites: Sequence[Suite]) -> None:
        """Apply these suites' settings and find the GPUs, so that a mistake shows before any download."""
        self._base_images = list(dict.fromkeys(self.options.base_image or suite.base_image for suite in suites))
        if self._site and self.options.slurm:
            self._site.keys = {suite.name: self.options.slurm.over(suite.slurm) for suite in suites}
            self._gpus = None  # They depend on the partition.
        self._gpus = self.gpus

    def use_cells(self, cells: Sequence[Cell]) -> None:
        """Note which cells will run. If all are for Windows, Wine is the `runtime`, and no other is started."""
        self._has_only_windows_cells = all(cell.platform.is_windows for cell in cells)

    def make_jobs(
        self,
        source: Path,
        cells: Sequence[PlannedCell],
        *,
        repeat: int = 1,
        tests: Sequence[str] = (),
        shard: Shard = WHOLE,
    ) -> list[Job]:
        """Make a job of each scenario in each cell of this `shard`. Scenarios' paths start at the folder `source`."""
        # Jobs are numbered over all shards, so that the shards' runs can be merged in order.
        jobs = planner.jobs(source, cells, self.gpus, self.runtime.isolates_gpus, repeat, tests)
        jobs = [job for job in jobs if job.shard == shard.index]
        if any(job.is_windows for job in jobs):
            no_wine = self._wine if isinstance(self._wine, Refusal) else None
            jobs = [windows.admit(job, no_wine) for job in jobs]
        if self._existing_environment:
            jobs = existing.without_downloads(jobs, self.packages.package_cache)
        return self.scheduler.admit(jobs)

    def fit_gpus(self, job: Job) -> Job:
        """Settle a job's GPUs, now that its environment is ready and we can see what its torch was built for."""
        environment = job.environment
        if job.refusal or environment is None:
            return job
        card = job.scenario.gpus.model if job.scenario.gpus else None
        gpus = job.gpus
        try:
            if gpus.kind == "real":
                build = self._cuda_build(environment)
                gpus = assign_for_build(job.scenario, build, self.gpus, self.runtime.isolates_gpus, gpus.auto)
            if gpus.kind == "simulated" and card:
                gpus = assign_simulated_card(gpus, card, self._cuda_build(environment))
        except (Fault, Unsupported, OSError) as error:
            return dataclasses.replace(job, refusal=refusal_for_error(error))
        if self._node and job.gpus.kind == "real" and gpus.why_not_real:
            # The login node will say that it had real GPUs, so it can't run with none.
            gpus = GpuAssignment(skip=gpus.why_not_real, code=ReasonCode.UNSUITABLE_GPUS)
        return job.with_gpus(gpus)

    def do_without_real_gpus(self) -> None:
        """Make jobs from now on as on a machine with no GPU."""
        self._gpus = without_real_gpus("the real ones can't serve", self.options.strict)

    def get_results(self, jobs: Sequence[Job], folder: Path, on_results: OnResults) -> None:
        """Call `on_results` once for each job: from the result cache if it has them, and else by running the job."""
        if self._site:
            self._cluster_scheduler.note_sources(jobs, folder)
        under_wine = [job for job in jobs if job.is_windows and not job.refusal]
        if not under_wine or self.runtime is self._wine:
            self._get_results(jobs, folder, on_results, self.scheduler, self._result_cache(self.runtime))
            return
        assert not isinstance(self._wine, Refusal)
        others = [job for job in jobs if not job.is_windows or job.refusal]
        self._get_results(others, folder, on_results, self.scheduler, self._result_cache(self.runtime))
        wine_scheduler = self._local_scheduler(self._wine, self._make_executor(self._wine))
        self._get_results(under_wine, folder, on_results, wine_scheduler, self._result_cache(self._wine))

    def _get_results(
        self,
        jobs: Sequence[Job],
        folder: Path,
        on_results: OnResults,
        scheduler: Scheduler,
        result_cache: BaseResultCache | None,
    ) -> None:
        if result_cache:
            for job in jobs:
                result_cache.note(job)
        pending = []
        for job in jobs:
            cached = self._cached_results(job, folder, result_cache)
            if cached is None:
                pending.append(job)
            else:
                on_results(job, cached)
        if len(pending) < len(jobs):
            self.progress.say(f"{len(jobs) - len(pending)} of them are cached. --fresh runs those too.")

        def on_attempts(job: Job, attempts: Sequence[Attempt]) -> None:
            results = self.judge(job, attempts)
            if result_cache:
                result_cache.remember(job, attempts, results, folder)
            on_results(job, results)

        scheduler.run(pending, folder, on_attempts)
        if result_cache and result_cache.obstacle:
            self.progress.say(result_cache.obstacle)

    def judge(self, job: Job, attempts: Sequence[Attempt]) -> list[Result]:
        """Turn a job's attempts into its results: one for a script, and one for each test of a pytest scenario."""
        return judge_job(job, attempts, self.runtime.name, self.options.strict)

    def build(self, labels: Mapping[Environment, str]) -> dict[Environment, ReadyEnvironment | Refusal]:
        """Build these environments and check each for damage, without running a job in them."""
        built: dict[Environment, ReadyEnvironment | Refusal] = {}
        for_linux = {environment: label for environment, label in labels.items() if not environment.is_windows}
        for_windows = {environment: label for environment, label in labels.items() if environment.is_windows}
        if for_linux:
            built.update(self._make_builder(self.runtime, trusting=False).build(for_linux))
        if for_windows:
            if isinstance(self._wine, Refusal):
                built.update(dict.fromkeys(for_windows, self._wine))
            else:
                built.update(self._make_builder(self._wine, trusting=False).build(for_windows))
        return built

    def build_simulators(self, environments: Sequence[Environment]) -> None:
        """Build the simulator for these environments, which are ready, so that no job has to wait or to download."""

        def build(environment: Environment) -> None:
            with contextlib.suppress(Fault, OSError):  # A job meets the same fault again, where it can be reported.
                self.simulator_for(environment)

        with stop.thread_pool(_MOST_DEFAULT_WORKERS) as pool:
            list(pool.map(build, dict.fromkeys(environments)))

    def simulator_for(self, environment: Environment) -> BuiltSimulator:
        """Return the simulator's native parts for an environment, and build them first if need be."""
        if self._existing_environment:
            return self.simulator_builds.for_torch(self._existing_torch)
        return self.simulator_builds.for_cell(environment)

    def _on_its_base_image(self, planned: PlannedCell) -> PlannedCell:
        if len(self._base_images) == 1 or not isinstance(planned.locked, Environment):
            return planned
        environment = dataclasses.replace(planned.locked, base_image=planned.suite.base_image)
        return dataclasses.replace(planned, locked=environment)

    def _cuda_build(self, environment: Environment) -> CudaBuild:
        if environment not in self._cuda_builds:
            if self._existing_environment:
                build = probe.cuda_build_as_installed(self.runtime, environment)
            else:
                build = probe.cuda_build(self.runtime, environment, self.cache)
            self._cuda_builds[environment] = build
        return self._cuda_builds[environment]

    def _cached_results(self, job: Job, folder: Path, result_cache: BaseResultCache | None) -> list[Result] | None:
        if result_cache is None:
            return None
        cached = None
        if not self.options.fresh and job.repeat == 1:
            cached = result_cache.recall(job, folder)
        if cached is None:
            result_cache.will_run(job)
        return cached

    # The parts.

    @property
    def gpus(self) -> AvailableGpus:
        """The real or simulated GPUs that jobs can have."""
        if self._gpus is None:
            option = check_spelling(self.options.gpus)
            if self._site:
                self._gpus = self._site.supply(option, self.options.strict)
            else:
                self._gpus = available_gpus(option, self.options.strict, discover)
        return self._gpus

    @functools.cached_property
    def runtime(self) -> Runtime:
        """Where a job's processes run: directly on a machine, in Docker or in Apptainer. Windows cells have Wine."""
        if self._existing_environment:
            existing_runtime = ExistingRuntime(self.packages.package_cache, self._existing_environment.path)
            self._resources.callback(existing_runtime.close)
            self.progress.say(f"Runtime: local, in {self._existing_environment.path} as it stands.")
            return existing_runtime

        if self._has_only_windows_cells and not self._site:
            # With no Wine nothing runs, and a container engine needn't be looked for.
            return Local(self.packages.package_cache) if isinstance(self._wine, Refusal) else self._wine

        first_image, *other_images = self._base_images
        first = self._start_runtime(self.options.runtime, first_image)
        if first.name == Local.name:
            if any(self._base_images) and not self.options.base_image:
                self.progress.warn("`base-image` has no effect in the local runtime: cells use this machine's system.")
            return first
        if not other_images:
            return first
        others = {image: self._start_runtime(first.name, image) for image in other_images}
        return SeveralBases({first_image: first} | others)

    @functools.cached_property
    def _wine(self) -> Runtime | Refusal:
        """The runtime of Windows cells, or why they can't run."""
        if not architecture.runs_here(architecture.WIN_64.name):
            reason = f"win-64 cells run under Wine on linux-64, and this machine is {architecture.HOST.name}."
            return Refusal("skip", reason, code=ReasonCode.OTHER_PLATFORM)
        if self._site:
            reason = "win-64 cells run under Wine on this machine, and aren't sent to a cluster. Leave out --slurm."
            return Refusal("skip", reason, code=ReasonCode.OTHER_PLATFORM)
        check_host()
        try:
            installation = wine.find()
        except Fault as error:
            return Refusal("skip", str(error), code=ReasonCode.NO_WINE)
        self.progress.say(f"Runtime of win-64 cells: {installation.version}, on this machine and in no container.")
        return wine.Wine(self.packages.package_cache, installation, self.progress)

    def _start_runtime(self, name: str, base_image: str | None) -> Runtime:
        runtime = choose(
            name,
            base_image,
            self.packages.package_cache,
            self.progress,
            login_node=self._site is not None,
            gpus=[] if self._site else [gpu.uuid for gpu in self.gpus.gpus],
        )
        self._resources.callback(runtime.close)
        return runtime

    @functools.cached_property
    def executor(self) -> Executor:
        """What runs one attempt of a job on this machine."""
        return self._make_executor(self.runtime)

    def _make_executor(self, runtime: Runtime) -> Executor:
        locks = GpuLocks(self.gpus.gpus)
        peers = self._node.peers if self._node else None
        return Executor(runtime, locks, self.packages.package_cache, self.simulator_for, self.progress, peers)

    @functools.cached_property
    def scheduler(self) -> Scheduler:
        """What decides when and where each job runs."""
        if self._site:
            scheduler = self._slurm_scheduler(self._site)
        else:
            scheduler = self._local_scheduler(self.runtime, self.executor)
        self._resources.callback(scheduler.close)
        return scheduler

    def input_tracker(self) -> InputTracker:
        """Return what tells whether the files and variables that a scenario depends on have changed from now on."""
        return InputTracker(self.cache, self._own_files, {**os.environ, **self.packages.mirrors.variables})

    def _local_scheduler(self, runtime: Runtime, executor: Executor) -> Scheduler:
        cores = len(os.sched_getaffinity(0))
        workers = self.options.workers or min(cores, _MOST_DEFAULT_WORKERS)
        durations = Durations.load(self.cache, self._own_files[0]) if self._own_files else Durations()
        builder = self._make_builder(runtime, trusting=True)
        return LocalScheduler(
            builder, executor, self.fit_gpus, self.build_simulators, workers, durations, self.progress
        )

    def _slurm_scheduler(self, site: "Site") -> Scheduler:
        from harness.scheduling.slurm.scheduler import SlurmScheduler  # Runs without Slurm needn't wait for it.

        # A cell that may be damaged is mended here, since a node may have no network.
        builder = self._make_builder(self.runtime, trusting=not self.runtime.shares_files)
        return SlurmScheduler(
            site=site,
            builder=builder,
            build_simulators=self.build_simulators,
            package_cache=self.packages.package_cache,
            runtime=self.runtime,
            progress=self.progress,
            matrix_file=self._own_files[0] if self._own_files else None,
            detach=self.options.detach,
        )

    def _make_builder(self, runtime: Runtime, trusting: bool) -> EnvironmentBuilder:
        builder_type = ExistingEnvironmentBuilder if self._existing_environment else EnvironmentBuilder
        return builder_type(
            self.packages.package_cache,
            runtime,
            self.progress,
            announces=self._matrix_file is not None,
            trusting=trusting,
            shared=self._node is not None,
        )

    def _result_cache(self, runtime: Runtime) -> BaseResultCache | None:
        if self._existing_environment or not self._own_files:  # An existing environment may change unseen.
            return None
        if self._site:
            return self._cluster_cache()
        return ResultCache(self.cache, runtime, self.gpus, self.options.strict, self.input_tracker())

    def _cluster_cache(self) -> BaseResultCache | None:
        from harness.results.cluster_cache import LoginCache  # Runs without Slurm needn't wait for it.

        conditions = self._cluster_scheduler.conditions
        if not conditions.are_known:
            return None
        return LoginCache(self.cache, self.runtime.name, self.options.strict, self.input_tracker(), conditions)

    @property
    def _cluster_scheduler(self) -> "SlurmScheduler":
        return cast("SlurmScheduler", self.scheduler)

    @functools.cached_property
    def _existing_environment(self) -> ExistingEnvironment | None:
        if not self.options.in_env:
            return None
        return survey("--in-env", self.options.in_env, isolated=True)

    @functools.cached_property
    def _existing_torch(self) -> Path | None:
        assert self._existing_environment
        return interpreter.torch_of(self._existing_environment.path, isolated=True)

    @functools.cached_property
    def _site(self) -> "Site | None":
        if self.options.slurm is None:
            return None
        from harness.scheduling.slurm.scheduler import open_site  # Runs without Slurm needn't wait for it.

        return open_site(self.options.slurm, self.options.detach, self.progress)
