"""The words and sentences that several report formats share."""

import collections
from collections.abc import Mapping, Sequence

from harness.matrix.cells import describe
from harness.progress import and_more, counted
from harness.results import fail_on
from harness.results.folder import Run
from harness.results.judge import Result
from harness.results.merge import Entry, Report
from harness.results.missing import Gap, split_key
from harness.runtimes.names import WINE

# A skip ranks below a pass, so that one skipped test doesn't hide that the others passed.
_WORST_KIND_FIRST = ("fail", "flaky", "error", "surprise", "known", "pass", "unsupported", "skip")
# In the order in which a tally lists them.
_KIND_NAMES = {
    "pass": "pass",
    "known": "known fail",
    "fail": "fail",
    "surprise": "unexpected pass",
    "flaky": "flaky",
    "skip": "skip",
    "unsupported": "unsupported",
    "error": "error",
}
_MOST_PACKAGES_NAMED = 8


def kind(result: Result) -> str:
    """Return how a result looks: its outcome, or `known` for an expected failure, or `surprise` for an unexpected pass.

    Kinds choose colours and marks, and are the site's CSS classes.
    """
    if result.outcome == "fail" and result.expected:
        return "known"
    if result.outcome == "pass" and not result.expected:
        return "surprise"
    return result.outcome


def worst_kind(results: Sequence[Result]) -> str:
    """Return the kind that stands for several results. What is unexpected counts first, and pytest's xfails last."""
    candidates = [result for result in results if not result.xfail] or results
    candidates = [result for result in candidates if not result.expected] or candidates
    return min(map(kind, candidates), key=_WORST_KIND_FIRST.index)


def tally(results: Sequence[Result]) -> dict[str, str]:
    """Return a count such as `7 known fail` for each kind that is among the results."""
    counts = collections.Counter(map(kind, results))
    return {key: f"{counts[key]} {name}" for key, name in _KIND_NAMES.items() if counts[key]}


def headline(report: Report) -> str:
    """Sum up a report in a few words, such as `1 regression, 2 errors`."""
    counts = {
        "regression": len(report.regressions),
        "unexpected result": sum(not result.expected and result.outcome != "error" for result in report.results),
        "error": sum(result.outcome == "error" for result in report.results),
    }
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    if fail_on.SIMULATED in report.failed_on:
        parts.append("not on real GPUs")
    if report.gaps or report.left_out:
        parts.append("incomplete")
    if parts:
        return ", ".join(parts)
    if any(result.outcome in ("pass", "fail") for result in report.results):
        return "all as expected"
    return "no scenario ran"


def run_count(report: Report) -> str:
    """Count a report's runs. The shards of one split are one run."""
    if all(run.facts.shard for run in report.runs) and len(set(map(split_key, report.runs))) == 1:
        return f"1 run, in {counted(len(report.runs), 'shard')}"
    return counted(len(report.runs), "run")


def machine(run: Run, with_wine: bool = True) -> str:
    """Describe a run's GPUs and runtime."""
    gpus = "no real GPU"
    if run.hardware:
        gpus = f"{run.hardware}, driver {run.facts.gpus.driver}"
    runtimes = [run.facts.runtime.name]
    if with_wine and WINE not in runtimes and any(result.runtime == WINE for result in run.results):
        runtimes.append(WINE)
    return f"{gpus}; {' and '.join(runtimes)} runtime"


def warnings(report: Report) -> list[str]:
    """Return the warnings of all the report's runs, each with its run's time."""
    lines = []
    for run in report.runs:
        for warning in run.warnings:
            lines.append(f"The run of {run.facts.start_label}: {warning}")
    return list(dict.fromkeys(lines))


def scenario_name(entry: Entry) -> str:
    """Name an entry's scenario, with its suite."""
    return f"{entry.result.suite} / {entry.result.scenario}"


def cell_name(suite: str, axes: Mapping[str, str]) -> str:
    """Name a cell, with its suite."""
    if not axes:
        return suite
    return f"{suite}: {describe(axes)}"


def location(report: Report, entry: Entry) -> str:
    """Say in which cell, and on which GPUs, a result was got."""
    cell = describe(entry.result.axes)
    label = report.label(entry)
    if not label:
        return cell
    return f"{cell} ({label})".lstrip()


def changed_packages(report: Report, old: Entry, new: Entry) -> str:
    """Say which packages differ between the cells of two entries. Say nothing if either cell didn't resolve."""
    if not old.result.environment or not new.result.environment:
        return ""
    changes = []
    for change in report.differences(old, new):
        changes.append(f"{change.package} {change.old or 'none'} → {change.new or 'none'}")
    if not changes:
        return "No package changed."
    return f"Changed: {and_more(changes, _MOST_PACKAGES_NAMED)}."


def missing_results(gap: Gap, most_cells: int = 20) -> str:
    """Say why results are missing, and in which cells."""
    if not gap.cells:
        return f"{gap.why}."
    cells = []
    for cell in gap.cells[:most_cells]:
        cells.append(f"{cell_name(cell.suite, cell.axes)} ({', '.join(cell.scenarios)})")
    if len(gap.cells) > most_cells:
        cells.append(f"and {len(gap.cells) - most_cells} more")
    return f"{gap.why}. No result in {counted(len(gap.cells), 'cell')}: {'; '.join(cells)}."
