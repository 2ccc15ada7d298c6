"""Decides what an attempt's records mean: its outcome, and the reason code for it.

Start at `classify`. Everything here is a pure function of records. The English of a reason is chosen in explain.py.
results/judge.py then combines a job's attempts into a result, and decides whether that was expected.
"""

import errno
import re
import signal
from dataclasses import dataclass
from itertools import chain, filterfalse
from pathlib import PurePath

from harness.environments.compile import blame
from harness.errors import (
    BuildFault,
    CumatrixError,
    Interrupted,
    NoKernels,
    Outage,
    TorchImportFault,
    Uninstallable,
    Unsupported,
)
from harness.execution import machine_faults
from harness.execution.attempt import Attempt, Ended, PytestOutcome, PytestSelection
from harness.execution.evidence import Evidence, how_it_ended
from harness.execution.exceptions import RaisedException
from harness.execution.machine_faults import MachineFault
from harness.execution.pytest_report import PytestReport, ReportedTest
from harness.jobs.job import Job
from harness.matrix.model import BUILD
from harness.reasons import Outcome, ReasonCode
from harness.runtimes.ending import Ending, ProcessFault
from harness.runtimes.process import SHELL_SIGNAL_BASE

_HOOKS_PACKAGE = "cumatrix_hooks"
# These end in one of our frames through no fault of ours.
_RAISED_ANYWHERE = ("SystemExit", "KeyboardInterrupt", "RecursionError", "MemoryError")

# How a shell reports that one of its commands was killed.
_SHELL_KILLED = (SHELL_SIGNAL_BASE + signal.SIGKILL, SHELL_SIGNAL_BASE + signal.SIGTERM)

# pytest's exit statuses.
_ALL_PASSED = 0
_SOME_FAILED = 1
_USAGE_ERROR = 4
_NO_TESTS = 5


@dataclass(frozen=True)
class Classification:
    """An outcome and its reason code, with the record that decided it, for explain.py to quote."""

    outcome: Outcome
    code: ReasonCode
    error: CumatrixError | OSError | None = None
    line: str | None = None
    """A line of the scenario's output."""


def classify(job: Job, evidence: Evidence) -> Classification:
    """Return the outcome of one attempt of a job, and the reason code. The first rule that applies decides.

    All that could put the blame on the machine, on cumatrix or on the matrix file comes first, and is never a `fail`.
    Only if none of it applies does the way in which the process ended count.
    """
    if evidence.error is not None:
        return classify_error(evidence.error)
    if evidence.environment_modified:
        return Classification("error", ReasonCode.ENVIRONMENT_MODIFIED)

    ending = evidence.ending
    assert ending is not None
    interference = ending.fault()
    if interference is not None:
        return classify_error(interference)
    if _shell_reports_a_kill(job, ending):
        return Classification("error", ReasonCode.KILLED)
    if evidence.shadowed is not None:
        return Classification("error", ReasonCode.PACKAGE_SHADOWED)
    own_fault = _fault_of_our_hooks(evidence)
    if own_fault is not None:
        return Classification("error", ReasonCode.OTHER_ERROR, line=own_fault.line)

    output = evidence.output
    if evidence.checks_source_build and ending.code not in (0, None):
        build_fault = blame.failed_in_cell(output.exception or output.last_line)
        if build_fault is not None:
            return Classification("error", ReasonCode.BUILD_ERROR, error=build_fault)

    excuse = None
    report = evidence.pytest
    if report is not None and report.never_launched:
        excuse = _launcher_refused(evidence, ending)
    elif report is not None and not evidence.unmodelled_calls:
        excuse = _pytest_ran_nothing(report, evidence.selection, ending)
    # Once pytest has started, `classify_test` looks for machine faults, so that the other tests keep their verdicts.
    has_tests = report is not None and (report.tests or report.running or report.finish)
    if excuse is None and not has_tests and ending.code != 0 and not evidence.symptom_line:
        excuse = _as_excuse(_machine_fault(evidence))
    if excuse is not None:
        return excuse

    if evidence.unmodelled_calls:  # Whatever came of them, real GPUs or real Windows might have given something else.
        return Classification("skip", evidence.unmodelled_code)
    return _classify_ending(job, *how_it_ended(ending))


def _classify_ending(job: Job, ended: Ended, status: int | None) -> Classification:
    """The machine is not to blame, so the way in which the process ended is the verdict."""
    if ended == "timeout":
        # retries.py makes another attempt, alone. This one is set aside if other work ran beside it.
        return Classification("fail", ReasonCode.TIMEOUT)
    if ended == "crash":
        return Classification("fail", ReasonCode.SIGNAL)
    if status == 0:
        return Classification("pass", ReasonCode.PASSED)
    if job.name == BUILD:
        return Classification("fail", ReasonCode.BUILD_FAILED)
    return Classification("fail", ReasonCode.EXIT_STATUS)


