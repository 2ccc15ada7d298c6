"""Run one command to its end, leave nothing of it behind, and record how it ended.

An exit status alone can't be trusted: an engine reports a signal as 128 + N, and a library may catch a SIGTERM and
exit 0. So a witness shares the command's process group, and sees what the group is sent. A warden outside that group
clears up if the witness is killed with it. If no ending is written, there is no verdict.

Every scenario pays for this file's imports. json, re, signal, subprocess and typing would triple its start.
"""

from __future__ import annotations

import _ctypes
import _signal  # type: ignore[import-not-found]
import fcntl
import marshal
import os
import resource
import select
import sys
import time

sys.path.append(os.path.dirname(__file__))

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from harness.incell import capture, processes
else:
    import capture
    import processes

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
STOPS = (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP)
LOOK_SECONDS = 0.2
SUSPENDED_SECONDS = 2


def adopt_orphans() -> None:
    """And be stopped when our parent dies."""
    prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
    _ctypes.call_function(prctl, (PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
    _ctypes.call_function(prctl, (PR_SET_PDEATHSIG, _signal.SIGTERM, 0, 0, 0))


def is_abandoned(owner: int) -> bool:
    """cumatrix holds a lock on that file for as long as it waits. In a container nothing else tells of its death."""
    try:
        fcntl.flock(owner, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def free_bytes(folder: str) -> int:
    try:
        found = os.statvfs(folder)
    except OSError:
        return 0
    return found.f_bavail * found.f_frsize if found.f_blocks else sys.maxsize


def program(order: dict[str, Any]) -> str:
    """A `pytest` that the cell lacks must not be answered by the system's, which would test other packages."""
    name, folders = order["argv"][0], order["env"]["PATH"].split(":")
    paths = [os.path.join(order["cwd"], folder, name) for folder in ([""] if "/" in name else folders)]
    path: str = next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), "")
    if not path:
        raise ValueError(f"there is no program {name!r} that may be run")
    if not path.startswith((sys.prefix + "/", folders[0] + "/")):
        with open(path, "rb") as file:
            first = file.readline(200)
        foreign = first.startswith(b"#!") and b"python" in first and not ("/" in name and b"/env " in first)
        if foreign or os.path.basename(path).startswith("python"):
            raise ValueError(f"{path} would run outside the cell's Python")
    return path


def start(order: dict[str, Any], output: int | None) -> int:
    """Raises OSError or ValueError if it can't be started."""
    path = program(order)
    complaints, complain = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            if output is not None:
                for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
                    os.dup2(source, target)
            for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGQUIT, _signal.SIGABRT):
                _signal.signal(number, _signal.SIG_DFL)
            os.chdir(order["cwd"])
            os.execve(path, order["argv"], order["env"])
        except (OSError, ValueError) as error:
            os.write(complain, ascii(str(error))[1:-1].encode())
        finally:
            os._exit(127)
    os.close(complain)
    with open(complaints, "rb") as file:
        complaint = file.read()
    if complaint:
        raise ValueError(complaint.decode())
    return pid


def witness(order: dict[str, Any], received: list[int]) -> dict[str, Any]:
    attached = order["timeout"] is None  # Someone is at the keyboard, and Ctrl-C is for their command.
    if attached:
        _signal.signal(_signal.SIGINT, lambda number, frame: None)
    adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda number, frame: None)
    owner, folder = os.open(order["owner"], os.O_RDONLY), os.path.dirname(order["log"])
    log = capture.Log(order["log"], order["watch"])

    oom_kills, began, least_free = processes.oom_kills(), time.monotonic(), sys.maxsize
    try:
        command = start(order, None if attached else log.inlet)
    except (OSError, ValueError) as error:
        return {"unstarted": str(error)}
    code, next_look = None, began + LOOK_SECONDS
    deadline = float("inf") if attached else began + order["timeout"]
    while code is None and not received and next_look - LOOK_SECONDS < deadline:
        ready = select.select([log.outlet, woken], [], [], LOOK_SECONDS)[0]
        log.drain(once=True)
        if woken in ready:
            os.read(woken, 4096)
        code = processes.reap(command)
        if time.monotonic() > next_look + SUSPENDED_SECONDS:  # As by a scheduler that pre-empts. That is no hang.
            deadline += time.monotonic() - next_look
        if time.monotonic() > next_look:
            next_look, least_free = time.monotonic() + LOOK_SECONDS, min(least_free, free_bytes(folder))
            received += [_signal.SIGTERM] * is_abandoned(owner)
    seconds, least_free = time.monotonic() - began, min(least_free, free_bytes(folder))
    if code is None and not received:
        processes.log_stacks(log, lambda: bool(received))
    survivors = processes.kill_all()
    return {
        "code": code,
        "seconds": seconds,
        "received": received[0] if received else None,
        "out_of_memory": processes.oom_kills() > oom_kills,
        "least_free": least_free if log.close() else 0,
        "survivors": survivors,
    }


def main() -> int:
    with open(sys.argv[1], "rb") as file:
        order = marshal.load(file)
    for path in order["holds"]:  # No GPU is leased again while these are held, even if cumatrix has died.
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
    received: list[int] = []
    child = 0

    def stop(number: int, frame: object) -> None:
        received.append(number)
        if child:
            processes.send(child, number)

    for number in STOPS:
        _signal.signal(number, stop)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    if order["timeout"] is not None:
        adopt_orphans()
        child = os.fork()
        if child:
            witnessed = os.waitpid(child, 0)[1] == 0
            child = 0
            if not witnessed:
                processes.kill_all()
            return 128 + received[0] if received else 0
        os.setpgid(0, 0)
    ending = witness(order, received)
    with open(order["ending"], "w") as text:
        text.write(ascii(ending))
    return 0


if __name__ == "__main__":
    os._exit(main())
