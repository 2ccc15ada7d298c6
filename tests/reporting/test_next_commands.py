"""A suggested command gets the very result that it stands beside."""

import shlex

import pytest

from harness.matrix import matcher
from harness.matrix.selection import select_cells
from harness.reporting import next_commands
from harness.reporting.next_commands import Commands, Defaults
from harness.results.facts import SlurmFacts
from tests.reporting.made_up import real_gpus, result, run_of

ALL_DEFAULTS = Defaults(where=True, runtime=True, gpus=True)


def values_of(option, command):
    words = shlex.split(command)
    return [words[position + 1] for position, word in enumerate(words) if word == option]


def test_a_rerun_goes_the_way_that_its_run_went_and_a_shell_stays_here():
    known = result("fail", test="t.py::a", expected=True)
    run = run_of([known], arguments=["-x"], slurm=SlurmFacts(flags=["--slurm"], nodes={}))
    placement = "--runtime local --gpus none"
    assert next_commands.rerun(run, known) == f"cumatrix run -k s --test t.py::a {placement} --slurm --fresh -- -x"
    assert Commands(run).shell(known) == f"cumatrix shell -k s {placement}"


@pytest.mark.parametrize("defaults", [Defaults(), ALL_DEFAULTS])
@pytest.mark.parametrize("in_env", [None, "venv/bin/python"])
@pytest.mark.parametrize(
    ("outcome", "gpus", "option"),
    [("fail", "real", "all"), ("fail", "simulated", "simulated"), ("skip", "none", "all")],
)
def test_a_command_simulates_exactly_if_its_result_did(defaults, in_env, outcome, gpus, option):
    shown = result(outcome, gpus=gpus)
    commands = Commands(run_of([shown], in_env=in_env, gpus=real_gpus("H100")), defaults)
    assert values_of("--gpus", commands.rerun(shown)) == values_of("--gpus", commands.shell(shown)) == [option]


def test_only_the_run_that_chose_by_default_leaves_the_runtime_and_the_lack_of_gpus_unsaid():
    failure = result("fail", {"lib": "1.0.0"})
    run = run_of([failure])
    assert Commands(run, ALL_DEFAULTS).rerun(failure) == "cumatrix run -k s"
    assert Commands(run).rerun(failure) == "cumatrix run -k s --where lib=1.0.0 --runtime local --gpus none"


def test_the_fewest_axes_still_select_one_cell():
    builds = [("cu113", "1.11.0"), ("cu116", "1.11.0"), ("cu117", "1.13.1")]
    cells = []
    for cuda, torch in builds:
        cells += [{"python": "3.8", "cuda": cuda, "torch": torch, "lib": lib} for lib in ("1.0", "1.0.1")]
    run = run_of([result("fail", cell) for cell in cells])
    commands = Commands(run, ALL_DEFAULTS)

    for failure in run.results:
        rule = select_cells(values_of("--where", commands.rerun(failure)), failure.axes)
        selected = [cell for cell in cells if matcher.matches(rule, {axis: [value] for axis, value in cell.items()})]
        assert (list(rule), selected) == (["cuda", "lib"], [failure.axes])
    good, bad = run.results[:2]
    assert values_of("--where", commands.bisect("lib", good=good, bad=bad)) == ["cuda=cu113"]
