"""Tasks as the elements of job arrays."""

import os
from collections.abc import Collection, Mapping, Sequence

from harness.errors import BadInput, Fault, Outage
from harness.progress import Progress, counted
from harness.scheduling.slurm import client, launcher
from harness.scheduling.slurm.launcher import Seen
from harness.scheduling.slurm.spool import Spool, Task


class Arrays:
    lasting = True
    pause = 5.0

    def __init__(self, spool: Spool, progress: Progress) -> None:
        self._spool, self._progress = spool, progress
        self._ours = [f"--name={spool.plan.name}", f"--user={os.getuid()}"]
        self._told: set[str] = set()

    def send(self, tasks: Sequence[Task], live: int, avoid: Collection[str]) -> Mapping[int, str | Exception]:
        """In rounds, each when the last has ended, so that retries go out together and the throttle holds.

        Slurm throttles one array. So the throttle is shared out among lanes, whose arrays wait for each other.
        """
        groups: dict[tuple[str, ...], list[Task]] = {}
        for task in tasks if not live else ():
            groups.setdefault(tuple(task.request), []).append(task)
        if groups and (lacking := [name for name in self._spool.plan.secrets if name not in os.environ]):
            raise BadInput(
                f"Work has to be sent again, and passes on {lacking[0]}, which isn't stored. Set it, and collect again."
            )
        throttle, size, sent = self._spool.plan.throttle, self._spool.plan.array_size, dict[int, str | Exception]()
        shares, last = min(len(groups), throttle), dict[tuple[int, int], str]()
        for place, (request, own) in enumerate(groups.items()):
            share, turn = (throttle + place % shares) // shares, 0
            request = _avoiding(request, avoid)
            while part := own[:size]:
                lanes = max(share // size, 1)
                lane = place % shares, turn % lanes
                try:
                    last[lane] = self._submit(request, part, share // lanes, last.get(lane))
                except (client.Refused, Outage) as error:
                    too_many = "SubmitJob" in str(error)
                    if too_many and len(part) > 1 and not sent:
                        size = len(part) // 2
                        continue
                    if isinstance(error, Outage) or (too_many and sent) or client.will_pass(error):
                        self._tell(f"Slurm takes no more jobs for now, and the rest go later. It says: {error}")
                        return sent
                    sent |= dict.fromkeys((task.number for task in own), Fault(f"Slurm refuses its job: {error}."))
                    break
                sent |= {task.number: f"{last[lane]}_{index}" for index, task in enumerate(part)}
                self._progress.say(f"Sent {counted(len(part), 'job')} to Slurm, as the array {last[lane]}.")
                own, turn = own[len(part) :], turn + 1
        return sent

    def look(self, ids: Collection[str]) -> dict[str, Seen]:
        listed = client.call(
            "squeue", "--noheader", "--all", "--array", "--states=all", "--format=%F|%K|%T|%r|%N", *self._ours
        )
        rows = (line.split("|", 4) for line in listed.splitlines() if line.count("|") >= 4)
        # Elements that were cancelled while they waited stand on one line, which has no index.
        found = {f"{array}_{index}" if index.isdecimal() else array: Seen(*rest) for array, index, *rest in rows}
        return {id: seen for id in ids if (seen := found.get(id) or found.get(id.partition("_")[0]))}

    def cancel(self, ids: Collection[str] | None = None) -> None:
        """By name as well, since Slurm uses an id again, and we may have been stopped before we heard of one."""
        client.call("scancel", "--quiet", *self._ours, *(ids or ()))

    def _submit(self, request: Sequence[str], tasks: Sequence[Task], throttle: int, after: str | None) -> str:
        logs = str(self._spool.log("any").parent).replace("%", "%%")
        words = ["--requeue", *request, "--parsable", "--nodes=1", "--ntasks=1", f"--job-name={self._spool.plan.name}"]
        words += [f"--array=0-{len(tasks) - 1}%{throttle}", f"--output={logs}/%A_%a.log", "--open-mode=append"]
        words += ["--export=ALL", *([f"--dependency=afterany:{after}"] if after else [])]
        script, numbers = str(launcher.script(self._spool)), [str(task.number) for task in tasks]
        printed = client.call(
            "sbatch",
            *words,
            script,
            *numbers,
            cwd=self._spool.folder,
            env=client.variables() | self._spool.plan.setting,
        )
        if not (found := printed.strip().rpartition("\n")[2].partition(";")[0]).isdecimal():
            raise client.Refused(f"sbatch gave no job's id, but `{printed.strip()}`")
        return found

    def _tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._progress.warn(text)


def _avoiding(request: tuple[str, ...], nodes: Collection[str]) -> tuple[str, ...]:
    if not nodes:
        return request
    theirs = [word.partition("=")[2] for word in request if word.startswith("--exclude=")]
    narrower = (*request, f"--exclude={','.join([*theirs, *sorted(nodes)])}")
    try:
        client.try_out(narrower)
    except Fault:
        return request
    return narrower
