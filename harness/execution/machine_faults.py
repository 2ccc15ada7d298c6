"""Recognises the exceptions that speak of the machine, and not of the libraries."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from harness.execution import output
from harness.execution.exceptions import RaisedException
from harness.reasons import ReasonCode

_PATTERNS = {
    ReasonCode.NO_KERNELS: re.compile(r"[Nn]o kernel image is available|CUDA_ERROR_NO_BINARY_FOR_GPU"),
    ReasonCode.DISK_FULL: re.compile(r"No space left on device|Disk quota exceeded|database or disk is full"),
    ReasonCode.OUT_OF_MEMORY: re.compile(
        r"^\w*MemoryError\b|Cannot allocate memory|can't allocate memory|CUDA (error: )?out of memory"
        r"|^OutOfMemoryError\b|RESOURCE_EXHAUSTED: Out of memory|^\w+: std::bad_alloc"
    ),
    ReasonCode.KILLED: re.compile(
        r"(terminated|died) with (signal |<Signals\.)SIGKILL|killed by signal: Killed|Signal 9 \(SIGKILL\)"
    ),
    ReasonCode.FILE_SYSTEM_LOST: re.compile(
        r"Stale (NFS )?file handle|\[Errno (5|107|108|121)\] [^:]+: ['\"]"
        r"|(shared object file|read file data): (Input/output error|Cannot send after transport|Transport endpoint)"
    ),
    ReasonCode.PORT_TAKEN: re.compile(r"[Aa]ddress already in use|EADDRINUSE"),
    # In the words of a shell, of Python and of torch. Which of them it is depends on the host's own toolkit.
    ReasonCode.NO_NVCC: re.compile(
        r"\bnvcc: (not found|command not found|No such file or directory)"
        r"|No such file or directory: '([^']*/)?nvcc'"
        r"|CUDA_HOME environment variable is not set"
    ),
}
# A failed assertion may quote any of those messages, and is still a failure.
_ASSERTION_PREFIXES = ("AssertionError", "assert ", "Failed: ")
# torchrun's exception first lists the workers that it killed itself.
_ROOT_CAUSE = "Root Cause (first observed failure)"


@dataclass(frozen=True)
class MachineFault:
    code: ReasonCode
    line: str


def in_exceptions(exceptions: Iterable[RaisedException], shares_network: bool) -> MachineFault | None:
    """Return the first fault of the machine in these exceptions, their causes and their members."""
    for exception in exceptions:
        for related in exception.walk():
            fault = in_lines(_lines_of(related), shares_network)
            if fault is not None:
                return fault
    return None


def in_lines(lines: Iterable[str], shares_network: bool) -> MachineFault | None:
    """Return the first fault of the machine in these lines."""
    for line in lines:
        if line.startswith(_ASSERTION_PREFIXES):
            continue
        for code, pattern in _PATTERNS.items():
            if code is ReasonCode.PORT_TAKEN and not shares_network:
                continue  # In a container, only the scenario itself can have taken the port.
            if pattern.search(line):
                return MachineFault(code, line[: output.LONGEST_LINE])
    return None


def _lines_of(exception: RaisedException) -> Iterator[str]:
    """A message may have several lines, such as the whole traceback of a worker."""
    if exception.is_assertion:
        return
    yield exception.line
    for line in output.printed_lines(exception.message.rpartition(_ROOT_CAUSE)[2]):
        yield output.bare(line)
