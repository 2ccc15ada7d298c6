import json
import os
import pty
import subprocess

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
        "works",
        "  library broke between 1.0.0 and 2.0.0, fixed by 3.0.0",
        "  FAIL (known) in library 2.0.0: RuntimeError: it broke",
        "    rerun: cumatrix run -k works --where library=2.0.0 --runtime local --fresh",
        "  narrow it: cumatrix bisect works --package library --good 1.0.0 --bad 2.0.0 --runtime local",
        "",
        "4 pass, 1 fail, 0 flaky, 0 skip, 0 unsupported, 0 error; 0 unexpected",
    ]
    assert "\x1b" not in done.err and "[5/5]" in done.err


def test_without_known_bad_the_outcomes_are_the_same_and_the_status_is_1(regression):
    known = regression.run()
    regression.matrix(MATRIX % "")
    unknown = regression.run()
    assert [r["outcome"] for r in known.results] == [r["outcome"] for r in unknown.results]
    assert (known.status, unknown.status) == (0, 1)


def test_the_json_is_what_the_runs_folder_holds(regression):
    done = regression.run("--out", "kept", "-k", "works", "--where", "library=2.0.0")
    printed = json.loads(done.out)
    (result,) = printed["results"]
    assert printed["format"] == 1
    assert (
        result.items()
        >= {
            "suite": "default",
            "scenario": "works",
            "test": None,
            "axes": {"library": "2.0.0"},
            "outcome": "fail",
            "expected": True,
            "reason": "RuntimeError: it broke",
            "gpus": "none",
            "runtime": "local",
            "cached": False,
        }.items()
    )
    kept = regression.folder / "kept"
    assert "RuntimeError: it broke" in (kept / result["log"]).read_text()
    assert (
        printed == json.loads((kept / "run.json").read_text()) == {k: reading.read(kept).as_json()[k] for k in printed}
    )
    assert "helper" in [package["name"] for package in printed["environments"][result["environment"]]["packages"]]
    assert regression.run("--out", "kept").status == 2


def test_plan_lists_the_cells_and_touches_nothing(regression, index):
    done = regression.cumatrix("plan", "--format", "json", "--where", "library>=2")
    assert [cell["axes"]["library"] for cell in json.loads(done.out)["cells"]] == ["2.0.0", "3.0.0"]
    assert (index.requests, (regression.folder / "matrix.lock").exists()) == ([], False)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-f", "absent.yaml"], "Can't read absent.yaml"),
        (["-f", "wrong.yaml"], "wrong.yaml:2: unknown key `scenario`. Did you mean `scenarios`?"),
        (["--suite", "defalt"], "Did you mean `default`?"),
        (["--where", "libary=1"], "Did you mean `library`?"),
        (["--where", "library"], "isn't AXIS=VALUE"),
        (["--where", "library=9"], "Nothing to run"),
        (["-k", "nothing"], "names no scenario"),
        (["--gpus", "some"], "Use auto, all"),
    ],
)
def test_bad_input_is_one_line_and_status_2_before_anything_is_downloaded(regression, index, arguments, said):
    regression.write("wrong.yaml", "matrix: {library: latest}\nscenario: {}\n")
    done = regression.run(*arguments)
    assert (done.status, done.out, done.err.count("\n"), index.requests) == (2, "", 1, [])
    assert said in done.err


def test_a_terminal_gets_a_live_display_and_standard_output_stays_clean(regression):
    ours, theirs = pty.openpty()
    command = [*regression.command, "run", "--format", "json"]
    env = regression.env | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=regression.folder, env=env, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        drawn = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # EIO is its end of file.
            while True:
                drawn += terminal.read(4096)
        assert len(json.load(process.stdout)["results"]) == 5
    assert b"Results" in drawn and b"\x1b[2K" in drawn
