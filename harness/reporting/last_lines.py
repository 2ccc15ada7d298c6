"""The lines that end a run or a report in a terminal: why results were skipped, where the rest is, and the totals."""

from collections.abc import Mapping, Sequence

from harness.reporting import fault_notes, skips, table
from harness.reporting.plain_text import WIDTH, paragraph
from harness.results.judge import Result


def skip_reasons(results: Sequence[Result], tables: int) -> list[str]:
    """Give the main reasons for skips, unless the notes of the only table have just done so."""
    if tables == 1:
        return []
    return skips.at_the_end(results)


def more_detail(results: Sequence[Result], how: str) -> list[str]:
    """Say how to see what the notes leave out, if they leave anything out."""
    if any(map(fault_notes.has_command, results)):
        return [f"For logs and more commands: {how}"]
    if skips.are_cut_short(results):
        return [f"For every skip and its whole reason: {how}"]
    return []


def totals(results: Sequence[Result], failed_on: Mapping[str, int] | None = None) -> str:
    """Return `table.summary`. If it is too wide, its later clauses go above, so that the counts stay the last line."""
    summary = table.summary(results, failed_on)
    if len(summary) <= WIDTH:
        return summary
    outcomes, unexpected, *others = summary.split("; ")
    return f"{paragraph('; '.join(others))}\n{outcomes}; {unexpected}".lstrip()
