"""The data that the page's scripts work from.

A report may have 100,000 results, so the data is compact. Jobs and results are lists and not objects, text that repeats
is a position in `strings`, and whatever is needed only after a click is a reference into a parcel.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness.known_faults.catalogue import KnownFault
from harness.matrix.cells import describe
from harness.reporting import next_commands, notes, wording
from harness.reporting.diagnosis import Diagnoses
from harness.reporting.grids import Grid, Row
from harness.reporting.ranges import Range
from harness.reporting.site import installs, versions
from harness.reporting.site.parcels import PER_PARCEL, Parcels
from harness.results.folder import Run
from harness.results.judge import Result
from harness.results.merge import SIMULATED, Entry, Report, cell_key


class _ResultData(NamedTuple):
    """One result. scripts/report.js unpacks these fields by position."""

    test: str | None
    outcome: int
    kind: int
    word: int
    reason: int
    expected: int
    seconds: float
    detail: int
    log: int | None
    history: int | None
    fault: int | None
    range: int


class _JobData(NamedTuple):
    """One chip of a grid. scripts/report.js unpacks these fields by position."""

    id: str
    cell: int
    scenario: int
    on: int
    results: Sequence[_ResultData]


class _JobReferences(NamedTuple):
    detail: int
    log: int | None


class Contents:
    """Gathers a report's data. On the way, it writes the parcels and the files to download into the site's folder."""

    def __init__(self, report: Report, diagnoses: Diagnoses, ranges: Iterable[Range], site: Path) -> None:
        self._report = report
        self._diagnoses = diagnoses
        self._fault_positions = {name: position for position, name in enumerate(diagnoses.faults)}
        self._range_words = _words_by_failure(ranges)
        self._site = site
        self._parcels = Parcels(site)
        self._run_positions = {run: position for position, run in enumerate(report.runs)}
        self._strings: dict[str, int] = {}
        self._job_references: dict[Hashable, _JobReferences] = {}
        self._package_references: dict[str | None, int] = {}

    def gather(self, grids: Sequence[Grid]) -> dict[str, Any]:
        """Return what goes in data.js."""
        rows = [row for grid in grids for row in grid.rows]
        oldest_first = sorted(rows, key=lambda row: row.cell.age)
        ranks = {row.cell: rank for rank, row in enumerate(oldest_first)}
        names = versions.names_in(row.cell for row in rows)
        capabilities = sorted(self._needed_capabilities())
        cells = [self._cell(row, names, capabilities) | {"rank": ranks[row.cell]} for row in rows]
        jobs = []
        for position, row in enumerate(rows):
            jobs += self._jobs(row, position)
        self._parcels.close()
        return {
            "runs": list(map(_run_data, self._report.runs)),
            "cells": cells,
            "jobs": jobs,
            "faults": [_fault_data(name, fault) for name, fault in self._diagnoses.faults.items()],
            "spellings": versions.spellings(names),
            "strings": list(self._strings),
            "parcels": self._parcels.paths,
            "perParcel": PER_PARCEL,
        }

    def _string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def _needed_capabilities(self) -> set[str]:
        """Return the capability of each card that a scenario or a fault calls for."""
        needed = {fault.capability for fault in self._diagnoses.faults.values()}
        for run in self._report.runs:
            for settings in run.facts.settings.values():
                needed.update(setting.get("capability") for setting in settings.values())
        return set(filter(None, needed))

    def _cell(self, row: Row, names: Sequence[str], capabilities: Sequence[str]) -> dict[str, Any]:
        cell = row.cell
        data: dict[str, Any] = {
            "suite": cell.suite,
            "axes": cell.axes,
            "name": describe({**cell.axes, **row.values}),
            "versions": versions.of_cell(cell, names),
            "libraries": versions.libraries_of(cell),
            "serves": list(filter(cell.serves, capabilities)),
            "noCureFor": self._diagnoses.not_cured_in(cell.representative),
            "disputed": bool(cell.failing_suites),
        }
        if cell.passed:
            data["install"] = self._parcels.put("install", installs.offer(cell, self._site))
        return data

    def _jobs(self, row: Row, cell_position: int) -> list[_JobData]:
        jobs = []
        for scenario, chips in row.chips.items():
            for chip in chips:
                job = _JobData(
                    id=chip.id,
                    cell=cell_position,
                    scenario=self._string(scenario),
                    on=self._string(chip.label),
                    results=list(map(self._result, chip.entries)),
                )
                jobs.append(job)
        return jobs

    def _result(self, entry: Entry) -> _ResultData:
        result = entry.result
        # The tests of one job share their details and their log. A flaky test's log has another attempt's too.
        key = (entry.run, result.log, result.test is None, result.outcome == "flaky")
        if key not in self._job_references:
            self._job_references[key] = _JobReferences(self._detail(entry), self._log(entry))
        references = self._job_references[key]
        return _ResultData(
            test=result.test,
            outcome=self._string(result.outcome),
            kind=self._string(wording.kind(result)),
            word=self._string(notes.word(result)),
            reason=self._string(notes.explanation(result)),
            expected=int(result.expected),
            seconds=result.seconds,
            detail=references.detail,
            log=references.log,
            history=self._history(entry),
            fault=self._fault_positions.get(self._diagnoses.names.get(entry, "")),
            range=self._string(self._range_of(entry)),
        )

    def _range_of(self, entry: Entry) -> str:
        result = entry.result
        if result.outcome != "fail":
            return ""
        return self._range_words.get((entry.cell, result.scenario, result.test, result.gpus), "")

    def _detail(self, entry: Entry) -> int:
        run = entry.run
        result = entry.result
        # It becomes a link, so it must not be a `javascript:` address.
        is_web_address = result.source is not None and result.source.startswith(("https://", "http://"))
        detail = {
            "run": self._run_positions[run],
            "reruns": _reruns(run, result),
            "about": entry.about,
            "standIn": entry.setting.get("stand_in"),
            "card": entry.setting.get("card"),
            "capability": entry.setting.get("capability"),
            "source": result.source if is_web_address else None,
            "cached": result.cached,
            "loaded": _describe_probe(result),
            "packages": self._packages(entry),
        }
        return self._parcels.put("detail", detail)

    def _packages(self, entry: Entry) -> int:
        environment = entry.result.environment
        if environment not in self._package_references:
            rows = []
            for package in entry.run.packages(entry.result):
                rows.append([package["name"], package["version"], package["build"], package["source"]])
            self._package_references[environment] = self._parcels.put("packages", sorted(rows))
        return self._package_references[environment]

    def _log(self, entry: Entry) -> int | None:
        log = entry.run.log_of(entry.result)
        if log is None:
            return None
        # A search loads the logs of failures only, so those of passes go in other parcels.
        if entry.result.outcome == "pass" and entry.result.test is None:
            return self._parcels.put("passing log", log)
        return self._parcels.put("log", log)

    def _history(self, latest: Entry) -> int | None:
        """Store each stretch of runs that had one outcome: its first and last run, and what changed as it began."""
        if latest.previous is None:
            return None
        stretches: list[dict[str, Any]] = []
        for entry in latest.history:
            position = self._run_positions[entry.run]
            if entry.previous is None:
                stretches.append({"first": position, "runs": 0, "moved": ""})
            elif entry.previous.result.outcome != entry.result.outcome:
                moved = wording.changed_packages(self._report, entry.previous, entry)
                stretches.append({"first": position, "runs": 0, "moved": moved})
            stretch = stretches[-1]
            stretch["runs"] += 1
            stretch["kind"] = wording.kind(entry.result)
            stretch["word"] = notes.word(entry.result)
            stretch["reason"] = entry.result.reason
            stretch["last"] = position
        return self._parcels.put("history", stretches)


def _run_data(run: Run) -> dict[str, Any]:
    return {
        "when": run.facts.start_label,
        "machine": wording.machine(run),
        "version": run.facts.cumatrix,
        "system": run.facts.machine.system,
        "cores": run.facts.machine.cores,
    }


def _fault_data(name: str, fault: KnownFault) -> dict[str, Any]:
    shown = fault.model_dump(include={"title", "messages", "clues", "cause", "capability", "cure", "source"})
    return shown | {
        "name": name,
        "affects": fault.affected,
        "affectsAny": {} in fault.affects,
        "rules": list(map(versions.conditions_of, fault.affects)),
    }


def _words_by_failure(ranges: Iterable[Range]) -> Mapping[Hashable, str]:
    """Return the sentence of the range that covers each failure."""
    words: dict[Hashable, str] = {}
    for failing in ranges:
        box = dict(failing.held)
        if failing.axis:
            box[failing.axis] = tuple(failing.fails)
        tests: Sequence[str | None] = failing.tests
        for point in itertools.product(*box.values()):
            cell = cell_key(failing.suite, dict(zip(box, point, strict=True)))
            for test in tests or [None]:
                words[cell, failing.scenario, test, failing.gpus] = failing.words
    return words


def _reruns(run: Run, result: Result) -> list[tuple[str, Sequence[str]]]:
    """Return each way to run a result again: where that is, and the command's parts on either side of `--test ID`."""

    def command(wanted: Result) -> Sequence[str]:
        if wanted.test is None:
            return [next_commands.rerun(run, wanted)]
        return next_commands.rerun_around_test(run, wanted)

    if result.gpus != SIMULATED:
        return [("", command(result))]
    on_hardware = ("On your own GPUs:", command(dataclasses.replace(result, gpus="real")))
    if result.outcome == "skip" and result.test is None:  # It would only be skipped again.
        return [on_hardware]
    return [("On simulated GPUs, as here, even if your machine has real ones:", command(result)), on_hardware]


def _describe_probe(result: Result) -> str:
    """Say which Python, torch and CUDA the probe saw in a result's cell."""
    probe = result.probe or {}
    parts = []
    if probe.get("python"):
        parts.append(f"Python {probe['python']}")
    if probe.get("wine"):
        parts.append(f"Wine {probe['wine']}")
    torch = probe.get("torch")
    if torch:
        parts.append(f"torch {torch.get('version')}")
        if torch.get("cuda"):
            parts[-1] += f", built for CUDA {torch['cuda']}"
    if probe.get("cuda"):
        parts.append(f"CUDA runtime {probe['cuda']}")
    return "; ".join(parts)
