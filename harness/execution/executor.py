"""Runs one attempt of a job, and gathers the evidence by which it is classified."""

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from harness.environments.environment import Environment
from harness.environments.store.package_cache import PackageCache
from harness.errors import Fault, Interrupted, Unsupported
from harness.execution import (
    cell_records,
    explain,
    output,
    ports,
    pytest_report,
    ranks,
    reads,
    setup,
    shadowing,
    workdir,
)
from harness.execution.attempt import Attempt, NodeKind, PytestSelection, log_name
from harness.execution.cell_records import CellRecords
from harness.execution.conclude import conclude
from harness.execution.conditions import Conditions, conditions_of
from harness.execution.coverage_data import AttemptCoverage
from harness.execution.evidence import Evidence
from harness.execution.exceptions import RaisedException
from harness.execution.nodes import combine
from harness.execution.nodes.node import Cluster, Node, Order, Place, Rendezvous, Report, Signals, places
from harness.execution.nodes.together import run_together
from harness.execution.pytest_report import PytestReport
from harness.gpus.lease import GpuLeaser
from harness.gpus.locks import GpuLocks
from harness.jobs.job import Job, Refusal
from harness.matrix import templates
from harness.matrix.model import BUILD
from harness.progress import Progress
from harness.reasons import ReasonCode
from harness.runtimes import process
from harness.runtimes.ending import Ending
from harness.runtimes.probe import probe
from harness.runtimes.protocol import NodeLink, Runtime
from harness.simulator import host
from harness.simulator.build.builds import BuiltSimulator
from harness.simulator.driver import unmodelled
from harness.system import disk

# Inspecting an environment takes longer than a scenario this quick, so such passes share one inspection.
_QUICK_PASS_SECONDS = 5

_NO_VERDICT = (Interrupted, Unsupported, Fault, OSError)

_EACH_RANK = disk.INCELL / "startup/each_rank.py"


