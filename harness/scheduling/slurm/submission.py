"""A run that was submitted to Slurm: waiting for it, leaving it in the queue, and coming back to it."""

import contextlib
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from harness.errors import Interrupted
from harness.execution.inputs import InputTracker
from harness.jobs.job import Job
from harness.progress import Progress, and_more, counted
from harness.scheduling.protocol import ClusterReport, Finished
from harness.scheduling.slurm.arrays import ArrayLauncher
from harness.scheduling.slurm.collector import mixed_hardware_warning
from harness.scheduling.slurm.monitor import Monitor
from harness.scheduling.slurm.spool import Spool
from harness.system import disk, stop
from harness.system.fingerprints import TooManyFiles
from harness.system.paths import short_path

# Digests without this prefix were made in another way, by an earlier version, and can't be compared.
_DIGEST_PREFIX = "2:"


class Submission:
    """A run that can outlive this process, since all that is needed to resume it is in its spool."""

    def __init__(self, spool: Spool, monitor: Monitor, matrix_file: Path, progress: Progress) -> None:
        self._spool = spool
        self._monitor = monitor
        self._matrix_file = matrix_file
        self._progress = progress
        self._still_queued = False

    @classmethod
    def resume(cls, spool: Spool, matrix_file: Path, progress: Progress) -> Self:
        """Pick up a run that another process submitted."""
        monitor = Monitor(spool, spool.read_tasks(), ArrayLauncher(spool, progress), progress)
        return cls(spool, monitor, matrix_file, progress)

    @property
    def jobs(self) -> Sequence[Job]:
        """The run's jobs, in order, but for those whose results were cached."""
        return self._monitor.jobs

    def record_sources(self, digests: Mapping[str, str]) -> None:
        """Keep the `source_digests` of the scenarios that are sent, so that an edit from then on can be warned of."""
        sent = {_scenario_name(job) for job in self.jobs if not job.refusal}
        disk.write_json(self._spool.sources_file, {name: digest for name, digest in digests.items() if name in sent})

    def detach(self) -> None:
        """Submit the jobs, and leave them in the queue."""
        not_taken = self._monitor.submit()
        if stop.current().requested and not stop.current().is_logout:
            self._monitor.cancel()
            raise Interrupted
        self._still_queued = True
        if not_taken:
            self._progress.warn(f"Slurm has yet to take {counted(not_taken, 'job')}, which `collect` sends.")
        if self._spool.plan.tasks:
            self._progress.say(self._how_to_return())
        else:
            self._progress.say(f"Nothing had to be sent. `{command_for('collect', self._spool.run)}` ends the run.")

    def wait(self, finished: Finished, cancel_on_stop: bool) -> None:
        """Call `finished` for each job until all have ended. After a logout, the jobs always stay in the queue."""
        try:
            self._monitor.wait(finished)
        except OSError:
            # Such as a full disk, or a terminal that is gone. Neither is a reason to throw the cluster's work away.
            self._leave_or_cancel(finished, leave=True)
            if self._still_queued and not stop.current().is_logout:
                raise
            raise Interrupted from None
        except (KeyboardInterrupt, Interrupted):
            self._leave_or_cancel(finished, leave=stop.current().is_logout or not cancel_on_stop)
            raise

    def collect(self, finished: Finished) -> None:
        """Call `finished` for each job that has ended so far, without waiting for more."""
        self._monitor.collect(finished)

    def cluster_report(self) -> ClusterReport:
        """Describe the nodes that ran the jobs, and warn of whatever may have made cells differ."""
        nodes = dict(self._monitor.collector.nodes)
        if self._still_queued:
            return ClusterReport(nodes, still_queued=True)
        warnings = [mixed_hardware_warning(nodes), self._edited_sources_warning()]
        return ClusterReport(nodes, [warning for warning in warnings if warning])

    def clean_up(self) -> None:
        """Delete the spool, of which a finished run needs nothing."""
        self._spool.clear()

    def _leave_or_cancel(self, finished: Finished, leave: bool) -> None:
        # Steps inside an allocation end with this process, and a closed run was cancelled by someone else.
        if leave and self._monitor.can_detach and not self._spool.is_closed:
            self._still_queued = True
            with contextlib.suppress(OSError):
                self._progress.warn(self._how_to_return())
        else:
            self._monitor.cancel()
            self.collect(finished)

    def _how_to_return(self) -> str:
        commands = [f"  {command_for(name, self._spool.run)}" for name in ("status", "collect", "cancel")]
        return "\n".join(["The run goes on in Slurm's queue.", *commands])

    def _edited_sources_warning(self) -> str | None:
        try:
            at_submission = json.loads(self._spool.sources_file.read_bytes())
        except (OSError, ValueError):
            return None
        current = source_digests(self.jobs, Path(self._spool.plan.cache), self._spool.run, self._matrix_file)
        comparable = [name for name, digest in at_submission.items() if digest.startswith(_DIGEST_PREFIX)]
        edited = [name for name in comparable if current.get(name) != at_submission[name]]
        if not edited:
            return None
        return (
            f"Files that {and_more(edited)} may read have changed since the run was sent, so a difference between "
            "cells may be the edit's. If so, run it again."
        )


def source_digests(jobs: Sequence[Job], cache: Path, run_folder: Path, matrix_file: Path) -> dict[str, str]:
    """Return a digest of all that each scenario may read. It errs on the side of covering too much."""
    # The jobs keep the variables that they were sent with, so ours don't count.
    tracker = InputTracker(cache, [run_folder, matrix_file, matrix_file.with_suffix(".lock")], {})
    scenarios = {_scenario_name(job): job for job in jobs if not job.refusal}
    digests = {}
    for name, job in scenarios.items():
        with contextlib.suppress(TooManyFiles):
            digests[name] = _DIGEST_PREFIX + tracker.before(job.scenario, job.source, job.project).digest
    return digests


def _scenario_name(job: Job) -> str:
    return f"{job.suite}/{job.name}"


def command_for(name: str, run_folder: Path) -> str:
    """Return the command line, such as `cumatrix collect RUN`, that a user types to come back to a run."""
    return shlex.join(["cumatrix", name, short_path(run_folder)])
