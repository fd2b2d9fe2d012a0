"""Sorting, selecting the largest or smallest elements, and finding those that are not zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.op import Shapes, parametrized
from graphc.tensor.creation.filled import zeros_like
from graphc.tensor.flow.branching import for_symbolic_axis, is_symbolic
from graphc.tensor.host import HostOp, plain
from graphc.tensor.indexing.keys import inc_subtensor, take_along_axis
from graphc.tensor.shaping.axes import along, flatten, flip
from graphc.tensor.shaping.shapes import as_size, size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


@parametrized
class ArgSort(HostOp):
    """The positions that sort along ``axis``. Equal elements keep their order."""

    axis: int

    def output_types(self, x: Any) -> list[Any]:
        return [x.type.clone(dtype="int64")]

    def compute(self, x: Any) -> Any:
        return np.argsort(x, self.axis, kind="stable")

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [ArgSort(self.axis + 1)(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)


@parametrized
class Sort(HostOp):
    axis: int

    def output_types(self, x: Any) -> list[Any]:
        return [x.type]

    def compute(self, x: Any) -> Any:
        # With AVX-512, NumPy's default sort of float16 misplaces elements if many are -inf.
        return np.sort(x, self.axis, "stable" if x.dtype == "float16" else None)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (x,), (g,) = inputs, output_grads
        places = take_along_axis(zeros_like(x, g.dtype), argsort(x, self.axis), self.axis)
        return [inc_subtensor(places, g)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [Sort(self.axis + 1)(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)


@parametrized
class ArgTopK(HostOp):
    """From ``(x, k)``, the last ``k`` of the positions that ``ArgSort`` gives, or the first ``-k``."""

    axis: int

    def output_types(self, x: TensorVariable, k: TensorVariable) -> list[TensorType]:
        shape = [None if axis == self.axis else n for axis, n in enumerate(x.type.shape)]
        return [TensorType("int64", shape=shape)]

    def compute(self, x: np.ndarray, k: np.ndarray) -> np.ndarray:
        cut = slice(-int(k), None) if k > 0 else slice(-int(k))
        return np.argsort(x, self.axis, kind="stable")[(*[slice(None)] * self.axis, cut)].copy()

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [ArgTopK(self.axis + 1)(*batch.inputs)] if batch.shares(1) else None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        sizes = list(shapes[0])
        sizes[self.axis] = scalar.minimum(abs(node.inputs[1]), sizes[self.axis])
        return [tuple(sizes)]


class Nonzero(HostOp):
    """A matrix with a row for each axis and a column for each element that is not zero."""

    def output_types(self, x: Any) -> list[Any]:
        if x.ndim == 0:
            raise ValueError("nonzero needs one or more dimensions")
        return [plain("int64", 2)]

    def compute(self, x: Any) -> Any:
        return np.array(np.nonzero(x))

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(len(shapes[0]), None)]


def _ordered(kind: type[Sort | ArgSort], a: Any, axis: Any) -> Any:
    if is_symbolic(axis):
        return for_symbolic_axis(axis, as_tensor_variable(a).ndim, lambda known: kind(known)(a))
    a, position = along(a, axis)
    return kind(position)(a)


def sort(
    a: Any,
    axis: Any = -1,
    kind: str = "quicksort",
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Any:
    """The elements in rising order along an axis, with nan last, or in the reverse of that."""
    rising = _ordered(Sort, a, axis)
    return flip(rising, axis) if descending else rising


def argsort(
    a: Any,
    axis: Any = -1,
    kind: str = "quicksort",
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Any:
    """The positions that sort along an axis. Equal elements always keep their order."""
    if not descending:
        return _ordered(ArgSort, a, axis)
    x, axis = along(a, axis)
    return size_at(x, axis) - 1 - flip(ArgSort(axis)(flip(x, axis)), axis)


def argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Any:
    """The positions of the elements that ``topk`` gives, in the same order."""
    x, axis = along(x, axis)
    return ArgTopK(axis)(x, as_size(kth)).astype(idx_dtype)


def topk_and_argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> tuple[Any, Any]:
    """``topk`` and ``argtopk``, from one selection."""
    x, axis = along(x, axis)
    places = argtopk(x, kth, axis, sorted, idx_dtype)
    return take_along_axis(x, places, axis), places


def topk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Any:
    """The ``kth`` largest elements, or for a negative ``kth`` the smallest, in rising order.

    So the largest comes last, where JAX and PyTorch put it first. The result is one end of
    ``sort(x, axis)``: nan counts as the largest, and equal elements keep their order.
    """
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def nonzero(a: Any, return_matrix: bool = False) -> Any:
    """The indices of the elements that are not zero: a vector for each axis."""
    a = as_tensor_variable(a)
    matrix = Nonzero()(a)
    return matrix if return_matrix else tuple(matrix[axis] for axis in range(a.ndim))


def argwhere(a: TensorLike) -> TensorVariable:
    """A row of indices for each element that is not zero."""
    return Nonzero()(a).T


def flatnonzero(a: Any) -> Any:
    """The flat positions of the elements that are not zero."""
    return nonzero(flatten(a))[0]


def nonzero_values(a: Any) -> Any:
    """The elements that are not zero, as a vector."""
    return flatten(a)[flatnonzero(a)]
