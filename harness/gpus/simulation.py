"""The host's side of simulated GPUs: the variables that start the simulator, and the marks that it left.

The simulator answers Python code. Native code that goes for the driver itself is beyond it, and has to
be noticed even when its error is caught. So the dynamic loader logs each library that it is asked for,
and empty decoys keep it from finding a real driver.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from harness.gpus.simulator import machine
from harness.runtimes.process import Scratch

FOLDER = Path(machine.__file__).resolve().parent

_DECOYS = ("libcuda.so", "libcuda.so.1", "libnvidia-ml.so", "libnvidia-ml.so.1")
_SMI = f'#!/bin/sh\necho "nvidia-smi was run" >> "${machine.MARKS_VARIABLE}"\nexit 1\n'
_REQUEST = re.compile(r"file=(?:.*/)?(libcuda|libnvidia-ml)\.so\S* \[\d+\];\s+(?:dynamically loaded|needed) by (.*) \[")


def prepare(count: int, scratch: Scratch, inside: Callable[[Path], str]) -> dict[str, str]:
    decoys, marks = scratch.folder(machine.DECOYS), scratch.root / "marks"
    for path, text, mode in (
        *((decoys / name, "", 0o644) for name in _DECOYS),
        (decoys / "nvidia-smi", _SMI, 0o755),
        (marks, "", 0o666),
    ):
        path.write_text(text)
        path.chmod(mode)
    return {
        machine.COUNT_VARIABLE: str(count),
        machine.MARKS_VARIABLE: inside(marks),
        "PYTHONPATH": inside(FOLDER / "site"),
        "PATH": inside(decoys),
        "LD_LIBRARY_PATH": inside(decoys),
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": inside(scratch.folder("loader") / "process"),
    }


def marks(scratch: Scratch) -> list[str]:
    """All that the attempt did beyond what is modelled."""
    found = dict.fromkeys((scratch.root / "marks").read_text(errors="replace").splitlines())
    for path in sorted((scratch.root / "loader").iterdir()):
        with path.open(errors="replace") as lines:
            found |= dict.fromkeys(_native_requests(lines))
    return list(found)


def _native_requests(lines: Iterable[str]) -> Iterator[str]:
    loading: set[str] = set()  # A forked child writes to its parent's log, so go by process id.
    for line in lines:
        process, _, event = line.strip().partition(":\t")
        if event.startswith("calling init:"):
            loading.add(process)
        elif event.startswith(("opening file=", "transferring control:")):
            loading.discard(process)
        elif request := _REQUEST.match(event):
            asker = Path(request[2]).name
            # cuBLAS looks for the driver as it is loaded, used or not: `import torch` is no mark.
            if process not in loading or asker.startswith("libcudart"):
                yield f"native code in {asker} went for the driver"
