"""``segment_sum`` and ``segment_max``."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.testing import verify_grad

BOTH = pytest.mark.parametrize("reduce", [T.segment_sum, T.segment_max])


def by_segment(data, ids, count):
    lowest = -np.inf if data.dtype.kind == "f" else np.iinfo(data.dtype).min
    rows = [data[ids == k] for k in range(count)]
    return [np.array([x.sum(0) for x in rows]), np.array([x.max(0, initial=lowest) for x in rows])]


def sums_and_maxima(data, ids, count=12):
    return [T.segment_sum(data, ids, count), T.segment_max(data, ids, count)]


def sample(rng, shape, dtype):
    """Some segments are empty, one is long, and a float's has a nan."""
    data, ids = rng.integers(-100, 100, shape).astype(dtype), rng.integers(0, 10, shape[0])
    ids[::2] = 3
    if data.dtype.kind == "f":
        data[1:2] = np.nan
    return data, ids


@pytest.mark.parametrize(
    ("shape", "dtype"), [((300,), "float32"), ((50, 9), "int8"), ((0, 2), "float64")]
)
def test_values(shape, dtype, rng):
    data, ids = sample(rng, shape, dtype)
    x, k, n = T.tensor(dtype, [False] * len(shape)), T.lvector(), T.lscalar()
    outputs = sums_and_maxima(x, k, n)
    results = graphc.function([x, k, n], outputs)(data, ids, 12)
    for y, result, expected in zip(outputs, results, by_segment(data, ids, 12)):
        np.testing.assert_array_equal(result, expected, strict=True)
        np.testing.assert_array_equal(y.eval({x: data, k: ids, n: 12}), expected, strict=True)


@BOTH
def test_gradient(reduce, rng):
    verify_grad(lambda x: reduce(x, [2, 0, 2, 1, 0], 3), [rng.normal(size=(5, 2))])


def test_ties_share_the_gradient():
    x = T.dvector()
    slopes = graphc.grad(T.segment_max(x, [0, 0, 0, 2], 3)[::2].sum(), x)
    np.testing.assert_array_equal(slopes.eval({x: [4, 1, 4, 4]}), [0.5, 0, 0.5, 1])


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_batches(axes, rng):
    arrays = rng.normal(size=(3, 20, 2)), rng.integers(0, 12, (3, 20))
    given = [T.as_tensor_variable(a[0] if axis is None else a) for a, axis in zip(arrays, axes)]
    results = [y.eval() for y in graphc.vmap(sums_and_maxima, axes)(*given)]
    for k in range(3):
        example = [a[0 if axis is None else k] for a, axis in zip(arrays, axes)]
        np.testing.assert_allclose([y[k] for y in results], by_segment(*example, 12))


@BOTH
def test_bad_input(reduce):
    x, k = T.dvector(), T.lvector()
    f = graphc.function([x, k], reduce(x, k, 3))
    for ids in ([0, 3], [-1, 0]):
        with pytest.raises(IndexError, match="from 0 to num_segments"):
            f([1, 2], ids)
    with pytest.raises(ValueError, match="one segment id for each row"):
        f([1], [0, 1])
    with pytest.raises(TypeError, match="vector of integers"):
        reduce(x, x, 3)
