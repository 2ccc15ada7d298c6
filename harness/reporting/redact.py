"""Making a copy of a run that may be published: it has no token, no private folder, and no machine's name."""

import dataclasses
import functools
import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.reporting.scrubber import Scrubber
from harness.results.facts import (
    BuildPackage,
    Device,
    GpuFacts,
    MachineFacts,
    RecipeFacts,
    RunFacts,
    RuntimeFacts,
    SlurmFacts,
)
from harness.results.folder import Run
from harness.results.judge import Result
from harness.system.secrets import MASK, looks_secret
from harness.system.text import plain

_Scrub = Callable[[str], str]


def public(run: Run) -> Run:
    """Return the run as it may be published."""
    scrubber = _scrubber_for(run)
    scrub = functools.cache(scrubber.scrub)  # Reasons and tests' names repeat. Logs don't, so they bypass this.
    return Run(
        folder=run.folder,
        facts=_public_facts(run, scrub),
        results=_public_results(run, scrub),
        excerpts=_PublicExcerpts(run, scrubber.scrub),
    )


def _scrubber_for(run: Run) -> Scrubber:
    home = {os.path.expanduser("~"): "~"}
    if run.excerpts is not None:
        # The run came from a report, which was redacted. Taking out this machine's name would only garble it.
        return Scrubber(home, hosts=[])

    facts = run.facts
    folders = home | {os.path.dirname(facts.file): "."}
    hosts = {result.node for result in run.results if result.node}
    if facts.private:
        folders.update(facts.private.folders)
        hosts.add(facts.private.host)
    else:
        hosts.add(socket.gethostname())  # An early run didn't record its host, and this one is the best guess.
    if facts.in_env:
        folders[str(Path(facts.in_env).parent.parent)] = "<environment>"
    if facts.slurm:
        hosts.update(facts.slurm.nodes)
    return Scrubber(folders, hosts)


def _public_facts(run: Run, scrub: _Scrub) -> RunFacts:
    """Name each fact that is kept, so that one that is added later stays private until someone decides otherwise."""
    facts = run.facts
    base_image = facts.runtime.base_image and _public_image(facts.runtime.base_image)
    devices = [Device(name=device.name, capability=device.capability) for device in facts.gpus.devices]
    return RunFacts(
        id=facts.id,
        cumatrix=facts.cumatrix,
        file=_public_matrix_path(facts),
        several_suites=facts.several_suites,
        started=facts.started,
        finished=facts.finished,
        interrupted=facts.interrupted,
        strict=facts.strict,
        fail_on=facts.fail_on,
        in_env=facts.in_env and "PYTHON",
        arguments=list(map(scrub, facts.arguments)),
        tests=list(map(scrub, facts.tests)),
        partial_jobs=facts.partial_jobs,
        planned=facts.planned,
        shard=facts.shard,
        machine=MachineFacts(scrub(facts.machine.system), facts.machine.cores),
        runtime=RuntimeFacts(facts.runtime.name, facts.runtime.identity, base_image),
        gpus=GpuFacts(facts.gpus.kind, facts.gpus.driver, devices),
        slurm=facts.slurm and SlurmFacts(nodes={}, warnings=list(map(scrub, facts.slurm.warnings or ()))),
        suites=facts.suites,
        about=_scrub_json(facts.about, scrub),
        settings=_scrub_json(facts.settings, scrub),
        plan=[dataclasses.replace(cell, axes=_public_axes(cell.axes, scrub)) for cell in facts.plan],
        consecutive=facts.consecutive,
        recipes={key: _public_recipe(recipe, scrub) for key, recipe in (facts.recipes or {}).items()},
        environments=facts.environments,
    )


def _public_recipe(recipe: RecipeFacts, scrub: _Scrub) -> RecipeFacts:
    """Keep what a reader needs to compile the package."""
    env = {name: MASK if looks_secret(name, value) else scrub(value) for name, value in recipe["env"].items()}
    return RecipeFacts(
        tools=list(map(_without_file, recipe["tools"])),
        requested=recipe.get("requested", [tool["name"] for tool in recipe["tools"]]),
        bound=list(map(_without_file, recipe["bound"])),
        wheels=list(map(_without_file, recipe["wheels"])),
        env=env,
        check=scrub(recipe["check"]),
    )


