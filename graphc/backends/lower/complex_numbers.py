"""The pass that rewrites a loop over complex numbers as one over their real and imaginary parts."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.strided import Strided
from graphc.graph import Constant, Variable
from graphc.scalar import Cast, Composite, ScalarType, as_scalar, cast
from graphc.scalar.dtypes import real_part
from graphc.scalar.fused import Lookup, Put, Reduce
from graphc.scalar.op import ScalarNode, like
from graphc.scalar.type import ScalarVariable

switch, eq = scalar.switch, scalar.eq
_MULTIPLIED_OUT = range(1, 9)
"""As in NumPy, these powers of a whole number are exact."""


@dataclasses.dataclass(frozen=True)
class Pair:
    re: ScalarVariable
    im: ScalarVariable

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.re - other.re, self.im - other.im)

    def __neg__(self) -> Pair:
        return Pair(-self.re, -self.im)

    def __mul__(self, other: Pair) -> Pair:
        return Pair(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )

    def __truediv__(self, other: Pair) -> Pair:
        """Smith's method, which squares nothing."""
        flat = abs(other.re) >= abs(other.im)
        large, small = switch(flat, other.re, other.im), switch(flat, other.im, other.re)
        ratio = switch(eq(large, 0), 0, small / large)
        scale = switch(eq(large, 0), 0, large + small * ratio)
        re = switch(flat, self.re + self.im * ratio, self.re * ratio + self.im)
        return Pair(
            re / scale, switch(flat, self.im - self.re * ratio, self.im * ratio - self.re) / scale
        )

    def number(self, re: float) -> Pair:
        return Pair(as_scalar(like(self.re, re)), as_scalar(like(self.re, 0)))

    def scaled(self, factor: float) -> Pair:
        return Pair(self.re * like(self.re, factor), self.im * like(self.re, factor))

    def swap_operands(self) -> Pair:
        """Multiply by i."""
        return Pair(-self.im, self.re)


Number = Pair | ScalarVariable


def _where(condition: ScalarVariable, a: Pair, b: Pair) -> Pair:
    return Pair(switch(condition, a.re, b.re), switch(condition, a.im, b.im))


def _modulus(z: Pair) -> ScalarVariable:
    large, small = scalar.maximum(abs(z.re), abs(z.im)), scalar.minimum(abs(z.re), abs(z.im))
    finite = large * scalar.sqrt(1 + scalar.sqr(switch(eq(large, 0), 0, small / large)))
    return switch(scalar.isinf(z.re) | scalar.isinf(z.im), like(z.re, math.inf), finite)


def _exp(z: Pair) -> Pair:
    size = scalar.exp(z.re)
    return Pair(size * scalar.cos(z.im), switch(eq(z.im, 0), z.im, size * scalar.sin(z.im)))


def _expm1(z: Pair) -> Pair:
    return Pair(
        scalar.expm1(z.re) * scalar.cos(z.im) - 2 * scalar.sqr(scalar.sin(z.im / 2)), _exp(z).im
    )


def _log(z: Pair) -> Pair:
    return Pair(scalar.log(_modulus(z)), scalar.arctan2(z.im, z.re))


def _sqrt(z: Pair) -> Pair:
    large = scalar.sqrt(_modulus(z) / 2 + abs(z.re) / 2)
    small = switch(eq(large, 0), 0, abs(z.im) / (2 * large))
    im = switch(z.re >= 0, small, large)
    return Pair(switch(z.re >= 0, large, small), switch((z.im < 0) | (1 / z.im < 0), -im, im))


def _power(z: Pair, p: Pair) -> Pair:
    of_zero = eq(z.re, 0) & eq(z.im, 0) & (p.re > 0)
    return _where(
        eq(p.re, 0) & eq(p.im, 0), z.number(1), _where(of_zero, z.number(0), _exp(p * _log(z)))
    )


def _sinh(z: Pair) -> Pair:
    return Pair(scalar.sinh(z.re) * scalar.cos(z.im), scalar.cosh(z.re) * scalar.sin(z.im))


