"""Symbolic sizes: expressions over the shapes of a program's arguments.

A ``Term`` acts as the number that it is for the arguments in hand, its ``hint``. Arithmetic makes
more terms, and a comparison leaves a guard. So a plan holds for any arguments that pass its guards,
and the code that plans needs to know none of this.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar, Union, cast

import numpy as np

from graphc.graph.size import Size as Size
from graphc.scalar.op import ScalarOp

Real: TypeAlias = Union[float, "Term"]
"""Like a ``Size``, but for an estimate, such as of a duration."""
Number = TypeVar("Number", Size, Real)


@dataclass(frozen=True, eq=False)
class Operator:
    """What a term does with its operands. ``template`` says the same in Python's notation."""

    template: str
    function: Callable[..., object]


def _infix(sign: str, function: Callable[..., object]) -> Operator:
    return Operator(f"{{0}} {sign} {{1}}", function)


ADD, SUB, MUL = _infix("+", operator.add), _infix("-", operator.sub), _infix("*", operator.mul)
DIV, FLOOR_DIV = _infix("/", operator.truediv), _infix("//", operator.floordiv)
MOD, EQUAL = _infix("%", operator.mod), _infix("==", operator.eq)
LESS, LESS_EQUAL = _infix("<", operator.lt), _infix("<=", operator.le)
MIN, MAX = Operator("min({0}, {1})", min), Operator("max({0}, {1})", max)
TRUNCATE = Operator("int({0})", int)
SELECT = Operator("{1} if {0} else {2}", lambda condition, a, b: a if condition else b)

# The leaves, which read an argument. Their first operand is its position.
SHAPE = Operator("a{0}.shape[{1}]", lambda x, axis: x.shape[axis])
STRIDE = Operator("a{0}.strides[{1}]", lambda x, axis: x.strides[axis])
OFFSET = Operator("a{0}.offset", lambda x: x.offset)
ELEMENT = Operator("a{0}.item({1})", lambda x, index: x.item(index))
LEAVES = frozenset((SHAPE, STRIDE, OFFSET, ELEMENT))

_NEUTRAL = {ADD: 0, SUB: 0, MUL: 1, FLOOR_DIV: 1}


class ScalarFunction(NamedTuple):
    """An operator that applies a scalar op of the graph, such as the cast of a size to a float."""

    op: ScalarOp
    operand_dtypes: tuple[str, ...]
    dtype: str

    @property
    def template(self) -> str:
        name = str(self.op).replace("{", "{{").replace("}", "}}")
        return f"{name}({', '.join(f'{{{k}}}' for k in range(len(self.operand_dtypes)))})"

    @np.errstate(all="ignore")
    def function(self, *numbers: object) -> object:
        operands = [np.array([x], dtype) for x, dtype in zip(numbers, self.operand_dtypes)]
        return np.asarray(self.op.evaluate(operands, (self.dtype,))[0], self.dtype).item()


def _arithmetic(how: Operator, is_reflected: bool = False) -> Callable[[Term, Real], Size]:
    commutes = how in (ADD, MUL)
    neutral = None if is_reflected and not commutes else _NEUTRAL.get(how)

    def method(term: Term, other: Real) -> Size:
        if type(other) is int and (other == neutral or (other == 0 and how is MUL)):
            return term if other == neutral else 0
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        swaps = type(other) is Term and other.key < term.key if commutes else is_reflected
        return term.table.term(how, *((other, term) if swaps else (term, other)))

    return method


def _unify(a: Term, b: Term) -> None:
    """Let terms that a guard makes equal stand for each other, so that fewer follow from them."""
    larger_class, smaller_class = sorted((a.equals, b.equals), key=len, reverse=True)
    larger_class += smaller_class
    for term in smaller_class:
        term.equals, term.key = larger_class, larger_class[0].key


def _comparison(how: Operator, is_reflected: bool = False) -> Callable[..., bool]:
    def method(term: Term, other: object) -> bool:
        if type(other) is Term and other.equals is term.equals:
            return bool(how.function(0, 0))
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        operands = (other, term) if is_reflected else (term, other)
        holds = bool(term.table.term(how, *operands).fixed())
        if holds and how is EQUAL and type(other) is Term:
            _unify(term, other)
        return holds

    return method