def _without_file(package: BuildPackage) -> BuildPackage:
    return BuildPackage(
        name=package["name"], version=package["version"], build=package["build"], source=package["source"]
    )


def _public_results(run: Run, scrub: _Scrub) -> list[Result]:
    probes: dict[str | None, Any] = {}  # By environment: all the results in one have the same probe.
    results = []
    for result in run.results:
        if result.probe and result.environment not in probes:
            probes[result.environment] = _scrub_json(result.probe, scrub)
        changes: dict[str, Any] = {
            "axes": _public_axes(result.axes, scrub),
            "reason": scrub(result.reason),
            "caveats": list(map(scrub, result.caveats)),
            "discovery_only": result.discovery_only and scrub(result.discovery_only),
            "test": result.test and scrub(result.test),
            "log": _public_log_path(result.log),
            "logs": list(map(_public_log_path, result.logs)),
            "source": result.source and scrub(result.source),
            "probe": result.probe and probes[result.environment],
            "node": None,
        }
        results.append(Result(**vars(result) | changes))  # This is quicker than `dataclasses.replace`.
    return results


class _PublicExcerpts(Mapping[str, str]):
    """A run's scrubbed logs, by their public paths. Each is read when it is asked for, so they are never all held."""

    def __init__(self, run: Run, scrub: _Scrub) -> None:
        self._run = run
        self._scrub = scrub
        self._real_paths = {}
        self._wanted_in_full = set()
        for result in run.results:
            for log in (result.log, *result.logs):
                self._real_paths[_public_log_path(log)] = log
                if result.outcome != "pass" or not result.expected:
                    self._wanted_in_full.add(log)

    def __getitem__(self, public_path: str) -> str:
        log = self._real_paths[public_path]
        excerpt = self._run.excerpt(log, passed=log not in self._wanted_in_full)
        if excerpt is None:
            raise KeyError(public_path)
        return self._scrub(excerpt)

    def __iter__(self) -> Iterator[str]:
        return iter(self._real_paths)

    def __len__(self) -> int:
        return len(self._real_paths)


def _scrub_json(value: Any, scrub: _Scrub) -> Any:
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, Mapping):
        return {key: _scrub_json(item, scrub) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_scrub_json(item, scrub) for item in value]
    return value


def _public_axes(axes: Mapping[str, str], scrub: _Scrub) -> dict[str, str]:
    """Of an axis's values, only a repository's address can be private."""
    return {axis: scrub(value) if "/" in value else plain(value) for axis, value in axes.items()}


def _public_image(name: str) -> str:
    """Return an image's name without its registry, or an image file's name without its folder."""
    if name.startswith(("/", ".", "~")):
        return Path(name).name
    return re.sub(r"^(\w+://)?[^/]*[.:][^/]*/(?!/)", r"\1REGISTRY/", name)


def _public_log_path(path: str) -> str:
    """A cell's folder is named after its axes, and a repository's may be private. Keep only the digest at its end."""
    if "git-" not in path:
        return path
    return re.sub(r"(?<=/)[^/]*(?=[0-9a-f]{6}/)", "", path)


def _public_matrix_path(facts: RunFacts) -> str:
    """Return the matrix file's path from where the run was started, or only its name if that path may be private."""
    file = Path(facts.file)
    if not file.is_absolute():
        return str(file)
    if facts.private is None or not file.is_relative_to(facts.private.cwd):
        return file.name
    # From a folder above a home, the path would hold the user's name.
    parents_of_homes = [Path(folder).parent for folder, name in facts.private.folders.items() if name == "~"]
    if any(folder.is_relative_to(facts.private.cwd) for folder in (Path("/home"), *parents_of_homes)):
        return file.name
    return str(file.relative_to(facts.private.cwd))
