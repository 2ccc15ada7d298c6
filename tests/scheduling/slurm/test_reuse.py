"""Cached results on a real Slurm. test_conditions.py has the rules for the cluster's part of the key."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.world.project import eventually

SHELL_SCENARIOS = "scenarios:\n  a: {command: [sh, -c, 'exit 0']}\n  b: {command: [sh, -c, 'exit 0']}"
EDIT_BEFORE_BUILDING = """
import pathlib
from harness.cli.main import main
from harness.scheduling.slurm.scheduler import SlurmScheduler
build = SlurmScheduler._build
def edit_and_build(*arguments):
    {}
    return build(*arguments)
SlurmScheduler._build = edit_and_build
main()
"""


def slurm_jobs(cluster):
    """The ids of all the jobs that Slurm remembers."""
    return set(cluster.run("squeue", "--noheader", "--states=all", "--format=%A").split())


def cached(done):
    assert done.status == 0
    return [result["cached"] for result in done.results]


def test_an_unchanged_run_submits_nothing_and_no_result_crosses_to_or_from_this_machine(on_slurm, cluster):
    on_slurm.matrix("", s="print('from the node')")
    locally = ["run", "--runtime=local", "--format=json"]
    first = on_slurm.run()
    before = slurm_jobs(cluster)

    second = on_slurm.run()

    assert (cached(first), cached(second)) == ([False], [True])
    assert slurm_jobs(cluster) <= before
    assert "from the node" in on_slurm.log(second.results[0])
    assert second.json["slurm"]["nodes"] == first.json["slurm"]["nodes"] != {}
    assert cached(on_slurm.cumatrix(*locally)) == [False]
    assert cached(on_slurm.run("--partition=cpu")) == [False]
    assert cached(on_slurm.run("--fresh")) == [False]


def test_a_detached_run_keeps_its_cached_results_through_status_cancel_and_collect(on_slurm, cluster):
    on_slurm.matrix(f"slurm: {{partition: short}}\n{SHELL_SCENARIOS}")
    on_slurm.run("--detach", "-k", "a")
    eventually(lambda: not cluster.queue())  # It is never collected.

    cluster.run("scontrol", "update", "partitionname=short", "state=down")
    try:
        folder = on_slurm.cumatrix("run", *on_slurm.runtime, "--detach").out.strip()
        status = on_slurm.cumatrix("status", folder, "--format=json").json
        on_slurm.cumatrix("cancel", folder)
    finally:
        cluster.run("scontrol", "update", "partitionname=short", "state=up")
    assert (status["state"], status["ended"], status["planned"]) == ("queued", 1, 2)
    cancelled = on_slurm.cumatrix("collect", folder, "--format=json")
    assert (cancelled.status, cancelled.by("scenario", "cached")) == (130, {"a": True})

    folder = on_slurm.run("--detach").json["run"]
    assert cached(on_slurm.cumatrix("collect", folder, "--format=json")) == [True, False]

    folder = on_slurm.cumatrix("run", *on_slurm.runtime, "--detach").out.strip()
    collected = on_slurm.cumatrix("collect", folder)
    assert collected.status == 0 and "2 pass" in collected.out and "2 cached" in collected.out


@pytest.mark.slow
def test_a_result_is_stored_for_the_files_that_it_ran_on_and_not_those_that_it_was_sent_with(on_slurm, cluster):
    on_slurm.matrix("", s="import helper")
    on_slurm.write("helper.py", "raise SystemExit(1)")
    cluster.run("scontrol", "update", "partitionname=main", "state=down")
    try:
        folder = on_slurm.run("--detach").json["run"]
        on_slurm.write("helper.py", "")
    finally:
        cluster.run("scontrol", "update", "partitionname=main", "state=up")
    eventually(lambda: not cluster.queue())
    on_slurm.write("helper.py", "raise SystemExit(1)")
    assert on_slurm.cumatrix("collect", folder).status == 0

    again = on_slurm.run()

    assert (again.results[0]["outcome"], again.results[0]["cached"]) == ("fail", False)


def test_a_result_on_real_gpus_is_reused_only_while_a_node_shows_the_same_driver(on_slurm, hardware):
    hardware()
    on_slurm.matrix("scenarios: {s: {script: s.py, gpus: 1}}", s="")
    first = on_slurm.run()
    second = on_slurm.run()
    shutil.rmtree(on_slurm.env["LD_LIBRARY_PATH"])
    hardware('-DDRIVER="550.1"')

    upgraded = on_slurm.run()

    assert (cached(first), cached(second), cached(upgraded)) == ([False], [True], [False])
    assert second.json["gpus"] == first.json["gpus"] != upgraded.json["gpus"]


@pytest.mark.slow
def test_what_was_read_from_a_nodes_own_disk_is_checked_on_a_node(on_slurm, cluster, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as own_disk:
        data = Path(own_disk, "data.py")
        data.write_text("old = 1")
        srun = tmp_path / "srun"  # It is found only once it is executable.
        srun.write_text("#!/bin/sh\necho 'srun: error: Not from here' >&2; exit 1")
        on_slurm.env["PATH"] = f"{tmp_path}:{on_slurm.env['PATH']}"
        on_slurm.matrix("", s=f"import sys; sys.path.append({own_disk!r}); import data")
        assert cached(on_slurm.run()) == [False]
        before = slurm_jobs(cluster)

        assert cached(on_slurm.run()) == [True]
        assert len(slurm_jobs(cluster) - before) == 1

        data.write_text("new = 1")
        assert cached(on_slurm.run()) == [False]

        srun.chmod(0o755)
        unchecked = on_slurm.run()
        assert cached(unchecked) == [False] and "Not from here" in unchecked.err


@pytest.mark.slow
def test_a_project_on_a_file_system_of_its_own_is_reused_too(on_slurm):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as project:
        Path(project, "matrix.yaml").write_text(f"version: 1\npython: '3.7'\n{SHELL_SCENARIOS}")
        file = f"--file={project}/matrix.yaml"
        assert cached(on_slurm.run(file, "--out=first")) == [False, False]
        assert cached(on_slurm.run(file, "--out=second")) == [True, True]


@pytest.mark.slow
def test_an_edit_after_cached_results_were_chosen_is_warned_of(on_slurm, index):
    on_slurm.matrix("matrix: {lib: [1.0.0, 2.0.0]}", s="")
    index.publish("lib", "1.0.0")
    index.publish("lib", "2.0.0")
    on_slurm.run("--where=lib=1.0.0")
    # It stands for someone who edits the script while the other cell is being built.
    edit = f"pathlib.Path({str(on_slurm.folder / 's.py')!r}).write_text('raise SystemExit(1)')"
    on_slurm.command = [sys.executable, "-P", "-c", EDIT_BEFORE_BUILDING.format(edit)]

    done = on_slurm.run()

    assert [(result["outcome"], result["cached"]) for result in done.results] == [("pass", True), ("fail", False)]
    (warning,) = done.json["slurm"]["warnings"]
    assert "default/s" in warning


@pytest.mark.slow
def test_shards_reuse_a_whole_runs_results_until_their_node_restarts(on_slurm, cluster):
    on_slurm.matrix("slurm: {partition: cpu}\nmatrix: {'env:N': [1, 2]}", s="")
    assert cached(on_slurm.run()) == [False, False]
    assert cached(on_slurm.run("--shard=2/2")) == [True]

    cluster.stop("n2")
    was = cluster.run("scontrol", "show", "node", "n2").partition("SlurmdStartTime=")[2].split()[0]
    cluster.mend()
    eventually(lambda: f"SlurmdStartTime={was}" not in cluster.run("scontrol", "show", "node", "n2"))

    assert cached(on_slurm.run("--shard=2/2")) == [False]
