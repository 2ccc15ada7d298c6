"""Each public bug report's fault shows as it did for its author, beside a result that passes."""

import pytest

pytestmark = pytest.mark.torch

MESSAGE = "MisconfigurationException: No supported gpu backend found!"


def test_by_default_lightning_1_7_7_passes_where_1_8_6_finds_no_gpu_and_horovod_is_compiled_once_and_last(shipped):
    done = shipped.run("--locked", "--gpus", "simulated")

    lightning = [result for result in done.results if result["suite"] == "lightning"]
    failed = {}
    for result in lightning:
        if result["outcome"] == "fail":
            axes = result["axes"]
            failed[result["scenario"], axes["cuda"], axes["pytorch-lightning"]] = result["reason"]
    assert failed == {
        ("gpu-backend-uuid", "cu113", "1.8.6"): MESSAGE,
        ("gpu-backend-uuid", "cu116", "1.8.6"): MESSAGE,
        ("gpu-backend-uuid", "cu117", "1.7.7"): MESSAGE,
        ("gpu-backend-uuid", "cu117", "1.8.6"): MESSAGE,
        ("early-cuinit", "cu113", "1.7.7"): MESSAGE,
        ("early-cuinit", "cu116", "1.7.7"): MESSAGE,
    }
    assert sum(result["outcome"] == "pass" for result in lightning) == 30
    loaded = {result["axes"]["cuda"]: result["probe"]["cuda"] for result in lightning if result["probe"]}
    assert loaded == {"cu113": "11.3.109", "cu116": "11.6.55", "cu117": "11.7"}

    horovod = done.results[len(lightning) :]
    assert [result["outcome"] for result in horovod] == ["pass"] * 12
    builds = [result["probe"]["builds"]["horovod"] for result in horovod]
    assert builds == builds[:1] * 12
    assert done.err.count("Compiling") <= 1
    assert builds[0]["compilers"]["nvcc"] == "12.0.76"
    assert builds[0]["carries"] == ["libcudart.so.12"]
    assert "lightning-cu102" in done.err  # It names the suites that weren't run.
    assert done.status == 0


PASS = ""  # A result that passes has no reason.
LIGHTNING = "--where=pytorch-lightning="


@pytest.mark.parametrize(
    ("selection", "reasons"),
    [
        (f"lightning-mig --where=cuda=cu102 {LIGHTNING}1.7.7,1.8.0", [PASS, PASS, PASS, MESSAGE]),
        (f"lightning-mig -k mig --where=cuda=cu116,cu117 {LIGHTNING}1.9.5", [PASS, MESSAGE, PASS]),
        (f"lightning-cu102 -k early-cuinit -k no-fork {LIGHTNING}1.7.7", [MESSAGE, PASS]),
        (f"lightning-notebook {LIGHTNING}1.8.6", [PASS, "only supported with GPUs", "re-initialize CUDA", PASS]),
        (f"lightning-ddp {LIGHTNING}0.9.0,1.0.3,1.0.4", ["invalid device ordinal", PASS, PASS, "timeout", PASS, PASS]),
        (f"lightning-ddp-gloo {LIGHTNING}0.9.0,1.0.3", ["invalid device ordinal", PASS, PASS, "timeout"]),
        ("device-order", [PASS, "the wrong GPU is used"]),
        ("jax-stub", ["No visible GPU devices"]),
        ("torch-stub", [PASS, "torch finds no GPU"]),
        ("ray-jax", ["Ray counts 1 GPU, and jax sees 0"]),
        ("ray-torch", [PASS, "Ray counts 1 GPU, and torch sees 0"]),
        ("ray --where=ray=1.12.1,1.13.0", ["invalid literal for int()", PASS]),
        ("rendezvous", ["No rendezvous handler for env://", PASS]),
        ("nccl -k nccl-stub", ["ncclCommInitAll says"] * 2),
        ("horovod-nccl --where=cuda=cu117 --where=horovod=0.28.1 -k allreduce-nccl -k unbatched", [PASS] * 3),
        ("deepmd", [PASS, PASS, "2 workers said: Switch to serial execution"]),
        ("deepmd-torch-horovod", [PASS, "2 workers said: Switch to serial execution"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_a_fault_shows_its_symptom_and_its_cure_passes(shipped, selection, reasons):
    done = shipped.run("--locked", "--gpus=simulated", "--suite", *selection.split())
    assert [result["outcome"] for result in done.results] == ["fail" if reason else "pass" for reason in reasons]
    for reason, result in zip(reasons, done.results, strict=True):
        assert reason in result["reason"]
    assert done.status == 0


def test_bisect_names_the_torch_that_cured_ddp_on_windows(shipped):
    done = shipped.bisect("--suite=rendezvous", "ddp-cpu", "--package=torch", "--bad=1.7.1", "--good=1.8.1")
    assert (done.json["bad"], done.json["good"], done.json["runtime"]) == ("1.7.1", "1.8.0", "wine")


def test_deepmds_workers_that_meet_over_gloo_dont_pass_for_ones_that_met_over_mpi(shipped):
    source = (shipped.folder / "scenarios/deepmd_train.py").read_text()
    shipped.write("gloo.py", source.replace('"horovodrun", ', '"horovodrun", "--gloo", '))
    scenario = shipped.scenario("deepmd", "dp-train") | {"script": "gloo.py"}
    done = shipped.run_instead("deepmd", {"gloo": scenario})
    assert "summed over MPI 0 times" in done.by("scenario", "reason")["gloo"]
