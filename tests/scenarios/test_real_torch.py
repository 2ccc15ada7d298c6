"""The shipped scenarios and the simulator on real releases. These download torch, into the usual cache."""

import os
import shutil

import pytest
import yaml

from harness import disk
from tests.world.project import Project

pytestmark = pytest.mark.torch

ROOT = disk.PACKAGE.parent
MESSAGE = "MisconfigurationException: No supported gpu backend found!"


@pytest.fixture
def shipped(tmp_path):
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(ROOT / name, tmp_path)
    return Project(tmp_path, os.environ | {"PYTHONPATH": str(ROOT)})


def with_scenarios(project, scenarios):
    """The shipped cells, with other scenarios."""
    matrix = yaml.load((project.folder / "matrix.yaml").read_text(), yaml.BaseLoader)
    project.write("matrix.yaml", yaml.safe_dump(matrix | {"scenarios": scenarios}, sort_keys=False))


def test_lightning_1_7_7_passes_where_1_8_6_finds_no_gpu(shipped):
    done = shipped.run("--locked", "--gpus", "simulated")

    failed = {
        (result["scenario"], result["axes"]["cuda"], result["axes"]["pytorch-lightning"]): result["reason"]
        for result in done.results
        if result["outcome"] == "fail"
    }
    assert failed == {
        ("gpu-backend-uuid", "cu113", "1.8.6"): MESSAGE,
        ("gpu-backend-uuid", "cu116", "1.8.6"): MESSAGE,
        ("gpu-backend-uuid", "cu117", "1.7.7"): MESSAGE,
        ("gpu-backend-uuid", "cu117", "1.8.6"): MESSAGE,
        ("early-cuinit", "cu113", "1.7.7"): MESSAGE,
        ("early-cuinit", "cu116", "1.7.7"): MESSAGE,
    }
    assert sum(result["outcome"] == "pass" for result in done.results) == 21
    loaded = {result["axes"]["cuda"]: result["probe"]["cuda"] for result in done.results if result["probe"]}
    assert loaded == {"cu113": "11.3.109", "cu116": "11.6.55", "cu117": "11.7"}
    assert done.status == 0


def test_the_ddp_scenario_passes_on_cpus_and_fails_when_its_ranks_dont_share_gradients(shipped):
    source = (shipped.folder / "scenarios/ddp_train.py").read_text()
    silence = "    def on_train_start(self):\n        self.trainer.model.register_comm_hook(None, keep)\n\n"
    keep = "from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook as keep\n"
    shipped.write("deaf.py", keep + source.replace("    def training_step", silence + "    def training_step"))
    scripts = {"sound": "scenarios/ddp_train.py", "deaf": "deaf.py"}
    with_scenarios(shipped, {name: {"script": path, "args": "cpu", "gpus": 0} for name, path in scripts.items()})

    results = shipped.run("--locked", "--where", "cuda=cu113,cu117", "-j", "1").results

    assert {(result["scenario"], result["outcome"]) for result in results} == {("sound", "pass"), ("deaf", "fail")}
    assert all("weights differ" in result["reason"] for result in results if result["scenario"] == "deaf")


def test_real_torch_counts_simulated_gpus_and_leaves_a_mark_at_its_first_kernel(shipped):
    scripts = {
        "devices": """
            torch.manual_seed(0)
            torch.cuda.set_device(1)
            assert (torch.cuda.device_count(), torch.cuda.current_device()) == (2, 1)
            assert "simulated" in torch.cuda.get_device_name(0)
        """,
        "ordinal": "torch.cuda.set_device(2)",
        "fork": """
            torch.cuda.is_available()
            multiprocessing.get_context("fork").Pool(1).apply(torch.cuda.init)
        """,
        "tensor": "with contextlib.suppress(Exception): torch.ones(1).cuda()",
        "memory": "with contextlib.suppress(Exception): torch.cuda.init(), torch.cuda.memory_allocated()",
    }
    for name, body in scripts.items():
        path = shipped.write(f"{name}.py", body)
        path.write_text("import contextlib, multiprocessing, torch\n" + path.read_text())
    with_scenarios(shipped, {name: {"script": f"{name}.py", "gpus": 2} for name in scripts})

    for cuda in ("cu113", "cu117"):
        done = shipped.run("--locked", "--gpus=simulated", f"--where=cuda={cuda}", "--where=pytorch-lightning=1.9.5")
        outcomes, reasons = done.by("scenario"), done.by("scenario", "reason")
        assert outcomes == {"devices": "pass", "ordinal": "fail", "fork": "fail", "tensor": "skip", "memory": "skip"}
        assert "invalid device ordinal" in reasons["ordinal"]
        assert "Cannot re-initialize CUDA in forked subprocess" in reasons["fork"]
