"""Weak values: those made of Python's literals alone, whose dtype nobody chose.

Such a value has the narrow dtype that Theano gives it for as long as that holds it. Arithmetic that
could wrap is done in int64, and a weak value takes the precision of the array that it meets.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphc import scalar
from graphc.config import config
from graphc.graph import Apply, Constant, Variable
from graphc.scalar import Cast, Primitive, ScalarOp
from graphc.scalar.dtypes import (
    continuous_dtypes,
    float_dtypes,
    int_dtypes,
    integer_dtypes,
    literal,
    real_part,
    upcast,
)
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable, constant

NARROW = frozenset({"int8", "int16", "int32"})
_SIGNED = frozenset([*int_dtypes, *float_dtypes])
_ARITHMETIC: dict[ScalarOp, Callable[..., float]] = {
    scalar.add: operator.add,
    scalar.sub: operator.sub,
    scalar.mul: operator.mul,
    scalar.neg: operator.neg,
    scalar.abs_: abs,
    scalar.sqr: lambda a: a * a,
    scalar.int_div: lambda a, b: a // (b or 1),
    scalar.pow: lambda a, b: a ** min(max(b, 0), 64),
    scalar.left_shift: lambda a, b: a << min(max(b, 0), 64),
}
"""The ops that can wrap, on Python's integers."""
_CHOICES = scalar.switch, scalar.second, scalar.identity, scalar.maximum, scalar.minimum


class Weak(NamedTuple):
    """Bounds on a weak value. Those of a float are infinite, unless it is one number."""

    low: float
    high: float
    is_bare: bool = False
    """Whether it is just one literal, which has a dtype of its own, as in Theano."""


def mark_weak(x: TensorVariable) -> TensorVariable:
    """Say that nobody chose the dtype of a constant, a cast, or a value whose making is hidden."""
    x.tag.is_weak = True
    return x


