"""Convolution, pooling and upsampling, against plain NumPy and figures recorded from Theano."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphc
import graphc.tensor as T
from graphc.tensor.nnet import abstract_conv
from graphc.tensor.signal.pool import max_pool_2d_same_size

OPTIONS = {"border_mode": (1, 1), "subsample": (2, 1), "filter_dilation": (1, 2), "num_groups": 2}


@pytest.mark.parametrize("batch", [3, 19], ids=["pixels fastest", "examples fastest"])
@pytest.mark.parametrize("device_name", ["auto", "cpu"], ids=["by kernels", "by BLAS in parts"])
def test_each_layout_of_the_windows(batch, device_name, rng):
    x, w = T.dtensor4s("x", "w")
    maps = T.nnet.conv2d(x, w, **OPTIONS)
    outputs = [maps, *graphc.grad((maps**2).sum(), [x, w])]
    values = rng.normal(size=(batch, 4, 15, 9)), rng.normal(size=(6, 2, 3, 2))
    with graphc.change_flags(device=device_name):
        fast, plain = (
            graphc.function([x, w], outputs, mode=m)(*values) for m in (None, "FAST_COMPILE")
        )
    for got, expected in zip(fast, plain):
        np.testing.assert_allclose(got, expected, 1e-10, 1e-10)


@pytest.mark.parametrize(
    ("flip", "total", "first"), [(False, 2.8138244085, 3.0910), (True, 46.4723350899, -2.0321)]
)
def test_unshared_filters_give_theanos_figures(flip, total, first, backend_mode):
    x = np.random.RandomState(0).randn(2, 4, 5, 6)
    w = np.random.RandomState(1).randn(6, 3, 6, 2, 3, 2)
    inputs = T.dtensor4(), T.dtensor6()
    maps = T.nnet.conv2d(*inputs, filter_flip=flip, unshared=True, **OPTIONS)
    f = graphc.function(inputs, maps)
    assert f(x, w).sum() == pytest.approx(total, 1e-9)
    assert f(x, w)[1, 4, 2, 0] == pytest.approx(first, abs=1e-4)
    with pytest.raises(ValueError, match="unshared filters must have"):
        f(x, w.swapaxes(1, 2))


@pytest.mark.parametrize(
    ("rank", "x_shape", "w_shape", "options"),
    [
        (2, (2, 4, 5, 6), (6, 2, 3, 2), OPTIONS),
        (2, (2, 4, 5, 6), (6, 3, 6, 2, 3, 2), OPTIONS | {"unshared": True}),
        (3, (2, 2, 4, 5, 6), (3, 2, 2, 3, 2), {"border_mode": "half", "subsample": (1, 2, 2)}),
    ],
)
def test_the_explicit_gradients_are_the_derived_ones(rank, x_shape, w_shape, options, rng):
    x, w = (graphc.shared(rng.normal(size=shape)) for shape in (x_shape, w_shape))
    forward, to_inputs, to_weights = (
        getattr(abstract_conv, f"conv{rank}d{ending}")
        for ending in ("", "_grad_wrt_inputs", "_grad_wrt_weights")
    )
    maps = forward(x, w, **options)
    explicit = [to_inputs(maps, w, x_shape, **options), to_weights(x, maps, w_shape, **options)]
    results = graphc.function([], [*explicit, *graphc.grad((maps**2).sum() / 2, [x, w])])()
    for got, expected in zip(results[:2], results[2:]):
        np.testing.assert_allclose(got, expected, 1e-10, 1e-10)


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        ((4, 2), [0, 5, 10, 15, 20, 25, 30, 65, 100, 100]),
        ((5, 3), [0, 2, 8, 14, 20, 26, 44, 86, 100]),
        ((2, 3), [0, 15, 30, 100]),
        ((4, 3), [0, 5, 12.5, 20, 27.5, 65, 100]),
    ],
)
def test_a_fractional_ratio_gives_theanos_figures(ratio, expected, backend_mode):
    column = graphc.shared(np.reshape([0.0, 10, 20, 30, 100], (1, 1, 5, 1)))
    resized = abstract_conv.bilinear_upsampling(column, frac_ratio=(ratio, (2, 1)))
    resized = graphc.function([], resized)()
    np.testing.assert_allclose(resized[0, 0].T, [expected] * 2, atol=1e-12)
    with pytest.raises(ValueError, match="two positive integers"):
        abstract_conv.bilinear_upsampling(column, frac_ratio=(ratio[0], 0))


def test_the_bilinear_kernels():
    tent = np.array([1, 2, 3, 2, 1])
    np.testing.assert_allclose(abstract_conv.bilinear_kernel_1D(3).eval(), tent / 3)
    assert (abstract_conv.bilinear_kernel_2D(3, False).eval() == np.outer(tent, tent)).all()


def test_pooling_to_the_same_size_keeps_each_maximum_in_its_place(rng, backend_mode):
    x = rng.random((2, 4, 6))
    tops = sliding_window_view(x, (2, 3), (1, 2))[:, ::2, ::3].max((3, 4))
    expected = np.where(x == tops.repeat(2, 1).repeat(3, 2), x, 0)
    pooled = graphc.function([], max_pool_2d_same_size(graphc.shared(x), (2, 3)))()
    np.testing.assert_array_equal(pooled, expected)
