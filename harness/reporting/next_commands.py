"""The commands that a report suggests for a result: run it again, open a shell in its cell, or bisect."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.reasons import ReasonCode
from harness.reporting.plain_text import machine_options, where_options
from harness.results.folder import Run
from harness.results.judge import VERDICTS, Result
from harness.runtimes.names import WINE
from harness.system.paths import short_path

_DEFAULT_FILE = "matrix.yaml"
_PLACEHOLDER = "\0"  # No test's id can hold it.


@dataclass(frozen=True)
class Defaults:
    """The options that the command line of a run has just left out, so that the next command may do without them.

    A stored run has none of these, since it may be read on another machine, or after its matrix has grown.
    """

    where: bool = False
    runtime: bool = False
    gpus: bool = False


NO_DEFAULTS = Defaults()


class Commands:
    """Writes the commands for the results of one run."""

    def __init__(self, run: Run, defaults: Defaults = NO_DEFAULTS) -> None:
        self._run = run
        self._facts = run.facts
        self._defaults = defaults
        self._needless_axes: dict[tuple[str, str | None], set[str]] = {}

    def rerun(self, result: Result, repeat: int = 1) -> str:
        """Return the command that gets this one result again."""
        words = [*self._start("run", result), "-k", result.scenario, *_test_option(result)]
        words += self._placement(result) + self._slurm_options()
        if repeat > 1:
            words += ["--repeat", str(repeat)]
        if result.expected:
            words.append("--fresh")  # Only expected results are ever cached.
        return shlex.join(words + self._pytest_arguments(result))

    def shell(self, result: Result) -> str:
        """Return the command that opens a shell in the result's cell."""
        return shlex.join([*self._start("shell", result), "-k", result.scenario, *self._placement(result)])

    def bisect(self, axis: str, *, good: Result, bad: Result) -> str:
        """Return the command that searches the releases between two results that differ on one axis."""
        words = [*self._start("bisect", bad), bad.scenario]
        words += ["--package", axis, "--good", good.axes[axis], "--bad", bad.axes[axis], *_test_option(bad)]
        words += self._placement(bad, searched=axis) + self._slurm_options()
        return shlex.join(words + self._pytest_arguments(bad))

    def _start(self, command: str, result: Result) -> list[str]:
        words = ["cumatrix", command]
        file = self._facts.file
        if file.startswith("/"):
            file = short_path(file)
        if file != _DEFAULT_FILE:
            words += ["-f", file]
        if self._facts.several_suites:
            words += ["--suite", result.suite]
        return words

    def _placement(self, result: Result, searched: str | None = None) -> list[str]:
        """Return the options that choose the cell, the runtime and the GPUs."""
        if self._facts.in_env:
            return ["--in-env", self._facts.in_env, *self._gpu_option(result)]
        where = self._where(result, searched)
        if result.runtime == WINE:  # The cell's platform chooses all the rest.
            return where
        return where + self._runtime_options(result) + self._gpu_option(result)

    def _where(self, result: Result, searched: str | None) -> list[str]:
        left_out = {searched}
        if self._defaults.where:
            key = (result.suite, searched)
            if key not in self._needless_axes:
                cells = [cell.axes for cell in self._facts.plan if cell.suite == result.suite]
                self._needless_axes[key] = _needless_axes(cells, searched)
            left_out |= self._needless_axes[key]
        return where_options({axis: value for axis, value in result.axes.items() if axis not in left_out})

    def _runtime_options(self, result: Result) -> list[str]:
        # With real GPUs, which runtime `auto` takes depends on --gpus too.
        if self._defaults.runtime and self._defaults.gpus and self._facts.gpus.kind != "real":
            return []
        return machine_options(result.runtime, "none", self._facts.runtime.base_image)

    def _gpu_option(self, result: Result) -> list[str]:
        if result.gpus == "simulated":
            return ["--gpus", "simulated"]
        if result.gpus == "real" or result.reason_code is ReasonCode.GPUS_UNAVAILABLE:
            return ["--gpus", "all"]  # `auto` might simulate.
        if self._facts.gpus.kind == "real" and result.outcome not in VERDICTS:
            return ["--gpus", "all"]  # These GPUs may be why it has no verdict.
        if self._defaults.gpus:
            return []
        return ["--gpus", "none"]  # `auto` might give it real ones, or simulate.

    def _slurm_options(self) -> list[str]:
        if self._facts.slurm is None or self._facts.in_env:
            return []
        return list(self._facts.slurm.flags or ["--slurm"])

    def _pytest_arguments(self, result: Result) -> list[str]:
        if result.test and self._facts.arguments:
            return ["--", *self._facts.arguments]
        return []


def rerun(run: Run, result: Result) -> str:
    """Return the command that gets this one result again, on whatever machine it is typed."""
    return Commands(run).rerun(result)


def rerun_around_test(run: Run, result: Result) -> tuple[str, str]:
    """Return the parts of `rerun` before and after `--test ID`, which all the tests of one job share."""
    command = rerun(run, dataclasses.replace(result, test=_PLACEHOLDER, passes_alone=False))
    before, _, after = command.partition(shlex.join(["--test", _PLACEHOLDER]))
    return before, after


def _test_option(result: Result) -> list[str]:
    if not result.test:
        return []
    if result.passes_alone:  # Only the tests before it bring its fault about.
        return []
    return ["--test", result.test]


def _needless_axes(cells: Sequence[Mapping[str, str]], searched: str | None) -> set[str]:
    """Return axes that can all be left out, while the others still tell these cells apart."""

    def count_distinct(axes: Sequence[str]) -> int:
        return len({tuple(map(cell.get, axes)) for cell in cells})

    if not cells:
        return set()
    kept = [axis for axis in cells[0] if axis != searched]
    distinct = count_distinct(kept)
    needless = set()
    for axis in reversed(list(kept)):
        others = [other for other in kept if other != axis]
        if count_distinct(others) == distinct:
            kept = others
            needless.add(axis)
    return needless
