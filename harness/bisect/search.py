"""The search: a pure function from what has been seen to what to try next, or to the answer.

Points are numbered from the good end to the bad end. A fault that was seen is certain. One that wasn't seen may
only have stayed hidden, so the answer is right exactly if its good point is good, and that is what gets repeated.
"""

import enum
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

CONFIDENCE = 0.99

_ON_THE_WAY = 0.9  # A point that is wrongly taken for good is found out at the end, and costs only time.
_FAILURES_FOR_A_RATE = 5


class Verdict(enum.StrEnum):
    GOOD = "good"
    BAD = "bad"
    UNTESTABLE = "untestable"


@dataclass(frozen=True)
class Boundary:
    """Every point between the two is untestable."""

    good: int
    bad: int
    confidence: float | None = None
    """For a fault that shows only sometimes, the chance that it begins here."""


class Stuck(enum.Enum):
    WRONG_END = enum.auto()
    TOO_RARE = enum.auto()


def search(
    count: int, seen: Mapping[int, Sequence[Verdict]], repeat: int = 1, confirm: bool = True, first: Sequence[int] = ()
) -> int | Boundary | Stuck:
    """The point to run once more, or how the search ends.

    `repeat` above 1 says that the fault may show as seldom as once in that many runs. A point that both passes and
    fails has the same effect, and `confirm` gives the last two the chance to. `first` are tried before any middle.
    """

    def runs(point: int) -> int:
        return len(seen.get(point, ()))

    last = count - 1
    failing = [point for point, verdicts in seen.items() if Verdict.BAD in verdicts]
    passing = [point for point, verdicts in seen.items() if set(verdicts) == {Verdict.GOOD}]
    patience = 5 * max(repeat, 3)  # A fault of the stated rate hides for so long less than once in a hundred times.
    if not runs(last) or (last in passing and repeat > 1 and runs(last) < patience):
        return last
    if not runs(0):
        return 0
    if last not in failing or 0 not in passing:
        return Stuck.WRONG_END

    bad = min(failing)
    good = max(point for point in passing if point < bad)
    sometimes = repeat > 1 or any(Verdict.GOOD in seen[point] for point in failing)
    failures = sum(seen[point].count(Verdict.BAD) for point in failing)
    if sometimes:
        if failures < _FAILURES_FOR_A_RATE and runs(bad) < 2 * patience:
            return bad
        if failures < 2:
            return Stuck.TOO_RARE
        hidden = sum(verdicts.count(Verdict.GOOD) for point, verdicts in seen.items() if point >= bad)
        if ((hidden + 1) / (hidden + failures + 2)) ** runs(good) > 1 - _ON_THE_WAY:
            return good

    # The middle of the widest stretch that is left, which leaps over a run of untestable points.
    known = sorted(point for point in seen if good <= point <= bad and runs(point))
    low, high = max(itertools.pairwise(known), key=lambda pair: pair[1] - pair[0])
    if high - low > 1:
        return next((point for point in first if good < point < bad and not runs(point)), (low + high) // 2)

    if not sometimes:
        return next((point for point in (bad, good) if confirm and runs(point) < 2), Boundary(good, bad))
    confidence = _confidence(seen, good, bad, failures)
    if confidence >= CONFIDENCE and runs(good) >= repeat:
        return Boundary(good, bad, confidence)
    return good if runs(good) < 20 * patience else Stuck.TOO_RARE


def _confidence(seen: Mapping[int, Sequence[Verdict]], good: int, bad: int, failures: int) -> float:
    """By Bayes' rule. All bad points fail at one rate; beforehand, any order of magnitude of it is as likely."""
    hidden = sum(verdicts.count(Verdict.GOOD) for point, verdicts in seen.items() if point > bad)
    logs = []
    for start in range(bad, -1, -1):
        hidden += seen.get(start, ()).count(Verdict.GOOD)
        # The beta function of failures and hidden + 1, less the factor that all have.
        logs.append(math.lgamma(hidden + 1) - math.lgamma(hidden + failures + 1))
    weights = [math.exp(each - logs[0]) for each in logs]
    return sum(weights[: bad - good]) / sum(weights)
