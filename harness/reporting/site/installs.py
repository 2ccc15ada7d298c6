"""What the site offers for a cell that passed: its install steps, and its files. scripts/install.js shows them."""

from pathlib import Path
from typing import Any

from harness.reporting import constraints, install, install_steps, lock_file
from harness.results.cells import CellResults

CONSTRAINTS = "constraints"
LOCKS = "locks"


def offer(cell: CellResults, site: Path) -> dict[str, Any]:
    """Write a cell's files into the site's folder, and return what install.js needs."""
    constraints_path = f"{CONSTRAINTS}/{cell.suite}/{cell.id}.txt"
    _write(site / constraints_path, constraints.of_cell(cell))
    offered: dict[str, Any] = {"limits": cell.caveats, "constraints": constraints_path}
    contents = install.contents_of(cell)
    if contents is None:
        return offered

    lock_path = f"{LOCKS}/{lock_file.name(cell)}"
    _write(site / lock_path, lock_file.text(cell, contents))
    instructions = install_steps.instructions(cell, contents)
    return offered | {
        "steps": list(map(vars, instructions.steps)),
        "notes": instructions.notes,
        "lock": {"path": lock_path, "command": lock_file.command(cell, contents)},
    }


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")
