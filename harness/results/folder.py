"""The run's folder: run.json for the facts of the run, and a folder for each job with its result."""

import dataclasses
import datetime
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness import disk
from harness.errors import BadInput
from harness.results.judge import Result

FORMAT = 1

_RUNS = "reports/runs"
_FIELDS = [field.name for field in dataclasses.fields(Result)]


@dataclasses.dataclass(frozen=True)
class Run:
    folder: Path
    facts: Mapping[str, Any]
    results: Sequence[Result]

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **self.facts, "results": [vars(result) for result in self.results]}

    def render(self) -> str:
        head = json.dumps({"format": FORMAT, **self.facts}, indent=1, default=str).removesuffix("\n}")
        return f'{head},\n "results": {_lines(self.results)}\n}}'

    def packages(self, result: Result) -> Sequence[Mapping[str, Any]]:
        return self.environment(result.environment)

    def environment(self, key: str | None) -> Sequence[Mapping[str, Any]]:
        return list(self.facts["environments"].get(key, {}).get("packages", ()))


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise BadInput(f"--out {path} isn't empty, and a run never overwrites anything. Name a new folder.")


def create(named: Path | None, beside: Path) -> Path:
    try:
        if named:
            named.mkdir(parents=True, exist_ok=True)
            return named.resolve()
        stamp = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}"
        (beside / _RUNS).mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = beside / _RUNS / (stamp if number == 1 else f"{stamp}-{number}")
            try:
                path.mkdir()
                (path / ".gitignore").write_text("*\n")
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise BadInput(
            f"Can't make the run's folder {error.filename}: {error.strerror}. Name another with --out."
        ) from error
    return path


def latest(beside: Path) -> Path:
    if not (found := list((beside / _RUNS).glob("*/run.json"))):
        raise BadInput(f"There is no run in {beside / _RUNS}. Run `cumatrix run`, or name one with --run.")
    return max(found, key=lambda path: path.stat().st_mtime_ns).parent


def named(typed: str, beside: Path) -> Path:
    """A run's folder, its run.json, or its name among the matrix file's runs."""
    path = next(filter(Path.exists, (Path(typed), beside / _RUNS / typed)), Path(typed))
    return path.parent if path.name == "run.json" else path


def write_run(run: Run) -> None:
    disk.write_text(run.folder / "run.json", run.render() + "\n")


def write_results(folder: Path, results: Sequence[Result]) -> None:
    """Those of one job."""
    here = (folder / results[0].log).parent
    if results[0].test is None:
        disk.write_json(here / "result.json", vars(results[0]))
    else:
        disk.write_text(here / "results.json", _lines(results) + "\n")


def _lines(results: Sequence[Result]) -> str:
    """One result a line, which is also many times quicker to write than indented JSON."""
    return "[\n" + ",\n".join(json.dumps(vars(result)) for result in results) + "\n]"


def read(folder: Path) -> Run:
    """Also opens a run that was killed: each result was written as it ended."""
    try:
        facts = json.loads((folder / "run.json").read_text(encoding="utf-8"))
        if (found := facts.pop("format")) != FORMAT:
            raise BadInput(f"{folder} has format {found}, and this cumatrix reads {FORMAT}. Upgrade cumatrix.")
        del facts["results"]
        stored = [json.loads(path.read_text(encoding="utf-8")) for path in folder.glob("*/*/*/result.json")]
        stored += [each for path in folder.glob("*/*/*/results.json") for each in json.loads(path.read_bytes())]
        results = [Result(**{name: each[name] for name in _FIELDS if name in each}) for each in stored]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{folder} isn't a whole run ({error}). Name a folder that `cumatrix run` made.") from error
    return Run(folder, facts, sorted(results, key=lambda result: result.order))
