"""From the records of one attempt to its outcome and reason code."""

import dataclasses
import errno
import json
import re
import signal
from pathlib import Path

import pytest

from harness.errors import BuildFault, Fault, Interrupted, Outage, Rejected, Uninstallable, Unsupported
from harness.execution import records
from harness.execution.attempt import PytestSelection
from harness.execution.builder import refusal_for_error
from harness.execution.classify import classify, classify_stored
from harness.execution.conclude import conclude
from harness.execution.evidence import Evidence
from harness.reasons import ReasonCode
from harness.runtimes.ending import FullDisk, ProcessFault
from tests.execution.values import (
    TIMED_OUT,
    ended,
    exception_of,
    failed,
    make_job,
    passed,
    recorded,
    session,
    traceback,
)

SCRIPT = make_job()
SHELL = make_job({"command": ["sh", "run.sh"]})
PYTHON_COMMAND = make_job({"command": ["python", "s.py"]})
PYTEST = make_job({"pytest": []})
BUILD = make_job(name="build")

FULL_DISK = {"full_disk": FullDisk(Path("/scratch"), "TMPDIR")}
NO_SPACE = "OSError: [Errno 28] No space left on device"
NO_KERNEL_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
PORT_IN_USE = "OSError: [Errno 98] Address already in use"
NO_SUCH_FILE = "FileNotFoundError: [Errno 2] No such file or directory: '{}'"
NO_NVCC_FOR_NINJA = "RuntimeError: Error building extension 'k': /bin/sh: 1: /cell/bin/nvcc: not found"
FAULT_OF_OUR_HOOKS = exception_of("KeyError: 1", frames=(("s.py", 1), ("/x/cumatrix_hooks/a.py", 2)))
MANY_FAILURES = [exception_of(f"ValueError: {number}") for number in range(200)]


def raised(exception, **fields):
    return ended(1, traceback(exception), **fields)


def under_our_hooks(file):
    """Return the evidence of an exception in a file of the cell, which our hooks had called."""
    frames = (("/x/cumatrix_hooks/a.py", 1), (f"/cell/lib/python3.8/{file}", 2), ("<frozen os>", 3))
    return ended(1, records=recorded(exception_of("KeyError: 1", frames=frames)))


