"""Measure `report` on 10,000 results and on ten times as many, and how soon the site's page is usable."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

from bench.measuring import CUMATRIX, ENV, Measurement, median_seconds, peak_memory, spread
from harness.system import disk

ROUNDS = 3
FORMATS = ("html", "json", "markdown", "junit", "table")
SMALL_RUN = 10_000
LARGE_RUN = 100_000
SCRIPTS_PER_CELL = 10
TESTS_PER_CELL = 1000

# The targets for the small run, and for how many times more the large one may cost.
TARGET_SECONDS = 5
TARGET_MEGABYTES = 500
TARGET_PAGE_SECONDS = 1
TARGET_GROWTH = 11


def make_run(folder: Path, count: int, of_tests: bool) -> None:
    """Make up a run from the packages and the log of a real failure in our own report. A seventh of its results fail.

    Each script has a log of its own, and a cell's tests share one.
    """
    report = json.loads((disk.PACKAGE.parent / "reports/report.json").read_bytes())
    failure = next(result for result in report["results"] if result["outcome"] == "fail")
    excerpt = report["excerpts"][failure["excerpt"]]
    packages = report["environments"][failure["environment"]]["packages"]
    if of_tests:
        scenarios = ["tests"]
        per_cell = TESTS_PER_CELL
    else:
        scenarios = [f"s{number}" for number in range(SCRIPTS_PER_CELL)]
        per_cell = SCRIPTS_PER_CELL

    plan = []
    environments = {}
    results: list[dict[str, Any]] = []
    for cell in range(count // per_cell):
        axes = {"cuda": f"cu11{cell % 5}", "torch": f"1.{cell // 5 % 10}.0", "lib": f"2.{cell // 50}.0"}
        plan.append({"suite": "lightning", "axes": axes, "scenarios": scenarios, "shard": 1})
        lib = packages[-1] | {"name": "lib", "distribution": "lib", "version": axes["lib"]}
        environments[f"e{cell}"] = {"packages": [*packages, lib]}

        for number in range(per_cell):
            scenario = scenarios[number % len(scenarios)]
            fails = cell % 7 < 2 and number % 2 == 1
            result = failure | {
                "axes": axes,
                "scenario": scenario,
                "test": f"test_it.py::test_n[{number}]" if of_tests else None,
                "environment": f"e{cell}",
                "order": len(results),
                "expected": not fails,
                "log": f"lightning/{cell}/{scenario}/attempt-1.log",
            }
            if not fails:
                result |= {"outcome": "pass", "reason": ""}
            results.append(result)
            log = folder / result["log"]
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_text(f"result {len(results)}\n{excerpt}")

    facts = report["runs"][0] | {"suites": {"lightning": scenarios}, "plan": plan, "environments": environments}
    facts["shard"] = None  # Our report comes in shards, and this run is whole.
    (folder / "run.json").write_text(json.dumps({"format": 1, **facts, "file": "/a/b/matrix.yaml", "results": results}))


def make_run_in_a_child(folder: Path, count: int, of_tests: bool) -> None:
    """Call `make_run` in another process. A child's peak memory starts from its parent's, so ours must stay small."""
    code = f"from bench.reports import *; make_run(Path({str(folder)!r}), {count}, {of_tests})"
    subprocess.run([sys.executable, "-c", code], check=True)


def measure_report(run: Path, format_name: str) -> Measurement:
    """Write a report beside the run, under the name of its format."""
    command: list[str | Path] = [CUMATRIX, "report", run, "--format", format_name, "--out", run.parent / format_name]
    start = time.perf_counter()
    process = subprocess.Popen(command, env=ENV, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"report --format {format_name} failed")
    return Measurement(time.perf_counter() - start, memory=usage.ru_maxrss / 1000)


def seconds_until_usable(browser: Browser, site: Path) -> float:
    """Time a page from the start of navigation until its script has drawn it and the browser has painted that."""
    page = browser.new_page()
    page.goto((site / "index.html").as_uri())
    page.wait_for_function("() => document.body.ariaBusy === 'false'")
    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    seconds = float(page.evaluate(painted)) / 1000
    page.context.close()
    return seconds


def measure_page(site: Path) -> float:
    """Open a site after one round to warm up, print the figures, and return the median seconds."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        seconds_until_usable(browser, site)
        times = [seconds_until_usable(browser, site) for _ in range(ROUNDS)]
    print(f"  the page {statistics.median(times):5.2f} s {spread(times)}", flush=True)
    return statistics.median(times)


def format_meets_targets(format_name: str, rounds: list[Measurement], small_rounds: list[Measurement]) -> bool:
    """Print one format's figures, and how many times those of the small run they are."""
    seconds = median_seconds(rounds)
    memory = peak_memory(rounds)
    time_growth = seconds / median_seconds(small_rounds)
    memory_growth = memory / peak_memory(small_rounds)

    times = spread([measurement.seconds for measurement in rounds], digits=1)
    growth = f"x{time_growth:.1f}, x{memory_growth:.1f}"
    print(f"  {format_name:9}{seconds:5.1f} s {times:15}{memory:5.0f} MB  {growth}", flush=True)
    return (
        median_seconds(small_rounds) < TARGET_SECONDS
        and peak_memory(small_rounds) < TARGET_MEGABYTES
        and max(time_growth, memory_growth) <= TARGET_GROWTH
    )


def meets_targets(of_tests: bool) -> bool:
    """Measure the small and the large run of one kind of result."""
    met = []
    small_rounds = {}
    for count in (SMALL_RUN, LARGE_RUN):
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch, "run")
            make_run_in_a_child(run, count, of_tests)
            print(f"{count:,} results of {'tests' if of_tests else 'scripts'}")
            for format_name in FORMATS:
                rounds = [measure_report(run, format_name) for _ in range(ROUNDS)]
                if count == SMALL_RUN:
                    small_rounds[format_name] = rounds
                met.append(format_meets_targets(format_name, rounds, small_rounds[format_name]))

            page_seconds = measure_page(Path(scratch, "html"))
            if count == SMALL_RUN:
                met.append(page_seconds < TARGET_PAGE_SECONDS)
    return all(met)


def main() -> int:
    """Run the benchmark, and return 1 if it misses a target."""
    met = [meets_targets(of_tests=False), meets_targets(of_tests=True)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
