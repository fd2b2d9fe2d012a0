"""How a product's kernel, for any machine, reaches the operands and the results of a contraction."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.backends.ir.contraction import Formula
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import Size
from graphc.backends.schedule.product_axes import Roles, Stack
from graphc.backends.schedule.signature import Access, extent_along, index_along
from graphc.scalar import Composite


class Traced(NamedTuple):
    """What a kernel's code depends on in a formula."""

    body: Composite
    accesses: tuple[Access, ...]


@dataclass(frozen=True)
class ProductAccesses:
    roles: Roles
    left: Traced
    right: Traced
    epilogue: Traced
    results: tuple[Access, ...]

    @classmethod
    def of(cls, stack: Stack, left_axis: int | None, right_axis: int) -> ProductAccesses:
        """A stride of 1 is in the code only along the given axis of a factor, or along the columns."""
        product, across, numbers = stack.product, stack.roles.columns[-1], itertools.count()

        def access(view: View, vector: int | None) -> Access:
            strides = [
                1 if axis == vector and step == 1 else None if step else 0
                for axis, step in enumerate(view.steps)
            ]
            is_positions = view.memory.kind is Kind.POSITIONS
            return Access(next(numbers), DType.of(view.dtype), tuple(strides), (), is_positions)

        def traced(formula: Formula, vector: int | None) -> Traced:
            return Traced(formula.body, tuple(access(x, vector) for x in formula.operands))

        return cls(
            stack.roles,
            traced(product.left, left_axis),
            traced(product.right, right_axis),
            traced(product.epilogue, across),
            tuple(access(y, across) for y in product.results),
        )

    @property
    def every(self) -> tuple[Access, ...]:
        return *self.left.accesses, *self.right.accesses, *self.epilogue.accesses, *self.results

    def size(self, role: str) -> ir.Expression:
        return math.prod(map(extent_along, getattr(self.roles, role)), start=ir.Literal(1))

    def arguments(self, stack: Stack) -> tuple[dict[str, View], dict[ir.Var, Size]]:
        """Return the views, and the sizes and strides, that a launch passes."""
        pairs = list(zip(self.every, stack.product.views))
        scalars = {extent_along(axis): size for axis, size in enumerate(stack.product.shape)}
        for access, view in pairs:
            scalars |= {access.parameter("s", axis): x for axis, x in enumerate(view.steps)}
            scalars[access.parameter("start")] = view.offset
        return {access.pointer.name: view for access, view in pairs}, scalars


def stride(access: Access, axis: int) -> ir.Expression:
    known = access.strides[axis]
    return access.parameter("s", axis) if known is None else ir.Literal(known)


def offset(access: Access, axes: Sequence[int], along_last: ir.Operand = 0) -> ir.Expression:
    """Return an access's offset at the current indices of some axes, and so far along the last."""
    start = sum((index_along(axis) * stride(access, axis) for axis in axes), ir.Literal(0))
    return start + along_last * stride(access, axes[-1]) if axes else start
