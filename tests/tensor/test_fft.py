"""``graphc.fft`` against ``numpy.fft``."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import fft

rng = np.random.default_rng(0)
REFERENCE = graphc.Mode("numpy", None)
OPTIONS = {
    "fft ifft rfft irfft hfft ihfft": [(), (3, 0, "ortho"), (8, 1, "forward"), (1,)],
    "fft2 ifft2 rfft2 irfft2": [(), ((2, 7), (2, 0), "ortho"), ((-1, 4), (0, 1))],
    "fftn ifftn rfftn irfftn": [(), (None, (1,), "forward"), (None, (2, 0, 2))],
    "fftshift ifftshift": [(), (1,), ((0, -1),)],
}
CALLS = [(name, given) for names, own in OPTIONS.items() for name in names.split() for given in own]


def drawn(shape, dtype):
    re, im = rng.normal(size=(2, *shape))
    return (re + 1j * im if "complex" in dtype else re).astype(dtype)


def variable(x):
    return T.tensor(x.dtype.name, [False] * x.ndim)


def assert_close(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    limit = 8 * np.finfo(got.dtype).eps * abs(expected).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=limit)


@pytest.mark.parametrize(("name", "options"), CALLS, ids=str)
def test_values_gradients_and_batches(name, options):
    a = drawn((3, 4, 5), "float64" if name.startswith(("r", "ih")) else "complex128")
    x, theirs = variable(a), getattr(np.fft, name)
    y = getattr(fft, name)(x, *options)
    g = drawn((expected := theirs(a, *options)).shape, y.dtype)
    batch = graphc.vmap(lambda row: getattr(fft, name)(row, *options))(T.stack([x, 2 * x]))
    outputs = [y, graphc.grad((y * g.conj()).real.sum(), x), batch]
    got, gradient, both = graphc.function([x], outputs, mode=REFERENCE)(a)
    assert_close(got, expected)
    assert_close(both, np.stack([expected, 2 * expected]))
    along = drawn(a.shape, x.dtype)  # the function is linear, and its gradient is its transpose
    assert np.isclose(np.vdot(gradient, along).real, np.vdot(g, theirs(along, *options)).real)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    size = T.lscalar()
    for name in ("fftfreq", "rfftfreq"):
        assert_close(getattr(fft, name)(size, 0.3).eval({size: n}), getattr(np.fft, name)(n, 0.3))


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "mode"),
    [
        ((20, 48), (0, 1), "float64", "FAST_RUN"),
        ((3, 35, 2), (1,), "float32", "FAST_RUN"),
        ((19, 26), (1,), "float32", "FAST_RUN"),
        ((1100,), (0,), "float64", "FAST_RUN"),
        ((2, 225), (1,), "float64", "FAST_RUN"),
        ((2, 1), (1, 0), "float64", "FAST_RUN"),
        ((9, 17), (0, 1), "float64", "FAST_RUN"),
        ((0, 4), (1,), "float64", "FAST_RUN"),
        ((10, 6), (1,), "float64", "OPENCL"),
    ],
)
def test_kernels(shape, axes, dtype, mode):
    a, lengths = drawn(shape, dtype), [shape[axis] for axis in axes]
    b = drawn(shape[::-1], np.result_type(dtype, "complex64").name).T

    def transforms(module, x, z):
        complex_ones = module.fftn(z, None, axes), module.ifftn(z, None, axes)
        return [module.rfftn(x, None, axes), module.irfftn(z, lengths, axes), *complex_ones]

    inputs = [variable(a), variable(b)]
    f = graphc.function(inputs, transforms(fft, *inputs), mode=mode)
    for got, expected in zip(f(a, b), transforms(np.fft, a, b)):
        assert_close(got, expected)


def test_one_function_serves_other_lengths_and_pads():
    x, n = T.dmatrix(), T.lscalar()
    f = graphc.function([x, n], fft.rfft(x, n))
    for shape, points in [((9, 8), 8), ((17, 5), 8), ((9, 8), 6), ((9, 8), 19)]:
        assert_close(f(a := drawn(shape, "float64"), points), np.fft.rfft(a, points))
    with pytest.raises(ValueError, match="one or more points"):
        f(a, 0)


def test_a_line_does_not_see_its_neighbours():
    x, a = T.dmatrix(), drawn((9, 8), "float64")
    a[4, 3] = np.nan
    assert np.isnan(graphc.function([x], fft.rfft(x))(a)).any(1).tolist() == [
        k == 4 for k in range(9)
    ]


def test_a_solver_and_its_gradient_need_no_python_between_steps():
    start, decay = T.dmatrix(), np.exp(-rng.random((8, 5)))

    def step(u):
        return fft.irfft2(fft.rfft2(u + u * u / 9) * decay)

    cost = (graphc.scan(step, None, start, n_steps=4)[0][-1] ** 2).sum()
    outputs, a = [cost, graphc.grad(cost, start)], drawn((8, 8), "float64")
    f = graphc.function([start], outputs)
    for got, expected in zip(f(a), graphc.function([start], outputs, mode=REFERENCE)(a)):
        np.testing.assert_allclose(got, expected, atol=1e-13)
    assert f.program_ir().count("program(") == 1 and "host" not in f.program_ir()


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x: fft.fft(x, 0), ValueError),
        (lambda x: fft.fft(x, -1), ValueError),
        (lambda x: fft.fft(x, 2.5), TypeError),
        (lambda x: fft.fft(x, axis=2), ValueError),
        (lambda x: fft.ifft(x, norm="none"), ValueError),
        (lambda x: fft.fftn(x, (2, 2), (0,)), ValueError),
        (lambda x: fft.rfft(1j * x), TypeError),
        (lambda x: fft.irfftn(x, axes=()), ValueError),
    ],
)
def test_bad_arguments_are_refused(build, error):
    with pytest.raises(error):
        build(T.dmatrix())
