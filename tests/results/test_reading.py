import dataclasses
import json
import shutil

import pytest

from harness.errors import BadInput
from harness.reasons import ReasonCode
from harness.results import reading
from harness.results.facts import Device, GpuFacts, NodeFacts, RunFacts, ShardFacts, SlurmFacts
from tests.reporting.made_up import STORED_RUN, mixed_run, result, run_of, store


@pytest.mark.parametrize("folder", [STORED_RUN, STORED_RUN.parents[1] / "detached-1"], ids=["finished", "detached"])
def test_the_facts_of_a_stored_run_are_written_back_key_for_key(folder):
    stored = json.loads((folder / "run.json").read_text())
    written = json.loads(reading.read(folder).render())
    del stored["results"], written["results"]
    assert written == {"slurm": None, "fail_on": [], "partial_jobs": [], "settings": {}} | stored


def test_the_facts_of_a_cluster_and_of_real_gpus_survive_a_round_trip():
    gpu = Device(index=0, ordinal=0, uuid="GPU-1", name="H100", capability="9.0")
    node = NodeFacts("550", [Device(name="H100", capability="9.0")])
    facts = dataclasses.replace(
        mixed_run().facts,
        gpus=GpuFacts("real", "550", [gpu]),
        shard=ShardFacts(1, 2, "batch"),
        slurm=SlurmFacts(flags=["--slurm"], nodes={"n1": node}, warnings=[]),
    )
    document = json.loads(json.dumps(facts.as_json()))
    read = RunFacts.from_json(document)
    assert (read.gpus, read.shard, read.slurm) == (facts.gpus, facts.shard, facts.slurm)
    assert list(document["gpus"]["devices"][0]) == ["index", "ordinal", "uuid", "name", "capability", "minor"]
    assert document["slurm"]["nodes"] == {"n1": {"driver": "550", "gpus": [{"name": "H100", "capability": "9.0"}]}}


def test_an_early_run_opens_with_the_same_id_each_time():
    document = json.loads((STORED_RUN / "run.json").read_text())
    for key in ("id", "plan", "private", "about", "consecutive", "shard", "tests", "recipes"):
        document.pop(key, None)
    assert RunFacts.from_json(document).id == RunFacts.from_json(document).id != ""
    assert {stored.reason_code for stored in reading.read(STORED_RUN).results} == {ReasonCode.UNRECORDED}


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda run: run.update(format=2), "format 2"),
        (lambda run: run.pop("format"), "`format`"),
        (lambda run: run.pop("machine"), "`machine`"),
        (lambda run: run["gpus"].update(kind="imagined"), "`gpus.kind`"),
        (lambda run: run.update(started="2030-01-01T00:00:00+01:00"), "`started`"),
        (lambda run: run["suites"].update({"../up": []}), "../up"),
        (lambda run: run.update(environments={}), "1.0"),
        (lambda run: run["results"][3].update(outcome="fine"), "`3.outcome`"),
        (lambda run: run["results"][3].update(probe={"torch": "1"}), "`torch`"),
        (lambda run: run["results"][3].update(scenario="unplanned"), "stack/unplanned"),
    ],
)
def test_a_damaged_or_newer_run_is_refused_by_its_path_and_what_is_wrong(tmp_path, damage, named):
    file = store(mixed_run(), tmp_path) / "run.json"
    document = json.loads(file.read_text())
    damage(document)
    file.write_text(json.dumps(document))
    with pytest.raises(reading.Unreadable) as caught:
        reading.read(tmp_path)
    assert str(tmp_path) in str(caught.value)
    assert named in caught.value.problem
    assert str(tmp_path) not in caught.value.problem


def test_a_killed_run_is_read_from_its_jobs_folders(tmp_path):
    run = run_of([result(), result(scenario="t", test="t.py::a"), result(scenario="t", test="t.py::b")])
    store(run, tmp_path)
    document = json.loads(run.render()) | {"finished": None, "results": []}
    (tmp_path / "run.json").write_text(json.dumps(document))
    assert reading.read(tmp_path).results == run.results
    shutil.rmtree((tmp_path / run.results[0].log).parent)
    assert reading.read(tmp_path).results == run.results[1:]


def test_there_is_no_latest_run_in_an_empty_folder(tmp_path):
    with pytest.raises(BadInput, match="reports/runs"):
        reading.latest(tmp_path)


def test_a_long_log_is_cut_between_lines(tmp_path):
    lines = [f"line {number}" for number in range(10_000)]
    run = reading.read(store(run_of([result("fail")]), tmp_path, log="\n".join(lines)))
    excerpt = run.log_of(run.results[0]).splitlines()
    assert (excerpt[0], excerpt[-1]) == (lines[0], lines[-1])
    assert len(set(excerpt) - set(lines)) == 1  # The notice of what was left out.
