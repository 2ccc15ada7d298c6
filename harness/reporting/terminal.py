"""The `table` format: each suite's table as a run shows it, once for each kind of machine, and then what changed."""

import collections
import dataclasses
from collections.abc import Hashable, Sequence

from harness.reporting import last_lines, table, wording
from harness.reporting.plain_text import fitted
from harness.results.facts import EnvironmentFacts
from harness.results.folder import Run
from harness.results.merge import Entry, Report
from harness.system.text import inert

_MOST_TRANSITIONS = 30


def render(report: Report, verbose: bool = False) -> str:
    """Return the report as text for a terminal."""
    parts = []
    for suite, entries in report.suites.items():
        # The rows of one table share their machine and their axes, and a suite's axes can change between runs.
        tables = collections.defaultdict(list)
        across_machines = {entry.run for entry in entries if entry.place.across_machines}
        for entry in entries:
            machine = (entry.run.machine_kind, entry.place.runtime, entry.run in across_machines)
            tables[machine, tuple(entry.result.axes)].append(entry)
        for table_entries in tables.values():
            parts.append(table.suite(_as_one_run(suite, table_entries), suite, verbose=verbose))
    table_count = len(parts)
    if report.transitions:
        parts += ["changes between runs", *_transitions(report), ""]
    parts += last_lines.skip_reasons(report.results, table_count)
    if not verbose:
        parts += last_lines.more_detail(report.results, "pass -v.")
    parts.append(last_lines.totals(report.results, report.failed_on))
    return inert("\n".join(parts))


def _transitions(report: Report) -> list[str]:
    lines = []
    for transition in report.transitions[:_MOST_TRANSITIONS]:
        new = transition.new
        words = [
            new.run.facts.start_label,
            "REGRESSED" if transition.group == "regressed" else None,
            wording.scenario_name(new),
            new.result.test,
            wording.location(report, new),
        ]
        subject = " ".join(filter(None, words))
        lines.append(fitted(f"{subject}: {transition.old.result.outcome} -> {new.result.outcome}", 2))
    if len(report.transitions) > _MOST_TRANSITIONS:
        lines.append(f"  and {len(report.transitions) - _MOST_TRANSITIONS} more, which --format json lists")
    return lines


def _as_one_run(suite: str, entries: Sequence[Entry]) -> Run:
    """Put entries from several runs into one, which is what `table.suite` draws."""
    runs = sorted({entry.run for entry in entries}, key=lambda run: run.facts.started)
    environments: dict[str, EnvironmentFacts] = {}
    consecutive: dict[str, list[Sequence[str]]] = {}
    for run in runs:
        environments.update(run.facts.environments)
        for axis, release_lists in run.facts.consecutive.items():
            consecutive.setdefault(axis, []).extend(release_lists)
    suites = {suite: table.scenario_order(runs, suite)}
    facts = dataclasses.replace(runs[-1].facts, suites=suites, environments=environments, consecutive=consecutive)

    job_numbers: dict[Hashable, int] = {}
    results = []
    for entry in entries:
        result = entry.result
        order = job_numbers.setdefault((entry.cell, result.scenario, entry.place), len(job_numbers))
        logs = [_log_path(entry.run, log) for log in result.logs or [result.log]]
        results.append(dataclasses.replace(result, order=order, log=_log_path(entry.run, result.log), logs=logs))
    return Run(runs[-1].folder, facts, results)


def _log_path(run: Run, log: str) -> str:
    if run.excerpts is not None:
        return ""  # The run came from a report, so there is no file to point at.
    return str((run.folder / log).absolute())