# Each case is a job, the evidence of its attempt, and the outcome and code that it must get.
CASES = {
    "exit 0": (SCRIPT, ended(0), "pass passed"),
    "exit 1": (SCRIPT, raised("KeyError: 1"), "fail exit-status"),
    "a segmentation fault": (SCRIPT, ended(-signal.SIGSEGV), "fail signal"),
    "a signal that has no name": (SCRIPT, ended(-signal.SIGRTMIN - 1), "fail signal"),
    "a timeout": (SCRIPT, ended(TIMED_OUT), "fail timeout"),
    "a pass with an unmodelled call": (SCRIPT, ended(0, unmodelled_calls=("a kernel",)), "skip unmodelled-call"),
    "a hang with one": (SCRIPT, ended(TIMED_OUT, unmodelled_calls=("a kernel",)), "skip unmodelled-call"),
    "no kernel for the GPU": (SCRIPT, raised(NO_KERNEL_IMAGE), "unsupported no-kernels"),
    "no kernel, and then a hang": (SCRIPT, ended(TIMED_OUT, traceback(NO_KERNEL_IMAGE)), "unsupported no-kernels"),
    "no kernel, as the symptom": (SCRIPT, raised(NO_KERNEL_IMAGE, symptom="no kernel image"), "fail exit-status"),
    # The supervisor's record.
    "SIGKILL": (SCRIPT, ended(-signal.SIGKILL), "error killed"),
    "a caught SIGTERM": (SCRIPT, ended(0, supervisor={"received_signal": signal.SIGTERM}), "error killed"),
    "a kill for memory": (SCRIPT, ended(-signal.SIGKILL, supervisor={"out_of_memory": True}), "error out-of-memory"),
    "the same under a launcher": (SCRIPT, ended(1, supervisor={"out_of_memory": True}), "error out-of-memory"),
    "a pass while another was killed": (SCRIPT, ended(0, supervisor={"out_of_memory": True}), "pass passed"),
    "a hang on a full disk": (SCRIPT, ended(TIMED_OUT, supervisor=FULL_DISK), "error disk-full"),
    "a pass on a full disk": (SCRIPT, ended(0, supervisor=FULL_DISK), "pass passed"),
    "a process that won't die": (SCRIPT, ended(0, supervisor={"has_survivors": True}), "error unkillable"),
    "a shell that reports a kill": (SHELL, ended(137), "error killed"),
    "a script that exits 137": (SCRIPT, ended(137), "fail exit-status"),
    "a Python command that exits 143": (PYTHON_COMMAND, ended(143), "fail exit-status"),
    "a pass that wrote to its cell": (SCRIPT, ended(0, environment_modified=True), "error environment-modified"),
    # Exceptions that speak of the machine.
    "no space": (SCRIPT, raised(NO_SPACE), "error disk-full"),
    "no space, handled": (
        SCRIPT,
        ended(1, traceback(NO_SPACE) + traceback("E: 1"), records=recorded(exception_of("E: 1"))),
        "fail exit-status",
    ),
    "no space, handled before a bare exit": (
        SCRIPT,
        ended(1, traceback(NO_SPACE) + "too slow\n", records=recorded()),
        "fail exit-status",
    ),
    "no space, printed just before a bare exit": (SCRIPT, raised(NO_SPACE, records=recorded()), "error disk-full"),
    "no space, where no hook ran": (SCRIPT, ended(1, traceback(NO_SPACE) + "bye\n"), "error disk-full"),
    "no space, as a cause": (
        SCRIPT,
        ended(1, records=recorded(exception_of("E: 1", causes=(exception_of(NO_SPACE),)))),
        "error disk-full",
    ),
    "no space, in a group": (
        SCRIPT,
        ended(1, records=recorded(exception_of("ExceptionGroup: 1", members=(exception_of(NO_SPACE),)))),
        "error disk-full",
    ),
    "no space, in another rank": (
        SCRIPT,
        ended(1, records=recorded(exception_of("E: peer gone"), exception_of(NO_SPACE), worker=True)),
        "error disk-full",
    ),
    "no space, in one of two tests of a command": (
        SHELL,
        ended(1, records=recorded(exception_of(NO_SPACE), exception_of("E: 1"), how="test")),
        "fail exit-status",
    ),
    "no space, as the symptom": (SCRIPT, raised(NO_SPACE, symptom="No space left"), "fail exit-status"),
    "no space, in an assertion": (SCRIPT, raised(f"AssertionError: {NO_SPACE}"), "fail exit-status"),
    "no space, in a pass": (SCRIPT, ended(0, traceback(NO_SPACE)), "pass passed"),
    "no space, only printed": (SCRIPT, ended(1, f"{NO_SPACE}\n{traceback('KeyError: 1')}"), "fail exit-status"),
    "MemoryError": (SCRIPT, raised("MemoryError"), "error out-of-memory"),
    "CUDA's memory": (SCRIPT, raised("RuntimeError: CUDA out of memory."), "error out-of-memory"),
    "a killed worker": (SCRIPT, raised("Error: process 0 terminated with signal SIGKILL"), "error killed"),
    "a lost mount": (SCRIPT, raised("OSError: [Errno 116] Stale file handle"), "error file-system-lost"),
    "a closed socket": (SCRIPT, raised("OSError: [Errno 107] Transport endpoint is not connected"), "fail exit-status"),
    "a taken port": (SCRIPT, raised(PORT_IN_USE, shares_network=True), "error port-taken"),
    "a taken port in a container": (SCRIPT, raised(PORT_IN_USE), "fail exit-status"),
    "no nvcc for ninja": (SCRIPT, raised(NO_NVCC_FOR_NINJA), "error no-nvcc"),
    "no nvcc for Python": (SCRIPT, raised(NO_SUCH_FILE.format("/cell/bin/nvcc")), "error no-nvcc"),
    "no toolkit for torch": (SCRIPT, raised("OSError: CUDA_HOME environment variable is not set."), "error no-nvcc"),
    "no nvcc, as the symptom": (SCRIPT, raised(NO_NVCC_FOR_NINJA, symptom="nvcc: not found"), "fail exit-status"),
    "another missing file": (SCRIPT, raised(NO_SUCH_FILE.format("/cell/nvcc/flags")), "fail exit-status"),
    "nvcc's own complaint": (SCRIPT, raised("RuntimeError: nvcc fatal: Unsupported gpu"), "fail exit-status"),
    "a fault of our own hooks": (SCRIPT, ended(1, records=recorded(FAULT_OF_OUR_HOOKS)), "error other-error"),
    "the standard library's under our hooks": (SCRIPT, under_our_hooks("json/encoder.py"), "error other-error"),
    "a package's under our hooks": (SCRIPT, under_our_hooks("site-packages/lib.py"), "fail exit-status"),
    "a fault of our hooks after many failed tests": (
        PYTEST,
        session(1, failed("a"), records=recorded(*MANY_FAILURES, FAULT_OF_OUR_HOOKS, how="test")),
        "error other-error",
    ),
    # What kept it from running, or was found afterwards.
    "Ctrl-C": (SCRIPT, Evidence(error=Interrupted()), "error interrupted"),
    "a dead engine": (SCRIPT, Evidence(error=Outage("engine")), "error outage"),
    "no kernels for this GPU": (SCRIPT, Evidence(error=Unsupported("sm_90")), "unsupported incompatible-cell"),
    "no such program": (SHELL, Evidence(error=ProcessFault("sh", ReasonCode.CANNOT_START)), "error cannot-start"),
    "no room for the log": (SCRIPT, Evidence(error=OSError(errno.ENOSPC, "full")), "error disk-full"),
    "any other fault": (SCRIPT, Evidence(error=Fault("other")), "error other-error"),
    # The check of a source build.
    "a failed check": (BUILD, raised("ImportError: undefined symbol", checks_source_build=True), "fail build-failed"),
    "a check on an old system": (
        BUILD,
        raised("ImportError: version `GLIBC_2.34' not found", checks_source_build=True),
        "error build-error",
    ),
    # pytest as a whole.
    "no tests": (PYTEST, session(5), "error no-tests"),
    "no tests left": (PYTEST, session(0, selection=PytestSelection(kind="rest")), "pass passed"),
    "a wrong option": (PYTEST, session(4, finish=None, log="pytest: error: unrecognized: --x"), "error cannot-start"),
    "no pytest": (PYTEST, session(1, finish=None, log="python: No module named pytest\n"), "error cannot-start"),
    "a broken conftest.py": (PYTEST, session(4, finish=None, log="E   ImportError\nERROR: x"), "fail exit-status"),
    "no space in conftest.py": (
        PYTEST,
        session(4, finish=None, records=recorded(exception_of(NO_SPACE), how="test")),
        "error disk-full",
    ),
    "no space in one test": (PYTEST, session(1, failed("a", NO_SPACE), log=NO_SPACE), "fail exit-status"),
}
each_case = pytest.mark.parametrize(("job", "evidence", "wanted"), CASES.values(), ids=CASES)


