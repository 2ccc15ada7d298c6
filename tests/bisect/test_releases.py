import re
import shlex
import signal

from tests.bisect.conftest import BROKEN
from tests.world import sources
from tests.world.project import eventually, finish

OTHER = "raise KeyError('another fault')"


def test_a_scenario_is_narrowed_to_the_release_by_the_command_under_the_table(anywhere, publish):
    project = anywhere
    publish("dep", {"1.0.0": "", "2.0.0": ""})
    publish("lib", {"1.0.0": "", "1.1.0": "", "1.1.0.post1": "", "1.2.0rc1": BROKEN, "1.3.0": BROKEN})
    publish("lib", {"1.2.0": BROKEN}, yanked=True)
    project.matrix("matrix: {dep: [1.0.0, 2.0.0], lib: [1.0.0, 1.3.0]}", s="import lib\nlib.check()")
    table = project.cumatrix("run", *project.runtime, "--where", "dep=1.0.0").out
    lock = project.lock

    done = project.cumatrix(*shlex.split(re.search("narrow it: cumatrix (.*)", table)[1]))

    assert (done.status, project.lock) == (0, lock)
    assert "It broke in lib 1.2.0 (yanked). The last good one is lib 1.1.0.post1." in done.out
    assert "TypeError: no such option" in done.out and "lib<1.2.0" in done.out and "rc1" not in done.out
    again = project.cumatrix(*shlex.split(re.search("reproduce it: cumatrix (.*)", done.out)[1]), "--format=json")
    assert again.by("lib") == {"1.1.0.post1": "pass", "1.2.0": "fail"}
    assert {result["axes"]["dep"] for result in again.results} == {"1.0.0"}


def test_a_newer_good_end_finds_the_fix_and_pre_releases_are_searched_on_request(ask, publish):
    publish("lib", {"1.0": BROKEN, "1.1": BROKEN, "2.0rc1": "", "2.0": "", "2.1": ""})
    done = ask("latest", "1.0", "--pre")
    assert (done.pair, done.json["fix"], done.json["requirement"]) == (["2.0rc1", "1.1"], True, "lib>=2.0rc1")
    assert done.json["changes"] == [{"package": "lib", "good": "2.0rc1", "bad": "1.1"}]
    assert [(probe["at"], probe["outcome"]) for probe in done.json["probes"][:2]] == [("1.0", "fail"), ("2.1", "pass")]


