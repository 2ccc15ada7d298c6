"""From a merged report to its text, or to its files, in any of the formats in formats.py."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import BadInput, Fault
from harness.matrix.document import suggest
from harness.reporting import redact
from harness.reporting.formats import ReportFormat, renderer_for
from harness.results.folder import Run
from harness.results.merge import Report, merge
from harness.system import disk

DEFAULT_SITE = "reports/site"


@dataclass(frozen=True)
class Output:
    """A report's text, or the files that hold it."""

    text: str | None = None
    files: Sequence[Path] = ()


def format_named(name: str) -> ReportFormat:
    """Return the format of that name, or raise BadInput."""
    try:
        return ReportFormat(name)
    except ValueError:
        raise BadInput(f"There is no report format `{name}`. {suggest(name, list(ReportFormat))}") from None


def merge_for(report_format: ReportFormat, runs: Sequence[Run], left_out: Sequence[str] = ()) -> Report:
    """Merge runs into one report, with what is private taken out unless the format stays on this machine."""
    if renderer_for(report_format).redacted:
        runs = [redact.public(run) for run in runs]
    return merge(runs, left_out)


def render_run(run: Run, format_name: str) -> str:
    """Render a run that has just ended as one document, such as `markdown` or `junit`."""
    report_format = format_named(format_name)
    render = renderer_for(report_format).render
    if render is None:
        raise BadInput(f"--format {report_format} is a folder. Write it with `cumatrix report`.")
    # The other shards run elsewhere, so this one must not report their cells as missing.
    plan = [cell for cell in run.facts.plan if cell.shard == run.facts.shard_index]
    this_shard = dataclasses.replace(run, facts=dataclasses.replace(run.facts, plan=plan))
    return render(merge_for(report_format, [this_shard]))


def produce(
    report: Report,
    report_format: ReportFormat,
    *,
    out: Path | None,
    matrix_folder: Path,
    sources: Sequence[Path],
    verbose: bool = False,
) -> Output:
    """Write the report to `out`, or with no `out` return its text. `sources` are the paths that it was read from."""
    renderer = renderer_for(report_format, verbose)
    try:
        if renderer.write_folder and out and out.suffix != renderer.suffix:
            return Output(files=renderer.write_folder(report, out))
        if renderer.render is None:
            assert renderer.write_folder, "A format is a document or a folder."
            return Output(files=renderer.write_folder(report, matrix_folder / DEFAULT_SITE))
        text = renderer.render(report)
        if out is None:
            return Output(text=text)
        _check_destination(out, report_format, sources)
        _write_document(out, text)
    except OSError as error:
        raise Fault(f"Can't write {error.filename or out}: {error.strerror}. Name another --out.") from error
    return Output(files=[out])


def _check_destination(out: Path, report_format: ReportFormat, sources: Sequence[Path]) -> None:
    if out.is_dir():
        raise BadInput(f"--out {out} is a folder, and --format {report_format} is one file. Name a file.")
    is_source = out.resolve() in [source.resolve() for source in sources]
    # A JSON report holds its runs whole, so it may replace the report that it was read from.
    if out.name == "run.json" or (is_source and report_format != ReportFormat.json):
        raise BadInput(f"--out {out} would write over a run. Name another file.")


def _write_document(out: Path, text: str) -> None:
    if out.is_symlink() or (out.exists() and not out.is_file()):
        # A link or a device, such as /dev/stdout, must be written through and not replaced.
        out.write_text(text + "\n", encoding="utf-8")
    else:
        disk.write_text(out, text + "\n")
