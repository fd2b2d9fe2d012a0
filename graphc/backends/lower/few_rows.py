"""A CPU's product of a few rows and a large matrix, as when a model decodes a few tokens.

It waits for the matrix to come from memory, which packing would only slow. So it is one loop with a
sum for each row, and reads the matrix once, in the order in which that lies.
"""

from __future__ import annotations

import functools

from graphc import scalar
from graphc.backends.ir.contraction import Contraction, applied, inputs_like
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import fixed, is_less
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.launches import launch
from graphc.backends.machine import Machine
from graphc.backends.schedule.product_axes import Stack
from graphc.scalar import Composite
from graphc.scalar.fused import Reduce

_FEW_ROWS, _SHORTEST_RUN = 8, 128
_MOST_ROWS, _SPARE_REGISTERS, _LONG_RUN = 16, 4, 512
"""More than a few rows gain only if they are dense, and on long runs. Each has its sums in a register."""


def with_few_rows(product: Contraction, machine: Machine) -> Stack | None:
    """Return the product with its few rows on the left, if it is such a one."""
    most_rows = min(_MOST_ROWS, machine.registers - _SPARE_REGISTERS)
    for each in product, product.swap_operands():
        roles, (_, rows, depth, columns) = (stack := Stack.of(each)).roles, stack.sizes
        matrix = stack.product.right.fullest
        is_large = is_less(machine.unit_cache_bytes, depth * columns * matrix.dtype.itemsize)
        if [*map(len, roles[1:])] == [1, 1, 1] and is_large * is_less(rows, most_rows + 1):
            axes = *roles.depth, *roles.columns
            if rows > _FEW_ROWS and stack.product.left.fullest.steps[axes[0]] != 1:
                continue
            shortest = _LONG_RUN if rows > _FEW_ROWS else _SHORTEST_RUN
            if any(matrix.steps[k] == 1 and matrix.shape[k] >= shortest for k in axes):
                return stack
    return None


@functools.lru_cache(maxsize=256)
def _body(left: Composite, right: Composite, rows: int, depth: tuple[int, ...]) -> Composite:
    (element,) = applied(right, inputs := inputs_like(right.inputs))
    fold, sums = Reduce(scalar.add, depth, element.dtype, element.dtype), []
    for _ in range(rows):
        (factor,) = applied(left, own := inputs_like(left.inputs))
        inputs += own
        sums.append(fold(factor * element))
    return Composite(inputs, sums)


def launch_few_rows(plan: Plan, stack: Stack) -> None:
    product, (axis,) = stack.product, stack.roles.rows
    sums, rows = plan.allocate(product.result_shape, product.dtype), fixed(product.shape[axis])

    def row_of(x: View, row: int) -> View:
        return x[(slice(None),) * axis + (slice(row, row + 1),)] if x.steps[axis] else x

    lefts = [row_of(x, row) for row in range(rows) for x in product.left.operands]
    body = _body(product.left.body, product.right.body, rows, product.depth)
    shape = *product.shape[:axis], 1, *product.shape[axis + 1 :]
    results = tuple(row_of(sums, row) for row in range(rows))
    launch(plan, Loop(shape, body, (*product.right.operands, *lefts), results, contracts=True))
    launch(plan, product.summing(sums[None]))
