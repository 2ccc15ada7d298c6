"""All that descends from this process, which adopts orphans: finding it, asking where it hangs, and killing it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from harness.incell.capture import Log

_DEATH_SECONDS = 30  # A driver takes a while to free a large GPU.
_STACK_SECONDS, _ALL_STACKS_SECONDS = 2, 20


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _stat(pid: int | str) -> list[bytes]:
    """Its state and its parent come first."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split() or [b"Z", b"0"]


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        children.setdefault(int(_stat(name)[1]), []).append(int(name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return found


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        return


def reap(command: int) -> int | None:
    """The command's status or minus its signal, if it has ended. Unreaped orphans would look alive to it."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == command:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if not pid:
            return None


def kill_all() -> int:
    """Returns how many won't die. Orphans become our children, so none is left once there is none to wait for."""
    deadline = time.monotonic() + _DEATH_SECONDS
    while time.monotonic() < deadline:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return 0
        for pid in descendants():
            send(pid, _signal.SIGKILL)
        time.sleep(0.005)
    return len(descendants())


def log_stacks(log: Log, stopped: Callable[[], bool]) -> None:
    """With PYTHONFAULTHANDLER, a Python that is aborted says where it was.

    One at a time, and the others frozen: their lines would mix, and the first death would end the hang.
    """
    every = descendants()
    for pid in every:
        send(pid, _signal.SIGSTOP)
    log.drain()
    ours, deadline = _link(f"/proc/self/fd/{log.inlet}"), time.monotonic() + _ALL_STACKS_SECONDS
    for pid in every:
        if os.path.basename(_link(f"/proc/{pid}/exe")).startswith("python") and not stopped():
            # A launcher or pytest may hold its standard error, and is in no state to pass it on.
            diverted = None if _link(f"/proc/{pid}/fd/2") == ours else _tap(pid)
            log.add(b"\n[cumatrix] The stack of process %d:\n" % pid)
            send(pid, _signal.SIGABRT)
            send(pid, _signal.SIGCONT)
            until, said, alive = min(deadline, time.monotonic() + _STACK_SECONDS), 0, True
            while alive:
                time.sleep(0.005)
                alive = _stat(pid)[0] != b"Z" and time.monotonic() < until and not stopped()
                said += log.drain() + (0 if diverted is None else log.drain(diverted))
            if not said:
                log.add(b"[cumatrix] It gave none. It may run without PYTHONFAULTHANDLER, or with no output.\n")


def _tap(pid: int) -> int | None:
    try:
        found = os.open(f"/proc/{pid}/fd/2", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        if os.path.isfile(f"/proc/self/fd/{found}"):
            os.lseek(found, 0, os.SEEK_END)
    except OSError:
        return None
    return found


def oom_kills() -> int:
    """Those in our own cgroup where the kernel counts them there, and else the whole machine's."""
    paths = []
    for line in os.fsdecode(_read("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if "memory" in controllers.split(","):  # A container has its own at the top.
            paths += [f"/sys/fs/cgroup/memory{inner}/memory.oom_control" for inner in (group, "")]
        elif not controllers:
            paths.append(f"/sys/fs/cgroup{group}/memory.events")
    for path in (*paths, "/proc/vmstat"):
        for counter in _read(path).splitlines():
            if counter.startswith(b"oom_kill "):
                return int(counter.split()[1])
    return 0
