"""The result cache, which spares a job from running again when nothing that could change its outcome has changed.

It stores attempts rather than results, so they are judged afresh against today's `known-bad` and `--strict`.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.execution import coverage_data, inputs, reads, records
from harness.execution.attempt import Attempt
from harness.execution.inputs import Changed, Inputs, InputTracker
from harness.gpus.assignment import GpuAssignment
from harness.gpus.available import AvailableGpus
from harness.jobs.job import Job
from harness.matrix.model import BUILD
from harness.results.judge import Result
from harness.results.judge_tests import judge_job
from harness.runtimes.protocol import Runtime
from harness.system import disk
from harness.system.fingerprints import TooManyFiles
from harness.system.paths import short_path

FOLDER = "results"

# These don't change what happens when a job runs. All else is in the key, so that a new field can't be forgotten.
_SCENARIO_KEYS_LEFT_OUT = {"known_bad", "when", "source", "description", "stand_in"}
_JOB_FIELDS_LEFT_OUT = {"order", "label", "aliases", "known_bad", "known_tests", "repeat", "shard"}


@dataclass(frozen=True)
class _Entry:
    """Where a job's attempts are cached."""

    path: Path
    inputs: Inputs
    """The user's files as they were when the path was worked out."""


class BaseResultCache:
    """The result cache as one run sees it. Call `note` for each job before anything else.

    A subclass says under what conditions jobs run: those of this machine, or those of a cluster.
    """

    def __init__(self, cache: Path, runtime_name: str, strict: bool, tracker: InputTracker) -> None:
        self.obstacle: str | None = None
        """Why some results of this run couldn't be cached or reused, if the user can do something about it."""
        self._folder = cache / FOLDER
        self._runtime_name = runtime_name
        self._strict = strict
        self._tracker = tracker
        self._inputs_by_scenario: dict[str, Inputs] = {}
        self._entry_by_order: dict[int, _Entry | None] = {}

    def note(self, job: Job) -> None:
        """Work out the job's key. This comes before it runs, so that a file which is edited meanwhile is noticed."""
        self._entry_by_order[job.order] = self._entry(job)

    def recall(self, job: Job, folder: Path) -> list[Result] | None:
        """Return the job's cached results, and write their files into the run's `folder`. None if it has to run."""
        try:
            stored = self._read(job)
            if not self._still_holds(job, stored):
                return None
            # The key has the GPUs that were planned. These are the ones that it got, once its torch was known.
            job = job.with_gpus(GpuAssignment(**stored["gpus"]))
            attempts = list(map(records.from_whole, stored["attempts"]))
            logs = list(map(os.fsencode, stored["logs"]))
            results = judge_job(job, attempts, self._runtime_name, self._strict)
            if not _may_be_reused(job, attempts, results):
                return None
            job_folder = records.begin(job, folder)
            for name, log in zip(_log_names(job, attempts), logs, strict=True):
                (job_folder / name).write_bytes(log)
            for attempt in attempts:
                records.record(attempt, job, folder, attempt.probe)
        except (OSError, ValueError, KeyError, TypeError):  # A missing or damaged entry is a miss.
            return None
        return [dataclasses.replace(result, cached=True) for result in results]

    def will_run(self, job: Job) -> None:
        """Hear that a job is about to be run. Its entry may stay until `remember` replaces it."""

    def remember(self, job: Job, attempts: Sequence[Attempt], results: Sequence[Result], folder: Path) -> None:
        """Store the attempts of a job that has run, if they may be reused. Its older entry is dropped either way."""
        entry = self._entry_by_order[job.order]
        if entry is None:
            return
        self._drop(job)
        job_folder = folder / job.folder
        with contextlib.suppress(OSError, ValueError):
            if job.repeat > 1 or not _may_be_reused(job, attempts, results):
                return
            if coverage_data.of_job(job_folder):  # It isn't stored, and a later run's total would lack it.
                return
            try:
                evidence = self._evidence(entry.inputs, self._tracker.after(entry.inputs, reads.load(job_folder)))
            except (Changed, TooManyFiles) as error:
                self._note_obstacle(error)
                return
            stored = {
                "attempts": [records.whole(job, attempt) for attempt in attempts],
                "logs": [os.fsdecode((job_folder / name).read_bytes()) for name in _log_names(job, attempts)],
                "gpus": vars(job.gpus),
            }
            disk.write_text(entry.path, json.dumps(stored | evidence))

    def _conditions(self, job: Job) -> object | None:
        """Describe where the job runs, for its key. None means that this can't be known, so it isn't cached."""
        raise NotImplementedError

    def _evidence(self, job_inputs: Inputs, states: Sequence[Sequence[str]]) -> dict[str, Any]:
        """Return what `_still_holds` needs, given the states of what a job has read beyond its inputs."""
        return {"reads": states}

    def _still_holds(self, job: Job, stored: Mapping[str, Any]) -> bool:
        """Check the part of an entry's conditions that is known only once a job has run, and so isn't in its key."""
        return self._tracker.still_holds(stored["reads"])

    def _read(self, job: Job) -> Any:
        entry = self._entry_by_order[job.order]
        if entry is None:
            raise FileNotFoundError
        return json.loads(entry.path.read_bytes())

    def _drop(self, job: Job) -> None:
        entry = self._entry_by_order[job.order]
        if entry:
            with contextlib.suppress(OSError):
                entry.path.unlink(missing_ok=True)

    def _entry(self, job: Job) -> _Entry | None:
        """Return where the job is cached, or None if it never is."""
        scenario = job.scenario
        # We can't know what the network would answer, and artifacts aren't stored.
        if job.refusal or not job.environment or scenario.network or scenario.artifacts:
            return None
        conditions = self._conditions(job)
        if conditions is None:
            return None
        try:
            job_inputs = self._inputs(job)
        except TooManyFiles as error:
            self._note_obstacle(error)
            return None

        fields = {field.name for field in dataclasses.fields(job)} - _JOB_FIELDS_LEFT_OUT
        key = {name: getattr(job, name) for name in sorted(fields)}
        key |= {
            # Defaults are left out, since 600 reaches a cluster's node as 600.0. They are part of our code anyway.
            "scenario": scenario.model_dump(exclude=_SCENARIO_KEYS_LEFT_OUT, exclude_defaults=True),
            "environment": [job.environment.id, job.environment.cuda, job.environment.base_image],
            "conditions": conditions,
            "inputs": job_inputs.digest,
        }
        digest = hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()
        return _Entry(self._folder / f"{digest}.json", job_inputs)

    def _inputs(self, job: Job) -> Inputs:
        key = repr([job.scenario, job.source, job.project])
        if key not in self._inputs_by_scenario:
            self._inputs_by_scenario[key] = self._tracker.before(job.scenario, job.source, job.project)
        return self._inputs_by_scenario[key]

    def _note_obstacle(self, error: Changed | TooManyFiles) -> None:
        path = short_path(Path(error.args[0]))
        if isinstance(error, Changed):
            self.obstacle = f"{path} changed during the run, so results that may depend on it aren't cached."
        else:
            self.obstacle = f"{path} has too many files to check, so results that may depend on it aren't cached."