@each_case
def test_an_attempt_gets_its_outcome_and_code_from_its_records(job, evidence, wanted):
    classification = classify(job, evidence)
    assert f"{classification.outcome} {classification.code}" == wanted


@each_case
def test_a_stored_attempt_is_classified_as_it_was_at_first(job, evidence, wanted):
    attempt = conclude(job, evidence, number=1, alone=True)
    read_back = records.from_whole(json.loads(json.dumps(records.whole(job, attempt))))
    classification = classify_stored(job, read_back)
    assert read_back == attempt
    assert f"{classification.outcome} {classification.code}" == wanted


@pytest.mark.parametrize(
    ("evidence", "code"),
    [(ended(0), "passed"), (ended(TIMED_OUT), "timeout"), (Evidence(error=Outage("engine")), "unrecorded")],
)
def test_an_attempt_stored_without_a_code_gets_one_where_its_ending_tells(evidence, code):
    stored = records.whole(SCRIPT, conclude(SCRIPT, evidence, number=1, alone=True))
    del stored["code"], stored["outcome"]
    assert classify_stored(SCRIPT, records.from_whole(stored)).code == code


def test_only_what_other_work_or_an_outage_may_have_caused_is_retried_alone_and_only_once():
    retried = set()
    for job, evidence, _ in CASES.values():
        attempt = conclude(job, evidence, number=1, alone=False)
        if attempt.retry_alone:
            retried.add(attempt.code)
        assert not conclude(job, evidence, number=2, alone=True).retry_alone
    assert retried == {"timeout", "port-taken", "environment-modified", "outage"}


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ("exit 1", "KeyError: 1"),
        ("a segmentation fault", "SIGSEGV"),
        ("a timeout", "60 s"),
        ("a caught SIGTERM", "SIGTERM"),
        ("a shell that reports a kill", "SIGKILL"),
        ("a hang on a full disk", "TMPDIR"),
        ("no space", NO_SPACE),
        ("a wrong option", "--x"),
    ],
)
def test_a_reason_names_the_cause(case, named):
    job, evidence, _ = CASES[case]
    assert named in conclude(job, evidence, number=1, alone=True).reason


