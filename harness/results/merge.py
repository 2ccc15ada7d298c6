"""Merging many runs into one report: the newest result of each thing that was run, linked to those before it."""

import collections
import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.known_faults.catalogue import KnownFault
from harness.results import changes, compare, fail_on
from harness.results.facts import Setting
from harness.results.folder import Run
from harness.results.judge import Result
from harness.results.missing import Gap, find_gaps
from harness.results.nodes import describe_nodes
from harness.runtimes.names import WINE

SIMULATED = "simulated"

CellKey = tuple[str, frozenset[tuple[str, str]]]


def cell_key(suite: str, axes: Mapping[str, str]) -> CellKey:
    """Return a key that is the same for a cell in every run, whatever the order of its axes."""
    return suite, frozenset(axes.items())


class Place(NamedTuple):
    """Where a result was got. A result replaces an earlier one only from the same place."""

    gpus: str
    """`simulated`, the real GPUs such as `2 x H100`, or nothing."""
    runtime: str
    across_machines: bool = False
    """Whether it needs several nodes, and a cluster was to supply them."""


@dataclass(eq=False, slots=True)
class Entry:
    """A result in a report, with the run that it came from."""

    result: Result
    run: Run
    place: Place
    previous: "Entry | None" = None
    """The result of the same thing in an earlier run."""

    @property
    def cell(self) -> CellKey:
        """The key of the result's cell."""
        return cell_key(self.result.suite, self.result.axes)

    @property
    def setting(self) -> Setting:
        """What is particular about the machine that its scenario asks for."""
        return self.run.facts.settings.get(self.result.suite, {}).get(self.result.scenario, {})

    @property
    def about(self) -> str:
        """What its scenario checks. An old run may not say."""
        return self.run.facts.about.get(self.result.suite, {}).get(self.result.scenario, "")

    @property
    def last_conclusive(self) -> "Entry":
        """This entry or, if it is an `error` or a `skip`, the last one before it that wasn't."""
        entry = self
        while entry.previous and entry.result.outcome in compare.INCONCLUSIVE:
            entry = entry.previous
        return entry

    @property
    def history(self) -> list["Entry"]:
        """The entries before this one, oldest first, and then this one."""
        entries = [self]
        while entries[-1].previous:
            entries.append(entries[-1].previous)
        return entries[::-1]


@dataclass(frozen=True)
class Transition:
    """A change of outcome from one run to a later one."""

    old: Entry
    new: Entry
    group: compare.Group
    changes: Sequence[changes.Change]


@dataclass(frozen=True)
class Report:
    """Merged runs. Every report format renders this value."""

    runs: Sequence[Run]
    """Oldest first."""
    entries: Sequence[Entry]
    """The results that stand, in the order in which to show them."""
    earlier: Sequence[Entry]
    """The results that later ones replaced."""
    gaps: Sequence[Gap]
    left_out: Sequence[str] = ()
    """Why each run that couldn't be read is absent."""
    own_faults: Mapping[str, KnownFault] = field(default_factory=dict)
    """The publisher's own explanations of failures, by name."""
    _differences: compare.PackageDifferences = field(default_factory=compare.PackageDifferences)

    @functools.cached_property
    def results(self) -> list[Result]:
        """The results that stand."""
        return [entry.result for entry in self.entries]

    @functools.cached_property
    def suites(self) -> dict[str, list[Entry]]:
        """The entries that stand, by suite."""
        suites: dict[str, list[Entry]] = {}
        for entry in self.entries:
            suites.setdefault(entry.result.suite, []).append(entry)
        return suites

    @property
    def has_wine_results(self) -> bool:
        """Whether any result that stands is of a Windows cell."""
        return any(result.runtime == WINE for result in self.results)

    @property
    def has_simulated_results(self) -> bool:
        """Whether any result that stands was got on simulated GPUs."""
        return any(result.gpus == SIMULATED for result in self.results)

    @functools.cached_property
    def concerns_gpus(self) -> bool:
        """Whether any result had GPUs or CUDA, so that a reader might take the others to have had them too."""
        return any(result.gpus != "none" or (result.probe or {}).get("cuda") for result in self.results)

    @functools.cached_property
    def failed_on(self) -> Mapping[str, int]:
        """As `Run.failed_on`, of the results that stand. Each is held to the `--fail-on` of its own run."""
        counts: collections.Counter[str] = collections.Counter()
        for entry in self.entries:
            if entry.run.facts.fail_on:
                counts.update(fail_on.matches(entry.result, entry.run.facts.fail_on))
        return counts

    @functools.cached_property
    def transitions(self) -> list[Transition]:
        """Every change of outcome, newest first."""
        transitions = []
        for new in (*self.entries, *self.earlier):
            old = new.previous
            if old is None or old.result.outcome == new.result.outcome:
                continue
            # An `error` or a `skip` between two verdicts must not hide that they differ.
            group = compare.assess(old.last_conclusive.result, new.result).group
            if group in ("regressed", "fixed"):
                old = old.last_conclusive
            transitions.append(Transition(old, new, group, self.differences(old, new)))
        return sorted(transitions, key=lambda transition: transition.new.run.facts.started, reverse=True)

    @functools.cached_property
    def regressions(self) -> list[Transition]:
        """The regressions that the newest results brought."""
        # An entry can stand and still have a successor: `latest` has moved on to another release since.
        succeeded = {entry.previous for entry in (*self.entries, *self.earlier)}
        newest = set(self.entries) - succeeded
        return [change for change in self.transitions if change.group == "regressed" and change.new in newest]

    def differences(self, old: Entry, new: Entry) -> list[changes.Change]:
        """Return the packages that differ between the cells of two entries."""
        return self._differences.between(old.run, old.result, new.run, new.result)

    def label(self, entry: Entry, simulated: str = SIMULATED) -> str:
        """Return what to show beside a result: its GPUs, its nodes, and its runtime if that needs saying.

        `simulated` is what to call simulated GPUs.
        """
        parts = []
        if entry.result.gpus == SIMULATED:
            parts.append(simulated)
        elif entry.place.gpus:
            parts.append(entry.place.gpus)
        if entry.result.nodes > 1:
            parts.append(describe_nodes(entry.result.nodes, entry.result.node_kind))
        if self.has_several_runtimes or entry.place.runtime == WINE:
            parts.append(entry.place.runtime)
        return ", ".join(parts)

    @functools.cached_property
    def has_several_runtimes(self) -> bool:
        """Whether results have to be told apart by their runtimes. Wine is always named, so it doesn't count."""
        return len({entry.place.runtime for entry in self.entries} - {WINE}) > 1


