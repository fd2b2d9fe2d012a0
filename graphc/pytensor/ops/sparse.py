"""Products of sparse and dense matrices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse
from pytensor.graph import basic as theirs
from pytensor.sparse import CSMProperties

from graphc.graph import Constant, Variable
from graphc.graph.variable import applies
from graphc.pytensor.foreign import Foreign, performed
from graphc.pytensor.ops import linalg  # noqa: F401  (it registers the dense Dot)
from graphc.pytensor.translation import TRANSLATORS, Node, translates
from graphc.pytensor.variables import is_array
from graphc.tensor import TensorVariable, as_tensor_variable, cast, constant
from graphc.tensor.products.compressed import (
    Pattern,
    compressed_dot,
    compressed_samples,
    has_compressed_form,
)

_dense_dot = TRANSLATORS["Dot"].translator
"""PyTensor has a dense and a sparse class of this name."""


def _made_by(x: Variable, name: str) -> bool:
    node = x.owner
    return applies(node, Foreign) and type(node.op.original.op).__name__ == name


def _arrays(x: Variable, original: theirs.Variable) -> tuple[TensorVariable, Pattern]:
    """Return what a matrix stores, and where. Only one that comes with the call needs Python."""
    while applies(maker := x.owner, Foreign) and _made_by(x, "Transpose"):  # has the same arrays
        x, original = maker.inputs[0], maker.op.original.inputs[0]
    if isinstance(x, Constant):
        data, count = x.data.data, x.data.nnz
        parts = data[:count], x.data.indices[:count], x.data.indptr, np.array(x.data.shape)
        arrays = [constant(part) for part in parts]
    elif (
        x.owner and _made_by(x, "CSM") and all(isinstance(y, Constant) for y in x.owner.inputs[1:])
    ):
        arrays = x.owner.inputs
    else:
        node = CSMProperties().make_node(original.type())
        arrays = [as_tensor_variable(y) for y in performed(node, x, is_expected=True)]
    data, indices, indptr, shape = arrays
    return data, Pattern(indices, indptr, cast(shape[int(original.type.format == "csr")], "int64"))


@translates("Dot", "StructuredDot", any_type=True)
def product(node: Node, x: Variable, y: Variable) -> Variable | Sequence[Variable] | None:
    is_dense = [is_array(v.type) for v in node.inputs]
    if all(is_dense):
        return _dense_dot(node, x, y)
    if not any(is_dense) or not has_compressed_form(*(v.type.dtype for v in node.inputs)):
        return None
    matrix, dense = (y, x) if is_dense[0] else (x, y)
    original = node.inputs[is_dense[0]]
    if original.type.format not in ("csr", "csc"):
        return None
    arrays = _arrays(matrix, original)
    return compressed_dot(*arrays, original.type.format, as_tensor_variable(dense), is_dense[1])


@translates("StructuredDotGradCSC", "StructuredDotGradCSR")
def gradient_of_stored(
    node: Node,
    indices: TensorVariable,
    indptr: TensorVariable,
    y: TensorVariable,
    g: TensorVariable,
) -> Variable | None:
    if not has_compressed_form(y.dtype, g.dtype):
        return None
    format = type(node.op).__name__[-3:].lower()
    pattern = Pattern(indices, indptr, (y if format == "csr" else g).shape[0])
    return compressed_samples(pattern, format, g, y.T)


@translates("CSMGrad")
def gradient_in_same_pattern(node: Node, *inputs: Variable) -> Variable | None:
    """It takes the arrays of a matrix and of its gradient, and orders the gradient's as the matrix's."""
    own, other = inputs[1:3], inputs[5:7]
    layouts = [x.data for x in (*own, *other) if isinstance(x, Constant)]
    if len(layouts) < 4 or not all(map(np.array_equal, layouts[:2], layouts[2:])):
        return None
    indices, indptr = layouts[:2]
    shape = len(indptr) - 1, indices.max(initial=0) + 1
    places = scipy.sparse.csr_matrix((np.ones(len(indices)), indices, indptr), shape, copy=True)
    places.sum_duplicates()
    return inputs[4] if places.nnz == len(indices) else None
