"""`pytest` scenarios, with real pytest. test_retries.py has the same rules on plain values."""

import re
import shlex

import pytest

SUITE = """
    import os, pytest, lib

    @pytest.fixture
    def broken():
        raise OSError("no fixture")

    def test_passes():
        assert open("data.txt").read() == "here"
        open("made.txt", "w").write("by a test")

    @pytest.mark.parametrize("n", ["a b", os.getcwd() + "/p"])
    def test_differs(n):
        assert lib.VERSION == "1.0.0" or n != "a b", "too new"

    def test_known():
        raise RuntimeError("the old fault")

    def test_known_but_another():
        "the old fault"
        raise KeyError(1)

    def test_in_setup(broken): pass

    def test_disk():
        raise OSError(28, "No space left on device")  # Apptainer has no /dev/full to write to.

    def test_speaks_of_a_disk():
        assert "No space left on device" == ""

    @pytest.mark.skip(reason="not today")
    def test_skips(): pass

    @pytest.mark.xfail(reason="some day")
    def test_xfails(): assert False

    @pytest.mark.xfail(strict=True)
    def test_strictly_xfails(): pass
"""


@pytest.fixture(autouse=True)
def packages(index):
    index.mirror()
    for version in ("1.0.0", "2.0.0"):
        index.publish("lib", version)


def outcomes(done, lib=None):
    """Return each test's outcome and whether it was expected, by its name, in the cell that has this `lib`."""
    by_name = {}
    for result in done.results:
        if result["axes"].get("lib") == lib:
            name = (result["test"] or "").rpartition("::")[2]
            by_name[name] = (result["outcome"], result["expected"])
    return by_name


@pytest.mark.smoke
def test_each_test_gets_a_result_and_runs_in_a_copy_of_the_folder(anywhere):
    project = anywhere
    known = "symptom: the old fault, known-bad: {test: test_known*}, artifacts: made.txt"
    project.matrix(f"matrix: {{lib: [1.0.0, 2.0.0]}}\nscenarios:\n  t: {{pytest: tests, {known}}}")
    project.write("tests/test_a.py", SUITE)
    project.write("data.txt", "here")

    done = project.run()

    assert outcomes(done, "2.0.0") == {
        "test_passes": ("pass", True),
        "test_differs[a b]": ("fail", False),
        "test_differs[p]": ("pass", True),
        "test_known": ("fail", True),
        "test_known_but_another": ("fail", False),
        "test_in_setup": ("fail", False),
        "test_disk": ("error", False),
        "test_speaks_of_a_disk": ("fail", False),
        "test_skips": ("skip", True),
        "test_xfails": ("fail", True),
        "test_strictly_xfails": ("fail", False),
    }
    reasons = {result["reason"] for result in done.results}
    assert {"not today", "xfail: some day", "OSError: no fixture (in setup)", "AssertionError: too new"} <= reasons
    assert (done.status, next(project.folder.rglob("made.txt")).parent.name) == (1, "attempt-1-artifacts")
    assert not (project.folder / "made.txt").exists()
    retry = next(project.last_run.glob("*/2.0.0*/t/attempt-2.log")).read_text()
    assert "5 failed, 5 deselected, 1 error" in retry


@pytest.mark.slow
def test_the_table_has_counts_and_then_only_the_tests_that_differ_with_lines_that_work(project):
    project.matrix("matrix: {lib: [1.0.0, 2.0.0]}\nscenarios: {t: {pytest: []}}")
    many = "import lib, pytest\n@pytest.mark.parametrize('n', range(2000))\n"
    project.write("test_a.py", many + "def test_n(n): assert n != 7 or lib.VERSION < '2'\ndef test_left_out(): 1 / 0")

    table = project.cumatrix("run", *project.runtime, "--", "-k", "not left_out").out

    assert "1.0.0  2000 pass\n2.0.0  1999 pass, 1 FAIL\n" in table
    assert len(table.splitlines()) < 25
    assert re.search(r"lib 2\.0\.0.*\n.*1\.0\.0.*2\.0\.0.*\n +test_a\.py::test_n\[7\]\n", table)
    table += project.cumatrix("report", "-v").out

    def follow(line, *more):
        words = shlex.split(re.search(f"{line}: cumatrix (.*)", table)[1])
        return project.cumatrix(words[0], *more, *words[1:])

    assert outcomes(follow("rerun", "--format=json"), "2.0.0") == {"test_n[7]": ("fail", False)}
    assert follow("narrow it", "--format=json").pair == ["1.0.0", "2.0.0"]
    first_run = min(project.last_run.parent.iterdir())
    compared = project.cumatrix("compare", "lib", "1.0.0", "2.0.0", "--run", first_run, "--format", "json").json
    groups = ("regressed", "fixed", "still_failing", "not_comparable", "unchanged")
    assert [len(compared[group]) for group in groups] == [1, 0, 0, 0, 1999]


def around(body):
    return f"import os, time\ndef test_before(): pass\ndef test_it(): {body}\ndef test_after(): pass"


def codes_by_scenario(done):
    """Return each scenario's results as a test's short name and its reason code. The scenario's own is `whole`."""
    codes = {}
    for result in done.results:
        name = (result["test"] or "whole").rpartition("test_")[2]
        codes.setdefault(result["scenario"], []).append(f"{name} {result['reason_code']}")
    return codes