class Executor:
    """Runs scenarios in their cells on this machine. Several threads may use one at a time."""

    def __init__(
        self,
        runtime: Runtime,
        leases: GpuLocks,
        package_cache: PackageCache,
        simulator_for: Callable[[Environment], BuiltSimulator],
        progress: Progress,
        cluster: Cluster | None = None,
    ) -> None:
        """With a `cluster`, its machines are a scenario's other nodes. Without one, all nodes are on this machine."""
        self._cluster = cluster
        self._simulator_for = simulator_for
        self._runtime = runtime
        self._progress = progress
        self._package_cache = package_cache
        self._leaser = GpuLeaser(runtime, leases, package_cache.cache, progress)
        self._saved_folders = setup.SavedFolders()
        self.gpus = len(leases.gpus)

    @contextlib.contextmanager
    def sharing_setup(self, job: Job) -> Iterator[None]:
        """Put all the attempts of a job in this block. They share one run of its `setup`."""
        try:
            yield
        finally:
            self._saved_folders.forget(job)

    def attempt(
        self,
        job: Job,
        environment: Environment,
        number: int,
        folder: Path,
        alone: bool,
        pick: PytestSelection | None = None,
        port_was_taken: bool = False,
        trusting: bool = False,
    ) -> Attempt:
        """Run the job once. Its log and artifacts go in `folder`. What goes wrong is returned, never raised.

        `alone` says that this is a retry, which stands however it ends.
        `port_was_taken` makes it wait until no other scenario on this machine is using the network.
        `trusting` lets a quick pass be `unverified`. The caller must then `inspect` the environment.
        """
        selection = pick or PytestSelection()
        order = Order(job, environment, selection, folder / log_name(number), folder / f"attempt-{number}-artifacts")
        node_kind = None
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(workdir.turn_for_artifacts(job))
                links = stack.enter_context(self._links(job))
                if self._shares_network(links[0] if links else None):
                    stack.enter_context(ports.network(exclusive=port_was_taken))
                order = dataclasses.replace(order, saved=self._saved_setup(job, environment, folder))
                if links:
                    report = self._run_on_nodes(order, links, number)
                    node_kind = self._node_kind(links[0])
                else:
                    report = self.run(dataclasses.replace(order, trusting=trusting))
            # The scratch folder has been deleted by now, and it may be what filled the disk.
            if report.log is not None:
                _write_masked(job, report.log, order.log)
            evidence = report.evidence
        except _NO_VERDICT as error:
            if isinstance(error, setup.SetupFailed):
                _write_masked(job, error.log, order.log)
            evidence = Evidence(error=error, selection=selection)
        return dataclasses.replace(conclude(job, evidence, number, alone), node_kind=node_kind)

    def run(self, order: Order, node: Node | None = None, signals: Signals | None = None) -> Report:
        """Run a scenario, or one of its nodes, on this machine. What goes wrong is returned, never raised."""
        job = order.job
        log = None
        try:
            with self._conditions(job, order.environment, order.saved, node) as conditions:
                if signals:
                    signals.wait_for_all()
                try:
                    evidence = self._gather_evidence(order, conditions, signals.halt if signals else None)
                finally:
                    if conditions.scratch.log.exists():
                        log = conditions.scratch.log.read_bytes()
                    reads.keep(job, conditions.scratch, order.log)
                    self._keep_files(job, order.environment, conditions, order.artifacts)
        except threading.BrokenBarrierError:  # Another node couldn't start, and its report says why.
            evidence = Evidence(error=Interrupted(), selection=order.selection)
        except _NO_VERDICT as error:
            evidence = Evidence(error=error, selection=order.selection)
        return Report(evidence, log)

    def places(
        self, job: Job, environment: Environment, links: Sequence[NodeLink]
    ) -> contextlib.AbstractContextManager[list[Place]]:
        """Yield a place on this machine for the node of each link."""
        return places(job, environment, links, self._leaser)

    def open(self, job: Job, environment: Environment, argv: Sequence[str], variables: Mapping[str, str]) -> int:
        """Run a command on the caller's terminal, in the conditions that the job has. Return its exit status.

        Of several nodes, this is node 0, and the others aren't started.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.sharing_setup(job))
            saved = self._saved_setup(job, environment, folder=None)
            links = stack.enter_context(self._links(job))
            node = stack.enter_context(self._nodes_here(job, environment, links))[0] if links else None
            conditions = stack.enter_context(self._conditions(job, environment, saved, node))
            if conditions.cwd.is_relative_to(conditions.scratch.work):
                self._progress.say(explain.temporary_folder(job))
            return process.attach(
                self._runtime,
                environment,
                conditions.scratch,
                argv=self._locate_command(job, argv),
                access=conditions.access,
                variables=process.merge_variables(self._variables(job, environment, conditions), variables),
                cwd=conditions.cwd,
            )

    def argv(self, job: Job) -> list[str]:
        """Return the job's command, with its paths as the process will see them."""
        scenario = job.scenario
        if scenario.pytest is not None:
            # `-m` makes the working folder importable, which would hide a project that is installed.
            pytest = ["pytest"] if job.project else ["python", "-m", "pytest"]
            argv = self._locate_command(job, [*pytest, *scenario.pytest, *scenario.args])
            if _has_ranks(job):
                launcher = self._locate_command(job, scenario.launcher) or ["python"]
                return [*launcher, self._runtime.inside(_EACH_RANK), *argv]
            return argv
        if scenario.script is not None:
            script = self._runtime.inside((job.source / scenario.script).resolve())
            return ["python", script, *(self._locate(job, word) for word in scenario.args)]
        return self._locate_command(job, [*(scenario.command or ()), *scenario.args])

    def inspect(self, environment: Environment) -> str | None:
        """Return the environment's state after looking at all its files, or None if something has written to it."""
        return self._runtime.state(environment, thoroughly=True)

    def _links(self, job: Job) -> contextlib.AbstractContextManager[Sequence[NodeLink]]:
        """Yield a link for each node that is on this machine. A scenario with one node needs none."""
        if job.scenario.nodes == 1:
            return contextlib.nullcontext([])
        if self._cluster:
            return contextlib.nullcontext([self._cluster.link])
        return self._runtime.link_nodes(job.scenario.nodes, job.scenario.network)

    def _shares_network(self, link: NodeLink | None) -> bool:
        return self._runtime.shares_network if link is None else link.network is None

    def _node_kind(self, link: NodeLink) -> NodeKind:
        if self._cluster:
            return "machines"
        return "containers" if link.network else "processes"

    @contextlib.contextmanager
    def _nodes_here(self, job: Job, environment: Environment, links: Sequence[NodeLink]) -> Iterator[list[Node]]:
        with self.places(job, environment, links) as local_places, ports.lease() as port:
            rendezvous = Rendezvous(links[0].hostname, port)
            yield [Node(rank, rendezvous, place) for rank, place in enumerate(local_places)]

    def _run_on_nodes(self, order: Order, links: Sequence[NodeLink], number: int) -> Report:
        """Run all the nodes of an attempt, store each one's log, and return the report of the whole."""
        job = order.job
        orders = []
        for rank in range(job.scenario.nodes):
            log = order.log.with_name(log_name(number, rank))
            orders.append(dataclasses.replace(order, log=log, artifacts=order.artifacts / f"node-{rank}"))

        with self._nodes_here(job, order.environment, links) as nodes:
            runs = [functools.partial(self.run, orders[node.rank], node) for node in nodes]
            if self._cluster:
                first = nodes[0]
                for rank in range(1, job.scenario.nodes):
                    arguments = (orders[rank], rank, first.rendezvous, first.place.common)
                    runs.append(functools.partial(self._cluster.run, *arguments))
            reports = run_together(runs)

        for node_order, report in zip(orders, reports, strict=True):
            _write_masked(job, report.log or b"", node_order.log)
        evidence = combine.combine([report.evidence for report in reports])
        return Report(dataclasses.replace(evidence, selection=order.selection), combine.joined_log(reports))

    def _saved_setup(self, job: Job, environment: Environment, folder: Path | None) -> Path | None:
        """Return what the job's `setup` left, and run it if need be. `folder` is the job's own, if it has one."""
        if not job.scenario.setup:
            return None
        return self._saved_folders.of(job, lambda: self._run_setup(job, environment, folder))

    @contextlib.contextmanager
    def _conditions(
        self, job: Job, environment: Environment, saved: Path | None = None, node: Node | None = None
    ) -> Iterator[Conditions]:
        with conditions_of(
            job, environment, self._runtime, self._leaser, self._package_cache, self._simulator_for, node
        ) as conditions:
            if saved:
                setup.restore(saved, conditions.scratch)
            yield conditions

    @contextlib.contextmanager
    def _run_setup(self, job: Job, environment: Environment, folder: Path | None) -> Iterator[process.Scratch]:
        with self._conditions(setup.without_gpus(job), environment) as conditions:
            scratch = conditions.scratch
            ending = process.supervise(
                self._runtime,
                environment,
                scratch,
                self._locate_command(job, job.scenario.setup),
                timeout=job.scenario.timeout,
                access=conditions.access,
                variables=conditions.variables,
                cwd=conditions.cwd,
            )
            setup.check(ending, scratch, self._was_modified(environment, conditions))
            if folder:
                _write_masked(job, scratch.log.read_bytes(), folder / setup.LOG)
                reads.keep(job, scratch, folder / setup.LOG)
            yield scratch

    def _coverage(self, job: Job, environment: Environment, conditions: Conditions) -> AttemptCoverage:
        prefix = self._runtime.prefix(environment)
        return AttemptCoverage(job, self._runtime, self._package_cache, prefix, conditions.scratch, conditions.cwd)

    def _variables(self, job: Job, environment: Environment, conditions: Conditions) -> dict[str, str]:
        return process.merge_variables(self._coverage(job, environment, conditions).prepare(), conditions.variables)

    def _keep_files(self, job: Job, environment: Environment, conditions: Conditions, artifacts: Path) -> None:
        workdir.keep_artifacts(job, conditions.cwd, artifacts)
        try:
            self._coverage(job, environment, conditions).keep(artifacts)
        except Fault as fault:  # A kill may have cut the data short, which says nothing about the tests.
            self._progress.warn(f"{job.name} in {job.label}: {fault}")

    def _gather_evidence(self, order: Order, conditions: Conditions, halt: process.Halt | None) -> Evidence:
        """Run the scenario, and then check its environment and its GPUs. Those checks raise what they find."""
        job, environment, selection = order.job, order.environment, order.selection
        try:
            ending = self._supervise(order, conditions, halt)
        except (Fault, OSError):  # Such as an interpreter that has been deleted.
            if self._was_modified(environment, conditions):
                return Evidence(environment_modified=True, selection=selection)
            raise
        if ending.has_survivors and conditions.lease:
            self._leaser.withdraw(conditions.lease)  # A process that can't be killed may still be using those GPUs.

        unverified = None
        if order.trusting and self._runtime.shares_files and _is_quick_pass(job, ending):
            unverified = conditions.state_before
        if not unverified and self._was_modified(environment, conditions):
            return Evidence(ending, environment_modified=True, selection=selection)
        scratch = conditions.scratch
        report = None
        if job.scenario.pytest is not None:
            report, ending = _read_pytest_report(job, conditions, ending)
        if ending.fault():
            return Evidence(ending, pytest=report, selection=selection)

        if ending.code != 0 and environment.cuda:
            probe(self._runtime, environment, self._package_cache.cache)
        if conditions.lease:
            self._leaser.confirm(environment, conditions.lease, ending)

        calls = tuple(call.description for call in host.unmodelled_calls(scratch)) if conditions.simulator else ()
        calls += ending.wine_gaps
        if report and report.running:
            report = _with_captured_output(job, report, report.running, scratch)
        records = cell_records.read(scratch)
        return Evidence(
            ending=ending,
            output=output.read(scratch.log) if ending.code != 0 or calls else output.Output(),
            records=records,
            shadowed=shadowing.find(job, environment, records, self._package_cache),
            symptom_lines=_symptom_lines(job, ending, records, report),
            unmodelled_calls=calls,
            caveats=tuple(host.caveats(scratch)) if conditions.simulator else (),
            discovery_only=conditions.simulator.torch_failure if conditions.simulator else "",
            pytest=report,
            selection=selection,
            checks_source_build=job.name == BUILD and bool(environment.built),
            shares_network=self._shares_network(conditions.access.link),
            gpus=tuple(conditions.access.gpus),
            unverified=unverified,
        )

    def _was_modified(self, environment: Environment, conditions: Conditions) -> bool:
        if not self._runtime.shares_files:
            return False
        return conditions.state_before is None or self.inspect(environment) != conditions.state_before

    def _supervise(self, order: Order, conditions: Conditions, halt: process.Halt | None) -> Ending:
        job, environment, node = order.job, order.environment, conditions.node
        argv = self.argv(job)
        variables = self._variables(job, environment, conditions)
        scratch = conditions.scratch
        if job.scenario.pytest is not None:
            launcher_length = len(job.scenario.launcher)
            argv[launcher_length:] = pytest_report.with_plugin(argv[launcher_length:])
            runs_in_copy = conditions.cwd.is_relative_to(scratch.work)
            plugin_variables = pytest_report.prepare(
                order.selection,
                scratch,
                self._runtime.inside,
                root=scratch.work if runs_in_copy else workdir.root(job),
                prefix=self._runtime.prefix(environment),
                unmodelled_file=variables.get(unmodelled.FILE_VARIABLE),
                on_ranks=_has_ranks(job),
                common=conditions.common,
                own_rank=(node.rank, job.scenario.nodes) if node and not job.scenario.launcher else None,
            )
            variables = process.merge_variables(plugin_variables, variables)
        return process.supervise(
            self._runtime,
            environment,
            scratch,
            argv,
            timeout=job.scenario.timeout,
            access=conditions.access,
            variables=variables,
            cwd=conditions.cwd,
            watch=output.watch(job.scenario.symptom),
            halt=halt,
        )

    def _locate_command(self, job: Job, argv: Sequence[str]) -> list[str]:
        located = list(argv)
        for position, word in enumerate(argv):
            if position > 0 or "/" in word:  # A program without a slash is looked for on PATH.
                located[position] = self._locate(job, word)
        return located

    def _locate(self, job: Job, word: str) -> str:
        """If the word names one of the user's files, return that file's path as the process will see it."""
        if job.environment and templates.is_template(word):
            return templates.with_prefix(word, self._runtime.prefix(job.environment))
        path = workdir.named_path(job, word)
        return self._runtime.inside(path) if path else word


