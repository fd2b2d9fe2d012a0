"""Lowers block-sparse products to loops that gather or scatter blocks."""

from __future__ import annotations

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.machine import Place
from graphc.graph import Apply
from graphc.scalar.fused import Lookup, Put, Reduce
from graphc.scalar.type import ScalarVariable
from graphc.tensor.nnet.blocksparse import SparseBlockGemv, SparseBlockOuter

_BLOCK_AXES = "boijk"


def _block_product(
    start: ScalarVariable,
    weights: ScalarVariable,
    h: ScalarVariable,
    index_in: ScalarVariable,
    index_out: ScalarVariable,
) -> ScalarVariable:
    terms = Lookup()(weights, index_in, index_out) * h
    return start + Reduce(scalar.add, (2, 3), h.dtype, DType.of(h.dtype).loaded.name)(terms)


def _block_outer(
    total: ScalarVariable,
    x: ScalarVariable,
    y: ScalarVariable,
    index_in: ScalarVariable,
    index_out: ScalarVariable,
) -> ScalarVariable:
    return Put(False)(total, x * y, index_in, index_out)


@planner(SparseBlockGemv, SparseBlockOuter)
def plan_block_product(
    plan: Plan, node: Apply[SparseBlockGemv | SparseBlockOuter], *inputs: View
) -> View:
    op, start = node.op, inputs[0]
    sizes = op.sizes([x.shape for x in inputs])
    shape = tuple(sizes[letter] for letter in _BLOCK_AXES)

    def in_domain(x: View, letters: str) -> View:
        axes = [letters.find(letter) for letter in "IO" * ("I" in letters) + _BLOCK_AXES]
        extents = [1 if a < 0 else x.shape[a] for a in axes]
        return x.view(extents, [0 if a < 0 else x.strides[a] for a in axes])

    is_outer = isinstance(op, SparseBlockOuter)
    body = body_of(_block_outer if is_outer else _block_product, *[x.dtype for x in inputs])
    result = plan.writable(start, op.inplace)
    operands = tuple(map(in_domain, (result, *inputs[1:]), op.axes))
    loop = Loop(shape, body, operands, operands[:1], (0, 1, 2) if is_outer else ())
    if loop.size:
        plan.run(loop)
    elif plan.place is Place.HOST:  # it still checks the indices
        plan.perform(inputs, [result])
    return result
