"""Choosing the axis that a CPU's vectors run along, and their width."""

from __future__ import annotations

import math

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import reductions
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import Real, ceil_div, is_less
from graphc.backends.machine import Machine
from graphc.backends.schedule.nest import Nest, has_indices, widest_bytes
from graphc.scalar.fused import Lookup, Put

LONG_AXIS = 64
"""All axes of at least this size count as equally long, so a new size builds no new kernel."""
LATENCY_BOUND = 16
"""From this cost on, a body waits for its own results more than for memory."""
_LONG_ROW = 4 * LONG_AXIS
"""From this length on, combining a total's lanes costs next to nothing."""
_FEWEST_LANES, _SHORT_LANES = 2, 8
_MOST_STRIDED_LANES = 16
"""More lanes in as many lines would evict each other."""
RUNNING_LANES = 2
"""So many running sums hide each other's latency, and each is a stream through memory."""
_WHOLE_VECTORS = 3
"""An axis shorter than so many of the widest vectors would lose too much in its tail."""
_REUSE_WORTH_PACKING = 16
_NEGLIGIBLE, _SMALL = 1 << 9, 1 << 15
_HEAVY, _MANY_VIEWS = 150, 16
"""A larger body takes too long to build and to run on vectors that are mostly empty."""


def _plain_lanes(nest: Nest, machine: Machine) -> int:
    return machine.vector_bytes // widest_bytes(nest.loop.body)


def is_long(nest: Nest, axis: int) -> bool:
    """A small loop gains too little from a kernel of its own, which a new shape would wait for."""
    if nest.is_repeated or nest.loop.body.cost > _HEAVY or len(nest.views) > _MANY_VIEWS:
        return nest.shape[axis] >= LONG_AXIS
    size, total = nest.shape[axis], nest.loop.size
    is_small = is_less(_SHORT_LANES - 1, size) * is_less(total, _SMALL + 1)
    return bool(is_less(LONG_AXIS - 1, size) + is_less(total, _NEGLIGIBLE + 1) + is_small)


def _holding_totals(nest: Nest, lanes: int, machine: Machine) -> int:
    """Halve the lanes, down to one register's, while the totals would not stay in registers."""
    sizes = [DType.of(x.op.acc_dtype).loaded.itemsize for x in reductions(nest.loop.body)]
    room = machine.registers * 3 // 4 * machine.register_bytes
    while lanes * sum(sizes) > room and lanes * max(sizes) > machine.register_bytes:
        lanes //= 2
    return lanes


def runs_far(nest: Nest) -> bool:
    """Say whether light work carries a state along a long run of memory, as a running sum may."""
    loop = nest.loop
    if not (loop.carries and loop.serial) or loop.body.cost >= LATENCY_BOUND:
        return False
    is_dense = all(loop.steps(y)[loop.serial[-1]] == 1 for y in loop.results)
    return is_dense and nest.extent(loop.serial) >= _LONG_ROW


def scattered_axes(nest: Nest) -> set[int]:
    """Return the axes along which a ``Put`` moves through its table, which no vector can store."""
    loop, body = nest.loop, nest.loop.body
    indices = {x for node in body.nodes if isinstance(node.op, Put) for x in node.inputs[2:]}
    views = [view for x, view in zip(body.inputs, loop.operands) if x in indices]
    return {axis for view in views for axis, step in enumerate(loop.steps(view)) if step}


def lanes_along(nest: Nest, axis: int, machine: Machine) -> int:
    """A long chain of operations gets the most lanes, which hides its latency, unless they would spill."""
    loop, size, lanes = nest.loop, nest.shape[axis], _plain_lanes(nest, machine)
    if is_long(nest, axis):
        is_chain = LATENCY_BOUND <= loop.body.cost <= _HEAVY and not has_indices(loop.body)
        lanes = machine.most_lanes if is_chain else lanes
    elif size < min(_WHOLE_VECTORS * lanes, LONG_AXIS):
        lanes = min(lanes, max(lanes // 2, _SHORT_LANES))
        while lanes > _FEWEST_LANES and size < lanes:
            lanes //= 2
    if len(nest.folds) > 2 and nest.only_reduces:
        lanes = _holding_totals(nest, lanes, machine)
    strided = [x for x in nest.views if loop.steps(x)[axis] not in (0, 1)]
    is_dense = all(is_worth_packing(nest, x, axis) for x in strided)
    if is_dense:
        return lanes
    return min(lanes, RUNNING_LANES if runs_far(nest) else _MOST_STRIDED_LANES)


def is_reused(nest: Nest, view: View) -> bool:
    return view.size * _REUSE_WORTH_PACKING <= nest.loop.size


def is_worth_packing(nest: Nest, view: View, axis: int) -> bool:
    """Say whether a small operand is read so often that a copy, dense along the axis, pays."""
    return (
        view.ndim == len(nest.shape)
        and view.memory.kind is not Kind.POSITIONS
        and nest.loop.steps(view)[axis] not in (0, 1)
        and is_reused(nest, view)
    )


def _varying_indices(nest: Nest, axis: int) -> int:
    loop, body = nest.loop, nest.loop.body
    varying = {x for x, view in zip(body.inputs, loop.operands) if loop.steps(view)[axis]}
    indices = [x for node in body.nodes if isinstance(node.op, Lookup) for x in node.inputs[1:]]
    return sum(x in varying for x in indices)


def _instructions(nest: Nest, axis: int, row: frozenset[int], machine: Machine) -> Real:
    """Estimate the instructions for each element, if vectors run along this axis."""
    loop, body, costs = nest.loop, nest.loop.body, machine.costs
    lanes = min(lanes_along(nest, axis, machine), _plain_lanes(nest, machine))
    shape = [min(size, LONG_AXIS) for size in nest.shape]
    registers = max(lanes * widest_bytes(body) / (machine.vector_bytes // 2), 1)
    work: Real = (1.0 + body.cost) * registers
    for position, view in enumerate(nest.views):
        steps, is_operand = loop.steps(view), position < len(loop.operands)
        if not steps[axis]:
            continue
        is_dense = steps[axis] == 1 or (is_operand and is_worth_packing(nest, view, axis))
        is_dense |= (position, axis) in nest.pairs or (position - 1, axis) in nest.pairs
        strided = lanes * (costs.strided_load if is_operand else costs.strided_store)
        reuse = math.prod(shape[k] for k in row if not steps[k])
        work += (registers if is_dense else strided) / reuse
    work += costs.gather * lanes * _varying_indices(nest, axis)
    folding = costs.fold * len(nest.folds) / min(nest.extent(row), _LONG_ROW) if axis in row else 0
    return work * ceil_div(shape[axis], lanes) / shape[axis] + folding


def vector_axis(nest: Nest, row: frozenset[int], machine: Machine) -> int | None:
    """Return ``None`` if no axis can be taken by vectors."""
    bound = scattered_axes(nest).union(nest.loop.serial)
    free = [axis for axis in reversed(range(len(nest.shape))) if axis not in bound]
    if len(free) < 2:
        return next(iter(free), None)
    last, steps = free[0], [nest.loop.steps(x) for x in nest.views]
    indices = _varying_indices(nest, last)
    is_plain = not indices and all(own[last] in (0, 1) for own in steps)
    # Along a long row of an operand that is read many times, the totals may yet be the lanes.
    reads_again = last in row and not any(all(own) for own in steps)
    if is_plain and not reads_again and is_long(nest, last):
        return last
    return min(free, key=lambda axis: _instructions(nest, axis, row, machine))
