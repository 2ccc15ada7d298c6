"""Leaving a run in the queue, and coming back to it."""

import shutil
import signal

import pytest

from tests.world.project import eventually, finish


@pytest.fixture
def halfway(on_slurm, gates):
    """A matrix whose first result comes at once, and whose second waits."""
    on_slurm.matrix(f"scenarios:\n  quick: {{command: [sh, -c, 'exit 0']}}\n  {gates.scenario('slow')}")
    return on_slurm


def someone_elses(cluster):
    return cluster.ask("sbatch", "--parsable", "--output=/dev/null", "--job-name=cumatrix", "--wrap=sleep 600")


def test_the_runs_folder_alone_is_enough_to_see_progress_and_collect(halfway, gates, tmp_path):
    folder = halfway.cumatrix("run", *halfway.runtime, "--detach", "--out", tmp_path / "a 100%j run").out.strip()
    for name in ("matrix.yaml", "matrix.lock"):
        (halfway.folder / name).unlink()
    halfway.folder = tmp_path
    halfway.env = {name: halfway.env[name] for name in ("PATH", "HOME", "PYTHONPATH", "SLURM_CONF")}
    halfway.env["SQUEUE_STATES"] = halfway.env["SQUEUE_PARTITION"] = "none"

    def status():
        return halfway.cumatrix("status", folder, "--format=json").json

    gates.wait("slow")
    seen = eventually(lambda: (found := status())["ended"] and found)
    assert (seen["state"], seen["ended"], seen["planned"], seen["queue"][0]["state"]) == ("queued", 1, 2, "RUNNING")
    assert "1 of 2 results have ended" in halfway.cumatrix("status", folder).out
    assert "hasn't been collected" in halfway.cumatrix("report", folder).err
    gates.open(status=0)
    eventually(lambda: status()["state"] == "to collect")

    first, again = halfway.cumatrix("collect", folder), halfway.cumatrix("collect", folder)

    assert (first.status, first.out) == (again.status, again.out)
    assert first.status == 0 and first.out.splitlines()[-1].startswith("2 pass, 0 fail")
    assert (status()["state"], gates.starts("slow")) == ("finished", 1)
    assert sorted(path.name for path in (tmp_path / "a 100%j run/.slurm").iterdir()) == ["closed", "follower", "logs"]


@pytest.mark.parametrize("how", ["ctrl-c", "cancel", "cancel while followed"])
def test_cancelling_ends_our_jobs_and_no_others_and_keeps_what_had_ended(halfway, gates, cluster, how):
    theirs = someone_elses(cluster)
    process = halfway.start_run(*["--detach"] * (how == "cancel"))
    gates.wait("slow")
    eventually(lambda: list(halfway.last_run.glob(".slurm/*/done/*")))

    if how == "ctrl-c":
        process.send_signal(signal.SIGINT)
    else:
        assert halfway.cumatrix("cancel", halfway.last_run).status == 0

    assert finish(process).status == (0 if how == "cancel" else 130)
    eventually(lambda: list(cluster.queue()) == [theirs])
    done = halfway.cumatrix("collect", "--format=json")
    assert (done.status, done.by("scenario"), cluster.queue()) == (130, {"quick": "pass"}, {theirs: "RUNNING"})


def test_a_logout_or_a_kill_leaves_the_jobs_and_so_does_ctrl_c_in_collect(halfway, gates, cluster):
    process = halfway.start_run()
    gates.wait("slow")
    assert "Another cumatrix follows" in halfway.cumatrix("collect").err
    process.send_signal(signal.SIGHUP)
    assert "cumatrix collect reports/runs/" in finish(process).err
    for stop in (signal.SIGINT, signal.SIGKILL):
        process = halfway.start("collect")
        assert any("Slurm: 1 running" in line for line in process.stderr)
        process.send_signal(stop)
        finish(process)
    assert list(cluster.queue().values()) == ["RUNNING"]
    gates.open()
    done = halfway.cumatrix("collect", "--format=json")
    assert (done.status, len(done.results), gates.starts("slow")) == (0, 2, 1)


