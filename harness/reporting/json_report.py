"""The `json` format. The document holds its runs whole, so `cumatrix report` can read it in their place.

`Document` and the classes before it are its shape, from which `cumatrix schema report` is made.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from harness.reporting import install, install_steps
from harness.reporting.install_steps import Instructions
from harness.reporting.ranges import Range, ranges
from harness.results.cells import CellResults, by_cell
from harness.results.changes import Change
from harness.results.compare import Group
from harness.results.facts import EnvironmentFacts, RunDescription
from harness.results.folder import FORMAT, Run
from harness.results.judge import Result
from harness.results.merge import Entry, Report, Transition
from harness.results.missing import Gap
from harness.system.text import inert_json


@dataclass(frozen=True, kw_only=True)
class ReportedResult(Result):
    """A result. `run` and `excerpt` are positions in `runs` and `excerpts`. `on` names its GPUs, if it had any."""

    run: int
    on: str
    excerpt: int | None


@dataclass(frozen=True)
class Side:
    """The old or the new side of a change of outcome. `run` is a position in `runs`."""

    run: int
    outcome: str
    axes: Mapping[str, str]


@dataclass(frozen=True)
class HistoryItem:
    """A change of outcome from one run to a later one, with the packages that changed too."""

    suite: str
    scenario: str
    test: str | None
    gpus: str
    on: str
    group: Group
    old: Side
    new: Side
    changes: Sequence[Change]


@dataclass(frozen=True)
class ReportedCell:
    """A cell. If it passed, `install` is a command that makes it, and `limits` say what its passing doesn't show.

    `install` pins every package, and has no source builds. `instructions` are for people: short, and with the builds.
    """

    suite: str
    axes: Mapping[str, str]
    passed: bool
    install: str | None
    limits: Sequence[str]
    instructions: Instructions | None = None


@dataclass(frozen=True)
class Document:
    """What `cumatrix report --format json` writes."""

    format: Literal[1]
    runs: list[RunDescription]
    missing: list[Gap]
    left_out: list[str]
    history: list[HistoryItem]
    ranges: list[Range]
    cells: list[ReportedCell]
    results: list[ReportedResult]
    earlier: list[ReportedResult]
    environments: dict[str, EnvironmentFacts]
    excerpts: list[str]


def render(report: Report) -> str:
    """Return the report as JSON."""
    encoder = _EntryEncoder(report)
    results = [encoder.result(entry, with_log=True) for entry in report.entries]
    # Of the replaced results, only those next to a change of outcome keep their logs, so that the file stays small.
    beside_a_change = set()
    for transition in report.transitions:
        beside_a_change |= {transition.old, transition.new}
    earlier = [encoder.result(entry, with_log=entry in beside_a_change) for entry in report.earlier]

    lists: dict[str, Iterable[object]] = {
        "runs": map(_run_description, report.runs),
        "missing": report.gaps,
        "left_out": report.left_out,
        "history": map(encoder.history_item, report.transitions),
        "ranges": ranges(report),
        "cells": map(_reported_cell, by_cell(report)),
        "results": results,
        "earlier": earlier,
        "excerpts": encoder.excerpts,
    }
    return inert_json(_one_item_a_line(lists, _environments(report)))


class _EntryEncoder:
    """Turns entries into JSON that refers to runs and logs by position, so that each of those is stored once."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._run_positions = {run: position for position, run in enumerate(report.runs)}
        self._log_positions: dict[tuple[Run, str], int | None] = {}
        self.excerpts: dict[str, int] = {}
        """The position of each distinct excerpt."""

    def result(self, entry: Entry, *, with_log: bool) -> dict[str, Any]:
        """Return the fields of a `ReportedResult`. A dictionary is quicker to make, and there may be 100,000."""
        log = (entry.run, entry.result.log)
        if with_log and log not in self._log_positions:
            self._log_positions[log] = self._add_excerpt(entry)
        return vars(entry.result) | {
            "run": self._run_positions[entry.run],
            "on": self._report.label(entry),
            "excerpt": self._log_positions.get(log),
        }

    def history_item(self, transition: Transition) -> HistoryItem:
        """Return a transition as `history` lists it."""
        result = transition.new.result
        return HistoryItem(
            suite=result.suite,
            scenario=result.scenario,
            test=result.test,
            gpus=result.gpus,
            on=self._report.label(transition.new),
            group=transition.group,
            old=self._side(transition.old),
            new=self._side(transition.new),
            changes=transition.changes,
        )

    def _side(self, entry: Entry) -> Side:
        return Side(self._run_positions[entry.run], entry.result.outcome, entry.result.axes)

    def _add_excerpt(self, entry: Entry) -> int | None:
        excerpt = entry.run.log_of(entry.result)
        if excerpt is None:
            return None
        return self.excerpts.setdefault(excerpt, len(self.excerpts))


def _run_description(run: Run) -> dict[str, Any]:
    facts = run.facts.as_json()
    del facts["environments"]
    return facts


def _reported_cell(cell: CellResults) -> ReportedCell:
    if not cell.passed:
        return ReportedCell(cell.suite, cell.axes, passed=False, install=None, limits=[])
    contents = install.contents_of(cell)
    if contents is None:
        return ReportedCell(cell.suite, cell.axes, passed=True, install=None, limits=cell.caveats)
    return ReportedCell(
        cell.suite,
        cell.axes,
        passed=True,
        install=install.pinned_line(cell, contents),
        limits=[*map(install.why_omitted, contents.others), *cell.caveats],
        instructions=install_steps.instructions(cell, contents),
    )


def _environments(report: Report) -> dict[str, EnvironmentFacts]:
    environments = {}
    for entry in (*report.earlier, *report.entries):
        key = entry.result.environment
        if key:
            environments[key] = entry.run.facts.environments[key]
    return environments


def _one_item_a_line(lists: Mapping[str, Iterable[object]], environments: Mapping[str, EnvironmentFacts]) -> str:
    """Write the document with each item on its own line, which keeps the diffs of a committed report short."""
    encode = json.JSONEncoder(separators=(",", ":"), default=vars).encode
    members = [f'"format": {FORMAT}']
    for name, items in lists.items():
        members.append(f'"{name}": [\n' + ",\n".join(map(encode, items)) + "\n]")
    lines = [f"{encode(key)}:{encode(environments[key])}" for key in sorted(environments)]
    members.append('"environments": {\n' + ",\n".join(lines) + "\n}")
    return "{" + ",\n".join(members) + "\n}"
