"""A fault of the cluster is an error that is retried, and never a verdict."""

import json
import os
import re

import pytest

from tests.world.parts import program
from tests.world.project import eventually, finish
from tests.world.sources import BUILD, publish_ext, publish_torch


def attempts(project, result):
    return [json.loads((project.last_run / log).with_suffix(".json").read_text()) for log in result["logs"]]


def running(cluster):
    """The id and the node of each running job."""
    listed = cluster.ask("squeue", "--noheader", "--array", "--states=running", "--format=%i %N")
    return [line.split() for line in listed.splitlines()]


def test_a_node_is_killed_in_mid_run_and_every_result_arrives_exactly_once(on_slurm, gates, index, cluster):
    for number in range(1, 7):
        index.publish("lib", f"{number}.0.0")
    on_slurm.matrix(
        f"matrix: {{lib: '>=1'}}\nscenarios:\n  quick: {{command: [sh, -c, 'exit 0']}}\n  {gates.scenario('slow')}"
    )
    process = on_slurm.start_run()
    gates.wait("slow", 4)  # Both nodes are full.

    cluster.kill("n2")
    gates.open()
    done = finish(process)

    assert done.status == 0
    cells = [(each["axes"]["lib"], each["scenario"]) for each in done.results]
    assert cells == [(f"{number}.0.0", name) for number in range(1, 7) for name in ("quick", "slow")]
    assert sorted(map(int, re.findall(r"^\[(\d+)/12\]", done.err, re.MULTILINE))) == list(range(1, 13))
    assert len(list(on_slurm.last_run.rglob("result.json"))) == 12
    again = [attempts(on_slurm, each) for each in done.results if len(each["logs"]) > 1]
    assert [[(each["ended"], each["node"]) for each in own] for own in again] == [[("error", "n2"), ("exit", "n1")]] * 2
    assert "was requeued on n2" in again[0][0]["reason"] and gates.starts("slow") == 8


def test_a_first_try_that_still_runs_cant_overwrite_its_successor(on_slurm, gates, cluster):
    on_slurm.matrix(f"scenarios:\n  {gates.scenario('s', 'known-bad: [{}]')}")
    process = on_slurm.start_run()
    gates.wait("s")
    ((_, node),) = running(cluster)
    cluster.stop(node)  # Slurm loses touch with it, and its job goes on.
    cluster.ask("scontrol", "update", f"nodename={node}", "state=down", "reason=test")
    gates.wait("s", 2)

    gates.open("s-1", status=0)
    (first,) = on_slurm.last_run.glob(".slurm/*/tasks/0/try-1/try.json")
    eventually(lambda: json.loads(first.read_text())["published"] is not None)
    gates.open("s-2", status=1)

    (result,) = finish(process).results
    assert (result["outcome"], result["node"] != node, on_slurm.log(result)) == ("fail", True, "start 2\n")


def test_a_pre_empted_scenario_that_exits_on_the_signal_is_sent_again(on_slurm, gates, cluster):
    dying = (
        "import signal, sys; signal.signal(15, lambda *_: sys.exit(1))\n" + (on_slurm.folder / "waits.py").read_text()
    )
    on_slurm.write("waits.py", dying)
    on_slurm.matrix(f"scenarios:\n  {gates.scenario('s', 'known-bad: [{}]')}")
    process = on_slurm.start_run()
    gates.wait("s")
    cluster.ask("sbatch", "--partition=urgent", "--nodes=2", "--ntasks=4", "--output=/dev/null", "--wrap=true")
    gates.wait("s", 2)
    gates.open()
    (result,) = finish(process).results
    assert result["outcome"] == "pass" and re.match(
        r"Passed when sent again.* pre-empted on n. \(PREEMPTED\)", result["reason"]
    )


def test_a_scenario_that_always_meets_the_time_limit_is_an_error_and_the_next_still_runs(on_slurm, gates, cluster):
    on_slurm.matrix(
        f"slurm: {{retries: 0}}\nscenarios:\n  {gates.scenario('s')}\n  next: {{command: [sh, -c, 'exit 0']}}"
    )
    process = on_slurm.start_run()
    gates.wait("s")
    ((job, _),) = running(cluster)
    cluster.ask("scontrol", "update", f"jobid={job}", "endtime=now+1")  # Slurm looks at limits twice a minute.
    done = finish(process)
    assert (done.status, done.by("scenario")) == (3, {"s": "error", "next": "pass"})
    assert re.search(r"reached its time limit on n. \(TIMEOUT\).*raise --time", done.results[0]["reason"])