def test_a_suite_that_does_not_run_to_its_end_is_never_a_pass(project):
    flaky = f"""
        import os
        def test_it():
            if not os.path.exists({str(project.folder / "once")!r}):
                os.mkdir({str(project.folder / "once")!r})
                assert False
    """
    files = {
        "crash": around("os.abort()"),
        "exit": around("os._exit(0)"),
        "collect": "import gone",
        "empty": "",
        "at_exit": "import atexit, os\natexit.register(os.abort)\ndef test_it(): pass",
        "conftest": "def test_it(): pass",
        "flaky": flaky,
    }
    matrix = "requires: pytest-xdist\nscenarios:\n"
    for name, text in files.items():
        project.write(f"{name}/test_{name}.py", text)
        matrix += f"  {name}: {{pytest: {name}}}\n"
    matrix += "  usage: {pytest: [empty, --no-such-option]}\n"
    matrix += "  workers: {pytest: [crash, -n, 1]}\n"
    project.write("conftest/conftest.py", "import gone")
    project.matrix(matrix)

    done = project.run()

    assert codes_by_scenario(done) == {
        "crash": ["before passed", "it signal", "after passed"],
        "exit": ["before passed", "it pytest-unfinished", "after passed"],
        "workers": ["before passed", "it test-failed", "after passed"],
        "collect": ["collect.py test-failed"],
        "empty": ["whole no-tests"],
        "at_exit": ["it passed", "whole signal"],
        "conftest": ["whole pytest-unfinished"],
        "flaky": ["it attempts-disagree"],
        "usage": ["whole cannot-start"],
    }
    reasons = " ".join(result["reason"] for result in done.results)
    for named in ("SIGABRT", "No module named 'gone'", "--no-such-option"):
        assert named in reasons


def test_a_hang_in_a_test_fails_that_test_and_one_after_the_last_fails_the_scenario(project):
    project.write("hang/test_hang.py", around("time.sleep(600)"))
    leaves_a_thread = "import threading, time\ndef test_it(): threading.Thread(target=time.sleep, args=[600]).start()"
    project.write("thread/test_thread.py", leaves_a_thread)
    project.matrix("scenarios: {hang: {pytest: hang, timeout: 6}, thread: {pytest: thread, timeout: 6}}")
    assert codes_by_scenario(project.run()) == {
        "hang": ["before passed", "it timeout", "after passed"],
        "thread": ["it passed", "whole timeout"],
    }


def test_a_test_that_makes_an_unmodelled_call_gets_no_verdict(project):
    project.write("test_a.py", "import ctypes\ndef test_a(): assert ctypes.CDLL('libcuda.so.1').cuLaunchKernel() == 0")
    project.matrix("scenarios: {t: {pytest: [], gpus: 1}}")
    (result,) = project.run("--gpus=simulated").results
    assert (result["outcome"], result["reason_code"], result["expected"]) == ("skip", "unmodelled-call", True)


PLUGIN_THAT_FAILS_THE_SESSION = """
    import pytest

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(session):
        yield
        session.testsfailed += 1
"""
PLUGIN_THAT_RAISES = """
    def pytest_runtest_logfinish(nodeid):
        raise OSError("a broken plugin")
"""


def test_a_known_failure_hides_nothing_that_comes_after_it(project):
    later_fails = "def test_known(): 1 / 0\ndef test_later(): assert False"
    later_passes = "def test_known(): 1 / 0\ndef test_later(): pass"
    project.write("first/test_a.py", later_fails)
    project.write("file/test_b.py", later_fails)
    project.write("file/test_known.py", "import gone")
    project.write("plugin/test_c.py", later_passes)
    project.write("plugin/conftest.py", PLUGIN_THAT_FAILS_THE_SESSION)
    project.write("inner/test_d.py", later_passes)
    project.write("inner/conftest.py", PLUGIN_THAT_RAISES)
    project.matrix("""
        scenarios:
          first: {pytest: [first, -x], known-bad: {test: test_known*}}
          file: {pytest: file, known-bad: {test: test_known*}}
          plugin: {pytest: plugin, known-bad: {test: test_known*}}
          inner: {pytest: inner, known-bad: {test: test_known*}}
    """)

    unexpected = {result["scenario"]: result["test"] for result in project.run().results if not result["expected"]}

    assert unexpected == {
        "first": "first/test_a.py::test_later",
        "file": "file/test_b.py::test_later",
        "plugin": None,
        "inner": None,
    }


def test_a_part_of_a_suite_says_nothing_of_the_rest_and_tests_write_only_to_their_copy(project):
    tests = """
        import shutil

        def test_a():
            1 / 0

        class TestC:
            def test_b(self):
                open("large", "w").close()
                shutil.rmtree(".cache")
    """
    project.write("test_a.py", tests)
    project.write(".cache/file", "")
    large = project.write("large", "x" * 3_000_000)
    project.matrix("scenarios: {t: {pytest: [], known-bad: {}}}")

    assert outcomes(project.run("--test", "test_a.py::TestC")) == {"test_b": ("pass", True)}
    assert large.stat().st_size == 3_000_000
    assert {result["outcome"] for result in project.run("--", "--setup-only").results} == {"skip"}
