"""The English `reason` of an attempt, a test or a result. It decides nothing: classify.py has done that."""

import re
import signal
from collections.abc import Sequence

from harness.errors import CumatrixError
from harness.execution import output
from harness.execution.attempt import Attempt
from harness.execution.classify import Classification
from harness.execution.evidence import Evidence
from harness.execution.exceptions import RaisedException
from harness.execution.pytest_report import ReportedTest
from harness.execution.shadowing import ShadowedPackage
from harness.jobs.job import Job
from harness.reasons import ReasonCode
from harness.runtimes.process import SHELL_SIGNAL_BASE
from harness.system import disk

_MACHINE_FAULTS = {
    ReasonCode.NO_KERNELS: "A package has no kernels for this GPU",
    ReasonCode.DISK_FULL: "The disk is full",
    ReasonCode.OUT_OF_MEMORY: "Memory ran out",
    ReasonCode.KILLED: "One of its processes was killed, for memory or from outside",
    ReasonCode.FILE_SYSTEM_LOST: "A file system went away",
    ReasonCode.PORT_TAKEN: "A port that it wants is taken",
    ReasonCode.NO_NVCC: "It found no CUDA compiler, which `requires: [conda:cuda-nvcc]` adds to a cell",
}

_SAYS_ONLY_THAT_A_CHILD_FAILED = ("CalledProcessError", "ChildFailedError", "ProcessExitedException", "SystemExit")

# How pytest and its plugins say why a whole session failed.
_SESSION_FAILURE = re.compile(r"^(?:FAIL |INTERNALERROR> (?=\S)|Exit: )(.*)", re.MULTILINE)


def exception(error: CumatrixError | OSError) -> str:
    """Word an exception that stopped a job."""
    if isinstance(error, OSError):
        return disk.describe_error(error)
    return str(error)


def no_verdict(classification: Classification, evidence: Evidence) -> str:
    """Say why an attempt is an `error` or `unsupported`."""
    if classification.error is not None:
        return exception(classification.error)
    match classification.code:
        case ReasonCode.ENVIRONMENT_MODIFIED:
            return "Its environment was written to, and will be rebuilt. Write to the working folder."
        case ReasonCode.PACKAGE_SHADOWED:
            assert evidence.shadowed
            return _shadowed(evidence.shadowed)
        case ReasonCode.OTHER_ERROR:
            return f"cumatrix's own code failed inside the scenario: {classification.line}. Please report that."
        case ReasonCode.NO_TESTS:
            return "pytest ran no tests. Check the scenario's `pytest` words, and any after `--`."
        case ReasonCode.CANNOT_START if evidence.pytest and evidence.pytest.never_launched:
            return "`launcher` ended without starting any rank. The log has its reason. Check its words."
        case ReasonCode.CANNOT_START if classification.line is None:
            return "This environment has no pytest. Install it there."
        case ReasonCode.CANNOT_START:
            complaint = classification.line
            return f"pytest refused to start: {complaint}. Check its words, and that its plugins are required."
        case ReasonCode.KILLED if classification.line is None:
            assert evidence.ending and evidence.ending.code
            status = evidence.ending.code
            name = signal.Signals(status - SHELL_SIGNAL_BASE).name
            return f"Exit status {status} means that a process got a {name}, which cumatrix didn't send."
        case _:
            return machine_fault(classification)


def _shadowed(package: ShadowedPackage) -> str:
    return (
        f"It imported {package.origin}, and not the cell's {package.name} {package.version}. "
        "Move the scenario out of that checkout, or the checkout off Python's path."
    )


def machine_fault(classification: Classification) -> str:
    """Say why the exception of a scenario or a test is blamed on the machine."""
    assert classification.line is not None
    cause = _MACHINE_FAULTS[classification.code]
    return f"{cause}: {classification.line.rstrip('.')}. If that is the very fault, name it in `symptom`."


def ending(job: Job, evidence: Evidence) -> str:
    """Say how a scenario's process ended. For an exit status of 0 there is nothing to say."""
    assert evidence.ending is not None
    if evidence.ending.code == 0:
        return ""
    reason = _unsuccessful_ending(job, evidence, evidence.ending.code)
    if evidence.pytest and not evidence.pytest.never_launched:
        return _on_ranks(reason, evidence.pytest.ended_on)
    return on_node(reason, evidence)


def on_node(reason: str, evidence: Evidence) -> str:
    """Add to a reason which of several nodes it is about."""
    if evidence.ended_on_node is None:
        return reason
    return f"{reason} (on node {evidence.ended_on_node})".lstrip()


def _on_ranks(reason: str, ranks: Sequence[int]) -> str:
    if not ranks:
        return reason
    noun = "rank" if len(ranks) == 1 else "ranks"
    return f"{reason} (on {noun} {', '.join(map(str, ranks))})"


def _unsuccessful_ending(job: Job, evidence: Evidence, code: int | None) -> str:
    if code is None:
        return _with_symptom(f"No end after {job.scenario.timeout:g} s (timeout)", job, evidence)
    if code < 0:
        return _crash(-code)
    if evidence.pytest is not None:
        failures: list[str] = _SESSION_FAILURE.findall(evidence.pytest.log_tail)
        if failures:
            return failures[-1][: output.LONGEST_LINE]
    return _with_symptom(_last_words(evidence), job, evidence)