class _JobKeys(NamedTuple):
    """Two keys for one scenario in one cell and place. They are equal unless a word like `latest` chose the cell."""

    by_version: Hashable
    by_alias: Hashable


# The entries of one job, by test. The scenario's own result has the key None.
_JobEntries = dict[str | None, Entry]


def merge(runs: Sequence[Run], left_out: Sequence[str] = ()) -> Report:
    """Merge runs, given in any order, into one report."""
    runs = _distinct_by_start(runs)
    standing: dict[Hashable, _JobEntries] = {}
    last_seen: dict[Hashable, _JobEntries] = collections.defaultdict(dict)
    all_entries: list[Entry] = []
    for run in runs:
        for keys, entries in _entries_by_job(run).items():
            for test, entry in entries.items():
                same_version = _predecessor(last_seen[keys.by_version], test)
                entry.previous = same_version or _predecessor(last_seen[keys.by_alias], test)
            all_entries.extend(entries.values())

            # A run of some tests leaves the other tests' results standing. A run of all drops the tests that are gone.
            if run.chose_tests_of(next(iter(entries.values())).result):
                entries = standing.get(keys.by_version, {}) | entries
            standing[keys.by_version] = entries

            # A test is remembered through runs that lack it. The scenario's own result is not.
            for key in set(keys):
                last_seen[key].pop(None, None)
                last_seen[key].update(entries)

    current = _in_display_order(runs, [entry for entries in standing.values() for entry in entries.values()])
    current_set = set(current)
    earlier = [entry for entry in all_entries if entry not in current_set]
    return Report(runs, current, earlier, find_gaps(runs), left_out)


def _distinct_by_start(runs: Sequence[Run]) -> list[Run]:
    """A run may be given twice, as a folder and inside a report. Keep the fuller copy, or else the folder."""
    by_id = {}
    for run in sorted(runs, key=lambda run: (len(run.results), run.excerpts is None)):
        by_id[run.facts.id] = run
    return sorted(by_id.values(), key=lambda run: (run.facts.started, run.facts.id))


def _predecessor(earlier: _JobEntries, test: str | None) -> Entry | None:
    """Find what a result follows, among the earlier entries of its job."""
    is_single_test = test is not None and "::" in test
    if test in earlier or is_single_test:
        return earlier.get(test)
    # A cell that stops resolving, or a file that can't be collected, has one result where its tests had many.
    for name, entry in earlier.items():
        if name and entry.result.outcome == "pass" and (test is None or name.startswith(f"{test}::")):
            return entry
    return None


def _entries_by_job(run: Run) -> dict[_JobKeys, _JobEntries]:
    hardware = run.hardware
    jobs: dict[_JobKeys, _JobEntries] = {}
    for result in run.results:
        place = Place(
            gpus=_gpus_of(result, hardware),
            runtime="own environment" if run.facts.in_env else result.runtime,
            across_machines=result.nodes > 1 and run.facts.slurm is not None,
        )
        keys = _JobKeys(
            by_version=(cell_key(result.suite, result.axes), result.scenario, place),
            by_alias=(cell_key(result.suite, compare.aliased_axes(result)), result.scenario, place),
        )
        entries = jobs.setdefault(keys, {})
        test = result.test
        while test in entries:  # Redaction can make the names of two tests equal.
            test = f"{test}'"
        entries[test] = Entry(result, run, place)
    return jobs


def _gpus_of(result: Result, hardware: str) -> str:
    if result.gpus == SIMULATED:
        return SIMULATED
    if result.why_not_real:  # It ran as it would on a machine with no GPU.
        return ""
    return hardware


def _in_display_order(runs: Sequence[Run], entries: Sequence[Entry]) -> list[Entry]:
    """Sort entries as the run with the largest plan has its suites, cells and scenarios."""
    ranks: dict[Hashable, int] = {}
    for run in sorted(runs, key=lambda run: (len(run.facts.plan), run.facts.started), reverse=True):
        for suite, scenarios in run.facts.suites.items():
            ranks.setdefault(suite, len(ranks))
            for scenario in scenarios:
                ranks.setdefault((suite, scenario), len(ranks))
        for cell in run.facts.plan:
            ranks.setdefault(cell_key(cell.suite, cell.axes), len(ranks))
        for result in run.results:
            ranks.setdefault(cell_key(result.suite, result.axes), len(ranks))

    def rank(entry: Entry) -> tuple[int, int, int, Place]:
        suite = entry.result.suite
        return ranks[suite], ranks[entry.cell], ranks[suite, entry.result.scenario], entry.place

    return sorted(entries, key=rank)
