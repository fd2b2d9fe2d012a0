"""Reading and writing through integers and slices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op, disconnected, stable
from graphc.graph.op import Cells, Shapes, UpdateOp, parametrized
from graphc.graph.size import Size
from graphc.tensor.creation.filled import zeros_like
from graphc.tensor.elemwise import cast
from graphc.tensor.reductions.reduction import sum_broadcast_axes
from graphc.tensor.shaping.shapes import as_size, get_vector_length, reshape_like
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.type import StaticShape
from graphc.tensor.variable import TensorVariable, as_tensor_variable
from graphc.tensor.weak import weak_cast

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

SYMBOLIC = "?"
"""In a pattern, stands for the node's next scalar input."""

Bound = Any
"""An integer, ``SYMBOLIC`` or ``None``."""


class Slice(NamedTuple):
    """A hashable slice, whose bounds may be symbolic."""

    start: Bound = None
    stop: Bound = None
    step: Bound = None

    def __str__(self) -> str:
        parts = self[:2] if self.step is None else self
        return ":".join("" if part is None else str(part) for part in parts)

    def __reduce__(self) -> tuple[object, ...]:
        return stable.rebuild, ("Slice", self._asdict())


stable.NAMES["Slice"] = Slice


Pattern = tuple[int | str | Slice, ...]
"""An index or a slice for each leading axis."""


def fill_pattern(pattern: Pattern, values: Sequence[Any]) -> tuple[Any, ...]:
    """Return the pattern as a Python index, with the values in its symbolic places."""
    supply: Iterator[Any] = iter(values)

    def filled(part: Any) -> Any:
        return next(supply) if part == SYMBOLIC else part

    return tuple([slice(*map(filled, e)) if isinstance(e, Slice) else filled(e) for e in pattern])


def select(array: np.ndarray, pattern: Pattern, values: Sequence[Any]) -> np.ndarray:
    """Return the view that the pattern picks; the ellipsis keeps a single element a view too."""
    return array[(*fill_pattern(pattern, [int(value) for value in values]), ...)]


def _key_of_each(pattern: Pattern, bounds: Sequence[TensorVariable]) -> tuple[object, ...] | None:
    """Return a key with vectors for the examples' own indices, unless they differ in a slice."""
    key = fill_pattern(pattern, bounds)
    ends = [end for e in key if isinstance(e, slice) for end in (e.start, e.stop, e.step)]
    return None if any(getattr(end, "ndim", 0) for end in ends) else key


def _static_shape(shape: StaticShape, pattern: Pattern) -> StaticShape:
    if len(pattern) > len(shape):
        raise IndexError(f"{len(pattern)} indices are too many for {len(shape)} dimensions")
    sizes = []
    for entry, size in zip(pattern, shape):
        if isinstance(entry, Slice):
            known = size is not None and SYMBOLIC not in entry
            length = len(range(size or 0)[slice(*entry)]) if known else None
            sizes.append(None if length == 1 and size != 1 else length)
    return (*sizes, *shape[len(pattern) :])


