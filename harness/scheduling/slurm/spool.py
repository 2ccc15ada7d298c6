"""The spool: the folder `.slurm` in a run's folder, through which the login node and the compute nodes talk.

    plan.json, layers/          written once, before anything is submitted
    node.sh                     the script that Slurm runs
    NAME/tasks/N/task.json      written once, before anything is submitted
    NAME/tasks/N/try-K/         a node's working folder, made each time that the task is started
    NAME/done/ORDER/            a job's attempts, renamed into place whole. The first to arrive stays
    logs/                       what Slurm and the nodes printed
    sent.json                   the Slurm job of each task
    sources.json                digests of the files that the scenarios may read
    follower                    locked by the process that is collecting results
    closed                      tells the nodes to stop

NAME is the plan's name, since a Slurm job of an earlier run at this same path may still be running.

Nodes rely only on `mkdir` and `rename`, which are atomic on network file systems too, where locks may not be.
"""

import contextlib
import dataclasses
import errno
import fcntl
import functools
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness.environments.environment import Environment, Layer, Pin
from harness.errors import BadInput
from harness.execution import records
from harness.execution.attempt import Attempt
from harness.jobs.job import Job
from harness.matrix.model import Scenario
from harness.scheduling.slurm.tasks import Task
from harness.system import disk

FORMAT = 1
NAME = ".slurm"

_PLAN_NAME = re.compile(r"cumatrix-[0-9a-f]{12}")
_JOB = TypeAdapter(Job)
_LAYER = TypeAdapter(Layer)
_ENVIRONMENT = TypeAdapter(Environment)


def new_plan_name() -> str:
    """Make up a name for the Slurm jobs of one run."""
    return f"cumatrix-{uuid.uuid4().hex[:12]}"


@dataclass(frozen=True)
class Plan:
    """The settings of a whole run. The fields' names are the keys of plan.json."""

    name: str
    """The name of every Slurm job of this run, and of no other."""
    cache: str
    runtime: str
    base: str | None
    """The runtime's base image."""
    variables: dict[str, str]
    """The environment variables that nodes set, such as those that scenarios pass on."""
    secrets: list[str]
    """The names of passed-on variables that mustn't be stored. Their values travel with the Slurm job."""
    setting: dict[str, str]
    """PATH and the like, as the submitting shell's modules left them. A shell that submits again may lack them."""
    jobs: int
    tasks: int
    tries: int
    """How many tries may be lost in one job before it is an error."""
    throttle: int
    array_size: int
    file_delay: float
    """The seconds that a file may take to be seen from another machine."""
    boots: dict[str, str] = field(default_factory=dict)
    """`Conditions.boots` at the time of submission. A node stores its own with each result that it caches."""
    sender: str = ""
    """`Conditions.sender` of the process that made the plan."""
    own_files: list[str] = field(default_factory=list)
    """The matrix file, its lock and the submitting command's output, which are no inputs of a scenario."""
    reused_nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The nodes that once ran the run's cached results, as in `ClusterReport.nodes`."""


@dataclass(frozen=True)
class TaskTry:
    """One start of a task on a node. The fields' names, but for `folder`, are the keys of try.json."""

    folder: Path
    node: str = "its node"
    id: str = ""
    """The Slurm job's id. It is empty if try.json can't be read."""
    gpus: Sequence[Mapping[str, str]] = ()
    driver: str | None = None
    peers: Sequence[str] = ()
    """Its other nodes, if it has several."""
    published: list[int] | None = None
    """The orders of the jobs that it published. It is None until the try has ended, and stays so if it is killed."""

    @property
    def number(self) -> int:
        return _try_number(self.folder.name)

    @property
    def file(self) -> Path:
        return self.folder / "try.json"

    def write(self) -> None:
        """Store the fields in try.json."""
        fields = dict(vars(self))
        del fields["folder"]
        disk.write_json(self.file, fields)

    def unfinished_job(self, task: Task) -> Job | None:
        """Return the job that this try began and didn't publish, if any.

        A task's jobs run in order. Each makes its folder as it begins, and the folder moves away when it is published.
        """
        for job in reversed(task.jobs):
            if (self.folder / job.folder).is_dir():
                return job
        return None


@dataclass(frozen=True)
class PublishedJob:
    """What a node published for one job."""

    attempts: list[Attempt]
    files: list[Path]
    try_number: int
    node: str
    gpus: list[dict[str, str]]
    driver: str | None
    peers: Sequence[str] = ()


