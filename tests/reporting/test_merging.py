import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.reporting.conftest import turning
from tests.world.index import torch_files


def report(project, *runs):
    return project.cumatrix("report", "--format", "json", *runs)


def test_three_shards_merged_give_the_results_of_one_run(project, index):
    for version in ("1.10.0", "1.11.0", "1.12.1"):
        index.publish("torch", version, files=torch_files(version, "10.2"))
    for version in ("1.0.0", "2.0.0"):
        index.publish("lib", version)
    matrix = "matrix: {lib: [1.0.0, 2.0.0], torch: [1.10.0, 1.11.0, 1.12.1, 9.9.9]}"
    project.matrix(matrix, s="import lib; assert lib.VERSION < '2'")
    jobs = project.cumatrix("plan", "--format", "github", "--shards", "3").json["include"]
    shards = [project.run(*shlex.split(job["arguments"]), "--out", f"shards/{job['index']}") for job in jobs]
    torches = [{each["axes"]["torch"] for each in shard.results} - {"9.9.9"} for shard in shards]
    assert torches == [{"1.10.0"}, {"1.11.0"}, {"1.12.1"}]

    def comparable(done):
        return [
            {k: v for k, v in each.items() if k not in ("seconds", "run", "on", "excerpt")} for each in done.results
        ]

    whole, merged = project.run("--fresh"), report(project, "shards", "--check")
    assert (merged.status, comparable(merged), merged.json["missing"]) == (whole.status, comparable(whole), [])
    assert (whole.status, len(whole.results)) == (1, 8)

    shutil.rmtree(project.folder / "shards/2")
    lacking = report(project, "shards")
    assert lacking.status == 3 and "Shard 2/3 is missing" in lacking.err
    (gap,) = lacking.json["missing"]
    assert [cell["axes"] for cell in gap["cells"]] == [each["axes"] for each in shards[1].results]
    for form in ("markdown", "junit"):
        assert "Shard 2/3 is missing" in project.cumatrix("report", "shards", "--format", form).out


def test_yesterdays_shard_does_not_stand_in_for_todays_and_an_empty_one_is_no_failure(project, index):
    for version in ("1.0.0", "2.0.0"):
        index.publish("lib", version)
    project.matrix("matrix: {lib: [1.0.0, 2.0.0]}", s="")
    project.env["GITHUB_RUN_ID"] = "1"
    assert [project.run("--shard", f"{number}/3").status for number in (1, 2, 3)] == [0, 0, 0]
    assert (len(report(project).results), report(project, "--check").status) == (2, 0)
    project.env["GITHUB_RUN_ID"] = "2"
    project.run("--shard", "1/3")
    assert [gap["shard"] for gap in report(project, "reports/runs").json["missing"]] == ["2/3"]


@pytest.mark.parametrize("typed", ["0/3", "4/3", "3", "a/b"])
def test_a_shard_that_cannot_be_is_refused(project, typed):
    done = project.run("--shard", typed)
    assert (done.status, done.err) == (
        2,
        f"--shard {typed} isn't I/N, with I from 1 to N. Write it as in --shard 2/3.\n",
    )


def test_results_from_different_gpus_stand_side_by_side(project, hardware):
    hardware()
    project.matrix("scenarios: {s: {script: s.py, gpus: 2}}", s="")
    for gpus in ("simulated", "all", "1", "none"):
        project.run("--gpus", gpus)
    merged = report(project, "reports/runs").json
    found = {each["on"].partition(" x ")[0]: each["outcome"] for each in merged["results"]}
    assert (found, merged["history"]) == ({"simulated": "pass", "4": "pass", "1": "skip", "": "skip"}, [])
    assert "GPU-d" not in json.dumps(merged)