def _has_ranks(job: Job) -> bool:
    """Whether the job's pytest runs in several processes that keep in step."""
    return bool(job.scenario.launcher) or job.scenario.nodes > 1


def _read_pytest_report(job: Job, conditions: Conditions, ending: Ending) -> tuple[PytestReport, Ending]:
    """Under a launcher, how the session ended is for the ranks to say, so the ending is returned too."""
    records = pytest_report.read_records(conditions.common)
    log = conditions.scratch.log.read_text(encoding="utf-8", errors="replace")
    if _has_ranks(job):
        return ranks.combine(records, log, ending)
    return pytest_report.from_records(records, log), ending


def _with_captured_output(job: Job, report: PytestReport, test_id: str, scratch: process.Scratch) -> PytestReport:
    """pytest never got to report what this test printed. Add that to the log, and look in it for the symptom."""
    captured = cell_records.captured_output(scratch)
    if captured:
        with scratch.log.open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"\n[cumatrix] What pytest had captured of {test_id}:\n{captured}\n")
    line = output.find_symptom(captured, job.scenario.symptom)
    if not line:
        return report
    return dataclasses.replace(report, symptom_lines={**report.symptom_lines, test_id: line})


def _symptom_lines(job: Job, ending: Ending, records: CellRecords, report: PytestReport | None) -> dict[str, str]:
    """Gather the symptom's lines from the output, and from what was raised or captured and perhaps never printed."""
    if report is not None:
        return {**report.symptom_lines, **ending.symptom_lines}
    lines = [record["line"] for record in records.of_kind("symptom")]
    for record in records.of_kind("exception"):
        lines.append(RaisedException.from_json(record["exception"]).find_symptom(job.scenario.symptom))
    for line in (*ending.symptom_lines.values(), *lines):
        if line:
            return {"": line}
    return {}