def test_a_source_builds_check_that_is_always_lost_ends_its_cell_and_a_sound_one_serves_it(
    on_slurm, gates, index, cluster
):
    program("gcc", "gcc")
    publish_torch(index, "1.13.1")
    publish_ext(index, "1.0.0")
    on_a_node = f"import os, time\nif 'MASTER_PORT' in os.environ: os.mkdir('{gates.folder}/check-1'), time.sleep(600)"
    publish_ext(index, "2.0.0", init=on_a_node)
    on_slurm.matrix("slurm: {retries: 0}\nmatrix: {torch: 1.13.1, ext: [1.0.0, 2.0.0]}\n" + BUILD, s="import ext")
    process = on_slurm.start_run()
    gates.wait("check")
    cluster.ask(
        "scancel", "--full", "--signal=TERM", eventually(lambda: [id for id, _ in running(cluster) if id[-1] == "1"])[0]
    )
    done = finish(process)
    assert ([each["outcome"] for each in done.results], done.err.count("Sent ")) == (
        ["pass", "pass", "error", "error"],
        1,
    )


@pytest.mark.parametrize("allocated", [False, True])
def test_work_that_a_broken_node_fails_at_once_goes_to_another(on_slurm, allocated):
    broken = (
        "import os\nif os.environ.get('SLURMD_NODENAME') == 'n1': print('No such module.', flush=True), os._exit(1)"
    )
    on_slurm.env["PYTHONPATH"] += f":{on_slurm.write('site/sitecustomize.py', broken).parent}"
    on_slurm.matrix("slurm: {retries: 1, file-delay: 1}", s="")
    on_slurm.command = [*["salloc", "--quiet", "--nodes=2"] * allocated, *on_slurm.command]
    done = on_slurm.run()
    assert (done.status, done.results[0]["node"]) == (0, "n2")
    assert "(FAILED): No such module. Its work is sent again." in done.err


def test_a_job_that_someone_cancels_is_an_error_and_isnt_sent_again(on_slurm, gates, index, cluster):
    for version in ("1.0.0", "2.0.0"):
        index.publish("lib", version)
    on_slurm.matrix(f"matrix: {{lib: '>=1'}}\nscenarios:\n  {gates.scenario('s')}")
    process = on_slurm.start_run("-j1")
    gates.wait("s")
    cluster.ask("scancel", "--user=root")
    done = finish(process)
    assert (done.status, gates.starts("s"), done.err.count("Sent ")) == (3, 1, 1)
    assert ["was cancelled" in each["reason"] for each in done.results] == [True, True]


def test_a_suspended_scenario_doesnt_time_out(on_slurm, gates, cluster):
    on_slurm.matrix(f"scenarios:\n  {gates.scenario('s', 'timeout: 5')}")
    process = on_slurm.start_run()
    gates.wait("s")
    ((job, _),) = running(cluster)
    cluster.ask("sh", "-c", f"scontrol suspend {job}; sleep 8; scontrol resume {job}; sleep 1")
    gates.open()
    (result,) = finish(process).results
    assert (result["outcome"], len(result["logs"])) == ("pass", 1)


@pytest.mark.parametrize("late", ["done/0", "done/0/attempt-1.log"])
def test_a_result_that_is_seen_late_isnt_taken_for_lost(on_slurm, gates, cluster, tmp_path, late):
    gates.open()
    on_slurm.matrix(f"slurm: {{retries: 0}}\nscenarios:\n  {gates.scenario('s')}")
    on_slurm.run("--detach")
    eventually(lambda: not cluster.queue())
    (path,) = on_slurm.last_run.glob(f".slurm/*/{late}")
    path.rename(tmp_path / "unseen")  # As a client's cache of a folder does.
    process = on_slurm.start("collect", "--format=json")
    assert "waiting for its files" in process.stderr.readline()
    os.rename(tmp_path / "unseen", path)
    done = finish(process)
    assert (done.status, len(done.results[0]["logs"]), gates.starts("s")) == (0, 1, 1)


def test_a_result_that_never_comes_is_got_again_after_the_file_delay(on_slurm, gates, cluster, tmp_path):
    gates.open()
    on_slurm.matrix(f"slurm: {{file-delay: 1}}\nscenarios:\n  {gates.scenario('s')}")
    on_slurm.run("--detach")
    eventually(lambda: not cluster.queue())
    next(on_slurm.last_run.glob(".slurm/*/done/0")).rename(tmp_path / "lost")
    assert (on_slurm.cumatrix("collect").status, gates.starts("s")) == (0, 2)


def test_a_controller_that_is_down_loses_nothing(on_slurm, gates, cluster):
    on_slurm.matrix(f"scenarios:\n  {gates.scenario('s')}")
    process = on_slurm.start_run()
    gates.wait("s")
    cluster.stop("controller")
    assert any("The queue can't be listed" in line for line in process.stderr)
    gates.open()
    assert finish(process).by("scenario") == {"s": "pass"}
