"""`cumatrix run`, as a user sees it."""

import json
import re
import shlex

import pytest

from harness.results import reading

KNOWN_BAD = ', known-bad: [{library: ">=2,<3"}]'
MATRIX = """
    matrix: {library: [1.0.0, 2.0.0, 3.0.0]}
    scenarios:
      works: {script: works.py, symptom: it broke%s}
      works-too: {command: [python, -c, import library], when: {helper: 1}}
"""
WORKS = "import library\nif library.VERSION == '2.0.0': raise RuntimeError('it broke')"


@pytest.fixture
def regression(project, index):
    index.publish("helper", "1")
    for version, requires in (("1.0.0", []), ("2.0.0", ["helper"]), ("3.0.0", ["helper"])):
        index.publish("library", version, requires=requires)
    project.matrix(MATRIX % KNOWN_BAD, works=WORKS)
    return project


@pytest.mark.smoke
def test_a_run_prints_the_table_and_what_broke_where(regression):
    done = regression.cumatrix("run")
    assert done.status == 0
    assert done.out.strip().splitlines() == [
        "default · no GPUs · local",
        "",
        "library  works         works-too",
        "-------  ------------  ---------",
        "1.0.0    pass          -",
        "2.0.0    FAIL (known)  pass",
        "3.0.0    pass          pass",
        "",
        "FAIL (known): RuntimeError: it broke",
        "  works fails with library 2.0.0.",
        "    It broke somewhere after 1.0.0, up to 2.0.0.",
        "    The fix lies somewhere after 2.0.0, up to 3.0.0.",
        "  narrow it: cumatrix bisect works --package library --good 1.0.0 --bad 2.0.0",
        "",
        f"For logs and more commands: cumatrix report -v reports/runs/{regression.last_run.name}",
        "4 pass, 1 fail, 0 flaky, 0 skip, 0 unsupported, 0 error; 0 unexpected",
    ]
    assert "\x1b" not in done.err and "[5/5]" in done.err

    detailed = regression.cumatrix("report", "-v", regression.last_run).out
    (rerun,) = re.findall("rerun: cumatrix (.*)", detailed)
    again = regression.cumatrix(*shlex.split(rerun), "--format=json")
    assert [(result["axes"], result["cached"]) for result in again.results] == [({"library": "2.0.0"}, False)]


def test_without_known_bad_the_outcomes_are_the_same_and_the_status_is_1(regression):
    known = regression.run()
    regression.matrix(MATRIX % "")
    unknown = regression.run()
    assert [result["outcome"] for result in known.results] == [result["outcome"] for result in unknown.results]
    assert (known.status, unknown.status) == (0, 1)


@pytest.mark.smoke
def test_the_json_is_what_the_runs_folder_holds(regression):
    printed = regression.run("--out", "kept", "-k", "works", "--where", "library=2.0.0").json
    (result,) = printed["results"]
    expected = {
        "suite": "default",
        "scenario": "works",
        "test": None,
        "axes": {"library": "2.0.0"},
        "outcome": "fail",
        "expected": True,
        "reason": "RuntimeError: it broke",
        "reason_code": "exit-status",
        "gpus": "none",
        "runtime": "local",
        "cached": False,
    }
    assert printed["format"] == 1
    assert {key: result[key] for key in expected} == expected
    packages = printed["environments"][result["environment"]]["packages"]
    assert "helper" in [package["name"] for package in packages]

    kept = regression.folder / "kept"
    assert "RuntimeError: it broke" in (kept / result["log"]).read_text()
    assert json.loads((kept / "run.json").read_text()) == printed
    assert json.loads(reading.read(kept).render()) == printed
    assert regression.run("--out", "kept").status == 2


def test_bad_input_is_one_line_and_status_2(regression):
    done = regression.run("--where", "libary=1")
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