class ResultCache(BaseResultCache):
    """The result cache of jobs that run on this machine."""

    def __init__(
        self, cache: Path, runtime: Runtime, supply: AvailableGpus, strict: bool, tracker: InputTracker
    ) -> None:
        super().__init__(cache, runtime.name, strict, tracker)
        self._machine = inputs.machine(cache) | {"runtime": [runtime.name, runtime.identity]}
        self._real_gpus: dict[str, object] = {
            "models": sorted({gpu.name for gpu in supply.gpus}),
            "driver": supply.machine and supply.machine.driver,
        }
        if supply.auto:  # A job may end up without real GPUs, and how many there are of each model decides that.
            self._real_gpus |= {"models": sorted(gpu.name for gpu in supply.gpus), "simulates": supply.may_simulate}

    def _conditions(self, job: Job) -> object:
        return {"machine": self._machine, "real_gpus": self._real_gpus if job.gpus.kind == "real" else None}


def _log_names(job: Job, attempts: Sequence[Attempt]) -> list[str]:
    return [name for attempt in attempts for name in (attempt.log, *attempt.node_logs(job))]


def _may_be_reused(job: Job, attempts: Sequence[Attempt], results: Sequence[Result]) -> bool:
    """Only a job that really ran, with results that are all expected, is reused."""
    if not all(attempt.ran or attempt.retry_alone for attempt in attempts):
        return False
    if any(attempt.discovery_only for attempt in attempts):  # The next run may have the whole simulator.
        return False
    # A `build` that fails makes the cell's other scenarios `unsupported`, but only when it is really run.
    if job.name == BUILD and any(result.outcome != "pass" for result in results):
        return False
    return all(result.expected for result in results)
