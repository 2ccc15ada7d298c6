"""Executing a job once."""

import contextlib
import dataclasses
import os
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from harness.compiling import blame
from harness.environments.locked import Environment
from harness.environments.store import Store
from harness.errors import Fault, Interrupted, Unsupported
from harness.gpus import check, simulation, stub, supply
from harness.gpus.discover import Gpu
from harness.gpus.leases import Leases
from harness.matrix.model import BUILD, GpuRequest
from harness.runtimes import process
from harness.runtimes.process import Scratch
from harness.runtimes.protocol import Access, Runtime
from harness.scheduling import output
from harness.scheduling.job import Attempt, Job, Refusal, log_name

_PROXIES = [
    name for scheme in ("http", "https", "all", "no") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
]

_SHELL_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM)


class Executor:
    def __init__(self, runtime: Runtime, leases: Leases, store: Store) -> None:
        self._runtime, self._leases, self._store = runtime, leases, store
        self._checked: dict[object, Unsupported | None] = {}

    def attempt(self, job: Job, environment: Environment, number: int, folder: Path, alone: bool) -> Attempt:
        try:
            wanted = job.gpus.count if job.gpus.kind == "real" else 0
            with self._leases.lease(wanted) as gpus, process.scratch_folder() as scratch:
                try:
                    return self._run(job, environment, number, gpus, scratch, alone)
                finally:
                    if scratch.log.exists():
                        shutil.copyfile(scratch.log, folder / log_name(number))
                    _keep(job, scratch, folder / f"attempt-{number}-artifacts")
        except Interrupted:
            return Attempt(number, "interrupted")
        except Unsupported as error:
            return Attempt(number, "unsupported", reason=str(error))
        except (Fault, OSError) as error:
            return Attempt(number, "error", reason=str(error))

    def _run(
        self, job: Job, environment: Environment, number: int, gpus: Sequence[Gpu], scratch: Scratch, alone: bool
    ) -> Attempt:
        runtime, scenario = self._runtime, job.scenario
        if (before := runtime.state(environment)) is None:
            runtime.prepare(environment, job.label)
            before = runtime.state(environment)

        access = Access(_reads(job), gpus=[gpu.uuid for gpu in gpus], network=scenario.network)
        passed = [*scenario.pass_env, *(_PROXIES if scenario.network else ())]
        own = {name: os.environ[name] for name in passed if name in os.environ} | scenario.env
        request = scenario.gpus or GpuRequest()
        if job.gpus.kind == "real":
            access, granted = self._grant(environment, request, gpus, access)
            variables = process.layered(granted, own)
        elif job.gpus.kind == "simulated":
            access = dataclasses.replace(access, reads=[*access.reads, simulation.FOLDER])
            driver = simulation.prepare(request, f"{runtime.prefix(environment)}/bin/python", scratch, runtime.inside)
            variables = process.layered(supply.variables(request, simulation.devices(request)), own, driver)
        elif request.driver == "stub":
            # The variable names GPUs, or a library that reads it would never try the driver.
            driver = stub.prepare(self._store, environment, scratch, runtime.inside)
            variables = process.layered(supply.variables(request, simulation.devices(request)), own, driver)
        else:
            variables = own | {"CUDA_VISIBLE_DEVICES": ""}

        ending = process.execute(
            runtime,
            environment,
            scratch,
            self._argv(job),
            timeout=scenario.timeout,
            access=access,
            variables=variables,
            cwd=(job.source / scenario.cwd).resolve() if scenario.cwd else None,
        )
        if before is None or runtime.state(environment) != before:
            reason = "Its environment was written to while it ran, and will be rebuilt. Write to the working folder."
            return Attempt(number, "error", reason=reason, retry_alone=not alone, seconds=ending.seconds)

        if ending.code in _SHELL_KILLED and scenario.command and not scenario.command[0].startswith("python"):
            name = signal.Signals(ending.code - 128).name
            raise Fault(f"Exit status {ending.code} means that a process got a {name}, which cumatrix didn't send.")

        said = output.read(scratch.log, scenario.symptom)
        checked = ending.code and job.name == BUILD and environment.built
        if checked and (fault := blame.failed_in_cell(said.exception or said.last_line)):
            raise fault
        marks = simulation.marks(scratch) if job.gpus.kind == "simulated" else []
        attempt = Attempt(
            number,
            "exit",
            status=ending.code,
            reason=said.with_symptom(said.exception or said.last_line) if ending.code else "",
            symptom_seen=said.symptom_seen,
            marks=tuple(marks),
            gpus=tuple(access.gpus),
            seconds=ending.seconds,
        )
        if ending.code is None:
            hang = f"No end after {scenario.timeout:g} s (timeout)"
            reason = hang if scenario.symptom == "timeout" else said.with_symptom(hang)
            return dataclasses.replace(attempt, ended="timeout", reason=reason, retry_alone=not alone and not marks)
        if ending.code < 0:
            return dataclasses.replace(attempt, ended="crash", status=-ending.code, reason=_crashed(-ending.code))
        return attempt

    def _grant(
        self, environment: Environment, request: GpuRequest, gpus: Sequence[Gpu], access: Access
    ) -> tuple[Access, dict[str, str]]:
        """Access to real GPUs and the variables that name them, once this cell has been seen to work on them."""
        # With a new HOME each time, the driver would compile torch's PTX anew, and scenarios would time out.
        kernels = self._store.cache / "kernels"
        kernels.mkdir(exist_ok=True)
        if os.getuid() == 0 and self._runtime.isolates_gpus:
            kernels.chmod(0o1777)
        access = dataclasses.replace(access, writes=[kernels])
        caching = {"CUDA_CACHE_PATH": self._runtime.inside(kernels), "CUDA_CACHE_MAXSIZE": str(4 << 30)}

        granted = [(n if self._runtime.isolates_gpus else gpu.ordinal, gpu.uuid) for n, gpu in enumerate(gpus)]
        key = (environment.id, tuple(access.gpus), request.by)
        if key not in self._checked:
            every = supply.variables(GpuRequest(count=len(gpus), by=request.by), granted)
            try:
                check.check(self._runtime, environment, access, every | caching)
                self._checked[key] = None
            except Unsupported as error:
                self._checked[key] = error
        if unsupported := self._checked[key]:
            raise unsupported
        return access, supply.variables(request, granted) | caching

    def _argv(self, job: Job) -> list[str]:
        def located(word: str) -> str:
            path = _named_path(job, word)
            return self._runtime.inside(path) if path else word

        scenario = job.scenario
        if scenario.script is None:
            program, *words = scenario.command or ()
            start = [located(program) if "/" in program else program, *map(located, words)]
        else:
            start = ["python", self._runtime.inside((job.source / scenario.script).resolve())]
        return [*start, *map(located, scenario.args)]


