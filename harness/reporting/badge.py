"""An SVG badge for a suite."""

from harness.reporting import layout, markup
from harness.results.merge import SIMULATED, Report

_COLOURS = {"pass": "#1a7f37", "known": "#9a6700", "error": "#8250df", "skip": "#59636e", "unsupported": "#59636e"}
_RED = "#cf222e"
_CHARACTER, _PADDING = 6.4, 7  # Pixels. `textLength` fits the reader's font to this guess.


def suites(report: Report) -> list[str]:
    return list(dict.fromkeys([*report.suites, *(cell.suite for gap in report.gaps for cell in gap.cells)]))


def render(report: Report, suite: str) -> str:
    results = [entry.result for entry in report.suites.get(suite, ())]
    incomplete = any(cell.suite == suite for gap in report.gaps for cell in gap.cells)
    parts = [words for _, words in layout.tally(results)] + ["incomplete"] * incomplete
    message = ", ".join(parts) + (" (simulated)" if any(each.gpus == SIMULATED for each in results) else "")
    colour = _COLOURS.get(layout.worst(results), _RED) if results else _COLOURS["error"]
    colour = _COLOURS["error"] if incomplete and colour != _RED else colour

    shapes, x = [], 0
    for words, fill in ((suite, "#454c54"), (message, colour)):
        length = round(len(words) * _CHARACTER)
        shapes.append(f'<rect x="{x}" width="{length + 2 * _PADDING}" height="20" fill="{fill}"/>')
        shapes.append(f'<text x="{x + _PADDING}" y="14" textLength="{length}" fill="#fff">{markup.html(words)}</text>')
        x += length + 2 * _PADDING
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{x}" height="20" role="img" class="cumatrix">'
        f"<title>{markup.html(f'{suite}: {message}')}</title>"
        f'<clipPath id="c"><rect width="{x}" height="20" rx="3"/></clipPath>'
        f'<g clip-path="url(#c)" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">'
        f"{''.join(shapes)}</g></svg>"
    )
