"""A log-beta function from a C-like expression, and a hand-written kernel that tiles a matrix."""

import numpy as np
from scipy.special import betaln

import graphc
import graphc.tensor as T

a, b = np.random.default_rng(0).uniform(0.1, 10, (2, 300, 200))
out = graphc.to_device(np.empty_like(a))
graphc.elementwise_kernel(
    out, "lgamma(in0) + lgamma(in1) - lgamma(in0 + in1)", [graphc.to_device(a), b]
)
np.testing.assert_allclose(graphc.to_host(out), betaln(a, b), atol=1e-12)

SOURCE = """
kernel void tile(global const float *x, global float *y, int rows, int columns) {
    int row = get_global_id(1), column = get_global_id(0);
    y[row * columns * ACROSS + column] = x[row % rows * columns + column % columns];
}
"""
DOWN, ACROSS = 2, 3
tile = graphc.opencl.KernelOp(
    SOURCE,
    "tile",
    itypes=[T.fmatrix],
    otypes=[T.fmatrix],
    output_shapes=lambda shape: [(shape[0] * DOWN, shape[1] * ACROSS)],
    scalar_dtypes=["int32", "int32"],
    scalars=lambda shape: shape,
    global_size=lambda shape: (shape[1] * ACROSS, shape[0] * DOWN),
    defines={"ACROSS": ACROSS},
)
x, small = T.fmatrix("x"), a.astype("float32")
np.testing.assert_array_equal(graphc.function([x], tile(x))(small), np.tile(small, (DOWN, ACROSS)))
print("both kernels agree with SciPy and NumPy")
