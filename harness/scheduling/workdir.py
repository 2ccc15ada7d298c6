"""Where a scenario works, and what of this machine's files it reads."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.environments import snapshots
from harness.environments.locked import PROJECT
from harness.runtimes.process import Scratch
from harness.scheduling.job import Job

_MOST_COPIED = 20_000
_LARGEST_COPY = 1 << 20


def root(job: Job) -> Path:
    """The matrix file's folder, or the project's if that holds it."""
    return job.project if job.project and job.source.is_relative_to(job.project) else job.source


def prepare(job: Job, scratch: Scratch, inside: Callable[[Path], str]) -> Path:
    """Tests expect their own folder and may write there, so each attempt gets a copy. Large files are only linked."""
    if job.scenario.cwd:
        return (job.source / job.scenario.cwd).resolve()
    if job.scenario.pytest is None:
        return scratch.work
    top, entries = root(job), []
    for entry in _entries(top, _compiled_package(job)):
        entries.append(entry)
        if len(entries) > _MOST_COPIED:
            return job.source
    for path, linked in entries:
        target = scratch.work / path.relative_to(top)
        if linked:
            target.symlink_to(inside(path.resolve()))
        elif path.is_dir():
            target.mkdir()
            target.chmod(0o777)
        else:
            shutil.copyfile(path, target).chmod(0o777 if os.access(path, os.X_OK) else 0o666)
    return scratch.work / job.source.relative_to(top)


def _entries(folder: Path, hidden: Path | None) -> Iterator[tuple[Path, bool]]:
    """Each with whether it is to be linked."""
    for path in folder.iterdir():
        if path == hidden or path.name in ("__pycache__", ".pytest_cache") or not os.access(path, os.R_OK):
            continue
        if path.is_file():
            yield path, path.stat().st_size > _LARGEST_COPY
        elif path.is_dir() and not snapshots.is_runs(path):
            linked = path.is_symlink() or path.name.startswith(".") or snapshots.is_clutter(path)
            yield path, linked
            yield from () if linked else _entries(path, hidden)


def _compiled_package(job: Job) -> Path | None:
    """In the checkout it lacks its extension, and would hide the one that is installed."""
    for pin in job.environment.pins if job.environment and job.project else ():
        if pin.source == PROJECT and job.project and not pin.filename.endswith("-none-any.whl"):
            package = job.project / pin.name.replace("-", "_")
            return None if any(package.rglob("test_*.py")) else package
    return None


def named_path(job: Job, word: str) -> Path | None:
    """The file beside the matrix that a word of a command names. A folder needs a slash: `-m tests` is no path."""
    if os.path.isabs(word):
        declared = [(job.source / path).resolve() for path in (".", *job.scenario.inputs)]
        return Path(word).resolve() if any(map(Path(word).resolve().is_relative_to, declared)) else None
    if job.scenario.cwd:
        return None
    path = job.source / word
    if job.scenario.pytest is not None and Path(os.path.normpath(path)).is_relative_to(root(job)):
        return None  # The copy has it.
    return path.resolve() if os.path.isfile(path) or ("/" in word and os.path.isdir(path)) else None


def reads(job: Job) -> list[Path]:
    scenario, top = job.scenario, root(job)
    words = (*(scenario.command or ()), *(scenario.pytest or ()), *scenario.args)
    paths = [(job.source / path).resolve() for path in (*scenario.inputs, scenario.cwd or ".")]
    paths += [path for word in words if (path := named_path(job, word))]
    if scenario.script:
        paths.append((job.source / scenario.script).resolve().parent)
    found = [top]
    for path in paths:
        if not path.is_relative_to(top):
            found.append(path)
        elif path.exists():
            # A runtime that has to copy the matrix's folder leaves out the hidden ones, such as .git.
            folder = path if path.is_dir() else path.parent
            if any(part.startswith(".") for part in folder.relative_to(top).parts):
                found.append(folder)
    return found


def keep(job: Job, work: Path, kept: Path) -> None:
    for path in [path for pattern in job.scenario.artifacts for path in work.glob(pattern)]:
        # A link made in a container would point at this machine's files.
        # And with `cwd`, a glob may match the run's own folder.
        if path.resolve().is_relative_to(work) and not kept.is_relative_to(path.resolve()):
            target = kept / path.relative_to(work)
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, target, symlinks=True, dirs_exist_ok=True)
            elif path.is_file():
                shutil.copyfile(path, target)
