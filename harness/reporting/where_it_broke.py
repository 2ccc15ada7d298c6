"""Says in which cells of a table a fault shows, and between which releases it came and went."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.matrix import values
from harness.matrix.cells import describe, short
from harness.progress import and_more, counted
from harness.results import changes
from harness.results.folder import Run
from harness.results.judge import Result

_MOST_CELLS_NAMED = 3
_MOST_VALUES_NAMED = 8


@dataclass(frozen=True)
class Gap:
    """A pass and a failure that differ on one axis, and may have releases between them that weren't run."""

    axis: str
    good: Result
    bad: Result
    is_fix: bool


@dataclass(frozen=True)
class Place:
    """Cells that show a fault, and in which it came and went alike."""

    cells: str
    """The end of a sentence, such as `with lib 1.1.`"""
    history: tuple[str, ...] = ()
    """A sentence for each break and each fix."""


@dataclass(frozen=True)
class Whereabouts:
    """Where one scenario or test shows a fault."""

    places: tuple[Place, ...]
    gaps: Sequence[Gap] = ()


class Locator:
    """Places faults among the results of one table."""

    def __init__(self, run: Run, results: Sequence[Result]) -> None:
        self._run = run
        self._cells = list({_cell(result.axes): result.axes for result in results}.values())
        self._results_by_subject = collections.defaultdict(list)
        for result in results:
            self._results_by_subject[result.scenario, result.test].append(result)
        self._series_by_subject: dict[tuple[str, str | None], list[changes.Series]] = {}
        self._moved_packages: dict[tuple[str, str | None, str | None], list[str]] = {}
        self._varying_axes = set()
        for axis in results[0].axes:
            if len({cell[axis] for cell in self._cells}) > 1:
                self._varying_axes.add(axis)

    def locate(self, showings: Sequence[Result]) -> Whereabouts:
        """Place the results of one scenario or test that show one fault."""
        subject = (showings[0].scenario, showings[0].test)
        if showings[0].outcome != "fail":
            return Whereabouts((Place(self._in_cells(showings)),))
        if subject not in self._series_by_subject:
            self._series_by_subject[subject] = changes.failing_series(self._results_by_subject[subject])

        # A series may hold other faults too, and their boundaries say nothing of this one.
        cells = {_cell(result.axes) for result in showings}
        boundaries_by_series = []
        for series in self._series_by_subject[subject]:
            failures = [result for result in series.results if _cell(result.axes) in cells]
            if failures:
                boundaries = [pair for pair in series.boundaries() if any(_cell(side.axes) in cells for side in pair)]
                boundaries_by_series.append((series, failures, boundaries))
        if not any(boundaries for _, _, boundaries in boundaries_by_series):
            return Whereabouts((Place(self._in_cells(showings)),))

        axis = boundaries_by_series[0][0].axis
        assert axis, "A boundary lies on an axis."
        alike = collections.defaultdict(list)
        gaps = []
        for series, failures, boundaries in boundaries_by_series:
            failing_values = tuple(result.axes[axis] for result in failures)
            boundary_values = tuple((older.axes[axis], newer.axes[axis]) for older, newer in boundaries)
            alike[failing_values, boundary_values].append((series.held, boundaries))
            gaps += self._gaps(axis, boundaries)

        places = []
        for (failing_values, _), members in alike.items():
            failing = f"with {_axis_values(axis, failing_values)}{self._on_cells([held for held, _ in members])}."
            history = []
            for pairs in zip(*(boundaries for _, boundaries in members), strict=True):
                history.append(self._describe_boundary(axis, pairs))
            places.append(Place(failing, tuple(history)))
        return Whereabouts(tuple(places), gaps)

    def _in_cells(self, showings: Sequence[Result]) -> str:
        if len(self._cells) == 1:
            return f"with {describe(self._cells[0])}." if describe(self._cells[0]) else "in the one cell."
        if len(showings) == len(self._cells):
            return "in every cell."
        return f"with {self._name_cells([result.axes for result in showings])}."

    def _on_cells(self, held: Sequence[Mapping[str, str]]) -> str:
        """Name the values of the other axes, unless they are all that the table has."""
        in_table = {tuple(cell[axis] for axis in held[0]) for cell in self._cells}
        if in_table <= set(map(_cell, held)):
            return ""
        return f" on {self._name_cells(held)}"

    def _name_cells(self, cells: Sequence[Mapping[str, str]]) -> str:
        names = []
        for cell in cells[:_MOST_CELLS_NAMED]:
            varying = {axis: value for axis, value in cell.items() if axis in self._varying_axes}
            name = describe(varying) or ", ".join(f"{axis} {value}" for axis, value in varying.items())
            names.append(f"({name})" if len(varying) > 1 and len(cells) > 1 else name)
        if len(cells) > _MOST_CELLS_NAMED:
            names.append(counted(len(cells) - _MOST_CELLS_NAMED, "more cell"))
        return listed(names)

    def _describe_boundary(self, axis: str, pairs: Sequence[tuple[Result, Result]]) -> str:
        """Describe one change of outcome. `pairs` has its two sides in each series that shows it."""
        older, newer = pairs[0]
        old = older.axes[axis]
        new = newer.axes[axis]
        broke = newer.outcome == "fail"
        if not _are_releases(axis, old, new):  # Such values have no order, so nothing lies between them.
            sentence = f"It passes with {short(old if broke else new)}"
        elif self._are_consecutive(axis, old, new):
            sentence = f"It broke in {new}" if broke else f"The fix is in {new}"
        else:
            sentence = f"{'It broke' if broke else 'The fix lies'} somewhere after {old}, up to {new}"

        moved = dict.fromkeys(name for pair in pairs for name in self._moved_with(axis, *pair))
        if moved:
            sentence += f" ({and_more(list(moved))} changed with it)"
        return f"{sentence}."

    def _moved_with(self, axis: str, older: Result, newer: Result) -> list[str]:
        key = (axis, older.environment, newer.environment)
        if key not in self._moved_packages:  # Thousands of tests may change between the same two cells.
            differences = changes.differences(self._run.packages(older), self._run.packages(newer))
            self._moved_packages[key] = changes.moved_with(axis, differences)
        return self._moved_packages[key]

    def _gaps(self, axis: str, boundaries: Sequence[tuple[Result, Result]]) -> list[Gap]:
        gaps = []
        for older, newer in boundaries:
            old = older.axes[axis]
            new = newer.axes[axis]
            if not _are_releases(axis, old, new) or self._are_consecutive(axis, old, new):
                continue
            if older.outcome == "pass":
                gaps.append(Gap(axis, good=older, bad=newer, is_fix=False))
            else:
                gaps.append(Gap(axis, good=newer, bad=older, is_fix=True))
        return gaps

    def _are_consecutive(self, axis: str, old: str, new: str) -> bool:
        return any((old, new) in itertools.pairwise(releases) for releases in self._run.facts.consecutive.get(axis, ()))


def listed(names: Sequence[str]) -> str:
    """Join names as in `a, b and c`."""
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _cell(axes: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(axes.values())


def _axis_values(axis: str, failing: Sequence[str]) -> str:
    names = [short(value) for value in failing]
    if len(names) > _MOST_VALUES_NAMED:  # The last one is named, since the fix comes after it.
        names[_MOST_VALUES_NAMED - 2 : -1] = [f"{len(names) - _MOST_VALUES_NAMED + 1} others"]
    return f"{axis} {listed(names)}"


def _are_releases(axis: str, old: str, new: str) -> bool:
    return not values.is_setting(axis, old) and None not in (values.version(old), values.version(new))
