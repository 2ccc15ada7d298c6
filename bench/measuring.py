"""What the benchmarks share: timing a command with all that it starts, and a row of figures."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil

BIN = Path(sys.executable).parent
CUMATRIX = str(BIN / "cumatrix")
WORKERS = 2
# The peers compile torch's bytecode as they first import it, and with that variable they would do so every time.
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
KEPT = Path(os.environ.get("CUMATRIX_BENCH") or platformdirs.user_cache_dir("cumatrix-bench"))
"""Downloads stay here between benchmarks."""

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Measured:
    seconds: float
    disk: float = 0
    """Megabytes more than before."""
    memory: float = 0
    """The peak of the command's own process, in megabytes."""


def measure(command: Command, folder: Path, env: Mapping[str, str]) -> Measured:
    free, start, peak = shutil.disk_usage(folder).free, time.perf_counter(), 0
    with (
        tempfile.TemporaryFile() as log,
        psutil.Popen(list(map(str, command)), cwd=folder, env=env, stdout=log, stderr=log) as process,
    ):
        status = None
        while status is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.03)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{log.read().decode(errors='replace')[-3000:]}\n{command[0]} gave status {status}.")
    return Measured(seconds, (free - shutil.disk_usage(folder).free) / 1e6, peak / 1e6)


def bare(commands: Sequence[Command], folder: Path, env: Mapping[str, str]) -> Measured:
    """The floor: these processes and nothing else, as many at once."""

    def run(command: Command) -> None:
        subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    start = time.perf_counter()
    with ThreadPoolExecutor(WORKERS) as workers:
        list(workers.map(run, commands))
    return Measured(time.perf_counter() - start)


def row(name: str, rounds: Sequence[Measured]) -> float:
    """Prints them, and returns the median's seconds."""
    times = [each.seconds for each in rounds]
    disk, memory = statistics.median(each.disk for each in rounds), max(each.memory for each in rounds)
    spread = f"({min(times):.2f} to {max(times):.2f})"
    print(
        f"  {name:34}{statistics.median(times):7.2f} s {spread:20}{disk:7.0f} MB of disk {memory:5.0f} MB of memory",
        flush=True,
    )
    return statistics.median(times)


class Targets:
    def __init__(self) -> None:
        self.missed = False

    def hold(self, what: str, figure: float, at_most: float = float("inf"), at_least: float = 0) -> None:
        met = at_least <= figure <= at_most
        self.missed |= not met
        target = f"at least {at_least}" if at_least else f"at most {at_most}"
        print(f"{'met   ' if met else 'MISSED'} {what}: {figure:.2f}, {target}", flush=True)


@contextlib.contextmanager
def workplace() -> Iterator[Path]:
    """On the disk of the downloads, so that every tool can link to them."""
    KEPT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=KEPT) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
