"""The `markdown` format. It fits in a GitHub comment, and so in a step summary too.

What matters most comes first, starting with regressions. Each section gets a share of the room that is left, and says
how much it had to leave out.
"""

import collections
from collections.abc import Iterable, Mapping, Sequence

from harness.execution.output import masked
from harness.progress import counted
from harness.reporting import install, install_steps, markup, next_commands, notes, table, wording
from harness.reporting.grids import Chip, Grid, Row, grids_of, in_reading_order
from harness.reporting.markup import code, text
from harness.reporting.ranges import Range, ranges_by_suite
from harness.results.cells import CellResults, by_cell
from harness.results.merge import Entry, Report
from harness.runtimes.names import WINE

# Sizes, in bytes. GitHub's limit is in characters, so counting bytes errs on the safe side.
_GITHUB_LIMIT = 65_536
_ROOM_FOR_NOTICES = 1_000  # Of what was left out.
_ROOM_FOR_ONE_NOTICE = 100
_LEAST_ROOM_FOR_A_SUITE = 6_000

# Lengths at which text is cut, in characters.
_LONGEST_LINE = 2_000
_LONGEST_REASON = 600
_LONGEST_QUOTE = 300

_MOST_CELLS_NAMED = 8
_MOST_REASONS = 3
_MOST_NOTES = 100
_EMOJI = {"pass": "✅", "known": "🟠", "fail": "❌", "surprise": "❗", "flaky": "🎲", "error": "⚠️"}


def render(report: Report) -> str:
    """Return the report as Markdown."""
    page = _Page()
    _add_heading(page, report)
    warnings = wording.warnings(report)
    page.add_section("## Warnings", map(text, warnings), count=len(warnings), share=0.1)
    _add_unexpected_results(page, report)
    missing = [*map(wording.missing_results, report.gaps), *report.left_out]
    page.add_section("## Missing", (f"- {text(line)}" for line in missing), count=len(missing), share=0.3)

    cells = by_cell(report)
    _add_suites(page, grids_of(report, cells), ranges_by_suite(report))
    newest = _newest_installable(cells)
    page.add_section(
        "## What to install\n\nIn each suite, the newest cell that passed. The commands make the environment `./cell`. "
        "The site has each cell's full lock.",
        map(_how_to_install, newest),
        count=len(newest),
        share=0.95,
    )
    return "\n\n".join(page.blocks)


class _Page:
    """Blocks of Markdown, and the room that is left for more."""

    def __init__(self) -> None:
        self.blocks: list[str] = []
        self.room = _GITHUB_LIMIT - _ROOM_FOR_NOTICES

    def add(self, block: str, reserve: float = 0) -> bool:
        """Add a block if that leaves `reserve` bytes of room, and return whether it was added."""
        size = len(block.encode()) + len("\n\n")
        if size > self.room - reserve:
            return False
        self.blocks.append(block)
        self.room -= size
        return True

    def add_section(self, title: str, items: Iterable[str], *, count: int, share: float) -> None:
        """Add as many of `count` items as fit in that share of the room. Items that aren't reached are never made."""
        reserve = self.room * (1 - share)
        if count == 0 or not self.add(title):
            return
        for shown, item in enumerate(items):
            if not self.add(item, reserve):
                self.add(f"And {count - shown} more, which the site and the JSON have.")
                return


def _add_heading(page: _Page, report: Report) -> None:
    page.add(f"# Compatibility report: {wording.headline(report)}")
    page.add(f"{table.summary(report.results, report.failed_on)}.")
    when = report.runs[-1].facts.start_label
    if len(report.runs) > 1:
        when = f"{wording.run_count(report)}; the last began {when}"
    # A shard that also used Wine is no other machine.
    under_wine_last = sorted(report.runs, key=lambda run: any(result.runtime == WINE for result in run.results))
    machines = {wording.machine(run, with_wine=False): wording.machine(run) for run in under_wine_last}.values()
    page.add(text(" · ".join([when, *machines]))[:_LONGEST_LINE])
    if report.has_simulated_results:
        page.add(
            "Results marked *simulated* ran real, unmodified releases on simulated GPUs, whose arithmetic the CPU did."
        )
    if report.has_wine_results:
        page.add("Results marked *wine* ran real Windows builds under Wine, which is not Windows.")


