"""What broke where: one scenario's verdicts along one axis, with every other axis held still."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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


def moved(before: Sequence[Mapping[str, str]], after: Sequence[Mapping[str, str]]) -> list[str]:
    """The packages that two environments both have, in different versions or builds."""

    def builds(packages: Sequence[Mapping[str, str]]) -> dict[str, tuple[str, str]]:
        return {each.get("distribution") or each["name"]: (each["version"], each["build"]) for each in packages}

    old, new = builds(before), builds(after)
    return sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
