"""The arguments of `bisect` and `compare`."""

import enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli import options, slurm
from harness.cli.options import FormatName, RuntimeName


class AnswerFormat(enum.StrEnum):
    table = "table"
    markdown = "markdown"
    json = "json"


class TorchSource(enum.StrEnum):
    pytorch = "pytorch"
    conda_forge = "conda-forge"


def bisect(
    target: Annotated[str, Argument(metavar="SCRIPT|SCENARIO", help="A script, or a scenario of the matrix file.")],
    good: Annotated[str, Option(metavar="X", help="A release, a date or a commit that works.")],
    bad: Annotated[str, Option(metavar="Y", help="One that fails. If it is the older, the fix is found.")],
    args: Annotated[list[str] | None, Argument(metavar="[-- ARGS]", help="The script's arguments.")] = None,
    package: Annotated[str | None, Option(metavar="NAME", help="Whose releases: a package, or python.")] = None,
    repo: Annotated[str | None, Option(metavar="PATH|URL", help="Search this git history, in a clone.")] = None,
    pre: Annotated[bool, Option("--pre", help="Search pre-releases too.")] = False,
    requires: Annotated[
        list[str] | None, Option("--with", metavar="REQUIREMENT", help="In every probe. Can be repeated.")
    ] = None,
    python: Annotated[str | None, Option(metavar="X", help="The probes' Python.")] = None,
    cuda: Annotated[str | None, Option(metavar="VARIANT", help="The probes' CUDA, such as cu117.")] = None,
    torch_from: Annotated[TorchSource | None, Option(help="Where torch comes from, if not from PyPI.")] = None,
    as_of: Annotated[
        str | None, Option(metavar="DATE", help="Resolve as of this date.", show_default="the newer end's")
    ] = None,
    from_env: Annotated[
        str | None, Option(metavar="PYTHON", help="Copy this environment's packages, CUDA build and devices.")
    ] = None,
    no_setuptools: Annotated[bool, Option("--no-setuptools", help="Don't add setuptools.")] = False,
    symptom: Annotated[
        str | None, Option(metavar="TEXT", help="What the fault prints.", show_default="how the bad end fails")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="K=V", help="A variable. Can be repeated.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A scenario's key, in YAML: gpus=2, timeout=60.")
    ] = None,
    repeat: Annotated[
        int, Option(min=1, metavar="N", help="For a fault that may show as seldom as once in N runs.")
    ] = 1,
    fresh: Annotated[bool, Option("--fresh", help="Forget what an interrupted search had found.")] = False,
    file: options.File = None,
    suite: options.Suites = None,
    where: options.Where = None,
    tests: options.Tests = None,
    runtime: options.Runtime = RuntimeName.auto,
    base_image: options.BaseImage = None,
    gpus: options.Gpus = "auto",
    on_slurm: slurm.Slurm = False,
    partition: slurm.Partition = None,
    account: slurm.Account = None,
    gpu_type: slurm.GpuType = None,
    time: slurm.Time = None,
    sbatch: slurm.Sbatch = None,
    form: Annotated[AnswerFormat, Option("--format", help="What goes to standard output.")] = AnswerFormat.table,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Find the release, upload or commit that broke a script. Or the one that fixed it.

    \b
    Examples:
      cumatrix bisect repro.py --package urllib3 --good 1.25.11 --bad 2.2.3
      cumatrix bisect app.py --with flask==2.2.2 --good 2022-09-01 --bad 2024-12-01
      cumatrix bisect repro.py --repo . --good v1.2 --bad HEAD
    """
    from harness.bisect.question import Question
    from harness.commands import bisecting
    from harness.commands.workspace import RunOptions

    question = Question(
        target=target,
        good=good,
        bad=bad,
        package=package,
        repo=repo,
        pre=pre,
        file=file,
        suites=suite or (),
        where=where or (),
        tests=tests or (),
        requires=requires or (),
        python=python,
        cuda=cuda,
        torch_from=torch_from.value if torch_from else None,
        as_of=as_of,
        from_env=from_env,
        setuptools=not no_setuptools,
        symptom=symptom,
        env=env or (),
        settings=settings or (),
        args=args or (),
        repeat=repeat,
    )
    keys = slurm.keys(on_slurm, partition=partition, account=account, gpu_type=gpu_type, time=time, sbatch=sbatch)
    with options.progress() as progress:
        raise Exit(bisecting.bisect(question, RunOptions(runtime, base_image, gpus, slurm=keys), form, fresh, progress))


def compare(
    words: Annotated[list[str], Argument(metavar="OLD-RUN NEW-RUN | AXIS OLD NEW", help="What to compare.")],
    run: Annotated[
        Path | None, Option("--run", metavar="RUN", help="The run that has the axis.", show_default="the latest")
    ] = None,
    file: options.File = None,
    form: options.Format = FormatName.table,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Show what regressed between two runs, or two axis values. Runs nothing.

    \b
    Examples:
      cumatrix compare reports/runs/20260101-020000 reports/runs/20260102-020000
      cumatrix compare torch 2.4.1 2.5.1
    """
    from harness.commands import comparing

    with options.progress() as progress:
        raise Exit(comparing.compare(words, run, file.parent if file else Path(), form == FormatName.json, progress))
