"""Every scalar function in one graph, and its comparison with the reference."""

import contextlib

import mpmath as mp
import numpy as np

import graphc
import graphc.tensor as T
from graphc.scalar import SCALAR_OPS
from graphc.scalar.dtypes import all_dtypes

LENGTH = 83
"""Several of the widest vectors, and a tail."""

EXACT = {
    "iv": mp.besseli,
    "ive": lambda v, x: mp.besseli(v, x) * mp.exp(-x),
    "kv": mp.besselk,
    "kve": lambda v, x: mp.besselk(v, x) * mp.exp(x),
}
"""For a fractional order, SciPy's own error in these reaches 1e-13."""


def every_function(dtype):
    inputs, outputs = [T.vector(dtype=dtype) for _ in range(3)], {}
    for name, op in SCALAR_OPS.items():
        if op.cost >= 400 and dtype != "float64":
            continue  # it is computed in float64 whatever it is given, and takes long to build
        with contextlib.suppress(TypeError):  # it is not defined for this dtype
            outputs[name] = op(*inputs[: op.nin])
    for target in all_dtypes if not dtype.startswith("complex") else ():
        outputs[f"cast to {target}"] = abs(inputs[0]).astype(target)
    return inputs, outputs


def operands(dtype, rng):
    """Neighbouring lanes differ, and lie both inside and outside each function's domain."""
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return rng.integers(-4 * (kind == "i"), 2 if kind == "b" else 6, (3, LENGTH)).astype(dtype)
    parts = rng.uniform(-1, 2.5, (2, 3, LENGTH))
    return (parts[0] + 1j * parts[1] if kind == "c" else parts[0]).astype(dtype)


def compare_every_function(dtype, mode, rng, length=LENGTH):
    """Return the function that was compared."""
    (inputs, outputs), values = every_function(dtype), operands(dtype, rng)[:, :length]
    f, reference = (graphc.function(inputs, outputs, mode=each) for each in (mode, "FAST_COMPILE"))
    results, expected = f(*values), reference(*values)
    for name in EXACT if dtype == "float64" else ():
        for k in np.flatnonzero(values[1] > 0):
            expected[name][k] = EXACT[name](*values[:2, k])
    for name, got in results.items():
        assert got.dtype == expected[name].dtype
        if got.dtype.kind in "fc":
            tolerance = np.finfo(got.dtype).eps * (2 if got.dtype == "float16" else 100)
            np.testing.assert_allclose(got, expected[name], tolerance, tolerance, err_msg=name)
        elif got.dtype.name == "bfloat16":  # whose nan older releases of NumPy do not match
            np.testing.assert_array_equal(got.astype("f"), expected[name].astype("f"), name)
        else:
            np.testing.assert_array_equal(got, expected[name], err_msg=name)
    return f
