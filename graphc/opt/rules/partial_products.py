"""Computing only the part of a matrix product that is read."""

from __future__ import annotations

from graphc.graph import Apply, Variable
from graphc.opt.rule import rule
from graphc.tensor import Dot, Elemwise, Gather, Subtensor, dot
from graphc.tensor.creation.filled import FlatIndex
from graphc.tensor.creation.ranges import positions
from graphc.tensor.indexing.slicing import fill_pattern
from graphc.tensor.variable import TensorVariable


def _factors(x: TensorVariable) -> list[TensorVariable] | None:
    """Return the two matrices of a product that nothing else reads."""
    node = x.owner
    is_product = node and isinstance(node.op, Dot) and x.ndim == 2 and len(x.clients) == 1
    return node.inputs if node and is_product else None


@rule(Subtensor, examples=[lambda x: dot(x, x.T)[1:, ::2], lambda x: dot(x.T, x)[:, :1]])
def slice_factors(node: Apply[Subtensor]) -> Variable | None:
    """A slice of a product is the product of slices."""
    if not (factors := _factors(node.inputs[0])):
        return None
    rows, columns, *_ = *fill_pattern(node.op.pattern, node.inputs[1:]), slice(None), slice(None)
    return dot(factors[0][rows], factors[1][:, columns])


def _counts_up(index: Variable) -> bool:
    node = index.owner
    if node and isinstance(node.op, Elemwise):
        return any(x.owner and isinstance(x.owner.op, FlatIndex) for x in node.inputs)
    return bool(node and isinstance(node.op, FlatIndex))


def _diagonal_of_square(x: TensorVariable) -> TensorVariable:
    places = positions(x.shape[0])
    return dot(x, x.T)[places, places]


@rule(Gather, examples=[_diagonal_of_square])
def pick_from_factors(node: Apply) -> Variable | None:
    """A product's diagonal, or one element of each row, takes a sum of products for each."""
    product, *indices = node.inputs
    is_few = len(indices) == 2 and node.out.ndim == 1 and any(map(_counts_up, indices))
    if not (is_few and product.dtype != "bool" and (factors := _factors(product))):
        return None
    wide = "float32" if product.dtype == "float16" else product.dtype
    return (factors[0][indices[0]].astype(wide) * factors[1].T[indices[1]]).sum(1)
