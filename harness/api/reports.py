"""Reading, comparing and reporting on stored runs. Nothing here builds or runs anything."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.api import arguments
from harness.api.arguments import Strings, StrPath, Where
from harness.errors import BadInput, Fault
from harness.known_faults import catalogue
from harness.known_faults.catalogue import KnownFault
from harness.progress import Progress, and_more
from harness.reporting import output, wording
from harness.reporting.formats import ReportFormat
from harness.reporting.plain_text import paragraph
from harness.results import compare as comparing
from harness.results import judge, missing, reading
from harness.results.compare import Pair
from harness.results.folder import RUNS, Run
from harness.results.merge import Report
from harness.results.narrowing import narrow
from harness.system.paths import short_path

RunSource = Run | StrPath
"""A run that is already loaded, the path of its folder or JSON file, or its name under reports/runs."""


@dataclass(frozen=True)
class Comparison:
    """What `compare` found."""

    pairs: Sequence[Pair]
    """Each result beside its counterpart. `pair.group` says whether it regressed, was fixed, and so on."""
    exit_status: int
    """1 if anything regressed; otherwise 3 if a result is an `error`, 2 if nothing could be compared, or 0."""

    @property
    def regressions(self) -> list[Pair]:
        """The pairs that regressed."""
        return [pair for pair in self.pairs if pair.group == "regressed"]


@dataclass(frozen=True)
class RenderedReport:
    """What `report` made."""

    text: str | None
    """The document, or None if the report was written to disk."""
    files: Sequence[Path]
    """What was written: the file that `out` named, a site's index.html, or each badge."""
    warnings: Sequence[str]
    """Runs that couldn't be read, results that are missing, and what else may mislead a reader."""
    exit_status: int
    """0, or 3 if a run or some results are missing. With `check`, also what one run with these results would give."""


def load(folder: StrPath | None = None, *, file: StrPath | None = None) -> Run:
    """Read one stored run: by its folder, its JSON file or its name, or with no argument the latest.

    Names and the latest run are looked up in reports/runs beside the matrix file, `file`.
    """
    return reading.read(_locate(folder, _matrix_folder(file)))


def compare(
    old: RunSource,
    new: RunSource,
    *,
    axis: str | None = None,
    run: RunSource | None = None,
    file: StrPath | None = None,
    progress: bool | Progress = False,
) -> Comparison:
    """Compare two runs result by result.

    With `axis`, `old` and `new` are two values of that axis, and they are compared within `run`, by default the latest.
    """
    if axis is None:
        if run is not None:
            raise BadInput("`run` is the run that has the axis. Pass `axis` too, or leave `run` out.")
        pairs = comparing.runs(_as_run(old, file), _as_run(new, file))
    else:
        if not isinstance(old, str) or not isinstance(new, str):
            raise BadInput(f"With axis={axis!r}, `old` and `new` are two of its values, as strings.")
        if not isinstance(run, Run):
            folder = _locate(run, _matrix_folder(file))
            with arguments.open_progress(progress) as display:
                display.say(f"The run is {short_path(folder)}.")
            run = reading.read(folder)
        pairs = comparing.along(run, axis, old, new)
    return Comparison(pairs, comparing.exit_status(pairs))


def report(
    runs: RunSource | Sequence[RunSource] | None = None,
    *,
    format: str = "table",
    out: StrPath | None = None,
    suites: Strings | None = None,
    where: Where | None = None,
    check: bool = False,
    faults: StrPath | None = None,
    file: StrPath | None = None,
    progress: bool | Progress = False,
) -> RenderedReport:
    """Merge runs into one report, and return its text or write it to `out`.

    `runs` may also name folders of runs, and JSON reports. By default it is the latest run, with its other shards.
    The other arguments are the flags of `cumatrix report`.
    """
    report_format = output.format_named(format)
    matrix_folder = _matrix_folder(file)
    own_faults = _own_faults(faults, report_format)
    if isinstance(runs, Run | str | os.PathLike):
        runs = [runs]

    inputs = _Inputs(Progress() if progress is True else progress or None)
    if runs is None:
        inputs.add_latest(matrix_folder)
    else:
        inputs.add_named(runs, matrix_folder)
    selected = narrow(inputs.runs, arguments.strings("suites", suites), arguments.where_options(where))
    merged = output.merge_for(report_format, selected, inputs.left_out)
    merged = replace(merged, own_faults=own_faults)
    for gap in merged.gaps:
        inputs.warn(wording.missing_results(gap), wrap=True)
    for warning in wording.warnings(merged):
        inputs.warn(warning, wrap=True)

    destination = None if out is None else Path(out)
    verbose = inputs.progress is not None and inputs.progress.verbose
    product = output.produce(
        merged, report_format, out=destination, matrix_folder=matrix_folder, sources=inputs.paths, verbose=verbose
    )
    return RenderedReport(product.text, product.files, inputs.warnings, _exit_status(merged, check))