def test_a_test_that_the_machine_fails_is_an_error_and_the_others_keep_their_verdicts():
    evidence = session(
        1,
        passed("fine"),
        failed("disk", NO_SPACE),
        failed("speaks of it", "assert 'No space left on device' == ''"),
        failed("evicted", "BrokenPipeError: [Errno 108] Cannot send after transport endpoint shutdown: '/scratch/x'"),
        failed("socket", "OSError: [Errno 107] Transport endpoint is not connected"),
        failed("port", PORT_IN_USE),
    )
    attempt = conclude(PYTEST, dataclasses.replace(evidence, shares_network=True), number=1, alone=False)
    assert [(test.outcome, test.code) for test in attempt.tests] == [
        ("pass", "passed"),
        ("error", "disk-full"),
        ("fail", "test-failed"),
        ("error", "file-system-lost"),
        ("fail", "test-failed"),
        ("error", "port-taken"),
    ]
    assert attempt.port_taken


@pytest.mark.parametrize(
    ("error", "outcome", "code", "lasting"),
    [
        (Rejected("error: no member", "log", "horovod"), "unsupported", "build-failed", False),
        (Unsupported("another CUDA"), "unsupported", "incompatible-cell", False),
        (BuildFault("killed", "log"), "error", "build-error", False),
        (Uninstallable("bad wheel"), "error", "install-failed", True),
        (Fault("the index is down"), "error", "install-failed", False),
        (Outage("engine"), "error", "outage", False),
        (OSError(errno.EDQUOT, "quota"), "error", "disk-full", False),
    ],
)
def test_an_environment_that_cannot_be_made_refuses_its_jobs(error, outcome, code, lasting):
    refusal = refusal_for_error(error)
    assert (refusal.ended, refusal.code, refusal.lasting) == (outcome, code, lasting)


def test_the_docs_list_every_reason_code_and_no_other():
    page = (Path(__file__).parents[2] / "docs/reference/results.md").read_text()
    section = page.partition("## Reason codes\n")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `([\w-]+)` \|", section, re.MULTILINE) == list(ReasonCode)


def test_a_code_from_a_later_version_reads_as_unrecorded():
    assert ReasonCode("not-invented-yet") is ReasonCode.UNRECORDED
