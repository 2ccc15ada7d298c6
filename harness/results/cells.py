"""A report's results by cell: which cells can be recommended, and what a recommendation leaves unknown."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from harness.frameworks import kernels, pytorch
from harness.matrix import values
from harness.results.facts import Package
from harness.results.merge import SIMULATED, CellKey, Entry, Report, cell_key
from harness.runtimes.names import WINE
from harness.system import disk

_ID_LENGTH = 10


@dataclass(eq=False)
class CellResults:
    """All the results that stand in one cell."""

    suite: str
    axes: Mapping[str, str]
    entries: list[Entry] = field(default_factory=list)
    incomplete: bool = False
    """Whether a scenario or some of its tests have no result, through a fault or because they weren't selected."""
    failing_suites: list[str] = field(default_factory=list)
    """The other suites that fail with these very versions."""

    @property
    def id(self) -> str:
        """A short name for the cell, which is the same in every report."""
        return disk.digest([self.suite, dict(self.axes)])[:_ID_LENGTH]

    @functools.cached_property
    def fails(self) -> bool:
        """Whether anything fails here. A later `skip` or `error` doesn't erase a failure."""
        for entry in self.entries:
            result = entry.last_conclusive.result
            if result.outcome in ("fail", "flaky") and not result.xfail:
                return True
        return False

    @functools.cached_property
    def passed(self) -> bool:
        """Whether something passed, nothing failed, and nothing is unknown but what the machine had to skip."""
        outcomes = {entry.result.outcome for entry in self.entries}
        if self.fails or self.incomplete or outcomes & {"error", "unsupported"}:
            return False
        return "pass" in outcomes

    @functools.cached_property
    def representative(self) -> Entry:
        """The entry whose packages stand for the cell: the newest pass, if there is one."""
        return max(self.entries, key=lambda entry: (entry.result.outcome == "pass", entry.run.facts.started))

    @property
    def packages(self) -> Sequence[Package]:
        """The packages of the cell."""
        return self.representative.run.packages(self.representative.result)

    @property
    def loaded_cuda(self) -> tuple[str, ...]:
        """The major and minor version of the CUDA runtime that the cell loaded, or nothing if it loaded none."""
        version = (self.representative.result.probe or {}).get("cuda")
        if not version:
            return ()
        return tuple(str(version).split(".")[:2])

    @functools.cached_property
    def torch(self) -> str | None:
        """The cell's version of torch, whether or not that is an axis."""
        if pytorch.DISTRIBUTION in self.axes:
            return self.axes[pytorch.DISTRIBUTION]
        for package in self.packages:
            if package["distribution"] == pytorch.DISTRIBUTION:
                return package["version"]
        return None

    def serves(self, capability: str) -> bool:
        """Say whether the cell is known to have kernels for a GPU. One with no torch asks nothing of it."""
        if self.torch is None:
            return True
        return kernels.has_kernels_for(self._architectures, capability)

    @property
    def _architectures(self) -> Sequence[str]:
        return (self.representative.result.probe or {}).get("architectures") or ()

    @property
    def age(self) -> tuple[Version, ...]:
        """A key that sorts newer cells last. The last axis counts most: people list the library under test last."""
        return tuple(map(values.age, self.axes.values()))[::-1]

    @property
    def caveats(self) -> list[str]:
        """A sentence for each thing that the cell's passing doesn't show."""
        passes = [entry for entry in self.entries if entry.result.outcome == "pass"]
        passed_anywhere = set(map(_subject, passes))
        passed_unsimulated = {_subject(entry) for entry in passes if entry.result.gpus != SIMULATED}

        simulated_only = []
        skipped_scenarios = []
        skipped_tests = set()
        xfailed_tests = set()
        for entry in self.entries:
            result = entry.result
            if result.outcome == "pass" and _subject(entry) not in passed_unsimulated:
                simulated_only.append(result.scenario)
            if _subject(entry) in passed_anywhere:
                continue
            if result.outcome == "skip" and result.test is None:
                skipped_scenarios.append(result.scenario)
            elif result.outcome == "skip":
                skipped_tests.add(result.test)
            if result.xfail:
                xfailed_tests.add(result.test)

        caveats = []
        if any(entry.result.runtime == WINE for entry in passes):
            caveats.append("Passed under Wine, which is not Windows.")
        if self.loaded_cuda and all(entry.result.gpus == "none" for entry in passes):
            caveats.append("Passed on CPUs only, with no GPU.")
        if simulated_only:
            caveats.append(f"Passed on simulated GPUs only: {_distinct(simulated_only)}.")
        cards = {entry.setting["card"]: entry.setting["capability"] for entry in passes if "card" in entry.setting}
        for card, capability in cards.items():
            if self._architectures and not self.serves(capability):
                caveats.append(f"This torch finds a {card}, but has no kernels for one, so it can't compute there.")
        if skipped_scenarios:
            caveats.append(f"Skipped, so untested: {_distinct(skipped_scenarios)}.")
        if skipped_tests:
            caveats.append(f"Tests that were skipped: {len(skipped_tests)}.")
        if xfailed_tests:
            caveats.append(f"Tests that fail as pytest expects: {len(xfailed_tests)}.")
        if self.passed and len({entry.result.environment for entry in passes}) > 1:
            caveats.append("Some passes are from another run, with other packages.")
        if self.failing_suites:
            caveats.append(f"These versions fail in: {_distinct(self.failing_suites)}.")
        return caveats


def _subject(entry: Entry) -> tuple[str, str | None]:
    """What was run, whichever machine ran it."""
    return entry.result.scenario, entry.result.test


def _distinct(names: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def by_cell(report: Report) -> list[CellResults]:
    """Group a report's results by cell, in the report's order."""
    cells: dict[CellKey, CellResults] = {}
    for entry in report.entries:
        key = entry.cell
        if key not in cells:
            cells[key] = CellResults(entry.result.suite, entry.result.axes)
        cells[key].entries.append(entry)

    applicable: dict[CellKey, set[str]] = {}
    for run in report.runs:
        for planned in run.facts.plan:
            applicable[cell_key(planned.suite, planned.axes)] = {*planned.scenarios, *planned.unselected}
    for key, cell in cells.items():
        cell.incomplete = _is_incomplete(cell, applicable.get(key, set()))

    _note_failures_in_other_suites(list(cells.values()))
    return list(cells.values())


def _is_incomplete(cell: CellResults, applicable: set[str]) -> bool:
    """Whether any scenario that applies to the cell has never been run there in full."""
    required = set(applicable)
    run_in_full = set()
    for entry in cell.entries:
        required.add(entry.result.scenario)
        for earlier in entry.history:
            if earlier.result.test is None or not earlier.run.chose_tests_of(earlier.result):
                run_in_full.add(entry.result.scenario)
    return not required <= run_in_full


def _note_failures_in_other_suites(cells: Sequence[CellResults]) -> None:
    """Tell each passing cell which suites have a failing cell that it agrees with on all of that cell's axes."""
    # Indexed by the axes' names and then by their values, so that thousands of cells needn't be compared pairwise.
    failing: dict[tuple[str, ...], dict[tuple[str, ...], list[str]]] = collections.defaultdict(dict)
    for cell in cells:
        if cell.fails and cell.axes:
            failing[tuple(cell.axes)].setdefault(tuple(cell.axes.values()), []).append(cell.suite)
    for cell in cells:
        if not cell.passed:
            continue
        for axis_names, suites_by_values in failing.items():
            axis_values = tuple(cell.axes.get(name, "") for name in axis_names)
            cell.failing_suites += suites_by_values.get(axis_values, [])
