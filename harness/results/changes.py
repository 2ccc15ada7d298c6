"""What broke where: one scenario's verdicts along one axis, and the packages that differ between two cells."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from harness.matrix import values
from harness.results.judge import Result


@dataclass(frozen=True)
class Series:
    held: Mapping[str, str]
    axis: str | None
    results: Sequence[Result]
    """Passes and failures, oldest first."""

    def stretches(self) -> list[list[Result]]:
        return [list(group) for _, group in itertools.groupby(self.results, lambda result: result.outcome)]


def failing_series(results: Sequence[Result]) -> list[Series]:
    """Every failure, in a series along the axis that parts passes from failures most often."""
    verdicts = [result for result in results if result.outcome in ("pass", "fail")]
    axes = [axis for axis in (results[0].axes if results else ()) if len({r.axes[axis] for r in verdicts}) > 1]

    def mixed(series: list[Series]) -> int:
        return sum(len(each.stretches()) > 1 for each in series)

    # On a tie the later axis wins: people list the library under test last.
    best = max((_along(axis, verdicts) for axis in reversed(axes)), key=mixed, default=_along(None, verdicts))
    return [series for series in best if any(result.outcome == "fail" for result in series.results)]


def _along(axis: str | None, results: Sequence[Result]) -> list[Series]:
    groups: dict[tuple[tuple[str, str], ...], list[Result]] = {}
    for result in results:
        groups.setdefault(tuple(item for item in result.axes.items() if item[0] != axis), []).append(result)

    def age(result: Result) -> tuple[Version, str]:
        value = result.axes[axis] if axis else ""
        return values.version(value) or Version("0"), value

    return [Series(dict(held), axis, sorted(group, key=age)) for held, group in groups.items()]


@dataclass(frozen=True)
class Change:
    """A package's version on each side, with its build where the version doesn't tell. None where it is absent."""

    package: str
    old: str | None
    new: str | None


def name_of(package: Mapping[str, Any]) -> str:
    """What an axis would call a locked package."""
    native = package["name"] if package["name"] == values.PYTHON else values.CONDA + package["name"]
    return str(package["distribution"] or native)


def differences(before: Sequence[Mapping[str, Any]], after: Sequence[Mapping[str, Any]]) -> list[Change]:
    old, new = ({name_of(each): each for each in side} for side in (before, after))
    found = []
    for name in sorted(old.keys() | new.keys(), key=lambda name: (name.startswith(values.CONDA), name)):
        sides = old.get(name, {}), new.get(name, {})
        keys = ("version", "build", "recipe", "sha256")
        if key := next((key for key in keys if sides[0].get(key) != sides[1].get(key)), None):
            found.append(Change(name, *(_told_by(key, side) for side in sides)))
    return found


def moved_with(axis: str, differing: Sequence[Change]) -> list[str]:
    """The other packages that are on both sides and differ, which may be to blame instead."""
    moved = {change.package.removeprefix(values.CONDA) for change in differing if change.old and change.new}
    return sorted(moved - {axis.removeprefix(values.CONDA)}, key=lambda name: (name != "torch", name))


def _told_by(key: str, package: Mapping[str, Any]) -> str | None:
    if key == "version":
        return package.get(key)
    return f"{package['version']} ({package[key] if key == 'build' else str(package.get(key))[:8]})"
