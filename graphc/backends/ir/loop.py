"""The loop IR, which every elementwise op, reduction, copy, gather, scatter and scan lowers to."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.program.storage import View, may_overlap
from graphc.backends.ir.sizes import Size
from graphc.backends.ir.strided import Shape
from graphc.backends.ir.verification import require
from graphc.graph import Constant
from graphc.graph.variable import applies
from graphc.scalar import Composite, ScalarType
from graphc.scalar.fused import Reduce, ReduceNode
from graphc.scalar.type import ScalarVariable


@dataclass(frozen=True)
class Loop:
    """Evaluates ``body`` at each point of ``shape``, from ``operands`` into ``results``.

    Each view has the loop's axes, with size 1 where it is broadcast; a table that ``Lookup`` reads
    or ``Put`` writes has its indexed axes before those. A result may alias an operand exactly. All
    reductions whose values the body reads again run over the same axes.

    The ``serial`` axes run in order, with loop-carried state: at the next iteration, the body's
    input ``carries[k]`` is its output ``k``. Those outputs come first, and have no result.
    """

    shape: Shape
    body: Composite
    operands: tuple[View, ...]
    results: tuple[View, ...]
    serial: tuple[int, ...] = ()
    carries: tuple[int, ...] = ()
    contracts: bool = False
    """Whether a product may be added to a sum without being rounded first."""

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def stored(self) -> list[ScalarVariable]:
        """The body's outputs that have a result."""
        return self.body.outputs[len(self.carries) :]

    def overwrites(self, result: View) -> bool:
        return any(may_overlap(result, x) for x in self.operands)

    def extents(self, view: View) -> Shape:
        return view.shape[view.ndim - len(self.shape) :]

    def steps(self, view: View) -> Shape:
        """Return a view's stride along each axis of the domain."""
        return view.steps[view.ndim - len(self.shape) :]


def reductions(body: Composite) -> list[ReduceNode]:
    return [node for node in body.nodes if applies(node, Reduce)]


def fold_of(x: ScalarVariable) -> Reduce:
    """Return the ``Reduce`` that computes a value."""
    assert applies(x.owner, Reduce)
    return x.owner.op


def depths(body: Composite) -> dict[ScalarVariable, int]:
    """Count the reductions on the longest path to each of the body's values."""
    depth = dict.fromkeys(body.inputs, 0)
    for node in body.nodes:
        deepest = max((depth.get(x, 0) for x in node.inputs), default=0)
        depth[node.out] = deepest + isinstance(node.op, Reduce)
    return depth


@functools.lru_cache(maxsize=4096)
def body_of(function: Callable[..., object], *dtypes: str | np.dtype) -> Composite:
    """Trace a function of scalars into a ``Composite``. It is cached by the function's identity."""
    inputs = [ScalarType(dtype).make_variable() for dtype in dtypes]
    outputs = function(*inputs)
    return Composite(inputs, outputs if isinstance(outputs, list) else [outputs])


def value_shapes(loop: Loop) -> dict[ScalarVariable, Shape]:
    """Return the shape of each of the body's values, with 1 along the axes where it is invariant."""
    shapes = {x: loop.extents(view) for x, view in zip(loop.body.inputs, loop.operands)}
    for node in loop.body.nodes:
        known = [shapes[x] for x in node.inputs if not isinstance(x, Constant)]
        folded = node.op.axes if isinstance(node.op, Reduce) else ()
        shapes[node.out] = tuple(
            size if axis not in folded and any(own[axis] != 1 for own in known) else 1
            for axis, size in enumerate(loop.shape)
        )
    return shapes


def verify_loop(loop: Loop) -> None:
    """Raise ``MalformedIR`` unless the views fit the body and the domain."""
    scalars, views = [*loop.body.inputs, *loop.stored], [*loop.operands, *loop.results]
    require([x.dtype for x in scalars] == [x.dtype.name for x in views], "the dtypes differ")
    for view in views:
        fits = all(own in (1, size) for own, size in zip(loop.extents(view), loop.shape))
        require(fits and view.ndim >= len(loop.shape), "a view does not fit the domain")