def classify_error(error: CumatrixError | OSError, default: ReasonCode = ReasonCode.OTHER_ERROR) -> Classification:
    """Classify an exception that stopped a job. `default` is the code for one whose type says nothing more."""
    match error:
        case NoKernels():
            return Classification("unsupported", ReasonCode.NO_KERNELS, error=error)
        case Unsupported():
            return Classification("unsupported", ReasonCode.INCOMPATIBLE_CELL, error=error)
        case Interrupted():
            code = ReasonCode.INTERRUPTED
        case ProcessFault():
            code = error.code
        case Outage():
            code = ReasonCode.OUTAGE
        case Uninstallable():
            code = ReasonCode.INSTALL_FAILED
        case TorchImportFault():
            code = ReasonCode.TORCH_IMPORT_FAILED
        case BuildFault():
            code = ReasonCode.BUILD_ERROR
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            code = ReasonCode.DISK_FULL
        case _:
            code = default
    return Classification("error", code, error=error)


def classify_stored(job: Job, attempt: Attempt) -> Classification:
    """Return the classification of a finished attempt, which may have been stored without a reason code."""
    match attempt.ended:
        case "interrupted":
            return Classification("error", ReasonCode.INTERRUPTED)
        case "error" if attempt.lost:
            return Classification("error", ReasonCode.NODE_LOST)
        case "skip" | "unsupported" | "error":
            return Classification(attempt.ended, attempt.code)
        case _ if attempt.outcome is None and attempt.marks:  # An earlier version stored it, as it did the next.
            return Classification("skip", ReasonCode.UNMODELLED_CALL)
        case _ if attempt.outcome is None:
            return _classify_ending(job, attempt.ended, attempt.status)
        case _:
            return Classification(attempt.outcome, attempt.code)


def _shell_reports_a_kill(job: Job, ending: Ending) -> bool:
    """Python exits with such a status only if the script chose to, which is a failure like any other."""
    command = job.scenario.command
    if not command or command[0].startswith("python"):
        return False
    return ending.code in _SHELL_KILLED


def _fault_of_our_hooks(evidence: Evidence) -> RaisedException | None:
    """Return an exception of our own code inside the scenario's processes, if one ended anything.

    What the standard library raises is the fault of the code that called it.
    """
    words = evidence.last_words
    # `uncaught` is cut short where many tests fail, and `by_test` lacks what was only printed.
    for exception in chain(words.uncaught, *words.by_test.values()):
        if exception.type in _RAISED_ANYWHERE:
            continue
        from_the_inside = (file for file, _ in reversed(exception.frames))
        culprit = next(filterfalse(evidence.records.is_in_standard_library, from_the_inside), "")
        if PurePath(culprit).parent.name == _HOOKS_PACKAGE:
            return exception
    return None


def _machine_fault(evidence: Evidence) -> MachineFault | None:
    """Look for a fault of the machine in what ended the attempt. An exception that was handled is none."""
    words = evidence.last_words
    shares_network = evidence.shares_network
    for test_id in words.failed_tests:
        if machine_faults.in_exceptions(words.by_test[test_id], shares_network) is None:
            return None  # One test has really failed, whatever befell the others.
    if words.final is None:  # A program that isn't Python's has only its last line.
        fault = machine_faults.in_lines([evidence.output.last_line], shares_network)
        if fault is not None:
            return fault
    # When one worker runs out of memory, the others fail with whatever comes of losing it.
    return machine_faults.in_exceptions(words.uncaught, shares_network)


def _as_excuse(fault: MachineFault | None) -> Classification | None:
    if fault is None:
        return None
    if fault.code is ReasonCode.NO_KERNELS:  # Nothing is broken: this build and this card don't go together.
        return Classification("unsupported", fault.code, line=fault.line)
    return Classification("error", fault.code, line=fault.line)


# The rest is for `pytest` scenarios, in which each test has an outcome of its own.


def classify_test(test: ReportedTest, symptom_seen: bool, evidence: Evidence) -> Classification:
    """Classify one test that pytest reported on."""
    if test.unmodelled_call:
        return Classification("skip", evidence.unmodelled_code)
    if test.outcome == "fail" and test.exception and not test.xfail and not symptom_seen:
        exceptions = [test.exception, *evidence.last_words.by_test.get(test.id, ())]
        excuse = _as_excuse(machine_faults.in_exceptions(exceptions, evidence.shares_network))
        if excuse is not None:
            return excuse
    return Classification(test.outcome, _code_of_test(test.outcome, test.xfail))


