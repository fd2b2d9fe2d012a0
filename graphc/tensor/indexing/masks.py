"""Indexing by a boolean mask, and the writes through one that need no indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Variable
from graphc.graph.op import Shapes
from graphc.graph.variable import applies
from graphc.tensor.flow.checks import Assert
from graphc.tensor.host import HostOp, plain
from graphc.tensor.indexing.slicing import IncSubtensor
from graphc.tensor.shaping.axes import shape_padright
from graphc.tensor.shaping.shapes import reshape, sizes_of
from graphc.tensor.shaping.views import patternbroadcast
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable


class MaskIndices(HostOp):
    """The places where a mask is true, as a vector for each axis.

    Unlike ``Nonzero``, it tells rules that the mask has the shape of the axes that these index.
    """

    def output_types(self, mask: TensorVariable) -> list[TensorType]:
        return [plain("int64", 1)] * mask.ndim

    def compute(self, mask: np.ndarray) -> np.ndarray | tuple[np.ndarray, ...]:
        return np.flatnonzero(mask) if mask.ndim == 1 else np.nonzero(mask)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(node.inputs[0].sum(),)] * node.nout


def mask_indices(mask: TensorVariable, sizes: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Return the indices that a mask stands for, on axes that have these sizes."""
    check = Assert("a boolean mask must have the shape of what it indexes", "IndexError")
    return MaskIndices()(check(mask, *map(scalar.eq, sizes_of(mask), sizes)), return_list=True)


def mask_of(indices: Sequence[Variable]) -> TensorVariable | None:
    """Return the mask that the indices of a ``Gather`` or a ``Scatter`` all come from, if any."""
    node = indices[0].owner
    return node.inputs[0] if applies(node, MaskIndices) and node.outputs == [*indices] else None


def masked_write(
    x: TensorVariable, y: TensorVariable, mask: TensorVariable, overwrite: bool
) -> TensorVariable:
    """Write ``y`` where a mask of the leading axes is true.

    The first axis of ``y`` is broadcast, or has a value for each element of the mask.
    """
    if y.broadcastable[0]:
        y = y.dimshuffle([*"x" * mask.ndim, *range(1, y.ndim)])
    elif mask.ndim > 1:
        y = reshape(y, [*sizes_of(mask), *sizes_of(y)[1:]])
    if not all(y.broadcastable[mask.ndim :]):
        # This stretches any axis of size 1, as a write through indices does.
        y = IncSubtensor((), overwrite)(x, y)
    elif not overwrite:
        y = x + y
    chosen = scalar.switch(shape_padright(mask, x.ndim - mask.ndim), y, x)
    return patternbroadcast(chosen, x.broadcastable)
