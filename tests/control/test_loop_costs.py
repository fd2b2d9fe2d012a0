"""A step costs what it touches, and a loop's memory is of the order of what it is given and gives."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS
from graphc.backends.ir.program.steps import Repeat, all_steps, views_in
from graphc.backends.ir.sizes import hint
from graphc.ifelse import ifelse
from tests.memory import with_megabytes


def largest_in_a_step(f):
    """Count the elements of the largest view that a step writes."""
    loops = [x for p in f.programs() for x in all_steps(p.steps) if isinstance(x, Repeat)]
    assert loops and all(views_in(loop.body) for loop in loops)
    written = [x for loop in loops for step in all_steps(loop.body) for x in step.writes]
    return max(np.prod([hint(n) for n in x.shape[-2:]]) for x in written)


def test_a_table_is_filled_in_place_and_so_is_its_gradient(rng):
    start, w = T.dmatrix(), T.dvector()

    def step(k, table):
        return T.set_subtensor(table[k], T.tanh(table[k - 1] * w))

    filled = graphc.scan(step, T.arange(1, 300), start)[0][-1]
    f = graphc.function([start, w], [filled, graphc.grad(filled.sum(), w)])
    first, weights = rng.normal(size=(3000, 50)), rng.normal(size=50)
    (table, slopes), peak = with_megabytes(f, first, weights)
    rows, tangents = [first[0]], [np.zeros(50)]
    for _ in range(299):
        tangents.append((rows[-1] + tangents[-1] * weights) / np.cosh(rows[-1] * weights) ** 2)
        rows.append(np.tanh(rows[-1] * weights))
    np.testing.assert_allclose(table, [*rows, *first[300:]], 1e-9, 1e-12)
    np.testing.assert_allclose(slopes, sum(tangents), 1e-7, 1e-10)
    assert largest_in_a_step(f) == 50 and peak < 12  # the table takes 1.2


def nested_loops(m):
    def cell(j, z, i):
        return T.set_subtensor(z[i, j], z[i - 1, j] * 0.5 + z[i, j - 1] * 0.4 + m[i, j])

    def row(i, z):
        return graphc.scan(cell, T.arange(m.shape[1]), z, i)[0][-1]

    return [graphc.scan(row, T.arange(m.shape[0]), T.zeros_like(m))[0][-1]]


def conditional_swaps(m):
    def step(k, y):
        swapped = T.set_subtensor(T.set_subtensor(y[k], y[k - 1])[k - 1], y[k])
        y = ifelse(y[k - 1, 0] > y[k, 0], swapped, y)
        return ifelse(y[k, 1] > 0, y, T.inc_subtensor(y[k, 2], 1))

    return [graphc.scan(step, T.arange(1, m.shape[0]), m)[0][-1]]


def old_value_read_after_a_write(m):
    def step(k, y, total):
        new = ifelse(m[k, 0] > 0, T.inc_subtensor(y[k], 1), y)
        return [new, total + (new * y).sum()]

    return [x[-1] for x in graphc.scan(step, T.arange(m.shape[0]), [m, m[0, 0]])[0]]


def one_arm_starts_afresh(m):
    def step(k, y):
        return ifelse(m[k, 0] > 0, y[::-1] * 0.5 + 1, T.inc_subtensor(y[k], 1))

    return [graphc.scan(step, T.arange(m.shape[0]), m)[0]]


COPIED_STATES = [
    nested_loops,
    conditional_swaps,
    old_value_read_after_a_write,
    one_arm_starts_afresh,
]


@pytest.mark.parametrize("formula", COPIED_STATES)
def test_inner_loops_and_branches_update_a_state_in_place_if_no_step_can_tell(formula, rng):
    m, a = T.dmatrix(), rng.normal(size=(40, 20))
    f = graphc.function([m], outputs := formula(m))
    for result, y in zip(f(a), outputs):
        np.testing.assert_allclose(result, y.eval({m: a}), 1e-12, 1e-12)
    assert (largest_in_a_step(f) <= 20) == (formula in COPIED_STATES[:2])


@pytest.mark.parametrize("picks", [T.lvector, T.lmatrix])
def test_the_gradient_of_a_lookup_touches_only_its_rows(picks, rng):
    table, ks = T.dmatrix(), picks()

    def step(k, total):
        return total + (table[k] * table[k - 1]).sum()

    f = graphc.function([table, ks], graphc.grad(graphc.foldl(step, ks, np.zeros(()))[0], table))
    values, indices = rng.normal(size=(2000, 20)), rng.integers(0, 2000, (70, 3)[: ks.ndim])
    expected = np.zeros_like(values)
    np.add.at(expected, indices, values[indices - 1])
    np.add.at(expected, indices - 1, values[indices])
    np.testing.assert_allclose(f(values, indices), expected)
    assert largest_in_a_step(f) <= 60


def test_a_map_that_avoids_a_matrix_does_not_build_it():
    x, v = T.dvectors(2)
    f = graphc.function([x, v], graphc.map(lambda xi: T.dot(T.exp(-((xi - x) ** 2)), v), x)[0])
    a = np.linspace(0, 1, 4001)
    sums, peak = with_megabytes(f, a, a)
    np.testing.assert_allclose(sums[::400], np.exp(-((a[::400, None] - a) ** 2)) @ a)
    assert peak < 30  # the matrix takes 128


def test_a_gradient_keeps_no_wide_layer_for_every_step(rng):
    h, a, b = T.dmatrices(3)
    last = graphc.scan(lambda h: h + T.tanh(h @ a) @ b, None, h, n_steps=501)[0][-1]
    outputs = graphc.grad((last**2).sum(), [h, a, b])
    f, plain = (graphc.function([h, a, b], outputs, m) for m in (None, "FAST_COMPILE"))
    values = rng.normal(size=(2, 5)), rng.normal(size=(5, 9000)), rng.normal(size=(9000, 5)) / 1e5
    slopes, peak = with_megabytes(f, *values)
    for got, expected in zip(slopes, plain(*values)):
        np.testing.assert_allclose(got, expected, 1e-7, 1e-9)
    assert peak < 30  # each stack of the wide layer takes 72


def test_the_gradient_of_a_wave_stores_one_field_for_each_step(rng):
    speed, start, ticks = WORKLOADS["wave"].data(rng, 1)
    with graphc.change_flags(floatX="float64"):  # the benchmark sets floatX
        call, _ = SYSTEMS["graphc"](WORKLOADS["wave"], [speed, start, ticks[:300]])
    assert 1 < with_megabytes(call)[1] * 1e6 / (300 * start.nbytes) < 1.15


def test_checkpoints_store_a_fraction_of_the_steps(rng):
    h, w = T.dvectors(2)
    slopes, values = [], (rng.normal(size=5000), rng.normal(size=5000))
    for loop in (
        graphc.scan,
        lambda *x, **named: graphc.scan_checkpoints(*x, **named, save_every_N=20),
    ):
        last = loop(lambda h: h + T.sin(h * w) / 99, None, h, n_steps=410)[0][-1]
        f = graphc.function([h, w], graphc.grad(last.sum(), w))
        slopes.append(with_megabytes(f, *values))
    np.testing.assert_allclose(slopes[0][0], slopes[1][0])
    assert slopes[1][1] < slopes[0][1] / 3


def test_a_product_that_left_a_loop_does_not_return_to_it(rng):
    x, w = T.dmatrices("x", "w")
    rows, _ = graphc.scan(lambda row: T.dot(w.T, T.log(1 + T.exp(row))), x)
    f = graphc.function([x, w], graphc.grad((rows * x).sum(), [x, w]))
    a, b = rng.normal(size=(3, 4)), rng.normal(size=(4, 4))
    np.testing.assert_allclose(f(a, b)[1], np.logaddexp(0, a).T @ a)
