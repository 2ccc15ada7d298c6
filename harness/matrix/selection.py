"""What the command line selects of a matrix file."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.errors import BadInput
from harness.matrix import matcher, values
from harness.matrix.document import suggest
from harness.matrix.model import Scenario
from harness.matrix.suite import MatrixFile, Suite


@dataclass(frozen=True)
class Selection:
    suites: Sequence[str] = ()
    all: bool = False
    where: Sequence[str] = ()
    scenarios: Sequence[str] = ()
    tests: Sequence[str] = ()
    arguments: Sequence[str] = ()
    """For pytest."""

    def words(self) -> list[str]:
        """The options that select these cells and scenarios."""
        given = (("--suite", self.suites), ("--where", self.where), ("-k", self.scenarios))
        return ["--all"] * self.all + [word for flag, listed in given for each in listed for word in (flag, each)]


def select_suites(file: MatrixFile, selection: Selection) -> list[Suite]:
    for name in selection.suites:
        if name not in file.suites:
            raise BadInput(f"{file.path} has no suite `{name}`. {suggest(name, file.suites)}")
    chosen = [
        suite
        for name, suite in file.suites.items()
        if selection.all or (name in selection.suites if selection.suites else suite.default)
    ]
    if not chosen:
        raise BadInput(f"Nothing to run: every suite in {file.path} has `default: false`. Pass --all or --suite.")
    return chosen


def select_scenarios(suites: Sequence[Suite], selection: Selection) -> dict[str, dict[str, Scenario]]:
    """A scenario's whole name selects it alone. Anything else is a glob, or a part of a name."""
    names = list(dict.fromkeys(name for suite in suites for name in suite.scenarios))
    chosen = set() if selection.scenarios else set(names)
    for pattern in selection.scenarios:
        found = fnmatch.filter(names, pattern) or [name for name in names if pattern in name]
        if not found:
            raise BadInput(f"-k {pattern} names no scenario of the selected suites. {suggest(pattern, names)}")
        chosen.update(found)
    selected = {suite.name: {name: s for name, s in suite.scenarios.items() if name in chosen} for suite in suites}
    testing = [(own, name) for own in selected.values() for name, s in own.items() if s.pytest is not None]
    if not testing and (selection.tests or selection.arguments):
        raise BadInput("--test and the words after `--` are for pytest, and no selected scenario has `pytest`.")
    for own, name in testing:
        own[name] = own[name].model_copy(update={"args": (*own[name].args, *selection.arguments)})
    return selected


def select_cells(options: Sequence[str], names: Iterable[str]) -> matcher.Rule:
    axes = list(dict.fromkeys(names))
    rule: dict[str, list[str]] = {}
    for option in options:
        parts = re.fullmatch(r"\s*([^\s=<>!~]+)\s*(?:=(?!=[^=<>!~])|(?=[=<>!~]))\s*(.+)", option)
        if parts is None:
            raise BadInput(f"--where {option} isn't AXIS=VALUE. Write it as in --where cuda=cu116.")
        try:
            if (name := values.axis_name(parts[1])) not in axes:
                raise ValueError(f"`{parts[1]}` is no axis of the selected suites. {suggest(name, axes)}")
            typed = [parts[2]] if parts[2][0] in "=<>!~" or values.is_git(parts[2]) else parts[2].split(",")
            rule.setdefault(name, []).extend(values.axis_value(name, each) for each in typed)
        except ValueError as error:
            raise BadInput(f"--where {option}: {error}") from None
    return rule
