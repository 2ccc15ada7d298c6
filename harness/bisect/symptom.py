"""Whether one run shows the fault that is searched for, is free of it, or says nothing about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.bisect.search import Verdict
from harness.gpus import simulation
from harness.matrix.model import BUILD
from harness.results.judge import HANG, Outcome, judge, shows
from harness.scheduling import output
from harness.scheduling.job import Attempt, Job

_PASSING_WORDS = {
    r"\.? Did you (mean|forget).*": "",  # Python 3.10 adds these, and
    r"\b(\w+\.)+(?=\w+\(\))": "",  # names a method with its class.
    r"\d+(\.\d+)+[\w.+]*": "<n>",
}


@dataclass(frozen=True)
class Trial:
    """One run of the scenario, or why there could be none."""

    outcome: Outcome
    reason: str = ""
    log: str | None = None
    shows: bool = False
    """Whether it showed the scenario's own `symptom`."""
    signs: Sequence[str] = ()
    """How it ended, its last line, and each other exception, all without what varies between showings."""
    place: Sequence[int] = ()
    """The script's own lines in its first traceback, from the outside in."""
    kernel: bool = False
    """Whether it left the simulator only by putting a GPU to work."""


def trial(job: Job, attempts: Sequence[Attempt], folder: Path, runtime: str) -> Trial:
    result = judge(job, attempts, runtime, strict=False)
    log = folder / result.log
    attempt = next(each for each in attempts if each.log == log.name)
    if attempt.ended not in ("exit", "crash", "timeout"):
        return Trial("unsupported" if attempt.lasting else result.outcome, result.reason, str(log))
    said = output.read(log, None)
    raised = [_exception(each) for each in reversed(said.raised)]
    last = f"exit status {attempt.status}" + (f" after `{said.last_line}`" if said.last_line else "")
    if attempt.ended == "timeout":
        ending = [HANG]
    elif attempt.ended == "crash" or job.name == BUILD:
        ending = [attempt.reason]
    else:
        ending = [*raised[:1], last]
    script = Path(job.scenario.script or "").name
    places = ([line for file, line in each.frames if Path(file).name == script] for each in said.raised)
    return Trial(
        # A hang that doesn't recur is `flaky` to a run. Here it is a failure, and the search repeats it.
        outcome="fail" if result.outcome == "flaky" else result.outcome,
        reason=attempt.reason if result.outcome == "flaky" else result.reason,
        log=str(log),
        shows=job.scenario.symptom is not None and shows(job.scenario.symptom, attempt),
        signs=list(dict.fromkeys(map(_sign, [*ending, *raised]))),
        place=next(filter(None, places), []),
        kernel=bool(attempt.marks) and all(map(simulation.is_work, attempt.marks)),
    )


def _exception(raised: output.Raised) -> str:
    """With no message, only its line tells one `assert` from another."""
    return raised.exception if raised.exception.partition(":")[2] else f"{raised.exception} at `{raised.source}`"


def _sign(text: str) -> str:
    for pattern, mask in _PASSING_WORDS.items():
        text = re.sub(pattern, mask, text)
    kept = status.end() if (status := re.match(r"exit status \d+", text)) else 0  # That number tells faults apart.
    return text[:kept] + output.masked(text[kept:]).rstrip(".")


@dataclass(frozen=True)
class Symptom:
    text: str
    inferred: bool
    place: Sequence[int] = ()

    def verdict(self, trial: Trial) -> Verdict:
        shown = self.text in trial.signs if self.inferred else trial.shows
        if trial.outcome == "pass" or (trial.kernel and not shown and not self.comes_after(trial)):
            return Verdict.GOOD
        return Verdict.BAD if trial.outcome == "fail" and shown else Verdict.UNTESTABLE

    def comes_after(self, trial: Trial) -> bool:
        """Whether a run stopped at an earlier line of the script, and so never came to where the fault is."""
        return next((own < ours for own, ours in zip(trial.place, self.place, strict=False) if own != ours), False)


def of_ends(good: Sequence[Trial], bad: Sequence[Trial], stated: str | None, insist: bool) -> Symptom:
    """The stated one if the bad end shows it or `insist` is set, and else the way in which that end failed."""
    failures = [each for each in bad if each.outcome == "fail"]
    showing = [each for each in failures if each.shows]
    if stated and (showing or insist or not failures):
        return Symptom(stated, False, showing[0].place if showing else ())
    if not failures:
        return Symptom("", True)
    # A traceback that a passing run prints too is no symptom.
    harmless = {sign for each in good if each.outcome == "pass" for sign in each.signs}
    signs = failures[0].signs
    return Symptom(next((sign for sign in signs if sign not in harmless), signs[0]), True, failures[0].place)
