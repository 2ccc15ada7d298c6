"""Slurm's commands."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.errors import Fault, Outage

_SECONDS = 60
_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
# These would filter what we list or cancel, or make a new job take our allocation and our GPUs for its own.
_MISLEADING = re.compile(
    r"(SQUEUE|SCANCEL|SCONTROL|SLURM|SLURMD|SRUN)_.*|SBATCH_(WAIT|ARRAY_INX|ERROR)|CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|CUMATRIX_(STEP|CPUS)"
)
_BUSY = re.compile(r"Unable to contact|timed out|temporarily un|Zero Bytes|standby mode|Communication connection", re.I)
_PASSING = re.compile(r"MaxSubmitJob|GrpSubmitJob|down, drained or reserved|Requested nodes are busy")
_OWN_QUOTA = re.compile(r"AssocMaxSubmitJob|MaxSubmitJobPerUser")


class Refused(Fault):
    """Slurm answered, and said no. The message is its own."""


def variables() -> dict[str, str]:
    found = {
        name: value for name, value in os.environ.items() if name in _OF_THE_SITE or not _MISLEADING.fullmatch(name)
    }
    # What sbatch is sent to, squeue and scancel have to look at.
    return found | ({"SLURM_CLUSTERS": found["SBATCH_CLUSTERS"]} if "SBATCH_CLUSTERS" in found else {})


def will_pass(refusal: Refused) -> bool:
    """Whether that of a single job ends by itself. Sites keep an account out of a partition by a quota of none."""
    if _OWN_QUOTA.search(str(refusal)):
        return bool(call("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i").strip())
    return bool(_PASSING.search(str(refusal)))


def call(*command: str, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Raises Outage if the controller doesn't answer. It goes on after a Ctrl-C, since that is when we cancel."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env=env or variables(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
            start_new_session=True,
            check=False,
        )
    except FileNotFoundError:
        raise Fault(f"`{command[0]}` isn't on PATH. Run this on a login node, or load Slurm's module.") from None
    except subprocess.TimeoutExpired:
        raise Outage(f"Slurm's controller doesn't answer: {command[0]} waited {_SECONDS} s. Try again later.") from None
    if not done.returncode:
        return done.stdout
    lines = (done.stderr or done.stdout).splitlines()
    said = (re.sub(r"^(\w+: )?((error|fatal): )?" if line.startswith(command[0]) else "^", "", line) for line in lines)
    words = "; ".join(dict.fromkeys(line.rstrip(". ") for line in said if line and not line.startswith("Try ")))
    if _BUSY.search(words):
        raise Outage(f"Slurm's controller doesn't answer: {words}. Try again later.")
    raise Refused(words or f"{command[0]} gave status {done.returncode}")


def try_out(request: Sequence[str]) -> None:
    """Raises Refused unless Slurm would take such a job."""
    call("sbatch", "--test-only", "--nodes=1", "--ntasks=1", *request, "--wrap=true")


def show(*what: str) -> list[dict[str, str]]:
    """scontrol's records. A value is cut at its first space."""
    try:
        lines = call("scontrol", "--all", "--oneliner", "show", *what).splitlines()
    except Refused as error:
        raise Fault(f"Slurm won't show its {what[0]}. It says: {error}. Check that `sinfo` works here.") from None
    return [dict(re.findall(r"(?<!\S)([\w:/]+)=(\S*)", line)[::-1]) for line in lines if "=" in line]


def gpus(gres: str) -> dict[str, int]:
    """By type, from such as `gpu:a100:4(S:0-1),mps:200`."""
    entries = re.findall(r"(?:^|,)gpu(?::([^:,]+?))??(?::no_consume)?:(\d+)(?=,|$)", re.sub(r"\(.*?\)", "", gres))
    return {kind: sum(int(count) for other, count in entries if other == kind) for kind, _ in entries}


def minutes(limit: str) -> float:
    """Slurm writes M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Anything else, or 0, is no limit."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)):
        return float("inf")
    parts = list(map(int, found[2].split(":")))
    units = (60, 1, 1 / 60) if found[1] or len(parts) == 3 else (1, 1 / 60)
    return int(found[1] or 0) * 1440 + sum(map(lambda part, unit: part * unit, parts, units)) or float("inf")


def array_limit() -> int:
    """The most elements of one array."""
    found = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", call("scontrol", "show", "config"), re.M)
    return min(map(int, found), default=1001)
