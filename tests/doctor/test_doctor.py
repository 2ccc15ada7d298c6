import shutil

import pytest

from harness.gpus import stub
from tests.world.index import torch_files


def problems(project, *arguments):
    done = project.cumatrix("doctor", "--format=json", *arguments)
    findings = [each for each in done.json["findings"] if each["topic"] != "disk"]
    assert all(each["do"] for each in findings if each["level"] != "ok")
    assert done.status == any(each["level"] == "problem" for each in done.json["findings"])
    return [f"{each['found']} {each['do']}" for each in findings if each["level"] == "problem"]


def torch(cuda, archs=("sm_80",), count=4):
    files = torch_files("1.13.1", cuda)
    files["torch/__init__.py"] += (
        f"cuda = types.SimpleNamespace(device_count=lambda: {count}, get_arch_list=lambda: {archs})"
    )
    return "torch", "1.13.1", files


@pytest.mark.parametrize(
    ("flags", "variables", "said"),
    [
        ([], {}, None),
        ([], {"CUDA_VISIBLE_DEVICES": "2,3"}, None),
        ([], {"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
        ([], {"CUDA_VISIBLE_DEVICES": "0,7"}, "`7` in `0,7` names no GPU"),
        ([], {"CUDA_VISIBLE_DEVICES": "1,1"}, "names a GPU twice"),
        ([], {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, "Set CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        (["-DNVML_STATUS=18"], {}, "no working driver"),
        (["-DLOST=1"], {}, "NVML lists 4 GPUs, and CUDA 3"),
    ],
)
def test_the_machine_is_explained(project, hardware, flags, variables, said):
    hardware(*flags)
    project.env |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | variables
    assert [said in problem for problem in problems(project)] == ([True] if said else [])


def test_a_stub_that_shadows_the_driver_is_named(project, hardware, cache, tmp_path):
    project.matrix("scenarios: {s: {command: [python, -V], gpus: {driver: stub}}}")
    project.run()
    hardware()
    (tmp_path / "stubs").mkdir()
    shutil.copy(next(cache.glob(f"packages/{stub.PACKAGE.name}*/**/libcuda.so")), tmp_path / "stubs/libcuda.so.1")
    project.env["LD_LIBRARY_PATH"] = f"{tmp_path}/stubs:{project.env['LD_LIBRARY_PATH']}"
    (problem,) = problems(project)
    assert f"{tmp_path}/stubs/libcuda.so.1 is NVIDIA's link stub" in problem


UNDEFINED = {"horovod/torch.py": "raise ImportError('undefined symbol: _ZN2at6Tensor')"}


@pytest.mark.parametrize(
    ("packages", "variables", "said"),
    [
        ([torch("11.7"), ("horovod", "0.28.1", {"horovod/torch.py": "gloo_built = lambda: True"})], {}, None),
        ([torch("11.7", ["sm_60", "compute_60"])], {}, None),
        ([torch(None)], {}, "is built for no GPU"),
        ([torch("10.2", ["sm_70", "sm_86"])], {}, "has no kernels for Double (sm_80)"),
        ([torch("13.0")], {}, "needs a newer driver"),
        ([torch("11.7", count=0)], {}, "counts 0 GPUs, and CUDA has 4"),
        ([torch("11.7"), ("horovod", "0.28.1", UNDEFINED)], {}, "or for another: ImportError: undefined symbol"),
        ([("pytorch-lightning", "1.8.6", {})], {"CUDA_VISIBLE_DEVICES": "0"}, None),
        (
            [("pytorch-lightning", "1.8.6", {})],
            {"CUDA_VISIBLE_DEVICES": "GPU-d0000000-0000-0000-0000-000000000000"},
            "Upgrade Lightning to 1.9.4",
        ),
        ([("pytorch-lightning", "0.8.5", {})], {"CUDA_VISIBLE_DEVICES": "2,3"}, "invalid device ordinal"),
        ([("ray", "1.12.1", {})], {"RAY_ADDRESS": "127.0.0.1"}, "has no port"),
    ],
)
def test_an_environment_is_explained(project, hardware, theirs, packages, variables, said):
    python = theirs(*packages)
    hardware()
    project.env |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | variables
    assert [said in problem for problem in problems(project, "--python", python)] == ([True] if said else [])


@pytest.mark.docker
def test_an_engine_with_no_toolkit_is_a_problem_only_beside_gpus(in_docker, hardware):
    assert problems(in_docker) == []
    hardware()
    in_docker.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    assert ["Container Toolkit isn't installed" in problem for problem in problems(in_docker)] == [True]
