"""`--fail-on`, `--failed`, and pytest's own options for the same, as a user meets them."""

import json
import shlex
import subprocess

import pytest

TESTS = """
    import lib, pytest

    def test_fine(): pass

    def test_new():
        secret_number = 41
        assert lib.VERSION != "2.0.0"

    @pytest.mark.skip
    def test_skipped(): pass
"""


@pytest.fixture
def library(project, index):
    index.mirror()
    index.publish("lib", "1.0.0")
    index.publish("lib", "2.0.0")
    project.write("tests/test_it.py", TESTS)
    project.matrix("matrix: {lib: [1.0.0, 2.0.0, 9.0.0]}\nscenarios: {t: {pytest: tests}, s: {script: s.py}}", s="")
    return project


def ran(done):
    return [(result["axes"]["lib"], result["test"] or result["scenario"]) for result in done.results]


def test_fail_on_tells_an_unsupported_cell_from_a_skipped_test_even_in_cached_results(library):
    plain = library.cumatrix("run", "--where=lib=1.0.0,9.0.0")
    assert plain.status == 0
    assert "1 of 2 cells unsupported" in " ".join(plain.out.splitlines()[-2:])

    assert library.run("--where=lib=1.0.0", "--fail-on=unsupported,skip").status == 0
    skipped = library.run("--where=lib=1.0.0", "--fail-on=test-skip")
    assert (skipped.status, skipped.results[0]["cached"]) == (1, True)
    assert library.run("--where=lib=1.0.0,9.0.0", "--fail-on=unsupported").status == 1
    assert library.cumatrix("report", "--check").status == 1


def test_failed_runs_only_what_was_unexpected_until_nothing_is(library):
    assert library.run("--", "-q").status == 1
    first = library.last_run.name
    again = library.run("--failed")
    assert (again.status, ran(again)) == (1, [("2.0.0", "tests/test_it.py::test_new")])
    assert again.json["arguments"] == ["-q"]
    assert library.run("--failed", "--where=lib=1.0.0").status == 2

    library.write("tests/test_it.py", TESTS.replace("!=", "<="))
    assert library.run("--failed", "--", "tests").status == 0
    assert library.run("--failed").status == 2
    assert ran(library.run("--failed", first)) == ran(again)

    merged = library.cumatrix("report", "reports/runs", "--check", "--format=json")
    assert (merged.status, len(json.loads(merged.out)["results"])) == (0, 10)


def test_failed_runs_a_whole_suite_that_had_failed_as_a_whole_and_replaces_that_result(library):
    conftest = library.write("tests/conftest.py", "raise ImportError")
    library.run("--where=lib=1.0.0")
    conftest.unlink()
    assert len(library.run("--failed").results) == 3
    assert library.cumatrix("report", "reports/runs", "--check").status == 0


def test_pdb_and_lf_name_commands_that_work(library):
    def named_command(*arguments):
        refused = library.cumatrix("run", *library.runtime, "--", *arguments)
        assert refused.status == 2
        return [*library.command, *shlex.split(refused.err.splitlines()[-1])[1:]]

    def call(command, typed=""):
        return subprocess.run(command, cwd=library.folder, env=library.env, input=typed, capture_output=True, text=True)

    library.run()
    debugged = call(named_command("-x", "--pdb"), typed="p secret_number + 1\nq\n")
    assert "(Pdb) 42" in debugged.stdout
    assert "Edits in it are thrown away" in debugged.stderr
    assert call(named_command("--lf")).stdout.splitlines()[-1].startswith("0 pass, 1 fail")
