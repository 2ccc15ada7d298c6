"""A job and its attempts in the run's folder."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import disk
from harness.scheduling.job import Attempt, Job


def begin(job: Job, folder: Path) -> Path:
    disk.write_json(folder / job.folder / "job.json", job.as_json())
    return folder / job.folder


def record(attempt: Attempt, job: Job, folder: Path, probe: Mapping[str, Any] | None) -> Attempt:
    attempt = dataclasses.replace(attempt.masked(job.secrets), probe=probe)
    disk.write_json(folder / job.folder / f"attempt-{attempt.number}.json", attempt.as_json(job.secrets))
    return attempt
