"""`run`."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from harness import planning, text
from harness.commands import facts, in_env
from harness.commands.recording import Recorder
from harness.commands.workspace import RunOptions, Workspace
from harness.environments.installed import survey
from harness.errors import Fault, Interrupted
from harness.gpus import supply as supplies
from harness.gpus.discover import discover
from harness.gpus.leases import Leases
from harness.matrix.selection import Selection
from harness.progress import counted
from harness.reporting import table
from harness.reporting.grid import paragraph
from harness.results import folder as folders
from harness.results.folder import Run
from harness.results.judge import exit_status
from harness.results.reuse import Reuse
from harness.results.tests import judge_all
from harness.runtimes.choose import choose
from harness.runtimes.existing import Existing
from harness.runtimes.protocol import Runtime
from harness.scheduling.agenda import Durations
from harness.scheduling.builder import Builder
from harness.scheduling.execute import Executor
from harness.scheduling.job import Attempt, Job
from harness.scheduling.pool import Pool
from harness.sharding import WHOLE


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
        jobs = [dataclasses.replace(job, threads=options.threads) for job in jobs]
        cells = counted(len(options.shard.own(planned)), "cell")
        progress.say(f"{counted(len(jobs), 'result')} to get in {cells}, {options.at_a_time} at a time.")
        folder = folders.create(options.out, workspace.file.folder)
        start = Run(folder, facts.gather(workspace, selection, planned, jobs, runtime, supply, options), [])
        recorder, interrupted = Recorder(start, jobs, options.form == "table", progress), False
        try:
            _get_results(workspace, jobs, runtime, supply, options, recorder, folder)
        except (KeyboardInterrupt, Interrupted):
            interrupted = True
        finished, stored = recorder.finish(interrupted)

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


def _get_results(
    workspace: Workspace,
    jobs: Sequence[Job],
    runtime: Runtime,
    supply: supplies.Supply,
    options: RunOptions,
    recorder: Recorder,
    folder: Path,
) -> None:
    """From the cache where it has them, and else by running."""
    progress, store, file = workspace.progress, workspace.store, workspace.file
    ours = [file.folder / path.name for path in (file.path, file.lock_path)]
    reuse = None if options.in_env else Reuse(workspace.cache, runtime, supply, options.strict, ours)
    left = []
    for job in jobs:
        if reuse:
            reuse.note(job)
        if reuse and not options.fresh and options.repeat == 1 and (recalled := reuse.recall(job, folder)):
            recorder.add(job, recalled)
        else:
            left.append(job)
    if len(left) < len(jobs):
        progress.say(f"{len(jobs) - len(left)} of them are cached. --fresh runs those too.")

    durations = Durations(workspace.cache, ours[0])
    builder = (in_env.AsItStands if options.in_env else Builder)(store, runtime, progress)
    pool = Pool(
        builder, Executor(runtime, Leases(supply.gpus), store), options.at_a_time, progress, dict(durations.seconds)
    )
    with progress.task("Results", len(jobs)) as advance:

        def finished(job: Job, attempts: Sequence[Attempt]) -> None:
            own = judge_all(job, attempts, runtime.name, options.strict)
            if reuse:
                reuse.remember(job, attempts, own, folder)
            durations.seconds[str(job.folder)] = round(sum(each.seconds for each in attempts), 1)
            recorder.add(job, own)
            advance(recorder.ended)

        pool.run(left, folder, finished)
    durations.save()
