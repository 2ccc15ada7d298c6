"""Records each module that is installed in the cell, but that Python is about to import from somewhere else."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

from . import records, wine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence


class ShadowingHook:
    """An import hook that finds nothing. The host decides which of its records matter."""

    def __init__(self) -> None:
        self._installed = "{}/lib/python{}.{}/site-packages".format(sys.prefix, *sys.version_info)
        if wine.IS_WINDOWS:
            self._installed = sys.prefix + r"\Lib\site-packages"
        self._own_folders = (sys.prefix + os.sep, sys.base_prefix + os.sep)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """Python calls this before each import."""
        parent, _, last_name = name.rpartition(".")
        # A submodule comes from where its package did, unless that is a namespace package, which has no file.
        if parent and getattr(sys.modules.get(parent), "__file__", None):
            return

        try:
            spec = PathFinder.find_spec(name, path)
        except Exception:  # Python may find the module without this search. If not, its own search raises the same.
            return
        if spec is None or not spec.has_location or str(spec.origin).startswith(self._own_folders):
            return
        installed = PathFinder.find_spec(last_name, [os.path.join(self._installed, *parent.split("."))])
        if installed is not None and installed.has_location:
            file = os.path.relpath(str(installed.origin), self._installed).replace(os.sep, "/")
            records.add("shadowed", module=name, installed=file, origin=wine.linux_path(str(spec.origin)))
