"""A suite's table for the terminal, with notes under it on what broke where. It reads without colour."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from harness.frameworks import pytorch
from harness.matrix import values
from harness.matrix.cells import short
from harness.progress import and_more, counted
from harness.reporting import fault_notes, notes, skips
from harness.reporting.next_commands import NO_DEFAULTS, Defaults
from harness.reporting.plain_text import grid, paragraph
from harness.results.folder import Run
from harness.results.judge import OUTCOMES, VERDICTS, Result
from harness.results.merge import cell_key
from harness.results.nodes import describe_nodes
from harness.runtimes.names import WINE

_SHORT_COMMIT = 8


def counts(results: Sequence[Result]) -> str:
    """Sum up one job's results: its one outcome, or how many of its tests have each outcome."""
    parts = []
    tests: collections.Counter[str] = collections.Counter()
    for result in results:
        if result.test is None:
            parts.append(notes.word(result))
        else:
            tests[notes.word(result)] += 1
    for word in sorted(tests, key=lambda word: (word != "pass", word)):
        parts.append(f"{tests[word]} {word}")
    return ", ".join(parts)


def summary(results: Sequence[Result], failed_on: Mapping[str, int] | None = None) -> str:
    """Return a run's last line, which counts its results by outcome. `failed_on` is as in `Run`."""
    totals = collections.Counter(result.outcome for result in results)
    xfails = sum(result.xfail for result in results)
    unexpected = sum(not result.expected for result in results)
    simulated = sum(result.gpus == "simulated" and result.outcome in VERDICTS for result in results)
    cached = sum(result.cached for result in results)

    by_outcome = []
    for outcome in OUTCOMES:
        count = f"{totals[outcome]} {outcome}"
        if outcome == "fail" and xfails:
            count += f" ({xfails} xfail)"
        by_outcome.append(count)
    parts = [", ".join(by_outcome), f"{unexpected} unexpected"]
    if simulated:
        parts.append(f"{counted(simulated, 'verdict')} on simulated GPUs")
    under_wine = sum(result.runtime == WINE and result.outcome in VERDICTS for result in results)
    if under_wine:
        parts.append(f"{counted(under_wine, 'verdict')} under wine")
    if cached:
        parts.append(f"{cached} cached")
    if totals["unsupported"]:
        parts.append(_unsupported_cells(results))
    if failed_on:
        parts.append(f"fails on {gate(failed_on)}")
    return "; ".join(parts)


def gate(failed_on: Mapping[str, int]) -> str:
    """Say which words of `--fail-on` were met, and by how many results."""
    return ", ".join(f"{word} ({counted(count, 'result')})" for word, count in sorted(failed_on.items()))


def _unsupported_cells(results: Sequence[Result]) -> str:
    """Among thousands of tests, the one result of a cell that doesn't exist is easy to miss. So count the cells."""
    outcomes_by_cell = collections.defaultdict(set)
    for result in results:
        outcomes_by_cell[cell_key(result.suite, result.axes)].add(result.outcome)
    unsupported = [outcomes for outcomes in outcomes_by_cell.values() if "unsupported" in outcomes]
    text = f"{len(unsupported)} of {counted(len(outcomes_by_cell), 'cell')} unsupported"
    in_part = sum(not outcomes.isdisjoint(VERDICTS) for outcomes in unsupported)
    if in_part:
        text += f" ({in_part} in part)"
    return text


def suite(run: Run, name: str, defaults: Defaults = NO_DEFAULTS, verbose: bool = False) -> str:
    """Return the heading, the table and the notes of one suite of a run."""
    results = [result for result in run.results if result.suite == name]
    results.sort(key=lambda result: result.order)
    present = {result.scenario for result in results}
    scenarios = [scenario for scenario in run.facts.suites[name] if scenario in present]

    parts = [_heading(run, name, results), _grid(run, results, scenarios)]
    parts += ["\n".join(_gpu_notes(results)), "\n".join(_cuda_notes(results)), _wine_note(results)]
    parts.append("\n".join(_node_notes(results)))
    parts += fault_notes.blocks(run, results, defaults, verbose)
    parts.append("\n".join(skips.under_table(results, verbose)))
    return "\n\n".join(filter(None, parts)) + "\n"


def columns(cells: Sequence[Mapping[str, str]], with_torch: bool) -> list[str]:
    """Return the axes to show for these cells. A CUDA variant means little without its torch, so that is added."""
    axes = list(dict.fromkeys(itertools.chain.from_iterable(cells)))
    if values.CUDA in axes and pytorch.DISTRIBUTION not in axes and with_torch:
        axes.insert(axes.index(values.CUDA) + 1, pytorch.DISTRIBUTION)
    return axes


def scenario_order(runs: Sequence[Run], suite: str) -> list[str]:
    """Return a suite's scenarios in the order of the last run, and then those that only earlier runs have."""
    scenarios: list[str] = []
    for run in reversed(runs):
        scenarios.extend(run.facts.suites.get(suite, ()))
    return list(dict.fromkeys(scenarios))


def shown_axes(run: Run, result: Result) -> dict[str, str]:
    """Return what to show for each axis of a result's cell, and for its torch. A repository shows its commit too."""
    shown = {axis: short(value) for axis, value in result.axes.items()}
    for package in run.packages(result):
        if package["source"] == "git" and package["name"] in shown:
            shown[package["name"]] += f" {package['build'][:_SHORT_COMMIT]}"
    torch = _torch(run, result)
    if torch:
        shown[pytorch.DISTRIBUTION] = torch
    return shown


