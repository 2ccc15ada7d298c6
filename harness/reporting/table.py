"""A suite's table, with what broke where under it. It reads without colour."""

import collections
import itertools
import shlex
from collections.abc import Sequence

from harness.matrix import values
from harness.matrix.cells import describe
from harness.progress import counted
from harness.reporting.grid import grid, machine_options, nearby, paragraph
from harness.results import changes
from harness.results.folder import Run
from harness.results.judge import OUTCOMES, VERDICTS, Result
from harness.scheduling.output import masked

_MOST_NAMED = 4


def word(result: Result) -> str:
    if result.outcome == "fail":
        return "FAIL (known)" if result.expected else "FAIL"
    if result.expected:
        return result.outcome
    return "PASS (unexpected)" if result.outcome == "pass" else result.outcome.upper()


def line(result: Result) -> str:
    simulated = " (simulated GPUs)" if result.gpus == "simulated" else ""
    return f"{word(result)}: {result.scenario} in {describe(result.axes) or result.suite}{simulated}"


def summary(results: Sequence[Result]) -> str:
    counts = collections.Counter(result.outcome for result in results)
    unexpected = sum(not result.expected for result in results)
    simulated = sum(result.gpus == "simulated" and result.outcome in VERDICTS for result in results)
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)
    return f"{text}; {unexpected} unexpected" + (
        f"; {counted(simulated, 'verdict')} on simulated GPUs" if simulated else ""
    )


def suite(run: Run, name: str) -> str:
    results = sorted((result for result in run.results if result.suite == name), key=lambda result: result.order)
    scenarios = [each for each in run.facts["suites"][name] if any(result.scenario == each for result in results)]
    cells: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        cells.setdefault(tuple(result.axes.values()), []).append(result)

    axes = list(results[0].axes)
    if values.CUDA in axes and "torch" not in axes and any(_torch(run, result) for result in results):
        axes.insert(axes.index(values.CUDA) + 1, "torch")
    rows = []
    for cell in cells.values():
        words = {result.scenario: word(result) for result in cell}
        shown = {**cell[0].axes, **({"torch": torch} if (torch := _torch(run, cell[0])) else {})}
        rows.append([*(shown.get(axis, "-") for axis in axes), *(words.get(each, "-") for each in scenarios)])

    parts = [f"{name} · {_gpus(run, results)} · {results[0].runtime}", grid([*axes, *scenarios], rows, len(axes))]
    parts += ["\n".join([*_runtimes(results), *_builds(results)])]
    parts += ["\n".join(_notes(run, [result for result in results if result.scenario == each])) for each in scenarios]
    return "\n\n".join(filter(None, parts)) + "\n"


def _torch(run: Run, result: Result) -> str | None:
    """The torch that is in the cell, with its build where its version doesn't tell."""
    for package in run.packages(result):
        if package["distribution"] == "torch":
            build = package["build"].split("py")[0].rstrip("_") if package["source"].startswith("conda") else ""
            return f"{package['version']} {build}".strip()
    return None


def _gpus(run: Run, results: Sequence[Result]) -> str:
    kinds = {result.gpus for result in results}
    if "real" in kinds:
        models = collections.Counter(gpu["name"] for gpu in run.facts["gpus"]["devices"])
        return ", ".join(f"{count} x {name}" for name, count in models.items())
    return "simulated GPUs" if "simulated" in kinds else "no GPUs"


def _runtimes(results: Sequence[Result]) -> list[str]:
    """Where torch was built for one CUDA and runs over another, say both."""
    lines: dict[str, None] = {}
    for result in results:
        probe = result.probe or {}
        built, loaded = (probe.get("torch") or {}).get("cuda"), probe.get("cuda")
        if built and loaded and not loaded.startswith(built):
            name = result.axes.get(values.CUDA, "this cell")
            lines[f"{name} loads CUDA {loaded} under a torch built for {built}."] = None
    return list(lines)


def _builds(results: Sequence[Result]) -> list[str]:
    """A source build has a CUDA of its own, which needn't be the cell's."""
    lines: dict[str, None] = {}
    for name, build in (each for result in results for each in ((result.probe or {}).get("builds") or {}).items()):
        if nvcc := build["compilers"].get("nvcc"):
            carries = f" and carries {', '.join(build['carries'])}" if build["carries"] else ""
            needs = f"On real GPUs it needs a driver for CUDA {nvcc.split('.')[0]}."
            lines[paragraph(f"{name} {build['version']} was compiled with nvcc {nvcc}{carries}. {needs}")] = None
    return list(lines)


