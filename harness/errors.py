"""Everything that can go wrong. A message names the place, the cause and the way out."""


class CumatrixError(Exception):
    exit_status = 3


class BadInput(CumatrixError):
    """A mistake in the arguments, the matrix file or the lock."""

    exit_status = 2


class Fault(CumatrixError):
    """We or the machine failed, not the libraries. It becomes the outcome `error`."""


class Outage(Fault):
    """The engine or a GPU failed under what was running. That is worth one more try."""


class Uninstallable(Fault):
    """A release's own files won't build or install here. Trying again is pointless, but another machine may do."""


class BuildFault(Fault):
    """A source build ended without a verdict on the source."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log


class Rejected(CumatrixError):
    """A compiler turned a source down. It becomes a `fail` of the `build` scenario."""

    def __init__(self, line: str, log: str = "", package: str = "") -> None:
        super().__init__(line)
        self.log, self.package = log, package


class Unsupported(CumatrixError):
    """The cell can't exist. It becomes the outcome `unsupported`."""


class NoBoundary(CumatrixError):
    """A search that can't place a change between its ends."""

    exit_status = 1


class Interrupted(CumatrixError):
    exit_status = 130

    def __init__(self) -> None:
        super().__init__("Interrupted.")