def _is_quick_pass(job: Job, ending: Ending) -> bool:
    if job.name == BUILD or job.scenario.pytest is not None:
        return False
    return ending.code == 0 and ending.seconds < _QUICK_PASS_SECONDS and not ending.fault()


def refused(job: Job, refusal: Refusal, log: Path) -> Attempt:
    """Write the log of a job that isn't run, and return its one attempt.

    A source build that the compiler rejected counts as the `build` scenario's attempt, which has failed.
    """
    build_log = refusal.log if job.name == BUILD else ""
    log.write_text(f"{build_log}{refusal.reason}\n", encoding="utf-8")
    symptom_seen = bool(output.find_symptom(f"{build_log}{refusal.reason}", job.scenario.symptom))
    _write_masked(job, log.read_bytes(), log)
    if job.name == BUILD and refusal.rejection is not None:
        return Attempt(
            1, "exit", status=1, reason=refusal.rejection, symptom_seen=symptom_seen, code=ReasonCode.BUILD_FAILED
        )
    return Attempt(1, refusal.ended, reason=refusal.reason, lasting=refusal.lasting, code=refusal.code)


def _write_masked(job: Job, content: bytes, path: Path) -> None:
    path.write_bytes(os.fsencode(job.secrets.mask(os.fsdecode(content))))
