"""No failure is a surprise until it has been seen twice. tests/execution/test_retries.py has the rules in full."""

import re

import pytest


def fails_once(marker):
    return f"""
import os
if not os.path.exists('{marker}'):
    open('{marker}', 'w')
    1 / 0
print('second time')
"""


@pytest.mark.smoke
def test_an_unexpected_failure_is_run_once_more_and_disagreement_is_flaky_with_both_logs(project, tmp_path):
    scenarios = """
        scenarios:
          once: {script: once.py}
          always: {command: [false]}
          known: {command: [false], known-bad: [{}]}
    """
    project.matrix(scenarios, once=fails_once(tmp_path / "seen"))

    printed = project.cumatrix("run", "-v", *project.runtime).out
    report = project.cumatrix("report", "--format", "json")

    assert [(result["outcome"], result["reason_code"], len(result["logs"])) for result in report.results] == [
        ("flaky", "attempts-disagree", 2),
        ("fail", "exit-status", 2),
        ("fail", "exit-status", 1),
    ]
    printed_logs = [(project.folder / path).read_text() for path in re.findall(r"log: (.*/once/.*)", printed)]
    excerpt = report.json["excerpts"][report.results[0]["excerpt"]]
    for both_attempts in ("".join(printed_logs), excerpt):
        assert "ZeroDivisionError" in both_attempts
        assert "second time" in both_attempts


def test_a_file_that_pytest_cannot_collect_once_is_flaky_and_so_is_a_conftest(project, index, tmp_path):
    index.mirror()
    project.write("a/test_a.py", fails_once(tmp_path / "a") + "def test_a(): pass")
    project.write("b/conftest.py", fails_once(tmp_path / "b"))
    project.write("b/test_b.py", "def test_b(): pass")
    project.matrix("scenarios: {a: {pytest: a}, b: {pytest: b}}")

    assert [(result["test"], result["outcome"]) for result in project.run().results] == [
        ("a/test_a.py", "flaky"),
        ("a/test_a.py::test_a", "pass"),
        ("b/test_b.py::test_b", "pass"),
        (None, "flaky"),
    ]


def test_a_second_attempt_that_writes_to_its_environment_is_made_again(project, index, tmp_path):
    index.publish("scribbled", "1.0.0")
    turns = tmp_path / "turns"
    turns.mkdir()
    script = f"""
        import os, scribbled
        turn = len(os.listdir("{turns}")) + 1
        os.mkdir("{turns}/%d" % turn)
        assert turn > 1
        if turn == 2:
            open(scribbled.__file__, "a").write("#")
    """
    project.matrix("matrix: {scribbled: 1.0.0}", s=script)
    (result,) = project.run().results
    assert (result["outcome"], len(result["logs"])) == ("flaky", 3)
