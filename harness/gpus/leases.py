"""Each GPU to one scenario at a time, also among processes that share the cache."""

import collections
import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from harness import disk, interrupt
from harness.gpus.discover import Gpu


class Leases:
    def __init__(self, gpus: Sequence[Gpu], cache: Path) -> None:
        self._gpus, self._cache = gpus, cache
        self._queue: collections.deque[object] = collections.deque()
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def lease(self, count: int) -> Iterator[list[Gpu]]:
        """Requests are served in order, so a stream of small ones can't starve a large one."""
        if not count:
            yield []
            return
        turn = object()
        with self._changed:
            self._queue.append(turn)
            try:
                while self._queue[0] is not turn or (held := self._take(count)) is None:
                    interrupt.check()
                    self._changed.wait(interrupt.POLL_SECONDS)  # Another process can't notify us.
            finally:
                self._queue.remove(turn)
                self._changed.notify_all()
        try:
            yield list(held)
        finally:
            with self._changed:
                for lock in held.values():
                    lock.release()
                self._changed.notify_all()

    def _take(self, count: int) -> dict[Gpu, filelock.BaseFileLock] | None:
        """All or nothing: two processes that each kept half would wait for ever."""
        held = {}
        for gpu in self._gpus:
            lock = disk.file_lock(self._cache, gpu.uuid)
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(blocking=False)
                held[gpu] = lock
            if len(held) == count:
                return held
        for lock in held.values():
            lock.release()
        return None
