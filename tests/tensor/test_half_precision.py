"""bfloat16 everywhere, and products that read narrow weights as they are."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.backends.ir.program.storage import Kind

BFLOAT16 = ml_dtypes.bfloat16


def like(x):
    return T.tensor(x.dtype.name, [False] * x.ndim)


def test_rounding_is_to_the_nearest_even(kernel_mode):
    """Each bfloat16, with the float32 numbers at and around the midpoint above it."""
    words = np.arange(1 << 16, dtype="uint32")[:, None] << 16 | [
        0,
        1,
        0x7FFF,
        0x8000,
        0x8001,
        0xFFFF,
    ]
    value = words.astype("uint32").view("float32")
    rounded = (x := like(value)).astype("bfloat16")
    narrow, wide = graphc.function([x], [rounded, rounded.astype("float32")], kernel_mode)(value)
    with np.errstate(invalid="ignore"):
        expected = value.astype(BFLOAT16).astype("float32")
    assert narrow.dtype == BFLOAT16
    assert_array_equal(narrow.astype("float32"), expected)
    assert_array_equal(wide, expected)


@pytest.mark.parametrize(
    ("other", "common"),
    [("bool", "bfloat16"), ("int8", "bfloat16"), ("float16", "float32"), ("int32", "float64")],
)
def test_promotion(other, common):
    assert (T.vector(dtype="bfloat16") + T.vector(dtype=other)).dtype == common


def network(x, w, picks):
    hidden = T.nnet.relu(x @ w)
    hidden = (hidden - hidden.mean(1, keepdims=True)) / (hidden.std(1, keepdims=True) + 1)
    loss = -T.log(T.nnet.softmax(hidden)[picks]).mean() + T.log1p(T.exp(x)).mean()
    others = T.cumsum(x, 1), T.sort(x), x.max(0), T.concatenate([x, x[::-1]]), x.argmax(1)
    return [loss, *graphc.grad(loss, [x, w]), *others]


@pytest.mark.parametrize("mode", ["NUMPY", "NATIVE", "OPENCL"])
def test_a_network_and_its_gradient(mode, rng):
    narrow = [rng.normal(size=shape).astype(BFLOAT16) for shape in ((20, 70), (70, 90))]

    def run(arrays, mode):
        inputs = list(map(like, arrays))
        return graphc.function(inputs, network(*inputs, np.array([3, 3, 7])), mode)(*arrays)

    *floats, places = run(narrow, mode)
    *expected, expected_places = run([x.astype("float64") for x in narrow], "NUMPY")
    assert_array_equal(places, expected_places)
    assert all(x.dtype == BFLOAT16 for x in floats[1:])
    for found, wanted in zip(floats, expected):
        assert_allclose(found.astype("float64"), wanted, 0.02, 0.03 * abs(wanted).max())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_product_sums_in_float32(dtype, rows, kernel_mode):
    a, b = np.ones((rows, 3000), dtype), np.ones((3000, 50), dtype)
    x, y = like(a), like(b)
    for mode in kernel_mode, "NUMPY":
        result = graphc.function([x, y], x @ y, mode)(a, b)
        assert result.dtype == dtype and (result == np.float32(3000).astype(dtype)).all()


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_weights_are_read_as_they_are(dtype, is_transposed, rng):
    stored = (10 * rng.normal(size=(701, 1103))).astype(dtype)
    stored, scales = np.asfortranarray(stored) if is_transposed else stored, rng.random(1103, "f")
    x, w = T.fmatrix(), graphc.shared(stored)
    weights = w.astype("float32") * scales if dtype == "int8" else w
    f = graphc.function([x], T.maximum(x @ weights + 1, 0), "NATIVE")
    wide = stored.astype("float64") * (scales if dtype == "int8" else 1)
    for rows in 1, 3, 30:
        value = rng.normal(size=(rows, 701)).astype("float32")
        assert_allclose(f(value), np.maximum(value @ wide + 1, 0), 1e-4, 1e-3)
        views = [view for launch in f.launches() for view in launch.views]
        assert max(v.memory.nbytes for v in views if v.memory.kind is Kind.TEMPORARY) < stored.size


def test_it_is_saved_and_pickled(tmp_path):
    w = graphc.shared(np.array([[1.5, -3e30]], BFLOAT16))
    f = graphc.function([], w * BFLOAT16(2))
    graphc.save(tmp_path / "f", f)
    for copy in graphc.load(tmp_path / "f"), pickle.loads(pickle.dumps(f)):
        assert copy().dtype == BFLOAT16 and copy().tobytes() == f().tobytes()


def test_dlpack_carries_it_both_ways():
    value = np.arange(6).astype(BFLOAT16).reshape(2, 3).T
    shared = graphc.from_dlpack(tensor := graphc.to_dlpack(value))
    assert shared.dtype == BFLOAT16 and np.shares_memory(shared, value)
    x = like(value)
    assert_array_equal(graphc.function([x], x + x)(tensor), value + value)
    assert graphc.from_dlpack(np.ones(2, "uint16")).dtype == "uint16"


def test_its_package_is_imported_only_when_it_is_named(python):
    python("""
import sys, numpy as np, graphc, graphc.compat, graphc.saving, graphc.tensor as T
x = T.fvector()
graphc.function([x], T.exp(x))(np.ones(99, "float32"))
assert "ml_dtypes" not in sys.modules
assert graphc.function([x], x.astype("bfloat16"))([1.5]).dtype.name == "bfloat16"
""")
