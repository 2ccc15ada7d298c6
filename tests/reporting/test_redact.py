import json

import pytest

from harness.api import reports
from harness.reporting.scrubber import Scrubber
from harness.results.facts import Device, GpuFacts, NodeFacts, PrivateFacts, RuntimeFacts, SlurmFacts
from tests.reporting.made_up import result, run_of, store


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("/data/me/project/s.py", "./s.py"),
        ("-I/home/someone/include 2>/root/x", "-I~/include 2>~/x"),
        ("/var/cache/environments/0123456789abcdef/bin", "<cell>/bin"),
        ("/tmp/cumatrix-ab12/s/work", "<scratch>/work"),
        ("/tmp/pytest-of-me/x /tmp/torchinductor_me", "/tmp/pytest-of-user/x /tmp/torchinductor_user"),
        ("https://me:hunter2-x@tracker.example/1", "https://***@tracker.example/1"),
        ("https://mirror.example/a/simple/lib/", "<index>/simple/lib/"),
        ("on Box7.lab.example, not box77", "on <host>, not box77"),
        ("ghp_" + "A1" * 15, "***"),
        ("Authorization: Bearer abcdef1234567890", "Authorization: Bearer ***"),
        ("DB_PASSWORD=opensesame", "DB_PASSWORD=***"),
    ],
)
def test_what_is_private_is_replaced(private, public):
    assert Scrubber({"/data/me/project": "."}, hosts=["box7"]).scrub(private) == public


def test_a_published_run_names_no_gpu_node_host_folder_or_registry():
    gpu = Device(index=0, ordinal=0, uuid="GPU-d0", name="H100", capability="9.0")
    build_variables = {"LICENSE_TOKEN": "inside", "SDK": "/data/me/project/sdk"}
    run = run_of(
        [result("fail", reason="node7 lost login3 in /data/me/project", node="node7", gpus="real")],
        file="/data/me/project/matrix.yaml",
        gpus=GpuFacts("real", "550", [gpu]),
        runtime=RuntimeFacts("docker", "1", "registry.example/base:1"),
        slurm=SlurmFacts(
            flags=["--account", "budget"], nodes={"node8": NodeFacts(None, [])}, warnings=["node8 is odd"]
        ),
        private=PrivateFacts({"/data/me/project": "."}, "login3", "/data/me/project"),
        recipes={"id": {"tools": [], "bound": [], "wheels": [], "env": build_variables, "check": "import ext"}},
    )
    text = reports.report(run, format="json").text
    for private in ("GPU-d0", "node7", "node8", "login3", "/data/me", "registry.example", "budget", "inside"):
        assert private not in text
    assert json.loads(text)["results"][0]["on"] == "1 x H100"


def test_a_log_outside_the_runs_folder_is_never_published(tmp_path):
    run = run_of([result(log="../diary"), result(scenario="t", log="link")])
    folder = store(run, tmp_path / "run", log="dear diary")
    (folder / "link").unlink()
    (folder / "link").symlink_to(tmp_path / "diary")
    assert (folder / "link").read_text() == "dear diary"
    assert "dear diary" not in reports.report(folder, format="json").text
