"""`cumatrix run`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option
from typer.core import TyperCommand

from harness.cli import options
from harness.cli.options import RunFormat
from harness.runtimes.names import RuntimeName

_LAST_RUN = ""


class RunCommand(TyperCommand):
    """Lets `--failed` go without its value, which Typer has no setting for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = list(args)
        for position, word in enumerate(args):
            if word == "--":
                break
            following = args[position + 1 : position + 2]
            if word == "--failed" and (not following or following[0].startswith("-")):
                words[position] = f"--failed={_LAST_RUN}"
        return super().parse_args(ctx, words)


def run(
    context: Context,
    arguments: Annotated[
        list[str] | None, Argument(metavar="[-- PYTEST-ARGS]", help="Further words for pytest.")
    ] = None,
    file: options.File = None,
    suite: options.Suites = None,
    all_suites: options.All = False,
    where: options.Where = None,
    scenario: options.Scenarios = None,
    tests: options.Tests = None,
    failed: Annotated[
        str | None, Option(metavar="[RUN]", help="Only what was unexpected in the last run, or in RUN.")
    ] = None,
    runtime: options.Runtime = RuntimeName.auto,
    base_image: options.BaseImage = None,
    in_env: Annotated[
        str | None, Option(metavar="PYTHON", help="Run in this environment as it stands, and in no cell.")
    ] = None,
    gpus: options.Gpus = "auto",
    workers: Annotated[
        int | None,
        Option(
            "-j",
            "--jobs",
            min=1,
            metavar="N",
            help="Scenarios at a time.",
            show_default="cores, to 8; with --slurm, 50",
        ),
    ] = None,
    repeat: Annotated[int, Option(min=1, metavar="N", help="Run each N times; disagreement is flaky.")] = 1,
    fresh: Annotated[bool, Option("--fresh", help="Run even what has a cached result.")] = False,
    strict: Annotated[bool, Option("--strict", help="No skip, unsupported or unasked simulation.")] = False,
    fail_on: Annotated[
        list[str] | None, Option(metavar="A,B", help="Also fail on any of: unsupported, skip, simulated, test-skip.")
    ] = None,
    locked: options.Locked = False,
    shard: options.Shard = None,
    on_slurm: options.Slurm = False,
    partition: options.Partition = None,
    account: options.Account = None,
    gpu_type: options.GpuType = None,
    time: options.Time = None,
    sbatch: options.Sbatch = None,
    detach: Annotated[bool, Option("--detach", help="With --slurm: send the jobs, and don't wait.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder.", show_default="reports/runs/TIME")
    ] = None,
    form: Annotated[RunFormat, Option("--format", help="What goes to standard output.")] = RunFormat.table,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Lock, build, run the scenarios, and print the table.

    \b
    Examples:
      cumatrix run
      cumatrix run --where torch=2.5.1 -- -x -k attention
      cumatrix run --failed
      cumatrix run --locked --fail-on unsupported,skip
      cumatrix run --locked --strict --gpus all
      cumatrix run --slurm --runtime apptainer --partition gpu
      cumatrix run --in-env .venv/bin/python
    """
    from harness.api import run as api
    from harness.cli import output
    from harness.reporting.next_commands import Defaults

    defaults = Defaults(
        where=not where and failed is None,
        runtime=runtime == RuntimeName.auto and not base_image,
        gpus=gpus == "auto" and not strict,
    )
    slurm = options.slurm_settings(on_slurm, partition, account, gpu_type, time, sbatch)
    with options.progress(context) as progress:
        finished = api.run(
            file,
            suites=suite,
            all_suites=all_suites,
            where=where,
            scenarios=scenario,
            tests=tests,
            pytest_args=arguments,
            failed=True if failed == _LAST_RUN else failed or False,
            runtime=runtime,
            base_image=base_image,
            in_env=in_env,
            gpus=gpus,
            workers=workers,
            repeat=repeat,
            fresh=fresh,
            strict=strict,
            fail_on=fail_on,
            locked=locked,
            shard=shard,
            slurm=slurm,
            detach=detach,
            out=out,
            progress=progress,
            # A detached run's output is its folder alone.
            on_suite=None if detach else output.table_printer(form, progress, defaults),
        )
        if detach and not finished.facts.finished:
            output.show_detached_run(finished, form, progress)
            raise Exit(0)
        output.show_run(finished, form, progress)
        raise Exit(finished.exit_status)