def _heading(run: Run, name: str, results: Sequence[Result]) -> str:
    kinds = {result.gpus for result in results}
    if "real" in kinds:
        gpus = run.hardware
        if "simulated" in kinds:
            gpus += ", or simulated GPUs"
    elif "simulated" in kinds:
        gpus = "simulated GPUs"
    else:
        gpus = "no GPUs"
    parts = [name, gpus, " and ".join(sorted({result.runtime for result in results}))]
    cached = sum(result.cached for result in results)
    if cached:
        parts.append(f"{cached} cached")
    return " · ".join(parts)


def _grid(run: Run, results: Sequence[Result], scenarios: Sequence[str]) -> str:
    cells = collections.defaultdict(list)
    for result in results:
        cells[tuple(result.axes.values())].append(result)
    with_torch = any(_torch(run, cell[0]) for cell in cells.values())
    axes = columns([results[0].axes], with_torch)

    has_real_gpus = any(result.gpus == "real" for result in results)
    rows = []
    for cell in cells.values():
        shown = shown_axes(run, cell[0])
        outcomes = {}
        for scenario, group in itertools.groupby(cell, lambda result: result.scenario):
            job_results = list(group)
            outcomes[scenario] = counts(job_results)
            if has_real_gpus:
                outcomes[scenario] += _unless_real(job_results)
        rows.append([shown.get(axis, "-") for axis in axes] + [outcomes.get(scenario, "-") for scenario in scenarios])
    return grid([*axes, *scenarios], rows, keys=len(axes))


def _unless_real(job_results: Sequence[Result]) -> str:
    """Return what tells a job that didn't have the real GPUs which the table's heading names."""
    if job_results[0].gpus == "simulated":
        return " [simulated]"
    if job_results[0].gpus == "none" and any(result.outcome in VERDICTS for result in job_results):
        return " [no GPU]"
    return ""


def _gpu_notes(results: Sequence[Result]) -> list[str]:
    """Give each reason for which jobs did without the run's real GPUs."""
    scenarios_by_reason = collections.defaultdict(list)
    for result in {result.order: result for result in results}.values():
        if result.why_not_real:
            scenarios_by_reason[result.gpus, result.why_not_real].append(result.scenario)
    all_scenarios = {result.scenario for result in results}

    lines = []
    for (kind, reason), scenarios in scenarios_by_reason.items():
        subject = "Simulated GPUs" if kind == "simulated" else "No GPU"
        if set(scenarios) != all_scenarios:
            subject += f" for {and_more(list(dict.fromkeys(scenarios)))}"
        lines.append(paragraph(f"{subject}: {reason}"))
    return lines


def _node_notes(results: Sequence[Result]) -> list[str]:
    """Say which scenarios ran on several nodes, and what those were."""
    scenarios_by_nodes = collections.defaultdict(list)
    for result in results:
        if result.node_kind:
            scenarios_by_nodes[describe_nodes(result.nodes, result.node_kind)].append(result.scenario)
    lines = []
    for nodes, scenarios in scenarios_by_nodes.items():
        lines.append(paragraph(f"On {nodes}: {and_more(list(dict.fromkeys(scenarios)))}."))
    return lines


def _wine_note(results: Sequence[Result]) -> str:
    versions = dict.fromkeys(result.probe["wine"] for result in results if result.probe and result.probe.get("wine"))
    if not versions:
        return ""
    return f"win-64 cells ran under wine {' and '.join(versions)}, which is not Windows."


def _torch(run: Run, result: Result) -> str | None:
    """Return the version of torch in a result's cell. A conda build's version doesn't say its CUDA, so add that."""
    for package in run.packages(result):
        if package["distribution"] != pytorch.DISTRIBUTION:
            continue
        if not package["source"].startswith("conda"):
            return package["version"]
        variant = package["build"].split("py")[0].rstrip("_")  # `cuda112py39h1234_0` gives `cuda112`.
        return f"{package['version']} {variant}".strip()
    return None


def _cuda_notes(results: Sequence[Result]) -> list[str]:
    """Say where a cell runs with another CUDA than its name suggests."""
    one_for_each_job = {result.order: result for result in results}.values()
    runtime_notes = []
    build_notes = []
    for result in one_for_each_job:
        runtime_notes += _notes_on_runtime(result)
        build_notes += _notes_on_builds(result)
    return list(dict.fromkeys(runtime_notes + build_notes))


def _notes_on_runtime(result: Result) -> list[str]:
    """torch may be built for one CUDA and run over another."""
    probe = result.probe or {}
    built_for = (probe.get("torch") or {}).get("cuda")
    loaded = probe.get("cuda")
    if not built_for or not loaded or loaded.startswith(built_for):
        return []
    cell = result.axes.get(values.CUDA, "this cell")
    return [f"{cell} loads CUDA {loaded} under a torch built for {built_for}."]


def _notes_on_builds(result: Result) -> list[str]:
    """A source build has a CUDA of its own, which needn't be the cell's."""
    builds = (result.probe or {}).get("builds") or {}
    lines = []
    for name, build in builds.items():
        nvcc = build["compilers"].get("nvcc")
        if not nvcc:
            continue
        sentence = f"{name} {build['version']} was compiled with nvcc {nvcc}"
        if build["carries"]:
            sentence += f" and carries {', '.join(build['carries'])}"
        lines.append(paragraph(f"{sentence}. On real GPUs it needs a driver for CUDA {nvcc.split('.')[0]}."))
    return lines
