"""Writing the site's folder. An earlier site there is replaced, and nobody else's files are touched."""

import hashlib
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from harness.errors import BadInput
from harness.matrix import values
from harness.matrix.cells import short
from harness.reporting import badge, legend, table, wording
from harness.reporting.diagnosis import Diagnoses, diagnose
from harness.reporting.grids import Chip, Grid, grids_of, in_reading_order
from harness.reporting.ranges import Range, ranges_by_suite
from harness.reporting.site import contents, installs, parcels
from harness.results.cells import by_cell
from harness.results.merge import Entry, Report

_TEMPLATES = Path(__file__).parent
_INDEX = "index.html"
_STYLE = "site.css"
_SCRIPT = "site.js"
# The files of scripts/, each of which uses only those before it as it loads. A page that is opened from a folder can't
# import modules, so they are joined.
_SCRIPT_PARTS = (
    "elements",
    "report",
    "versions",
    "matching",
    "search",
    "install",
    "advice",
    "answers",
    "grids",
    "dialog",
    "main",
)
_BADGES = "badges"
_GENERATOR_TAG = b'<meta name="generator" content="cumatrix">'
_HEAD_BYTES = 2_000
_STAMP_LENGTH = 10

# How to tell a file of ours in each subfolder: a pattern for its name, a NUL, and the start of its content.
_SIGNATURES = {
    parcels.FOLDER: rb"^\w+\.js\0cumatrix\.",
    installs.CONSTRAINTS: rb"^[0-9a-f]{10}\.txt\0# ",
    installs.LOCKS: rb"^lock-[0-9a-f]{10}\.txt\0# ",
    _BADGES: rb'\.svg\0<svg [^>]*class="cumatrix"',
}
_SIGNATURE_BYTES = 200
_TOP_LEVEL_NAMES = (*_SIGNATURES, _STYLE, _SCRIPT, "data.js", _INDEX)


def write(report: Report, folder: Path) -> list[Path]:
    """Write the site into a folder, and return the path of its page."""
    _check_replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # The site is built aside, so that a failure leaves the earlier one whole.
    with tempfile.TemporaryDirectory(prefix=".cumatrix-", dir=folder) as staging:
        _build(report, Path(staging))
        _remove_earlier_files(folder)
        _move_files(Path(staging), folder)
    return [folder / _INDEX]


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--out {folder} is a file, and a site is a folder. Name a folder.")
    index = folder / _INDEX
    if index.is_file() and _GENERATOR_TAG in index.read_bytes()[:_HEAD_BYTES]:
        return
    for name in reversed(_TOP_LEVEL_NAMES):
        if (folder / name).exists():
            raise BadInput(
                f"{folder / name} isn't of a site that cumatrix made, and would be lost. Name another --out."
            )


def _remove_earlier_files(folder: Path) -> None:
    for subfolder, signature in _SIGNATURES.items():
        for path in filter(Path.is_file, (folder / subfolder).rglob("*")):
            if re.search(signature, f"{path.name}\0".encode() + path.read_bytes()[:_SIGNATURE_BYTES]):
                path.unlink()


def _move_files(staging: Path, folder: Path) -> None:
    # The page goes first, since it marks the other files as ours.
    files = sorted(filter(Path.is_file, staging.rglob("*")), key=lambda path: path.name != _INDEX)
    for path in files:
        target = folder / path.relative_to(staging)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)


def _build(report: Report, site: Path) -> None:
    grids = grids_of(report, by_cell(report))
    ranges = ranges_by_suite(report)
    diagnoses = diagnose(report)
    data = contents.Contents(report, diagnoses, itertools.chain(*ranges.values()), site).gather(grids)
    (site / "data.js").write_text(f"window.cumatrix={json.dumps(data, separators=(',', ':'))};\n")
    shutil.copyfile(_TEMPLATES / _STYLE, site / _STYLE)
    scripts = [(_TEMPLATES / "scripts" / f"{name}.js").read_bytes() for name in _SCRIPT_PARTS]
    (site / _SCRIPT).write_bytes(b"\n".join([b'"use strict";\n', *scripts]))
    badge.write_folder(report, site / _BADGES)
    page = _render_page(report, grids, ranges, diagnoses, site)
    (site / _INDEX).write_text(page, encoding="utf-8", errors="replace")


def _render_page(
    report: Report, grids: Sequence[Grid], ranges: Mapping[str, Sequence[Range]], diagnoses: Diagnoses, site: Path
) -> str:
    def stamp(name: str) -> str:
        """Add a file's digest to its address, so that a browser never uses a stale copy."""
        digest = hashlib.sha256((site / name).read_bytes()).hexdigest()
        return f"{name}?{digest[:_STAMP_LENGTH]}"

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["prose"] = _prose
    chips = _chips_by_entry(grids)
    labels = {label for chip in chips.values() for label in chip.label.split(", ")}
    return templates.get_template(_INDEX).render(
        report=report,
        grids=in_reading_order(grids),
        ranges_by_suite=ranges,
        faults=diagnoses.faults,
        chips=chips,
        axes=_axis_values(grids),
        labels=sorted(labels - {""}),
        legend=legend,
        short=short,
        stamp=stamp,
        summary=table.summary,
        wording=wording,
    )


def _prose(text: str) -> Markup:
    """Escape a text, and show as code what its `backticks` mark."""
    parts = text.split("`")
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def _chips_by_entry(grids: Sequence[Grid]) -> dict[Entry, Chip]:
    chips_by_entry: dict[Entry, Chip] = {}
    for grid in grids:
        for row in grid.rows:
            for chips in row.chips.values():
                for chip in chips:
                    chips_by_entry.update(dict.fromkeys(chip.entries, chip))
    return chips_by_entry


def _axis_values(grids: Sequence[Grid]) -> dict[str, list[str]]:
    """Return the values of each axis, oldest first, for the page's filters."""
    axes: dict[str, list[str]] = {}
    for grid in grids:
        for row in grid.rows:
            for axis, value in row.cell.axes.items():
                axes.setdefault(axis, []).append(value)
    return {axis: sorted(dict.fromkeys(axis_values), key=values.age) for axis, axis_values in axes.items()}
