"""Our side of the hooks in incell/startup: starting them in a scenario's processes, and reading what they record."""

import ast
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.execution import output
from harness.incell.startup.cumatrix_hooks import records
from harness.runtimes.process import Scratch
from harness.system import disk

_FOLDER = "records"
_MOST_CAPTURED_BYTES = 1_000_000


@dataclass(frozen=True)
class CellRecords:
    """What the Python processes of one attempt have recorded, in the order in which they did so.

    These are the kinds:

    - `start`: a process has started. `standard_library` is the folder of its Python's own modules.
    - `exception`: an `exception` has ended something. `how` is `uncaught`, `exit` (through `sys.exit`) or `test`.
      `worker` says whether the process had a rank, and `test` is the id of the test that it happened in, if any.
      `at` is the time, by its machine's clock.
    - `shadowed`: a `module` was found at `origin`, although the cell has it as the file `installed`.
    - `symptom`: pytest has caught a `line` with the symptom, which it may never print.
    - `test`: the test with this `id` has the `outcome` `fail` or `skip`, in any pytest that the scenario started.
    """

    records: Sequence[Mapping[str, Any]] = ()

    def of_kind(self, kind: str) -> list[Mapping[str, Any]]:
        return [record for record in self.records if record["kind"] == kind]

    def tests(self, outcome: str) -> tuple[str, ...]:
        """Return the ids of the tests that failed, or of those that were skipped."""
        return tuple(record["id"] for record in self.of_kind("test") if record["outcome"] == outcome)

    def is_in_standard_library(self, file: str) -> bool:
        """Whether a file of a traceback is one of Python's own modules, in any of these processes."""
        if file.startswith("<frozen "):
            return True
        if "/site-packages/" in file:  # That folder lies inside the standard library's.
            return False
        return file.startswith(self._standard_libraries)

    @functools.cached_property
    def _standard_libraries(self) -> tuple[str, ...]:
        return tuple({f"{start['standard_library']}/" for start in self.of_kind("start")})


def prepare(symptom: str | None, scratch: Scratch, inside: Callable[[Path], str]) -> dict[str, str]:
    """Make the folder for an attempt's records, and return the variables that start the hooks."""
    folder = scratch.folder(_FOLDER)
    # The symptom is no variable, since a scenario that prints its variables would then seem to show it.
    contents = {records.RECORDS_FILE: "", records.SYMPTOM_FILE: output.symptom_pattern(symptom)}
    contents |= dict.fromkeys(records.CAPTURE_FILES, "")
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8", errors="replace")
        (folder / name).chmod(0o666)
    return {records.FOLDER_VARIABLE: inside(folder), "PYTHONPATH": inside(disk.INCELL / "startup")}


def read(scratch: Scratch) -> CellRecords:
    """Read what the hooks have recorded in this scratch folder."""
    with (scratch.root / _FOLDER / records.RECORDS_FILE).open(encoding="ascii", errors="replace") as lines:
        return parse(lines)


def captured_output(scratch: Scratch) -> str:
    """Return what pytest had captured of a test when it crashed or hung. Of a flood, that is the end."""
    texts = []
    for name in records.CAPTURE_FILES:
        for path in sorted((scratch.root / _FOLDER).glob(f"{name}*")):  # Each rank has its own.
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_CAPTURED_BYTES))
                texts.append(file.read().decode(errors="replace"))
    return "\n".join(filter(None, texts))


def parse(lines: Iterable[str]) -> CellRecords:
    """Parse the file of records."""
    parsed = []
    for line in lines:
        try:
            parsed.append(ast.literal_eval(line))
        except (SyntaxError, ValueError):  # A kill or a full disk may cut a line short.
            continue
    return CellRecords(parsed)