def _last_words(evidence: Evidence) -> str:
    words = evidence.own_last_words
    if words.final is None:
        log = evidence.output
        if log.exception:
            return f"{log.last_line}; before that: {log.exception}"
        return log.last_line
    reason = raised(words.final)
    if words.final.type in _SAYS_ONLY_THAT_A_CHILD_FAILED:
        earlier = [exception for exception in words.uncaught if exception != words.final]
        if earlier:
            reason += f"; before that: {raised(earlier[-1])}"
    return reason


def _with_symptom(reason: str, job: Job, evidence: Evidence) -> str:
    """Add the symptom's line to a reason that lacks it. The symptom may be a warning, or another rank's error."""
    if not evidence.symptom_line or output.find_symptom(reason, job.scenario.symptom):
        return reason
    return f"{reason}; also: {output.bare(evidence.symptom_line)}"


def raised(exception: RaisedException) -> str:
    """Word an exception on one line, with its first member if it is a group, and with what it was raised from."""
    reason = exception.unwrapped().line
    if exception.type == "SystemExit":
        reason = reason.removeprefix("SystemExit: ")
    if exception.members:
        reason += f": {raised(exception.members[0])}"

    root = exception.root_cause
    if root is not exception:
        cause_reason = raised(root)
        if cause_reason.partition(": ")[2] not in reason:
            reason += f"; caused by: {cause_reason}"
    return reason


def _crash(number: int) -> str:
    try:
        return f"Crashed on {signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:  # A real-time signal has no name.
        return f"Crashed on signal {number}"


def temporary_folder(job: Job) -> str:
    """Warn someone who opens a shell that its working folder won't last."""
    if job.scenario.pytest is None:
        return "The working folder is temporary. What you write in it is thrown away when you leave."
    return "The working folder is a copy of your files. Edits in it are thrown away when you leave."


def slow_session(timeout_reason: str) -> str:
    """Say that pytest ran past its timeout, and that no single test was to blame."""
    return f"{timeout_reason}, and no one test took half of that. Raise `timeout`."


def reported_test(test: ReportedTest, code: ReasonCode) -> str:
    """Word the reason for a test: its exception without the class's module, and the phase that it failed in."""
    if test.unmodelled_call:
        return unmodelled_call(test.unmodelled_call, code)
    reason = output.bare(test.reason)
    # pytest words a plain `assert` and a missing fixture better than their exceptions do.
    if test.exception and not test.reason.startswith("assert ") and test.exception.type != "FixtureLookupError":
        reason = raised(test.exception)
    if test.phase:
        reason += f" (in {test.phase.replace('collect', 'collection')})"
    return _on_ranks(reason, test.ranks)


def stored_attempt(attempt: Attempt, classification: Classification) -> str:
    """Return the reason of a result that this attempt decides."""
    match classification.code:
        case ReasonCode.PASSED:
            return ""
        case ReasonCode.INTERRUPTED:
            return "Interrupted."
        case ReasonCode.UNMODELLED_CALL | ReasonCode.BEYOND_WINE:
            return unmodelled_call(attempt.marks[0], classification.code)
        case ReasonCode.TOO_MANY_CRASHES:
            return "So many tests crashed or hung that the rest weren't run. Deselect those, and run it again."
        case ReasonCode.PYTEST_UNFINISHED:
            return attempt.reason or "pytest exited with status 0 before it had finished"
    if classification.outcome == "fail" and not attempt.reason:
        return f"Exit status {attempt.status}, with no output"
    return attempt.reason


def unmodelled_call(call: str, code: ReasonCode) -> str:
    """Name something that the simulator, or Wine, can't answer for."""
    if code is ReasonCode.BEYOND_WINE:
        return f"It needs real Windows: {call}."
    return f"It needs a real GPU: {call}, which is beyond the simulator."


def not_run() -> str:
    """Say why a test that pytest collected has no verdict."""
    return "It has no verdict, since pytest stopped early, as it does under -x or after an error."


def passes_alone(reason: str) -> str:
    """Add to a test's reason that the tests before it bring the fault about."""
    return f"{reason} (it passes alone, so the tests before it play a part)"


def needs_earlier_tests(failure: str) -> str:
    """Say that a test failed only where a new process had lost what earlier tests set up."""
    return f"Passed in the suite's order. Without the tests before it: {failure}"


def passed_in_second_pass(first_reason: str) -> str:
    """Say what happened to a test before the suite was run again."""
    return f"Passed when run again. Before that: {first_reason}"


def unconfirmed_hang(reason: str) -> str:
    """Say that time ran out in a test, and that no attempt settled whether the test is to blame."""
    return f"Time ran out in this test, which may not be to blame. {reason}"


def flaky(failures: int, tries: int, first_failure: str) -> str:
    """Say how often a scenario or a test failed whose attempts disagree."""
    return f"Failed {failures} of {tries} times: {first_failure}"


def passed_on_retry(set_aside: Attempt) -> str:
    """Say what happened to the attempt that was set aside before the one that passed."""
    retry = "sent again" if set_aside.lost else "run alone"
    return f"Passed when {retry}. Before that: {set_aside.reason}"
