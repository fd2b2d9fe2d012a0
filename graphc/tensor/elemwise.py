"""Applying a scalar op to each element."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import AnySize
from graphc.scalar import ScalarOp
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.type import StaticShape, TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype, promote_operands

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


def broadcast_static_shapes(operands: Sequence[Any]) -> StaticShape:
    """Return the static shape that equally ranked variables broadcast to."""
    shape: list[int | None] = []
    for axis, sizes in enumerate(zip(*[x.type.shape for x in operands])):
        fixed = set(sizes) - {None, 1}
        if len(fixed) > 1:
            raise ValueError(f"the operands' fixed sizes along axis {axis} differ: {sizes}")
        shape.append(fixed.pop() if fixed else None if None in sizes else 1)
    return tuple(shape)


def broadcast_symbolic_shapes(operands: Sequence[Any], shapes: Shapes) -> tuple[Any, ...]:
    """Take each size from the first operand that is not broadcast along that axis."""
    return tuple(
        next((s[axis] for x, s in zip(operands, shapes) if not x.broadcastable[axis]), size)
        for axis, size in enumerate(shapes[0])
    )


def broadcast_shapes(
    patterns: Sequence[Sequence[bool]], shapes: Sequence[Sequence[AnySize]]
) -> tuple[AnySize, ...]:
    """Return the shape that arrays broadcast to. Only a broadcastable axis stretches."""
    result = []
    for axis in range(len(shapes[0])):
        sizes = [shape[axis] for pattern, shape in zip(patterns, shapes) if not pattern[axis]]
        if sizes and sizes.count(sizes[0]) < len(sizes):
            message = f"shapes {', '.join(str(tuple(s)) for s in shapes)} differ along axis {axis}"
            if 1 in sizes:
                message += (
                    "; an axis of size 1 stretches only if its variable is broadcastable there: "
                    "use a row or col, dimshuffle with 'x', or addbroadcast"
                )
            raise ValueError(message)
        result.append(sizes[0] if sizes else 1)
    return tuple(result)


def store_results(
    results: Sequence[Any],
    shapes: Sequence[tuple[int, ...]],
    inputs: Sequence[Any],
    inplace_pattern: Mapping[int, int],
    outputs: Cells,
) -> None:
    """Give each output its own memory, or that of the input which it overwrites."""
    owned: list[np.ndarray] = []
    for result, shape in zip(results, shapes):
        result = np.asarray(result)
        if result.shape != shape or any(np.may_share_memory(result, x) for x in (*inputs, *owned)):
            result = np.array(np.broadcast_to(result, shape))
        owned.append(result if result.flags.writeable else result.copy())
    for position, result in enumerate(owned):
        if position in inplace_pattern:
            inputs[inplace_pattern[position]][...] = result
            result = inputs[inplace_pattern[position]]
        outputs[position][0] = result


class Elemwise(Op):
    """Applies ``scalar_op`` to each element. ``inplace_pattern`` maps outputs to inputs."""

    __props__ = ("scalar_op", "overwrites")
    keeps_small = True

    def __init__(
        self,
        scalar_op: ScalarOp,
        inplace_pattern: Mapping[int, int] | None = None,
        name: str | None = None,
    ) -> None:
        self.scalar_op, self.name = scalar_op, name
        self.inplace_pattern = dict(inplace_pattern or {})
        self.overwrites = tuple(sorted(self.inplace_pattern.items()))
        self.destroy_map = {output: [position] for output, position in self.overwrites}

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        operands = [as_tensor_variable(x) for x in inputs]
        if self.scalar_op.associative and inputs and len(inputs) != 2:
            total = functools.reduce(self, in_common_dtype(operands))
            return [total] if return_list else total
        promoted = operands if self.overwrites else promote_operands(self.scalar_op, operands)
        return super().__call__(*promoted, return_list=return_list)

    def make_node(self, *inputs: Any) -> Apply:
        operands = [as_tensor_variable(x) for x in inputs]
        dtypes = self.scalar_op.output_dtypes(*[x.type.dtype for x in operands])
        ndim = max([x.type.ndim for x in operands])
        operands = [pad_left(x, ndim) for x in operands]
        shape = broadcast_static_shapes(operands)
        kinds = [TensorType(dtype, shape=shape) for dtype in dtypes]
        for output, position in self.overwrites:
            if not kinds[output].is_compatible(operands[position].type):
                raise TypeError(f"{self} cannot store {kinds[output]} in {operands[position].type}")
        return Apply(self, operands, [kind.make_variable() for kind in kinds])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        shape = broadcast_shapes([x.broadcastable for x in node.inputs], [x.shape for x in inputs])
        results = self.scalar_op.evaluate(inputs, tuple([y.dtype for y in node.outputs]))
        store_results(results, [shape] * len(results), inputs, self.inplace_pattern, outputs)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        from graphc.tensor.reductions.reduction import sum_broadcast_axes

        partials = self.scalar_op.L_op(inputs, outputs, output_grads)
        return [sum_broadcast_axes(partial, x) for partial, x in zip(partials, inputs)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if self.scalar_op == scalar.second and batch.shares(1):
            return [self(batch.outline(0), batch.inputs[1])]
        return Elemwise(self.scalar_op)(*batch.aligned(), return_list=True)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        if self.scalar_op == scalar.second:
            return [[False], [True]]
        return super().connection_pattern(node)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [broadcast_symbolic_shapes(node.inputs, shapes)] * len(node.outputs)

    def inplace_candidates(self, node: Apply) -> list[tuple[int, int]]:
        return [
            (output, position)
            for output, y in enumerate(node.outputs)
            for position, x in enumerate(node.inputs)
            if y.type.is_compatible(x.type)
        ]

    def with_inplace(self, pairs: dict[int, int]) -> Elemwise:
        return Elemwise(self.scalar_op, pairs)

    def fails_on_values(self, node: Apply) -> bool:
        return self.scalar_op.fails_on_values(node)

    def __str__(self) -> str:
        return f"Elemwise{{{self.scalar_op}}}"


def cast(x: Any, dtype: Any) -> Any:
    """Convert to ``dtype``; ``"floatX"`` means ``config.floatX``."""
    return scalar.cast(as_tensor_variable(x), dtype)