def _any_value(dtype: str) -> Weak:
    if dtype not in integer_dtypes:
        return Weak(0, 1) if dtype == "bool" else Weak(-math.inf, math.inf)
    return Weak(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _values_of(op: ScalarOp, operands: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
    """Leave out a condition, or a model for a shape."""
    return operands[1:] if op in (scalar.switch, scalar.second) else operands


def _scalar_op_of(node: Apply) -> ScalarOp | None:
    """Elementwise ops call this module, so it knows them by their attributes."""
    return getattr(node.op, "scalar_op", None) if hasattr(node.op, "inplace_pattern") else None


def _sources(x: TensorVariable, node: Apply) -> Sequence[TensorVariable]:
    """List the inputs that the dtype of ``x`` comes from; none if it was chosen."""
    is_marked = hasattr(x.tag, "is_weak")
    if op := _scalar_op_of(node):
        return _values_of(op, node.inputs) if isinstance(op, Cast) == is_marked else []
    # An op with no dtype of its own hands on a narrow one, whatever it computes.
    hands_on = x.dtype in NARROW and not hasattr(node.op, "dtype")
    inputs = [] if is_marked else node.op.picked_inputs(node) or node.inputs * hands_on
    return [y for y in inputs if isinstance(y.type, TensorType) and y.dtype == x.dtype]


def _result(op: ScalarOp, operands: Sequence[Weak], dtype: str) -> Weak:
    """Bound what a scalar op gives. An integer's bounds may lie outside its dtype."""
    if op in _CHOICES or isinstance(op, Cast):
        return _union(operands)
    if dtype in integer_dtypes and op in _ARITHMETIC:
        # Each of these has its extremes at the operands' ends, next to them, or around zero.
        points = [{k for k in (a, b, b - 1, -1, 0, 1) if a <= k <= b} for a, b, _ in operands]
        values = list(itertools.starmap(_ARITHMETIC[op], itertools.product(*points)))
        return Weak(min(values), max(values))
    if dtype in float_dtypes and isinstance(op, Primitive) and all(a == b for a, b, _ in operands):
        with np.errstate(all="ignore"):
            (value,) = op.evaluate([np.asarray(x.low, "float64") for x in operands], ("float64",))
        return Weak(float(value), float(value))
    return _any_value(dtype)


def _union(parts: Sequence[Weak]) -> Weak:
    is_bare = len(parts) == 1 and parts[0].is_bare
    return Weak(min(x.low for x in parts), max(x.high for x in parts), is_bare)


def _as_operands(operands: Sequence[TensorVariable], dtype: str) -> list[Weak] | None:
    """Return the operands' bounds, if none of them gives a result of ``dtype`` a chosen one.

    A boolean does not, in a count or beside another weak value.
    """
    found = [_any_value("bool") if x.dtype == "bool" else weakness(x) for x in operands]
    bounds = [part for part in found if part is not None]
    if len(bounds) < len(found):
        return None
    numbers = [part for x, part in zip(operands, bounds) if x.dtype != "bool"]
    is_scaled_mask = len(numbers) < len(bounds) and all(part.is_bare for part in numbers)
    return None if is_scaled_mask and dtype not in integer_dtypes else bounds


def _weakness(x: TensorVariable, sources: Sequence[TensorVariable]) -> Weak | None:
    node, is_marked = x.owner, hasattr(x.tag, "is_weak")
    if isinstance(x, Constant):
        return Weak(x.data.item(), x.data.item(), True) if is_marked else None
    if node is None or not sources:
        return _any_value(x.dtype) if is_marked else None
    if (operands := _as_operands(sources, x.dtype)) is None:
        return None
    if op := _scalar_op_of(node):
        return _result(op, operands, x.dtype)
    return _union(operands) if node.op.picked_inputs(node) else _any_value(x.dtype)


def weakness(x: TensorVariable) -> Weak | None:
    """Return the bounds of a weak value, and ``None`` for any other."""
    pending = [x]
    while "weak" not in vars(x):
        y = pending[-1]
        # Within the optimizer, where variables have clients, all dtypes are settled.
        may_be = y.dtype in _SIGNED and "clients" not in vars(y)
        sources = _sources(y, y.owner) if may_be and y.owner else []
        other = next((z for z in sources if z.dtype != "bool" and not vars(z).get("weak")), None)
        if other is not None and "weak" not in vars(other):
            pending.append(other)
        else:
            vars(pending.pop())["weak"] = (
                _weakness(y, sources) if may_be and other is None else None
            )
    return vars(x)["weak"]


def standing_for(x: Variable, twin: TensorVariable) -> TensorVariable:
    """Return ``twin``, which has its dtype from ``x``, as a weak value if that is one."""
    bounds = weakness(as_tensor_variable(x)) if isinstance(x.type, TensorType) else None
    return mark_weak(twin) if bounds and twin is not x else twin


def weak_cast(x: TensorVariable, dtype: str) -> TensorVariable:
    """Cast without choosing a dtype."""
    return x if x.dtype == dtype else mark_weak(scalar.cast(x, dtype))


def _holding(bounds: Weak) -> str:
    limits = _any_value("int64")
    ends = [min(max(end, limits.low), limits.high) for end in bounds[:2]]
    return upcast(*[literal(int(end)).dtype for end in ends])


def _meeting(x: TensorVariable, dtype: str) -> TensorVariable:
    """Keep a weak ``x`` from widening the arrays that it meets, whose common dtype is ``dtype``."""
    if upcast(x.dtype, dtype) == dtype or (bounds := weakness(x)) is None or bounds.is_bare:
        return x
    if dtype in continuous_dtypes:
        return scalar.cast(x, real_part(dtype))
    if x.dtype not in integer_dtypes:
        return x
    return weak_cast(
        x, "int32" if dtype == "int32" else min(_holding(bounds), x.dtype, key=int_dtypes.index)
    )


def _in_full(x: TensorVariable) -> TensorVariable:
    """Compute a number such as ``sqrt(2)`` again, with all the digits of a float64."""
    bounds = weakness(x) if x.dtype == "float32" and x.owner is not None else None
    with np.errstate(over="ignore"):
        if (
            bounds is None
            or bounds.low != bounds.high
            or float(np.float32(bounds.low)) == bounds.low
        ):
            return x
    number = mark_weak(constant(bounds.low, dtype="float64"))
    return scalar.mul(scalar.second(x, number), 1)  # which is no bare literal


def _promoted(
    operands: Sequence[TensorVariable], narrows: bool, floats: bool
) -> list[TensorVariable]:
    """``floats`` says whether the result is a float even if all the operands are integers."""
    found = [(x, weakness(x)) for x in operands if x.dtype != "bool"]
    fixed = [x.dtype for x, bounds in found if bounds is None or bounds.is_bare]
    if narrows and any(bounds is None for _, bounds in found):
        operands = [_meeting(x, upcast(*fixed)) for x in operands]
    elif narrows and floats and config.floatX != "float64":
        operands = [_meeting(x, config.floatX) for x in operands]
    is_double = real_part(upcast(*[x.dtype for x in operands])) == "float64"
    return [_in_full(x) if is_double else x for x in operands]


def _is_plain(operands: Sequence[TensorVariable]) -> bool:
    """Recognize the usual case quickly: floats of one dtype, and literals that fit it."""
    dtypes = {
        x.type.dtype
        for x in operands
        if x.owner or x.type.dtype not in ("int8", "float32") or not hasattr(x.tag, "is_weak")
    }
    return dtypes == {"float32"} or dtypes == {"float64"}


def promote_operands(op: ScalarOp, operands: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
    """Convert the weak operands of an elementwise op to the dtypes that it is to take them in."""
    values = _values_of(op, operands)
    if not isinstance(op, Primitive) or _is_plain(values):
        return operands
    (dtype,) = op.output_dtypes(*[x.dtype for x in operands])
    values = _promoted(values, dtype != "bool", dtype in continuous_dtypes)
    bounds = _as_operands(values, dtype) if dtype in NARROW and op in _ARITHMETIC else None
    if bounds and upcast(_holding(_result(op, bounds, dtype)), dtype) != dtype:
        values = [weak_cast(x, "int64") for x in values]
    return [*operands[: len(operands) - len(values)], *values]


def in_common_dtype(operands: Sequence[TensorVariable], sums: bool = False) -> list[TensorVariable]:
    """Convert operands to one dtype. With ``sums``, any number of their elements may be added up."""
    if len({x.dtype for x in operands}) <= 1 and not (sums and operands[0].dtype in NARROW):
        return list(operands)
    operands = _promoted(operands, True, any(x.dtype in continuous_dtypes for x in operands))
    dtype = upcast(*[x.dtype for x in operands])
    if _as_operands(operands, dtype) is None:
        return [scalar.cast(x, dtype) for x in operands]
    return [weak_cast(x, "int64" if sums and dtype in NARROW else dtype) for x in operands]
