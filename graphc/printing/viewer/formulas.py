"""A node as the lines of NumPy that would do its work."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.control.inner import Conditional, InnerGraphOp
from graphc.graph import Apply, Op
from graphc.printing.infix import index_text
from graphc.printing.notation import (
    Formula,
    applied,
    call,
    composite_of,
    infix,
    suffixed,
    unfolded,
)
from graphc.scalar import Composite
from graphc.scalar.op import ScalarOp
from graphc.tensor import (
    BatchedDot,
    CAReduce,
    DimShuffle,
    Dot,
    Elemwise,
    Gather,
    Rebroadcast,
    Region,
    Reshape,
    Scatter,
    Shape,
    Subtensor,
)
from graphc.tensor.blas import Accumulation, Dot22Scalar, Ger
from graphc.tensor.indexing.slicing import IncSubtensor, Pattern, fill_pattern
from graphc.tensor.lowered.region import Axes
from graphc.tensor.shaping.shapes import MakeVector, ShapeAt

WIDTH = 48
"""A fused formula is cut into lines with right-hand sides of about so many characters."""

Lines = tuple[list[str], list[Formula]]
"""Definitions of what the results use, and the results: one for each output, or one for all."""


def _listed(operands: Sequence[Formula]) -> str:
    return f"[{', '.join(x.text for x in operands)}]"


def _index(pattern: Pattern, operands: Sequence[Formula]) -> str:
    return f"[{', '.join(map(index_text, fill_pattern(pattern, [x.text for x in operands])))}]"


def _scaled(factor: Formula, x: Formula) -> Formula:
    return x if factor.text == "1" else infix(factor, "*", x)


def _shuffled(x: Formula, order: Sequence[int | str], ndim: int) -> Formula:
    """Leading axes of size 1 are left out, as broadcasting would add them."""
    kept = [axis for axis in order if isinstance(axis, int)]
    if len(kept) < ndim:
        return suffixed(x, f".dimshuffle({', '.join(map(repr, order))})")
    if kept != sorted(kept):
        x = suffixed(x, ".T" if ndim == 2 else f".transpose{tuple(kept)}")
    rest = order[order.index(kept[0]) :] if kept else ()
    index = ", ".join("None" if axis == "x" else ":" for axis in rest)
    return suffixed(x, f"[{index}]") if "x" in rest else x


def _in_domain(x: Formula, axes: Axes, ndim: int) -> Formula:
    is_table = any(axis is not None and axis < 0 for axis in axes)
    places = range(ndim - len(axes), ndim)
    if is_table or all(axis in (None, place) for axis, place in zip(axes, places)):
        return x
    return _shuffled(x, [axes.index(k) if k in axes else "x" for k in range(ndim)], len(axes))


def _from_domain(y: Formula, axes: Axes) -> Formula:
    present = [axis for axis in axes if axis is not None]
    if any(axis < 0 for axis in present):
        return y
    return _shuffled(y, [sorted(present).index(axis) for axis in present], len(present))


def _scalar_lines(op: ScalarOp, operands: Sequence[Formula]) -> Lines:
    if isinstance(op, Composite):
        return unfolded(op, operands, WIDTH)
    return [], [applied(op, operands)]


def _plain(node: Apply, operands: Sequence[Formula]) -> Formula:
    match op := node.op:
        case DimShuffle():
            return _shuffled(operands[0], op.new_order, node.inputs[0].ndim)
        case Rebroadcast():
            return operands[0]
        case Shape():
            return suffixed(operands[0], ".shape")
        case ShapeAt():
            return suffixed(operands[0], f".shape[{op.axis}]")
        case MakeVector():
            return Formula(_listed(operands))
        case Reshape():
            return suffixed(operands[0], call(".reshape", operands[1:]).text)
        case Subtensor():
            return suffixed(operands[0], _index(op.pattern, operands[1:]))
        case Gather():
            return suffixed(operands[0], _listed(operands[1:]))
        case IncSubtensor() | Scatter():
            x, y, *rest = operands
            index = _listed(rest) if isinstance(op, Scatter) else _index(op.pattern, rest)
            return suffixed(x, f".at{index}.{'set' if op.set_instead_of_inc else 'add'}({y.text})")
        case Dot() | BatchedDot():
            return infix(operands[0], "@", operands[1])
        case Dot22Scalar():
            return _scaled(operands[2], infix(operands[0], "@", operands[1]))
        case Accumulation():
            z, alpha, x, y, beta = operands
            product = call("outer", [x, y]) if isinstance(op, Ger) else infix(x, "@", y)
            return infix(_scaled(beta, z), "+", _scaled(alpha, product))
        case Conditional():
            return call("ifelse", operands)
        case InnerGraphOp():
            return call(str(op), operands)
    return call(title_of(op), operands, *_settings(op))


def _settings(op: Op) -> list[str]:
    shown = [name for name in op.__props__ or () if name not in ("inplace", "broadcastable")]
    return [f"{name}={getattr(op, name)}" for name in shown]


def title_of(op: Op) -> str:
    return str(op).partition("{")[0] if op.__props__ else str(op)


def lines_of(node: Apply, operands: Sequence[Formula]) -> Lines:
    match op := node.op:
        case Elemwise():
            return _scalar_lines(op.scalar_op, operands)
        case Region():
            aligned = [_in_domain(x, axes, op.ndim) for x, axes in zip(operands, op.input_axes)]
            lines, results = unfolded(op.body, aligned, WIDTH)
            return lines, [*map(_from_domain, results, op.output_axes)]
        case CAReduce():
            before = op.pre_scalar_op
            lines, results = _scalar_lines(before, operands) if before else ([], list(operands))
            return lines, [applied(op.fold(), results)]
    if body := composite_of(op):
        lines, results = unfolded(body, [Formula(f"i{k}") for k in range(body.nin)], WIDTH)
        step = f"step = {_listed(results)}"
        return [*lines, step], [call(title_of(op), operands, "step")]
    return [], [_plain(node, operands)]
