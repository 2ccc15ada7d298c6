"""`plan` and `lock`."""

import json
from collections.abc import Sequence

from harness.commands.workspace import Workspace
from harness.environments.locked import Environment
from harness.environments.shelf import Shelf, announce
from harness.matrix.selection import Selection
from harness.planning import Planned
from harness.reporting import plan as plans
from harness.scheduling.job import Refusal


def plan(workspace: Workspace, selection: Selection, as_json: bool, locked: bool) -> int:
    planned = workspace.planner.lock(selection, frozen=True) if locked else workspace.planner.plan(selection)
    _show_plan(workspace, planned, as_json)
    return 0


def lock(workspace: Workspace, selection: Selection, as_json: bool, locked: bool, upgrade: bool) -> int:
    planned = workspace.planner.lock(selection, locked, upgrade)
    workspace.remember(planned)
    _show_plan(workspace, planned, as_json)
    return 3 if any(isinstance(each.locked, Refusal) and each.locked.ended == "error" for each in planned) else 0


def _show_plan(workspace: Workspace, planned: Sequence[Planned], as_json: bool) -> None:
    if environments := [each.locked for each in planned if isinstance(each.locked, Environment)]:
        workspace.progress.say(announce(Shelf(workspace.cache).missing(environments)))
    workspace.progress.show(json.dumps(plans.as_json(planned), indent=1) if as_json else plans.table(planned))
