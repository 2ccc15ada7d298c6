"""The folder that a scenario works in, the user's files that it needs, and the artifacts that it leaves."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.environments.environment import PROJECT
from harness.environments.sources import snapshots
from harness.environments.store.package_cache import PackageCache
from harness.jobs.job import Job
from harness.runtimes.process import Scratch
from harness.system import disk, machine_locks
from harness.system.fingerprints import is_runs

_MOST_FILES_COPIED = 20_000  # With more than this, tests run in the user's own folder.
_MOST_BYTES_COPIED = 200_000_000  # The largest files beyond this total are linked instead.
_TEST_FILES = ("test_*.py", "*_test.py")
_NEVER_COPIED = ("__pycache__", ".pytest_cache")

COVERAGE_FILE = ".coverage"
_SQLITE_HEADER = b"SQLite format 3"


def root(job: Job) -> Path:
    """Return the top of the user's files: the project's folder if the matrix file is in it, or else the file's."""
    if job.project and job.source.is_relative_to(job.project):
        return job.project
    return job.source


@dataclass(frozen=True)
class WorkingFolder:
    """Where a scenario starts."""

    path: Path
    import_first: tuple[Path, ...] = ()
    """Folders that go on Python's path before the cell's own packages."""


def prepare(job: Job, scratch: Scratch, package_cache: PackageCache, inside: Callable[[Path], str]) -> WorkingFolder:
    """Return the folder that the scenario starts in.

    That is its `cwd` if it has one, and otherwise an empty folder. But tests expect their own files around them and
    may write there, so each attempt of a `pytest` scenario gets a copy of the user's folder.
    """
    if job.scenario.cwd:
        return WorkingFolder((job.source / job.scenario.cwd).resolve())
    if job.scenario.pytest is None:
        return WorkingFolder(scratch.work)

    top = root(job)
    entries = _entries_to_copy(top)
    if entries is None:
        return WorkingFolder(job.source)
    bytes_left = _MOST_BYTES_COPIED
    for entry in sorted(entries, key=_folders_then_smallest):
        target = scratch.work / entry.path.relative_to(top)
        bytes_left -= entry.size or 0
        if entry.link_only or bytes_left < 0:
            target.symlink_to(inside(entry.path.resolve()))
        else:
            _copy(entry.path, target)
    import_first: tuple[Path, ...] = ()
    if job.project and job.project.is_relative_to(top):
        import_first = _overlay_installed_project(job, scratch.work / job.project.relative_to(top), package_cache)
    return WorkingFolder(scratch.work / job.source.relative_to(top), import_first)


@dataclass(frozen=True)
class _Entry:
    """A file or a folder that belongs in the copy."""

    path: Path
    size: int | None
    """None for a folder."""
    link_only: bool = False


def _entries_to_copy(top: Path) -> list[_Entry] | None:
    """Return all that is under a folder, or None if that is too much to copy."""
    entries = list(itertools.islice(_walk(top), _MOST_FILES_COPIED + 1))
    if len(entries) > _MOST_FILES_COPIED:
        return None
    return entries


def _folders_then_smallest(entry: _Entry) -> int:
    return -1 if entry.size is None else entry.size


def _walk(folder: Path) -> Iterator[_Entry]:
    """Yield all that is under a folder. A folder comes before what it holds."""
    for path in folder.iterdir():
        # The user's own coverage would pass for this attempt's.
        if path.name in _NEVER_COPIED or not os.access(path, os.R_OK) or is_coverage_data(path):
            continue
        if path.is_file():
            yield _Entry(path, path.stat().st_size)
        elif path.is_dir() and not is_runs(path):
            link_only = path.is_symlink() or path.name == ".git" or snapshots.is_clutter(path)
            yield _Entry(path, None, link_only)
            if not link_only:
                yield from _walk(path)


def files(folder: Path) -> Iterator[Path]:
    """Yield the files under a folder that a copy of it would hold."""
    for entry in _walk(folder):
        if entry.size is not None:
            yield entry.path


def is_coverage_data(path: Path) -> bool:
    """Whether this is one of coverage.py's data files. Its settings may have a name like theirs, as in .coverage.rc."""
    if not f"{path.name}.".startswith(f"{COVERAGE_FILE}.") or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _copy(path: Path, target: Path) -> None:
    """Copy a file, or make a folder, so that whichever user the tests run as can change it."""
    if path.is_dir():
        target.mkdir(exist_ok=True)
    else:
        target.unlink(missing_ok=True)  # It may be a link to the user's own file.
        shutil.copyfile(path, target)
    target.chmod(0o777 if os.access(path, os.X_OK) else 0o666)


