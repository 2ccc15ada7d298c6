"""What every command works with."""

from dataclasses import dataclass
from pathlib import Path

from harness.environments.stock import Stock
from harness.matrix import file as files
from harness.planning import Planner
from harness.progress import Progress


@dataclass(frozen=True)
class RunOptions:
    runtime: str = "auto"
    base_image: str | None = None
    gpus: str = "auto"
    workers: int | None = None
    repeat: int = 1
    strict: bool = False
    locked: bool = False
    out: Path | None = None
    json: bool = False


class Workspace:
    """A matrix file, with the cache and the indexes that serve it."""

    def __init__(self, path: Path, progress: Progress) -> None:
        self.file = files.read(path)
        self.progress = progress
        stock = Stock(progress)
        self.cache, self.store = stock.cache, stock.store
        self.planner = Planner(self.file, stock.resolver, progress)
