"""Parcels: files of values, such as logs, that the page loads only when a reader asks for one.

A page that is opened from a folder may load scripts but may not fetch files, so each parcel is a script.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = "parcels"

PER_PARCEL = 1024
"""The most values in one parcel. A reference to a value is its parcel's number times this, plus its position there."""

_LARGEST_BYTES = 400_000
_NAME_LENGTH = 16


@dataclass
class _OpenParcel:
    number: int
    values: list[str] = field(default_factory=list)
    size: int = 0


class Parcels:
    """Writes values into parcels, and hands out the references by which the page finds them."""

    def __init__(self, site: Path) -> None:
        self._site = site
        self._references: dict[bytes, int] = {}
        self._open: dict[str, _OpenParcel] = {}
        self.paths: list[str] = []
        """Each parcel's path in the site, by its number. It is complete after `close`."""
        (site / FOLDER).mkdir()

    def put(self, kind: str, value: object) -> int:
        """Store a value once, and return its reference. Values of one kind share parcels: they are wanted together."""
        encoded = json.dumps(value, separators=(",", ":"))
        digest = hashlib.sha256(encoded.encode()).digest()
        if digest not in self._references:
            self._references[digest] = self._append(kind, encoded)
        return self._references[digest]

    def close(self) -> None:
        """Write the parcels that aren't full."""
        for kind in list(self._open):
            self._write(kind)

    def _append(self, kind: str, encoded: str) -> int:
        if kind not in self._open:
            self._open[kind] = _OpenParcel(number=len(self.paths))
            self.paths.append("")
        parcel = self._open[kind]
        reference = parcel.number * PER_PARCEL + len(parcel.values)
        parcel.values.append(encoded)
        parcel.size += len(encoded)
        if len(parcel.values) == PER_PARCEL or parcel.size > _LARGEST_BYTES:
            self._write(kind)
        return reference

    def _write(self, kind: str) -> None:
        parcel = self._open.pop(kind)
        content = f"cumatrix.parcel({parcel.number},[{','.join(parcel.values)}]);\n".encode()
        # It is named after its content, so that a browser's cache can't pair a result with another's log.
        path = f"{FOLDER}/{hashlib.sha256(content).hexdigest()[:_NAME_LENGTH]}.js"
        (self._site / path).write_bytes(content)
        self.paths[parcel.number] = path
