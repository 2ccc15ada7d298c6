"""`run`."""

import collections
import contextlib
import os
from collections.abc import Callable, Sequence

from harness import disk, planning, text
from harness.commands import facts, in_env
from harness.commands.workspace import RunOptions, Workspace
from harness.environments.installed import survey
from harness.errors import Fault, Interrupted
from harness.gpus import supply as supplies
from harness.gpus.discover import discover
from harness.gpus.leases import Leases
from harness.matrix.selection import Selection
from harness.progress import Progress, counted
from harness.reporting import table
from harness.reporting.grid import paragraph
from harness.results import folder as folders
from harness.results.folder import Run
from harness.results.judge import Result, exit_status
from harness.results.tests import judge_all
from harness.runtimes.choose import choose
from harness.runtimes.existing import Existing
from harness.runtimes.protocol import Runtime
from harness.scheduling.builder import Builder
from harness.scheduling.execute import Executor
from harness.scheduling.job import Attempt, Job, Scheduler
from harness.scheduling.pool import Pool
from harness.sharding import WHOLE

_LOG_LINES = 60


def run(workspace: Workspace, selection: Selection, options: RunOptions) -> int:
    progress, store = workspace.progress, workspace.store
    gpus = supplies.check_spelling(options.gpus)
    if options.out:
        folders.check_unused(options.out)
    supply = supplies.supply(gpus, options.strict, discover)
    runtime: Runtime
    if options.in_env:
        in_env.check(selection, options)
        installed = survey("--in-env", options.in_env, isolated=True)
        planned, runtime = in_env.plan(workspace, selection, installed), Existing(store, installed.path)
        progress.say(f"Runtime: local, in {installed.path} as it stands.")
    else:
        planned = workspace.ready(selection, options.locked, options.shard)
        runtime = choose(options.runtime, options.base_image, store, progress)

    with contextlib.closing(runtime):
        source, isolated = workspace.file.folder, runtime.isolates_gpus
        jobs = planning.jobs(source, planned, supply, isolated, options.repeat, selection.tests)
        jobs = [job for job in jobs if job.shard == options.shard.index]
        jobs = in_env.without_downloads(workspace, jobs) if options.in_env else jobs
        if any(job.scenario.gpus or job.gpus != supplies.Share() for job in jobs):
            progress.say(f"GPUs: {supply.why}")
        workers = options.workers or min(len(os.sched_getaffinity(0)), 8)
        cells = counted(len(options.shard.own(planned)), "cell")
        progress.say(f"{counted(len(jobs), 'result')} to get in {cells}, {workers} at a time.")
        folder = folders.create(options.out, workspace.file.folder)
        start = Run(folder, facts.gather(workspace, selection, planned, jobs, runtime, supply, options), [])
        executor = Executor(runtime, Leases(supply.gpus), store)
        pool = Pool(
            (in_env.AsItStands if options.in_env else Builder)(store, runtime, progress), executor, workers, progress
        )
        finished, stored = _record(pool, jobs, start, options, progress)

    status = Interrupted.exit_status if finished.facts["interrupted"] else exit_status(finished.results)
    if status == 2:
        progress.warn("No scenario could run here, so this run shows nothing." if jobs else options.shard.why_empty)
        status = 2 if options.shard == WHOLE else 0  # The others may have run some. `report --check` tells.
    status = status or (0 if stored else Fault.exit_status)
    if missing := len(jobs) - len({result.order for result in finished.results}):
        progress.warn(f"Interrupted: {missing} of {counted(len(jobs), 'result')} got no verdict.")
    progress.say(f"The run is in {folder}")
    if options.form == "json":
        progress.emit(text.inert_json(finished.render()))
    elif options.form != "table":
        from harness.commands import reporting

        reporting.show(finished, options.form, progress)
    footer = progress.show if options.form == "table" else progress.say
    left_out = [name for name, suite in workspace.file.suites.items() if not suite.default]
    if left_out and not selection.all and not selection.suites:
        footer(paragraph(f"Not run by default: {', '.join(left_out)}. Pass --all, or --suite NAME."))
    footer(table.summary(finished.results))
    return status


def _record(
    scheduler: Scheduler, jobs: Sequence[Job], start: Run, options: RunOptions, progress: Progress
) -> tuple[Run, bool]:
    """Judge and store each result as it ends, and show each suite's table as it ends. Says if all is stored."""
    results: list[Result] = []
    left = collections.Counter(job.suite for job in jobs)

    unstored: list[str] = []

    def store(write: Callable[[], None]) -> None:
        """A full disk loses no verdict: the table still has it."""
        try:
            write()
        except OSError as error:
            if not unstored:
                progress.warn(f"Not every result can be stored in {start.folder}. {disk.in_words(error)}")
            unstored.append(str(error))

    def show(suite: str) -> None:
        if options.form == "table":
            progress.show("\n" + table.suite(Run(start.folder, start.facts, results), suite))

    def finished(job: Job, attempts: Sequence[Attempt]) -> None:
        own = judge_all(job, attempts, start.facts["runtime"]["name"], options.strict)
        store(lambda: folders.write_results(start.folder, own))
        results.extend(own)
        left[job.suite] -= 1
        advance(ended := len(jobs) - left.total())
        if not job.refusal:
            progress.say(f"[{ended}/{len(jobs)}] {table.line(own)}")
        if progress.verbose and (failed := next((each for each in own if not each.expected), None)):
            lines = (start.excerpt(failed.log, passed=False) or "").splitlines()
            progress.say("\n".join(f"  | {line}" for line in lines[-_LOG_LINES:]))
        if not left[job.suite]:
            show(job.suite)

    folders.write_run(start)
    interrupted = False
    with progress.task("Results", len(jobs)) as advance:
        try:
            scheduler.run(jobs, start.folder, finished)
        except (KeyboardInterrupt, Interrupted):
            interrupted = True
    for suite in dict.fromkeys(result.suite for result in results if left[result.suite]):
        show(suite)
    ending = {"finished": facts.now(), "interrupted": interrupted}
    whole = Run(start.folder, {**start.facts, **ending}, sorted(results, key=lambda result: result.order))
    failures = len(unstored)
    store(lambda: folders.write_run(whole))
    return whole, len(unstored) == failures
