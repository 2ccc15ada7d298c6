"""Executing a job once."""

import contextlib
import dataclasses
import os
import signal
from collections.abc import Hashable, Iterator, Mapping, Sequence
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
from harness.scheduling import output, testing, workdir
from harness.scheduling.job import Attempt, Job, Pick, Refusal, log_name

_PROXIES = [
    name for scheme in ("http", "https", "all", "no") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
]

_SHELL_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM)


@dataclasses.dataclass(frozen=True)
class _Setting:
    scratch: Scratch
    access: Access
    variables: Mapping[str, str]
    cwd: Path
    state: Hashable | None
    """The environment's, beforehand."""


class Executor:
    def __init__(self, runtime: Runtime, leases: Leases, store: Store) -> None:
        self._runtime, self._leases, self._store = runtime, leases, store
        self._checked: dict[object, Unsupported | None] = {}

    def attempt(
        self, job: Job, environment: Environment, number: int, folder: Path, alone: bool, pick: Pick | None = None
    ) -> Attempt:
        pick = pick or Pick()
        try:
            with self._setting(job, environment) as setting:
                try:
                    attempt = dataclasses.replace(self._run(job, environment, number, setting, alone, pick), pick=pick)
                    is_pytest = job.scenario.pytest is not None and attempt.ended != "error"
                    return testing.read(job, attempt, setting.scratch) if is_pytest else attempt
                finally:
                    if setting.scratch.log.exists():
                        _keep_log(job, setting.scratch.log.read_bytes(), folder / log_name(number))
                    workdir.keep(job, setting.cwd, folder / f"attempt-{number}-artifacts")
        except Interrupted:
            return Attempt(number, "interrupted", pick=pick)
        except Unsupported as error:
            return Attempt(number, "unsupported", reason=str(error), pick=pick)
        except (Fault, OSError) as error:
            return Attempt(number, "error", reason=str(error), pick=pick)

    def open(self, job: Job, environment: Environment, argv: Sequence[str], variables: Mapping[str, str]) -> int:
        """Run a command on the caller's terminal, in all that the job's own would have had."""
        with self._setting(job, environment) as setting:
            variables, argv = process.layered(setting.variables, variables), self._located(job, argv)
            return process.attach(
                self._runtime, environment, setting.scratch, argv, setting.access, variables, setting.cwd
            )

    @contextlib.contextmanager
    def _setting(self, job: Job, environment: Environment) -> Iterator[_Setting]:
        runtime, scenario = self._runtime, job.scenario
        wanted = job.gpus.count if job.gpus.kind == "real" else 0
        with self._leases.lease(wanted) as gpus, process.scratch_folder() as scratch:
            if (before := runtime.state(environment)) is None:
                runtime.prepare(environment, job.label)
                before = runtime.state(environment)
            access = Access(workdir.reads(job), gpus=[gpu.uuid for gpu in gpus], network=scenario.network)
            passed = [*scenario.pass_env, *(_PROXIES if scenario.network else ())]
            own = {name: os.environ[name] for name in passed if name in os.environ} | scenario.env
            request = scenario.gpus or GpuRequest()
            named = supply.variables(request, simulation.devices(request))
            if job.gpus.kind == "real":
                access, granted = self._grant(environment, request, gpus, access)
                variables = process.layered(granted, own)
            elif job.gpus.kind == "simulated":
                access = dataclasses.replace(access, reads=[*access.reads, simulation.FOLDER])
                python = f"{runtime.prefix(environment)}/bin/python"
                variables = process.layered(named, own, simulation.prepare(request, python, scratch, runtime.inside))
            elif request.driver == "stub":
                # The variable names GPUs, or a library that reads it would never try the driver.
                variables = process.layered(named, own, stub.prepare(self._store, environment, scratch, runtime.inside))
            else:
                variables = own | {"CUDA_VISIBLE_DEVICES": ""}
            yield _Setting(
                scratch, access, variables, workdir.prepare(job, scratch, self._store, runtime.inside), before
            )

    def _run(
        self, job: Job, environment: Environment, number: int, setting: _Setting, alone: bool, pick: Pick
    ) -> Attempt:
        runtime, scenario = self._runtime, job.scenario
        scratch, access, variables, before = setting.scratch, setting.access, setting.variables, setting.state
        argv = self.argv(job)
        if scenario.pytest is not None:
            after = argv.index("pytest") + 1
            argv = [*argv[:after], *testing.PLUGIN, *argv[after:]]
            root = scratch.work if setting.cwd.is_relative_to(scratch.work) else workdir.root(job)
            variables = process.layered(testing.prepare(pick, root, scratch, runtime.inside), variables)
        ending = process.execute(
            runtime,
            environment,
            scratch,
            argv,
            timeout=scenario.timeout,
            access=access,
            variables=variables,
            cwd=setting.cwd,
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

    def argv(self, job: Job) -> list[str]:
        scenario = job.scenario
        if scenario.pytest is not None:
            # `-m` makes the working folder importable, which would hide a project that is installed.
            start = [*([] if job.project else ["python", "-m"]), "pytest", *scenario.pytest]
        elif scenario.script is None:
            start = list(scenario.command or ())
        else:
            script = self._runtime.inside((job.source / scenario.script).resolve())
            return ["python", script, *self._located(job, ["", *scenario.args])[1:]]
        return self._located(job, [*start, *scenario.args])

    def _located(self, job: Job, argv: Sequence[str]) -> list[str]:
        """A program is looked for on PATH unless it has a slash."""
        paths = (workdir.named_path(job, word) if n or "/" in word else None for n, word in enumerate(argv))
        return [self._runtime.inside(path) if path else word for path, word in zip(paths, argv, strict=True)]


def refused(job: Job, refusal: Refusal, log: Path) -> Attempt:
    """The attempt of a job that isn't run. A source build that failed was the `build` scenario's attempt."""
    compiled = refusal.log if job.name == BUILD else ""
    log.write_text(f"{compiled}{refusal.reason}\n", encoding="utf-8")
    seen = output.read(log, job.scenario.symptom).symptom_seen
    _keep_log(job, log.read_bytes(), log)
    if job.name != BUILD or refusal.rejection is None:
        return Attempt(1, refusal.ended, reason=refusal.reason, lasting=refusal.lasting)
    return Attempt(1, "exit", status=1, reason=refusal.rejection, symptom_seen=seen)


def _keep_log(job: Job, content: bytes, path: Path) -> None:
    path.write_bytes(os.fsencode(job.secrets.mask(os.fsdecode(content))))


def _crashed(number: int) -> str:
    with contextlib.suppress(ValueError):
        return f"Crashed on {signal.Signals(number).name} ({signal.strsignal(number)})"
    return f"Crashed on signal {number}"
