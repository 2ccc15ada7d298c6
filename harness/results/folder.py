"""A run, and the folder that stores it: run.json for the whole run, and a folder for each job with its results."""

import collections
import datetime
import functools
import json
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.errors import BadInput, Fault, Interrupted
from harness.execution.workdir import COVERAGE_FILE
from harness.results import excerpts, fail_on, judge
from harness.results.facts import CellPlan, Package, RunFacts
from harness.results.judge import Result
from harness.system import disk

FORMAT = 1
RUNS = "reports/runs"


class MachineKind(NamedTuple):
    """What a machine offered a run. Runs on the same kind of machine can stand in for each other."""

    gpus: str
    hardware: str
    runtime: str


@dataclass(frozen=True, eq=False)
class Run:
    """The results of one invocation, with the facts that a report needs beside them."""

    folder: Path
    facts: RunFacts
    results: Sequence[Result]
    excerpts: Mapping[str, str] | None = None
    """The logs, by path, if they aren't to be read from the folder: the run came from a report, or was redacted."""
    stored: bool = True
    """False if the run's folder couldn't take it, as on a full disk."""
    suites_left_out: Sequence[str] = ()
    """The suites with `default: false` that nobody asked for. Only the process that ran it knows them."""

    def render(self) -> str:
        """Return the text of run.json."""
        return "\n".join(self.json_lines())

    def json_lines(self) -> Iterator[str]:
        """Yield that text a line or a few at a time, since a large run's is much larger than the run in memory."""
        head = {"format": FORMAT, **self.facts.as_json()}
        plan = head.pop("plan")
        environments = head.pop("environments")
        yield json.dumps(head, indent=1, default=str).removesuffix("\n}") + ","
        yield from _one_to_a_line(' "plan": [', map(json.dumps, plan), "],")
        members = (f"{json.dumps(key)}: {json.dumps(environment)}" for key, environment in environments.items())
        yield from _one_to_a_line(' "environments": {', members, "},")
        yield from _one_to_a_line(' "results": [', map(_result_as_json, self.results), "]")
        yield "}"

    @property
    def suite_names(self) -> list[str]:
        """The suites that have results, in order."""
        return list(dict.fromkeys(result.suite for result in self.results))

    @property
    def jobs_ended(self) -> int:
        """How many jobs have results. A pytest scenario is one job, however many tests it has."""
        return len({result.order for result in self.results})

    @property
    def shows_nothing(self) -> bool:
        """Whether all was skipped or unsupported, as expected."""
        return judge.exit_status(self.results) == BadInput.exit_status

    @property
    def failed_on(self) -> Mapping[str, int]:
        """How many results fail the run for each word of its `--fail-on`. A word that none matches is left out."""
        counts: collections.Counter[str] = collections.Counter()
        for result in self.results:
            counts.update(fail_on.matches(result, self.facts.fail_on))
        return counts

    @property
    def exit_status(self) -> int:
        """The status with which `cumatrix run` exits. It is 130 for as long as the run is unfinished."""
        if self.facts.interrupted or not self.facts.finished:
            return Interrupted.exit_status
        if self.failed_on:
            return judge.UNEXPECTED_STATUS
        status = judge.exit_status(self.results)
        if self.shows_nothing and self.facts.shard:
            status = 0  # Other shards may have run something. `report --check` tells.
        if status == 0 and not self.stored:
            return Fault.exit_status
        return status

    @property
    def coverage(self) -> Path | None:
        """The data file with the coverage of all its cells, if any scenario measured some."""
        path = self.folder / COVERAGE_FILE
        return path if self.excerpts is None and path.is_file() else None

    @property
    def hardware(self) -> str:
        """The real GPUs that the run could use, such as `2 x H100`. It is empty if there were none."""
        models = collections.Counter(gpu.name for gpu in self.facts.gpus.devices)
        return ", ".join(f"{count} x {name}" for name, count in models.items())

    @property
    def machine_kind(self) -> MachineKind:
        """The kind of machine that made the run."""
        return MachineKind(self.facts.gpus.kind, self.hardware, self.facts.runtime.name)

    @property
    def warnings(self) -> Sequence[str]:
        """What else, besides their packages, may have made the run's cells differ."""
        warnings = list(self.facts.slurm.warnings or ()) if self.facts.slurm else []
        for why in dict.fromkeys(result.discovery_only for result in self.results if result.discovery_only):
            warnings.append(f"In some cells torch could find the simulated GPUs, but not compute on them: {why}")
        return warnings

    def chose_tests_of(self, result: Result) -> bool:
        """Whether the job of this result may have run only some of its tests."""
        return bool(self.facts.tests or self.facts.arguments) or result.order in self.facts.partial_jobs

    def packages(self, result: Result) -> Sequence[Package]:
        """Return the packages of the cell in which a result was got. A cell that didn't resolve has none."""
        if result.environment is None or result.environment not in self.facts.environments:
            return []
        return self.facts.environments[result.environment]["packages"]

    def plan_of(self, result: Result) -> CellPlan | None:
        """Return what the run planned for a result's cell. An early run has no plan."""
        return self._plans.get((result.suite, frozenset(result.axes.items())))

    @functools.cached_property
    def _plans(self) -> dict[Hashable, CellPlan]:
        return {(cell.suite, frozenset(cell.axes.items())): cell for cell in self.facts.plan}

    def excerpt(self, log: str, passed: bool) -> str | None:
        """Return the head and tail of one of the run's logs, or None if the run doesn't have that log."""
        if self.excerpts is not None:
            return self.excerpts.get(log)
        return excerpts.read(self._real_folder, log, passed=passed)

    def log_of(self, result: Result) -> str | None:
        """Return the excerpt of the log that shows a result's outcome.

        A flaky result also gets the log of one other attempt, so that a reader can set the two side by side.
        """
        shown = self.excerpt(result.log, passed=False)
        if result.outcome != "flaky" or shown is None:
            return shown
        other_log = next((log for log in result.logs if log != result.log), None)
        if other_log is None:
            return shown
        other = self.excerpt(other_log, passed=False)
        if other is None:  # A run that came from a report has the two joined already.
            return shown
        attempts = sorted([(result.log, shown), (other_log, other)])
        return "\n".join(f"[cumatrix] {os.path.basename(log)}:\n{text}" for log, text in attempts)

    @functools.cached_property
    def _real_folder(self) -> str:
        return os.path.realpath(self.folder)


