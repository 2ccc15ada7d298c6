"""The labels that say what a result ran on, and the meaning of each label and outcome."""

from harness.reasons import UNMODELLED, ReasonCode
from harness.results.merge import SIMULATED, Entry, Report
from harness.results.nodes import describe_nodes
from harness.runtimes.names import WINE

CPU = "CPU only"
LINK_STUB = "link stub"
STAND_IN = "stand-in"
NOT_RUN = "not run"
NOT_SIMULATED = "can't be simulated"

OUTCOMES = {
    "pass": ("pass", "It ran, and did what it should."),
    "known": ("FAIL (known)", "It really failed. The publisher knows of that fault, and expects it in these versions."),
    "fail": ("FAIL", "It failed, and nobody expected that."),
    "surprise": ("PASS (unexpected)", "It passed where it was expected to fail."),
    "flaky": ("FLAKY", "It passed and failed in turn."),
    "skip": ("skip", "It wasn't tested there, so it may work or not."),
    "unsupported": ("unsupported", "These versions can't be installed together, or can't use that GPU."),
    "error": ("ERROR", "The harness or the machine failed. That says nothing of the libraries."),
}
"""For each kind of result, as `wording.kind` names it, its word and its meaning."""

LABELS = {
    SIMULATED: "No real GPU. Unmodified releases ran on simulated GPUs, and the CPU did the arithmetic.",
    CPU: "It used no GPU, real or simulated, so it says nothing of the GPU code.",
    LINK_STUB: "NVIDIA's link stub was loaded as the driver, on purpose.",
    WINE: "Real Windows builds ran under Wine, which is not Windows.",
    STAND_IN: "Something stood in for a part of the system that the scenario is about. The result says what.",
    NOT_SIMULATED: "It needs something that simulated GPUs lack, and has to be run on real ones.",
}
"""The meaning of each label that needs explaining."""

_NEEDS_HARDWARE = (ReasonCode.NEEDS_KERNELS, *UNMODELLED)


def labels(report: Report, entries: list[Entry]) -> list[str]:
    """Say what one job ran on. `entries` are its results."""
    entry = entries[0]
    result = entry.result
    if result.outcome == "unsupported" and result.gpus == "none":
        return []
    # Beside `skip`, a machine's name alone would claim that something ran there.
    if all(other.result.outcome == "skip" for other in entries):
        if result.gpus == SIMULATED and result.reason_code in _NEEDS_HARDWARE:
            return [NOT_SIMULATED]
        if result.gpus == SIMULATED:
            return [f"{NOT_RUN} on simulated GPUs"]
        return [f"{NOT_RUN} on {entry.place.gpus}" if entry.place.gpus else NOT_RUN]

    setting = entry.setting
    parts = []
    if result.gpus != "none":
        parts.append(entry.place.gpus)
    elif report.concerns_gpus and "driver" not in setting:
        parts.append(CPU)
    if "driver" in setting:
        parts.append(LINK_STUB)
    if result.nodes > 1:
        parts.append(describe_nodes(result.nodes, result.node_kind))
    if report.has_several_runtimes or entry.place.runtime == WINE:
        parts.append(entry.place.runtime)
    if "stand_in" in setting:
        parts.append(STAND_IN)
    return list(filter(None, parts))
