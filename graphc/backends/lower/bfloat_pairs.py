"""Products of bfloat16 for a processor that multiplies and sums two neighbours in one instruction.

Each pair along the depth becomes one uint32, so the product is half as deep and is packed as any other.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from graphc import scalar
from graphc.backends.ir.contraction import Contraction, Formula
from graphc.backends.ir.dtypes import BFLOAT16, UINT16, UINT32, DType
from graphc.backends.ir.loop import body_of
from graphc.backends.ir.program.storage import View, motion
from graphc.backends.ir.strided import Strided
from graphc.backends.schedule.product_axes import Roles
from graphc.scalar.type import ScalarVariable


def _joined(low: ScalarVariable, high: ScalarVariable) -> ScalarVariable:
    return scalar.cast(low, "uint32") | (scalar.cast(high, "uint32") * np.uint32(1 << 16))


def _pairs(x: View, axis: int) -> Formula:
    words = dataclasses.replace(x, dtype=UINT16.numpy)
    low, high = (words[(*[slice(None)] * axis, slice(first, None, 2))] for first in (0, 1))
    if x.steps[axis] != 1 or motion(x).phases or any(n % 2 for n in (x.offset, *low.steps)):
        return Formula(body_of(_joined, low.dtype, high.dtype), (low, high))
    strides = tuple(step // 2 for step in low.steps)
    return Formula.reading(Strided(x.memory, UINT32.numpy, low.shape, strides, x.offset // 2))


def in_pairs(product: Contraction) -> Contraction | None:
    """Return the product with factors of pairs and sums of float32, if it has whole pairs."""
    factors, depth = (product.left, product.right), Roles.of(product).depth
    if DType.of(product.dtype) is not BFLOAT16 or len(depth) != 1:
        return None
    (axis,), shape = depth, [*product.shape]
    are_plain = all(x.is_identity and x.varies_along(axis) for x in factors)
    if not are_plain or shape[axis] % 2 or shape[axis] == 2:
        return None
    shape[axis] //= 2
    left, right = (_pairs(x.operands[0], axis) for x in factors)
    return dataclasses.replace(product.widened(), shape=tuple(shape), left=left, right=right)
