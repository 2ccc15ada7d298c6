"""The lines that a run prints as its jobs end."""

import collections
from collections.abc import Sequence

from harness.jobs.job import Job
from harness.matrix.cells import describe
from harness.reporting import skips, table
from harness.reporting.plain_text import fitted
from harness.results.judge import Result
from harness.results.nodes import describe_nodes
from harness.runtimes.names import WINE

_MOST_SKIP_REASONS = 5


class ProgressLines:
    """Numbers the jobs that are really run, from 1. Those that are refused at the outset, or cached, don't count."""

    def __init__(self, jobs: Sequence[Job], verbose: bool) -> None:
        self._verbose = verbose
        self._refusals = {job.order: job.refusal for job in jobs if job.refusal}
        self._to_run = len(jobs) - len(self._refusals)
        self._ended = 0
        self._skip_reasons: set[str] = set()

    def at_the_start(self) -> list[str]:
        """Account for the jobs that will get no line."""
        outcomes = collections.Counter(refusal.ended for refusal in self._refusals.values())
        if not outcomes:
            return []
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
        reasons = [refusal.reason for refusal in self._refusals.values() if refusal.ended == "skip"]
        return [f"{outcomes.total()} of them can't run here: {counts}.", *self._new_skip_reasons(reasons)]

    def for_job(self, job: Job, results: Sequence[Result]) -> list[str]:
        """Return the lines for a job that has ended, if it gets any."""
        if job.order in self._refusals:
            return []
        if results[0].cached:  # These come before any job is run.
            self._to_run -= 1
            return [f"[cached] {_describe(results)}"] if self._verbose else []
        self._ended += 1
        reasons = [result.reason for result in results if result.outcome == "skip"]
        return [f"[{self._ended}/{self._to_run}] {_describe(results)}", *self._new_skip_reasons(reasons)]

    def _new_skip_reasons(self, reasons: Sequence[str]) -> list[str]:
        lines = []
        for reason, count in collections.Counter(reasons).most_common():
            if reason not in self._skip_reasons and len(self._skip_reasons) < _MOST_SKIP_REASONS:
                self._skip_reasons.add(reason)
                lines.append(fitted(f"{count} skip: {skips.shortened(reason)}", 2))
        return lines


def _describe(results: Sequence[Result]) -> str:
    first = results[0]
    text = f"{table.counts(results)}: {first.scenario} in {describe(first.axes) or first.suite}"
    if first.gpus == "simulated":
        text += " (simulated GPUs)"
    if first.nodes > 1:
        text += f" ({describe_nodes(first.nodes, first.node_kind)})"
    if first.runtime == WINE:
        text += " (wine)"
    return text
