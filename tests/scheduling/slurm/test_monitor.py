"""What becomes of a task, given what Slurm says of it and what its node left in the spool."""

import pytest

from harness.errors import Fault, Interrupted, Outage
from harness.jobs.job import Refusal
from harness.reasons import ReasonCode
from harness.scheduling.slurm.collector import mixed_hardware_warning
from harness.scheduling.slurm.job_status import JobStatus
from harness.scheduling.slurm.monitor import Monitor
from harness.scheduling.slurm.tasks import Task
from tests.scheduling.slurm.fakes import FakeTry, RecordedProgress, make_job, make_spool

FIRST = make_job(0, "first")
SECOND = make_job(1, "second")
LOST = ReasonCode.NODE_LOST
LONG_DELAY = 600


class FakeLauncher:
    """Gives its Slurm jobs the ids "1", "2" and so on. A test changes their status in `queue`."""

    can_detach = True
    poll_seconds = 0

    def __init__(self):
        self.queue = {}
        self.submitted = []
        self.cancelled = []
        self.bad_nodes = set()
        self.refusal = None
        self.is_down = False

    def submit(self, tasks, active, bad_nodes):
        if self.refusal:
            return {task.number: self.refusal for task in tasks}
        self.bad_nodes = set(bad_nodes)
        slurm_ids = {}
        for task in tasks:
            self.submitted.append(task.number)
            slurm_ids[task.number] = str(len(self.submitted))
            self.queue[slurm_ids[task.number]] = JobStatus("RUNNING")
        return slurm_ids

    def statuses(self, slurm_ids):
        if self.is_down:
            raise Outage("Unable to contact")
        return {slurm_id: status for slurm_id, status in self.queue.items() if slurm_id in slurm_ids}

    def cancel(self, slurm_ids=None):
        self.cancelled += slurm_ids or ["all"]


class FakeRun:
    """A run whose tasks have just been submitted."""

    def __init__(self, folder, tasks, launcher=None, **plan):
        self.tasks = tasks
        self.spool = make_spool(folder, tasks, **plan)
        self.slurm = launcher or FakeLauncher()
        self.take_over()
        self.monitor.submit()

    def take_over(self):
        """As `collect` does in a new process."""
        self.attempts = {}
        self.monitor = Monitor(self.spool, self.tasks, self.slurm, RecordedProgress())
        self.monitor.collect(self.finished)

    def finished(self, job, attempts):
        assert job.name not in self.attempts
        self.attempts[job.name] = attempts

    def start(self, slurm_id, node="n1"):
        task = self.tasks[self.slurm.submitted[int(slurm_id) - 1]]
        return FakeTry(self.spool, task, slurm_id, node)

    def poll(self, slurm_id, *status):
        self.slurm.queue[slurm_id] = JobStatus(*status)
        self.monitor.poll()

    def codes(self, job):
        return [attempt.code for attempt in self.attempts[job.name]]


@pytest.fixture
def submit(tmp_path):
    def submit(*jobs, request=(), **settings):
        return FakeRun(tmp_path, [Task(0, jobs, request=request)], **settings)

    return submit


def test_a_job_is_reported_once_as_soon_as_it_is_published(submit):
    run = submit(FIRST, SECOND)
    run.start("1").publish(FIRST)
    run.monitor.poll()
    run.monitor.poll()
    assert (list(run.attempts), run.slurm.submitted) == (["first"], [0])


def test_a_refused_job_is_reported_and_never_submitted(submit):
    run = submit(make_job(refusal=Refusal("skip", "No GPU.")))
    assert (run.attempts["s"][0].ended, run.slurm.submitted) == ("skip", [])


