"""What a node stores in the result cache, and what it drops."""

import pytest

from harness.environments.environment import Environment, Layer, Pin
from harness.execution import records
from harness.execution.attempt import Attempt
from harness.results.cluster_cache import NodeCache
from harness.results.judge_tests import judge_job
from harness.scheduling.slurm import client, conditions
from harness.scheduling.slurm.arrays import ArrayLauncher
from harness.scheduling.slurm.tasks import Task
from tests.scheduling.slurm.fakes import make_job, make_spool


@pytest.fixture
def spool(tmp_path, commands):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/s.py").touch()
    python = Pin("python", "3.10.1", "", "conda-forge/linux-64", "python-3.10.1", "0")
    job = make_job(source=tmp_path / "project", environment=Environment((Layer("interpreter", (python,)),)))
    sender = conditions.sender_digest(client.command_variables())
    return make_spool(tmp_path, [Task(0, [job], conditions="cluster")], boots={"n1": "boot"}, sender=sender)


def entries_after_a_try(spool, status=0, variables=()):
    task = spool.read_task(0)
    (job,) = task.jobs
    task_try = spool.begin_try(task, "n1", slurm_id="1_0")
    cache = NodeCache(spool, task, task_try, dict(variables))
    cache.note(job)
    attempt = Attempt(1, "exit", status, finish="whole", node="n1")
    (records.begin(job, task_try.folder) / attempt.log).touch()
    cache.remember(job, [attempt], judge_job(job, [attempt], "local", False), task_try.folder)
    return len(list(spool.run.glob("cache/results/*.json")))


def test_a_pass_whose_try_was_lost_does_not_outlive_the_failure_of_the_next_try(spool):
    assert entries_after_a_try(spool) == 1
    assert entries_after_a_try(spool, status=1) == 0


@pytest.mark.parametrize(("variables", "entries"), [({}, 1), ({"SBATCH_CONSTRAINT": "other"}, 0)])
def test_a_job_that_is_sent_later_is_cached_only_if_that_shell_asks_for_the_same(
    spool, commands, progress, monkeypatch, variables, entries
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    commands.answers["sbatch"] = lambda arguments: "1\n"

    ArrayLauncher(spool, progress).submit(spool.read_tasks(), active=0, bad_nodes=())

    ((_, _, sent_with),) = commands.calls
    assert entries_after_a_try(spool, variables=sent_with) == entries
