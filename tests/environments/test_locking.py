import json

import pytest

from harness.environments import lock


def locked(project):
    """Each cell's axes, with its packages' versions by name or the reason that it has none."""
    found = {}
    for entry in lock.read(project.folder / "matrix.lock").cells.values():
        found[" ".join(entry.axes.values())] = entry.locked if isinstance(entry.locked, str) else entry.locked.versions
    return found


def test_the_lock_pins_each_package_once_by_hash_at_the_date_and_holds_no_url(project, index):
    index.publish("lib", "1.0.0", requires=["dep"])
    index.publish("lib", "1.0.1", requires=["dep"])
    index.publish("lib", "1.0.2", yanked=True)
    index.publish("lib", "1.0.3", uploaded="2021-06-02T00:00:00Z")
    index.publish("lib", "2.0.0", requires=["dep"])
    index.publish("dep", "1", uploaded="2021-06-01T23:30:00Z")
    index.publish("dep", "2", uploaded="2021-06-02T00:30:00Z")
    project.env["TZ"] = "America/Los_Angeles"
    project.matrix("as-of: 2021-06-01\nmatrix: {lib: [1.0, 2.0.0]}", s="")

    assert project.cumatrix("lock").status == 0

    assert {axes: (pins["lib"], pins["dep"]) for axes, pins in locked(project).items()} == {
        "1.0.1": ("1.0.1", "1"),
        "2.0.0": ("2.0.0", "1"),
    }
    text = (project.folder / "matrix.lock").read_text()
    assert "://" not in text and "127.0.0.1" not in text
    (dep,) = [pin for pin in project.lock["packages"].values() if pin["name"] == "dep"]
    assert dep["sha256"] == index.projects["/simple/dep/"][dep["filename"]]["hashes"]["sha256"]
    assert (dep["source"], project.lock["format"], project.lock["platform"]) == ("pypi", 1, "linux-64")
    assert lock.render(lock.read(project.folder / "matrix.lock")) == text


def test_only_upgrade_moves_latest_and_locked_refuses_a_changed_cell(project, index):
    index.publish("lib", "1.0.0")
    project.matrix("matrix: {lib: latest}", s="")
    assert project.cumatrix("lock", "--locked").status == 2
    project.cumatrix("lock")
    index.publish("lib", "2.0.0")
    index.requests.clear()

    assert project.cumatrix("lock").status == 0
    assert (list(locked(project)), index.requests) == (["1.0.0"], [])
    project.cumatrix("lock", "--upgrade")
    assert list(locked(project)) == ["2.0.0"]

    before = project.lock
    project.matrix("matrix: {lib: [latest, 1.0.0]}", s="")
    refused = project.run("--locked")
    assert (refused.status, project.lock) == (2, before)
    assert "lacks 1 cell, such as lib 1.0.0" in refused.err


def test_locking_one_suite_keeps_the_others(project, index):
    index.publish("lib", "1.0.0")
    index.publish("lib", "2.0.0")
    project.matrix("suites: {a: {matrix: {lib: 1.0.0}}, b: {matrix: {lib: latest}, default: false}}", s="")
    project.cumatrix("lock", "--suite", "b")
    project.cumatrix("lock")
    assert set(locked(project)) == {"1.0.0", "2.0.0"}
    assert project.cumatrix("lock", "--all", "--locked").status == 0


def test_a_cell_that_cant_exist_or_be_built_stops_no_other(project, index):
    index.publish("lib", "1.0.0")
    index.publish("lib", "2.0.0", requires=["dep>5"])
    index.publish("lib", "3.0.0", requires=["nowhere"])
    broken = index.publish("lib", "4.0.0", files={"lib/only_here.py": ""})
    index.publish("dep", "1")
    project.matrix("matrix: {lib: [1.0.0, 2.0.0, 3.0.0, 4.0.0, 5.0.0, 6.0]}", s="import lib")
    assert project.cumatrix("lock").status == 0
    del index.files[broken]

    done = project.run()

    unsupported = dict.fromkeys(["2.0.0", "3.0.0", "5.0.0", "6.0"], "unsupported")
    assert done.by("lib") == {"1.0.0": "pass", "4.0.0": "error"} | unsupported
    assert "dep>5" in done.by("lib", "reason")["2.0.0"]
    assert done.status == 3
    assert project.run("--where", "lib=1.0.0,2.0.0").status == 0
    assert project.run("--where", "lib<3", "--strict").status == 1
    assert project.run("--where", "lib=2.0.0").status == 2


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *(("/simple/dep/", fault) for fault in (403, 429, 503, "cut", "stall", "other")),
        *(("/conda-forge/", fault) for fault in (404, "other")),
        ("/conda-forge/noarch/", 403),
        ("/simple/", 404),
    ],
)
def test_a_fault_of_the_index_is_an_error_and_is_never_locked(project, index, path, status):
    index.publish("lib", "1.0.0", requires=["dep"])
    index.publish("dep", "1")
    index.faults[path] = [status]
    project.env["CUMATRIX_HTTP_TIMEOUT"] = "2"
    project.matrix("matrix: {lib: 1.0.0}", s="import dep")

    done = project.run()

    assert (done.status, done.by("lib"), locked(project)) == (3, {"1.0.0": "error"}, {})


