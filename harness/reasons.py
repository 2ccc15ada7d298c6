"""The outcomes, and the reason codes: stable words for why a result has its outcome.

A result's `reason` is written for people and may change. Programs, and our own code, look at its code instead.
docs/reference/results.md says what each code means. Codes are stored in runs, so add new ones but never rename one.
"""

import enum
from typing import Literal

Outcome = Literal["pass", "fail", "flaky", "skip", "unsupported", "error"]


class ReasonCode(enum.StrEnum):
    """Why a result has its outcome."""

    # The outcome `pass`.
    PASSED = "passed"
    PASSED_ON_RETRY = "passed-on-retry"

    # The outcome `fail`.
    EXIT_STATUS = "exit-status"
    SIGNAL = "signal"
    TIMEOUT = "timeout"
    PYTEST_UNFINISHED = "pytest-unfinished"
    TEST_FAILED = "test-failed"
    TEST_XFAILED = "test-xfailed"
    BUILD_FAILED = "build-failed"  # The other scenarios of that cell are `unsupported`, with the same code.

    # The outcome `flaky`.
    ATTEMPTS_DISAGREE = "attempts-disagree"

    # The outcome `skip`.
    TOO_FEW_GPUS = "too-few-gpus"
    NEEDS_CUDA = "needs-cuda"
    NEEDS_KERNELS = "needs-kernels"
    UNSUITABLE_GPUS = "unsuitable-gpus"
    TOO_FEW_NODES = "too-few-nodes"
    OTHER_PLATFORM = "other-platform"
    NO_WINE = "no-wine"
    BEYOND_WINE = "beyond-wine"
    UNMODELLED_CALL = "unmodelled-call"
    TEST_SKIPPED = "test-skipped"
    BUILD_NOT_NEEDED = "build-not-needed"

    # The outcome `unsupported`.
    NO_SOLUTION = "no-solution"
    INCOMPATIBLE_CELL = "incompatible-cell"
    NO_KERNELS = "no-kernels"

    # The outcome `error`, before the scenario starts.
    LOCK_FAILED = "lock-failed"
    INSTALL_FAILED = "install-failed"
    TORCH_IMPORT_FAILED = "torch-import-failed"
    BUILD_ERROR = "build-error"
    GPUS_UNAVAILABLE = "gpus-unavailable"
    CANNOT_START = "cannot-start"
    SETUP_FAILED = "setup-failed"
    NO_TESTS = "no-tests"
    RANKS_DIFFER = "ranks-differ"
    FILES_CHANGED = "files-changed"

    # The outcome `error`, at any time.
    OUT_OF_MEMORY = "out-of-memory"
    DISK_FULL = "disk-full"
    FILE_SYSTEM_LOST = "file-system-lost"
    PORT_TAKEN = "port-taken"
    NO_NVCC = "no-nvcc"
    KILLED = "killed"
    WINE_FAILED = "wine-failed"
    UNKILLABLE = "unkillable"
    ENVIRONMENT_MODIFIED = "environment-modified"
    PACKAGE_SHADOWED = "package-shadowed"
    TOO_MANY_CRASHES = "too-many-crashes"
    OUTAGE = "outage"
    NODE_LOST = "node-lost"
    INTERRUPTED = "interrupted"
    OTHER_ERROR = "other-error"

    # The outcome `skip` if another result says why, and otherwise `error`.
    NOT_RUN = "not-run"

    # Any outcome.
    UNRECORDED = "unrecorded"

    @classmethod
    def _missing_(cls, value: object) -> "ReasonCode | None":
        """Read a code that a later version added as `unrecorded`, so that its runs still open."""
        return cls.UNRECORDED if isinstance(value, str) else None


UNMODELLED = (ReasonCode.UNMODELLED_CALL, ReasonCode.BEYOND_WINE)
"""The codes of an unmodelled call: something that the simulator, or Wine, can't answer for."""
