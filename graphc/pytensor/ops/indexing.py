"""Reading and writing through indices, and the ops that find indices."""

from __future__ import annotations

from collections.abc import Iterator

import graphc.tensor as T
from graphc.graph import Constant, Variable
from graphc.pytensor.ops.shapes import axis_and_operands
from graphc.pytensor.translation import Node, translate_as, translates
from graphc.pytensor.variables import ForeignType, is_none
from graphc.tensor import TensorVariable as Tensor


def _index(x: Variable) -> object:
    """In PyTensor 2, slices and new axes are among the inputs of advanced indexing."""
    if not isinstance(x.type, ForeignType):
        return x
    if isinstance(x, Constant):
        return x.data
    assert x.owner is not None
    return slice(*[None if is_none(bound) else bound for bound in x.owner.inputs])


def _key(node: Node, indices: tuple[Variable, ...]) -> tuple[object, ...]:
    """Each part of an ``idx_list`` that is not ``None`` stands for the next input."""
    if not hasattr(node.op, "idx_list"):
        return tuple(map(_index, indices))
    supply: Iterator[Variable] = iter(indices)

    def filled(part: object) -> Variable | None:
        return None if part is None else next(supply)

    return tuple(
        slice(*map(filled, (entry.start, entry.stop, entry.step)))
        if isinstance(entry, slice)
        else filled(entry)
        for entry in node.op.idx_list
    )


@translates("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", props="idx_list")
def read(node: Node, x: Tensor, *indices: Variable) -> Tensor:
    return x[_key(node, indices)]


@translates(
    "IncSubtensor",
    "AdvancedIncSubtensor",
    "AdvancedIncSubtensor1",
    props="idx_list set_instead_of_inc ignore_duplicates inplace destroyhandler_tolerate_aliased",
)
def write(node: Node, x: Tensor, y: Tensor, *indices: Variable) -> Tensor | None:
    part = x[_key(node, indices)]
    if node.op.set_instead_of_inc:
        return T.set_subtensor(part, y)
    if x.dtype in T.discrete_dtypes and y.dtype not in T.discrete_dtypes:
        return None  # NumPy rounds each sum, and not the increment
    if getattr(node.op, "ignore_duplicates", False):
        return T.set_subtensor(part, part + y)
    return T.inc_subtensor(part, y)


@translates("ExtractDiag", props="offset axis1 axis2 view")
def diagonal(node: Node, x: Tensor) -> Tensor:
    return T.diagonal(x, node.op.offset, node.op.axis1, node.op.axis2)


@translates("Choose", props="mode")
def choose(node: Node, picks: Tensor, choices: Tensor) -> Tensor:
    return T.choose(T.cast(picks, "int64"), choices, mode=node.op.mode)


@translates("SortOp", props="kind axis")
def sort(node: Node, *inputs: Tensor) -> Tensor:
    axis, x = axis_and_operands(node, inputs, 1)
    return T.sort(x, axis, node.op.kind)


@translates("ArgSortOp", props="kind axis")
def argsort(node: Node, *inputs: Tensor) -> Tensor:
    axis, x = axis_and_operands(node, inputs, 1)
    return T.argsort(x, axis, node.op.kind)


@translates("SearchsortedOp", props="side")
def searchsorted(node: Node, x: Tensor, values: Tensor, sorter: Tensor | None = None) -> Tensor:
    return T.searchsorted(x, values, node.op.side, sorter)


@translates("PermuteRowElements", props="inverse")
def permute(node: Node, x: Tensor, order: Tensor) -> Tensor:
    return T.permute_row_elements(x, order, node.op.inverse)


@translates("RavelMultiIndex", props="mode order")
def ravel_index(node: Node, *inputs: Tensor) -> Tensor:
    return T.ravel_multi_index(inputs[:-1], inputs[-1], node.op.mode, node.op.order)


@translates("UnravelIndex", props="order")
def unravel_index(node: Node, flat: Tensor, shape: Tensor) -> list[Tensor]:
    return list(T.unravel_index(flat, shape, node.op.order, node.nout))


translate_as({"Nonzero": T.nonzero})
