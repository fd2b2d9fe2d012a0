"""What an op's batching rule is given."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import Apply
from graphc.tensor.creation.filled import Extent, fill
from graphc.tensor.creation.ranges import positions
from graphc.tensor.shaping.axes import shape_padright
from graphc.tensor.shaping.shapes import reshape, sizes_of
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.variable import TensorVariable


class Batch:
    """The inputs of ``node`` for ``size`` examples at once.

    An input that is ``mapped`` has a new first axis, along the examples. The others are common
    to all of them.
    """

    def __init__(self, node: Apply, inputs: Sequence[TensorVariable], size: TensorVariable) -> None:
        self.node, self.inputs, self.size = node, list(inputs), size
        self.mapped = [is_mapped(old, new) for old, new in zip(node.inputs, inputs)]

    def shares(self, start: int, stop: int | None = None) -> bool:
        """Say whether a range of the inputs is common to all examples."""
        return not any(self.mapped[start:stop])

    def aligned(self) -> list[TensorVariable]:
        """Return the inputs, the common ones with a first axis that broadcasts."""
        return [pad_left(new, old.ndim + 1) for old, new in zip(self.node.inputs, self.inputs)]

    def spread(self) -> list[TensorVariable]:
        """Return the inputs, the common ones repeated for each example."""
        return [x if own else repeated(x, self.size) for x, own in zip(self.inputs, self.mapped)]

    def sizes(self, position: int) -> tuple[TensorVariable, ...]:
        """Return the shape of one example of an input."""
        return sizes_of(self.inputs[position])[self.mapped[position] :]

    def outline(self, position: int) -> TensorVariable:
        """Return a tensor that has the shape of one example of an input, and no values."""
        return Extent(self.node.inputs[position].broadcastable)(*self.sizes(position))

    def positions(self, ndim: int = 1) -> TensorVariable:
        """Return each example's number, along the first of ``ndim`` axes."""
        return shape_padright(positions(self.size), ndim - 1)

    def merged(self, position: int) -> TensorVariable:
        """Return an input with its examples end to end, along their own first axis."""
        first, *rest = self.sizes(position)
        return reshape(self.spread()[position], [self.size * first, *rest])

    def parted(self, x: TensorVariable, position: int) -> TensorVariable:
        """Undo ``merged`` on a result."""
        return reshape(x, [self.size, self.sizes(position)[0], *sizes_of(x)[1:]])


def is_mapped(old: TensorVariable, new: TensorVariable) -> bool:
    return new is not old and getattr(new.type, "ndim", 0) > getattr(old.type, "ndim", 0)


def repeated(x: TensorVariable, size: TensorVariable) -> TensorVariable:
    """Return ``x`` for each of ``size`` examples."""
    return fill(Extent([False, *[True] * x.ndim])(size, *[1] * x.ndim), x)