def _add_unexpected_results(page: _Page, report: Report) -> None:
    histories = {}
    for regression in report.regressions:
        old = regression.old
        packages = wording.changed_packages(report, old, regression.new)
        histories[regression.new] = f"It was {old.result.outcome} on {old.run.facts.start_label}. {packages}"
    others = []
    errors = []
    for entry in report.entries:
        if entry.result.expected or entry in histories:
            continue
        if entry.result.outcome == "error":
            errors.append(entry)
        else:
            others.append(entry)

    def add_faults(title: str, entries: Iterable[Entry], share: float) -> None:
        faults = collections.defaultdict(list)
        for entry in entries:
            result = entry.result
            key = (wording.scenario_name(entry), notes.word(result), masked(result.reason), histories.get(entry))
            faults[key, notes.caveat(result)].append(entry)
        items = (_describe_fault(report, group, histories.get(group[0])) for group in faults.values())
        page.add_section(title, items, count=len(faults), share=share)

    add_faults("## Regressions", histories, share=0.5)
    add_faults("## Unexpected results", others, share=0.5)
    add_faults("## Errors, which say nothing of the libraries", errors, share=0.2)


def _describe_fault(report: Report, entries: Sequence[Entry], history: str | None) -> str:
    """Describe results that went wrong in the same way: why, where, since when, and how to see it again."""
    first = entries[0]
    heading = f"**{text(wording.scenario_name(first))}**: {notes.word(first.result)}"
    reason = notes.reason(first.result)
    if reason:
        heading += f", {code(reason[:_LONGEST_REASON])}"

    places = [f"- {_describe_place(report, entry)}" for entry in entries[:_MOST_CELLS_NAMED]]
    if len(entries) > _MOST_CELLS_NAMED:
        places.append(f"- and {len(entries) - _MOST_CELLS_NAMED} more")

    blocks = [heading, "\n".join(places)]
    if notes.caveat(first.result):
        blocks.append(text(notes.caveat(first.result)))
    if history:
        blocks.append(text(history))
    blocks.append(markup.fenced(next_commands.rerun(first.run, first.result)[:_LONGEST_LINE], "sh"))
    return "\n\n".join(blocks)


def _describe_place(report: Report, entry: Entry) -> str:
    parts = []
    if entry.result.test:
        parts.append(code(entry.result.test[:_LONGEST_QUOTE]))
    location = text(wording.location(report, entry))
    if location:
        parts.append(location)
    return " in ".join(parts) or "the one cell"


