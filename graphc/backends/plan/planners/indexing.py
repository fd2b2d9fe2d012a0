"""Planners of gathers, and of writes to parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import scalar
from graphc.backends.plan.builder import Plan
from graphc.backends.plan.loop import Loop, body_of
from graphc.backends.plan.memory import Value, known_ints
from graphc.backends.plan.planners.loops import perform_into
from graphc.backends.plan.planners.registry import planner
from graphc.graph import Apply
from graphc.scalar.fused import Lookup, Put, Reduce
from graphc.scalar.indexing import check_indices
from graphc.tensor import Gather, IncSubtensor, Scatter
from graphc.tensor.gather import picked_shape
from graphc.tensor.nnet.blocksparse import SparseBlockGemv, SparseBlockOuter
from graphc.tensor.slicing import check_update, fill_pattern


@planner(IncSubtensor, first_size=2)
def plan_slice_write(plan: Plan, node: Apply, x: Value, y: Value, *bounds: Value) -> Value:
    key = fill_pattern(node.op.pattern, known_ints(bounds))
    check_update(y.shape, x[key].shape)
    result = plan.writable(x, node.op.inplace)
    (plan.copy if node.op.set_instead_of_inc else plan.add)(result[key], y)
    return result


def _aligned(table: Value, indices: Sequence[Value]) -> tuple[Value, list[Value]]:
    """Give the table and the indices the axes of what they pick."""
    count, rank = len(indices), indices[0].ndim
    trailing = (..., *[None] * (table.ndim - count))
    return table[(*[slice(None)] * count, *[None] * rank)], [index[trailing] for index in indices]


def _gather(table: np.ndarray, out: np.ndarray, *indices: np.ndarray) -> None:
    if len(indices) == 1 and indices[0].dtype != np.uint64 and out.size:
        table.take(indices[0], 0, out)
    else:
        check_indices(table.shape, indices)
        out[...] = table[indices]


def _check(shape: Sequence[int], *indices: np.ndarray) -> None:
    check_indices(shape, indices)


def check_bounds(plan: Plan, shape: Sequence[int], indices: Sequence[Value]) -> None:
    """Add steps that raise ``IndexError`` unless each array's indices lie within its axis."""
    if not plan.on_device:
        plan.call(_check, tuple(shape), *indices)
    elif all(index.size for index in indices):
        for size, index in zip(shape, indices):
            table = plan.constant(False).view([size, *[1] * index.ndim], [0] * (index.ndim + 1))
            body = body_of(Lookup(), table.dtype, index.dtype)
            plan.run(Loop(index.shape, body, (table, index), (plan.allocate(index.shape, "bool"),)))


@planner(Gather)
def plan_gather(plan: Plan, node: Apply, x: Value, *indices: Value) -> Value:
    shape = picked_shape(node.inputs[1:], [index.shape for index in indices], x.shape)
    result, (table, places) = plan.allocate(shape, x.dtype), _aligned(x, indices)
    loop = Loop(
        shape, body_of(Lookup(), *[v.dtype for v in (x, *indices)]), (table, *places), (result,)
    )
    if result.size:
        saving = 1000 + result.size / 10
        plan.choose(loop, saving, lambda: plan.call(_gather, x, result, *indices, writes=[result]))
    else:
        check_bounds(plan, x.shape, indices)
    return result


@planner(Scatter)
def plan_scatter(plan: Plan, node: Apply, x: Value, y: Value, *indices: Value) -> Value:
    shape = picked_shape(node.inputs[2:], [index.shape for index in indices], x.shape)
    check_update(y.shape, shape)
    result = plan.writable(x, node.op.inplace)
    table, places = _aligned(result, indices)
    body = body_of(Put(node.op.set_instead_of_inc), *[v.dtype for v in (x, y, *indices)])
    loop = Loop(shape, body, (table, y, *places), (table,), tuple(range(indices[0].ndim)))

    def with_numpy() -> None:
        if any(index.dtype == np.uint64 for index in indices):
            check_bounds(plan, x.shape, indices)
        plan.call(node.op.write, result, y, *indices, writes=[result])

    if loop.size:
        each = 1 if x.ndim == 1 else 10  # NumPy is quick only on a flat table
        plan.choose(loop, 1500 + each * loop.size, with_numpy)
    else:
        check_bounds(plan, x.shape, indices)
    return result


def indices_to_check(node: Apply) -> tuple[int, range] | None:
    """For a node that can fail only on its indices: the input they index, and their positions."""
    if isinstance(node.op, Scatter):
        return 0, range(2, node.nin)
    if isinstance(node.op, (SparseBlockGemv, SparseBlockOuter)):
        return int(isinstance(node.op, SparseBlockGemv)), range(3, 5)
    return None


_BLOCK_AXES = "boijk"


def _block_product(start: Any, weights: Any, h: Any, picks_in: Any, picks_out: Any) -> Any:
    terms = Lookup()(weights, picks_in, picks_out) * h
    return start + Reduce(
        scalar.add,
        (2, 3),
        h.dtype,
        scalar.upcast(h.dtype, "float32") if h.dtype == "float16" else h.dtype,
    )(terms)


def _block_outer(total: Any, x: Any, y: Any, picks_in: Any, picks_out: Any) -> Any:
    return Put(False)(total, x * y, picks_in, picks_out)


@planner(SparseBlockGemv, SparseBlockOuter)
def plan_block_product(plan: Plan, node: Apply, *inputs: Value) -> Value:
    op, start = node.op, inputs[0]
    sizes = op.sizes([x.shape for x in inputs])
    shape = tuple(sizes[letter] for letter in _BLOCK_AXES)

    def in_domain(x: Value, letters: str) -> Value:
        axes = [letters.find(letter) for letter in "IO" * ("I" in letters) + _BLOCK_AXES]
        return x.view(
            [1 if a < 0 else x.shape[a] for a in axes], [0 if a < 0 else x.strides[a] for a in axes]
        )

    is_outer = isinstance(op, SparseBlockOuter)
    body = body_of(_block_outer if is_outer else _block_product, *[x.dtype for x in inputs])
    result = plan.writable(start, op.inplace)
    operands = tuple(map(in_domain, (result, *inputs[1:]), op.axes))
    loop = Loop(shape, body, operands, operands[:1], (0, 1, 2) if is_outer else ())
    if loop.size:
        plan.choose(loop, loop.size - 1e5, lambda: perform_into(plan, node, inputs, [result]))
    elif not plan.on_device:  # it still checks the indices
        perform_into(plan, node, inputs, [result])
    return result
