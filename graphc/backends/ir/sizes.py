"""Symbolic sizes: numbers that remember how they follow from a program's arguments.

A ``Term`` acts as the number that it is for the arguments in hand, its ``hint``. Arithmetic makes
more terms. Whatever looks at one, such as a comparison, leaves a guard. So all that was decided
holds for any arguments that pass the guards, and the code that decides needs to know none of this.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

import numpy as np

Size = int
"""An integer, or a ``Term`` that stands for one."""
Result = TypeVar("Result")

SIGNS: dict[object, str] = {
    operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/",
    operator.floordiv: "//", operator.mod: "%", operator.eq: "==",
    operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=",
}  # fmt: skip
_NEUTRAL: dict[object, int] = {operator.add: 0, operator.sub: 0, operator.mul: 1}
_NEUTRAL[operator.floordiv] = 1


def _binary(function: Callable[..., object], is_reflected: bool = False) -> Callable[..., object]:
    neutral = None if is_reflected and function not in _COMMUTING else _NEUTRAL.get(function)

    def method(term: Term, other: object) -> object:
        if type(other) is int and (other == neutral or (other == 0 and function is operator.mul)):
            return term if other == neutral else 0
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        return term.table.term(function, *((other, term) if is_reflected else (term, other)))

    return method


def _comparison(function: Callable[[int, int], bool]) -> Callable[..., bool]:
    def method(term: Term, other: object) -> bool:
        if other is term:
            return function(0, 0)
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        return bool(term.table.term(function, term, other).fixed())

    return method


_COMMUTING = (operator.add, operator.mul)


class Term:
    """``function(*operands)``. It may also stand for a small array that follows from sizes."""

    __slots__ = ("function", "hint", "is_guard", "number", "operands", "table")
    __array_ufunc__ = None

    def __init__(
        self, table: SizeTable, function: Callable[..., object], *operands: object
    ) -> None:
        self.table, self.function, self.operands = table, function, operands
        self.hint: object = function(*[x.hint if type(x) is Term else x for x in operands])
        self.number, self.is_guard = len(table.terms), False
        table.terms.append(self)

    def fixed(self) -> object:
        """Return the hint, and have the program hold only where the term has that value."""
        self.is_guard = True
        return self.hint

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, True)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, True)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__ = _comparison(operator.eq)

    def __neg__(self) -> Term:
        return self.table.term(operator.neg, self)

    def __abs__(self) -> Term:
        return self.table.term(abs, self)

    def __bool__(self) -> bool:
        return not self.table.term(operator.eq, self, 0).fixed()

    def __index__(self) -> int:
        return cast(int, self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __repr__(self) -> str:
        return repr(self.hint)


_NUMBERS = (Term, int, float, np.number)


class SizeTable:
    """All the terms of one program, each after its operands. The first is the arguments."""

    def __init__(self, arguments: Sequence[object]) -> None:
        self.terms: list[Term] = []
        self._known: dict[tuple[object, ...], Term] = {}
        self.arguments = Term(self, tuple)
        self.arguments.hint = arguments

    def term(self, function: Callable[..., object], *operands: object) -> Term:
        """Return the one term for a function of numbers."""
        key = function, *[x.number if type(x) is Term else (type(x), x) for x in operands]
        if (found := self._known.get(key)) is None:
            found = self._known[key] = Term(self, function, *operands)
        return found

    def close(self) -> None:
        """Let go of the arguments, now that every term is made."""
        self.arguments.hint = None
        del self._known

    @property
    def hints(self) -> list[object]:
        return [term.hint for term in self.terms]


def derived(function: Callable[..., Result], *operands: object) -> Result:
    """Apply any pure function: now if no operand is a term, and else again for each new shape."""
    for x in operands:
        if type(x) is Term:
            return cast(Result, Term(x.table, function, *operands))
    return function(*operands)


def fixed(x: Result) -> Result:
    return cast(Result, x.fixed()) if isinstance(x, Term) else x


def smaller(a: Size, b: Size) -> Size:
    """Like ``min``, but it leaves no guard."""
    return a if a is b else _shared(min, a, b)


def larger(a: Size, b: Size) -> Size:
    return a if a is b else _shared(max, a, b)


def _shared(function: Callable[[int, int], int], a: Size, b: Size) -> Size:
    for x in (a, b):
        if isinstance(x, Term):
            return cast(Size, x.table.term(function, a, b))
    return function(a, b)


def hint(x: Result) -> Result:
    """Look at a size without a guard: for a choice that is right at any size, if not the best."""
    return cast(Result, x.hint) if isinstance(x, Term) else x


def are_plain(sizes: Iterable[object]) -> bool:
    """Say whether they are the same for the whole class."""
    return not any(isinstance(x, Term) for x in sizes)


def identity(x: object) -> object:
    """Return a key for a size. A term's own hash would fix it."""
    return (x.number,) if isinstance(x, Term) else x
