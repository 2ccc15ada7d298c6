"""A report's install commands: what they say, and that they work when they are copied from the site and pasted."""

import dataclasses
import json
import os
import subprocess

import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from harness.api import reports
from tests.reporting.browsing import served
from tests.reporting.made_up import STORED_RUN, environment, plan_of, result, run_of
from tests.world import forge
from tests.world.index import Index
from tests.world.parts import program
from tests.world.project import Project
from tests.world.sources import BUILD, publish_ext, publish_torch

AS_OF = "2023-06-30T23:59:59+00:00"


def package(name, version="1.0", source="pypi", **fields):
    defaults = {"build": "0", "sha256": "0", "distribution": name, "layer": "rest"}
    return {"name": name, "version": version, "source": source} | defaults | fields


def recipe(**fields):
    return {"tools": [], "bound": [], "wheels": [], "env": {}, "check": "import it"} | fields


def made_up_run(*packages, names=("lib",), as_of=AS_OF, recipes=None):
    """Return a run whose one cell has `lib`, its dependency `helper`, and these packages."""
    passed = result(axes={"lib": "1.0"}, environment="e")
    plan = [dataclasses.replace(cell, as_of=as_of, requested=names) for cell in plan_of([passed])]
    environments = {"e": {"packages": [*environment(lib="1.0", helper="2.0")["packages"], *packages]}}
    return run_of([passed], plan=plan, environments=environments, recipes=recipes)


def reported_cell(run):
    (cell,) = json.loads(reports.report(run, format="json").text)["cells"]
    return cell


def commands(run):
    return [step["command"] for step in reported_cell(run)["instructions"]["steps"]]


def test_the_short_command_names_what_was_asked_for_and_the_released_key_still_pins_everything():
    run = made_up_run(package("torch"), package("jax"), names=["lib", "jax[cuda12]", "jax[tpu]"])
    (command,) = commands(run)
    assert command.endswith("--exclude-newer 2023-06-30T23:59:59Z lib==1.0 'jax[cuda12,tpu]==1.0' torch==1.0")
    assert command in reports.report(run, format="markdown").text
    assert reported_cell(run)["install"] == (
        "uv venv --python 3.10 cell && "
        "uv pip install --python ./cell --no-deps lib==1.0 helper==2.0 jax==1.0 torch==1.0"
    )


def test_a_date_after_the_run_admits_no_release_that_the_run_could_not_have_seen():
    assert "--exclude-newer 2030-01-01T00:00:00Z" in commands(made_up_run(as_of="2031-01-01T00:00:00+00:00"))[0]


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(made_up_run(names=None), id="no request"),
        pytest.param(made_up_run(package("mine", source="git")), id="a commit, whose dependencies uv can't learn"),
        pytest.param(made_up_run(package("ext", recipe="gone")), id="a source build with no recipe"),
    ],
)
def test_every_package_is_pinned_where_a_date_is_not_enough(run):
    (command,) = commands(run)
    assert command.endswith("--no-deps lib==1.0 helper==2.0")


def test_a_released_run_gets_commands_that_pin_its_packages():
    document = json.loads(reports.report(STORED_RUN, format="json").text)
    passed = [cell for cell in document["cells"] if cell["passed"]]
    assert passed
    for cell in passed:
        (step,) = cell["instructions"]["steps"]
        assert step["command"].split() == cell["install"].split()


def test_only_torch_comes_from_its_own_index_and_no_date_holds_it_back():
    (command,) = commands(made_up_run(package("torch", "2.8.0+cu126", "pytorch/cu126"), package("triton")))
    _, torch, rest = command.split(" &&\n")
    assert torch.endswith("--no-deps --torch-backend cu126 torch==2.8.0+cu126")
    assert rest.endswith("2023-06-30T23:59:59Z lib==1.0 torch==2.8.0+cu126")


def test_a_build_comes_after_the_one_that_it_is_compiled_against():
    recipes = {"a": recipe(bound=[package("base")]), "b": recipe(), "c": recipe(bound=[package("mine")])}
    built = [package("above", recipe="a"), package("base", recipe="b"), package("stranded", recipe="c")]
    instructions = reported_cell(made_up_run(*built, package("mine", source="git"), recipes=recipes))["instructions"]
    assert [step["title"] for step in instructions["steps"][1:-1]] == ["Compile base 1.0", "Compile above 1.0"]
    assert [note.split()[0] for note in instructions["notes"][1:]] == ["mine", "stranded"]


