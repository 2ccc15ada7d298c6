"""What the site offers for a cell that passed: its install line, and its files. scripts/install.js shows them."""

from pathlib import Path
from typing import Any

from harness.reporting import constraints
from harness.reporting.install import install_advice
from harness.results.cells import CellResults

CONSTRAINTS = "constraints"


def offer(cell: CellResults, site: Path) -> dict[str, Any]:
    """Write a cell's files into the site's folder, and return what install.js needs."""
    advice = install_advice(cell)
    return {"line": advice.command, "limits": advice.caveats, "constraints": _write_constraints(cell, site)}


def _write_constraints(cell: CellResults, site: Path) -> str:
    """Write a cell's constraints file, and return its path in the site."""
    path = site / CONSTRAINTS / cell.suite / f"{cell.id}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(constraints.of_cell(cell) + "\n", encoding="utf-8")
    return str(path.relative_to(site))