def test_history_says_when_a_result_changed_and_an_error_between_hides_no_regression(recorded, copy_of):
    days = [copy_of(f"day{day}", day, turning(outcome)) for day, outcome in enumerate(["pass", "error", "fail"], 1)]
    merged = report(recorded, *reversed(days)).json
    story = [(each["group"], each["old"]["run"], each["new"]["run"]) for each in merged["history"]]
    assert story == [("regressed", 0, 2), ("not comparable", 0, 1)]
    assert (len(merged["results"]), len(merged["earlier"]), merged["results"][0]["outcome"]) == (32, 64, "fail")
    assert "2030-01-03 00:00 UTC REGRESSED stack / finds" in recorded.cumatrix("report", *days).out


def test_latest_is_followed_from_one_release_to_the_next(project, index):
    index.publish("lib", "1.0.0")
    project.matrix("matrix: {lib: latest}", s="import lib; assert lib.VERSION < '2'")
    project.run()
    index.publish("lib", "2.0.0")
    project.cumatrix("lock", "--upgrade")
    project.run()
    (turn,) = report(project, "reports/runs").json["history"]
    index.publish("lib", "3.0.0")
    project.write("s.py", "")
    project.cumatrix("lock", "--upgrade")
    project.run()
    assert "Regressions" not in project.cumatrix("report", "reports/runs", "--format", "markdown").out
    assert (turn["group"], turn["changes"]) == ("regressed", [{"package": "lib", "old": "1.0.0", "new": "2.0.0"}])


def test_a_rerun_of_one_test_keeps_the_others_and_a_whole_run_drops_those_that_are_gone(recorded, copy_of):
    def only(tests):
        def change(run):
            run |= {
                "tests": tests,
                "plan": [],
                "results": [r for r in run["results"] if "someday" in (r["test"] or "")],
            }

        return change

    for day, (tests, count) in enumerate([(["test_someday"], 3), ([], 1)], 1):
        merged = report(recorded, "run", copy_of(f"day{day}", day, only(tests)))
        assert sum(each["test"] is not None for each in merged.results) == count


def test_a_killed_run_is_reported_as_far_as_it_got_and_its_cell_is_not_recommended(recorded, copy_of):
    folder = Path(copy_of("killed", 1, lambda run: run.update(finished=None, results=[])))
    (lost,) = folder.glob("stack/cu102_1.12.1_1.5_*/trains")
    shutil.rmtree(lost)
    merged = report(recorded, folder)
    assert (merged.status, len(merged.results)) == (3, 31)
    assert "didn't finish. No result in 1 cell: stack: cu102, torch 1.12.1, lib 1.5 (trains)" in " ".join(
        merged.err.split()
    )
    assert [cell["axes"]["lib"] for cell in merged.json["cells"] if cell["passed"]] == ["1.0", "1.4", "1.0", "1.4"]


def test_damaged_and_newer_runs_are_named_and_the_others_are_reported(recorded, copy_of, tmp_path):
    copy_of("good", 1)
    copy_of("newer", 2, lambda run: run.update(format=2))
    copy_of("mistyped", 2, lambda run: run["results"][3].update(outcome="fine"))
    copy_of("lacking", 2, lambda run: run.update(environments={}))
    copy_of("probed", 2, lambda run: run["results"][3].update(probe={"torch": "1"}))
    copy_of("escaping", 2, lambda run: run["suites"].update({"../up": []}))
    Path(copy_of("cut", 2), "run.json").write_text('{"format": 1, "res')
    Path(copy_of("headless", 2), "run.json").unlink()
    done = report(recorded, tmp_path)
    assert (done.status, len(done.results), len(done.json["left_out"])) == (3, 32, 7)
    assert f"{tmp_path}/newer has format 2, and this cumatrix reads 1. Upgrade cumatrix." in done.err
    assert f"{tmp_path}/mistyped isn't a whole run (`3.outcome`" in done.err
    assert all(
        f"{tmp_path}/{name} isn't a whole run" in done.err for name in ("lacking", "escaping", "cut", "headless")
    )
    assert str(tmp_path) not in done.out
    (kept := tmp_path / "kept.json").write_text(done.out)
    assert report(recorded, kept).json["left_out"] == done.json["left_out"]
    assert (recorded.cumatrix("report", kept, "--out", kept).status, kept.read_text()) == (2, done.out)
    assert report(recorded, tmp_path / "cut").status == report(recorded, "no-such-run").status == 2


