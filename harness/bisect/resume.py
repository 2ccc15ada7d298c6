"""What a search keeps in the cache, so that the same command can carry on after an interruption."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.bisect.probes.observation import Observation
from harness.bisect.request import BisectRequest
from harness.bisect.targets.target import Target
from harness.environments.environment import Environment
from harness.execution import reads
from harness.execution.inputs import Changed, Inputs, InputTracker
from harness.system import disk
from harness.system.fingerprints import TooManyFiles

_FINISHED = "finished"

# For each field of an Observation, its name in a saved file.
_SAVED_NAMES = {
    "outcome": "outcome",
    "reason": "reason",
    "log": "log",
    "shows_stated_symptom": "shows",
    "signatures": "signs",
    "causes": "causes",
    "raises_stated_symptom": "raises",
    "failed_importing": "importing",
    "lacked_gpus": "lacked_gpus",
    "caveats": "caveats",
    "skipped_tests": "skipped",
    "tests_with_symptom": "showing",
    "failed_in_command": "failed_in_command",
    "failed_tests": "failed",
    "passed_tests": "passed",
    "in_company": "in_company",
}


@contextlib.contextmanager
def search_folder(cache: Path, request: BisectRequest, target: Target, *, fresh: bool) -> Iterator[Path]:
    """Lock and yield the folder of this search. The same request always gets the same one.

    Only a search that was cut short is carried on. Whoever repeats a finished one wants to see it run again.
    """
    # Raising --repeat, or naming the same file by another path, doesn't make it another search.
    essentials = dataclasses.replace(request, repeat=1, file=None, target=target.name)
    # The newer options count only where they are used, so that a search of an earlier version keeps its folder.
    fields = {name: value for name, value in vars(essentials).items() if name not in ("nightly", "platform") or value}
    key = disk.digest([str(target.folder), fields])
    folder = cache / "bisect" / key
    with disk.exclusive(cache, f"bisect-{key}"):
        if fresh or (folder / _FINISHED).exists():
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def mark_finished(folder: Path) -> None:
    """Make the next search in this folder start again. Until then, the logs stay."""
    (folder / _FINISHED).touch()


class SavedObservations:
    """The runs of a search so far, in one file for each environment."""

    def __init__(self, folder: Path, target: Target, machine: Sequence[object], tracker: InputTracker) -> None:
        """A saved run counts only while the scenario, its inputs and the values in `machine` stay the same."""
        self._folder = folder / "trials"
        self._tracker = tracker
        self._inputs: Inputs | None = None
        with contextlib.suppress(TooManyFiles):
            project = target.cell.project
            self._inputs = tracker.before(target.scenario, target.folder, project.folder if project else None)
        keys = target.scenario.model_dump(exclude={"description", "stand_in"})
        self._conditions = disk.digest([keys, machine, self._inputs and self._inputs.digest])

    def load(self, environment: Environment) -> list[Observation]:
        """Read the runs that were saved for this environment. A damaged file is as good as none."""
        observations = []
        try:
            if not self._tracker.still_holds(json.loads(self._reads_path(environment).read_bytes())):
                return []
            for saved in json.loads(self._path(environment).read_text(encoding="utf-8")):
                saved.setdefault("in_company", False)  # Earlier versions ran every probe alone.
                observations.append(Observation(**{field: saved[name] for field, name in _SAVED_NAMES.items()}))
        except (OSError, ValueError, TypeError, KeyError):
            return []
        return observations

    def save(self, environment: Environment, observations: Sequence[Observation]) -> None:
        """Save this environment's runs, except for errors and those without the whole simulator, which may not last."""
        if not self._save_reads(environment, observations):
            return
        saved = []
        for observation in observations:
            if observation.outcome != "error" and not observation.discovery_only:
                saved.append({name: getattr(observation, field) for field, name in _SAVED_NAMES.items()})
        disk.write_json(self._path(environment), saved)

    def _save_reads(self, environment: Environment, observations: Sequence[Observation]) -> bool:
        """Save the state of what the runs read. Return False if it isn't known what files they saw."""
        if self._inputs is None:
            return False
        try:
            seen = []
            for observation in observations:
                if observation.log:
                    seen += reads.load(Path(observation.log).parent)
            states = self._tracker.after(self._inputs, seen)
        except (Changed, TooManyFiles, OSError, ValueError):
            return False
        # Earlier runs must not outlive the state that they saw, even if we are killed here.
        self._path(environment).unlink(missing_ok=True)
        disk.write_json(self._reads_path(environment), states)
        return True

    def _reads_path(self, environment: Environment) -> Path:
        return self._path(environment).with_suffix(".reads")

    def _path(self, environment: Environment) -> Path:
        key = disk.digest([self._conditions, [layer.id for layer in environment.layers]])
        return self._folder / f"{key}.json"
