"""Installed packages as trees of files that can be laid down under any prefix."""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import interrupt

# Packages are installed for this prefix. A binary has room for no more than conda's 255 bytes.
PLACEHOLDER = "/cumatrix-prefix".ljust(255, "_")

_LONGEST_SHEBANG = 127


@dataclass(frozen=True)
class Tree:
    root: Path
    prefixed: dict[str, str]
    """The files that hold the placeholder, each as `text` or `binary`."""
    stamps: Mapping[str, str]
    """The files as they were installed. Hard links let a scenario write to them at any moment."""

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

    def lay_down(self, prefix: Path) -> dict[str, str]:
        """Link the files into an environment, and return the stamps that they should have there."""
        interrupt.check()
        stamps = {}
        folders = {"": str(prefix)}
        for name, entry in walk(self.root):
            target = f"{folders[name.rpartition('/')[0]]}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                os.makedirs(target, exist_ok=True)
                # A lower package may have made this folder a link to another.
                folders[name] = os.path.realpath(target) if os.path.islink(target) else target
                continue
            if os.path.lexists(target):  # Namespace packages ship the same __init__.py; the upper one wins.
                os.unlink(target)
            expected = self.stamps.get(name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry), target)
            elif name in self.prefixed:
                Path(target).write_bytes(self.relocated(name, str(prefix)))
                shutil.copymode(entry, target)
            else:
                _link(entry.path, target)
            if expected:
                made_here = entry.is_symlink() or name in self.prefixed
                stamps[target.removeprefix(f"{prefix}/")] = _stamp(os.lstat(target)) if made_here else expected
        return stamps


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EMLINK, errno.EPERM, errno.EXDEV, errno.ENOTSUP):
            raise
        shutil.copy2(source, target)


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


def _stamp(stat: os.stat_result) -> str:
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_mode}"


def survey(root: Path) -> dict[str, str] | None:
    """Each file's stamp, which any write changes; None if the folder is gone.

    Python replaces bytecode by renaming, which harms no other link to it, so bytecode is left out.
    """
    try:
        entries = walk(root, skip="__pycache__")
        return {
            name: _stamp(e.stat(follow_symlinks=False)) for name, e in entries if not e.is_dir(follow_symlinks=False)
        }
    except OSError:
        return None


def seal(stamps: Mapping[str, str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(f"{name}\0{stamps[name]}" for name in sorted(stamps)))).hexdigest()
