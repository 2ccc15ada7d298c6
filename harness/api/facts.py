"""Gathering the facts that a run records beside its results, so that a report needs nothing but the run's folder."""

import dataclasses
import functools
import os
import platform
import socket
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from harness import __version__
from harness.api import install_facts, scenario_facts
from harness.environments.environment import Environment, Pin
from harness.gpus.available import AvailableGpus
from harness.jobs.job import Job
from harness.jobs.planner import PlannedCell
from harness.jobs.shards import WHOLE, Shard
from harness.matrix.selection import Selection
from harness.results.facts import (
    CellPlan,
    Device,
    EnvironmentFacts,
    GpuFacts,
    MachineFacts,
    Package,
    PrivateFacts,
    RunFacts,
    RuntimeFacts,
    ShardFacts,
    SlurmFacts,
)
from harness.results.recorder import now
from harness.session import Session
from harness.system import disk

# Ours, GitHub's and GitLab's. The jobs of one pipeline share these, and so does a job that is run again.
_BATCH_VARIABLES = ("CUMATRIX_BATCH", "GITHUB_RUN_ID", "CI_PIPELINE_ID")


def gather(
    session: Session,
    selection: Selection,
    cells: Sequence[PlannedCell],
    jobs: Sequence[Job],
    shard: Shard,
    fail_on: Sequence[str],
) -> RunFacts:
    """Describe a run that is about to start. `cells` are those of every shard, and `jobs` only this shard's."""
    file = session.file
    options = session.options
    suites = {planned.suite.name: planned.suite for planned in cells}
    scenario_names = _selected_scenarios(cells, jobs)
    descriptions = {}
    settings = {}
    for suite_name, names in scenario_names.items():
        scenarios = suites[suite_name].scenarios
        source = suites[suite_name].source or file.folder
        descriptions[suite_name] = {name: scenario_facts.description(scenarios[name], source) for name in names}
        settings[suite_name] = {name: scenario_facts.setting(scenarios[name]) for name in names}
    environments = sorted({job.environment for job in jobs if job.environment}, key=lambda environment: environment.id)

    return RunFacts(
        id=uuid.uuid4().hex[:12],
        cumatrix=__version__,
        file=str(file.folder / file.path.name),
        several_suites=len(file.suites) > 1,
        started=now(),
        finished=None,
        interrupted=False,
        strict=options.strict,
        fail_on=fail_on,
        in_env=options.in_env,
        arguments=selection.arguments,
        tests=selection.tests,
        partial_jobs=[job.order for job in jobs if job.only and not selection.tests],
        planned=len(jobs),
        shard=_shard_facts(shard),
        machine=MachineFacts(platform.platform(), len(os.sched_getaffinity(0))),
        runtime=RuntimeFacts(session.runtime.name, session.runtime.identity, options.base_image),
        gpus=_gpu_facts(session.gpus),
        slurm=SlurmFacts(flags=options.slurm.flags(), nodes={}) if options.slurm else None,
        private=_private_facts(session, jobs),
        suites=scenario_names,
        about=descriptions,
        settings=settings,
        plan=[_cell_plan(planned) for planned in cells],
        consecutive=session.planner.consecutive(suites.values()),
        environments=_environment_facts(environments),
        recipes=install_facts.recipes(cells, environments),
    )


def _selected_scenarios(cells: Sequence[PlannedCell], jobs: Sequence[Job]) -> dict[str, list[str]]:
    """List each suite's scenarios in the file's order. `build` may have a job without having been selected."""
    selected = {(job.suite, job.name) for job in jobs}
    for planned in cells:
        selected.update((planned.suite.name, name) for name in planned.scenarios)

    names = {}
    for planned in cells:
        suite = planned.suite
        if suite.name not in names:
            names[suite.name] = [name for name in suite.scenarios if (suite.name, name) in selected]
    return names


def _shard_facts(shard: Shard) -> ShardFacts | None:
    if shard == WHOLE:
        return None
    batches = [os.environ[name] for name in _BATCH_VARIABLES if os.environ.get(name)]
    return ShardFacts(shard.index, shard.count, batch=batches[0] if batches else None)


def _gpu_facts(available: AvailableGpus) -> GpuFacts:
    driver = available.machine.driver if available.machine else None
    devices = []
    for gpu in available.gpus:
        device = Device(
            index=gpu.index,
            ordinal=gpu.ordinal,
            uuid=gpu.uuid,
            name=gpu.name,
            capability=gpu.capability,
            minor=gpu.minor,
        )
        devices.append(device)
    return GpuFacts(available.kind, driver, devices)


def _private_facts(session: Session, jobs: Sequence[Job]) -> PrivateFacts:
    # Where two of these are one folder, the later name wins.
    folders = {Path(tempfile.gettempdir()).resolve(): "/tmp", Path.cwd(): "."}
    for job in jobs:
        if job.project:
            folders[job.project] = "<project>"
    folders[session.file.folder] = "."
    folders[disk.PACKAGE] = "<cumatrix>"
    folders[session.cache] = "<cache>"
    home = Path(os.path.expanduser("~"))
    folders[home] = folders[home.resolve()] = "~"

    shown_as = {str(folder): name for folder, name in folders.items()}
    return PrivateFacts(folders=shown_as, host=socket.gethostname(), cwd=os.getcwd())


def _cell_plan(planned: PlannedCell) -> CellPlan:
    selected = planned.applicable()
    possible = dataclasses.replace(planned, scenarios=planned.suite.scenarios).applicable()
    return CellPlan(
        suite=planned.suite.name,
        axes=dict(planned.cell.row),
        aliases={axis: list(words) for axis, words in planned.cell.aliases.items() if words},
        scenarios=list(selected),
        unselected=[name for name in possible if name not in selected],
        shard=planned.shard,
        as_of=planned.cell.as_of.isoformat() if planned.cell.as_of else None,
        requested=install_facts.requested(planned),
    )


def _environment_facts(environments: Sequence[Environment]) -> dict[str, EnvironmentFacts]:
    @functools.cache  # Cells have most of their packages in common, and a copy for each would fill the memory.
    def describe(pin: Pin, role: str) -> Package:
        return cast(Package, pin.as_json() | {"layer": role})

    described: dict[str, EnvironmentFacts] = {}
    for environment in environments:
        packages = [describe(pin, layer.role) for layer in environment.layers for pin in layer.pins]
        described[environment.id] = {"packages": packages}
    return described
