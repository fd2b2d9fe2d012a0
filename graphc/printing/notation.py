"""Scalar ops in Python's notation, with no more brackets than it needs."""

from __future__ import annotations

import collections
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphc.graph import Constant, Op, Variable
from graphc.scalar.basic import Cast
from graphc.scalar.composite import INFIX, Composite
from graphc.scalar.fused import Lookup, Reduce
from graphc.scalar.op import ScalarOp

_LEVELS = ["< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // % @", "negative", "**", "atom"]
_BINDING = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_CALLED = {"second": "fill"}


class Formula(NamedTuple):
    text: str
    binding: int = _BINDING["atom"]

    def within(self, binding: int = _BINDING["atom"]) -> str:
        """Return the text as an operand of what binds so tightly."""
        return self.text if self.binding >= binding else f"({self.text})"


def infix(left: Formula, sign: str, right: Formula) -> Formula:
    binding = _BINDING[sign]
    chains = binding not in (_BINDING["<"], _BINDING["**"])
    text = f"{left.within(binding + (not chains))} {sign} {right.within(binding + 1)}"
    return Formula(text, binding)


def call(name: str, operands: Iterable[Formula], *more: str) -> Formula:
    return Formula(f"{name}({', '.join([*(x.text for x in operands), *more])})")


def suffixed(x: Formula, suffix: str) -> Formula:
    return Formula(x.within() + suffix)


def number(value: np.ndarray | np.generic) -> Formula:
    text = str(np.reshape(value, -1)[0]).removesuffix(".0")
    return Formula(text, _BINDING["negative" if text.startswith("-") else "atom"])


def applied(op: ScalarOp, operands: Sequence[Formula]) -> Formula:
    """Write one scalar op that is no ``Composite``."""
    if op.name in INFIX:
        return infix(operands[0], INFIX[op.name], operands[1])
    if op.name == "neg":
        return Formula(f"-{operands[0].within(_BINDING['**'])}", _BINDING["negative"])
    if isinstance(op, Cast):
        return call(op.dtype, operands)
    if isinstance(op, Lookup):
        return suffixed(operands[0], f"[{', '.join(x.text for x in operands[1:])}]")
    if isinstance(op, Reduce):
        axis = op.axes[0] if len(op.axes) == 1 else op.axes
        return call(op.name.partition("[")[0], operands, f"axis={axis}")
    return call(_CALLED.get(op.name, op.name.rstrip("_")), operands)


def composite_of(op: Op) -> Composite | None:
    """Return the fused formula that an op holds."""
    held = (getattr(op, name, None) for name in ("scalar_op", "pre_scalar_op", "body"))
    return next((x for x in held if isinstance(x, Composite)), None)


def unfolded(
    body: Composite, operands: Sequence[Formula], width: int
) -> tuple[list[str], list[Formula]]:
    """Return lines that name what is used twice or is too long for ``width``, and the results."""
    formulas: dict[Variable, Formula] = dict(zip(body.inputs, operands))
    uses = collections.Counter([*(x for node in body.nodes for x in node.inputs), *body.outputs])
    taken = {x.text for x in operands}
    names = (name for k in itertools.count() if (name := f"u{k}") not in taken)
    lines: list[str] = []

    def formula(x: Variable) -> Formula:
        return number(x.data) if isinstance(x, Constant) else formulas[x]

    def define(x: Variable) -> None:
        lines.append(f"{(name := next(names))} = {formulas[x].text}")
        formulas[x] = Formula(name)

    for node in body.nodes:
        parts = {x: len(formulas[x].text) for x in node.inputs if x.owner and uses[x] == 1}
        for longest in sorted(parts, key=parts.__getitem__, reverse=True):
            if len(applied(node.op, [*map(formula, node.inputs)]).text) > width:
                define(longest)
        formulas[node.out] = applied(node.op, [*map(formula, node.inputs)])
        if uses[node.out] > 1:
            define(node.out)
    return lines, [*map(formula, body.outputs)]


def wrapped(lines: Iterable[str], width: int) -> Iterator[str]:
    for line in lines:
        yield from textwrap.wrap(line, width, subsequent_indent="    ", break_on_hyphens=False)
