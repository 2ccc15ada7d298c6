"""Launching tasks as the elements of job arrays."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from harness.errors import BadInput, Fault, Outage
from harness.progress import Progress, counted
from harness.scheduling.slurm import client, conditions, launcher, parsing, sbatch_options
from harness.scheduling.slurm.job_status import JobStatus
from harness.scheduling.slurm.spool import Spool
from harness.scheduling.slurm.tasks import Task


@dataclass
class _Round:
    """The state of one call of `ArrayLauncher.submit`."""

    array_size: int
    submitted: dict[int, str | Fault] = field(default_factory=dict)
    last_array_by_lane: dict[tuple[int, int], str] = field(default_factory=dict)
    queue_is_full: bool = False


class ArrayLauncher:
    """Submits tasks with sbatch, in one job array for those that have the same options.

    Slurm can throttle only a single array, and the run's throttle counts over all of them. So the throttle is divided
    among lanes, and each array waits for the one before it in its lane.
    """

    can_detach = True
    poll_seconds = 5.0

    def __init__(self, spool: Spool, progress: Progress) -> None:
        self._spool = spool
        self._progress = progress
        self._our_jobs = [f"--name={spool.plan.name}", f"--user={os.getuid()}"]
        self._warnings: set[str] = set()

    def submit(self, tasks: Sequence[Task], active: int, bad_nodes: Collection[str]) -> Mapping[int, str | Fault]:
        """Submit a round of tasks, but only once the last round has ended.

        In this way retries go out together, and the throttle holds.
        """
        if active or not tasks:
            return {}
        self._require_secrets()
        groups: dict[tuple[str, ...], list[Task]] = {}
        for task in tasks:
            groups.setdefault(tuple(task.request), []).append(task)

        throttle = self._spool.plan.throttle
        share_count = min(len(groups), throttle)
        this_round = _Round(self._spool.plan.array_size)
        for position, (options, group) in enumerate(groups.items()):
            share = position % share_count
            share_size = (throttle + share) // share_count  # These differ by one at most, and add up to the throttle.
            self._submit_group(this_round, group, _avoiding(options, bad_nodes), share, share_size)
            if this_round.queue_is_full:
                break
        return this_round.submitted

    def statuses(self, slurm_ids: Collection[str]) -> dict[str, JobStatus]:
        """Ask about all of the run's arrays with one call of squeue."""
        options = ["--noheader", "--all", "--array", "--states=all", f"--format={parsing.QUEUE_FORMAT}"]
        return parsing.queue(client.call("squeue", *options, *self._our_jobs), slurm_ids)

    def cancel(self, slurm_ids: Collection[str] | None = None) -> None:
        """Cancel these array elements, or by default all of the run's."""
        # Always by name too: Slurm reuses ids, and we may have been stopped before we heard of one.
        client.call("scancel", "--quiet", *self._our_jobs, *(slurm_ids or ()))

    def _require_secrets(self) -> None:
        for name in self._spool.plan.secrets:
            if name not in os.environ:
                raise BadInput(
                    f"Work has to be sent again, and passes on {name}, which isn't stored. Set it, and collect again."
                )

    def _submit_group(
        self, this_round: _Round, tasks: Sequence[Task], options: Sequence[str], share: int, share_size: int
    ) -> None:
        """Submit tasks that have the same options, in as many arrays as it takes, within one share of the throttle."""
        arrays_submitted = 0
        while tasks:
            elements = tasks[: this_round.array_size]
            lane_count = max(share_size // this_round.array_size, 1)  # One small array couldn't use the whole share.
            lane = (share, arrays_submitted % lane_count)
            try:
                array_id = self._sbatch(
                    elements, options, throttle=share_size // lane_count, after=this_round.last_array_by_lane.get(lane)
                )
            except (client.SlurmRefused, Outage) as error:
                if _is_over_job_limit(error) and len(elements) > 1 and not this_round.submitted:
                    this_round.array_size = len(elements) // 2
                    continue
                self._handle_refusal(this_round, tasks, error)
                return
            this_round.last_array_by_lane[lane] = array_id
            for index, task in enumerate(elements):
                this_round.submitted[task.number] = f"{array_id}_{index}"
            self._progress.say(f"Sent {counted(len(elements), 'job')} to Slurm, as the array {array_id}.")
            tasks = tasks[len(elements) :]
            arrays_submitted += 1

    def _handle_refusal(self, this_round: _Round, tasks: Sequence[Task], error: client.SlurmRefused | Outage) -> None:
        """End the round if Slurm will accept these tasks later, and otherwise give them up."""
        we_filled_the_queue = _is_over_job_limit(error) and bool(this_round.submitted)
        if isinstance(error, Outage) or we_filled_the_queue or client.is_temporary(error):
            this_round.queue_is_full = True
            self._warn_once(f"Slurm takes no more jobs for now, and the rest go later. It says: {error}")
            return
        for task in tasks:
            this_round.submitted[task.number] = Fault(f"Slurm refuses its job: {error}.")

    def _sbatch(self, tasks: Sequence[Task], options: Sequence[str], throttle: int, after: str | None) -> str:
        """Submit one array, to start once the array `after` has ended, and return its id."""
        plan = self._spool.plan
        logs = str(self._spool.logs).replace("%", "%%")
        arguments = [
            "--requeue",  # Before the user's options, so that they can turn it off.
            *options,
            "--parsable",
            *sbatch_options.size(tasks[0].nodes),
            f"--job-name={plan.name}",
            f"--array=0-{len(tasks) - 1}%{throttle}",
            f"--output={logs}/%A_%a.log",
            "--open-mode=append",
            "--export=ALL",
        ]
        if after:
            arguments.append(f"--dependency=afterany:{after}")
        arguments.append(str(launcher.write_node_script(self._spool)))
        arguments += [str(task.number) for task in tasks]

        variables = client.command_variables() | plan.setting
        if conditions.sender_digest(variables) != plan.sender:
            variables[conditions.OTHER_SENDER] = "1"
        output = client.call("sbatch", *arguments, cwd=self._spool.folder, env=variables)
        array_id = parsing.submitted_id(output)
        if array_id is None:
            raise client.SlurmRefused(f"sbatch gave no job's id, but `{output.strip()}`")
        return array_id

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            self._progress.warn(warning)


def _is_over_job_limit(error: Fault) -> bool:
    """Tell whether Slurm names one of its limits on submitted jobs, such as QOSMaxSubmitJobPerUserLimit."""
    return "SubmitJob" in str(error)


def _avoiding(options: Sequence[str], bad_nodes: Collection[str]) -> Sequence[str]:
    """Exclude the bad nodes, unless no other node could run the job."""
    if not bad_nodes:
        return options
    narrower = sbatch_options.excluding(options, bad_nodes)
    try:
        client.dry_run(narrower)
    except Fault:
        return options
    return narrower