def _cosh(z: Pair) -> Pair:
    return Pair(scalar.cosh(z.re) * scalar.cos(z.im), scalar.sinh(z.re) * scalar.sin(z.im))


def _tanh(z: Pair) -> Pair:
    t, s = scalar.tanh(z.re), scalar.tan(z.im)
    below = 1 + scalar.sqr(t * s)
    return Pair(t * (1 + s * s) / below, s / scalar.sqr(scalar.cosh(z.re)) / below)


def _roots(z: Pair) -> tuple[Pair, Pair]:
    """Kahan's forms of the inverse functions are made of sqrt(1 - z) and sqrt(1 + z)."""
    return _sqrt(Pair(1 - z.re, -z.im)), _sqrt(Pair(1 + z.re, z.im))


def _arcsin(z: Pair) -> Pair:
    a, b = _roots(z)
    return Pair(
        scalar.arctan2(z.re, a.re * b.re - a.im * b.im), scalar.arcsinh(a.re * b.im - a.im * b.re)
    )


def _arccos(z: Pair) -> Pair:
    a, b = _roots(z)
    return Pair(2 * scalar.arctan2(a.re, b.re), scalar.arcsinh(b.re * a.im - b.im * a.re))


def _arccosh(z: Pair) -> Pair:
    a, b = _sqrt(Pair(z.re - 1, z.im)), _sqrt(Pair(z.re + 1, z.im))
    return Pair(scalar.arcsinh(a.re * b.re + a.im * b.im), 2 * scalar.arctan2(a.im, b.re))


def _arctanh(z: Pair) -> Pair:
    re = scalar.log1p(4 * abs(z.re) / (scalar.sqr(1 - abs(z.re)) + z.im * z.im)) / 4
    return Pair(
        switch(z.re < 0, -re, re),
        scalar.arctan2(2 * z.im, (1 - z.re) * (1 + z.re) - z.im * z.im) / 2,
    )


