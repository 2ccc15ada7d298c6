"""Installed packages as trees of files that can be laid down under any prefix."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Packages are installed for this prefix. A binary has room for no more than conda's 255 bytes.
PLACEHOLDER = "/cumatrix-prefix".ljust(255, "_")

_LONGEST_SHEBANG = 127


@dataclass(frozen=True)
class Tree:
    root: Path
    prefixed: dict[str, str]
    """The files that hold the placeholder, each as `text` or `binary`."""

    def relocated(self, name: str, prefix: str) -> bytes:
        content, old, new = (self.root / name).read_bytes(), PLACEHOLDER.encode(), os.fsencode(prefix)
        if self.prefixed[name] == "binary":
            # Each C string keeps its length, so that nothing after it moves.
            strings = re.compile(re.escape(old) + rb"[^\0]*")
            return strings.sub(lambda found: found[0].replace(old, new).ljust(len(found[0]), b"\0"), content)
        shebang = re.match(rb"#!(" + re.escape(old) + rb"/bin/python\S*)(.*)\n", content)
        if shebang and (b" " in new or len(shebang[0].replace(old, new)) > _LONGEST_SHEBANG):
            # The kernel splits a shebang at spaces and cuts a long one. sh and Python both accept this.
            launcher = b"#!/bin/sh\n'''exec' \"%s\"%s \"$0\" \"$@\" #'''\n" % shebang.groups()
            content = launcher + content[shebang.end() :]
        return content.replace(old, new)


def walk(root: Path, skip: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything under a folder by relative name, in a fixed order, each folder before what it holds."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        with os.scandir(f"{root}/{folder}") as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name != skip:
                yield folder + entry.name, entry
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{folder}{entry.name}/")


def seal(root: Path) -> str | None:
    """A fingerprint that changes when a file is written, added or deleted; None if the folder is gone.

    Python replaces bytecode by renaming, which harms no other link to it, so bytecode is left out.
    """
    digest = hashlib.sha256()
    try:
        for name, entry in walk(root, skip="__pycache__"):
            if not entry.is_dir(follow_symlinks=False):
                stat = entry.stat(follow_symlinks=False)
                digest.update(os.fsencode(f"{name}\0{stat.st_size} {stat.st_mtime_ns} {stat.st_mode}\0"))
    except OSError:
        return None
    return digest.hexdigest()
