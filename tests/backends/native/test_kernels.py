"""What only the LLVM renderer could get wrong."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.scalar.dtypes import all_dtypes
from tests.backends.functions import compare_every_function

pytestmark = pytest.mark.parametrize("kernel_mode", ["native", "native-narrow"], indirect=True)


@pytest.mark.parametrize("dtype", all_dtypes)
def test_every_function(dtype, kernel_mode, rng):
    assert compare_every_function(dtype, kernel_mode, rng).launches()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64"])
def test_every_function_on_scalars(dtype, kernel_mode, rng):
    assert "Vectorize" not in compare_every_function(dtype, kernel_mode, rng, 1).kernel_ir()


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_every_float16_is_read_and_written_exactly(kernel_mode):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    h, x = T.vector(dtype="float16"), T.fvector()
    np.testing.assert_array_equal(graphc.function([h], h.astype("float32"))(halves), halves)
    finite = np.sort(halves[np.isfinite(halves)]).astype("float32")
    values = np.concatenate([halves, (finite[1:] + finite[:-1]) / 2, [65519.9, 65520, 1e9]])
    with np.errstate(over="ignore"):
        expected = values.astype("float32").astype("float16")
    np.testing.assert_array_equal(
        graphc.function([x], x.astype("float16"))(values.astype("f")), expected
    )


def test_arrays_that_are_not_aligned_or_not_plain(kernel_mode):
    x = T.dvector()
    f = graphc.function([x], T.exp(x[::-1]) + x)
    odd = np.ndarray(99, "float64", bytearray(800), offset=3)
    odd[:] = np.linspace(0, 1, 99)
    equal_dtype = odd.astype(np.dtype("float64", metadata={"unit": "m"}))
    records = np.zeros(99, [("flag", "u1"), ("value", "f8")])
    records["value"] = odd
    for given in (
        odd,
        odd[::-2],
        equal_dtype,
        records["value"],
        odd.view(np.recarray),
        odd.astype(">f8"),
    ):
        plain = np.array(given, "float64")
        np.testing.assert_allclose(f(given), np.exp(plain[::-1]) + plain)
