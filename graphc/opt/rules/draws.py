"""Random draws that have a kernel."""

from __future__ import annotations

import numpy as np

from graphc.graph import Apply
from graphc.opt.rule import rule
from graphc.tensor import TensorVariable, alloc, cast
from graphc.tensor.random.samplers import GammaDraws, Sample
from graphc.tensor.shaping.shapes import as_sizes


def _example(x: TensorVariable) -> TensorVariable:
    return Sample("standard_gamma", 2)(np.array([5, 0], "uint64"), x.shape, 2.0 + (x > 0))


@rule(Sample, stage="specialize", examples=[_example])
def gamma_draws_in_a_kernel(node: Apply[Sample]) -> TensorVariable | None:
    """Gamma draws get a shape parameter for each element, and then have a kernel."""
    if node.op.distribution != "standard_gamma":
        return None
    state, size, shape = node.inputs
    return GammaDraws()(state, alloc(cast(shape, "float64"), *as_sizes(size, node.op.ndim)))
