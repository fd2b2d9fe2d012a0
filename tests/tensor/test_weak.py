"""Values made of literals alone do not wrap, and do not widen the arrays that they meet."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse

N = 300


def mask(x, value=100):
    return T.where(x > 0, value, 0)


def packed(x):
    inner = x.type()
    return graphc.OpFromGraph([inner], [mask(inner)])(x)


def counted(x, step=lambda _, count: count + 1, first=0):
    return graphc.scan(step, x, first)[0]


WHOLE = {
    "sum of choices": (lambda x: mask(x) + mask(x, 50), 150),
    "scaled booleans": (lambda x: (x > 0) * 100 + (x > 0) * 50, 150),
    "boolean and literal": (lambda x: (x > 0) + 127, 128),
    "many operands": (lambda x: T.add(mask(x), 100, 100), 300),
    "difference": (lambda x: -mask(x) - 100, -200),
    "negation": (lambda x: abs(mask(x, -128)), 128),
    "product": (lambda x: mask(x, 30000) * mask(x, 30000) * 4, 3_600_000_000),
    "power": (lambda x: mask(x, -3) ** mask(x, 5), -243),
    "shift": (lambda x: (x > 0) << 10, 1024),
    "constants": (lambda x: T.constant(100) * 2, 200),
    "fill": (lambda x: T.alloc(100, 3) + 100, 200),
    "like": (lambda x: T.ones_like(mask(x)) * 100 * 2, 200),
    "reshaped": (lambda x: mask(x).reshape((-1, 3)).T[0, [1]] * 2, 200),
    "joined": (lambda x: T.concatenate([mask(x), mask(x, 1000)]) * 1000, 1_000_000),
    "stacked": (lambda x: T.stack([mask(x).max(), 100]) * 2, 200),
    "sorted": (lambda x: T.sort(mask(x)) * 2, 200),
    "branch": (lambda x: ifelse(x[0] > 0, 100, 1000) * 1000, 100_000),
    "dot": (lambda x: T.dot(mask(x, 1), mask(x, 1)), N),
    "dot with booleans": (lambda x: (x > 0) @ mask(x, 1), N),
    "outer": (lambda x: T.outer(mask(x), mask(x)), 10_000),
    "einsum": (lambda x: T.einsum("i,i", mask(x, 1), mask(x, 1)), N),
    "convolution": (lambda x: T.convolve(mask(x, 1), mask(x, 1), "valid"), N),
    "padded": (lambda x: T.pad(mask(x), (1, 0)) * 2, 200),
    "triangle": (lambda x: T.tril(T.diag(mask(x))) * 2, 200),
    "full": (lambda x: T.full_like(mask(x), 1000), 1000),
    "bincount": (lambda x: T.bincount(mask(x, 1)), N),
    "histogram": (lambda x: T.alloc(0, 1)[T.zeros_like(x, "int64")].inc(1), N),
    "write": (lambda x: mask(x)[-1].set(1000), 1000),
    "write of a fraction": (lambda x: T.alloc(0, 2)[-1].set(x[0] / 4), 0.25),
    "packed": (lambda x: packed(x) * 2, 200),
    "batched": (lambda x: graphc.vmap(mask)(x) * 2, 200),
    "mapped": (lambda x: graphc.map(mask, x)[0] * 2, 200),
    "sequence": (lambda x: graphc.map(lambda k: k * 2, mask(x))[0], 200),
    "cloned": (lambda x: graphc.clone(mask(x), {x: x * 2}) * 2, 200),
    "counter": (counted, N),
    "counter of a condition": (lambda x: counted(x, lambda e, n: n + (e > 0)), N),
    "counter that resets": (lambda x: counted(x, lambda e, n: ifelse(e > 0, n + 1, 0)), N),
    "total of small integers": (lambda x: counted(x.astype("int8"), lambda e, n: n + e), N),
    "counters": (lambda x: counted(x, first=T.alloc(0, 2)), N),
}


@pytest.mark.parametrize("name", WHOLE)
def test_nothing_wraps(name):
    formula, expected = WHOLE[name]
    x = T.dvector()
    f = graphc.function([x], formula(x), on_unused_input="ignore", mode="NUMPY")
    assert f(np.ones(N)).flat[-1] == expected


def test_a_counter_in_kernels(kernel_mode):
    x = T.fvector()
    assert graphc.function([x], counted(x) * x)(np.ones(N, "float32"))[-1] == N


@pytest.mark.parametrize("floatX", ["float32", "float64"])
@pytest.mark.parametrize(
    "weak",
    [
        lambda x: mask(x, 1),
        lambda x: mask(x, 100_000),
        lambda x: mask(x, 0.1),
        lambda x: mask(x) + mask(x, 50),
        lambda x: (mask(x) * 1000 / 3)[::-1],
        lambda x: T.log(0.3) * mask(x),
        lambda x: counted(x) * 0.5,
    ],
)
def test_single_precision_stays(weak, floatX):
    with graphc.change_flags(floatX=floatX):
        x = T.fvector()
        y = weak(x)
        results = [y * x, x - y, T.maximum(y, x), y @ x, T.stack([x, y]), T.logaddexp(y, x)]
    assert {z.dtype for z in results} == {"float32"}


def test_a_chosen_dtype_is_kept():
    x, small, index = T.dvector(), T.bvector(), T.ivector()
    chosen = [
        small + 100,
        mask(x) + small,
        mask(x).astype("int16") * 1000,
        T.where(x, np.int8(100), 0) * 2,
    ]
    assert [y.dtype for y in chosen] == ["int8", "int8", "int16", "int8"]
    assert (1 - mask(x, 1)).dtype == "int8" and (index + counted(x)).dtype == "int32"
    assert (mask(x, 0.1).astype("float32").astype("float64") * T.fvector()).dtype == "float64"


def test_a_function_of_literals_has_all_its_digits():
    x = T.dvector()
    outputs = [x / T.sqrt(2), x * (T.log(2.0) / 3), T.where(x > 0, T.exp(1), x)]
    expected = [[1 / np.sqrt(2)], [np.log(2) / 3], [np.e]]
    np.testing.assert_allclose(graphc.function([x], outputs)([1.0]), expected, 1e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_state_that_starts_from_a_float_takes_the_steps_precision(dtype):
    x = T.vector(dtype=dtype)
    totals, roots = (
        counted(x, lambda e, total: total + e, 0.0),
        counted(x, lambda _, r: (r + 2 / r) / 2, 1.0),
    )
    slope = graphc.grad(totals[-1], x)
    total, root, slopes = graphc.function([x], [totals[-1], roots[-1], slope])(np.ones(9, dtype))
    assert (total.dtype, total, slopes.tolist()) == (dtype, 9, [1] * 9)
    assert root == pytest.approx(2**0.5, rel=1e-15)
