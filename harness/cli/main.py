"""The `cumatrix` command. The pipeline is imported only once a command needs it, so --help is quick."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Exit, Option

from harness import __version__, interrupt
from harness.cli import bisect, options
from harness.cli.options import FormatName, RuntimeName
from harness.errors import BadInput, CumatrixError, Fault, Interrupted

if TYPE_CHECKING:
    from harness.commands import Workspace
    from harness.planning import Selection

app = typer.Typer(
    help="Run scripts across CUDA, torch and library versions, and see which combinations work.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"cumatrix {__version__}")
        raise Exit


@app.callback()
def _top(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


@contextmanager
def _open(
    file: Path | None, suites: list[str] | None, every: bool, where: list[str] | None, scenarios: list[str] | None
) -> Iterator[tuple["Workspace", "Selection"]]:
    from harness.commands import Workspace
    from harness.matrix.file import usual_path
    from harness.planning import Selection

    with options.progress() as progress:
        yield Workspace(file or usual_path(), progress), Selection(suites or (), every, where or (), scenarios or ())


@app.command()
def plan(
    file: options.File = None,
    suite: options.Suites = None,
    every: options.All = False,
    where: options.Where = None,
    scenario: options.Scenarios = None,
    locked: options.Locked = False,
    form: options.Format = FormatName.table,
) -> None:
    """Show the cells and scenarios that a run would cover. Installs nothing."""
    from harness import commands

    with _open(file, suite, every, where, scenario) as (workspace, selection):
        raise Exit(commands.plan(workspace, selection, form == FormatName.json, locked))


@app.command()
def lock(
    file: options.File = None,
    suite: options.Suites = None,
    every: options.All = False,
    where: options.Where = None,
    scenario: options.Scenarios = None,
    locked: options.Locked = False,
    upgrade: Annotated[bool, Option("--upgrade", help="Resolve afresh, and move `latest`.")] = False,
    form: options.Format = FormatName.table,
) -> None:
    """Pin the packages of each cell whose inputs changed, in matrix.lock."""
    from harness import commands

    if locked and upgrade:
        raise BadInput("--upgrade changes the lock, and --locked forbids that. Pass one of them.")
    with _open(file, suite, every, where, scenario) as (workspace, selection):
        raise Exit(commands.lock(workspace, selection, form == FormatName.json, locked, upgrade))


@app.command()
def build(
    file: options.File = None,
    suite: options.Suites = None,
    every: options.All = False,
    where: options.Where = None,
    scenario: options.Scenarios = None,
    runtime: options.Runtime = RuntimeName.auto,
    base_image: options.BaseImage = None,
    locked: options.Locked = False,
) -> None:
    """Lock, then make and probe each cell's environment or image."""
    from harness import commands

    with _open(file, suite, every, where, scenario) as (workspace, selection):
        raise Exit(commands.build(workspace, selection, commands.RunOptions(runtime, base_image, locked=locked)))


@app.command()
def run(
    file: options.File = None,
    suite: options.Suites = None,
    every: options.All = False,
    where: options.Where = None,
    scenario: options.Scenarios = None,
    runtime: options.Runtime = RuntimeName.auto,
    base_image: options.BaseImage = None,
    gpus: options.Gpus = "auto",
    workers: Annotated[
        int | None, Option("-j", "--jobs", min=1, metavar="N", help="Scenarios at a time.", show_default="cores, to 8")
    ] = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Run each N times; disagreement is flaky.")] = 1,
    strict: Annotated[bool, Option("--strict", help="No skip, unsupported or unasked simulation.")] = False,
    locked: options.Locked = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder.", show_default="reports/runs/TIME")
    ] = None,
    form: options.Format = FormatName.table,
) -> None:
    """Lock, build, run the scenarios, and print the table."""
    from harness import commands

    how = commands.RunOptions(runtime, base_image, gpus, workers, repeat, strict, locked, out, form == FormatName.json)
    with _open(file, suite, every, where, scenario) as (workspace, selection):
        raise Exit(commands.run(workspace, selection, how))


app.command()(bisect.bisect)
app.command()(bisect.compare)


def main() -> None:
    interrupt.listen()
    status: int | str | None = 0
    try:
        app(prog_name="cumatrix")
    except SystemExit as leaving:
        status = leaving.code
    except KeyboardInterrupt:
        status = Interrupted.exit_status
    except CumatrixError as error:
        print(error, file=sys.stderr)
        status = error.exit_status
    except OSError as error:
        print(f"cumatrix can't go on: {error}. Check the free space and the permissions.", file=sys.stderr)
        status = Fault.exit_status
    except Exception:
        # Python's own status for this is 1, which would read as an unexpected verdict.
        sys.excepthook(*sys.exc_info())
        print("That is a bug in cumatrix, and no verdict on your cells. Please report it.", file=sys.stderr)
        status = Fault.exit_status
    if interrupt.requested.is_set():
        # An installer may be deep in an archive that can't be put down. Its half is never trusted.
        sys.stdout.flush()
        os._exit(status if isinstance(status, int) else 1)
    sys.exit(status)
