"""The repository as its users meet it."""

import ast
import json
import subprocess
import sys
import sysconfig
import venv

from uv import find_uv_bin

from harness.system import disk
from tests.world.index import torch_files
from tests.world.project import finish

ROOT = disk.PACKAGE.parent

PIPELINE = """
    __init__ __version__ errors reasons system progress incell frameworks matrix known_faults environments
    runtimes environments.compile gpus simulator selftest jobs execution scheduling results init doctor workspace
    session scheduling.slurm.node scheduling.slurm.peer scheduling.slurm.survey bisect reporting api cli __main__
""".split()  # noqa: SIM905


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def step_of(module):
    return max((step for step in PIPELINE if f"{module}.".startswith(f"{step}.")), key=len)


def test_imports_follow_the_pipeline_one_way():
    for path in disk.PACKAGE.rglob("*.py"):
        step = step_of(".".join(path.relative_to(disk.PACKAGE).with_suffix("").parts))
        used = {step_of(name.removeprefix("harness.")) for name in imports(path) if name.startswith("harness.")}
        assert used <= set(PIPELINE[: PIPELINE.index(step) + 1]), path


def test_code_that_runs_inside_cells_needs_only_the_standard_library_of_python_3_7():
    visited = ("torch", "pytest", "_pytest")  # Our code for each of these runs only once that has been imported.
    folders = [disk.INCELL, disk.PACKAGE / "simulator/driver", disk.PACKAGE / "selftest/suite"]
    for path in [path for folder in folders for path in folder.rglob("*.py")]:
        ast.parse(path.read_text(), feature_version=(3, 7))
        has_siblings = "TYPE_CHECKING = False" in path.read_text()
        siblings = ["harness", "capture", "processes", "startup", "supervise"] if has_siblings else []
        assert {name.split(".")[0] for name in imports(path)} <= {*sys.stdlib_module_names, *visited, *siblings}, path


def test_the_shipped_lock_is_current_and_nox_has_an_image_session_for_each_variant(project, index):
    shipped = ["-f", str(ROOT / "matrix.yaml"), "--locked", "--format", "json"]
    every = json.loads(project.cumatrix("plan", "--all", *shipped).out)["cells"]
    assert ({cell["state"] for cell in every}, index.requests) == ({"locked"}, [])
    assert "://" not in (ROOT / "matrix.lock").read_text()

    variants = {cell["axes"]["cuda"] for cell in json.loads(project.cumatrix("plan", *shipped).out)["cells"]}
    listed = subprocess.check_output([sys.executable, "-m", "nox", "--list", "--json", "-s", "images"], cwd=ROOT)
    assert {session["call_spec"]["cuda"] for session in json.loads(listed)} == variants == {"cu113", "cu116", "cu117"}


def test_a_built_wheel_runs_outside_the_checkout_with_the_built_in_variants(project, index, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (built,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "venv")
    install = [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--offline", "--no-deps", built]
    subprocess.run([*install, f"--python={tmp_path}/venv/bin/python"], check=True)
    # Our dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored, so the
    # checkout stays out of reach.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "venv/bin/uv").symlink_to(find_uv_bin())
    del project.env["PYTHONPATH"]
    project.command = [tmp_path / "venv/bin/cumatrix"]
    index.publish("torch", "1.13.1", files=torch_files("1.13.1", "11.7"))
    project.matrix("matrix: {cuda: cu117, torch: 1.13.1}\nscenarios: {s: {script: s.py, gpus: 1}}", s="import torch")

    done = finish(project.start("run", "--gpus", "simulated"))

    assert done.status == 0 and "cu117  1.13.1  pass" in done.out
    assert (site / "harness/images/Dockerfile").exists()
