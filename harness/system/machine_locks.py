"""Locks that all runs on a machine share, whatever their users and caches.

Each lock belongs to the descriptor that took it, so two runs in one process exclude each other too.
"""

import contextlib
import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.errors import Fault
from harness.system import stop

# This is not under TMPDIR, because each user may have a different one.
_DEFAULT_FOLDER = "/tmp/cumatrix.locks"


def folder() -> Path:
    """Return the folder of the lock files. If it is missing, make it so that every user can write to it."""
    path = Path(os.environ.get("CUMATRIX_LOCKS") or _DEFAULT_FOLDER)
    try:
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            path.chmod(0o1777)
    except OSError as error:
        raise _unusable(error) from error
    return path


def take(path: Path, shared: bool = False) -> int | None:
    """Try for a lock without waiting. Returns a descriptor that holds it until it is closed, or None if it is taken."""
    try:
        descriptor = _open(path)
    except OSError as error:
        raise _unusable(error) from error
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def patiently(attempt: Callable[[], int | None], seconds: float) -> int | None:
    """Repeat an attempt to take a lock until it gives a descriptor. Returns None if the time runs out first."""
    deadline = time.monotonic() + seconds
    descriptor = attempt()
    while descriptor is None and time.monotonic() < deadline:
        stop.sleep(stop.POLL_SECONDS)
        descriptor = attempt()
    return descriptor


@contextlib.contextmanager
def held(name: str, shared: bool = False, longest_wait: float = math.inf) -> Iterator[None]:
    """Hold the lock of this name. If it is still taken after `longest_wait` seconds, go on without it."""
    path = folder() / name
    descriptor = patiently(lambda: take(path, shared), longest_wait)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _open(path: Path) -> int:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    # In a sticky folder, the kernel may refuse a plain O_CREAT on another user's file. So creating is its own step.
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, flags)
    os.fchmod(descriptor, 0o644)  # Other users must be able to open it, whatever our umask is.
    return descriptor


def _unusable(error: OSError) -> Fault:
    return Fault(
        f"Can't use {error.filename}, by which runs on one machine keep apart: {error.strerror}. "
        "Set CUMATRIX_LOCKS to a folder that they can all write to."
    )
