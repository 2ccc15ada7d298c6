"""Running one rule, and what is saved of it."""

import os
import signal
import subprocess
import sys
import time

import pytest

from harness.errors import BadInput
from harness.selftest import recording
from harness.selftest.suite import machine as machines
from harness.selftest.suite import recording as saving
from harness.selftest.suite import rules, runner
from harness.selftest.suite.libraries import Library
from harness.selftest.suite.processes import on_ranks
from harness.selftest.suite.rule import Rule, equal
from harness.simulator.driver import libraries, unmodelled
from tests.selftest.committed import write_made_up
from tests.world.project import eventually, survivors

UUID = "GPU-0a1b2c3d-0000-0000-0000-000000000000"
MACHINE = machines.Machine(
    gpus=[machines.Gpu(UUID, 0, (9, 0), {"name": "NVIDIA H100", "capability": "9.0"}, None)],
    partitioned=[],
    has_mig=False,
    owns_every_gpu=True,
    why_not_hardware="it is made up",
    versions={"driver": "580.65.06", "torch": "2.5.1+built.by.alice"},
    paths={"runtime": "/home/alice/libcudart.so"},
    lacks={"nccl": "/home/alice/libnccl.so"},
)


def run(function, seconds=60, **needs):
    return runner.run(Rule("area/name", function, **needs), MACHINE, seconds)


@pytest.mark.parametrize(
    ("function", "outcome"),
    [
        (lambda machine: [equal(os.environ["CUDA_VISIBLE_DEVICES"], UUID)], "holds"),
        (lambda machine: [equal(1, 2), equal(1, 1)], "broken"),
        (lambda machine: [], "raised"),
        (lambda machine: 1 / 0, "raised"),
        (lambda machine: sys.exit(0), "raised"),
        (lambda machine: os._exit(0), "crashed"),
        (lambda machine: os.kill(os.getpid(), signal.SIGKILL), "crashed"),
        (lambda machine: on_ranks(2, lambda rank: os._exit(1) if rank else signal.pause()), "crashed"),
        (lambda machine: on_ranks(2, lambda rank: Library("libc.so.6").call("cuInit")), "not-run"),
    ],
)
def test_a_rule_holds_only_if_it_ends_and_every_check_does(function, outcome):
    assert run(function).outcome == outcome


@pytest.mark.parametrize(
    ("torch", "part", "name"), [("1.13.1", "torch", "0"), ("1.13.1", "driver", UUID), ("2.0.1", "torch", UUID)]
)
def test_a_gpu_is_named_by_index_for_a_torch_that_counts_none_by_uuid(torch, part, name):
    rule = Rule("area/name", lambda machine: [equal(os.environ["CUDA_VISIBLE_DEVICES"], name)], part=part)
    assert runner.run(rule, MACHINE._replace(versions={"torch": torch}), 60).outcome == "holds"


@pytest.mark.parametrize("needs", [{"gpus": 2}, {"part": "nccl"}])
def test_a_rule_is_not_run_on_a_machine_that_lacks_what_it_needs(needs):
    assert run(lambda machine: [equal(1, 1)], **needs).outcome == "not-run"


def test_a_rule_that_hangs_is_ended():
    assert run(lambda machine: time.sleep(600), seconds=0.05).outcome == "hung"


def test_a_rule_leaves_no_process_behind(tmp_path):
    def leave_one(machine):
        subprocess.Popen(["sh", "-c", "sleep 600; true", str(tmp_path)])
        yield equal(len(eventually(lambda: survivors(str(tmp_path)))) > 0, True)

    assert run(leave_one).outcome == "holds"
    eventually(lambda: not survivors(str(tmp_path)))


def test_a_rule_that_rests_on_an_unmodelled_call_doesnt_hold(tmp_path, monkeypatch):
    (tmp_path / "calls").touch()
    monkeypatch.setenv(unmodelled.FILE_VARIABLE, str(tmp_path / "calls"))
    assert run(lambda machine: [equal(unmodelled.Recorder().record("cuX was called"), None)]).outcome == "unmodelled"
    assert run(lambda machine: [equal(1, 1)]).outcome == "holds"


def test_the_suite_knows_where_the_simulator_keeps_its_runtime():
    assert machines.SIMULATOR_FOLDER_VARIABLE == libraries.FOLDER_VARIABLE
    assert machines.SIMULATOR_RUNTIME == libraries.RUNTIME


def test_a_recording_keeps_small_numbers_and_nothing_that_could_be_private(tmp_path):
    values = [[100, True, 3.5], UUID, b"alice", [1, "alice"], {"alice": 1}, 0x7F00_0000_0000, list(range(65))]
    checks = [equal(value, None) for value in values]
    results = {"area/name": runner.Result("broken", "/home/alice/x.py raised", checks)}
    path = tmp_path / "recording.json"

    saving.save(saving.make(MACHINE, results), str(path))

    recorded = recording.read(path)
    assert recorded.rules["area/name"].seen == [[100, True, 3.5], *[False] * 6]
    assert (recorded.versions["torch"], recorded.hardware) == ("2.5.1", False)
    assert "alice" not in path.read_text()
    assert "0a1b2c3d" not in path.read_text()


def test_every_rule_has_a_name_of_its_own_that_a_recording_can_hold(tmp_path):
    names = [rule.name for rule in rules.matching()]
    recorded = recording.read(write_made_up(tmp_path / "r.json", dict.fromkeys(names, "not-run")))
    assert list(recorded.rules) == names


@pytest.mark.parametrize(
    "keys",
    [
        {"host": "alice"},
        {"format": 2},
        {"hardware": "yes"},
        {"versions": {"torch": "2.5.1+alice"}},
        {"cards": [{"name": "T4", "capability": "7.5", "uuid": UUID}]},
        {"rules": {"a/b": {"outcome": "holds", "seen": [UUID]}}},
    ],
)
def test_a_file_with_anything_else_is_no_recording(tmp_path, keys):
    with pytest.raises(BadInput, match="no recording"):
        recording.read(write_made_up(tmp_path / "r.json", {}, **keys))
