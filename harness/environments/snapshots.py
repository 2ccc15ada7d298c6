"""Copies of a user's folder, so that neither a build nor a test writes into it."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import disk
from harness.environments.clone import git

_MADE = ("__pycache__", "node_modules")
_MADE_AT_THE_TOP = ("build", "dist", "matrix.yaml", "matrix.yml", "matrix.lock")


def is_clutter(folder: Path) -> bool:
    """An environment, a cache, or our own runs."""
    signs = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
    return folder.name in _MADE or is_runs(folder) or any((folder / sign).exists() for sign in signs)


def is_runs(folder: Path) -> bool:
    if folder.parts[-2:] == ("reports", "runs"):
        return True
    try:
        with (folder / "run.json").open("rb") as file:
            return b'"cumatrix"' in file.read(200)
    except OSError:
        return False


def sources(folder: Path) -> list[str]:
    """The files that a build may use: those that git doesn't ignore, or with no git, all that no tool has left."""
    listed = ""
    if shutil.which("git"):
        listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard").stdout
    names = set(listed.split("\0")) - {""}
    if not names & {"pyproject.toml", "setup.py"}:
        names = {name for name in os.listdir(folder) if name not in _MADE_AT_THE_TOP and name != ".git"}
    clutter: dict[Path, bool] = {Path(): False}

    def cluttered(path: Path) -> bool:
        if path not in clutter:
            clutter[path] = cluttered(path.parent) or path.suffix == ".egg-info" or is_clutter(folder / path)
        return clutter[path]

    def files(path: Path) -> Iterator[str]:
        """git lists a submodule as one entry. A link is followed, since it may lead out of the folder."""
        if (folder / path).is_file():
            yield str(path)
        elif (folder / path).is_dir() and not cluttered(path) and path.name not in (".git", ".tox", ".nox"):
            real = (folder / path).resolve()
            if not (folder / path).is_symlink() or not (folder / path).parent.resolve().is_relative_to(real):
                yield from (each for name in os.listdir(real) for each in files(path / name))

    paths = (Path(name) for name in names if name not in _MADE_AT_THE_TOP)
    return sorted(each for path in paths if not cluttered(path.parent) for each in files(path))


def digest(folder: Path, names: list[str]) -> str:
    """With what git would tell a tool that makes the version from tags."""
    described = git(folder, "describe", "--tags", "--always").stdout if shutil.which("git") else ""
    hashed = hashlib.sha256(os.fsencode(described))
    for name in names:
        hashed.update(os.fsencode(f"{name}\0{disk.sha256(folder / name)}\0{os.access(folder / name, os.X_OK)}"))
    return hashed.hexdigest()[:16]


def copy(folder: Path, names: list[str], to: Path) -> Path:
    """Returns the copy of the folder. It has a repository of its own, which borrows the user's objects."""
    inside = git(folder, "rev-parse", "--show-toplevel").stdout.rstrip("\n") if shutil.which("git") else ""
    top = Path(inside or folder).resolve()
    target = to / folder.relative_to(top) if folder.is_relative_to(top) else to
    if inside and not git(to.parent, "clone", "--quiet", "--shared", "--no-checkout", str(top), str(to)).returncode:
        git(to, "read-tree", "HEAD")
    target.mkdir(parents=True, exist_ok=True)
    for above in top.iterdir() if target != to else ():  # A project inside a repository may read the top's README.
        if above.is_file() and above.name != ".git":
            shutil.copy(above, to)
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, target / name)
    return target