@pytest.mark.parametrize("state", ["NODE_FAIL", "PREEMPTED", "TIMEOUT", "OUT_OF_MEMORY"])
def test_a_lost_try_is_an_error_attempt_of_the_job_that_it_was_in(submit, tmp_path, state):
    run = submit(FIRST, SECOND, file_delay=LONG_DELAY)
    node = run.start("1", node="n1")
    node.publish(FIRST)
    node.begin(SECOND)
    run.poll("1", state)
    run.start("2", node="n2").publish(SECOND, log="the second try")
    run.poll("2", "COMPLETED")

    lost, passed = run.attempts["second"]
    assert (lost.ended, lost.code, lost.lost, lost.node) == ("error", LOST, True, "n1")
    assert state in lost.reason
    assert (passed.number, passed.status, passed.node) == (2, 0, "n2")
    assert (tmp_path / SECOND.folder / "attempt-2.log").read_text() == "the second try"
    assert len(run.attempts["first"]) == 1
    assert set(run.monitor.collector.nodes) == {"n1", "n2"}


def test_a_job_that_slurm_requeues_itself_isnt_submitted_again(submit):
    run = submit(FIRST)
    run.start("1", node="n1").begin(FIRST)
    run.poll("1", "PENDING", "BeginTime")
    run.start("1", node="n2").publish(FIRST)
    run.poll("1", "COMPLETED")
    assert run.slurm.submitted == [0]
    assert "REQUEUED" in run.attempts["first"][0].reason


def test_a_job_that_is_out_of_tries_is_an_error_and_the_next_still_runs(submit):
    run = submit(FIRST, SECOND, tries=2)
    for slurm_id in "12":
        run.start(slurm_id).begin(FIRST)
        run.poll(slurm_id, "TIMEOUT")
    assert run.codes(FIRST) == [LOST] * 3
    final = run.attempts["first"][-1]
    assert not final.lost and "TIMEOUT" in final.reason and "--time" in final.reason
    assert "second" not in run.attempts and run.slurm.submitted == [0, 0, 0]


def test_a_build_check_that_is_always_lost_ends_its_whole_task(submit):
    build = make_job(0, "build")
    run = submit(build, SECOND, tries=1)
    run.start("1").begin(build)
    run.poll("1", "NODE_FAIL")
    assert (set(run.attempts), run.slurm.submitted) == ({"build", "second"}, [0])


def test_a_task_that_never_gets_going_avoids_its_node_and_ends_with_its_logs_last_line(submit):
    run = submit(FIRST, tries=2)
    run.poll("1", "FAILED", "", "n1")
    assert run.slurm.bad_nodes == {"n1"}
    run.take_over()  # The count of tries outlives the process.
    run.spool.log("2").write_text("No module named harness\nslurmstepd: error: of no interest\n")
    run.poll("2", "FAILED", "", "n2")
    assert (run.codes(FIRST), run.slurm.submitted) == ([LOST], [0, 0])
    assert "No module named harness" in run.attempts["first"][0].reason


def test_a_job_that_someone_cancels_isnt_submitted_again(submit):
    run = submit(FIRST, file_delay=LONG_DELAY)
    run.poll("1", "CANCELLED")
    assert (run.codes(FIRST), run.slurm.submitted) == ([LOST], [0])


def test_the_log_says_why_a_job_that_slurm_has_forgotten_was_stopped(submit):
    run = submit(FIRST)
    run.start("1").begin(FIRST)
    run.spool.log("1").write_text("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***\n")
    run.slurm.queue.clear()
    run.monitor.poll()
    assert "CANCELLED" in run.attempts["first"][-1].reason
    assert run.slurm.submitted == [0]


@pytest.mark.parametrize("late", ["done/0", "done/0/attempt-1.log"])
def test_a_result_that_is_seen_late_isnt_taken_for_lost(submit, tmp_path, late):
    run = submit(FIRST, tries=1, file_delay=LONG_DELAY)
    node = run.start("1")
    node.publish(FIRST)
    node.exit()
    (path,) = run.spool.folder.glob(f"*/{late}")
    path.rename(tmp_path / "unseen")  # As when a client has cached a folder's listing.
    run.poll("1", "COMPLETED")
    assert run.attempts == {}

    (tmp_path / "unseen").rename(path)
    run.monitor.poll()
    assert ([attempt.status for attempt in run.attempts["first"]], run.slurm.submitted) == ([0], [0])


