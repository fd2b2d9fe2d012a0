"""The ops that lead from a sparse matrix to the arrays that kernels read, and back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc import tensor
from graphc.graph import Apply, Op, Variable, disconnected
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Cells
from graphc.sparse.type import Compressed, SparseType, SparseVariable
from graphc.tensor import TensorVariable
from graphc.tensor.host import plain
from graphc.tensor.products.compressed import Pattern
from graphc.tensor.shaping.shapes import SIZE


class StoredArrays(Op):
    """A matrix's own ``data``, ``indices`` and ``indptr``, and the size that bounds the indices.

    It is for products, to which elements that are stored at one place are all alike.
    """

    __props__ = ()
    view_map = {0: [0], 1: [0], 2: [0]}

    def make_node(self, x: SparseVariable) -> Apply:
        kinds = plain(x.dtype, 1), plain("int32", 1), plain("int32", 1), SIZE
        return Apply(self, [x], [kind.make_variable() for kind in kinds])

    def perform(self, node: Apply, inputs: Sequence[Compressed], outputs: Cells) -> None:
        (x,) = inputs
        if max(count := x.nnz, *x.shape) >= 2**31:
            raise OverflowError(f"the indices of {x!r} do not fit in int32")
        layout = np.asarray(x.indices[:count], "int32"), np.asarray(x.indptr, "int32")
        width = np.array(x.shape[x.format == "csr"], "int64")
        for cell, part in zip(outputs, (x.data[:count], *layout, width)):
            cell[0] = part

    def picked_inputs(self, node: Apply) -> list[Variable]:
        return []

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False, False, False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        g = output_grads[0]
        return [g if is_disconnected(g) else AtStored()(inputs[0], g)]


def stored_arrays(x: SparseVariable) -> tuple[TensorVariable, Pattern]:
    data, *pattern = StoredArrays()(x)
    return data, Pattern(*pattern)


def _with_data(x: Compressed, data: np.ndarray) -> Compressed:
    result = type(x)((data, x.indices[: x.nnz], x.indptr), x.shape, copy=True)
    result.sum_duplicates()
    return result


class AtStored(Op):
    """A matrix with other values for what it stores; their mean, where it stores several."""

    __props__ = ()

    def make_node(self, x: SparseVariable, values: TensorVariable) -> Apply:
        return Apply(self, [x, values], [SparseType(x.format, values.dtype).make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Compressed], outputs: Cells) -> None:
        x, values = inputs
        outputs[0][0] = result = _with_data(x, np.asarray(values))
        if result.nnz < x.nnz:
            result.data /= _with_data(x, np.ones(x.nnz)).data

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [True]]

    def grad(
        self, inputs: Sequence[SparseVariable], output_grads: Sequence[SparseVariable]
    ) -> list[Variable]:
        from graphc.sparse.storage import CSM, SparseGather, coordinates, csm_properties

        x, (g,) = inputs[0], output_grads
        data, indices, indptr, shape = csm_properties(x)
        places = coordinates(x.format, indices, indptr)
        counts = CSM(x.format)(tensor.ones_like(data, g.dtype), indices, indptr, shape)
        return [disconnected(), SparseGather()(g, *places) / SparseGather()(counts, *places)]