def test_a_builds_variables_reach_it_as_they_were_written(tmp_path):
    variables = {"FLAGS": "-I$CELL/include -L${TOOLS}/lib '$(false)' $HOME", "EMPTY": "", "API_TOKEN": "opensesame"}
    run = made_up_run(package("ext", recipe="r"), recipes={"r": recipe(env=variables)})
    folder = tmp_path / "a folder"
    folder.mkdir()
    # The variables are all that is under test, so printenv takes the installer's place.
    script = commands(run)[1].partition("uv pip install")[0] + "printenv FLAGS EMPTY API_TOKEN"
    assert subprocess.check_output(["bash", "-c", script], cwd=folder, text=True).splitlines() == [
        f"-I{folder}/cell/include -L{folder}/tools/ext/lib '$(false)' $HOME",
        "",
        "***",
    ]
    assert "API_TOKEN" in reported_cell(run)["instructions"]["notes"][1]


def test_a_reports_json_keeps_what_its_commands_are_made_from(tmp_path):
    tools = [package("cc", source="conda-forge/linux-64"), package("libcc", source="conda-forge/linux-64")]
    run = made_up_run(package("ext", recipe="r"), recipes={"r": recipe(tools=tools, requested=["cc"])})
    (file,) = reports.report(run, format="json", out=tmp_path / "report.json").files
    assert commands(file) == commands(run)
    assert commands(file)[1].splitlines()[0].endswith("conda-forge cc==1.0 &&")


def test_a_line_break_in_a_run_adds_no_line_to_a_lock_file(tmp_path):
    reports.report(made_up_run(package("odd", "1.0\n--pre")), format="html", out=tmp_path)
    (file,) = tmp_path.glob("locks/*")
    assert not [line for line in file.read_text().splitlines() if line.startswith("-")]


MATRIX = """
python: 3.7
as-of: 2021-12-31
requires: [undeclared]
scenarios: {works: {script: works.py}}
suites:
  wheels:
    matrix: {cuda: [cu117], torch: [1.13.1], lib: [1.0.0]}
  conda:
    torch-from: conda-forge
    matrix: {cuda: [cu113], torch: [1.11.0], lib: [1.0.0]}
  compiled:
    matrix: {cuda: [cu117], torch: [1.13.1], ext: [1.0.0], lib: [2.0.0]}
"""

SCENARIO = """
    import helper, lib, torch, undeclared
    print("helper", helper.VERSION, "torch", torch.__version__)
    if lib.VERSION == "2.0.0":
        import ext
        print("built for", ext.BUILT_FOR)
    if torch.__version__ == "1.11.0":
        import numpy
        print("numpy", numpy.VERSION, "from", numpy.FROM)
"""

PRINTED = {
    "wheels": "torch 1.13.1\n",
    "conda": "torch 1.11.0\nnumpy 1.21.0 from conda\n",
    "compiled": "torch 1.13.1\nbuilt for 1131\n",
}


@pytest.fixture(scope="module")
def published(tmp_path_factory, channel, cache):
    """A project with a real run, whose index has had new releases since."""
    program("gcc", "gcc")
    index = Index(channel)
    project = Project.apart(tmp_path_factory.mktemp("published"), index, cache)
    publish_torch(index, "1.13.1")
    publish_ext(index)
    index.publish("lib", "1.0.0", requires=["helper"])
    index.publish("lib", "2.0.0", requires=["helper", "ext"])
    index.publish("helper", "1.0")
    index.publish("undeclared", "1.0")
    project.write("matrix.yaml", MATRIX + BUILD)
    project.write("works.py", SCENARIO)
    done = project.run("--out", "run")
    assert done.status == 0
    project.python_folder = cache / "environments" / done.results[0]["environment"] / "bin"

    broken = {"helper/__init__.py": "raise ImportError('too new')"}
    index.publish("helper", "2.0", files=broken, uploaded="2022-01-01T00:00:00Z")
    # A mirror may gain an old release late. Only the lock keeps that one out.
    index.publish("helper", "1.1", uploaded="2021-01-01T00:00:00Z")
    project.index = index
    yield project
    index.close()


