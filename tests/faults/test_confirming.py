"""No failure is a surprise until it has been seen twice."""

import re


def once(path):
    return f"import os\nif not os.path.exists('{path}'): open('{path}', 'w'), 1 / 0\nprint('second time')\n"


def test_an_unexpected_failure_is_run_once_more_and_disagreement_is_flaky_with_both_logs(project, tmp_path):
    scenarios = "once: {script: once.py}, always: {command: [false]}, known: {command: [false], known-bad: [{}]}"
    project.matrix(f"scenarios: {{{scenarios}}}", once=once(tmp_path / "seen"))
    printed = project.cumatrix("run", *project.runtime).out
    report = project.cumatrix("report", "--format", "json")
    assert [(each["outcome"], len(each["logs"])) for each in report.results] == [("flaky", 2), ("fail", 2), ("fail", 1)]
    logs = [(project.folder / path).read_text() for path in re.findall(r"log: (.*/once/.*)", printed)]
    for both in ("".join(logs), report.json["excerpts"][report.results[0]["excerpt"]]):
        assert "ZeroDivisionError" in both and "second time" in both


def test_so_is_a_file_that_pytest_cannot_collect_and_a_conftest_that_does_not_import(project, index, tmp_path):
    index.mirror()
    project.write("a/test_a.py", once(tmp_path / "a") + "def test_a(): pass")
    project.write("b/conftest.py", once(tmp_path / "b"))
    project.write("b/test_b.py", "def test_b(): pass")
    project.matrix("scenarios: {a: {pytest: a}, b: {pytest: b}}")
    found = [(each["test"], each["outcome"]) for each in project.run().results]
    assert found == [
        ("a/test_a.py", "flaky"),
        ("a/test_a.py::test_a", "pass"),
        ("b/test_b.py::test_b", "pass"),
        (None, "flaky"),
    ]


def test_a_timeout_among_other_work_is_no_first_sighting_of_another_failure(project, tmp_path):
    script = (
        f"import os, time\nif not os.path.exists('{tmp_path}/hung'): open('{tmp_path}/hung', 'w'), time.sleep(99)\n"
    )
    project.matrix(
        "scenarios: {s: {script: s.py, timeout: 2}, other: {command: [sleep, 1]}}", s=script + once(tmp_path / "seen")
    )
    assert project.run("-j", "2").by("scenario") == {"s": "flaky", "other": "pass"}


def test_a_second_run_that_says_nothing_is_made_again(project, index, tmp_path):
    index.publish("scribbled", "1.0.0")
    script = f"""
        import os, scribbled
        os.mkdir("{tmp_path}/turns/%d" % len(os.listdir("{tmp_path}/turns")))
        turn = len(os.listdir("{tmp_path}/turns"))
        assert turn > 1
        if turn == 2: open(scribbled.__file__, "a").write("#")
    """
    (tmp_path / "turns").mkdir()
    project.matrix("matrix: {scribbled: 1.0.0}", s=script)
    (result,) = project.run().results
    assert (result["outcome"], len(result["logs"])) == ("flaky", 3)
