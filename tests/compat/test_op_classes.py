import itertools

import numpy as np
import pytest
import scipy.signal

import graphc
import graphc.tensor as T
from graphc.compat import convolution, dnn, gpu, op_classes, pooling, unittest_tools
from graphc.tensor.signal.pool import pool_2d


def ops_of(f, kind):
    return [node.op for node in f.maker.fgraph.toposort() if isinstance(node.op, kind)]


def test_only_an_op_on_the_device_is_a_gpu_op(device):
    state, x = gpu.shared_constructor(np.ones(5, "float32")), T.fvector()
    mode = graphc.compile.get_mode("OPENCL").excluding("fusion")
    placed = graphc.function([x], T.exp(x + state), mode=mode.including("gpu"))
    assert len(ops_of(placed, gpu.GpuElemwise)) == 2
    assert ops_of(placed, gpu.GpuFromHost) == [gpu.gpu_from_host]
    assert ops_of(placed, gpu.HostFromGpu) == [gpu.host_from_gpu]
    np.testing.assert_allclose(placed(np.zeros(5, "float32")), np.e, 1e-6)
    assert not ops_of(graphc.function([x], T.exp(x + state), mode="NUMPY"), gpu.GpuOp)
    assert not isinstance(T.exp, gpu.GpuElemwise)
    assert gpu.cuda_available


@pytest.mark.parametrize("conv_mode", ["conv", "cross"])
def test_dnn_convolutions_and_their_gradients(rng, conv_mode):
    images, filters = rng.normal(size=(1, 1, 6, 5)), rng.normal(size=(1, 1, 3, 2))
    reference = scipy.signal.convolve2d if conv_mode == "conv" else scipy.signal.correlate2d
    x, w = graphc.shared(images), graphc.shared(filters)
    y = dnn.dnn_conv(x, w, "full", (2, 1), conv_mode)
    np.testing.assert_allclose(y.eval()[0, 0], reference(images[0, 0], filters[0, 0])[::2])
    options = {"border_mode": "full", "subsample": (2, 1), "conv_mode": conv_mode}
    desc = dnn.GpuDnnConvDesc(**options)(x.shape, w.shape)
    for got, variable in [
        (dnn.dnn_gradinput(w, y, x.shape, **options), x),
        (dnn.dnn_gradweight(x, y, w.shape, **options), w),
        (dnn.GpuDnnConvGradI()(w, y, gpu.gpu_alloc_empty(*x.shape), desc), x),
    ]:
        np.testing.assert_allclose(got.eval(), graphc.grad((y**2).sum() / 2, variable).eval())
    assert isinstance(y.owner.op, convolution.AbstractConv2d)
    assert not isinstance(y.owner.op, convolution.AbstractConv3d)


def test_dnn_pooling_steps_by_one(rng):
    x = rng.normal(size=(1, 2, 4, 5))
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3))
    np.testing.assert_allclose(dnn.dnn_pool(x, (2, 3)).eval(), windows.max((4, 5)))
    np.testing.assert_allclose(dnn.dnn_pool(x, (2, 3), mode="average").eval(), windows.mean((4, 5)))


def test_the_pool_class_knows_its_shape():
    x, ws, stride = T.dmatrix(), T.lvector(), T.lvector()
    for ignore_border in (True, False):
        y = pooling.Pool(ignore_border)(x, ws, stride)
        f = graphc.function([x, ws, stride], y, mode="FAST_COMPILE")
        for size, window, step in itertools.product((1, 6, 7), (1, 2, 3, 8), (1, 2, 4)):
            geometry = (window, 1), ignore_border, (step, 1)
            expected = f(np.ones((size, 2)), (window, 1), (step, 1)).shape
            assert tuple(pooling.Pool.out_shape((size, 2), *geometry)) == expected


def test_the_gradient_class_of_pooling_sees_only_its_own_pooling(rng):
    x = graphc.shared(rng.normal(size=(4, 6)))
    y = pool_2d(x, (2, 2), True)
    got = pooling.MaxPoolGrad(True)(x, y, y, (2, 2))
    np.testing.assert_allclose(got.eval(), graphc.grad((y**2).sum() / 2, x).eval())


def test_an_op_class_is_a_value_and_recognizes_its_ops():
    product = op_classes.CumOp(0, "mul")
    assert product == op_classes.CumOp(axis=0, mode="mul") != op_classes.CumOp(0)
    assert product([1, 2, 3]).eval().tolist() == [1, 2, 6]
    assert isinstance(T.dvector().sum().owner.op, op_classes.Sum)
    assert not isinstance(T.dvector().prod().owner.op, op_classes.Sum)


def test_the_shape_tester_finds_a_wrong_or_missing_rule():
    def check(rule):
        op = graphc.as_op(T.dmatrix, T.dmatrix, rule)(np.transpose)
        x, tester = T.dmatrix(), unittest_tools.InferShapeTester()
        tester._compile_and_check([x], [op(x)], [np.ones((2, 3))], type(op))

    check(lambda node, shapes: [shapes[0][::-1]])
    for rule in (None, lambda node, shapes: shapes):
        with pytest.raises(AssertionError):
            check(rule)


def test_permutations_of_rows(rng):
    x, order = rng.normal(size=(3, 5)), rng.permuted(np.tile(np.arange(5), (3, 1)), axis=1)
    moved = T.permute_row_elements(x, order)
    np.testing.assert_array_equal(moved.eval(), np.take_along_axis(x, order, 1))
    np.testing.assert_array_equal(T.permute_row_elements(moved, order, True).eval(), x)
    np.testing.assert_array_equal(T.permute_row_elements(x[0], order).eval(), x[0][order])
    np.testing.assert_array_equal(T.inverse_permutation(order).eval(), order.argsort())
    graphc.testing.verify_grad(lambda v: T.permute_row_elements(v, order[0]), [x])


@pytest.mark.parametrize(("ignore_border", "good", "bad"), [(True, 1, 2), (False, 0, 1)])
def test_a_symbolic_padding_is_checked_at_the_call(ignore_border, good, bad):
    x, pad = T.dmatrix(), T.ivector()
    y = pooling.Pool(ignore_border)(x, (2, 2), pad=pad)
    slope = pooling.MaxPoolGrad(ignore_border)(x, y, y, (2, 2), pad=pad)
    f, image = graphc.function([x, pad], [y, slope]), np.arange(16.0).reshape(4, 4)
    expected = pool_2d(image, (2, 2), ignore_border, pad=(0, good)).eval()
    np.testing.assert_array_equal(f(image, [0, good])[0], expected)
    with pytest.raises(ValueError, match="padding must be"):
        f(image, [0, bad])