@pytest.fixture
def paste(published, tmp_path):
    """A function that runs text in bash, in a folder that starts empty, and then runs the scenario in its `./cell`."""
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "uv").symlink_to(find_uv_bin())
    (programs / "micromamba").symlink_to(forge.folder("micromamba") / "micromamba")
    (programs / "python3.7").symlink_to(published.python_folder / "python3.7")
    env = {
        "PATH": f"{programs}:{os.defpath}",
        "HOME": str(tmp_path / "home"),
        "LANG": "C.UTF-8",
        "UV_DEFAULT_INDEX": f"{published.index.url}/simple",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "MAMBA_CHANNEL_ALIAS": published.index.url,
        "MAMBA_NO_RC": "true",
    }
    folder = tmp_path / "empty"
    folder.mkdir()

    def run(*texts):
        for text in texts:
            subprocess.run(["bash", "-c", text], cwd=folder, env=env, check=True)
        scenario = [folder / "cell/bin/python", published.folder / "works.py"]
        return subprocess.run(scenario, env=env, capture_output=True, text=True, check=False)

    run.folder = folder
    return run


@pytest.fixture(scope="module")
def site(published):
    reports.report(published.folder / "run", format="html", out=published.folder / "site")
    return published.folder / "site"


@pytest.fixture
def advice_for(visit, site):
    """A function that opens the site, and returns its install advice for a suite."""
    with served(site) as address:

        def find(suite):
            page = visit(f"for={suite}", address, permissions=["clipboard-read", "clipboard-write"])
            advice = page.locator(".install")
            expect(advice).to_contain_text(f"passed in {suite}")
            return advice

        yield find


def copied(part):
    """Press each Copy button that shows in a part of a page, and return what each put on the clipboard."""
    texts = []
    for command in part.locator(".command:visible").all():
        button = command.get_by_role("button")
        button.click()
        expect(button).to_have_text("Copied")
        texts.append(part.page.evaluate("navigator.clipboard.readText()"))
    return texts


@pytest.mark.browser
@pytest.mark.xdist_group("published")
@pytest.mark.parametrize("suite", PRINTED)
def test_the_copied_commands_make_an_environment_in_which_the_scenario_passes(advice_for, paste, suite):
    texts = copied(advice_for(suite))
    assert len(texts[0]) < 300
    assert "helper" not in "".join(texts)
    scenario = paste(*texts)
    assert (scenario.returncode, scenario.stdout) == (0, f"helper 1.1 {PRINTED[suite]}")


@pytest.mark.browser
@pytest.mark.xdist_group("published")
@pytest.mark.parametrize("suite", PRINTED)
def test_the_downloaded_lock_gives_the_very_packages_that_passed(advice_for, paste, published, suite):
    exact = advice_for(suite).locator("details")
    exact.locator("summary").click()
    with exact.page.expect_download() as download:
        exact.get_by_role("link", name="lock-").click()
    lock = paste.folder / download.value.suggested_filename
    download.value.save_as(lock)
    assert "://" not in lock.read_text()

    scenario = paste(*copied(exact))

    assert (scenario.returncode, scenario.stdout) == (0, f"helper 1.0 {PRINTED[suite]}")
    run = reports.load(published.folder / "run")
    tested = run.packages(next(passed for passed in run.results if passed.suite == suite))
    from_conda = {f"{p['name']}-{p['version']}-{p['build']}" for p in tested if p["source"].startswith("conda")}
    assert {path.stem for path in paste.folder.glob("cell/conda-meta/*.json")} == {*from_conda, "pip-20.0-0"}


@pytest.mark.xdist_group("published")
def test_without_its_date_the_same_command_gives_a_broken_environment(published, paste):
    """This shows that the tests above would notice a release that got in."""
    document = json.loads(reports.report(published.folder / "run", format="json", suites="wheels").text)
    (step,) = document["cells"][0]["instructions"]["steps"]
    scenario = paste(step["command"].replace("--exclude-newer 2021-12-31T23:59:59Z", ""))
    assert "ImportError: too new" in scenario.stderr
