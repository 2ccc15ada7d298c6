"""`cumatrix report`."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from harness.cli import options
from harness.reporting.formats import ReportFormat


def report(
    context: Context,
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
    faults: Annotated[
        Path | None, Option(metavar="FILE", help="The causes and cures of your own failures, for the site.")
    ] = None,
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
    # Imported here so that --help starts quickly.
    from harness.api import reports
    from harness.progress import counted
    from harness.system.paths import short_path

    # A large report makes millions of objects and keeps them all. The collector would only scan them over and over.
    gc.disable()
    with options.progress(context) as progress:
        rendered = reports.report(
            runs or None,
            format=form,
            out=out,
            suites=suite,
            where=where,
            check=check,
            faults=faults,
            file=file,
            progress=progress,
        )
        if rendered.text is not None:
            progress.emit(rendered.text)
        elif form == ReportFormat.html:
            progress.show(short_path(rendered.files[0].absolute()))
        elif form == ReportFormat.badge and list(rendered.files) != [out]:
            progress.say(f"Wrote {counted(len(rendered.files), 'badge')} in {out}.")
        raise Exit(rendered.exit_status)
