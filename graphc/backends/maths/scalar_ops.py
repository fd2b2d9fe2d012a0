"""Translates each scalar op into a kernel expression, with NumPy's meaning.

A float16 or a bfloat16 is held as a float32 that has been rounded to it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from graphc.backends.ir import dtypes
from graphc.backends.ir.dtypes import DType, DTypeKind
from graphc.backends.ir.kernel.build import bitcast, convert, equal, select, unequal
from graphc.backends.ir.kernel.nodes import Expression, ValueType, literal, operation
from graphc.backends.maths import (
    bessel,
    error_function,
    exponentials,
    floats,
    gamma_function,
    hyperbolic,
    incomplete,
    integers,
    rounding,
    trigonometric,
)
from graphc.backends.maths.floats import absolute, like
from graphc.backends.maths.subroutines import Formula
from graphc.scalar import SCALAR_OPS, Cast, Primitive
from graphc.scalar.fused import identity_of
from graphc.scalar.op import ScalarNode

_COMPARISONS = {"lt": "lt", "le": "le", "gt": "gt", "ge": "ge", "eq": "eq", "neq": "ne"}
_SAME = ("identity", "conj", "real")
_ROUNDINGS = ("round_half_to_even", "round_half_away_from_zero")


def _same(x: Expression) -> Expression:
    return x


def _sign(x: Expression, of_others: Expression) -> Expression:
    return select(x > 0, 1, select(x < 0, -1, of_others))


_NUMBERS: dict[str, Formula] = {
    **dict.fromkeys(_SAME, _same),
    "imag": lambda x: like(x, 0),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "sqr": lambda x: x * x,
}
_UNSIGNED: dict[str, Formula] = {
    **_NUMBERS,
    **dict.fromkeys([*_ROUNDINGS, "abs_"], _same),
    **dict.fromkeys(["isnan", "isinf"], lambda x: literal(False, x.type.of(dtypes.BOOL))),
    "and_": operator.and_,
    "or_": operator.or_,
    "xor": operator.xor,
    "invert": operator.invert,
    "maximum": lambda a, b: select(a > b, a, b),
    "minimum": lambda a, b: select(a < b, a, b),
    "sgn": lambda x: select(x > 0, 1, x),
    "int_div": integers.quotient,
    "mod": integers.remainder,
    "pow": integers.int_power,
    "left_shift": integers.shift_left,
    "right_shift": integers.shift_right,
    "random_bits": integers.philox,
}
_SIGNED: dict[str, Formula] = {
    **_UNSIGNED,
    "abs_": lambda x: select(x < 0, -x, x),
    "sgn": lambda x: _sign(x, x),
}
_BOOLEANS: dict[str, Formula] = {
    **_UNSIGNED,
    "add": operator.or_,
    "maximum": operator.or_,
    "mul": operator.and_,
    "minimum": operator.and_,
    "sqr": _same,
}
_FAMILIES = (
    bessel,
    error_function,
    exponentials,
    floats,
    gamma_function,
    hyperbolic,
    incomplete,
    rounding,
    trigonometric,
)
"""A function in one of these that has a scalar op's name is that op's formula for floats."""
_FLOATS: dict[str, Formula] = {
    **_NUMBERS,
    **{name: f for family in _FAMILIES for name, f in vars(family).items() if name in SCALAR_OPS},
    "true_div": operator.truediv,
    "inv": lambda x: 1 / x,
    "abs_": absolute,
    "sgn": lambda x: _sign(x, absolute(x)),
    "isnan": lambda x: unequal(x, x),
    "isinf": lambda x: equal(absolute(x), math.inf),
    "maximum": lambda a, b: select((a > b) | unequal(a, a), a, b),
    "minimum": lambda a, b: select((a < b) | unequal(a, a), a, b),
    "int_div": rounding.floor_quotient,
    "mod": rounding.floor_remainder,
    "pow": exponentials.power,
    "round_half_to_even": rounding.nearest,
    "round_half_away_from_zero": rounding.round_half_away,
    "j0": lambda x: bessel.jv(like(x, 0), x),
    "j1": lambda x: bessel.jv(like(x, 1), x),
    "i0": lambda x: bessel.iv(like(x, 0), x),
    "i1": lambda x: bessel.iv(like(x, 1), x),
    "angle": lambda x: trigonometric.arctan2(like(x, 0), x),
}
_TABLES = {
    DTypeKind.BOOL: _BOOLEANS,
    DTypeKind.UNSIGNED: _UNSIGNED,
    DTypeKind.SIGNED: _SIGNED,
    DTypeKind.FLOAT: _FLOATS,
}


def constant(value: np.generic | np.ndarray, dtype: DType) -> Expression:
    return literal(np.asarray(value).astype(dtype.numpy).item(), ValueType(dtype.loaded))


def identity(combiner: str, kind: ValueType) -> Expression:
    """Return the identity element of a reduction by ``combiner``."""
    return literal(identity_of(SCALAR_OPS[combiner], kind.dtype.name).item(), kind)


def cast(x: Expression, source: DType, target: DType) -> Expression:
    if source is target:
        return x
    if target is dtypes.BOOL:
        return unequal(x, 0)
    if source is dtypes.BOOL:
        return select(x, literal(1, ValueType(target.loaded)), 0)
    if target is dtypes.FLOAT16:
        wide = x if source is dtypes.FLOAT64 else convert(x, dtypes.FLOAT32)
        return convert(rounding.round_to_half(wide), dtypes.FLOAT32)
    if target is dtypes.BFLOAT16:
        return rounding.round_to_bfloat16(convert(x, dtypes.FLOAT32))
    if x.type.dtype.is_float and target.wraps and (target.bits < 32 or target is dtypes.UINT32):
        # NumPy goes through a wider integer, so that a value out of range wraps around.
        x = convert(x, dtypes.INT64 if target is dtypes.UINT32 else dtypes.INT32)
    return convert(x, target)


def primitive(name: str, *operands: Expression) -> Expression:
    """ScalarNode a scalar op to operands of the one dtype that it is computed in."""
    return _TABLES[operands[0].type.dtype.kind][name](*operands)


def _compared(name: str, a: Expression, b: Expression) -> Expression:
    if a.type.dtype is dtypes.BOOL:
        a, b = (cast(x, dtypes.BOOL, dtypes.INT32) for x in (a, b))
    if a.type == b.type:
        return operation(name, a, b)
    # An int64 and a uint64: where the first is negative, the outcome is known.
    is_negative, letter = (a < 0, "l") if a.type.dtype.is_signed else (b < 0, "g")
    usual = operation(name, bitcast(a, dtypes.UINT64), bitcast(b, dtypes.UINT64))
    return is_negative | usual if name[0] in (letter, "n") else ~is_negative & usual


def _operand_dtypes(node: ScalarNode) -> list[DType]:
    assert isinstance(node.op, Primitive)
    names = node.op.operand_dtypes(tuple(x.dtype for x in node.inputs), node.out.dtype)
    return [*map(DType.of, names)]


def has_expression(node: ScalarNode, fp64: bool) -> bool:
    if not isinstance(node.op, Primitive):
        return isinstance(node.op, Cast)
    wanted, name = _operand_dtypes(node), node.op.name
    formulas = _TABLES.get(wanted[0].kind, {})
    is_known = name in (*_COMPARISONS, "switch", "second") or name in formulas
    return is_known and (fp64 or dtypes.FLOAT64 not in wanted)


def expression_for(node: ScalarNode, inputs: Sequence[Expression]) -> Expression:
    *given, result = [DType.of(x.dtype) for x in (*node.inputs, node.out)]
    if isinstance(node.op, Cast):
        return cast(inputs[0], given[0], result)
    name, operands = node.op.name, list(map(cast, inputs, given, _operand_dtypes(node)))
    if name in _COMPARISONS:
        return _compared(_COMPARISONS[name], *operands)
    if name in ("switch", "second"):
        return select(*operands) if name == "switch" else inputs[1]
    value = primitive(name, *operands)
    return cast(value, value.type.dtype, result)