def _notes(run: Run, results: Sequence[Result]) -> list[str]:
    simulated = any(result.gpus == "simulated" for result in results)
    failing = changes.failing_series(results)
    lines = [paragraph(_story(run, series), 2) for series in failing if series.axis]
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.reason or not result.expected:
            alike = masked(result.reason) if result.outcome == "fail" else result.reason
            groups.setdefault((word(result), alike), []).append(result)
    for (label, _), group in groups.items():
        first = group[0]
        reason = first.reason
        if first.outcome == "pass" and not first.expected:
            reason = "`known-bad` says that it fails here. If it is cured, narrow `known-bad`."
        elif first.outcome == "fail" and first.known_bad and not first.expected:
            label = "FAIL without the known symptom"
        lines.append(paragraph(f"{label} in {_where(group, len(results))}: {reason}", 2))
        if not first.expected and first.outcome != "skip":
            lines.append(f"    log: {nearby(run.folder / first.log)}")
    if again := next((r for r in results if not r.expected and r.outcome in ("pass", "fail", "flaky")), None):
        lines.append(f"  rerun: {_command(run, again, ['run', '-k', again.scenario])}")
    lines += _narrowing(run, failing)
    return [results[0].scenario + (" (simulated GPUs)" if simulated else ""), *lines] if lines else []


def _where(group: Sequence[Result], total: int) -> str:
    if len(group) == total:
        return "every cell" if total > 1 else describe(group[0].axes) or "the one cell"
    return describe(group[0].axes) if len(group) == 1 else counted(len(group), "cell")


def _story(run: Run, series: changes.Series) -> str:
    axis, stretches = series.axis or "", series.stretches()
    events = []
    if stretches[0][0].outcome == "fail":
        events.append("fails on " + ", ".join(result.axes[axis] for result in stretches[0]))
    for before, after in ((old[-1], new[0]) for old, new in itertools.pairwise(stretches)):
        old, new = before.axes[axis], after.axes[axis]
        if values.version(old) and values.version(new):
            event = f"broke between {old} and {new}" if after.outcome == "fail" else f"fixed by {new}"
        else:
            event = f"{'fails on' if after.outcome == 'fail' else 'passes on'} {new}"
        differing = changes.differences(run.packages(before), run.packages(after))
        moved = {change.package.removeprefix(values.CONDA) for change in differing if change.old and change.new}
        others = sorted(moved - {axis.removeprefix(values.CONDA)}, key=lambda name: (name != "torch", name))
        if others:
            more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
            event += f" ({', '.join(others[:_MOST_NAMED])}{more} changed with it)"
        events.append(event)
    held = f"{describe(series.held)}: " if series.held else ""
    return f"{held}{axis} {', '.join(events)}"


def _narrowing(run: Run, series: Sequence[changes.Series]) -> list[str]:
    """The search for the first change that nobody expected, or else for the first of all."""
    pairs = [
        (each.axis, old[-1], new[0]) if old[-1].outcome == "pass" else (each.axis, new[0], old[-1])
        for each in series
        for old, new in itertools.pairwise(each.stretches())
        if each.axis and all(values.version(result.axes[each.axis]) for result in (old[-1], new[0]))
    ]
    if not pairs:
        return []
    axis, good, bad = min(pairs, key=lambda pair: pair[1].expected and pair[2].expected)
    ends = ["--package", axis, "--good", good.axes[axis], "--bad", bad.axes[axis]]
    return [f"  narrow it: {_command(run, bad, ['bisect', bad.scenario, *ends], free=axis)}"]


def _command(run: Run, result: Result, start: Sequence[str], free: str | None = None) -> str:
    words = ["cumatrix", start[0]]
    if (file := nearby(run.facts["file"])) != "matrix.yaml":
        words += ["-f", file]
    if run.facts["several_suites"]:
        words += ["--suite", result.suite]
    words += start[1:]
    for axis, value in result.axes.items():
        words += ["--where", f"{axis}={value}"] if axis != free else []
    return shlex.join([*words, *machine_options(result.runtime, result.gpus, run.facts["runtime"].get("base_image"))])
