"""Parsing a C-like expression into elementwise ops. The text never reaches a kernel."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from graphc import scalar
from graphc.scalar import SCALAR_OPS
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor import arithmetic, ufuncs
from graphc.tensor.elemwise import cast
from graphc.tensor.parsing.conversions import (
    Conversions,
    Operation,
    Rule,
    common,
    floating,
    promoted,
    shifted,
    unconverted,
)
from graphc.tensor.variable import TensorVariable as Tensor, as_tensor_variable, constant

_TOKEN = re.compile(
    r"0[xX][0-9a-fA-F]+[uUlL]*|[0-9]+[uUlL]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?[fF]?"
    r"|[A-Za-z_][A-Za-z_0-9]*|<<|>>|<=|>=|==|!=|&&|\|\||\+\+|--|\S"
)
_MAX_DEPTH = 60


def _whole(*operands: Tensor) -> bool:
    return all(x.dtype in discrete_dtypes for x in operands)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """As in C, it has the sign of the dividend."""
    if not _whole(a, b):
        return ufuncs.fmod(a, b)
    floored = a % b
    return scalar.switch(scalar.neq(floored, 0) & scalar.neq(a < 0, b < 0), floored - b, floored)


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    return (a - _remainder(a, b)) // b if _whole(a, b) else a / b


def _operations(rule: Rule, functions: Mapping[str, Callable[..., Tensor]]) -> dict[str, Operation]:
    return {name: Operation(function, rule) for name, function in functions.items()}


_LEVELS = [
    _operations(unconverted, {"||": ufuncs.logical_or}),
    _operations(unconverted, {"&&": ufuncs.logical_and}),
    _operations(common, {"|": scalar.or_}),
    _operations(common, {"^": scalar.xor}),
    _operations(common, {"&": scalar.and_}),
    _operations(common, {"==": scalar.eq, "!=": scalar.neq}),
    _operations(common, {"<": scalar.lt, "<=": scalar.le, ">": scalar.gt, ">=": scalar.ge}),
    _operations(shifted, {"<<": scalar.left_shift, ">>": scalar.right_shift}),
    _operations(promoted, {"+": scalar.add, "-": scalar.sub}),
    _operations(promoted, {"*": scalar.mul, "/": _quotient, "%": _remainder}),
]
_BINARY = {sign: (rank, op) for rank, level in enumerate(_LEVELS) for sign, op in level.items()}
_UNARY = {
    **_operations(promoted, {"-": scalar.neg, "+": lambda x: x, "~": scalar.invert}),
    **_operations(unconverted, {"!": ufuncs.logical_not}),
}
_CASTS = {
    "char": "int8", "short": "int16", "int": "int32", "long": "int64", "uchar": "uint8",
    "ushort": "uint16", "uint": "uint32", "ulong": "uint64", "float": "float32", "double": "float64",
}  # fmt: skip
_C_NAMES = {
    "abs": "abs_", "fabs": "abs_", "asin": "arcsin", "acos": "arccos", "atan": "arctan",
    "atan2": "arctan2", "asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh",
    "lgamma": "gammaln", "tgamma": "gamma", "max": "maximum", "min": "minimum", "sign": "sgn",
    "rint": "round_half_to_even", "round": "round_half_away_from_zero",
}  # fmt: skip
_NAMED: dict[str, Callable[..., Tensor]] = {
    **SCALAR_OPS,
    **{name: SCALAR_OPS[meaning] for name, meaning in _C_NAMES.items()},
    "fmax": ufuncs.fmax,
    "fmin": ufuncs.fmin,
    "fmod": ufuncs.fmod,
    "fma": lambda a, b, c: a * b + c,
    "rsqrt": lambda x: scalar.inv(scalar.sqrt(x)),
    "clamp": arithmetic.clip,
}
_ON_INTEGERS = {
    promoted: "abs abs_ add int_div invert mod mul neg sgn sign sqr sub",
    common: "and_ clamp eq ge gt le lt max maximum min minimum neq or_ switch xor",
    shifted: "left_shift right_shift",
    unconverted: "conj identity imag random_bits real second",
}
"""All other functions are those of ``math.h``, or like them: they take and give floats."""
_RULES = {name: rule for rule, names in _ON_INTEGERS.items() for name in names.split()}
_FUNCTIONS = {name: Operation(f, _RULES.get(name, floating)) for name, f in _NAMED.items()}
_CONSTANTS = {
    "M_PI": np.float64(np.pi), "M_PI_F": np.float32(np.pi), "M_E": np.float64(np.e),
    "M_E_F": np.float32(np.e), "INFINITY": np.float32("inf"), "NAN": np.float32("nan"),
}  # fmt: skip


class _Parser:
    def __init__(self, text: str, names: dict[str, Any]) -> None:
        self.text, self.names, self.position, self.depth = text, names, 0, 0
        self.conversions = Conversions()
        self.tokens = [(m.group(), m.start()) for m in _TOKEN.finditer(text)] + [("", len(text))]

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)][0]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(f"expected {token or 'the end'!r}, found {self.peek() or 'the end'!r}")

    def fail(self, cause: str, position: int | None = None) -> NoReturn:
        column = self.tokens[self.position if position is None else position][1]
        raise ValueError(f"column {column + 1}: {cause}\n  {self.text}\n  {' ' * column}^")

    def apply(self, position: int, function: Callable[..., Any], *operands: Any) -> Any:
        try:
            return function(*operands)
        except (TypeError, ValueError, OverflowError) as error:
            self.fail(str(error), position)

    def statement(self) -> Any:
        if self.peek() == "out" and self.peek(1) == "=":
            self.position += 2
        result = self.conditional()
        self.accept(";")
        self.expect("")
        return result

    def conditional(self) -> Any:
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        choice = Operation(functools.partial(scalar.switch, cast(condition, "bool")), common)
        chosen = self.nested(self.conditional)
        self.expect(":")
        return self.conversions.apply(choice, chosen, self.nested(self.conditional))

    def nested(self, parse: Callable[[], Any]) -> Any:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            self.fail(f"the expression is nested more than {_MAX_DEPTH} deep")
        result = parse()
        self.depth -= 1
        return result

    def binary(self, lowest: int) -> Any:
        left = self.operand()
        while self.peek() in _BINARY and _BINARY[self.peek()][0] >= lowest:
            start, (rank, op) = self.position, _BINARY[self.peek()]
            self.position += 1
            left = self.apply(start, self.conversions.apply, op, left, self.binary(rank + 1))
        return left

    def operand(self) -> Any:
        start, token = self.position, self.peek()
        if not token:
            self.fail("expected a value, found the end")
        self.position += 1
        if token in _UNARY:
            return self.apply(
                start, self.conversions.apply, _UNARY[token], self.nested(self.operand)
            )
        if token == "(" and self.peek() in _CASTS and self.peek(1) == ")":
            dtype = _CASTS[self.peek()]
            self.position += 2
            return self.apply(start, self.conversions.cast, self.nested(self.operand), dtype)
        if token == "(":
            inner = self.nested(self.conditional)
            self.expect(")")
            return inner
        if re.match(r"\.?[0-9]", token):
            return self.apply(start, self.conversions.literal, token)
        if token in _FUNCTIONS and self.accept("("):
            arguments = [self.nested(self.conditional)]
            while self.accept(","):
                arguments.append(self.nested(self.conditional))
            self.expect(")")
            return self.apply(start, self.conversions.apply, _FUNCTIONS[token], *arguments)
        if token in self.names or token in _CONSTANTS:
            return self.names[token] if token in self.names else constant(_CONSTANTS[token])
        self.fail(f"{token!r} is no value or function; the inputs are {list(self.names)}", start)


def from_expression(text: str, *variables: Any) -> Any:
    """Build the graph of a C-like expression in which ``in0``, ``in1``, ... are the variables.

    Literals, integer arithmetic and the maths functions mean what they do in C. A float meets another
    variable as elsewhere. Whole literals below 2^15, and what is made of them, do not widen a float32.
    """
    names = {f"in{k}": as_tensor_variable(x) for k, x in enumerate(variables)}
    return _Parser(text, names).statement()
