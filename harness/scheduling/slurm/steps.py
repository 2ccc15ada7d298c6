"""Tasks as the steps of the allocation that we are inside."""

import contextlib
import subprocess
import uuid
from collections.abc import Collection, Mapping, Sequence

from harness.errors import Fault
from harness.scheduling.slurm import client, launcher, losses
from harness.scheduling.slurm.allocation import Allocation, Node
from harness.scheduling.slurm.launcher import Seen
from harness.scheduling.slurm.spool import Spool, Task

_STOP_SECONDS = 10


class Steps:
    """They overlap, since the shell that we run in may be a step that holds everything.

    So each has all the allocation's GPUs on its node, and they lease from those as runs on one machine do.
    """

    lasting = False
    pause = 0.2

    def __init__(self, spool: Spool, allocation: Allocation, cpus: int) -> None:
        self._spool, self._allocation, self._cpus = spool, allocation, cpus
        self._script = str(launcher.script(spool))
        self._steps: dict[str, tuple[subprocess.Popen[bytes], Node, Task]] = {}
        self._running: set[str] = set()

    def send(self, tasks: Sequence[Task], live: int, avoid: Collection[str]) -> Mapping[int, str | Exception]:
        free = {node: [max(node.cpus // self._cpus, 1), node.gpus] for node in self._allocation.nodes}
        for _, node, task in map(self._steps.__getitem__, self._running):
            free[node] = [free[node][0] - 1, free[node][1] - task.gpus]
        sent: dict[int, str | Exception] = {}
        for task in tasks:
            if len(self._running) >= self._spool.plan.throttle or not any(slots > 0 for slots, _ in free.values()):
                break
            able = [node for node in free if node.gpus >= task.gpus]
            able = [node for node in able if node.name not in avoid] or able
            if able := [node for node in able if free[node][0] > 0 and free[node][1] >= task.gpus]:
                node = max(able, key=lambda node: free[node][0])
                free[node] = [free[node][0] - 1, free[node][1] - task.gpus]
                sent[task.number] = self._start(task, node)
        return sent

    def look(self, ids: Collection[str]) -> dict[str, Seen]:
        self._running = {id for id in self._running if self._steps[id][0].poll() is None}
        return {id: self._seen(id) for id in ids if id in self._steps}

    def cancel(self, ids: Collection[str] | None = None) -> None:
        stopped = [self._steps[id][0] for id in self._running if ids is None or id in ids]
        for process in stopped:
            process.terminate()
        for process in stopped:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)

    def _seen(self, id: str) -> Seen:
        if id in self._running:
            return Seen("RUNNING")
        if not self._steps[id][0].returncode:
            return Seen("COMPLETED")
        return Seen(losses.state_from_log(self._spool, id) or "FAILED", node=self._steps[id][1].name)

    def _start(self, task: Task, node: Node) -> str | Exception:
        id = f"{self._allocation.id}.{uuid.uuid4().hex[:6]}"
        words = [f"--jobid={self._allocation.id}", f"--nodelist={node.name}", "--nodes=1", "--ntasks=1", "--overlap"]
        words += ["--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", f"--job-name={self._spool.plan.name}"]
        command = ["srun", *words, "/bin/sh", self._script, str(task.number)]
        env = client.variables() | {"CUMATRIX_STEP": id, "CUMATRIX_CPUS": str(self._cpus)}
        try:
            with self._spool.log(id).open("ab") as log:
                process = subprocess.Popen(
                    command,
                    env=env,
                    cwd=self._spool.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except FileNotFoundError:
            return Fault("`srun` isn't on PATH. Load Slurm's module, or pass --partition to send new jobs.")
        self._steps[id] = process, node, task
        self._running.add(id)
        return id
