"""What `run` and `collect` print."""

import shlex

from harness.api.recording import OnSuite
from harness.cli.options import RunFormat
from harness.jobs.shards import Shard
from harness.progress import Progress, counted
from harness.reporting import last_lines, table
from harness.reporting.next_commands import NO_DEFAULTS, Defaults
from harness.reporting.plain_text import paragraph
from harness.results.folder import Run
from harness.system import text
from harness.system.paths import short_path

_DETACHED_JSON_FORMAT = 1


def table_printer(form: RunFormat, progress: Progress, defaults: Defaults = NO_DEFAULTS) -> OnSuite | None:
    """Return a function that prints each suite's table as it is ready, if tables were asked for."""
    if form != RunFormat.table:
        return None
    return lambda run, suite: progress.show("\n" + table.suite(run, suite, defaults, progress.verbose))


def show_detached_run(run: Run, form: RunFormat, progress: Progress) -> None:
    """Print the folder of a run that stays in Slurm's queue, for a script to pass to `collect`."""
    if form == RunFormat.json:
        progress.emit(text.as_json({"format": _DETACHED_JSON_FORMAT, "run": str(run.folder)}))
    else:
        progress.emit(str(run.folder))


def show_run(run: Run, form: RunFormat, progress: Progress) -> None:
    """Print a run's warnings, its document if one was asked for, and its summary. The tables have come already."""
    if not run.facts.finished:  # It goes on in Slurm's queue, and the user has been told how to come back.
        return
    for warning in (*_coverage_warnings(run), *run.warnings):
        progress.warn(warning)
    progress.say(f"The run is in {run.folder}")
    if run.coverage:
        data_file = shlex.quote(short_path(run.coverage))
        progress.say(f"For the coverage of all cells: coverage combine --keep {data_file} && coverage report")

    if form == RunFormat.json:
        for line in run.json_lines():
            progress.emit(text.inert_json(line))
    elif form != RunFormat.table:
        from harness.reporting.output import render_run  # Only these formats need the report's libraries.

        progress.emit(render_run(run, form))

    # Standard output holds the document alone, if there is one.
    print_footer = progress.show if form == RunFormat.table else progress.say
    if run.suites_left_out:
        print_footer(paragraph(f"Not run by default: {', '.join(run.suites_left_out)}. Pass --all, or --suite NAME."))
    if form == RunFormat.table:
        for line in last_lines.skip_reasons(run.results, tables=len(run.suite_names)):
            progress.show(line)
        if run.stored and not progress.verbose:
            command = shlex.join(["cumatrix", "report", "-v", short_path(run.folder)])
            for line in last_lines.more_detail(run.results, command):
                progress.show(line)
    else:
        for line in last_lines.skip_reasons(run.results, tables=0):
            progress.warn(line)  # Even with --quiet, or a run of skips would look like a success.
    print_footer(last_lines.totals(run.results, run.failed_on))


def _coverage_warnings(run: Run) -> list[str]:
    facts = run.facts
    warnings = []
    if facts.shard and not facts.planned:
        warnings.append(Shard(facts.shard.index, facts.shard.count).why_empty)
    elif run.shows_nothing and not facts.interrupted:
        warnings.append("No scenario could run here, so this run shows nothing.")
    missing = facts.planned - run.jobs_ended
    if missing:
        warnings.append(f"Interrupted: {missing} of {counted(facts.planned, 'result')} got no verdict.")
    return warnings
