"""The simulated machine: its devices, and the marks left by whatever goes beyond them."""

from __future__ import annotations

import contextlib
import os
import re

COUNT_VARIABLE = "CUMATRIX_SIMULATED_GPUS"
MARKS_VARIABLE = "CUMATRIX_SIMULATOR_MARKS"
DECOYS = "decoys"  # The folder beside the marks that hides any real driver from native code.

# Turing is the one architecture that every CUDA from 10 to 13 supports.
NAME = "Tesla T4 (simulated)"
CAPABILITY = (7, 5)
MEMORY = 15360 << 20
MULTIPROCESSORS = 40
DRIVER = "580.65.06"
DRIVER_CUDA = 13000


def uuid(index: int) -> str:
    return f"GPU-51a1{index:04x}-0000-4000-8000-{index:012x}"


class Machine:
    def __init__(self) -> None:
        self.uuids = [uuid(index) for index in range(int(os.environ[COUNT_VARIABLE]))]
        self._marks = os.environ[MARKS_VARIABLE]

    def mark(self, what: str) -> None:
        """Say that the attempt has left what is modelled. No exception handler can take that back."""
        with contextlib.suppress(FileNotFoundError), open(self._marks, "a") as marks:
            marks.write(what + "\n")

    def visible(self, setting: str | None) -> list[int]:
        """The devices that a value of CUDA_VISIBLE_DEVICES names, in CUDA's order."""
        if setting is None:
            return list(range(len(self.uuids)))
        named: list[int] = []
        for entry in setting.split(","):
            index = self._find(entry.strip())
            if index is None:
                break
            if index in named:
                return []
            named.append(index)
        return named

    def _find(self, entry: str) -> int | None:
        if entry.startswith("GPU-"):
            found = [index for index, name in enumerate(self.uuids) if name.startswith(entry)]
            return found[0] if len(found) == 1 else None
        number = re.match(r"\+?[0-9]+", entry)
        return int(number.group()) if number and int(number.group()) < len(self.uuids) else None