def test_releases_that_will_not_install_or_fail_otherwise_are_a_range_and_never_bad(ask, publish, index):
    publish("lib", {"1.0": "", "1.1": OTHER, "1.4": BROKEN, "1.5": OTHER, "1.6": BROKEN})
    publish("lib", {"1.2": ""}, requires=["missing"])
    backend = {"pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]\n'}
    index.upload("lib", *sources.archive("lib", "1.3", backend | {"b.py": "raise SystemExit('needs a newer tool')"}))

    done = ask("1.0", "1.6")

    assert (done.status, done.pair, done.json["requirement"]) == (0, ["1.0", "1.1", "1.2", "1.3", "1.4"], "lib<=1.0")
    probes = {probe["at"]: probe for probe in done.json["probes"]}
    assert [probes[at]["outcome"] for at in done.json["untested"]] == ["fail", "unsupported", "unsupported"]
    assert "needs a newer tool" in probes["1.3"]["reason"] and "trying again" not in done.err


def test_an_error_is_retried_and_one_that_stays_leaves_the_search_to_be_carried_on(ask, publish, index, tmp_path):
    mark = f"'{tmp_path}'"  # The tests share a cache, so these releases are made unlike any other's.
    publish("lib", {"1.0": mark, "1.1": mark, "1.2": mark, "1.3": BROKEN})
    killed = f"import os; f = {mark} + '/killed'; os.path.exists(f) or (os.mkdir(f), os.kill(os.getpid(), 9))"
    publish("lib", {"1.1": killed})
    index.faults["/files/lib-1.2-"] = [404]

    stopped = ask("1.0", "1.3")
    index.faults.clear()
    carried = ask("1.0", "1.3")

    assert (stopped.status, stopped.pair) == (3, ["1.1", "1.2", "1.3"])
    assert "lib 1.1: error, so trying again: It got a SIGKILL" in stopped.err
    assert (carried.status, carried.pair) == (0, ["1.2", "1.3"])
    assert "lib 1.3: fail, before the search was stopped" in carried.err


def test_an_interrupted_search_carries_on_unless_the_script_changed_and_a_finished_one_is_run_anew(project, publish):
    publish("lib", {"1.0": "", "1.1": "", "1.2": BROKEN})
    script = "import lib, os, time\nprint(lib.VERSION, file=open({0!r}, 'a'), flush=True)\n"
    script += "while lib.VERSION == '1.1' and os.path.exists({1!r}): time.sleep(0.05)\nlib.check()\n"
    ran, hold = project.write("ran", ""), project.write("hold", "")
    project.write("repro.py", script.format(str(ran), str(hold)))
    words = ["repro.py", "--package=lib", "--good=1.0", "--bad=1.2", "--python=3.7"]

    def interrupted():
        ran.write_text("")
        process = project.start("bisect", *project.runtime, *words)
        eventually(lambda: "1.1" in ran.read_text())
        process.send_signal(signal.SIGINT)
        assert (finish(process).status, ran.read_text().split()) == (130, ["1.2", "1.0", "1.1"])

    interrupted()
    project.write("repro.py", script.format(str(ran), str(hold)) + "# edited")
    interrupted()
    hold.unlink()
    for expected in (["1.1", "1.2", "1.1"], ["1.2", "1.0", "1.1", "1.2", "1.1"]):
        ran.write_text("")
        assert (project.bisect(*words).pair, ran.read_text().split()) == (["1.1", "1.2"], expected)


def test_a_fault_that_shows_every_other_time_is_placed_with_its_confidence(ask, publish, tmp_path):
    counter = f"f = open('{tmp_path}/' + VERSION, 'a'); f.write('x'); assert f.tell() % 2, 'unlucky'"
    publish("lib", {"1.0": "", "1.1": counter, "1.2": counter})
    done = ask("1.0", "1.2", "--repeat", "2")
    assert (done.pair, done.json["confidence"] >= 0.99) == (["1.0", "1.1"], True)
    assert any(note.startswith("Confidence 99") for note in done.json["notes"])


def test_all_probes_have_the_newer_ends_date_setuptools_and_the_same_other_packages(ask, publish):
    publish("setuptools", {"60.0": ""})
    publish("dep", {"1.0": "", "2.0": ""})
    publish("dep", {"1.5": "", "3.0": ""}, uploaded="2021-06-01T00:00:00Z")
    holds = "import dep, setuptools; assert dep.VERSION == '2.0'"
    publish("lib", {"1.0": holds}, requires=["dep"])
    publish("lib", {"1.1": holds}, requires=["dep"], uploaded="2024-01-01T00:00:00Z")  # A late back-port.
    publish("lib", {"2.0": BROKEN}, requires=["dep"], uploaded="2021-03-04T05:06:07Z")

    done = ask("1.0", "2.0")

    assert (done.pair, done.json["as_of"], len(done.json["changes"])) == (["1.1", "2.0"], "2021-03-04", 1)
    assert "as of 2021-03-04, the date of the newer end" in done.json["notes"][0]
    dated = ask("1.0", "2.0", "--as-of", "2020-06-01")
    assert (dated.pair, "2020-06-01: lib 1.1." in dated.json["notes"][0]) == (["1.0", "2.0"], True)


def test_the_date_moves_on_for_a_pin_or_a_dependency_that_came_later(ask, publish):
    publish("lib", {"1.0": "", "2.0": BROKEN}, requires=["dep"])
    publish("dep", {"1.0": ""}, uploaded="2020-01-03T00:00:00Z")
    publish("tool", {"1.0": ""}, uploaded="2022-02-02T00:00:00Z")
    assert ask("1.0", "2.0").json["as_of"] == "2020-01-08"
    assert ask("1.0", "2.0", "--with", "tool==1.0").json["as_of"] == "2022-02-02"


def test_the_markdown_has_a_matrix_that_shows_the_pair_and_nothing_of_this_machine(project, ask, publish, cache):
    publish("dep", {"1.0": "", "2.0": ""})
    publish("lib", {"1.0": ""}, requires=["dep"])
    publish("lib", {"1.0.1": BROKEN}, requires=["dep<2"], uploaded="2022-01-01T00:00:00Z")
    project.write("repro.py", "import mine")
    project.write("mine.py", "import lib\nlib.check()")
    secrets = ["--env=HF_TOKEN=hunter2", "--env=DATA=db://me:hunter2@db/x"]
    done = ask("1.0", "1.0.1", "--format=markdown", "--as-of=2021-01-01", *secrets)
    project.write("matrix.yaml", re.search(r"```yaml\n(.*?)```", done.out, re.DOTALL)[1])

    assert project.run().by("lib") == {"1.0": "pass", "1.0.1": "fail"}
    assert "TypeError: no such option: lib/__init__.py" in done.out and "lib.check()" in done.out
    assert not any(private in done.out for private in ("hunter2", str(cache.parent), str(project.folder)))


def test_interpreters_are_searched_and_a_package_that_moved_with_them_is_tested(project, ask, publish):
    publish("lib", {"1.0": "", "2.0": BROKEN})
    split = ["--with", "lib<2; python_version < '3.8'", "--with", "lib"]
    done = ask("3.7", "3.10", *split, package="python")
    assert (done.pair, done.json["blame"]) == (["3.7", "3.10"], {"packages": ["lib"], "how": "tested"})

    project.write("repro.py", "from collections import Iterable")
    done = ask("3.7", "3.10", *split, package="python")
    assert (done.json["blame"]["packages"], done.json["requirement"]) == (["python"], "python<3.10")


def test_a_source_that_stops_compiling_is_found_through_its_build_scenario(project, index):
    sources.publish_torch(index, "1.13.1")
    for version, c in {"1.0.0": sources.C, "1.1.0": "#error too new", "1.2.0": "#error too new"}.items():
        sources.publish_ext(index, version, c=c)
    project.matrix("requires: [torch]\nmatrix: {ext: 1.0.0}" + sources.BUILD, s="import ext")
    done = project.bisect("build", "--package=ext", "--good=1.0.0", "--bad=1.2.0")
    assert (done.pair, "#error too new" in done.json["reason"]) == (["1.0.0", "1.1.0"], True)


def test_each_release_gets_the_dependencies_that_a_fresh_install_of_it_would(ask, publish):
    publish("dep", {"1.0": BROKEN, "2.0": ""})
    for version, requires in {"1.0": "dep<2", "2.0": "dep", "3.0": "dep", "4.0": "dep>=2"}.items():
        publish("lib", {version: "import dep; dep.check()"}, requires=[requires], yanked=version == "2.0")
    done = ask("4.0", "1.0")
    assert (done.pair, done.json["blame"]["packages"], done.json["requirement"]) == (
        ["2.0", "1.0"],
        ["dep"],
        "lib==2.0",
    )