def test_a_script_that_changes_in_the_queue_gives_no_verdict_and_a_module_gives_a_warning(on_slurm, cluster):
    on_slurm.write("bare", "")
    on_slurm.matrix(
        """
        slurm: {file-delay: 1}
        scenarios:
          edited: {script: bare}
          renamed: {command: [python, gone.py]}
          importing: {script: s.py}
        """,
        s="import beside",
        gone="",
        beside="",
    )
    on_slurm.run("--detach", "--sbatch=--hold")
    on_slurm.write("bare", "raise SystemExit(1)")
    on_slurm.write("beside.py", "EDITED = True")
    (on_slurm.folder / "gone.py").unlink()
    cluster.ask("scontrol", "release", *cluster.queue())
    done = on_slurm.cumatrix("collect", "--format=json")
    assert done.by("scenario") == {"edited": "error", "renamed": "error", "importing": "pass"}
    assert "bare was edited after" in done.results[0]["reason"] and "gone.py isn't on n" in done.results[1]["reason"]
    assert "default/importing" in done.err.partition("may read have changed")[0].rpartition("Files that")[2]
    assert "may read have changed" in on_slurm.cumatrix("collect").err
    on_slurm.cumatrix("report", "--format=json", "--out=report.json")
    assert "may read have changed" in on_slurm.cumatrix("report", "report.json", "--format=markdown").out
    assert "may read have changed" in " ".join(on_slurm.cumatrix("report", "--format=html").err.split())
    assert "may read have changed" in (on_slurm.folder / "reports/site/index.html").read_text()


@pytest.mark.parametrize("edited", [False, True])
def test_a_cancelled_run_keeps_a_warning_only_if_a_module_changed(on_slurm, edited):
    on_slurm.matrix("scenarios: {s: {script: s.py}}", s="import beside", beside="")
    on_slurm.run("--detach", "--sbatch=--hold", "--out=held")
    on_slurm.write("beside.py", "EDITED = True" * edited)
    cancelled, report = on_slurm.cumatrix("cancel", "held"), on_slurm.cumatrix("report", "held", "--format=markdown")
    assert (cancelled.status, "may read have changed" in cancelled.err) == (0, edited)
    assert report.out.startswith("# Compatibility report") and ("## Warnings" in report.out) == edited


def test_a_job_of_an_earlier_run_at_the_same_path_cant_give_this_ones_result(on_slurm, gates, cluster):
    on_slurm.matrix(f"scenarios:\n  {gates.scenario('s', 'known-bad: [{}]')}")
    for start in (1, 2):
        shutil.rmtree(on_slurm.folder / "nightly", ignore_errors=True)
        on_slurm.run("--detach", "--out=nightly")
        gates.wait("s", start)
    gates.open("s-1", status=1)
    eventually(lambda: len(cluster.queue()) == 1)
    gates.open("s-2", status=0)
    assert on_slurm.cumatrix("collect", "nightly", "--format=json").by("scenario") == {"s": "pass"}


def test_collect_sends_with_the_first_shells_modules_and_asks_for_a_secret_that_it_lacks(
    in_apptainer, on_slurm, cluster
):
    on_slurm.matrix(
        "slurm: {file-delay: 0}\nscenarios: {s: {script: s.py, pass-env: A_TOKEN}}",
        s="import os; os.environ['A_TOKEN']",
    )
    on_slurm.env["A_TOKEN"] = "not-to-be-stored"
    on_slurm.run("--detach")
    eventually(lambda: not cluster.queue())
    shutil.rmtree(next(on_slurm.last_run.glob(".slurm/*/done/0")))
    on_slurm.env["PATH"] = on_slurm.env["PATH"].rpartition(":")[0]
    token = on_slurm.env.pop("A_TOKEN")
    done = on_slurm.cumatrix("collect")
    assert done.status == 2 and "passes on A_TOKEN, which isn't stored" in done.err
    on_slurm.env["A_TOKEN"] = token
    assert on_slurm.cumatrix("collect", "--format=json").by("scenario") == {"s": "pass"}


def test_a_damaged_spool_is_named_and_can_still_be_cancelled(halfway, gates, cluster):
    halfway.run("--detach", "--sbatch=--hold")
    shutil.rmtree(halfway.last_run / ".slurm/layers")
    done = halfway.cumatrix("collect")
    assert done.status == 2 and ".slurm/layers/" in done.err
    halfway.cumatrix("cancel", halfway.last_run)
    assert cluster.queue() == {}