def _rotated(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    return lambda z: -function(z.swap_operands()).swap_operands()


_FORMS: dict[str, Callable[..., Number]] = {
    "add": Pair.__add__,
    "sub": Pair.__sub__,
    "mul": Pair.__mul__,
    "true_div": Pair.__truediv__,
    "neg": Pair.__neg__,
    "pow": _power,
    "identity": lambda z: z,
    "sqr": lambda z: z * z,
    "inv": lambda z: z.number(1) / z,
    "abs_": _modulus,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "angle": lambda z: scalar.arctan2(z.im, z.re),
    "conj": lambda z: Pair(z.re, -z.im),
    "complex": Pair,
    "eq": lambda a, b: eq(a.re, b.re) & eq(a.im, b.im),
    "neq": lambda a, b: scalar.neq(a.re, b.re) | scalar.neq(a.im, b.im),
    "isnan": lambda z: scalar.isnan(z.re) | scalar.isnan(z.im),
    "isinf": lambda z: scalar.isinf(z.re) | scalar.isinf(z.im),
    "switch": lambda c, a, b: _where(c, a, b) if isinstance(a, Pair) else switch(c, a, b),
    "second": lambda model, value: _each(functools.partial(scalar.second, _parts(model)[0]), value),
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(z.scaled(math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _log(z).scaled(1 / math.log(2)),
    "log10": lambda z: _log(z).scaled(1 / math.log(10)),
    "log1p": lambda z: _log(Pair(1 + z.re, z.im)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _rotated(_sinh),
    "cos": lambda z: _cosh(z.swap_operands()),
    "tan": _rotated(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _rotated(_arctanh),
    "arcsinh": _rotated(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}


def _parts(x: Number) -> list[ScalarVariable]:
    return [x.re, x.im] if isinstance(x, Pair) else [x]


def _each(function: Callable[..., ScalarVariable], *operands: Number) -> Number:
    parts = [function(*group) for group in zip(*map(_parts, operands))]
    return Pair(*parts) if len(parts) == 2 else parts[0]


def _converted(x: Number, dtype: str) -> Number:
    if not DType.of(dtype).is_complex:
        return cast(x.re, "bool") | cast(x.im, "bool") if isinstance(x, Pair) else cast(x, dtype)
    pair = x if isinstance(x, Pair) else Pair(x, as_scalar(0))
    return _each(lambda part: cast(part, real_part(dtype)), pair)


def _lowered(node: ScalarNode, operands: Sequence[Number]) -> Number:
    op, dtype = node.op, node.out.dtype
    if isinstance(op, Cast):
        return _converted(operands[0], dtype)
    if isinstance(op, (Lookup, Put)):
        count = 1 + isinstance(op, Put)
        return _each(lambda *parts: op(*parts, *operands[count:]), *operands[:count])
    if isinstance(op, Reduce) and op.scalar_op == scalar.add:
        fold = dataclasses.replace(op, dtype=real_part(op.dtype), acc_dtype=real_part(op.acc_dtype))
        return _each(
            fold,
            operands[0] if isinstance(operands[0], Pair) else _converted(operands[0], "complex128"),
        )
    if op.name not in _FORMS or not isinstance(op, scalar.Primitive):
        raise NotImplementedError(f"no kernel computes {op} on complex numbers")
    wanted, last = op.operand_dtypes(tuple(x.dtype for x in node.inputs), dtype), node.inputs[-1]
    if op == scalar.pow and isinstance(last, Constant) and last.data in _MULTIPLIED_OUT:
        base = _converted(operands[0], wanted[0])
        return functools.reduce(operator.mul, [base] * int(last.data.real))
    return _FORMS[op.name](*map(_converted, operands, wanted))


def is_complex(body: Composite) -> bool:
    values = (
        *body.inputs,
        *body.outputs,
        *(x for node in body.nodes for x in (*node.inputs, node.out)),
    )
    return any(DType.of(x.dtype).is_complex for x in values)


@functools.lru_cache(maxsize=1024)
def real_body(body: Composite) -> Composite:
    """Return the body with two inputs for each complex one, and likewise for its outputs."""
    values: dict[Variable, Number] = {}
    for x in body.inputs:
        parts = [
            ScalarType(real_part(x.dtype)).make_variable()
            for _ in range(1 + DType.of(x.dtype).is_complex)
        ]
        values[x] = Pair(*parts) if len(parts) == 2 else parts[0]

    def value_of(x: ScalarVariable) -> Number:
        if isinstance(x, Constant) and DType.of(x.type.dtype).is_complex:
            return Pair(as_scalar(x.data.real), as_scalar(x.data.imag))
        return values.get(x, x)

    for node in body.nodes:
        operands = [value_of(x) for x in node.inputs]
        if any(DType.of(x.dtype).is_complex for x in (*node.inputs, node.out)):
            values[node.out] = _lowered(node, operands)
        else:
            values[node.out] = ScalarNode(node.op, operands, [node.out.clone()]).out
    inputs, outputs = (
        [part for x in xs for part in _parts(value_of(x))] for xs in (body.inputs, body.outputs)
    )
    return Composite(inputs, outputs)


def _halves(value: View) -> list[View]:
    if not DType.of(value.dtype).is_complex:
        return [value]
    dtype = np.dtype(real_part(value.dtype.name))
    strides = tuple(2 * stride for stride in value.strides)
    return [
        Strided(value.memory, dtype, value.shape, strides, 2 * value.offset + part)
        for part in (0, 1)
    ]


def real_loop(loop: Loop) -> Loop:
    groups = [_halves(value) for value in loop.operands]
    starts = [sum(map(len, groups[:position])) for position in range(len(groups))]
    carries = tuple(starts[k] + part for k in loop.carries for part in range(len(groups[k])))
    operands = tuple(half for group in groups for half in group)
    results = tuple(half for value in loop.results for half in _halves(value))
    return Loop(loop.shape, real_body(loop.body), operands, results, loop.serial, carries)
