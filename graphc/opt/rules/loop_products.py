"""Making one large product of the small ones that a loop's steps repeat."""

from __future__ import annotations

import collections
import functools
from typing import Any

from graphc import scalar
from graphc.control import scan
from graphc.control.blocks import ScanInBlocks
from graphc.control.demand import Demand
from graphc.control.loop import OpenScan, Scan
from graphc.control.sums import terms_of_sum
from graphc.gradient import grad
from graphc.graph import Apply, Constant
from graphc.graph.traversal import ancestors, toposort
from graphc.graph.variable import applies
from graphc.opt.rule import rule
from graphc.tensor import (
    CAReduce,
    DimShuffle,
    Dot,
    Elemwise,
    TensorVariable,
    dot,
    tensordot,
)

_TAGS = ("fast_run", "loops")


def _for_all_steps(node: Apply, operands: list[Any], stepped: list[bool]) -> Any:
    """Apply a node to whole sequences, if that is possible; ``stepped`` says which inputs are."""
    op, x = node.op, operands[0]
    if isinstance(op, Elemwise) and node.nout == 1:
        return op(*[v if flag else v[None] for v, flag in zip(operands, stepped)])
    if stepped != [True] + [False] * (node.nin - 1):
        return None
    if isinstance(op, DimShuffle):
        return x.dimshuffle(
            [0, *[axis if isinstance(axis, str) else axis + 1 for axis in op.new_order]]
        )
    if isinstance(op, CAReduce) and op.pre_scalar_op is None:
        return CAReduce(op.scalar_op, [axis + 1 for axis in op.axis], op.dtype, op.acc_dtype)(x)
    return tensordot(x, operands[1], 1) if isinstance(op, Dot) else None


def _multiplied_before(node: Apply[Scan]) -> Any:
    loop = OpenScan.of(node.op, node.inputs)
    whole = dict(loop.sequences)
    products, demand = {}, Demand(loop.results())
    for inner in toposort(loop.results()):
        stepped = [x in whole for x in inner.inputs]
        operands = [
            whole.get(x, loop.invariants.get(x, x if isinstance(x, Constant) else None))
            for x in inner.inputs
        ]
        if (
            any(stepped)
            and demand.is_certain(inner.outputs[0])
            and None not in operands
            and (made := _for_all_steps(inner, operands, stepped)) is not None
        ):
            whole[inner.out] = made
            if isinstance(inner.op, Dot):
                products[inner.out] = inner.out.type.make_variable()
    if not products:
        return None
    loop.sequences.update({element: whole[x] for x, element in products.items()})
    loop.replace(products)
    finals, stacks = loop.build()
    return [*finals.values(), *stacks]


@rule(
    Scan,
    stage="specialize",
    tags=_TAGS,
    examples=[lambda x, y: scan(lambda row, h: h * dot(row, y.T), x, x.sum(1))[0]],
)
def hoist_sequence_work(node: Apply[Scan]) -> Any:
    """Products of a sequence's elements with an invariant become one before each block of steps."""
    return ScanInBlocks.around(node, _multiplied_before)


def _transposed(x: TensorVariable) -> TensorVariable:
    node = x.owner
    return node.inputs[0] if applies(node, DimShuffle) and node.op.new_order == (1, 0) else x.T


def _weight_gradient(x: Any) -> Any:
    weights = dot(x.T, x)
    return grad(scan(lambda row, h: dot(h, weights) + row, x, x.sum(0))[0].sum(), weights)


def _multiplied_after(node: Apply[Scan]) -> Any:
    loop = OpenScan.of(node.op, node.inputs)
    results, count = loop.results(), len(loop.emitted)
    reads = collections.Counter(
        [*results, *(x for inner in toposort(results) for x in inner.inputs)]
    )
    moved: dict[Any, list[int]] = {}
    sizes = functools.cache(OpenScan.of(node.op, node.inputs).step_sizes)
    for state, following in list(loop.following.items()):
        terms = terms_of_sum(following)
        if reads[state] != 1 or reads[following] != 1 or state not in terms or state.ndim != 2:
            continue
        products = [
            x
            for x in terms
            if x.owner
            and isinstance(x.owner.op, Dot)
            and all(None not in sizes()[factor] for factor in x.owner.inputs)
        ]
        if products and all(reads[x] == 1 for x in ancestors([following], terms) if x not in terms):
            loop.following[state] = functools.reduce(
                scalar.add, [x for x in terms if x not in products]
            )
            moved[state] = list(range(len(loop.emitted), len(loop.emitted) + 2 * len(products), 2))
            for left, right in (x.owner.inputs for x in products if x.owner):
                loop.emitted += [_transposed(left), right]
    if not moved:
        return None
    loop.keep = [*node.op.keep, *[None] * (len(loop.emitted) - count)]
    finals, stacks = loop.build()
    for state, starts in moved.items():
        # The sizes come from the state, as the stacks of a loop of no steps have none.
        for k in starts:
            length = stacks[k].shape[0] * stacks[k].shape[1]
            left, right = (
                stacks[k + side].reshape([length, loop.initial[state].shape[side]])
                for side in (0, 1)
            )
            finals[state] += dot(left.T, right)
    return [*finals.values(), *stacks[:count]]


@rule(Scan, stage="specialize", tags=_TAGS, examples=[_weight_gradient])
def multiply_after_loop(node: Apply[Scan]) -> Any:
    """A state that only sums a product at each step becomes one product after each block of steps."""
    return ScanInBlocks.around(node, _multiplied_after)