class Spool:
    """Reads and writes the spool of the run in the folder `run`."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self.folder = run / NAME
        self.logs = self.folder / "logs"
        self.node_script = self.folder / "node.sh"
        self.launches_file = self.folder / "sent.json"
        self.sources_file = self.folder / "sources.json"
        self._plan_file = self.folder / "plan.json"
        self._layers_folder = self.folder / "layers"
        # What is read is held once, however many tasks have it.
        self._layers: dict[str, Layer] = {}
        self._pins: dict[tuple[Pin, Path | None], Pin] = {}
        self._environments: dict[str, Environment] = {}
        self._scenarios: dict[str, Scenario] = {}

    def log(self, slurm_id: str) -> Path:
        """Return the path of a Slurm job's log."""
        return self.logs / f"{slurm_id}.log"

    def create(self, plan: Plan, tasks: Iterable[Task]) -> None:
        """Write all that the nodes need."""
        self.folder.mkdir(mode=0o700)  # A scenario's `env` may hold a secret.
        self.plan = plan
        self.logs.mkdir()
        self._done_folder.mkdir(parents=True)
        for task in tasks:
            fields = vars(task) | {"jobs": [self._dump_job(job) for job in task.jobs]}
            disk.write_text(self._task_folder(task.number) / "task.json", json.dumps(fields, default=str))
        disk.write_json(self._plan_file, {"format": FORMAT, **vars(plan)})  # Last, since it marks the spool complete.

    @property
    def has_plan(self) -> bool:
        """Whether the spool has been created in full, and not yet cleared."""
        return self._plan_file.exists()

    @functools.cached_property
    def plan(self) -> Plan:
        """The run's plan. Raises BadInput if it can't be read."""
        with _reading(self._plan_file) as fields:
            version = fields.pop("format")
            if version != FORMAT:
                raise BadInput(
                    f"{self.folder} has format {version}, and this cumatrix reads {FORMAT}. Upgrade cumatrix."
                )
            # The name is part of paths that we delete, and it selects the Slurm jobs that we cancel.
            if not _PLAN_NAME.fullmatch(fields["name"]):
                raise ValueError
            return Plan(**fields)

    def read_task(self, number: int) -> Task:
        """Read one task. Raises BadInput if it can't be read."""
        with _reading(self._task_folder(number) / "task.json") as fields:
            fields["jobs"] = [self._load_job(job) for job in fields["jobs"]]
            return Task(**fields)

    def read_tasks(self) -> list[Task]:
        """Read all the run's tasks."""
        return [self.read_task(number) for number in range(self.plan.tasks)]

    def begin_try(self, task: Task, node: str, slurm_id: str) -> TaskTry:
        """Claim the folder of the task's next try."""
        number = 1
        while True:
            try:
                self._try_folder(task, number).mkdir()
                break
            except FileExistsError:
                number += 1
        task_try = TaskTry(self._try_folder(task, number), node=node, id=slurm_id)
        task_try.write()
        return task_try

    def tries(self, task: Task) -> list[TaskTry]:
        """Read the task's tries so far, oldest first."""
        tries: list[TaskTry] = []
        while True:
            task_try = TaskTry(self._try_folder(task, len(tries) + 1))
            if not task_try.folder.is_dir():
                return tries
            with contextlib.suppress(OSError, ValueError, TypeError):
                task_try = TaskTry(task_try.folder, **json.loads(task_try.file.read_bytes()))
            tries.append(task_try)

    def is_superseded(self, task: Task, task_try: TaskTry) -> bool:
        """Tell whether a try should stop: the run is closed, the task has a later try, or the spool was deleted.

        Slurm may start a task again while it is still running, on a node that Slurm takes for dead.
        """
        return self.is_closed or self._try_folder(task, task_try.number + 1).exists() or not task_try.file.exists()

    def publish(self, task_try: TaskTry, job: Job, attempts: Sequence[Attempt]) -> None:
        """Hand a job's attempts over to the login node, unless another try has already done so."""
        job_folder = task_try.folder / job.folder
        manifest = {
            "try": task_try.folder.name,
            "attempts": [records.whole(job, attempt) for attempt in attempts],
            "node": task_try.node,
            "gpus": task_try.gpus,
            "driver": task_try.driver,
            "peers": task_try.peers,
            "files": sorted(os.listdir(job_folder)),
        }
        disk.write_text(job_folder / "attempts.json", json.dumps(manifest))
        try:
            job_folder.rename(self._published_folder(job))
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
            shutil.rmtree(job_folder, ignore_errors=True)

    def published_orders(self) -> set[int]:
        """Return the order of every job that has been published."""
        try:
            names = os.listdir(self._done_folder)
        except OSError:
            return set()
        return {int(name) for name in names if name.isdecimal()}

    def is_published(self, job: Job) -> bool:
        """Tell whether a job has been published. Its files may not all be visible yet."""
        return self._published_folder(job).exists()

    def read_published(self, job: Job) -> PublishedJob | None:
        """Read what was published for a job. It is None until all of its files are visible from this machine."""
        folder = self._published_folder(job)
        try:
            manifest = json.loads((folder / "attempts.json").read_bytes())
            if not set(manifest["files"]) <= set(os.listdir(folder)):
                return None
            return PublishedJob(
                attempts=[records.from_whole(attempt) for attempt in manifest["attempts"]],
                files=[folder / name for name in manifest["files"]],
                try_number=_try_number(manifest["try"]),
                node=manifest["node"],
                gpus=manifest["gpus"],
                driver=manifest["driver"],
                peers=manifest.get("peers", ()),
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @property
    def is_closed(self) -> bool:
        return (self.folder / "closed").exists()

    def close(self) -> None:
        """Tell the nodes, and any process that is collecting, that the run wants no more results."""
        (self.folder / "closed").touch()

    def clear(self) -> None:
        """Delete the working files of a run that has all the results it will get. Logs that hold something stay."""
        plan_folder = self._plan_folder
        with contextlib.suppress(OSError):
            self.close()
            for file in (self._plan_file, self.launches_file, self.sources_file, self.node_script):
                file.unlink(missing_ok=True)
            for folder in (plan_folder, self._layers_folder):
                shutil.rmtree(folder, ignore_errors=True)
            for log in self.logs.iterdir():
                if log.stat().st_size == 0:
                    log.unlink()
            self.folder.chmod(self.run.stat().st_mode & 0o777)  # The tasks, which may hold secrets, are gone.

    @contextlib.contextmanager
    def monitor_lock(self) -> Iterator[bool]:
        """Hold the right to collect this run's results. Yields False if another process has it."""
        with (self.folder / "follower").open("a") as lock_file:
            acquired = True
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                acquired = False
            except OSError:
                pass  # This file system has no locks, so we have to assume that we are alone.
            yield acquired

    @property
    def _plan_folder(self) -> Path:
        return self.folder / self.plan.name

    @property
    def _done_folder(self) -> Path:
        return self._plan_folder / "done"

    def _published_folder(self, job: Job) -> Path:
        return self._done_folder / str(job.order)

    def _task_folder(self, number: int) -> Path:
        return self._plan_folder / "tasks" / str(number)

    def _try_folder(self, task: Task, number: int) -> Path:
        return self._task_folder(task.number) / f"try-{number}"

    def _dump_job(self, job: Job) -> dict[str, Any]:
        """Return a job as JSON data. Cells share most of their layers, so it names them, and each is stored once."""
        environment = job.environment
        if environment is None:
            return dict(_JOB.dump_python(job, by_alias=True))
        without_layers = dataclasses.replace(job, environment=environment.lowest(0))
        fields: dict[str, Any] = _JOB.dump_python(without_layers, by_alias=True)
        fields["environment"]["layers"] = [self._store_layer(layer) for layer in environment.layers]
        return fields

    def _load_job(self, fields: dict[str, Any]) -> Job:
        job = _JOB.validate_python(fields | {"environment": None})
        scenario = self._scenarios.setdefault(json.dumps(fields["scenario"]), job.scenario)
        environment = self._load_environment(fields["environment"]) if fields["environment"] else None
        return dataclasses.replace(job, scenario=scenario, environment=environment)

    def _load_environment(self, fields: dict[str, Any]) -> Environment:
        key = json.dumps(fields)
        if key not in self._environments:
            without_layers = _ENVIRONMENT.validate_python(fields | {"layers": ()})
            layers = tuple(map(self._load_layer, fields["layers"]))
            self._environments[key] = dataclasses.replace(without_layers, layers=layers)
        return self._environments[key]

    def _store_layer(self, layer: Layer) -> str:
        key = f"{layer.role}-{layer.id}"
        if key not in self._layers:
            self._layers[key] = layer
            disk.write_text(self._layers_folder / key, json.dumps(_LAYER.dump_python(layer), default=str))
        return key

    def _load_layer(self, key: str) -> Layer:
        if key not in self._layers:
            with _reading(self._layers_folder / key) as fields:
                layer = _LAYER.validate_python(fields)
            pins = tuple(self._pins.setdefault((pin, pin.path), pin) for pin in layer.pins)
            self._layers[key] = Layer(layer.role, pins)
        return self._layers[key]


def _try_number(folder_name: str) -> int:
    return int(folder_name.removeprefix("try-"))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    """Yield a JSON file's content. If it can't be read, or the caller trips over it, raise BadInput."""
    try:
        yield json.loads(path.read_bytes())
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise BadInput(f"Can't read {path}: {cause}. Restore it, or cancel the run and start another.") from error
