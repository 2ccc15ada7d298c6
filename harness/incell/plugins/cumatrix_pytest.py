"""A pytest plugin that writes each test's outcome as it ends, so that a crash loses none. It is alone in its folder,
which goes on the tests' import path."""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

ORDER_VARIABLE = "CUMATRIX_PYTEST"

_LONGEST = 4000
_INTERRUPTED = 2
_UNCALLED = {"outcome": "skip", "reason": "pytest didn't call it", "seconds": 0}
# Tests may replace these.
_write, _dumps, _clock = os.write, json.dumps, time.monotonic


class Recorder:
    def __init__(self, order: dict[str, Any], writes: bool) -> None:
        self._order, self._start = order, _clock()
        self._file = os.open(order["report"], os.O_WRONLY | os.O_APPEND) if writes else None
        self._open: dict[str, dict[str, Any]] = {}
        self._failures = 0

    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        only, done = set(self._order["only"]), set(self._order["done"])
        named = [(self._name(item.nodeid), item) for item in items]

        def asked(name: str) -> bool:
            """By its own id, or that of its function, its class or its file."""
            parts = name.partition("[")[0].split("::")
            return not only or name in only or any("::".join(parts[: n + 1]) in only for n in range(len(parts)))

        left_out = [item for name, item in named if name in done or not asked(name)]
        if left_out:
            items[:] = [item for name, item in named if name not in done and asked(name)]
            config.hook.pytest_deselected(items=left_out)

    def pytest_collectreport(self, report: Any) -> None:
        self._failures += report.failed
        if not report.passed:
            self._record({"id": self._name(report.nodeid) or ".", "collecting": True, **_outcome(report)})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._record({"start": self._name(nodeid), "at": _clock() - self._start})

    def pytest_runtest_logreport(self, report: Any) -> None:
        test = self._open.setdefault(report.nodeid, {"id": self._name(report.nodeid), **_UNCALLED})
        self._failures += report.failed
        if report.when == "call" and report.passed and test.get("reason") == _UNCALLED["reason"]:
            test.update(outcome="pass", reason="")
        test["seconds"] += getattr(report, "duration", 0)
        failed_already = test["outcome"] == "fail" and not test.get("xfail")
        # A subtest that is skipped doesn't skip its test.
        skipped = report.skipped and not hasattr(report, "context")
        if (report.failed or skipped) and not failed_already:
            test.update(_outcome(report))
        if report.when not in ("setup", "call"):  # pytest-xdist reports a dead worker's test in no phase.
            self._record(self._open.pop(report.nodeid))

    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        stopped = bool(getattr(session, "shouldfail", False) or session.shouldstop or exitstatus == _INTERRUPTED)
        # pytest-cov, for one, fails a run by counting a failure that no test had.
        self._record({"finish": "early" if stopped else "refused" if session.testsfailed > self._failures else "whole"})

    def _name(self, nodeid: str) -> str:
        """A parameter may hold a path, which is another in each cell."""
        return nodeid.replace(self._order["root"] + "/", "").replace(sys.prefix + "/", "")

    def _record(self, record: dict[str, Any]) -> None:
        if self._file is not None:
            _write(self._file, (_dumps(record) + "\n").encode())


def _outcome(report: Any) -> dict[str, Any]:
    told = report.longrepr
    if report.skipped and hasattr(report, "wasxfail"):
        return {"outcome": "fail", "xfail": True, "reason": f"xfail: {report.wasxfail or 'no reason given'}"}
    if report.skipped:
        reason = told[-1] if isinstance(told, (tuple, list)) else told
        return {"outcome": "skip", "reason": str(reason).replace("Skipped: ", "", 1)[:_LONGEST]}
    # Without the source that pytest echoes, which may quote a message that was never raised.
    raised = [line[1:].strip() for line in str(told).splitlines() if line.startswith("E  ")]
    crash = getattr(getattr(told, "reprcrash", None), "message", "")
    named = [line for line in raised if line.partition(":")[0].endswith(("Error", "Exception"))]
    reason = crash or (named or raised or str(told).strip().splitlines() or [""])[-1]
    phase = getattr(report, "when", "call")
    printed = "\n".join(text for _, text in report.sections)[-_LONGEST:]
    return {
        "outcome": "fail",
        "xfail": False,
        "reason": reason.strip().partition("\n")[0][:500],
        "phase": phase if phase in ("setup", "teardown", "collect") else "",
        "said": "\n".join([reason[:_LONGEST], "\n".join(raised)[:_LONGEST], printed]),
    }


def pytest_configure(config: Any) -> None:
    with open(os.environ[ORDER_VARIABLE]) as file:
        order = json.load(file)
    if order["to_the_end"]:
        config.option.maxfail, config.option.continue_on_collection_errors = 0, True
    # pytest-xdist's workers choose the tests, and its controller hears how they ended.
    config.pluginmanager.register(Recorder(order, writes=not hasattr(config, "workerinput")), "cumatrix-recorder")
