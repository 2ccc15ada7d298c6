"""The notes under a suite's table: each distinct fault once, with its error, where it shows, and what to type next."""

import collections
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from harness.execution.output import masked
from harness.matrix.cells import describe
from harness.progress import counted
from harness.reporting import notes
from harness.reporting.next_commands import Commands, Defaults
from harness.reporting.plain_text import fitted
from harness.reporting.where_it_broke import Gap, Locator, Place, Whereabouts, listed
from harness.results.folder import Run
from harness.results.judge import Result
from harness.system.paths import short_path

# Limits that --verbose lifts.
_MOST_FAULTS = 20
_MOST_PLACES = 6
_MOST_NAMES = 4

_FLAKY_REPEATS = 10
# Native loggers name the file and line that wrote a message, and those move between releases.
_PLACE_IN_SOURCE = re.compile(r"\b\w+\.(?:c|cc|cpp|cu|h):\d+")
_WORST_FIRST = ("fail", "flaky", "error", "pass", "unsupported")
# For one subject, and for several.
_VERBS = {
    "fail": ("fails", "fail"),
    "flaky": ("is flaky", "are flaky"),
    "error": ("has no verdict", "have no verdict"),
    "pass": ("passes", "pass"),
    "unsupported": ("can't run", "can't run"),
}


@dataclass
class _Group:
    """The scenarios, or the tests, that show a fault in the same cells and in the same way."""

    whereabouts: Whereabouts
    results: list[Result] = field(default_factory=list)


def blocks(run: Run, results: Sequence[Result], defaults: Defaults, verbose: bool) -> list[str]:
    """Return a block of text for each fault among the results of one table, the worst first."""
    faults = _faults(results, with_xfails=verbose)
    writer = _Writer(run, results, defaults, verbose)
    shown = faults if verbose else faults[:_MOST_FAULTS]
    texts = ["\n".join(writer.describe(fault)) for fault in shown]
    if len(shown) < len(faults):
        texts.append(f"And {counted(len(faults) - len(shown), 'more fault')}.")
    return texts


def has_command(result: Result) -> bool:
    """Say whether there is any point in running a result again."""
    if result.outcome == "pass":
        return not result.expected
    return result.outcome in ("fail", "flaky", "error") and not result.xfail


def _faults(results: Sequence[Result], with_xfails: bool) -> list[list[Result]]:
    """Group the results that need explaining. Failures that differ only in numbers or paths are one fault."""
    faults = collections.defaultdict(list)
    for result in results:
        if result.outcome == "skip" or (result.expected and not result.reason):
            continue
        if result.xfail and result.expected and not with_xfails:
            continue
        reason = notes.reason(result)
        if result.outcome in ("fail", "flaky"):
            reason = masked(_PLACE_IN_SOURCE.sub("/", reason))
        faults[result.outcome, result.xfail, reason].append(result)
    for fault in faults.values():
        fault.sort(key=lambda result: result.expected)
    return sorted(faults.values(), key=lambda fault: _rank(fault[0]))


def _rank(result: Result) -> tuple[bool, bool, int]:
    return result.expected, result.xfail, _WORST_FIRST.index(result.outcome)


def _label(result: Result) -> str:
    if result.outcome == "fail" and result.known_bad and not result.expected:
        return "FAIL without the known symptom"
    return notes.word(result)


