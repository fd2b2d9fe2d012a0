from graphc.backends.driver.allocation import Allocation, Arena
from graphc.backends.driver.lifetimes import lifetimes
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.steps import HostCall, Program, Repeat
from graphc.backends.ir.sizes import SizeTable
from graphc.backends.lower.builder import Plan
from graphc.backends.machine import Machine, Place


def temporaries(*sizes):
    return [Plan({}).allocate([size], "uint8") for size in sizes]


def using(*views):
    return HostCall(None, views, ())


def repeating(*steps, stop=None):
    return Repeat(None, Counter(), 2, steps, stop)


def allocate(steps, results=()):
    return Allocation(
        Program((), tuple(steps), tuple(results), SizeTable()), dict.fromkeys(Place, Machine())
    )


def overlap(allocation, a, b):
    first, second = (allocation.start(x.memory) for x in (a, b))
    return first < second + b.nbytes and second < first + a.nbytes


def test_memory_is_reused_only_after_its_last_step():
    a, b, c = temporaries(1000, 1000, 900)
    allocation = allocate([using(a), using(a, b), using(b, c)])
    assert [overlap(allocation, *pair) for pair in [(a, b), (b, c), (a, c)]] == [False, False, True]


def test_what_a_loop_is_given_lives_through_all_its_steps():
    given, early, late = temporaries(1000, 1000, 1000)
    allocation = allocate([using(given), repeating(using(given, early), using(late))])
    assert not overlap(allocation, given, late) and overlap(allocation, early, late)


def test_the_flag_that_stops_a_loop_lives_to_the_end_of_the_step():
    stop, late = temporaries(1, 1)
    assert not overlap(allocate([repeating(using(stop), using(late), stop=stop)]), stop, late)


def test_results_have_memory_of_their_own():
    scratch, result = temporaries(1000, 10)
    allocation = allocate([using(scratch, result)], [result])
    assert (allocation.start(scratch.memory), allocation.start(result.memory)) == (0, None)
    assert 1010 <= allocation.nbytes < 1200


def test_an_arena_leaves_out_the_largest_until_it_fits_a_device():
    views = temporaries(5000, 100, 3000, 200)
    arena = Arena(lifetimes((using(*views),)), limit=4000)
    assert set(arena.starts) == {x.memory for x in views[1:]} and arena.nbytes <= 4000