def _add_suites(page: _Page, grids: Sequence[Grid], ranges: Mapping[str, Sequence[Range]]) -> None:
    for position, grid in enumerate(in_reading_order(grids)):
        remaining = len(grids) - position
        if page.room < _ROOM_FOR_NOTICES:
            page.blocks.append(f"And {counted(remaining, 'more suite')}, which the site and the JSON have.")
            return
        room = max(page.room // remaining, min(page.room, _LEAST_ROOM_FOR_A_SUITE))
        reserve = page.room - room
        suite_ranges = ranges.get(grid.suite, [])
        page.add(f"## {text(grid.suite)}")
        table_share = 0.6 if suite_ranges else 0.95
        _add_table(page, grid, room=(page.room - reserve) * table_share)
        _add_notes(page, grid, suite_ranges, room=page.room - reserve - _ROOM_FOR_ONE_NOTICE)


def _add_table(page: _Page, grid: Grid, room: float) -> None:
    """Add as many rows as fit. Rows with something unexpected get room first, and all keep their order."""
    header = markup.table([*map(text, grid.axes), *map(text, grid.scenarios)], [])
    room -= len(header.encode())
    lines = {}
    for position, row in sorted(enumerate(grid.rows), key=lambda item: _is_as_expected(item[1])):
        line = _table_row(grid, row)
        room -= _line_size(line)
        if room < 0:
            break
        lines[position] = line
    if lines:
        page.add("\n".join([header, *(lines[position] for position in sorted(lines))]))
    omitted = len(grid.rows) - len(lines)
    if omitted:
        totals = ", ".join(wording.tally(grid.results).values())
        page.add(f"{counted(omitted, 'cell')} didn't fit here. In all: {totals}.")


def _is_as_expected(row: Row) -> bool:
    return all(entry.result.expected for entry in row.cell.entries)


def _line_size(line: str) -> int:
    return len(line.encode()) + len("\n")


def _table_row(grid: Grid, row: Row) -> str:
    cells = [text(row.values.get(axis, "-")) for axis in grid.axes]
    for scenario in grid.scenarios:
        cells.append("<br>".join(map(_chip, row.chips.get(scenario, ()))) or "-")
    return markup.table_row(cells)


def _chip(chip: Chip) -> str:
    parts = [chip.text]
    if chip.kind in _EMOJI:
        parts.insert(0, _EMOJI[chip.kind])
    if chip.label:
        parts.append(f"<sub>{text(chip.label)}</sub>")
    return " ".join(parts)


def _add_notes(page: _Page, grid: Grid, ranges: Sequence[Range], room: float) -> None:
    """Add the list under a table: where each scenario fails, and why others neither passed nor failed."""
    remarks = grid.remarks
    candidates = list(map(_range_note, ranges[:_MOST_NOTES]))
    for remark in remarks[:_MOST_NOTES]:
        candidates.append(f"- **{text(remark.scenario)}**, {remark.outcome}: {code(remark.reason[:_LONGEST_QUOTE])}")
    lines = []
    for line in candidates:
        room -= _line_size(line)
        if room < 0:
            break
        lines.append(line)
    omitted = len(ranges) + len(remarks) - len(lines)
    if omitted:
        lines.append(f"- and {omitted} more")
    if lines:
        page.add("\n".join(lines))


def _range_note(failing_range: Range) -> str:
    subject = f"**{text(failing_range.scenario)}**"
    tests = failing_range.tests
    if tests:
        subject += f" {code(tests[0][:_LONGEST_QUOTE])}"
    if len(tests) > 1:
        subject += f" and {counted(len(tests) - 1, 'more test')}"
    reasons = [code(reason[:_LONGEST_QUOTE]) for reason in failing_range.reasons[:_MOST_REASONS]]
    return f"- {subject} {text(failing_range.words)}: {'; '.join(reasons)}"


def _newest_installable(cells: Sequence[CellResults]) -> list[CellResults]:
    """Return the newest cell of each suite that passed in an environment of our making."""
    by_suite = collections.defaultdict(list)
    for cell in cells:
        if cell.passed and cell.packages and not cell.representative.run.facts.in_env:
            by_suite[cell.suite].append(cell)
    return [max(suite_cells, key=lambda cell: cell.age) for suite_cells in by_suite.values()]


def _how_to_install(cell: CellResults) -> str:
    blocks = [f"<details><summary>{markup.html(wording.cell_name(cell.suite, cell.axes))}</summary>"]
    contents = install.contents_of(cell)
    if contents:
        instructions = install_steps.instructions(cell, contents)
        for step in instructions.steps:
            if len(instructions.steps) > 1:
                blocks.append(f"{text(step.title)}:")
            blocks.append(markup.fenced(step.command, "sh"))
        blocks.append(" ".join(map(text, [*instructions.notes, *cell.caveats])))
    blocks.append("</details>")
    return "\n\n".join(blocks)
