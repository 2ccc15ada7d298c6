"""Says why results were skipped: each distinct reason once, with a count."""

import collections
from collections.abc import Sequence

from harness.progress import and_more, counted
from harness.reasons import UNMODELLED, ReasonCode
from harness.reporting import notes
from harness.reporting.plain_text import fitted
from harness.results.judge import Result

# Limits that --verbose lifts.
_MOST_REASONS = 8
_MOST_REASONS_AT_THE_END = 3
_MOST_TESTS_NAMED = 3
_LONGEST_REASON = 200


def by_reason(results: Sequence[Result]) -> list[list[Result]]:
    """Group the skips. What is unexpected comes first, then what pytest wasn't told to skip, and then the commonest."""
    groups = collections.defaultdict(list)
    for result in results:
        if result.outcome == "skip":
            groups[result.expected, result.reason].append(result)

    def rank(group: Sequence[Result]) -> tuple[bool, bool, int]:
        return group[0].expected, group[0].reason_code is ReasonCode.TEST_SKIPPED, -len(group)

    return sorted(groups.values(), key=rank)


def shortened(reason: str) -> str:
    """Return a skip's reason on one line, and cut short if it is long."""
    text = " ".join(reason.split()) or "No reason was given."
    if len(text) <= _LONGEST_REASON:
        return text
    return f"{text[:_LONGEST_REASON]}..."


def under_table(results: Sequence[Result], verbose: bool) -> list[str]:
    """Return the lines for the skips of one table. They name the tests that the simulator or Wine couldn't serve."""
    groups = by_reason(results)
    shown = groups if verbose else groups[:_MOST_REASONS]
    lines = []
    for group in shown:
        first = group[0]
        scenarios = and_more(list(dict.fromkeys(result.scenario for result in group)))
        reason = first.reason if verbose and first.reason else shortened(first.reason)
        lines.append(fitted(f"{len(group)} {notes.word(first)} in {scenarios}: {reason}"))
        for caveat in dict.fromkeys(filter(None, map(notes.caveat, group))):
            lines.append(fitted(caveat, 2))
        tests = list(dict.fromkeys(result.test for result in group if result.test))
        if not verbose and first.reason_code not in UNMODELLED:
            continue
        if not verbose and len(tests) > _MOST_TESTS_NAMED + 1:
            tests[_MOST_TESTS_NAMED:] = [f"{len(tests) - _MOST_TESTS_NAMED} others"]
        lines += [fitted(test, 6) for test in tests]
    return lines + _others(groups[len(shown) :])


def at_the_end(results: Sequence[Result]) -> list[str]:
    """Return the lines that stand beside a whole run's totals."""
    groups = by_reason(results)
    lines = []
    for group in groups[:_MOST_REASONS_AT_THE_END]:
        lines.append(fitted(f"{len(group)} {notes.word(group[0])}: {shortened(group[0].reason)}"))
    return lines + _others(groups[_MOST_REASONS_AT_THE_END:])


def are_cut_short(results: Sequence[Result]) -> bool:
    """Say whether --verbose would give more of the reasons."""
    groups = by_reason(results)
    return len(groups) > _MOST_REASONS or any(len(group[0].reason) > _LONGEST_REASON for group in groups)


def _others(groups: Sequence[Sequence[Result]]) -> list[str]:
    if not groups:
        return []
    return [f"{sum(map(len, groups))} more skipped, for {counted(len(groups), 'other reason')}."]
