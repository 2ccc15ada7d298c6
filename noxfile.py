"""Thin sessions over the `cumatrix` command. They share one virtual environment, in .nox/cumatrix."""

import hashlib
import signal
import subprocess
import sys
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "none"

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".nox/cumatrix"


def install(session: nox.Session, extra: str = "") -> Path:
    """Install the checkout unless it is there already, and return the folder of its commands.

    With pip, because uv ignores the mirror in pip.conf.
    """
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()[:12]
    stamp = VENV / f"installed-{wanted}{extra}"
    if not (VENV / "bin/python").exists() or not any(VENV.glob(f"installed-{wanted}*")):
        session.run(sys.executable, "-m", "venv", "--clear", str(VENV))
    if not stamp.exists():
        session.run(str(VENV / "bin/python"), "-m", "pip", "install", "--editable", f".{extra}", silent=True)
        stamp.touch()
    return VENV / "bin"


def cumatrix(session: nox.Session, *arguments: str) -> None:
    """Unlike session.run, this keeps the exit status, and lets the command finish its own clean-up."""
    with subprocess.Popen([install(session) / "cumatrix", *arguments, *session.posargs]) as process:
        stops = (signal.SIGINT, signal.SIGTERM)
        before = [signal.signal(stop, lambda number, frame: process.send_signal(number)) for stop in stops]
    for stop, handler in zip(stops, before, strict=True):
        signal.signal(stop, handler)
    if process.returncode:
        sys.exit(process.returncode if process.returncode > 0 else 128 - process.returncode)


@nox.session
def matrix(session: nox.Session) -> None:
    """Build the cells, run the scenarios and print the table: `cumatrix run`."""
    cumatrix(session, "run")


@nox.session
@nox.parametrize("cuda", [nox.param(name, id=name) for name in ("cu113", "cu116", "cu117")])
def images(session: nox.Session, cuda: str) -> None:
    """Build one CUDA variant's Docker images: `cumatrix build`."""
    cumatrix(session, "build", "--runtime", "docker", "--where", f"cuda={cuda}")


@nox.session
def bisect(session: nox.Session) -> None:
    """Find the release, the upload or the commit that is to blame: `cumatrix bisect`."""
    cumatrix(session, "bisect")


@nox.session
def report(session: nox.Session) -> None:
    """Make a site, Markdown, JUnit or JSON of stored runs: `cumatrix report`."""
    cumatrix(session, "report")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Those on real torch run only with `-- -m torch`."""
    session.run(str(install(session, "[test]") / "pytest"), "-n", "2", "--dist", "loadgroup", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure cumatrix against its targets. Name benchmarks after `--` to run only those."""
    python = install(session, "[bench]") / "python"
    names = session.posargs or ("overheads", "reports", "peers", "light", "images", "cluster", "soak")
    if missed := [name for name in names if subprocess.call([python, "-m", f"bench.{name}"], cwd=ROOT)]:
        session.error(f"A target was missed in: {', '.join(missed)}")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy on the source."""
    commands = install(session, "[lint]")
    session.run(str(commands / "ruff"), "check", ".")
    session.run(str(commands / "ruff"), "format", "--check", ".")
    session.run(str(commands / "mypy"))