def test_a_mirror_without_upload_times_is_an_error_not_an_unsupported_cell(project, index):
    index.publish("lib", "1.0.0", requires=["dep"])
    index.publish("dep", "1", uploaded=None)
    project.matrix("as-of: 2022-01-01\nmatrix: {lib: 1.0.0}", s="")
    (result,) = project.run().results
    assert result["outcome"] == "error"
    assert "no upload times for dep" in result["reason"]


def test_none_is_unsupported_where_another_package_needs_it(project, index):
    index.publish("lib", "1.0.0", requires=["dep"])
    index.publish("dep", "1")
    project.matrix("requires: dep\nmatrix: {lib: [none, 1.0.0], dep: none}", s="")
    project.cumatrix("lock")
    assert "dep" not in locked(project)["none none"]
    assert "another package needs it" in locked(project)["1.0.0 none"]


def test_a_misspelt_package_in_when_is_refused_rather_than_dropping_results(project, index):
    index.publish("lib", "1.0.0", requires=["dependency"])
    index.publish("dependency", "1")
    project.matrix("matrix: {lib: 1.0.0}\nscenarios:\n  s: {script: s.py, when: {dependancy: 1}}", s="")
    done = project.run()
    assert done.status == 2
    assert "matrix.yaml:4: `dependancy` is neither an axis nor in any cell. Did you mean `dependency`?" in done.err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n"format": 1,\n<<<<<<< HEAD\n', "matrix.lock:3: the lock is damaged"),
        (json.dumps({"format": 2}), "Upgrade cumatrix"),
        (json.dumps({"format": 1}), "the lock is damaged at python"),
        ("[]", "the lock is damaged"),
    ],
)
def test_a_lock_that_cant_be_read_is_refused_and_left_alone(project, text, said):
    project.matrix("", s="")
    path = project.write("matrix.lock", text)
    done = project.run()
    assert (done.status, path.read_text()) == (2, text)
    assert said in done.err


def test_a_rule_that_suites_share_may_name_what_only_one_of_them_has(project, index):
    index.publish("lib", "1.0.0", requires=["dep"])
    index.publish("dep", "1")
    scenario = "{script: s.py, when: {absent: none}, known-bad: [{lib: 2}, {dep: 2}]}"
    project.matrix(f"scenarios: {{s: {scenario}}}\nsuites: {{bare: {{}}, full: {{matrix: {{lib: 1.0.0}}}}}}", s="")
    assert [project.cumatrix("lock", *which).status for which in (["--suite", "bare"], [])] == [0, 0]


def test_a_mirror_that_lists_a_project_without_its_files_is_an_error(project, index):
    index.projects["/simple/lib/"] = {}
    project.matrix("matrix: {lib: 1.0.0}", s="")
    assert project.run().by("lib") == {"1.0.0": "error"}


def test_a_new_cell_gets_its_neighbours_conda_packages_whatever_other_suites_have_locked(project, index):
    for version in ("1.0.0", "2.0.0"):
        index.publish("library", version)
    suites = "suites:\n  a: {requires: 'conda:nccl', matrix: {library: [%s]}}\n  b: {matrix: {'conda:nccl': [%s]}}\n"
    for versions in ("1.0.0", "1.0.0, 2.0.0"):
        project.matrix(suites % (versions, "'<2.12'"), s="")
        assert project.cumatrix("lock").status == 0
    cells = lock.read(project.folder / "matrix.lock").cells.values()
    assert [cell.locked.versions["conda:nccl"] for cell in cells if "a" in cell.suites] == ["2.12.12.1"] * 2


def test_a_refused_page_never_makes_the_resolver_go_round_that_package(project, index):
    index.publish("lib", "1.0.0")
    index.publish("lib", "2.0.0", requires=["dep"])
    index.publish("dep", "1")
    index.faults["/simple/dep/"] = [403]
    project.matrix("requires: [lib]", s="")
    assert (project.cumatrix("lock").status, locked(project)) == (3, {})
