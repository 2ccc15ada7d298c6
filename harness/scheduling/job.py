"""Jobs and attempts, as plain data."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from harness import disk
from harness.environments.locked import Environment
from harness.gpus.supply import Share
from harness.matrix.model import Scenario

Ended = Literal["exit", "crash", "timeout", "skip", "unsupported", "error", "interrupted"]


@dataclass(frozen=True)
class Refusal:
    """Why a job is not run."""

    ended: Literal["skip", "unsupported", "error"]
    reason: str
    log: str = field(default="", repr=False)
    """Of the source build that is to blame."""
    rejection: str | None = None
    """The line with which that build was turned down."""
    lasting: bool = False
    """Whether an error lies in a release's own files, which won't install."""


@dataclass(frozen=True)
class Job:
    """One scenario in one cell."""

    order: int
    suite: str
    name: str
    scenario: Scenario
    source: Path
    """The folder at which the scenario's paths start."""
    axes: Mapping[str, str]
    label: str
    environment: Environment | None
    gpus: Share
    known_bad: bool = False
    repeat: int = 1
    refusal: Refusal | None = None
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """Relative to the run's."""
        words = re.sub(r"[^\w.]+", "-", "_".join(self.axes.values()))[:100]
        return Path(self.suite, f"{words}_{disk.digest(dict(self.axes))[:6]}".lstrip("_."), self.name)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "scenario": self.scenario.model_dump(by_alias=True, exclude_defaults=True),
            "environment": self.environment and self.environment.id,
            "gpus": vars(self.gpus),
            "refusal": self.refusal and {"ended": self.refusal.ended, "reason": self.refusal.reason},
        }


@dataclass(frozen=True)
class Attempt:
    """What happened, before any judgement."""

    number: int
    ended: Ended
    status: int | None = None
    """The exit status, or the number of the signal that it crashed on."""
    reason: str = ""
    """The exception that the log ends in, or why the scenario couldn't run."""
    symptom_seen: bool = False
    marks: tuple[str, ...] = ()
    """What it did that the simulator doesn't model."""
    retry_alone: bool = False
    """Other work may be to blame for this ending, so it stands only until an attempt is made alone."""
    gpus: tuple[str, ...] = ()
    seconds: float = 0
    probe: Mapping[str, Any] | None = None
    lasting: bool = False
    """As for a refusal."""

    @property
    def log(self) -> str:
        return log_name(self.number)


def log_name(number: int) -> str:
    return f"attempt-{number}.log"


Finished = Callable[[Job, Sequence[Attempt]], None]


class Scheduler(Protocol):
    def run(self, jobs: Sequence[Job], folder: Path, finished: Finished) -> None:
        """Write each job's attempts under `folder`, and call `finished`, one call at a time, as each job ends."""
