"""A small graph for each family of kernels."""

import numpy as np

import graphc
import graphc.tensor as T
from graphc.tensor.signal.pool import pool_2d


def layer_norm(x, v, i):
    centred = x - x.mean(1, keepdims=True)
    cost = (T.tanh(centred / T.sqrt((centred**2).mean(1, keepdims=True))) * v).sum()
    return [cost, *graphc.grad(cost, [x, v])]


def convolution(x, v, i):
    images, filters = x[:8, :36].reshape((2, 4, 6, 6)), v[:48].reshape((6, 2, 2, 2))
    maps = T.nnet.conv2d(images, filters, border_mode="half", num_groups=2)
    cost = (pool_2d(maps, (3, 3), True, (2, 2)) ** 2).sum()
    return [cost, *graphc.grad(cost, [images, filters])]


def blocks(x, v, i):
    weights, picks = x[:6, :60].reshape((3, 3, 4, 10)), (i[:6] % 3).reshape((3, 2))
    product = T.nnet.sparse_block_dot(
        weights, v[:24].reshape((3, 2, 4)), picks, x[:3, :10], picks[::-1]
    )
    return [product, graphc.grad((product**2).sum(), weights)]


FAMILIES = {
    "elementwise": lambda x, v, i: [T.exp(x) * v + x[::-1], x[:, :19] + x[:, :19].T, x > v],
    "reductions": lambda x, v, i: [
        x.sum(0),
        x.max(1),
        (x > 0).any(0),
        x.argmin(1),
        T.tile(v, 130).sum(),
    ],
    "rows": lambda x, v, i: [T.nnet.softmax(x), T.nnet.softmax(x, axis=0)],
    "layer_norm": layer_norm,
    "indexing": lambda x, v, i: [
        x[i] * v,
        v[i] + 1,
        T.inc_subtensor(x[i], v),
        T.set_subtensor(v[i], v[:23]),
    ],
    "joins": lambda x, v, i: [
        T.concatenate([x, x[:, ::3]], 1),
        T.inc_subtensor(x[2:, 1::2], 1),
        T.eye(5, 9) * v[0],
    ],
    "scans": lambda x, v, i: [
        x.cumsum(0),
        v.cumprod(),
        graphc.scan(lambda row, h: T.tanh(h + row), x, v)[0],
    ],
    "products": lambda x, v, i: [
        x.dot(x.T),
        x.dot(v),
        x + T.outer(x[:, 0], v),
        T.batched_dot(x[:, :, None], x[:, None, :5]),
    ],
    "convolution": convolution,
    "blocks": blocks,
    "random": lambda x, v, i: [T.random.RandomStreams(1).normal(x.shape, dtype="float32") * x],
}


def compare(family, mode, rng):
    inputs = [T.fmatrix("x"), T.fvector("v"), T.lvector("i")]
    values = (
        rng.normal(size=(19, 70)).astype("float32"),
        rng.normal(size=70).astype("float32"),
        rng.integers(-19, 19, 23),
    )
    f, plain = (
        graphc.function(inputs, family(*inputs), mode=each, on_unused_input="ignore")
        for each in (mode, "FAST_COMPILE")
    )
    results = f(*values), plain(*values)
    assert f.launches()
    for got, expected in zip(*results, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5 * max(np.abs(expected).max(), 1))