def refused(job: Job, refusal: Refusal, log: Path) -> Attempt:
    """The attempt of a job that isn't run. A source build that failed was the `build` scenario's attempt."""
    compiled = refusal.log if job.name == BUILD else ""
    log.write_text(f"{compiled}{refusal.reason}\n", encoding="utf-8")
    if job.name != BUILD or refusal.rejection is None:
        return Attempt(1, refusal.ended, reason=refusal.reason, lasting=refusal.lasting)
    seen = output.read(log, job.scenario.symptom).symptom_seen
    return Attempt(1, "exit", status=1, reason=refusal.rejection, symptom_seen=seen)


def _named_path(job: Job, word: str) -> Path | None:
    """The file beside the matrix that a word of a command names. A folder needs a slash: `-m tests` is no path."""
    if os.path.isabs(word):
        declared = [(job.source / path).resolve() for path in (".", *job.scenario.inputs)]
        return Path(word).resolve() if any(map(Path(word).resolve().is_relative_to, declared)) else None
    if job.scenario.cwd:
        return None
    path = job.source / word
    return path.resolve() if os.path.isfile(path) or ("/" in word and os.path.isdir(path)) else None


def _reads(job: Job) -> list[Path]:
    scenario = job.scenario
    paths = [(job.source / path).resolve() for path in (*scenario.inputs, scenario.cwd or ".")]
    paths += [path for word in (*(scenario.command or ()), *scenario.args) if (path := _named_path(job, word))]
    if scenario.script:
        paths.append((job.source / scenario.script).resolve().parent)
    reads = [job.source]
    for path in paths:
        if not path.is_relative_to(job.source):
            reads.append(path)
        elif path.exists():
            # A runtime that has to copy the matrix's folder leaves out the hidden ones, such as .git.
            folder = path if path.is_dir() else path.parent
            if any(part.startswith(".") for part in folder.relative_to(job.source).parts):
                reads.append(folder)
    return reads


def _keep(job: Job, scratch: Scratch, kept: Path) -> None:
    work = (job.source / job.scenario.cwd).resolve() if job.scenario.cwd else scratch.work
    for path in [path for pattern in job.scenario.artifacts for path in work.glob(pattern)]:
        # A link made in a container would point at this machine's files.
        # And with `cwd`, a glob may match the run's own folder.
        if path.resolve().is_relative_to(work) and not kept.is_relative_to(path.resolve()):
            target = kept / path.relative_to(work)
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, target, symlinks=True, dirs_exist_ok=True)
            elif path.is_file():
                shutil.copyfile(path, target)


def _crashed(number: int) -> str:
    with contextlib.suppress(ValueError):
        return f"Crashed on {signal.Signals(number).name} ({signal.strsignal(number)})"
    return f"Crashed on signal {number}"
