"""The options that send work to Slurm, and the commands that come back to it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from harness.cli import options
from harness.cli.options import FormatName, RunFormat
from harness.errors import BadInput

if TYPE_CHECKING:
    from harness.matrix.model import SlurmKeys

Slurm = Annotated[bool, Option("--slurm", help="Build here, and run on a Slurm cluster's nodes.")]
Partition = Annotated[str | None, Option(metavar="NAME", help="With --slurm: the partition, or A,B.")]
Account = Annotated[str | None, Option(metavar="NAME", help="With --slurm: the account to charge.")]
GpuType = Annotated[str | None, Option(metavar="TYPE", help="With --slurm: the GPUs' type, such as a100.")]
Time = Annotated[str | None, Option("--time", metavar="LIMIT", help="With --slurm: each job's, as 90 or 1:30:00.")]
Sbatch = Annotated[
    list[str] | None, Option(metavar="OPTION", help="With --slurm: a further option for sbatch. Can be repeated.")
]
_Run = Annotated[str | None, Argument(metavar="[RUN]", help="The run's folder.", show_default="the latest")]


def keys(slurm: bool, throttle: int | None = None, **flags: object) -> "SlurmKeys | None":
    given = {name.replace("_", "-"): value for name, value in flags.items() if value is not None}
    if not slurm:
        if given:
            raise BadInput(f"--{next(iter(given))} is for Slurm. Pass --slurm too, or leave it out.")
        return None
    from pydantic import ValidationError

    from harness.matrix.model import SlurmKeys
    from harness.matrix.wording import reword

    given = {"options" if name == "sbatch" else name: value for name, value in given.items()}
    try:
        return SlurmKeys.model_validate(given | ({"throttle": throttle} if throttle else {}))
    except ValidationError as errors:
        first = errors.errors()[0]
        raise BadInput(f"--{str(first['loc'][0]).replace('options', 'sbatch')}: {reword(first)}") from None


def _folder(run: str | None, file: Path | None) -> Path:
    from harness.results import reading

    beside = file.parent if file else Path()
    if not (folder := reading.named(run, beside) if run else reading.latest(beside)).is_dir():
        raise BadInput(f"There is no folder {run}. Name the one that `cumatrix run` printed.")
    return folder.resolve()


def status(
    run: _Run = None,
    file: options.File = None,
    form: options.Format = FormatName.table,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Show how far a run is, and what of it is in Slurm's queue.

    \b
    Examples:
      cumatrix status
      cumatrix status reports/runs/20260101-020000 --format json
    """
    from harness.commands import awaiting

    with options.progress() as progress:
        raise Exit(awaiting.status(_folder(run, file), form == FormatName.json, progress))


def collect(
    run: _Run = None,
    file: options.File = None,
    form: Annotated[RunFormat, Option("--format", help="What goes to standard output.")] = RunFormat.table,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Wait for a detached run, and print its table. What the cluster lost is sent again.

    \b
    Examples:
      cumatrix run --slurm --detach && cumatrix collect
    """
    from harness.commands import awaiting

    with options.progress() as progress:
        raise Exit(awaiting.collect(_folder(run, file), form, progress))


def cancel(
    run: Annotated[str, Argument(metavar="RUN", help="The run's folder.")],
    file: options.File = None,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Cancel a run's Slurm jobs, and no others. Its results so far are kept.

    \b
    Examples:
      cumatrix cancel reports/runs/20260101-020000
    """
    from harness.commands import awaiting

    with options.progress() as progress:
        raise Exit(awaiting.cancel(_folder(run, file), progress))