def check_unused(path: Path) -> None:
    """Raise BadInput unless the folder that `--out` names is new or empty."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise BadInput(f"--out {path} isn't empty, and a run never overwrites anything. Name a new folder.")


def create(named: Path | None, beside: Path) -> Path:
    """Make a run's folder: the one that `--out` named, or else a new one in reports/runs under `beside`."""
    try:
        if named is None:
            return _create_timestamped(beside / RUNS)
        named.mkdir(parents=True, exist_ok=True)
        return named.resolve()
    except OSError as error:
        place = named or f"in {beside / RUNS}"
        raise BadInput(f"Can't make the run's folder {place}: {error.strerror}. Name another with --out.") from error


def _create_timestamped(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    stamp = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}"
    path = parent / stamp
    number = 1
    while True:
        try:
            path.mkdir()
        except FileExistsError:  # Another run started in the same second.
            number += 1
            path = parent / f"{stamp}-{number}"
        else:
            (path / ".gitignore").write_text("*\n")
            return path


def write_run(run: Run) -> None:
    """Write the run's run.json."""
    disk.write_pieces(run.folder / "run.json", (f"{line}\n" for line in run.json_lines()))


def write_results(folder: Path, results: Sequence[Result]) -> None:
    """Write the results of one job beside its logs, so that a run that gets killed keeps them."""
    job_folder = (folder / results[0].log).parent
    if results[0].test is None:
        disk.write_json(job_folder / "result.json", vars(results[0]))
    else:
        lines = _one_to_a_line("[", map(_result_as_json, results), "]")
        disk.write_text(job_folder / "results.json", "\n".join(lines) + "\n")


def _result_as_json(result: Result) -> str:
    return json.dumps(vars(result))


def _one_to_a_line(opening: str, members: Iterable[str], closing: str) -> Iterator[str]:
    """Yield the lines of a JSON array or object. This is many times quicker to write than indented JSON."""
    line = opening
    for position, member in enumerate(members):
        yield f"{line}," if position else line
        line = member
    yield line
    yield closing
