"""Evaluating a program's terms for other arguments than those that it was planned for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence

from graphc.backends.driver.source import Code, listed
from graphc.backends.ir.sizes import SIGNS, SizeTable, Term

Changes = dict[str, object] | None
"""The new values of some globals, or ``None`` if the arguments fail a guard."""

_REFUSALS = (ArithmeticError, AssertionError, IndexError, ValueError)
"""Planning for such arguments raises it again, with its context."""
_TEMPLATES: dict[object, str] = {
    **{function: f"{{0}} {sign} {{1}}" for function, sign in SIGNS.items()},
    min: "{0} if {0} < {1} else {1}",
    max: "{0} if {0} > {1} else {1}",
    operator.getitem: "{0}[{1}]",
}


def _needed(table: SizeTable, wanted: Collection[Term]) -> list[Term]:
    numbers = {term.number for term in wanted}
    for term in reversed(table.terms):
        if term.is_guard or term.number in numbers:
            numbers.update([term.number, *(x.number for x in term.operands if isinstance(x, Term))])
    return [term for term in table.terms[1:] if term.number in numbers]


def evaluator(
    table: SizeTable, wanted: Mapping[str, Term], moving: Collection[int]
) -> Callable[[Sequence[object]], Changes]:
    """Print the terms that follow from the ``moving`` arguments. The others keep their hints."""
    code, variables, by_text = Code(), {0: "arguments"}, dict[str, str]()
    names, guarded = dict[int, str](), set[str]()

    def text(x: object) -> str:
        if isinstance(x, Term):
            return variables.get(x.number) or text(x.hint)
        if type(x) in (int, bool):
            return f"({x})"
        return names.get(id(x)) or names.setdefault(id(x), code.name(x))

    def moves(term: Term) -> bool:
        if term.operands[0] is table.arguments:
            return term.operands[1] in moving
        return any(isinstance(x, Term) and x.number in variables for x in term.operands)

    with code.block("try"):
        for term in filter(moves, _needed(table, wanted.values())):
            given = list(map(text, term.operands))
            template = _TEMPLATES.get(term.function) if len(given) == 2 else None
            value = (
                template.format(*given) if template else f"{text(term.function)}({listed(given)})"
            )
            if value not in by_text:
                code.add(f"{by_text.setdefault(value, f'v{term.number}')} = {value}")
            variables[term.number] = variable = by_text[value]
            if term.is_guard and variable not in guarded:
                guarded.add(variable)
                code.add(f"if {variable} != {text(term.hint)}: return None")
    with code.block(f"except {code.name(_REFUSALS)}"):
        code.add("return None")
    changed = [f"{name!r}: {text(x)}" for name, x in wanted.items() if x.number in variables]
    code.add(f"return {{{listed(changed)}}}")
    return code.function("arguments")
