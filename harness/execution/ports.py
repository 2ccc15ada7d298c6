"""Keeps scenarios that share the machine's network off each other's ports, across all runs on the machine."""

import contextlib
import random
import socket
from collections.abc import Iterator

from harness.errors import Fault
from harness.system import machine_locks

_PORTS = range(20_000, 29_400)  # Below the default ports of launchers, and those that the kernel chooses.
_MOST_PORTS_TRIED = 200
_LONGEST_WAIT_SECONDS = 600


@contextlib.contextmanager
def lease() -> Iterator[int]:
    """Yield a free port that no other cumatrix on this machine hands out meanwhile."""
    for port in random.choices(_PORTS, k=_MOST_PORTS_TRIED):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                # The claim is an abstract socket's name, which the kernel frees even if we are killed.
                claim.bind(f"\0cumatrix-port-{port}")
                with socket.socket() as trial:
                    trial.bind(("", port))
            except OSError:
                continue
            yield port
            return
    raise Fault(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free. Stop what holds them.")


@contextlib.contextmanager
def network(exclusive: bool) -> Iterator[None]:
    """Share the machine's network with other scenarios, or wait until they have ended and keep new ones out.

    A scenario that chose its own port, and found it taken, is run again with `exclusive`.
    """
    with contextlib.ExitStack() as stack:
        # Everyone passes through the turnstile. One who waits to be alone keeps it, so that no more come in.
        stack.enter_context(_lock("turnstile", exclusive))
        if not exclusive:
            stack.close()
        stack.enter_context(_lock("network", exclusive))
        yield


def _lock(name: str, exclusive: bool) -> contextlib.AbstractContextManager[None]:
    return machine_locks.held(name, shared=not exclusive, longest_wait=_LONGEST_WAIT_SECONDS)