class _Writer:
    """Words the faults of one table."""

    def __init__(self, run: Run, results: Sequence[Result], defaults: Defaults, verbose: bool) -> None:
        self._run = run
        self._locator = Locator(run, results)
        self._commands = Commands(run, defaults)
        self._verbose = verbose

    def describe(self, fault: Sequence[Result]) -> list[str]:
        """Return the lines for one fault. Its unexpected results come first."""
        first = fault[0]
        heading = f"{_label(first)}: {notes.reason(first)}"
        if any(notes.reason(result) != notes.reason(first) for result in fault):
            heading += " (its numbers or paths vary)"
        groups = self._groups(fault)
        lines = [fitted(heading, hanging=4), *self._describe_groups(groups, _label(first))]
        if has_command(first):
            gaps = [gap for group in groups for gap in group.whereabouts.gaps if gap.bad.expected == first.expected]
            lines += self._next_steps(fault, gaps)
        return lines

    def _groups(self, fault: Sequence[Result]) -> list[_Group]:
        by_subject = collections.defaultdict(list)
        for result in fault:
            manner = (result.test is None, _label(result), notes.caveat(result))
            by_subject[manner, result.scenario, result.test, result.gpus == "simulated"].append(result)
        groups: dict[Hashable, _Group] = {}
        for (manner, *_), showings in by_subject.items():
            whereabouts = self._locator.locate(showings)
            # Places name only the first few cells, so they aren't enough to tell that two subjects fare alike.
            cells = tuple(tuple(result.axes.values()) for result in showings)
            groups.setdefault((manner, cells, whereabouts.places), _Group(whereabouts)).results.extend(showings)
        return list(groups.values())

    def _describe_groups(self, groups: Sequence[_Group], heading_label: str) -> list[str]:
        lines = []
        places_left = sum(len(group.whereabouts.places) for group in groups)
        room = places_left if self._verbose else _MOST_PLACES
        for group in groups:
            places = group.whereabouts.places[:room]
            if not places:
                break
            room -= len(places)
            places_left -= len(places)
            lines += self._describe_group(group.results, places, heading_label)
        if places_left:
            lines.append(f"  And in {counted(places_left, 'more place')}.")
        return lines

    def _describe_group(self, results: Sequence[Result], places: Sequence[Place], heading_label: str) -> list[str]:
        first = results[0]
        scenarios = self._scenario_names(results)
        tests = list(dict.fromkeys(result.test for result in results if result.test))
        subject = listed(self._first_few(scenarios))
        if tests:
            subject = f"{counted(len(tests), 'test')} in {subject}"
        if _label(first) != heading_label:
            subject = f"{_label(first)}: {subject}"
        singular, plural = _VERBS[first.outcome]
        verb = singular if len(tests or scenarios) == 1 else plural

        lines = []
        for place in places:
            lines.append(fitted(f"{subject} {verb} {place.cells}", 2))
            lines += [fitted(sentence, 4) for sentence in place.history]
        lines += [fitted(test, 6) for test in self._first_few(tests)]
        if notes.caveat(first):
            lines.append(fitted(notes.caveat(first), 2))
        return lines

    def _scenario_names(self, results: Sequence[Result]) -> list[str]:
        names = []
        for result in results:
            names.append(f"{result.scenario} (simulated GPUs)" if result.gpus == "simulated" else result.scenario)
        return list(dict.fromkeys(names))

    def _first_few(self, names: Sequence[str]) -> Sequence[str]:
        if self._verbose or len(names) <= _MOST_NAMES:
            return names
        return [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} others"]

    def _next_steps(self, fault: Sequence[Result], gaps: Sequence[Gap]) -> list[str]:
        """Return the most useful command: a search if releases are left to try, and otherwise a rerun."""
        lines = []
        if gaps:
            gap = min(gaps, key=lambda gap: gap.is_fix)
            lines.append(f"  narrow it: {self._commands.bisect(gap.axis, good=gap.good, bad=gap.bad)}")
        if not self._verbose:
            return lines or [f"  rerun: {self._rerun(fault[0])}"]

        if fault[0].outcome in ("fail", "flaky") and not self._run.facts.in_env:
            lines.append(f"  look inside: {self._commands.shell(fault[0])}")
        for result in fault:
            lines.append(fitted(f"{result.test or result.scenario} in {describe(result.axes) or 'the one cell'}", 2))
            if notes.reason(result) != notes.reason(fault[0]):
                lines.append(fitted(notes.reason(result), 4))
            logs = result.logs if result.outcome == "flaky" else [result.log]
            lines += [f"    log: {short_path(self._run.folder / log)}" for log in logs if log]
            lines.append(f"    rerun: {self._rerun(result)}")
        return lines

    def _rerun(self, result: Result) -> str:
        return self._commands.rerun(result, repeat=_FLAKY_REPEATS if result.outcome == "flaky" else 1)
