import collections
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.bisect.search import Boundary, Stuck, Verdict, search

GOOD, BAD, UNTESTABLE = Verdict


def drive(count, run, **how):
    seen = collections.defaultdict(list)
    while isinstance(step := search(count, dict(seen), **how), int):
        seen[step].append(run(step))
    return step, seen


@st.composite
def histories(draw):
    """One break, and any points in between untestable."""
    good, bad = (draw(st.lists(st.sampled_from([each, each, UNTESTABLE]), max_size=40)) for each in (GOOD, BAD))
    return [GOOD, *good, *bad, BAD]


@settings(max_examples=500)
@given(histories())
def test_it_finds_what_a_linear_scan_finds(history):
    first_bad = history.index(BAD)
    last_good = max(point for point, verdict in enumerate(history) if verdict == GOOD)
    answer, seen = drive(len(history), history.__getitem__)
    assert answer == Boundary(last_good, first_bad)
    assert list(seen)[:2] == [len(history) - 1, 0]
    assert set(range(last_good, first_bad + 1)) <= set(seen)


@settings(max_examples=500)
@given(st.lists(st.sampled_from(Verdict), min_size=2, max_size=40))
def test_any_history_gives_a_true_boundary_or_a_wrong_end(history):
    answer, seen = drive(len(history), history.__getitem__)
    if (history[0], history[-1]) != (GOOD, BAD):
        assert (answer, set(seen)) == (Stuck.WRONG_END, {0, len(history) - 1})
    else:
        assert history[answer.good : answer.bad + 1] == [GOOD, *[UNTESTABLE] * (answer.bad - answer.good - 1), BAD]


@given(st.integers(2, 3000), st.data())
def test_it_tries_log_n_points_and_the_ends_and_runs_the_last_two_twice(count, data):
    first_bad = data.draw(st.integers(1, count - 1))
    _, seen = drive(count, lambda point: BAD if point >= first_bad else GOOD)
    assert len(seen) <= math.ceil(math.log2(count - 1)) + 2
    assert {point for point, runs in seen.items() if len(runs) == 2} == {first_bad - 1, first_bad}


def test_a_long_untestable_stretch_away_from_the_boundary_is_leapt_over():
    answer, seen = drive(1000, lambda point: UNTESTABLE if 100 < point < 900 else BAD if point >= 950 else GOOD)
    assert answer == Boundary(949, 950) and len(seen) < 30


@pytest.mark.parametrize(("rate", "repeat"), [(0.3, 3), (0.3, 10), (0.1, 10), (1, 2)])
def test_a_fault_that_shows_only_sometimes_is_placed_right_in_95_of_100_searches(rate, repeat):
    chance, right = random.Random(1), 0
    for _ in range(400):
        first = chance.randrange(1, 64)
        answer, seen = drive(
            64, lambda point, first=first: BAD if point >= first and chance.random() < rate else GOOD, repeat=repeat
        )
        if isinstance(answer, Boundary):
            assert answer.confidence >= 0.99 and len(seen[answer.good]) >= repeat
            right += (answer.good, answer.bad) == (first - 1, first)
    assert right >= 0.95 * 400


def test_a_point_that_both_passes_and_fails_turns_repeats_on():
    runs = collections.Counter()

    def every_other_time(point):
        runs[point] += 1
        return BAD if point == 15 or (point >= 3 and runs[point] % 2 == 0) else GOOD

    answer, _ = drive(16, every_other_time)
    assert (answer.good, answer.bad, answer.confidence >= 0.99) == (2, 3, True)


def test_a_fault_that_never_comes_back_is_not_placed():
    verdicts = iter([BAD])
    assert drive(8, lambda point: next(verdicts, GOOD))[0] == Stuck.TOO_RARE
