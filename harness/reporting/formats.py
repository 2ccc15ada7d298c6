"""The formats of `cumatrix report`. This is the one place that lists them.

To add a format:

1. Write a module in this folder with a function `render(report: Report) -> str`. constraints.py is a short example.
2. Add its name to `ReportFormat`, and its entry to the table in `renderer_for`.
3. Describe it in docs/reference/reports.md, and test it in tests/reporting.

`cumatrix report --format` and `cumatrix.report(format=...)` then accept it. `cumatrix run --format` offers only
some of the formats, which `RunFormat` in cli/options.py lists.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.results.merge import Report


class ReportFormat(enum.StrEnum):
    """The names that `--format` accepts."""

    table = "table"
    markdown = "markdown"
    json = "json"
    junit = "junit"
    html = "html"
    badge = "badge"
    constraints = "constraints"


@dataclass(frozen=True, kw_only=True)
class Renderer:
    """How to make one format. Most formats are one document, and set only `render`."""

    render: Callable[["Report"], str] | None = None
    """Returns the report as one document."""
    write_folder: Callable[["Report", Path], Sequence[Path]] | None = None
    """Writes the report as several files in a folder, and returns those that a reader would open."""
    suffix: str | None = None
    """For a format that can do both: an `--out` with this suffix is one document, and any other is a folder."""
    redacted: bool = True
    """Whether secrets, private folders and host names are taken out first. Anything that gets published needs it."""


def renderer_for(report_format: ReportFormat, verbose: bool = False) -> Renderer:
    """Return the renderer of a format. Only the table has more to say when `verbose`."""
    # Imported here for start-up time: `cumatrix --help` imports this module for the formats' names.
    from harness.reporting import badge, constraints, json_report, junit, markdown, terminal
    from harness.reporting.site import write as site

    renderers = {
        ReportFormat.table: Renderer(render=functools.partial(terminal.render, verbose=verbose), redacted=False),
        ReportFormat.markdown: Renderer(render=markdown.render),
        ReportFormat.json: Renderer(render=json_report.render),
        ReportFormat.junit: Renderer(render=junit.render),
        ReportFormat.html: Renderer(write_folder=site.write),
        ReportFormat.badge: Renderer(render=badge.render, write_folder=badge.write_folder, suffix=".svg"),
        ReportFormat.constraints: Renderer(render=constraints.render),
    }
    return renderers[report_format]