def classify_stored_test(test: PytestOutcome, attempt: Attempt) -> Classification:
    """Return the classification of one of a finished attempt's tests, as `Attempt.all_tests` lists them."""
    if attempt.has_unplaced_call and test.outcome != "skip":
        return Classification("skip", attempt.unmodelled_code)
    if test.code is not ReasonCode.UNRECORDED or test.outcome == "error":
        return Classification(test.outcome, test.code)
    if test.outcome == "fail" and test.id == attempt.running:
        if attempt.ended == "timeout":
            return Classification("fail", ReasonCode.TIMEOUT)
        if attempt.ended == "crash":
            return Classification("fail", ReasonCode.SIGNAL)
        return Classification("fail", ReasonCode.PYTEST_UNFINISHED)
    return Classification(test.outcome, _code_of_test(test.outcome, test.xfail))


def _code_of_test(outcome: Outcome, xfail: bool) -> ReasonCode:
    if outcome == "pass":
        return ReasonCode.PASSED
    if outcome == "skip":
        return ReasonCode.TEST_SKIPPED
    return ReasonCode.TEST_XFAILED if xfail else ReasonCode.TEST_FAILED


def is_slow_session(job: Job, report: PytestReport, ending: Ending) -> bool:
    """Whether pytest ran out of time in a test that had had less than half of it, and so isn't to blame."""
    return ending.code is None and bool(report.running) and report.running_since > job.scenario.timeout / 2


def classify_outside_tests(job: Job, attempt: Attempt, next_attempt: Attempt | None) -> Classification | None:
    """Classify what went wrong in a pytest session outside any test. Return None if its tests explain its ending."""
    if attempt.finish == "slow" and attempt.running:
        return None if attempt.retry_alone else classify_stored(job, attempt)
    was_carried_on = next_attempt is not None and next_attempt.pick.kind == "rest"
    if was_carried_on and (attempt.running or attempt.finish in ("slow", "early", "unmodelled")):
        return None
    if attempt.running:
        if attempt.not_run == ():
            return None
        return Classification("error", ReasonCode.TOO_MANY_CRASHES)  # follow_ups.py gave up on the remaining tests.
    if attempt.retry_alone or attempt.finish == "diverged":
        return None
    if attempt.finish == "unmodelled" and any(test.made_by or test.needs_gpu for test in attempt.tests):
        return None
    if attempt.ended != "exit" or attempt.finish == "unmodelled":
        return classify_stored(job, attempt)
    if attempt.finish == "early" and attempt.unexpected_tests(job):
        return None

    if attempt.finish in ("whole", "refused") and attempt.status in (_ALL_PASSED, _SOME_FAILED, _NO_TESTS):
        # A plugin may fail a whole session, as for its coverage. That says nothing if only some of the tests ran.
        failed_by_plugin = attempt.finish == "refused" or not any(test.went_wrong for test in attempt.tests)
        if failed_by_plugin and attempt.status == _SOME_FAILED and attempt.pick == PytestSelection():
            return classify_stored(job, attempt)
        return None
    if attempt.marks:
        return classify_stored(job, attempt)
    return Classification("fail", ReasonCode.PYTEST_UNFINISHED)


def _launcher_refused(evidence: Evidence, ending: Ending) -> Classification | None:
    """A launcher that declines to start any rank is an `error`. One that breaks may be the library under test."""
    exited = ending.code is not None and ending.code >= 0
    raised = any(record["how"] == "uncaught" for record in evidence.records.of_kind("exception"))
    if exited and not raised:
        return Classification("error", ReasonCode.CANNOT_START)
    return None


def _pytest_ran_nothing(report: PytestReport, selection: PytestSelection, ending: Ending) -> Classification | None:
    """Return an `error` if pytest is missing, was called wrongly, or found no tests."""
    exited = ending.code is not None and ending.code >= 0
    if not exited or selection.kind != "first" or report.tests or report.running:
        return None
    if ending.code == _NO_TESTS or (ending.code == _ALL_PASSED and report.finish is not None):
        return Classification("error", ReasonCode.NO_TESTS)

    complaint = re.search(r"^ERROR: (?!usage)(.*)|: error: (.*)", report.log_tail, re.MULTILINE)
    # A conftest.py that doesn't import has the status of a usage error too. It shows an exception, and is a failure.
    shows_exception = re.search(r"^E  ", report.log_tail, re.MULTILINE)
    if ending.code == _USAGE_ERROR and complaint and not shows_exception:
        return Classification("error", ReasonCode.CANNOT_START, line="".join(complaint.groups(default="")))
    if re.search(r"No module named '?pytest'?$", report.log_tail.strip()):
        return Classification("error", ReasonCode.CANNOT_START)
    return None
