"""Run one command to its end, leave nothing of it behind, and record how it ended.

An exit status alone can't be trusted: an engine reports a signal as 128 + N, and a library may catch a
SIGTERM and exit 0. This process shares the command's process group, so it sees what the group is sent.
If it writes no ending, it was killed itself, and there is no verdict.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return found


def signal_all(number: int) -> None:
    for pid in descendants():
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def kill_all() -> None:
    """Orphans become our children, so none is left once there is none to wait for."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        signal_all(signal.SIGKILL)
        time.sleep(0.005)


def oom_kills() -> int:
    with contextlib.suppress(OSError), open("/proc/vmstat") as counters:
        return sum(int(line.split()[1]) for line in counters if line.startswith("oom_kill "))
    return 0


def check_program(order: dict[str, Any]) -> None:
    """A `pytest` that the cell lacks must not be answered by the system's, which would test other packages."""
    name = order["argv"][0]
    path = os.path.join(order["cwd"], name) if "/" in name else shutil.which(name, path=order["env"]["PATH"])
    if path and not path.startswith((sys.prefix + "/", order["env"]["PATH"].partition(":")[0] + "/")):
        with open(path, "rb") as program:
            first = program.readline(200)
        follows_path = "/" in name and b"/env " in first
        if os.path.basename(path).startswith("python") or (re.match(rb"#!.*python", first) and not follows_path):
            raise ValueError(f"{path} would run outside the cell's Python")


def supervise(order: dict[str, Any]) -> dict[str, Any]:
    received: list[int] = []
    attached = order["timeout"] is None  # Someone is at the keyboard, and Ctrl-C is for their command.
    for number in STOPS:
        signal.signal(number, lambda number, frame: received.append(number))
    if attached:
        signal.signal(signal.SIGINT, lambda number, frame: None)
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    prctl(PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))

    oom_kills_before, start = oom_kills(), time.monotonic()
    with open(order["log"], "ab") as log:
        try:
            check_program(order)
            streams: dict[str, Any] = {} if attached else {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(order["argv"], cwd=order["cwd"], env=order["env"], **streams)
        except (OSError, ValueError) as error:
            return {"unstarted": str(error)}
    code = None
    while code is None and not received and (attached or time.monotonic() - start < order["timeout"]):
        # Reaping orphans too keeps their zombies from looking alive to the command.
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == process.pid:
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        elif not pid:
            time.sleep(0.005)
    seconds = time.monotonic() - start
    if code is None and not received:
        signal_all(signal.SIGABRT)  # With PYTHONFAULTHANDLER, each Python process logs where it hung.
        time.sleep(0.3)
    kill_all()
    return {
        "code": code,
        "seconds": seconds,
        "received": received[0] if received else None,
        "out_of_memory": oom_kills() > oom_kills_before,
    }


def main() -> None:
    with open(sys.argv[1]) as file:
        order = json.load(file)
    ending = supervise(order)
    with open(order["ending"], "w") as file:
        json.dump(ending, file)


if __name__ == "__main__":
    main()
