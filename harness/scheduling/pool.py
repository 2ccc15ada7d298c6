"""The scheduler for one machine: a pool of workers, fed as environments become ready."""

import collections
import concurrent.futures
import dataclasses
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from harness import disk, interrupt
from harness.environments.locked import Environment
from harness.errors import Interrupted
from harness.matrix.model import BUILD
from harness.progress import Progress
from harness.scheduling import testing
from harness.scheduling.builder import Builder, Ready
from harness.scheduling.execute import Executor, refused
from harness.scheduling.job import Attempt, Finished, Job, Pick, Refusal, log_name

_STOP_SECONDS = 3
_RAN = ("exit", "crash", "timeout")


class Pool:
    def __init__(self, builder: Builder, executor: Executor, workers: int, progress: Progress) -> None:
        self._builder, self._executor, self._workers, self._progress = builder, executor, workers, progress
        self._finishing = threading.Lock()

    def run(self, jobs: Sequence[Job], folder: Path, finished: Finished) -> None:
        def finish(job: Job, attempts: Sequence[Attempt]) -> None:
            with self._finishing:
                finished(job, attempts)

        def refuse(job: Job, refusal: Refusal) -> None:
            try:
                attempt = _record(refused(job, refusal, _begin(job, folder) / log_name(1)), job, folder, None)
            except OSError as error:
                attempt = _unrecorded(error)
            finish(job, [attempt])

        def work(
            job: Job, environment: Environment, ready: Ready, check: Future[Refusal | None] | None
        ) -> Refusal | None:
            """Returns what the cell's other jobs come to, if this is its `build`."""
            if refusal := check and check.result():
                refuse(job, refusal)
                return None
            try:
                attempts = self._attempts(job, environment, ready, folder)
            except OSError as error:
                attempts = [_unrecorded(error)]
            finish(job, attempts)
            return _after_check(attempts[-1])

        waiting: dict[Environment, list[Job]] = collections.defaultdict(list)
        suites: dict[str, dict[Environment, str]] = collections.defaultdict(dict)
        for job in jobs:
            if job.refusal:
                refuse(job, job.refusal)
            elif job.environment:  # A cell in which nothing can run isn't built.
                waiting[job.environment].append(job)
                suites[job.suite][job.environment] = job.label

        workers = concurrent.futures.ThreadPoolExecutor(self._workers)
        running: list[Future[Any]] = []
        try:
            for environment, built in self._builder.build(*suites.values()):
                check = None
                for job in waiting[environment]:
                    if isinstance(built, Refusal):
                        running.append(workers.submit(refuse, job, built))
                    elif environment.built and job.name == BUILD:  # It is the first of its cell's jobs.
                        running.append(check := workers.submit(work, job, environment, built, None))
                    else:
                        running.append(workers.submit(work, job, environment, built, check))
            for future in running:
                future.result()
        except BaseException:
            interrupt.requested.set()
            workers.shutdown(wait=False, cancel_futures=True)
            concurrent.futures.wait([future for future in running if future.running()], _STOP_SECONDS)
            raise
        workers.shutdown()

    def _attempts(self, job: Job, environment: Environment, ready: Ready, folder: Path) -> list[Attempt]:
        here = _begin(job, folder)
        attempts: list[Attempt] = []
        repeats, alone, pick, begun, port_taken = 0, False, Pick(job.only), 0, False
        while repeats < job.repeat or _needs_confirming(job, attempts):
            if alone:
                self._progress.say(f"Running {job.name} in {job.label} again, alone: {attempts[-1].reason}")
            with self._builder.gate.enter(alone) as crowded, self._progress.task(f"Running {job.name} in {job.label}"):
                attempt = self._executor.attempt(job, environment, len(attempts) + 1, here, alone, pick, port_taken)
                alone, port_taken = attempt.retry_alone, attempt.port_taken
                if attempt.ended == "timeout" and not crowded():
                    # Nothing else is to blame, so it counts: if the next attempt passes, that is flaky.
                    attempt = dataclasses.replace(attempt, retry_alone=False)
            if not (here / attempt.log).exists() or attempt.ended in ("error", "unsupported"):
                with (here / attempt.log).open("a", encoding="utf-8") as log:
                    log.write(f"cumatrix: {job.secrets.mask(attempt.reason)}\n")
            attempts.append(_record(attempt, job, folder, ready))
            if attempt.ended == "interrupted":
                raise Interrupted
            if alone:
                pick = testing.rest(attempt)
            elif job.scenario.pytest is not None and (more := testing.follow_up(job, attempts[begun:])):
                pick = more
            else:
                repeats, pick, begun = repeats + 1, Pick(job.only), len(attempts)
        return attempts


def _needs_confirming(job: Job, attempts: Sequence[Attempt]) -> bool:
    """Whether it has failed unexpectedly, and only once. Single tests have been run again already."""
    firsts = [each for each in attempts if each.ended in _RAN and each.pick.kind == "first"]
    if not job.retries or len(firsts) != 1 or attempts[-1].ended not in _RAN:
        return False
    (first,) = firsts
    if any(test.collecting for test in testing.surprises(job, first)):
        return True
    of_tests = first.running or first.finish == "slow" or any(test.unwell for test in first.tests)
    return first.status != 0 and not (of_tests or first.marks or job.expects(first))


def _unrecorded(error: OSError) -> Attempt:
    return Attempt(1, "error", reason=disk.in_words(error))


def _after_check(attempt: Attempt) -> Refusal | None:
    """A build that isn't known to be sound would fail scenarios that aren't at fault."""
    if attempt.ended == "error":
        return Refusal("error", f"Its source build couldn't be checked: {attempt.reason}")
    if attempt.status != 0:
        return Refusal("unsupported", f"Its source build fails the check: {attempt.reason}")
    return None


def _begin(job: Job, folder: Path) -> Path:
    disk.write_json(folder / job.folder / "job.json", job.as_json())
    return folder / job.folder


def _record(attempt: Attempt, job: Job, folder: Path, ready: Ready | None) -> Attempt:
    attempt = dataclasses.replace(attempt.masked(job.secrets), probe=ready.probe if ready else None)
    disk.write_json(folder / job.folder / f"attempt-{attempt.number}.json", attempt.as_json(job.secrets))
    return attempt
