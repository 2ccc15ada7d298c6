"""Skips give their reasons, and progress counts what it shows."""

import re

import pytest

from harness.cli import output
from harness.cli.options import RunFormat
from harness.jobs.job import Refusal
from harness.progress import Progress
from harness.reporting import table, terminal
from harness.reporting.progress_lines import ProgressLines
from harness.results.merge import merge
from tests.reporting.made_up import result, run_of
from tests.scheduling.slurm.fakes import make_job


def skipped(reason, count, **fields):
    return [result("skip", test=f"t.py::{reason}_{number}", reason=reason, **fields) for number in range(count)]


def counts_of(reason, text):
    return list(map(int, re.findall(rf"^ *(\d+) skip[^:\n]*: {reason}$", text, re.MULTILINE)))


def test_each_reason_is_given_once_with_its_count():
    results = [result("pass", test="t.py::runs"), *skipped("slow", 2), *skipped("cuda", 3)]
    text = terminal.render(merge([run_of(results + skipped("cuda", 4, scenario="other"))]))
    assert (counts_of("cuda", text), counts_of("slow", text)) == ([7], [2])


def test_the_last_lines_add_up_the_reasons_of_several_tables():
    text = terminal.render(merge([run_of(skipped("cuda", 3) + skipped("cuda", 4, suite="b"))]))
    assert counts_of("cuda", text) == [3, 4, 7]


def test_many_long_reasons_take_little_room_and_none_goes_uncounted():
    results = [result("skip", test=f"t.py::{number}", reason=f"{number} {'word ' * 200}") for number in range(100)]
    run = run_of(results)
    text = table.suite(run, "a")
    assert len(text.splitlines()) < 35
    assert sum(map(int, re.findall(r"^(\d+) (?:skip in|more skipped)", text, re.MULTILINE))) == 100
    assert table.suite(run, "a", verbose=True).count("word") == 100 * 200


@pytest.mark.parametrize("form", [RunFormat.json, RunFormat.junit])
def test_a_quiet_run_with_no_table_still_says_why(form, capsys):
    output.show_run(run_of([result("pass", test="t.py::runs"), *skipped("cuda", 3)]), form, Progress(quiet=True))
    assert counts_of("cuda", capsys.readouterr().err) == [3]


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_counts_from_one_and_accounts_for_the_rest(verbose):
    refusals = [Refusal("skip", "no GPU"), Refusal("skip", "no GPU"), Refusal("unsupported", "no wheel")]
    jobs = [make_job(order, refusal=refusal) for order, refusal in enumerate([*refusals, None, None, None])]
    results = [[result(refusal.ended)] for refusal in refusals]
    results += [[result(cached=True)], skipped("slow", 2), skipped("slow", 2)]
    progress = ProgressLines(jobs, verbose)

    lines = progress.at_the_start()
    for job, job_results in zip(jobs, results, strict=True):
        lines += progress.for_job(job, job_results)

    text = "\n".join(lines)
    assert re.findall(r"\[(\d+/\d+)\]", text) == ["1/2", "2/2"]
    assert re.findall(r"\d+ \w+", lines[0]) == ["3 of", "2 skip", "1 unsupported"]
    assert (counts_of("no GPU", text), counts_of("slow", text)) == ([2], [2])
