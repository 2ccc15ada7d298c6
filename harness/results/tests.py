"""From a `pytest` scenario's attempts to one result a test."""

import dataclasses
from collections.abc import Sequence

from harness.results.judge import Outcome, Result, beyond_the_simulator, judge
from harness.scheduling.job import Attempt, Job, Test

Seen = Sequence[tuple[Test, Attempt]]


def judge_all(job: Job, attempts: Sequence[Attempt], runtime: str, strict: bool) -> list[Result]:
    """The scenario itself has a result too, if it isn't pytest or if something went wrong outside any test."""
    if job.scenario.pytest is None:
        return [judge(job, attempts, runtime, strict)]
    seen: dict[str, list[tuple[Test, Attempt]]] = {}
    for attempt in attempts:
        for test in attempt.all_tests(job):
            # A later attempt collects the files again, which is no second try.
            if not test.collecting or attempt.pick.kind == "first":
                seen.setdefault(test.id, []).append((test, attempt))
    following = [*attempts[1:], None]
    troubled = [found for each, after in zip(attempts, following, strict=True) if (found := _trouble(each, after))]
    whole = judge(job, troubled or attempts, runtime, strict)

    # A rule with no `test` says that something fails in this cell, not that everything does.
    cured = job.known_bad and not troubled and not any(t.failed for each in seen.values() for t, _ in each)
    logs = {attempt.number: str(job.folder / attempt.log) for attempt in attempts}
    results = []
    for name, each in seen.items():
        outcome, reason, (test, attempt) = _verdict(each)
        known = job.knows(name)
        expected = {
            "pass": not known and not cured,
            "fail": all(job.expects_failure(test) for test, _ in each if test.outcome == "fail"),
            "skip": not strict,
        }
        own = {"test": name, "outcome": outcome, "expected": expected.get(outcome, False), "reason": reason}
        own |= {"seconds": round(test.seconds, 3), "log": logs[attempt.number], "xfail": test.xfail}
        results.append(Result(**{**vars(whole), **own, "known_bad": known or job.known_bad}))
    return [*results, whole] if troubled or not results else results


def _verdict(seen: Seen) -> tuple[Outcome, str, tuple[Test, Attempt]]:
    judged = [each for each in seen if not each[1].marks]
    if not judged:
        test, attempt = seen[0]
        return "skip", test.reason if test.outcome == "skip" else beyond_the_simulator(attempt), seen[0]
    failures = [each for each in judged if each[0].outcome == "fail"]
    passes = [each for each in judged if each[0].outcome == "pass"]
    if any(test.failed for test, _ in failures) and passes:
        return "flaky", f"Failed {len(failures)} of {len(judged)} times: {failures[0][0].reason}", failures[0]
    shown = min(failures or passes or judged, key=lambda each: each[0].xfail)
    return shown[0].outcome, shown[0].reason, shown


def _trouble(attempt: Attempt, after: Attempt | None) -> Attempt | None:
    """The attempt, if its tests don't account for how it ended."""
    carried_on = after is not None and after.pick.kind == "rest"
    if attempt.retry_alone or (carried_on and (attempt.running or attempt.ended == "timeout")):
        return None
    if attempt.running:
        reason = "So many tests crashed or hung that the rest weren't run. Deselect those, and run it again."
        return dataclasses.replace(attempt, ended="error", reason=reason)
    if attempt.ended == "exit" and attempt.finished:
        # A plugin may fail a whole run, as for its coverage. Of a part of the tests that says nothing.
        explained = attempt.status in (0, 5) or any(test.failed for test in attempt.tests)
        return None if explained or attempt.pick.kind != "first" or attempt.pick.only else attempt
    if attempt.ended == "exit" and attempt.status == 0:
        return dataclasses.replace(attempt, status=1, reason="pytest exited with status 0 before it had finished")
    return attempt
