"""Running Slurm's commands, and telling a refusal from an outage."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.errors import Fault, Outage
from harness.scheduling.slurm import parsing

_TIMEOUT_SECONDS = 60

# These say how to reach the cluster, so they are passed on although they start with SLURM_.
_CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
# These would filter what we list or cancel, or make a new job take our allocation and our GPUs for its own.
_MISLEADING_VARIABLE = re.compile(
    r"(SQUEUE|SCANCEL|SCONTROL|SLURM|SLURMD|SRUN)_.*|SBATCH_(WAIT|ARRAY_INX|ERROR)"
    r"|CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|CUMATRIX_(STEP|CPUS|PEERS|OTHER_SENDER)"
)

_CONTROLLER_UNREACHABLE = re.compile(
    r"Unable to contact|timed out|temporarily un|Zero Bytes|standby mode|Communication connection", re.IGNORECASE
)
_TEMPORARY_REFUSAL = re.compile(r"MaxSubmitJob|GrpSubmitJob|down, drained or reserved|Requested nodes are busy")
_USER_QUOTA = re.compile(r"AssocMaxSubmitJob|MaxSubmitJobPerUser")


class SlurmRefused(Fault):
    """Slurm answered, and said no. The message is Slurm's own."""


def call(*command: str, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run one of Slurm's commands, and return what it printed.

    Raises Outage if the controller doesn't answer, and SlurmRefused if the command fails for another reason.
    """
    program = command[0]
    try:
        process = subprocess.run(
            command,
            cwd=cwd,
            env=env or command_variables(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            start_new_session=True,  # It has to survive a Ctrl-C, since that is when we cancel our jobs.
            check=False,
        )
    except FileNotFoundError:
        raise Fault(f"`{program}` isn't on PATH. Run this on a login node, or load Slurm's module.") from None
    except subprocess.TimeoutExpired:
        raise _outage(f"{program} waited {_TIMEOUT_SECONDS} s") from None
    if process.returncode == 0:
        return process.stdout
    message = parsing.error_message(program, process.stderr or process.stdout)
    if _CONTROLLER_UNREACHABLE.search(message):
        raise _outage(message)
    raise SlurmRefused(message or f"{program} gave status {process.returncode}")


def command_variables() -> dict[str, str]:
    """Return the environment variables for Slurm's commands: ours, without those that would mislead them."""
    variables = {}
    for name, value in os.environ.items():
        if name in _CONNECTION_VARIABLES or not _MISLEADING_VARIABLE.fullmatch(name):
            variables[name] = value
    if "SBATCH_CLUSTERS" in variables:
        # squeue and scancel have to look at the cluster that sbatch submits to.
        variables["SLURM_CLUSTERS"] = variables["SBATCH_CLUSTERS"]
    return variables


def dry_run(options: Sequence[str]) -> None:
    """Raise SlurmRefused unless Slurm would accept a job with these options for sbatch."""
    call("sbatch", "--test-only", "--nodes=1", "--ntasks=1", *options, "--wrap=true")


def is_temporary(refusal: SlurmRefused) -> bool:
    """Tell whether Slurm will accept later the single job that it has refused."""
    if _USER_QUOTA.search(str(refusal)):
        # Sites keep an account out of a partition with a quota of zero. So waiting helps only if we have other jobs.
        queued = call("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i")
        return bool(queued.strip())
    return bool(_TEMPORARY_REFUSAL.search(str(refusal)))


def show(entity: str) -> list[dict[str, str]]:
    """Return scontrol's records of all `partitions` or all `nodes`."""
    try:
        output = call("scontrol", "--all", "--oneliner", "show", entity)
    except SlurmRefused as error:
        raise Fault(f"Slurm won't show its {entity}. It says: {error}. Check that `sinfo` works here.") from None
    return parsing.records(output)


def config() -> str:
    """Return the cluster's settings, as scontrol prints them."""
    return call("scontrol", "show", "config")


def _outage(cause: str) -> Outage:
    return Outage(f"Slurm's controller doesn't answer: {cause}. Try again later.")
