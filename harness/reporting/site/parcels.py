"""What the page loads only when it is asked for, such as logs.

A page that is opened from a folder may load scripts, but may not fetch files, so each parcel is a script.
"""

import hashlib
import json
from pathlib import Path

FOLDER = "parcels"
PER_PARCEL = 1024
"""A reference is its parcel's number times this, plus its place there."""

_LARGEST = 400_000


class Parcels:
    def __init__(self, site: Path) -> None:
        self._folder = site / FOLDER
        self._folder.mkdir()
        self._known: dict[bytes, int] = {}
        self._open: dict[str, tuple[int, list[str]]] = {}
        self._sizes: dict[str, int] = {}
        self.names: list[str] = []
        """By number. Each is named for its content, so no browser's cache can pair a result with another's log."""

    def put(self, kind: str, value: object) -> int:
        """Values of one kind are wanted together."""
        written = json.dumps(value, separators=(",", ":"))
        if (key := hashlib.sha256(written.encode()).digest()) not in self._known:
            if kind not in self._open:
                self._open[kind], self._sizes[kind] = (len(self.names), []), 0
                self.names.append("")
            number, values = self._open[kind]
            self._known[key] = number * PER_PARCEL + len(values)
            values.append(written)
            self._sizes[kind] += len(written)
            if len(values) == PER_PARCEL or self._sizes[kind] > _LARGEST:
                self._write(kind)
        return self._known[key]

    def close(self) -> None:
        for kind in list(self._open):
            self._write(kind)

    def _write(self, kind: str) -> None:
        number, values = self._open.pop(kind)
        content = f"cumatrix.parcel({number},[{','.join(values)}]);\n".encode()
        self.names[number] = f"{FOLDER}/{hashlib.sha256(content).hexdigest()[:16]}.js"
        (self._folder.parent / self.names[number]).write_bytes(content)
