"""What every format says of one result: the word for its outcome, its reason, and any caveat."""

from harness.reasons import ReasonCode
from harness.results.judge import Result


def word(result: Result) -> str:
    """Return a result's outcome as tables show it. Capitals stand out without colour."""
    if result.outcome == "fail":
        if result.xfail:
            return "xfail"
        return "FAIL (known)" if result.expected else "FAIL"
    if result.expected:
        return result.outcome
    if result.outcome == "pass":
        return "PASS (unexpected)"
    return result.outcome.upper()


def reason(result: Result) -> str:
    """Return why a result has its outcome, or for an unexpected pass, why that is unexpected."""
    if result.outcome == "pass" and not result.expected:
        return "`known-bad` says that it fails here. If it is cured, narrow `known-bad`."
    return result.reason


def caveat(result: Result) -> str:
    """Return what a reader has to know of the simulator before they trust a result, or an empty string."""
    if result.caveats:
        return f"The simulated GPUs may be the cause: {'; '.join(result.caveats)}."
    if result.discovery_only and result.reason_code is ReasonCode.UNMODELLED_CALL:
        return f"This torch can find the simulated GPUs, but can't compute on them: {result.discovery_only}"
    return ""


def explanation(result: Result) -> str:
    """Return a result's reason with its caveat, for a format that has one place for both."""
    return "\n".join(filter(None, [reason(result), caveat(result)]))
