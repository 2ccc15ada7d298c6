"""Two runs, or two values of an axis in one run, result by result."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from harness.errors import BadInput
from harness.matrix import values
from harness.matrix.document import suggest
from harness.results import changes
from harness.results.folder import Run
from harness.results.judge import Result

Group = Literal["regressed", "fixed", "still failing", "not comparable", "unchanged"]
GROUPS: tuple[Group, ...] = get_args(Group)


@dataclass(frozen=True)
class Pair:
    old: Result | None
    new: Result | None
    group: Group
    why: str
    """What a reader needs beside the two outcomes."""
    changes: Sequence[changes.Change]

    @property
    def latest(self) -> Result:
        return next(filter(None, (self.new, self.old)))


def runs(old: Run, new: Run) -> list[Pair]:
    def by_word(result: Result) -> Hashable:
        """`latest` is one cell, whichever release it came to."""
        return _key(result, {axis: result.aliases.get(axis, [value])[-1] for axis, value in result.axes.items()})

    return _paired(old, old.results, new, new.results, [lambda result: _key(result, result.axes), by_word])


def along(run: Run, typed: str, old: str, new: str) -> list[Pair]:
    axes = list(dict.fromkeys(axis for result in run.results for axis in result.axes))
    try:
        axis = values.axis_name(typed)
    except ValueError:
        axis = typed
    if axis not in axes:
        raise BadInput(f"{run.folder} has no axis `{typed}`. {suggest(axis, axes) if axes else 'Compare two runs.'}")
    before, after = _at(run, axis, old), _at(run, axis, new)
    if before[0].axes[axis] == after[0].axes[axis]:
        raise BadInput(f"`{old}` and `{new}` are both {axis} {before[0].axes[axis]}. Give two values.")

    def held(result: Result) -> Hashable:
        return _key(result, {name: value for name, value in result.axes.items() if name != axis})

    return _paired(run, before, run, after, [held])


def _at(run: Run, axis: str, typed: str) -> list[Result]:
    """A value as the table shows it, or as the file gave it."""
    results = [result for result in run.results if axis in result.axes]
    present = list(dict.fromkeys(result.axes[axis] for result in results))
    numbered = {number: value for value in present if (number := values.version(value))}
    meant = [value for value in present if value == typed.lower()]
    meant = meant or [result.axes[axis] for result in results if typed in result.aliases.get(axis, ())]
    if not meant and values.version(typed):
        meant = [numbered[number] for number in sorted(values.as_specifier(typed).filter(numbered))]
    if not meant:
        raise BadInput(f"{run.folder} has no result with {axis} {typed}. Use one of: {', '.join(present)}.")
    return [result for result in results if result.axes[axis] == meant[-1]]


def _key(result: Result, axes: Mapping[str, str]) -> Hashable:
    return result.suite, result.scenario, result.test, frozenset(axes.items())


def _paired(
    old_run: Run,
    before: Sequence[Result],
    new_run: Run,
    after: Sequence[Result],
    keys: Sequence[Callable[[Result], Hashable]],
) -> list[Pair]:
    partners: dict[int, Result] = {}
    for key in keys:
        known = {key(result): result for result in before}
        partners = {n: known[key(result)] for n, result in enumerate(after) if key(result) in known} | partners
    # A cell that no longer resolves, or a file that can't be collected, has one result where its tests had many.
    for key in keys:
        passed = {key(replace(result, test=None)): result for result in before if result.outcome == "pass"}
        passed |= {
            key(replace(each, test=each.test.partition("::")[0])): each
            for each in before
            if each.test and each.outcome == "pass"
        }
        partners = {n: passed[key(result)] for n, result in enumerate(after) if key(result) in passed} | partners

    @functools.cache
    def differing(old: str | None, new: str | None) -> list[changes.Change]:
        sides = old_run.environment(old), new_run.environment(new)
        return changes.differences(*sides) if all(sides) else []

    pairs = []
    for n, new in enumerate(after):
        if old := partners.get(n):
            pairs.append(Pair(old, new, *judged(old, new), differing(old.environment, new.environment)))
        else:
            pairs.append(Pair(None, new, "not comparable", "It has no result on the old side.", []))
    taken = set(map(id, partners.values()))
    alone = "It has no result on the new side."
    return pairs + [Pair(old, None, "not comparable", alone, []) for old in before if id(old) not in taken]


def judged(old: Result, new: Result) -> tuple[Group, str]:
    for result in (new, old):
        if result.outcome in ("error", "skip"):
            return "not comparable", result.reason
    if old.outcome == new.outcome == "unsupported":
        return "unchanged", ""
    # No machine has a say in whether a cell resolves.
    if old.gpus != new.gpus and new.environment is not None:
        return "not comparable", f"The GPUs were {old.gpus} on the old side and {new.gpus} on the new."
    if "unsupported" in (old.outcome, new.outcome) and old.environment == new.environment:
        reason = new.reason if new.outcome == "unsupported" else old.reason
        return "not comparable", f"The packages are the same, so it is the machine that differs. {reason}"
    match old.outcome, new.outcome:
        case "pass", "pass":
            return "unchanged", ""
        case ("pass", _) | (_, "unsupported"):
            return "regressed", new.reason
        case "flaky", "pass":
            return "not comparable", "It was flaky, so a pass doesn't show that it is fixed."
        case _, "pass":
            return "fixed", old.reason
        case "unsupported", _:
            return "not comparable", f"The cell couldn't exist on the old side. {new.reason}"
        case _:
            return "still failing", new.reason


def exit_status(pairs: Sequence[Pair]) -> int:
    if any(pair.group == "regressed" for pair in pairs):
        return 1
    if any(result and result.outcome == "error" for pair in pairs for result in (pair.old, pair.new)):
        return 3
    return 0 if any(pair.group != "not comparable" for pair in pairs) else 2
