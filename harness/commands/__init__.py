"""The pipeline's steps, put together. Each command returns its exit status."""

from harness.commands.bisecting import bisect
from harness.commands.building import build
from harness.commands.comparing import compare
from harness.commands.locking import lock, plan
from harness.commands.running import run
from harness.commands.workspace import RunOptions, Workspace

__all__ = ["RunOptions", "Workspace", "bisect", "build", "compare", "lock", "plan", "run"]
