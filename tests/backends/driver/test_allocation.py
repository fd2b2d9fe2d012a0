import numpy as np

from graphc.backends.driver.allocation import KEPT_SIZE, Allocation, Traits
from graphc.backends.driver.lines import Line
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.ir.program.steps import Program
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.policy import LaunchPolicy


def temporaries(*sizes):
    return [Plan(LaunchPolicy()).allocate([size], "uint8") for size in sizes]


def using(*views, body=None):
    return Line("", views, None, body)


def allocate(lines, results=()):
    return Allocation(lines, results, Traits(Program((), (), ())), Runtimes())


def overlap(allocation, a, b):
    return np.shares_memory(*[allocation.slots[x.memory].array(x) for x in (a, b)])


def test_memory_is_reused_only_after_its_last_line():
    a, b, c = temporaries(1000, 1000, 900)
    allocation = allocate([using(a), using(a, b), using(b, c)])
    assert [overlap(allocation, *pair) for pair in [(a, b), (b, c), (a, c)]] == [False, False, True]


def test_what_a_loop_is_given_lives_through_all_its_steps():
    given, early, late = temporaries(1000, 1000, 1000)
    allocation = allocate([using(given), using(body=[using(given, early), using(late)])])
    assert not overlap(allocation, given, late) and overlap(allocation, early, late)


def test_results_and_large_temporaries_are_not_kept():
    small, large, result = temporaries(KEPT_SIZE, KEPT_SIZE + 1, 10)
    assert set(allocate([using(small, large, result)], [result]).slots) == {small.memory}


def test_the_peak_counts_what_is_live_at_once():
    a, b, c, inner = temporaries(100, 2000, 30, 500)
    lines = [using(a, b), using(b, c), using(body=[using(inner, b, c)])]
    assert allocate(lines, [c]).peak_bytes(lines) == 2530