class Term:
    """An operator applied to other terms and to plain numbers."""

    __slots__ = ("equals", "hint", "is_guard", "key", "number", "operands", "operator", "table")
    __array_ufunc__ = None

    def __init__(
        self,
        table: SizeTable,
        how: Operator | ScalarFunction,
        operands: tuple[object, ...],
        hint: object,
    ) -> None:
        self.table, self.operator, self.operands, self.hint = table, how, operands, hint
        self.number, self.is_guard = len(table.terms), False
        self.equals, self.key = [self], (self.number,)
        """The terms that are known to equal it, and what they share in the table's keys."""
        table.terms.append(self)

    def fixed(self) -> object:
        """Return the hint, and have the program hold only where the term has that value."""
        self.is_guard = True
        return self.hint

    __add__, __radd__ = _arithmetic(ADD), _arithmetic(ADD, True)
    __sub__, __rsub__ = _arithmetic(SUB), _arithmetic(SUB, True)
    __mul__, __rmul__ = _arithmetic(MUL), _arithmetic(MUL, True)
    __mod__, __rmod__ = _arithmetic(MOD), _arithmetic(MOD, True)
    __floordiv__, __rfloordiv__ = _arithmetic(FLOOR_DIV), _arithmetic(FLOOR_DIV, True)
    __truediv__, __rtruediv__ = _arithmetic(DIV), _arithmetic(DIV, True)
    __lt__, __gt__ = _comparison(LESS), _comparison(LESS, True)
    __le__, __ge__ = _comparison(LESS_EQUAL), _comparison(LESS_EQUAL, True)
    __eq__ = _comparison(EQUAL)

    def __neg__(self) -> Term:
        return self.table.term(SUB, 0, self)

    def __abs__(self) -> Size:
        return self.table.term(MAX, self, -self)

    def __bool__(self) -> bool:
        return not self.table.term(EQUAL, self, 0).fixed()

    def __index__(self) -> int:
        return cast(int, self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __repr__(self) -> str:
        return repr(self.hint)


_NUMBERS = (Term, int, float, np.number)


class SizeTable:
    """All the terms of one program, each after its operands."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._known: dict[tuple[object, ...], Term] = {}

    def leaf(self, how: Operator, position: int, argument: object, *index: int) -> Size:
        """Return the term that reads something of the argument at a position."""
        if (key := (how, position, *index)) not in self._known:
            self._known[key] = Term(self, how, key[1:], how.function(argument, *index))
        return cast(Size, self._known[key])

    def term(self, how: Operator | ScalarFunction, *operands: object) -> Term:
        """Return the one term for an operator and its operands."""
        key = how, *[x.key if type(x) is Term else (type(x), x) for x in operands]
        if (found := self._known.get(key)) is None:
            value = how.function(*[x.hint if type(x) is Term else x for x in operands])
            found = self._known[key] = Term(self, how, operands, value)
        return found

    def needed(self, wanted: Iterable[Term]) -> list[Term]:
        """List the guards, the wanted terms, and all that those follow from."""
        numbers = {x.number for x in wanted}
        for term in reversed(self.terms):
            if term.is_guard or term.number in numbers:
                numbers.add(term.number)
                numbers.update(x.number for x in term.operands if isinstance(x, Term))
        return [term for term in self.terms if term.number in numbers]


def apply(how: Operator | ScalarFunction, *operands: Real) -> Size:
    """Apply an operator to terms or plain numbers. It leaves no guard."""
    for x in list[object](operands):
        if type(x) is Term:
            return cast(Size, x.table.term(how, *operands))
    return cast(Size, how.function(*operands))


def fixed(x: Size) -> int:
    """Return a size as a plain number, which the program then holds only for."""
    return cast(int, x.fixed()) if isinstance(x, Term) else x


def hint(x: Size) -> int:
    """Look at a size without a guard: for a choice that is right at any size, if not the best."""
    return cast(int, x.hint) if isinstance(x, Term) else x


def smaller(a: Number, b: Number) -> Number:
    """Like ``min``, but it leaves no guard. Nor do the functions below."""
    return a if a is b else apply(MIN, a, b)


def larger(a: Number, b: Number) -> Number:
    return a if a is b else apply(MAX, a, b)


def is_less(a: Real, b: Real) -> Size:
    """Return 1 if ``a < b``, and else 0. Multiply such flags for "and", and add them for "or"."""
    return apply(LESS, a, b) + 0


def choose(condition: Size, a: Number, b: Number) -> Number:
    """Return ``a if condition else b``."""
    if a is b or are_plain([condition]):
        return a if a is b or condition else b
    return apply(SELECT, condition, a, b)


def truncated(x: Real) -> Size:
    return apply(TRUNCATE, x)


def ceil_div(a: Size, b: Size) -> Size:
    return (a + (b - 1)) // b


def largest(sizes: Iterable[Size]) -> Size:
    """Return the largest of some sizes and 1."""
    found: Size = 1
    for size in sizes:
        found = larger(found, size)
    return found


def are_plain(sizes: Iterable[object]) -> bool:
    """Say whether they are the same for all arguments that the program holds for."""
    return not any(isinstance(x, Term) for x in sizes)


def identity(x: object) -> object:
    """Return a key for a size. A term's own hash would fix it."""
    return (x.number,) if isinstance(x, Term) else x
