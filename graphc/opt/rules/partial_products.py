"""Computing only the part of a matrix product that is read, or that is not zero."""

from __future__ import annotations

from graphc import scalar
from graphc.graph import Apply, Variable
from graphc.graph.variable import applies
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.scalar.dtypes import computed_in
from graphc.tensor import DimShuffle, Dot, Elemwise, Gather, Scatter, Subtensor, dot
from graphc.tensor.creation.filled import FlatIndex, zeros
from graphc.tensor.creation.ranges import positions
from graphc.tensor.indexing.slicing import fill_pattern
from graphc.tensor.known import uniform_value
from graphc.tensor.shaping.shapes import size_at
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
    wide = computed_in(product.dtype)
    return (factors[0][indices[0]].astype(wide) * factors[1].T[indices[1]]).sum(1)


def _is_shifted_range(index: TensorVariable) -> bool:
    terms = [x for x in operands_of(index, scalar.add) or [index] if not all(x.broadcastable)]
    return len(terms) == 1 and applies(terms[0].owner, FlatIndex)


def _few_entries(x: TensorVariable) -> list[TensorVariable] | None:
    """Return the values, rows and columns of a matrix such as the gradient of a diagonal."""
    if applies(node := x.owner, DimShuffle) and node.op.new_order == (1, 0):
        found = _few_entries(node.inputs[0])
        return found and [found[0], found[2], found[1]]
    if not applies(node, Scatter) or node.op.set_instead_of_inc or node.nin != 4:
        return None
    blank, values, *indices = node.inputs
    is_few = indices[0].ndim == 1 and any(map(_is_shifted_range, indices))
    return [values, *indices] if is_few and uniform_value(blank) == 0 else None


def _scaled_rows(x: TensorVariable) -> TensorVariable:
    places = positions(x.shape[0])
    diagonal = Scatter()(zeros([x.shape[0]] * 2, x.dtype), x.sum(1), places, places)
    return dot(diagonal, x) + dot(x.T, diagonal).T


# Its zeros no longer meet an infinity, which only a stabilising rule may change.
@rule(Dot, stage="stabilize", examples=[_scaled_rows])
def multiply_few_entries(node: Apply[Dot]) -> Variable | None:
    """A factor with one entry in each row or column, as a diagonal's gradient has, scales rows."""
    a, b = node.inputs
    if (a.ndim, b.ndim) != (2, 2) or {a.dtype, b.dtype} not in ({"float32"}, {"float64"}):
        return None
    if found := _few_entries(a):
        values, rows, columns = found
        blank = zeros([size_at(a, 0), size_at(b, 1)], b.dtype)
        return Scatter()(blank, values[:, None] * b[columns], rows)
    if found := _few_entries(b):
        values, rows, columns = found
        blank = zeros([size_at(b, 1), size_at(a, 0)], a.dtype)
        return Scatter()(blank, values[:, None] * a.T[rows], columns).T
    return None
