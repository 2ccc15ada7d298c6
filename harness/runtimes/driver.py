"""The files of this machine's NVIDIA driver, for a runtime that has to hand them to a cell."""

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*")
_SHARED_DEVICES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")


def libraries(installed: bool = False) -> dict[str, Path]:
    """By name: those on LD_LIBRARY_PATH, and with `installed` those that the system's loader knows of too."""
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *(_installed() if installed else ())]
    return {
        library.name: library.absolute()
        for folder in reversed(folders)
        for pattern in _LIBRARIES
        for library in (Path(folder).glob(pattern) if folder else ())
        if library.is_file()
    }


def devices(minors: Sequence[int]) -> list[Path]:
    """The driver shows a process the GPUs whose device files it can open, and no others."""
    names = [*_SHARED_DEVICES, *(f"nvidia{minor}" for minor in minors)]
    return [path for name in names if (path := Path("/dev", name)).exists()]


def _installed() -> list[str]:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listed = os.fsdecode(subprocess.check_output(["/sbin/ldconfig", "-p"], stderr=subprocess.DEVNULL))
        return re.findall(r"^\s*(?:libcuda|libnvidia-ml)\.so\.1 \(.*x86-64.*\) => (.*)/", listed, re.MULTILINE)
    return []