def _overlay_installed_project(job: Job, copy: Path, package_cache: PackageCache) -> tuple[Path, ...]:
    """Make the project's packages in the copy look as they do when installed.

    pytest may import a package from the checkout, where it lacks the files that its build makes. It has to import a
    package that holds tests from there, and refuses them if the installed one got in first. So this returns the
    folders that hold such packages.
    """
    pin = next((pin for pin in job.environment.pins if pin.source == PROJECT), None) if job.environment else None
    if pin is None or job.environment is None:
        return ()
    has_extensions = not pin.filename.endswith("-none-any.whl")
    import_first = []
    for installed in package_cache.tree(pin, job.environment).root.glob(f"{job.environment.site_packages}/*/"):
        for package in (copy / installed.name, copy / "src" / installed.name):
            if not package.is_dir() or not package.resolve().is_relative_to(copy):
                continue
            holds_tests = any(any(package.rglob(pattern)) for pattern in _TEST_FILES)
            if holds_tests:
                import_first.append(package.parent)
            elif package.parent != copy:  # Nothing leads pytest into src/.
                continue
            elif has_extensions:  # These find their libraries relative to where they were installed.
                shutil.rmtree(package)
                continue
            _overlay_package(installed, package, copy)
    return tuple(dict.fromkeys(import_first))


def _overlay_package(installed: Path, package: Path, copy: Path) -> None:
    for entry in _walk(installed):
        target = package / entry.path.relative_to(installed)
        folder = target if entry.path.is_dir() else target.parent
        if folder.resolve().is_relative_to(copy):  # A linked folder is the user's own, and is left alone.
            _copy(entry.path, target)


def named_path(job: Job, word: str) -> Path | None:
    """Return the user's file or folder that a word of the scenario's command names, if its path has to be rewritten.

    A folder needs a slash, because the last word of `-m tests` is no path.
    """
    scenario = job.scenario
    if os.path.isabs(word):
        path = Path(word).resolve()
        for declared in (".", *scenario.inputs):
            if path.is_relative_to((job.source / declared).resolve()):
                return path
        return None
    if scenario.cwd:
        return None
    path = job.source / word
    if scenario.pytest is not None and Path(os.path.normpath(path)).is_relative_to(root(job)):
        return None  # The copy has it.
    if os.path.isfile(path) or ("/" in word and os.path.isdir(path)):
        return path.resolve()
    return None


def needed(job: Job) -> list[Path]:
    """Return the files and folders that the scenario names. Its script comes last, if it has one."""
    scenario = job.scenario
    paths = [(job.source / path).resolve() for path in (*scenario.inputs, scenario.cwd or ".")]
    words = (*scenario.setup, *scenario.launcher, *(scenario.command or ()), *(scenario.pytest or ()), *scenario.args)
    for word in words:
        path = named_path(job, word)
        if path:
            paths.append(path)
    if scenario.script:
        paths.append((job.source / scenario.script).resolve())
    return paths


def reads(job: Job) -> list[Path]:
    """Return the paths that a container must let the scenario read."""
    top = root(job)
    paths = needed(job)
    if job.scenario.script:
        paths[-1] = paths[-1].parent  # The script may import what lies beside it.
    readable = [top]
    for path in paths:
        if not path.is_relative_to(top):
            readable.append(path)
        elif path.exists():
            # A runtime that has to copy the top folder leaves out the hidden ones in it, such as .git.
            folder = path if path.is_dir() else path.parent
            if any(part.startswith(".") for part in folder.relative_to(top).parts):
                readable.append(folder)
    return readable


def turn_for_artifacts(job: Job) -> contextlib.AbstractContextManager[None]:
    """Let one attempt at a time make artifacts in a folder of the user's. Two would overwrite each other's."""
    scenario = job.scenario
    if not scenario.artifacts:
        return contextlib.nullcontext()
    if not scenario.cwd and (scenario.pytest is None or _entries_to_copy(root(job)) is not None):
        return contextlib.nullcontext()  # It has a folder of its own.
    folder = (job.source / (scenario.cwd or ".")).resolve()
    return machine_locks.held(f"folder-{disk.digest(folder)}")


def keep_artifacts(job: Job, work: Path, destination: Path) -> None:
    """Copy what the scenario's `artifacts` match from its working folder into `destination`."""
    matches: list[Path] = []
    for pattern in job.scenario.artifacts:
        matches += work.glob(pattern)
    for path in matches:
        if not path.resolve().is_relative_to(work):
            continue  # A link that was made in a container would point at this machine's files.
        if destination.is_relative_to(path.resolve()):
            continue  # With `cwd`, a glob may match the run's own folder.
        target = destination / path.relative_to(work)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, target, symlinks=True, dirs_exist_ok=True)
        elif path.is_file():
            shutil.copyfile(path, target)
