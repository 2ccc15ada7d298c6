"""A command's output on its way to the log, which keeps the head and the tail however much there is."""

from __future__ import annotations

import os

HEAD, TAIL = 1_000_000, 2_000_000

_CHUNK = 1 << 20
_AROUND = 2_000  # Bytes of a line on each side of a symptom.


class Log:
    def __init__(self, path: str, watch: dict[str, str] | None) -> None:
        """`watch` has the symptom's `pattern` and `words`, and patterns for `escapes` and for a line that `echoes`."""
        self.outlet, self.inlet = os.pipe()
        os.set_blocking(self.outlet, False)
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._watch, self._sighting, self._recent = watch, "", b""
        self._total, self._tail, self._whole = 0, bytearray(), True

    def drain(self, source: int | None = None, once: bool = False) -> int:
        """Take what there is, and return how much that was."""
        before = self._total
        for _ in range(1 if once else 100):  # What we can't kill may go on writing.
            try:
                chunk = os.read(self.outlet if source is None else source, _CHUNK)
            except OSError:
                break
            if not chunk:
                break
            self.add(chunk)
        return self._total - before

    def add(self, chunk: bytes) -> None:
        room = max(0, HEAD - self._total)
        self._total += len(chunk)
        self._write(chunk[:room])
        self._tail += chunk[room:]
        if len(self._tail) > 2 * TAIL:
            del self._tail[:-TAIL]
        if self._watch and not self._sighting and self._total > HEAD - 2 * _AROUND:
            self._sighting = self._look(self._watch, self._recent + chunk, len(self._recent))
            self._recent = (self._recent + chunk)[-2 * _AROUND :]

    def close(self) -> bool:
        """Returns whether the disk took it."""
        self.drain()
        del self._tail[:-TAIL]
        if self._total > HEAD + TAIL:
            del self._tail[: self._tail.find(b"\n", 0, _AROUND) + 1]
            seen = f" The symptom is in this line:\n[cumatrix] {self._sighting}" if self._sighting else ""
            self._write(f"\n[cumatrix] {self._total - HEAD - len(self._tail)} bytes are left out.{seen}\n".encode())
        self._write(bytes(self._tail))
        return self._whole

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self._file, data) :]
        except OSError:
            self._whole = False

    @staticmethod
    def _look(watch: dict[str, str], data: bytes, new: int) -> str:
        """The first line with the symptom that ends after `new`, as scheduling/output.py would read it."""
        import re

        escapes = re.compile(watch["escapes"].encode())
        if b"\x1b" in data:
            data, new = escapes.sub(b"", data), len(escapes.sub(b"", data[:new]))
        words = sorted(watch["words"].encode(errors="replace").split(), key=len) or [b"\n"]
        at = data.find(words[-1]) if all(word in data for word in words) else -1
        while at >= 0:
            first, last = max(0, at - _AROUND), at + _AROUND
            start = data.rfind(b"\n", first, at) + 1 or first
            end = data.find(b"\n", at, last)
            end = min(last, len(data)) if end < 0 else end
            line = escapes.sub(b"", data[start:end]).decode(errors="replace")
            if end > new and re.search(watch["pattern"], " ".join(line.split())):
                before = data[max(0, start - _AROUND) : max(0, start - 1)].rpartition(b"\n")[2]
                if not re.search(watch["echoes"], before.decode(errors="replace") + "\n" + line):
                    return " ".join(line.split())
            at = data.find(words[-1], max(at + 1, end - _AROUND // 2 if end == last else end + 1))
        return ""
