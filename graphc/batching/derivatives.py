"""Matrices of derivatives: one pass for all their rows, or for all their columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc import scalar
from graphc.batching.batcher import Tensors
from graphc.batching.mapping import map_examples
from graphc.config import change_flags
from graphc.control import OpFromGraph
from graphc.control.inner import InnerGraphOp
from graphc.errors import NullTypeGradError
from graphc.gradient.forward import push_forward
from graphc.gradient.masked import zero_gradient
from graphc.gradient.reverse import Lop, grad, is_discrete
from graphc.gradient.shapes import held_to_shape
from graphc.gradient.steering import SteerGradient
from graphc.graph import Variable
from graphc.graph.eager import fill_test_values
from graphc.graph.nesting import Nested, leaves, with_leaves
from graphc.graph.traversal import toposort
from graphc.scalar.dtypes import gradient_dtype
from graphc.scalar.holomorphic import is_complex
from graphc.tensor import TensorVariable, as_tensor_variable, cast, moveaxis, patternbroadcast
from graphc.tensor.creation.ranges import positions
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.shaping.shapes import reshape, size, sizes_of
from graphc.tensor.shaping.windows import Windows
from graphc.tensor.variable import TensorLike


def _direction(x: TensorVariable) -> TensorVariable:
    return x.type.clone(gradient_dtype(x.dtype)).make_variable()


def _identity(n: TensorVariable, dtype: str) -> TensorVariable:
    """The identity matrix, as the windows of one vector, which stays in the cache."""
    side = scalar.maximum(n, 1)
    impulse = cast(scalar.eq(positions(2 * side - 1), side - 1), dtype)
    return Windows(1)(impulse, side, 1)[::-1][:n, :n]


def _along_each_element(
    results: Tensors, direction: TensorVariable, x: TensorVariable
) -> list[TensorVariable]:
    """Put each unit direction of ``x`` in turn into the results, which gain the axes of ``x``."""
    units = _identity(size(x), direction.dtype)
    units = units if x.ndim == 1 else reshape(units, [size(x), *sizes_of(x)])
    stacks = map_examples(results, {direction: units})
    return [s if x.ndim == 1 else reshape(s, [*sizes_of(x), *sizes_of(s)[1:]]) for s in stacks]


def _by_columns(y: TensorVariable, x: TensorVariable, constants: Tensors) -> TensorVariable:
    direction = _direction(x)

    def tangent(along: TensorVariable) -> TensorVariable:
        found = push_forward([y], {x: along}, constants).get(y)
        return zero_gradient(y) if found is None else found

    slope = tangent(direction)
    if is_complex(x):
        slope = scalar.complex(slope, tangent(direction * np.complex64(1j)))
    (columns,) = _along_each_element([slope], direction, x)
    return moveaxis(columns, range(x.ndim), range(y.ndim, columns.ndim))


def _transposes_exactly(outputs: Tensors, blockers: Tensors = ()) -> bool:
    """Say whether forward mode is sure to agree with reverse mode: no gradient is a user's own."""
    return all(
        type(op := node.op).__module__.startswith("graphc.")
        and not (isinstance(op, SteerGradient) and op.how == "clip")
        and not (isinstance(op, OpFromGraph) and (op.has_own_gradient() or op.has_own_tangents()))
        and all(
            _transposes_exactly(g.outputs)
            for g in (op.graphs if isinstance(op, InnerGraphOp) else ())
        )
        for node in toposort(outputs, blockers)
    )


def _jacobians(
    y: TensorVariable, wrt: Tensors, constants: Tensors, disconnected_inputs: str, mode: str
) -> list[TensorVariable]:
    seed = _direction(y)
    gradients = grad(None, list(wrt), constants, disconnected_inputs, known_grads={y: seed})
    if mode == "forward":
        return [cast(_by_columns(y, x, constants), g.dtype) for x, g in zip(wrt, gradients)]
    rows = _along_each_element(list(map(held_to_shape, gradients, wrt)), seed, y)
    if mode == "reverse" or any(map(is_discrete, wrt)) or not _transposes_exactly([y], constants):
        return rows
    try:
        columns = [cast(_by_columns(y, x, constants), r.dtype) for x, r in zip(wrt, rows)]
    except NullTypeGradError:  # forward mode differentiates each op's gradient, which may have none
        return rows
    return ifelse(size(y) > sum(map(size, wrt)), columns, rows)


def jacobian(
    expression: TensorLike,
    wrt: Nested[TensorVariable],
    consider_constant: Sequence[TensorVariable] | None = None,
    disconnected_inputs: str = "raise",
    mode: str = "auto",
) -> Nested[TensorVariable]:
    """The derivative of each element for each element, shaped ``expression.shape + wrt.shape``.

    The work grows with the expression's size in ``"reverse"`` mode, and with that of ``wrt`` in
    ``"forward"`` mode. With ``"auto"``, each call takes the cheaper.

    For a real expression, each row is a gradient. A complex one is differentiated along the real
    axis, which gives its complex derivative if it has one.
    """
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f"the mode is 'auto', 'forward' or 'reverse', got {mode!r}")
    y, variables = as_tensor_variable(expression), leaves(wrt)
    if is_complex(y):
        options = consider_constant, disconnected_inputs, mode
        re, im = (leaves(jacobian(part, variables, *options)) for part in (y.real, y.imag))
        return with_leaves(wrt, [scalar.complex(a.real, b.real) for a, b in zip(re, im)])
    if y.ndim == 0 and mode != "forward":
        return grad(y, wrt, consider_constant, disconnected_inputs)
    with change_flags(compute_test_value="off"):
        found = _jacobians(y, variables, consider_constant or (), disconnected_inputs, mode)
        patterns = [(False,) * y.ndim + x.broadcastable for x in variables]
        results = list(map(patternbroadcast, found, patterns))
    fill_test_values(results, [y, *variables])
    return with_leaves(wrt, results)


def hessian(
    cost: TensorLike,
    wrt: Nested[TensorVariable],
    consider_constant: Sequence[TensorVariable] | None = None,
    disconnected_inputs: str = "raise",
    mode: str = "reverse",
) -> Nested[TensorVariable]:
    """The second derivatives of a scalar, shaped ``wrt.shape * 2``, for each variable by itself.

    ``mode`` is that in which the gradient is differentiated; see ``jacobian``.
    """
    variables = leaves(wrt)
    if any(map(is_complex, variables)):
        raise TypeError(
            "no one matrix holds the second derivatives for a complex variable; make it of two "
            "real ones with complex(re, im), or use hessian_vector_product"
        )
    slopes = grad(cost, variables, consider_constant, disconnected_inputs)
    blocks = [jacobian(g, x, consider_constant, "ignore", mode) for g, x in zip(slopes, variables)]
    return with_leaves(wrt, blocks)


def hessian_vector_product(
    cost: TensorLike,
    wrt: Nested[TensorVariable],
    p: Nested[TensorLike],
    consider_constant: Sequence[TensorVariable] | None = None,
    disconnected_inputs: str = "raise",
) -> Nested[TensorVariable]:
    """The Hessian for all of ``wrt`` together, times ``p``, which is shaped and nested like it."""
    variables = leaves(wrt)
    points = [p] if isinstance(wrt, Variable) else leaves(p, like=wrt)
    slopes = grad(cost, variables, consider_constant, disconnected_inputs)
    return Lop(slopes, wrt, points, consider_constant, "ignore")