def _own_faults(path: StrPath | None, report_format: ReportFormat) -> dict[str, KnownFault]:
    if path is None:
        return {}
    if report_format != ReportFormat.html:
        raise BadInput("--faults explains failures on the site. Add --format html, or leave it out.")
    if not os.path.isfile(path):
        raise BadInput(f"--faults: there is no file {os.fspath(path)}. Name a YAML file of faults.")
    return catalogue.read(Path(path))


@dataclass
class _Inputs:
    """The runs that a report is made of, and the warnings about them."""

    progress: Progress | None
    runs: list[Run] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Why each unreadable run is absent. These go in the report, so they hold no path."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str, *, wrap: bool = False) -> None:
        """Keep a warning. It is shown at once, since it may explain an error that follows."""
        self.warnings.append(warning)
        if self.progress:
            self.progress.warn(paragraph(warning) if wrap else warning)

    def add_latest(self, matrix_folder: Path) -> None:
        """Read the latest run, and the other shards of its split."""
        latest = reading.read(reading.latest(matrix_folder))
        self.runs.append(latest)
        if latest.facts.shard:
            self.runs += _other_shards(latest, matrix_folder)
        if self.progress:
            self.progress.say(f"Reporting on {and_more([short_path(run.folder) for run in self.runs])}.")

    def add_named(self, sources: Sequence[RunSource], matrix_folder: Path) -> None:
        """Read the runs that the caller named. A damaged one is left out with a warning, unless all are."""
        for source in sources:
            if isinstance(source, Run):
                self.runs.append(source)
            else:
                self.paths += _paths_under(source, matrix_folder)
        for path in dict.fromkeys(self.paths):
            self._read(path)
        self.left_out = list(dict.fromkeys(self.left_out))
        if not self.runs:
            unseen_warnings = [] if self.progress else self.warnings
            raise BadInput("\n".join([*unseen_warnings, "No run could be read, so there is no report."]))

    def _read(self, path: Path) -> None:
        try:
            stored = reading.read_all(path)
        except reading.Unreadable as error:
            self.warn(str(error))
            name = path.name
            if name == reading.REPORT and path.parent.name:
                name = path.parent.name
            self.left_out.append(f"The run {name} is left out: it {error.problem}.")
            return
        self.runs += stored.runs
        self.left_out += stored.left_out
        for reason in stored.left_out:
            self.warn(f"In {path}: {reason}")


def _paths_under(source: StrPath, matrix_folder: Path) -> list[Path]:
    path = _locate(source, matrix_folder)
    if not os.path.exists(path):
        raise BadInput(f"There is no {os.fspath(source)}. Name a run's folder, a folder of runs, or a report's JSON.")
    # A folder that holds no run is read as a run, so that the warning names it.
    return list(reading.under(path)) or [path]


def _other_shards(run: Run, matrix_folder: Path) -> list[Run]:
    shards = []
    for path in reading.under(matrix_folder / RUNS, depth=1):
        if path == run.folder:
            continue
        with contextlib.suppress(BadInput):  # A damaged shard shows as a missing one.
            other = reading.read(path)
            if missing.split_key(other) == missing.split_key(run):
                shards.append(other)
    return shards


def _exit_status(merged: Report, check: bool) -> int:
    if check and merged.failed_on:
        return judge.UNEXPECTED_STATUS
    status = judge.exit_status(merged.results) if check else 0
    if status != judge.UNEXPECTED_STATUS and (merged.gaps or merged.left_out):
        return Fault.exit_status
    return status


def _as_run(source: RunSource, file: StrPath | None) -> Run:
    if isinstance(source, Run):
        return source
    return load(source, file=file)


def _locate(name: StrPath | None, matrix_folder: Path) -> Path:
    if name is None:
        return reading.latest(matrix_folder)
    return reading.named(os.fspath(name), matrix_folder)


def _matrix_folder(file: StrPath | None) -> Path:
    if file is None:
        return Path()
    return Path(file).parent
