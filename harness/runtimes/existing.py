"""`--in-env`: the local runtime, over an environment that someone else made."""

import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness.environments.locked import Environment
from harness.environments.store import Store
from harness.runtimes import process
from harness.runtimes.local import Local
from harness.runtimes.protocol import Access


class Existing(Local):
    def __init__(self, store: Store, python: str) -> None:
        super().__init__(store)
        self._python = python
        # The `python` beside it may be another, or none. A link would lose a virtual environment, so this is a script.
        self._front = tempfile.TemporaryDirectory(prefix="cumatrix-")
        Path(self._front.name, "bin").mkdir()
        for name in ("python", "python3"):
            (path := Path(self._front.name, "bin", name)).write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
            path.chmod(0o755)

    def prepare(self, environment: Environment, label: str) -> str:
        return self._python

    def state(self, environment: Environment) -> str:
        return self._python

    def prefix(self, environment: Environment) -> str:
        return self._front.name

    def variables(self, access: Access) -> Mapping[str, str]:
        return process.layered(super().variables(access), {"PATH": str(Path(self._python).parent)})

    def close(self) -> None:
        self._front.cleanup()
