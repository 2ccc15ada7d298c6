"""Each suite of a report as a grid of cells by scenarios. Markdown and the site both draw these."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from harness.frameworks import pytorch
from harness.matrix import values
from harness.reporting import legend, table, wording
from harness.results.cells import CellResults
from harness.results.judge import Result
from harness.results.merge import Entry, Report
from harness.system import disk

_ID_LENGTH = 12


@dataclass(frozen=True)
class Chip:
    """One coloured tag in a grid: the results of one scenario in one cell, on one kind of machine."""

    entries: Sequence[Entry]
    label: str
    """What it ran on."""

    @functools.cached_property
    def id(self) -> str:
        """A name that is the same in every report, so that links to a result keep working."""
        entry = self.entries[0]
        # Published links hold these ids, which the newest field of a place mustn't change.
        place = entry.place if entry.place.across_machines else entry.place[:-1]
        return disk.digest([entry.result.suite, entry.result.axes, entry.result.scenario, place])[:_ID_LENGTH]

    @property
    def kind(self) -> str:
        """The kind of its worst result, which gives it its colour."""
        return wording.worst_kind(self._results)

    @property
    def text(self) -> str:
        """Its outcome, or the counts of its tests' outcomes."""
        return table.counts(self._results)

    @property
    def _results(self) -> list[Result]:
        return [entry.result for entry in self.entries]


@dataclass(frozen=True)
class Row:
    """One cell's line in a grid."""

    cell: CellResults
    values: Mapping[str, str]
    """What to show for each axis."""
    chips: Mapping[str, Sequence[Chip]]
    """By scenario. There are several where a scenario ran on several kinds of machine."""


class Remark(NamedTuple):
    """Why a scenario neither passed nor failed in some cell."""

    scenario: str
    outcome: str
    reason: str


class Description(NamedTuple):
    """What a scenario checks, and what stands in for a part of the system that it is about."""

    scenario: str
    about: str
    stand_in: str


@dataclass(frozen=True)
class Grid:
    """One suite: a row for each cell, and a column for each axis and each scenario."""

    suite: str
    axes: Sequence[str]
    scenarios: Sequence[str]
    rows: Sequence[Row]
    results: Sequence[Result]
    descriptions: Sequence[Description]

    @property
    def priority(self) -> tuple[bool, bool]:
        """A key that sorts a suite with something unexpected first, and one in which nothing ran last."""
        all_expected = all(result.expected for result in self.results)
        all_skipped = all(result.outcome == "skip" for result in self.results)
        return all_expected, all_skipped

    @property
    def torches(self) -> list[Version]:
        """The releases of torch in its cells, newest first."""
        return sorted({values.age(row.cell.torch) for row in self.rows if row.cell.torch}, reverse=True)

    @property
    def remarks(self) -> list[Remark]:
        """The distinct reasons of what is neither a pass nor a failure, leaving out the skips of single tests."""
        remarks = []
        for result in self.results:
            is_skipped_test = result.outcome == "skip" and result.test is not None
            if result.outcome not in ("pass", "fail") and not is_skipped_test:
                remarks.append(Remark(result.scenario, result.outcome, result.reason))
        return list(dict.fromkeys(remarks))


def grids_of(report: Report, cells: Sequence[CellResults]) -> list[Grid]:
    """Lay out a report's cells, with one grid for each suite."""
    rows_by_suite = collections.defaultdict(list)
    for cell in cells:
        rows_by_suite[cell.suite].append(_row(report, cell))
    return [_grid(report, suite, rows) for suite, rows in rows_by_suite.items()]


def in_reading_order(grids: Sequence[Grid]) -> list[Grid]:
    """Put the suites with something unexpected first, and otherwise those with the newest torches."""
    newest_first = sorted(grids, key=lambda grid: grid.torches, reverse=True)
    return sorted(newest_first, key=lambda grid: grid.priority)


def _row(report: Report, cell: CellResults) -> Row:
    jobs = collections.defaultdict(list)
    for entry in cell.entries:
        jobs[entry.result.scenario, entry.place].append(entry)
    chips: dict[str, list[Chip]] = {}
    for (scenario, _place), entries in jobs.items():
        chips.setdefault(scenario, []).append(Chip(entries, ", ".join(legend.labels(report, entries))))
    return Row(cell, table.shown_axes(cell.representative.run, cell.representative.result), chips)


def _grid(report: Report, suite: str, rows: Sequence[Row]) -> Grid:
    results = [entry.result for entry in report.suites[suite]]
    newest = {}
    for entry in sorted(report.suites[suite], key=lambda entry: entry.run.facts.started):
        newest[entry.result.scenario] = entry
    scenarios = [scenario for scenario in table.scenario_order(report.runs, suite) if scenario in newest]
    descriptions = [
        Description(name, newest[name].about, newest[name].setting.get("stand_in", "")) for name in scenarios
    ]
    with_torch = any(pytorch.DISTRIBUTION in row.values for row in rows)
    return Grid(
        suite=suite,
        axes=table.columns([row.cell.axes for row in rows], with_torch),
        scenarios=scenarios,
        rows=rows,
        results=results,
        descriptions=[description for description in descriptions if description.about],
    )
