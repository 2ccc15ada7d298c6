"""What several commands share."""

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from harness.errors import Interrupted

if TYPE_CHECKING:
    from harness.progress import Progress


class RuntimeName(enum.StrEnum):
    auto = "auto"
    local = "local"
    docker = "docker"
    apptainer = "apptainer"


class FormatName(enum.StrEnum):
    table = "table"
    json = "json"


class RunFormat(enum.StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"
    junit = "junit"


File = Annotated[Path | None, Option("--file", "-f", help="The matrix file.", show_default="matrix.yaml")]
Suites = Annotated[list[str] | None, Option("--suite", metavar="NAME", help="Only this suite. Can be repeated.")]
All = Annotated[bool, Option("--all", help="Also the suites that have `default: false`.")]
Where = Annotated[
    list[str] | None,
    Option("--where", metavar="AXIS=VALUE", help="Only these cells: a value, A,B or a specifier. Can be repeated."),
]
Scenarios = Annotated[
    list[str] | None, Option("-k", metavar="SCENARIO", help="Only this scenario: a name, a glob or part of a name.")
]
Runtime = Annotated[
    RuntimeName, Option(help="Where cells run. auto takes Docker, or with --slurm Apptainer, if it is usable.")
]
BaseImage = Annotated[str | None, Option(metavar="IMAGE", help="The image under a container's cell.")]
Gpus = Annotated[
    str, Option(metavar="WHICH", help="The GPUs to use: auto, all, a count, device=A,B, simulated or none.")
]
Tests = Annotated[
    list[str] | None, Option("--test", metavar="ID", help="Only this test of a pytest scenario. Can be repeated.")
]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Only the Ith of N parts. Cells that share a torch stay together.")
]
Locked = Annotated[bool, Option("--locked", help="Refuse to change the lock.")]
Format = Annotated[FormatName, Option("--format", help="What goes to standard output.")]

_volume = {"quiet": False, "verbose": False}


def _hear(name: str) -> Callable[[bool], None]:
    """So that the flag works before the command's name as well as after it."""
    return lambda given: _volume.update({name: given or _volume[name]})


Quiet = Annotated[bool, Option("--quiet", "-q", callback=_hear("quiet"), help="Only results and errors.")]
Verbose = Annotated[bool, Option("--verbose", "-v", callback=_hear("verbose"), help="Each step, and failures' logs.")]


@contextmanager
def progress() -> Iterator["Progress"]:
    from harness.progress import Progress

    try:
        with Progress(**_volume) as shown:
            yield shown
    except KeyboardInterrupt:
        raise Interrupted from None
