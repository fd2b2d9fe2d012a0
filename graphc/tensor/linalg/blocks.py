"""Matrices that are made of blocks."""

from __future__ import annotations

import functools

from graphc.tensor.creation.filled import fill, zeros
from graphc.tensor.indexing.keys import set_subtensor
from graphc.tensor.shaping.shapes import as_size, reshape, size_at, sizes_of
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype, mark_weak, weakness


def block_diag(*matrices: TensorLike) -> TensorVariable:
    """The matrices along a diagonal, with zeros around them. A vector counts as a row."""
    if not matrices:
        raise ValueError("block_diag needs at least one matrix")
    blocks = in_common_dtype([pad_left(as_tensor_variable(x), 2) for x in matrices])
    lead = sizes_of(functools.reduce(fill, [block.sum((-2, -1)) for block in blocks]))
    totals = [sum(size_at(block, axis) for block in blocks) for axis in (-2, -1)]
    whole = zeros([*lead, *totals], blocks[0].dtype)
    row = column = as_size(0)
    for block in blocks:
        bottom, right = row + size_at(block, -2), column + size_at(block, -1)
        whole = set_subtensor(whole[..., row:bottom, column:right], block)
        row, column = bottom, right
    return mark_weak(whole) if all(map(weakness, blocks)) else whole


def kron(a: TensorLike, b: TensorLike) -> TensorVariable:
    """The Kronecker product, over all axes."""
    x, y = as_tensor_variable(a), as_tensor_variable(b)
    x, y = pad_left(x, y.ndim), pad_left(y, x.ndim)
    left = x.dimshuffle([entry for axis in range(x.ndim) for entry in (axis, "x")])
    right = y.dimshuffle([entry for axis in range(x.ndim) for entry in ("x", axis)])
    return reshape(left * right, [m * n for m, n in zip(sizes_of(x), sizes_of(y))])