def test_a_result_that_never_comes_is_run_again_after_the_file_delay(submit):
    run = submit(FIRST, file_delay=0)
    run.start("1")
    run.poll("1", "COMPLETED")
    run.monitor.poll()
    assert (run.attempts, run.slurm.submitted) == ({}, [0, 0])


def test_files_arent_waited_for_if_the_node_has_listed_all_that_it_published(submit):
    run = submit(FIRST, tries=1, file_delay=LONG_DELAY)
    run.start("1").exit()
    run.poll("1", "FAILED")
    assert run.codes(FIRST) == [LOST]


@pytest.mark.parametrize("slurms_reason", ["PartitionConfig", "PartitionTimeLimit"])
def test_a_job_that_two_polls_find_unable_to_start_is_cancelled(submit, slurms_reason):
    run = submit(FIRST)
    run.poll("1", "PENDING", slurms_reason)
    assert run.slurm.cancelled == []
    run.monitor.poll()
    assert (run.slurm.cancelled, run.codes(FIRST)) == (["1"], [ReasonCode.CANNOT_START])
    assert slurms_reason in run.attempts["first"][0].reason


def test_a_reason_that_slurm_refines_between_two_polls_is_reported_as_refined(submit):
    run = submit(FIRST)
    run.poll("1", "PENDING", "PartitionConfig")
    run.poll("1", "PENDING", "PartitionTimeLimit")
    run.monitor.poll()
    assert (run.slurm.cancelled, run.codes(FIRST)) == (["1"], [ReasonCode.CANNOT_START])
    assert "PartitionTimeLimit" in run.attempts["first"][0].reason


def test_a_job_that_another_partition_may_start_is_left_waiting(submit):
    run = submit(FIRST, request=["--partition=short,long"])
    run.poll("1", "PENDING", "PartitionTimeLimit")
    run.monitor.poll()
    assert (run.slurm.cancelled, run.attempts) == ([], {})


def test_a_job_that_slurm_holds_after_a_failed_launch_is_replaced(submit):
    run = submit(FIRST)
    run.poll("1", "PENDING", "launch failed requeued held")
    assert run.slurm.cancelled == ["1"]
    run.poll("1", "CANCELLED")
    assert (run.attempts, run.slurm.submitted) == ({}, [0, 0])


def test_a_task_that_slurm_refuses_is_an_error(submit):
    launcher = FakeLauncher()
    launcher.refusal = Fault("Invalid account")
    assert submit(FIRST, launcher=launcher).codes(FIRST) == [ReasonCode.CANNOT_START]


def test_while_the_controller_is_down_results_arrive_and_nothing_is_taken_for_lost(submit):
    run = submit(FIRST)
    run.slurm.is_down = True
    run.monitor.poll()
    run.start("1").publish(FIRST)
    run.monitor.wait(run.finished)
    assert (len(run.attempts["first"]), run.slurm.submitted, run.slurm.cancelled) == (1, [0], [])


def test_a_try_that_is_still_out_when_all_results_are_in_is_cancelled(submit):
    run = submit(FIRST)
    first_try = run.start("1", node="n1")
    run.start("1", node="n2")
    first_try.publish(FIRST)
    run.monitor.wait(run.finished)
    assert run.slurm.cancelled == ["all"]


def test_waiting_ends_when_another_process_cancels_the_run(submit):
    run = submit(FIRST)
    run.spool.close()
    with pytest.raises(Interrupted):
        run.monitor.wait(run.finished)


def test_results_from_two_kinds_of_gpu_are_warned_of():
    a100 = {"driver": "580", "gpus": [{"name": "A100"}]}
    t4 = {"driver": "580", "gpus": [{"name": "T4"}]}
    no_gpu = {"driver": None, "gpus": []}
    assert mixed_hardware_warning({"a": a100, "b": a100, "c": no_gpu}) is None
    warning = mixed_hardware_warning({"a": a100, "b": t4})
    assert "A100" in warning and "T4" in warning
