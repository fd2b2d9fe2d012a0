"""Evaluating a program's sizes and guards for other arguments than those that it was planned for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from graphc.backends.driver.source import VARYING, Code, PerLayout, listed
from graphc.backends.ir.sizes import LEAVES, MAX, MIN, ScalarFunction, SizeTable, Term

Changes = dict[str, object] | None
"""The new values of some globals, or ``None`` if the arguments fail a guard."""

_REFUSALS = (ArithmeticError, IndexError, ValueError)
"""Planning for such arguments raises it again, with its context."""
_QUICKER = {MIN: "{0} if {0} < {1} else {1}", MAX: "{0} if {0} > {1} else {1}"}


def _terms_in(wanted: Collection[Term | PerLayout]) -> list[Term]:
    found = list(wanted)
    for x in found:
        if isinstance(x, PerLayout):
            found += [y for y in x.operands if isinstance(y, VARYING)]
    return [x for x in found if isinstance(x, Term)]


class _Writer:
    """Each term or object that changes gets a variable. The others keep their hints."""

    def __init__(self) -> None:
        self.code, self.variables = Code(), dict[int, str]()

    def text(self, x: object) -> str:
        if variable := self.variables.get(id(x)):
            return variable
        value = x.hint if isinstance(x, VARYING) else x
        return f"({value})" if type(value) in (int, bool) else self.code.name(value)

    def changes(self, x: Term | PerLayout) -> bool:
        return any(id(y) in self.variables for y in x.operands)

    def define(self, x: Term | PerLayout, value: str) -> str:
        self.code.add(f"{self.variables.setdefault(id(x), f'v{len(self.variables)}')} = {value}")
        return self.variables[id(x)]

    def call(self, function: object, operands: Sequence[object]) -> str:
        return f"{self.code.name(function)}({listed(map(self.text, operands))})"

    def add_term(self, term: Term) -> None:
        how = term.operator
        if isinstance(how, ScalarFunction):
            value = self.call(how.function, term.operands)
        else:
            operands = term.operands if how in LEAVES else map(self.text, term.operands)
            value = _QUICKER.get(how, how.template).format(*operands)
        variable = self.define(term, value)
        if term.is_guard:
            self.code.add(f"if {variable} != {self.text(term.hint)}: return None")

    def add_object(self, x: object) -> None:
        if isinstance(x, PerLayout) and id(x) not in self.variables:
            for operand in x.operands:
                self.add_object(operand)
            if self.changes(x):
                self.define(x, self.call(x.make, x.operands))


def evaluator(
    table: SizeTable, wanted: Mapping[str, Term | PerLayout], moving: Collection[int]
) -> Callable[[Sequence[object]], Changes]:
    """Return a function of the arguments, which looks only at the ``moving`` ones."""
    code = (writer := _Writer()).code
    for position in moving:
        code.add(f"a{position} = arguments[{position}]")
    with code.block("try"):
        for term in table.needed(_terms_in(wanted.values())):
            if term.operands[0] in moving if term.operator in LEAVES else writer.changes(term):
                writer.add_term(term)
    with code.block(f"except {code.name(_REFUSALS)}"):
        code.add("return None")
    for x in wanted.values():
        writer.add_object(x)
    changed = {name: x for name, x in wanted.items() if id(x) in writer.variables}
    code.add(f"return {{{listed(f'{name!r}: {writer.text(x)}' for name, x in changed.items())}}}")
    return code.function("arguments")
