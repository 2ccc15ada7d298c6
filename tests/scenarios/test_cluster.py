"""The founding case on two nodes, in Apptainer, on real releases."""

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.apptainer]

CELLS = ["--locked", "--suite=lightning", "--where=cuda=cu116", "--where=pytorch-lightning=1.7.7,1.8.6"]
THERE = ["--slurm", "--runtime=apptainer", "--base-image=host", "--gpus=simulated"]


@pytest.fixture
def shipped(shipped, cluster, apptainer):
    shipped.env |= {"SLURM_CONF": cluster.env["SLURM_CONF"], "PATH": f"{shipped.env['PATH']}:{apptainer}"}
    return shipped


def test_lightning_1_7_7_against_1_8_6_gives_the_local_table(shipped):
    local, there = shipped.run(*CELLS, "--gpus=simulated"), shipped.run(*CELLS, *THERE)
    keys = ("scenario", "axes", "outcome", "expected", "reason", "gpus", "probe")
    first, second = ([[each[key] for key in keys] for each in done.results] for done in (local, there))
    assert (there.status, second) == (0, first)
    assert [each["outcome"] for each in there.results if each["scenario"] == "gpu-backend-uuid"] == ["pass", "fail"]
    assert {each["node"] for each in there.results if each["outcome"] != "skip"} == {"n1", "n2"}


def test_and_a_bisect_finds_1_8_0(shipped):
    search = ["gpu-backend-uuid", "--where=cuda=cu116", "--package=pytorch-lightning", "--good=1.7.7", "--bad=1.8.6"]
    done = shipped.bisect(*search, *THERE)
    assert (done.pair, done.json["runtime"], "to Slurm" in done.err) == (["1.7.7", "1.8.0"], "apptainer", True)
