"""The arguments of `report`."""

import enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli import options


class ReportFormat(enum.StrEnum):
    table = "table"
    markdown = "markdown"
    json = "json"
    junit = "junit"
    html = "html"
    badge = "badge"
    constraints = "constraints"


def report(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Runs, folders of runs, or a report's JSON.", show_default="the latest run"),
    ] = None,
    file: options.File = None,
    suite: options.Suites = None,
    where: options.Where = None,
    form: Annotated[
        ReportFormat, Option("--format", metavar="FORMAT", help=f"{', '.join(ReportFormat)}.")
    ] = ReportFormat.table,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="A file; for html or badges, a folder.", show_default="stdout; reports/site"),
    ] = None,
    check: Annotated[bool, Option("--check", help="Exit as one run with these results would.")] = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Merge stored runs into a site, Markdown, JUnit or JSON. Runs nothing.

    \b
    Examples:
      cumatrix report reports/runs --format html
      cumatrix report shard-1 shard-2 --check --format markdown >> "$GITHUB_STEP_SUMMARY"
      cumatrix report --format constraints --where torch=2.5.1 --out constraints.txt
    """
    from harness.commands import reporting

    request = reporting.Request(runs or (), file.parent if file else Path(), form, out, suite or (), where or (), check)
    with options.progress() as progress:
        raise Exit(reporting.report(request, progress))
