"""Parsing a C-like expression into elementwise ops. The text never reaches a kernel."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from graphc import scalar
from graphc.scalar import SCALAR_OPS
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor import arithmetic, ufuncs
from graphc.tensor.elemwise import cast
from graphc.tensor.parsing.literals import Literals
from graphc.tensor.variable import as_tensor_variable, constant

_TOKEN = re.compile(
    r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?[fF]?|[A-Za-z_][A-Za-z_0-9]*"
    r"|<<|>>|<=|>=|==|!=|&&|\|\||\S"
)
_MAX_DEPTH = 60


def _whole(*operands: Any) -> bool:
    return all(x.dtype in discrete_dtypes for x in operands)


def _remainder(a: Any, b: Any) -> Any:
    """As in C, it has the sign of the dividend."""
    floored = a % b
    return scalar.switch(scalar.neq(floored, 0) & scalar.neq(a < 0, b < 0), floored - b, floored)


def _quotient(a: Any, b: Any) -> Any:
    return (a - _remainder(a, b)) // b if _whole(a, b) else a / b


def _numeric(op: Callable[..., Any]) -> Callable[..., Any]:
    """As in C, a comparison's result counts as an int."""
    return lambda *xs: op(*[cast(x, "int8") if x.dtype == "bool" else x for x in xs])


_LEVELS: list[dict[str, Callable[..., Any]]] = [
    {"||": lambda a, b: cast(a, "bool") | cast(b, "bool")},
    {"&&": lambda a, b: cast(a, "bool") & cast(b, "bool")},
    {"|": scalar.or_},
    {"^": scalar.xor},
    {"&": scalar.and_},
    {"==": scalar.eq, "!=": scalar.neq},
    {"<": scalar.lt, "<=": scalar.le, ">": scalar.gt, ">=": scalar.ge},
    {"<<": scalar.left_shift, ">>": scalar.right_shift},
    {"+": _numeric(scalar.add), "-": _numeric(scalar.sub)},
    {"*": _numeric(scalar.mul), "/": _numeric(_quotient), "%": _numeric(_remainder)},
]
_BINARY = {sign: (rank, op) for rank, level in enumerate(_LEVELS) for sign, op in level.items()}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "-": _numeric(scalar.neg), "+": lambda x: x, "~": _numeric(scalar.invert), "!": lambda x: scalar.eq(x, 0),
}  # fmt: skip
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
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **SCALAR_OPS,
    **{name: SCALAR_OPS[meaning] for name, meaning in _C_NAMES.items()},
    "fmax": ufuncs.fmax,
    "fmin": ufuncs.fmin,
    "fmod": _remainder,
    "fma": lambda a, b, c: a * b + c,
    "rsqrt": lambda x: scalar.inv(scalar.sqrt(x)),
    "clamp": arithmetic.clip,
}
_CONSTANTS = {
    "M_PI": np.float64(np.pi), "M_PI_F": np.float32(np.pi), "M_E": np.float64(np.e),
    "M_E_F": np.float32(np.e), "INFINITY": np.float32("inf"), "NAN": np.float32("nan"),
}  # fmt: skip


class _Parser:
    def __init__(self, text: str, names: dict[str, Any]) -> None:
        self.text, self.names, self.position, self.depth = text, names, 0, 0
        self.literals = Literals()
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
        except (TypeError, OverflowError) as error:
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
        condition = cast(condition, "bool")
        chosen = self.nested(self.conditional)
        self.expect(":")
        return self.literals.apply(scalar.switch, condition, chosen, self.nested(self.conditional))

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
            left = self.apply(start, self.literals.apply, op, left, self.binary(rank + 1))
        return left

    def operand(self) -> Any:
        start, token = self.position, self.peek()
        if not token:
            self.fail("expected a value, found the end")
        self.position += 1
        if token in _UNARY:
            return self.apply(start, self.literals.apply, _UNARY[token], self.nested(self.operand))
        if token == "(" and self.peek() in _CASTS and self.peek(1) == ")":
            dtype = _CASTS[self.peek()]
            self.position += 2
            return self.apply(start, self.literals.cast, self.nested(self.operand), dtype)
        if token == "(":
            inner = self.nested(self.conditional)
            self.expect(")")
            return inner
        if token.isascii() and token.isdigit():
            return self.apply(start, self.literals.whole, int(token[:30]))
        if re.match(r"\.?[0-9]", token):
            return _fraction(token)
        if token in _FUNCTIONS and self.accept("("):
            arguments = [self.nested(self.conditional)]
            while self.accept(","):
                arguments.append(self.nested(self.conditional))
            self.expect(")")
            return self.apply(start, self.literals.apply, _FUNCTIONS[token], *arguments)
        if token in self.names or token in _CONSTANTS:
            return self.names[token] if token in self.names else constant(_CONSTANTS[token])
        self.fail(f"{token!r} is no value or function; the inputs are {list(self.names)}", start)


def _fraction(token: str) -> Any:
    with np.errstate(over="ignore"):
        return constant(np.float32(token[:-1]) if token[-1] in "fF" else np.float64(token))


def from_expression(text: str, *variables: Any) -> Any:
    """Build the graph of a C-like expression in which ``in0``, ``in1``, ... are the variables.

    Literals and integer ``/`` and ``%`` mean what they do in C; the variables' dtypes combine as
    elsewhere. Whole literals below 2^15, and what is made of them, do not widen a float32.
    """
    names = {f"in{k}": as_tensor_variable(x) for k, x in enumerate(variables)}
    return _Parser(text, names).statement()