def test_reporting_needs_no_matrix_file_no_cache_and_no_index(recorded, project, index, tmp_path):
    project.env["CUMATRIX_CACHE"] = str(tmp_path / "unused")
    done = project.cumatrix("report", recorded.folder / "run", "--format", "html")
    assert (done.status, done.out) == (0, "reports/site/index.html\n")
    assert (index.requests, (tmp_path / "unused").exists()) == ([], False)


def test_a_site_replaces_an_earlier_one_and_nobody_elses_files(recorded, tmp_path):
    write = ["report", "run", "--format", "html", "--out", tmp_path]
    recorded.cumatrix(*write)
    (tmp_path / "badges/mine.svg").write_text("<svg/>")
    recorded.cumatrix(*write, "--suite", "odd")
    assert {path.name for path in tmp_path.glob("*/*.svg")} == {"odd.svg", "mine.svg"}
    assert not list(tmp_path.rglob("*.txt"))
    (tmp_path / "index.html").write_text("mine")
    assert (recorded.cumatrix(*write).status, (tmp_path / "index.html").read_text()) == (2, "mine")


def recommended(done):
    return [cell["axes"]["lib"] for cell in done.json["cells"] if cell["passed"]]


def test_a_run_of_some_tests_erases_no_failure(recorded, copy_of):
    def keeping(tests, wanted, **changes):
        def change(run):
            own = [each | changes for each in run["results"] if wanted in (each["test"] or "")]
            run |= {"tests": tests, "plan": [], "results": own}

        return change

    crashed = copy_of("crashed", 1, keeping([], "[plain]", test=None, outcome="fail", expected=False))
    assert report(recorded, "--check", crashed, copy_of("one", 2, keeping(["x"], "[plain]"))).status == 1
    typo = copy_of("typo", 1, keeping(["x"], "[plain]", test=None, outcome="error", expected=False))
    assert sum(each["test"] is not None for each in report(recorded, "run", typo).results) == 3


def test_a_cell_is_not_recommended_on_part_of_its_scenarios_or_because_a_failure_was_later_skipped(recorded, copy_of):
    def skipping(run):
        for each in run["results"]:
            each |= {"outcome": "skip"} if each["outcome"] == "fail" and each["suite"] == "stack" else {}

    assert recommended(report(recorded, "run", copy_of("skipped", 1, skipping))) == ["1.0", "1.4", "1.5", "1.0", "1.4"]
    passing = copy_of("passing", 2, turning("pass", "trains", "1.1"))
    run = json.loads(Path(passing, "run.json").read_text())
    run["results"] = [each for each in run["results"] if each["scenario"] == "trains"]
    run["plan"] = [cell | {"scenarios": ["trains"], "unselected": ["finds"]} for cell in run["plan"][:12]]
    Path(passing, "run.json").write_text(json.dumps(run))
    assert (recommended(done := report(recorded, passing)), done.status) == ([], 0)


def test_a_run_on_other_gpus_hides_no_missing_shard(recorded, copy_of):
    def shard(index, model):
        def change(run):
            run["gpus"] = {"kind": "real", "driver": "1", "devices": [{"name": model, "capability": "9.0"}]}
            run["shard"] = {"index": index, "count": 2, "batch": None}
            run["plan"] = [cell | {"shard": 1 + (cell["suite"] == "odd")} for cell in run["plan"]]
            run["results"] = [each for each in run["results"] if 1 + (each["suite"] == "odd") == index]

        return copy_of(f"{model}-{index}", index, change)

    runs = [shard(1, "H100"), shard(2, "A100"), shard(1, "A100"), copy_of("simulated", 3)]
    assert report(recorded, *runs[:2]).json["missing"] == []
    assert [gap["why"] for gap in report(recorded, *runs).json["missing"]] == ["Shard 2/2 on 1 x H100 is missing"]
