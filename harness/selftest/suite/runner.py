"""Tries one rule, in a process of its own."""

from __future__ import annotations

import os
import resource
import tempfile
from typing import NamedTuple, Sequence

from .machine import Machine
from .processes import Crashed, Hung, Raised, forked
from .rule import Check, Lacking, Rule

HOLDS = "holds"
BROKEN = "broken"
"""It ran to its end, and a check saw something else."""
RAISED = "raised"
CRASHED = "crashed"
HUNG = "hung"
UNMODELLED = "unmodelled"
"""On the simulator, it made a call that isn't modelled."""
NOT_RUN = "not-run"

UNMODELLED_FILE_VARIABLE = "CUMATRIX_SIMULATOR_UNMODELLED"

_LINES_SHOWN = 8
_LONGEST_VALUE = 300

# NCCL and Gloo stay on this machine, and single precision means the same as on the CPU.
_SETTINGS = {
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
    "NVIDIA_TF32_OVERRIDE": "0",
}
# Each of these changes what a rule is about.
_UNSET = (
    "CUDA_LAUNCH_BLOCKING",
    "NCCL_COMM_BLOCKING",
    "NCCL_COMM_ID",
    "NCCL_MULTI_RANK_GPU_ENABLE",
    "NCCL_NET",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)


class Result(NamedTuple):
    """How one rule went."""

    outcome: str
    detail: str = ""
    """What went wrong, or what the rule needs. It may hold private facts, so it is shown and never saved."""
    checks: Sequence[Check] = ()


def prepare_process() -> None:
    """Give this process, and so each of its children, the conditions that the rules assume."""
    os.environ.update(_SETTINGS)
    for name in _UNSET:
        os.environ.pop(name, None)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some rules crash on purpose.


def run(rule: Rule, machine: Machine, seconds: float) -> Result:
    """Try a rule. However it ends, none of its processes or files is left."""
    if len(machine.gpus) < rule.gpus:
        return Result(NOT_RUN, "a whole GPU" if rule.gpus == 1 else f"{rule.gpus} GPUs")
    if rule.part in machine.lacks:
        return Result(NOT_RUN, machine.lacks[rule.part])

    calls_before = len(_unmodelled_calls())
    with tempfile.TemporaryDirectory() as folder:
        result = _run_in(folder, rule, machine, seconds)
    calls = _unmodelled_calls()[calls_before:]
    if calls:
        return Result(UNMODELLED, calls[0])
    return result


def _run_in(folder: str, rule: Rule, machine: Machine, seconds: float) -> Result:
    with tempfile.TemporaryFile() as log:

        def in_child() -> list[Check]:
            os.setpgid(0, 0)
            os.chdir(folder)
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)
            machine.show_gpus(rule.part)
            return list(rule.function(machine, *rule.arguments))

        try:
            checks = forked(in_child, seconds)
        except Lacking as error:
            return Result(NOT_RUN, str(error))
        except Raised as error:
            return Result(RAISED, _last_lines(str(error)))
        except (Crashed, Hung) as error:
            log.seek(0)
            outcome = HUNG if isinstance(error, Hung) else CRASHED
            printed = _last_lines(log.read().decode(errors="replace"))
            return Result(outcome, f"{error}\n{printed}".strip())

    if not checks:
        return Result(RAISED, "the rule checked nothing")
    failures = [_describe(check) for check in checks if not check.holds]
    return Result(BROKEN if failures else HOLDS, "\n".join(failures[:_LINES_SHOWN]), checks)


def _describe(check: Check) -> str:
    seen, wanted = (repr(value)[:_LONGEST_VALUE] for value in (check.seen, check.wanted))
    return f"{check.place}: saw {seen}, and the rule says {wanted}"


def _last_lines(text: str) -> str:
    return "\n".join(text.strip().splitlines()[-_LINES_SHOWN:])


def _unmodelled_calls() -> list[str]:
    if UNMODELLED_FILE_VARIABLE not in os.environ:
        return []
    with open(os.environ[UNMODELLED_FILE_VARIABLE], errors="replace") as file:
        return [line.rstrip().partition("\t")[2] for line in file]
