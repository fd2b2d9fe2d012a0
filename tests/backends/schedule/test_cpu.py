"""The paths that the CPU schedule and the plan take only for some sizes and layouts."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.ir.kernel.nodes import Var
from graphc.backends.schedule import cpu


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_that_stream_past_the_cache(dtype, kernel_mode, monkeypatch, rng):
    """Rows of an odd length start at every alignment, and two results need not share one."""
    monkeypatch.setattr(cpu, "_FLOODED_SHARE", 1e-9)
    monkeypatch.setattr(cpu, "_fills_lines", lambda *_: True)
    x = T.matrix(dtype=dtype)
    f = graphc.function([x], [x[:, 1:] + x[:, :-1], x[:, 1:] * x[:, :-1]])
    for columns in (1030, 2049):
        data = rng.random((35, columns), dtype)
        total, product = f(data)
        np.testing.assert_array_equal(total, data[:, 1:] + data[:, :-1])
        np.testing.assert_array_equal(product, data[:, 1:] * data[:, :-1])
        (launch,) = f.launches()
        assert launch.scalars[launch.kernel.scalars.index(Var("streams"))] == 1


@pytest.mark.parametrize("shape", [(4099, 37), (1001, 1003), (70, 9001)])
def test_column_sums_by_bands(shape, kernel_mode, rng):
    x = T.fmatrix()
    f = graphc.function([x], [(x * x).sum(0), x.max(0), x + 1])
    data = rng.standard_normal(shape, "float32")
    squares, tops, shifted = f(data)
    np.testing.assert_allclose(squares, (data.astype("float64") ** 2).sum(0), 2e-7)
    np.testing.assert_array_equal(tops, data.max(0))
    np.testing.assert_array_equal(shifted, data + 1)
    assert "(i0, band, band_rows)" in f.kernel_ir()


def test_a_sum_of_products_keeps_its_small_terms(kernel_mode):
    a, b = T.fmatrices("a", "b")
    f = graphc.function([a, b], (a[:, None] * b[None]).sum(2))
    terms = np.tile(np.float32([2**25, 1, 1, 1, -(2**25), 1]), (70, 3))
    assert (f(terms, np.full((90, 18), 2, "float32")) == 24).all()


def test_a_bad_index_among_small_loops_changes_no_state(kernel_mode, rng):
    state, x, i = graphc.shared(start := rng.random(900)), T.dvector(), T.lvector()
    picked = T.tanh(T.exp(x) / T.exp(x).sum())[i]
    f = graphc.function([x, i], picked.sum(), updates={state: T.tanh(state + picked) * 2})
    data, good = rng.random(85), rng.integers(0, 85, 900)
    with pytest.raises(IndexError) as caught:
        f(data, np.where(np.arange(900) == 450, 85, good))
    assert "test_cpu.py" in "".join(caught.value.__notes__)
    np.testing.assert_array_equal(state.get_value(), start)
    expected = np.tanh(np.exp(data) / np.exp(data).sum())[good]
    np.testing.assert_allclose(f(data, good), expected.sum())
    np.testing.assert_allclose(state.get_value(), np.tanh(start + expected) * 2)
    assert any(launch.kernel.may_fault for launch in f.launches())


@pytest.mark.parametrize("order", ["CCC", "FCF", "CFC", "FFF"])
def test_a_product_accumulated_in_place(order, rng):
    shapes = (190, 180), (190, 7), (7, 180)
    start, a, b = (np.array(rng.random(shape), order=o) for shape, o in zip(shapes, order))
    z, (x, y), (alpha, beta) = graphc.shared(start), T.dmatrices(2), T.dscalars(2)
    f = graphc.function([x, y, alpha, beta], updates={z: beta * z + alpha * x.dot(y)})
    start[3, 4] = a[5, 6] = np.nan
    for factors in [(2, 3), (0, 1), (1, 0), (np.inf, 1)]:
        z.set_value(start.copy("K"), borrow=True)
        f(a, b, *factors)
        np.testing.assert_allclose(z.get_value(), factors[1] * start + factors[0] * (a @ b))