def _slice_length(cut: slice, size: Any) -> Any:
    if cut.start is None and cut.stop is None and cut.step in (None, 1, -1):
        return size
    size, step = as_size(size), 1 if cut.step is None else cut.step

    def length(forward: bool) -> Any:
        low, high = (0, size) if forward else (-1, size - 1)

        def position(bound: Any, default: Any) -> Any:
            if bound is None:
                return default
            if isinstance(bound, int):
                return (
                    scalar.maximum(size + bound, low) if bound < 0 else scalar.minimum(bound, high)
                )
            wrapped = scalar.switch(bound < 0, bound + size, bound)
            return scalar.minimum(scalar.maximum(wrapped, low), high)

        first, last = (low, high) if forward else (high, low)
        span = position(cut.stop, last) - position(cut.start, first)
        return scalar.maximum(span if isinstance(step, int) and step == 1 else -(-span // step), 0)

    if isinstance(step, int):
        return length(step > 0)
    return scalar.switch(step > 0, length(True), length(False))


class Subtensor(Op):
    """The view of ``x`` that ``pattern`` picks."""

    __props__ = ("pattern",)
    keeps_small = True
    view_map = {0: [0]}

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = tuple(pattern)

    def make_node(self, x: Any, *bounds: Any) -> Apply:
        x = as_tensor_variable(x)
        kind = x.type.clone(shape=_static_shape(x.type.shape, self.pattern))
        return Apply(self, [x, *map(as_size, bounds)], [kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = select(inputs[0], self.pattern, inputs[1:])

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (x, *bounds), (g,) = inputs, output_grads
        spread = IncSubtensor(self.pattern)(zeros_like(x, g.dtype), g, *bounds)
        return [spread, *(disconnected() for _ in bounds)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        x, *bounds = batch.inputs
        if batch.shares(1):
            return [Subtensor((Slice(), *self.pattern))(x, *bounds)]
        if (key := _key_of_each(self.pattern, bounds)) is None:
            return None
        return [batch.aligned()[0][(batch.positions() if batch.mapped[0] else 0, *key)]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (len(node.inputs) - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        key = fill_pattern(self.pattern, node.inputs[1:])
        cut = [_slice_length(e, size) for e, size in zip(key, shapes[0]) if isinstance(e, slice)]
        return [(*cut, *shapes[0][len(key) :])]

    def vector_length(self, node: Apply) -> int:
        (cut,) = self.pattern or (Slice(),)
        if not isinstance(cut, Slice) or SYMBOLIC in cut:
            raise TypeError(f"the length of {node.out} is not known until the function runs")
        return len(range(get_vector_length(node.inputs[0]))[slice(*cut)])

    def fails_on_values(self, node: Apply) -> bool:
        return len(node.inputs) > 1

    def __str__(self) -> str:
        return f"Subtensor{{{', '.join(map(str, self.pattern))}}}"


@parametrized
class IncSubtensor(UpdateOp):
    """``x`` with ``y`` added to, or put in place of, the part that ``pattern`` picks."""

    pattern: Pattern
    set_instead_of_inc: bool = False
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.pattern = tuple(self.pattern)

    def make_node(self, x: Any, y: Any, *bounds: Any) -> Apply:
        x = as_tensor_variable(x)
        y = fit_update(y, x.dtype, len(_static_shape(x.type.shape, self.pattern)))
        return Apply(self, [x, y, *map(as_size, bounds)], [x.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        x, y, *bounds = inputs
        result = x if self.inplace else x.copy()
        part = select(result, self.pattern, bounds)
        check_update(y.shape, part.shape)
        if self.set_instead_of_inc:
            part[...] = y
        else:
            part += y
        outputs[0][0] = result

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (_, y, *bounds), (g,) = inputs, output_grads
        kept = IncSubtensor(self.pattern, True)(g, 0, *bounds) if self.set_instead_of_inc else g
        written = gradient_for_update(Subtensor(self.pattern)(g, *bounds), y)
        return [kept, written, *(disconnected() for _ in bounds)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        x, y, bounds = batch.spread()[0], batch.aligned()[1], batch.inputs[2:]
        if batch.shares(2):
            return [IncSubtensor((Slice(), *self.pattern), self.set_instead_of_inc)(x, y, *bounds)]
        if (key := _key_of_each(self.pattern, bounds)) is None:
            return None
        part = x[(batch.positions(), *key)]
        return [part.set(y) if self.set_instead_of_inc else part.inc(y)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True]] + [[False]] * (len(node.inputs) - 2)

    def fails_on_values(self, node: Apply) -> bool:
        """Bounds on the host are checked along with the shapes, before anything is written."""
        return any(x.type.device != "host" for x in node.inputs[2:])

    def __str__(self) -> str:
        verb = "Set" if self.set_instead_of_inc else "Inc"
        return f"{verb}Subtensor{{{', '.join(map(str, self.pattern))}}}"


def fit_update(y: Any, dtype: str, ndim: int) -> Any:
    """Give the values written into part of a tensor that part's dtype and rank."""
    y = as_tensor_variable(y)
    if y.ndim > ndim:
        raise TypeError(f"cannot write {y.ndim} dimensions into a part that has {ndim}")
    return pad_left(weak_cast(y, dtype) if np.can_cast(y.dtype, dtype) else cast(y, dtype), ndim)


def check_update(shape: tuple[Size, ...], part: tuple[Size, ...]) -> None:
    """Raise ``ValueError`` unless values of this shape broadcast to the part, as in NumPy."""
    if any(size not in (1, wanted) for size, wanted in zip(shape, part)):
        raise ValueError(f"cannot write values of shape {shape} into a part of shape {part}")


def gradient_for_update(g: Any, y: Any) -> Any:
    """The reshape refuses a ``y`` that was stretched along an axis that is not broadcastable."""
    total = sum_broadcast_axes(g, y)
    return total if all(y.broadcastable) else reshape_like(total, y)
