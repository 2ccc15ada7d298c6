"""What was planned, and has no result: a shard that never came, or what an interruption left."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from harness import disk
from harness.results.folder import Run


@dataclass(frozen=True)
class Absent:
    suite: str
    axes: Mapping[str, str]
    scenarios: Sequence[str]


@dataclass(frozen=True)
class Gap:
    shard: str | None
    why: str
    cells: Sequence[Absent]


def gaps(runs: Sequence[Run]) -> list[Gap]:
    """Of runs in the order of their starts. A later run on the same kind of GPU fills a gap; an earlier one doesn't."""
    sets: dict[Hashable, list[Run]] = {}
    newest: dict[Hashable, int] = {}
    for number, run in enumerate(runs):
        sets.setdefault(siblings(run), []).append(run)
        for result in run.results:
            newest[result.suite, frozenset(result.axes.items()), result.scenario, _real(run)] = number
    found = []
    for members in sets.values():
        first, count = runs.index(members[0]), (members[0].facts.get("shard") or {}).get("count")
        lacking: dict[int, list[Absent]] = {}
        for cell in members[-1].facts.get("plan", ()):
            key = cell["suite"], frozenset(cell["axes"].items())
            if names := [name for name in cell["scenarios"] if newest.get((*key, name, _real(members[0])), -1) < first]:
                lacking.setdefault(cell["shard"], []).append(Absent(cell["suite"], cell["axes"], names))
        came = {(run.facts.get("shard") or {}).get("index", 1): run for run in members}
        for index, cells in sorted(lacking.items()):
            shard = f"{index}/{count}" if count else None
            name = f"Shard {shard}" if shard else f"The run of {when(members[0])}"
            found.append(Gap(shard, f"{name} {_fate(came.get(index))}", cells))
        if not (only := members[0]).facts.get("plan") and _unfinished(only):
            found.append(Gap(None, f"The run of {when(only)} {_fate(only)}", []))
    return found


def siblings(run: Run) -> Hashable:
    """Equal for the shards of one split."""
    if not (shard := run.facts.get("shard")):
        return str(run.facts["id"])
    cells = [(cell["suite"], cell["axes"]) for cell in run.facts["plan"]]
    return shard["count"], shard["batch"], _real(run), disk.digest(cells)


def when(run: Run) -> str:
    return f"{run.facts['started'][:16].replace('T', ' ')} UTC"


def _real(run: Run) -> bool:
    return bool(run.facts["gpus"]["kind"] == "real")


def _unfinished(run: Run) -> bool:
    return bool(run.facts["interrupted"] or not run.facts["finished"])


def _fate(run: Run | None) -> str:
    if run is None:
        return "is missing"
    if _unfinished(run):
        return "was interrupted" if run.facts["interrupted"] else "didn't finish"
    return "is incomplete"
