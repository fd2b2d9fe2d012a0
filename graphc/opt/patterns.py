"""Patterns: ordinary graphs whose inputs are wildcards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphc import scalar
from graphc.graph import Constant, Variable
from graphc.scalar.dtypes import continuous_dtypes, upcast
from graphc.tensor import DimShuffle, Elemwise, TensorType, TensorVariable, cast
from graphc.tensor.known import constant_value

Bindings = dict[str, TensorVariable]
Tensors = Sequence[TensorVariable]

_MOST_TERMS = 12
"""A longer sum or product is searched only in part, as the ways to match it multiply."""


def wildcard(name: str, ndim: int | None = None, dtype: str = "float64") -> Any:
    """Make a variable that matches any variable, or any of ``ndim`` dimensions.

    The dtype only serves to build the pattern.
    """
    variable = TensorType(dtype, (False,) * (ndim or 0))(name)
    variable.tag.ndim = ndim
    return variable


def operands_of(x: TensorVariable, scalar_op: scalar.ScalarOp) -> list[TensorVariable] | None:
    """Return the inputs of the elementwise node that computes ``x``, if it applies this op."""
    node = x.owner
    if node is None or not isinstance(node.op, Elemwise) or node.op.scalar_op != scalar_op:
        return None
    return node.inputs


def unpadded(x: TensorVariable) -> TensorVariable:
    """Look behind the leading axes that broadcasting added."""
    while x.owner and isinstance(x.owner.op, DimShuffle):
        source = x.owner.inputs[0]
        if list(x.owner.op.new_order) != ["x"] * (x.ndim - source.ndim) + [*range(source.ndim)]:
            break
        x = source
    return x


def _inside_shuffle(x: TensorVariable) -> TensorVariable:
    """Write a shuffle of an elementwise result as that op of shuffled operands."""
    if not (x.owner and isinstance(x.owner.op, DimShuffle)):
        return x
    node = _inside_shuffle(x.owner.inputs[0]).owner
    if node is None or not isinstance(node.op, Elemwise) or node.nout != 1:
        return x
    return node.op.make_node(*[v.dimshuffle(x.owner.op.new_order) for v in node.inputs]).out


def _behind_shuffles(x: TensorVariable) -> TensorVariable:
    while x.owner and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return x


def _is_same(a: TensorVariable, b: TensorVariable) -> bool:
    while a is not b and a.owner and b.owner and isinstance(a.owner.op, DimShuffle):
        if a.owner.op != b.owner.op:
            return False
        a, b = a.owner.inputs[0], b.owner.inputs[0]
    return a is b


def _terms(x: TensorVariable, op: scalar.ScalarOp) -> list[TensorVariable]:
    """List the terms of a sum or product, however it is bracketed, within its own dtype."""
    terms: list[TensorVariable] = []
    pending = [x]
    while pending:
        term = pending.pop()
        is_open = term.dtype == x.dtype and len(terms) + len(pending) + 1 < _MOST_TERMS
        if is_open and (operands := operands_of(_inside_shuffle(term), op)):
            pending += reversed(operands)
        else:
            terms.append(term)
    return terms


def _is_wildcard(pattern: TensorVariable) -> bool:
    return (bare := unpadded(pattern)).owner is None and not isinstance(bare, Constant)


def _commuting_op(pattern: TensorVariable) -> scalar.ScalarOp | None:
    op = getattr(pattern.owner and pattern.owner.op, "scalar_op", None)
    is_elementwise = pattern.owner is not None and isinstance(pattern.owner.op, Elemwise)
    return op if is_elementwise and op in (scalar.add, scalar.mul) else None


@dataclass(frozen=True)
class Miss:
    """A part of a pattern, what stood in its place, and why that is no match."""

    part: Variable
    found: Variable
    reason: str
    progress: int
    """How many parts of the pattern had matched by then."""


class Matcher:
    """Finds each way in which a pattern matches ``x``, and remembers the ``nearest`` miss.

    A constant matches any constant filled with its value, and ``add`` and ``mul`` match in either
    order. With ``regroup``, they match among any terms of a longer sum or product, and elementwise
    ops match across broadcasts. In a floating-point result, no integer op matches, as it could
    wrap around, and what a wildcard matches is widened to the result's dtype.
    """

    def __init__(self, pattern: TensorVariable, x: TensorVariable, regroup: bool) -> None:
        self.pattern, self.x, self.regroup = pattern, x, regroup
        self.is_float = getattr(x.type, "dtype", None) in continuous_dtypes
        self.nearest: Miss | None = None
        self.progress = 0

    def __iter__(self) -> Iterator[tuple[Bindings, Tensors]]:
        """Yield what the wildcards match, and the terms of ``x`` that lie outside the match."""
        for found, rest in self._node(self.pattern, self.x, {}):
            if self.is_float and isinstance(self.x.owner and self.x.owner.op, Elemwise):
                found = {name: cast(v, upcast(v.dtype, self.x.dtype)) for name, v in found.items()}
            yield found, rest

    def _miss(self, part: Variable, found: Variable, reason: str) -> None:
        if self.nearest is None or self.progress > self.nearest.progress:
            self.nearest = Miss(part, found, reason, self.progress)

    def _part(self, part: TensorVariable, x: TensorVariable, found: Bindings) -> Iterator[Bindings]:
        if isinstance(part, Constant):
            value = constant_value(_behind_shuffles(x) if self.regroup else x)
            if value is not None and value == constant_value(part):
                yield found
            else:
                self._miss(part, x, "it is not that constant")
        elif part.owner is None:
            yield from self._wildcard(part, x, found)
        else:
            yield from (bindings for bindings, _ in self._node(part, x, found))

    def _wildcard(
        self, part: TensorVariable, x: TensorVariable, found: Bindings
    ) -> Iterator[Bindings]:
        name, ndim = str(part.name), getattr(part.tag, "ndim", None)
        if ndim is not None and ndim != x.ndim:
            x = unpadded(x)
            if isinstance(x, Constant) and x.ndim > ndim and all(x.broadcastable[: x.ndim - ndim]):
                x = x.dimshuffle(range(x.ndim - ndim, x.ndim))
        if ndim is not None and ndim != x.ndim:
            self._miss(part, x, f"it has {x.ndim} dimensions, and the wildcard takes {ndim}")
        elif _is_same(found.get(name, x), x):
            yield {**found, name: x}
        else:
            self._miss(part, x, f"the wildcard already stands for {found[name]}")

    def _node(
        self, part: TensorVariable, x: TensorVariable, found: Bindings
    ) -> Iterator[tuple[Bindings, Tensors]]:
        assert part.owner is not None
        op, parts = part.owner.op, part.owner.inputs
        if self.regroup and isinstance(op, Elemwise):
            x, parts = _inside_shuffle(x), list(map(unpadded, parts))
        node = x.owner
        if node is None or node.op != op or x.index != part.index or node.nin != len(parts):
            return self._miss(part, x, f"it is no result of {op}")
        if self.is_float and part.dtype in continuous_dtypes and x.dtype not in continuous_dtypes:
            return self._miss(part, x, "it is computed in integers, which could wrap around")
        commuting = _commuting_op(part)
        for operands in (node.inputs, node.inputs[::-1])[: 1 + bool(commuting)]:
            yield from ((bindings, ()) for bindings in self._in_order(parts, operands, found))
        if commuting and self.regroup and len(terms := _terms(x, commuting)) > 2:
            pieces = sorted(map(unpadded, _terms(part, commuting)), key=_is_wildcard)
            spare = None if part is self.pattern else commuting
            yield from self._among(pieces, terms, found, spare)

    def _in_order(self, parts: Tensors, operands: Tensors, found: Bindings) -> Iterator[Bindings]:
        if not parts:
            yield found
            return
        for bindings in self._counted(self._part(parts[0], operands[0], found)):
            yield from self._in_order(parts[1:], operands[1:], bindings)

    def _among(
        self, parts: Tensors, terms: Tensors, found: Bindings, joining: scalar.ScalarOp | None
    ) -> Iterator[tuple[Bindings, Tensors]]:
        """Give each part a term. Where none may be left, the last takes all, joined by ``joining``."""
        if not parts:
            yield found, terms
            return
        if joining and len(parts) == 1 and len(terms) > 1:
            if not _is_wildcard(parts[0]):
                return self._miss(parts[0], terms[-1], "it is a term too many")
            terms = [joined(joining, terms, self.x.dtype if self.is_float else None)]
        for k, term in enumerate(terms):
            for bindings in self._counted(self._part(parts[0], term, found)):
                yield from self._among(parts[1:], [*terms[:k], *terms[k + 1 :]], bindings, joining)

    def _counted(self, matches: Iterator[Bindings]) -> Iterator[Bindings]:
        """Count one step of progress inside a part, and one more after it has matched."""
        self.progress += 1
        for bindings in matches:
            self.progress += 1
            yield bindings
            self.progress -= 1
        self.progress -= 1


def joined(op: scalar.ScalarOp, terms: Tensors, dtype: str | None) -> TensorVariable:
    """The sum or product of the terms, computed in ``dtype``."""
    total = cast(terms[0], dtype or upcast(*(term.dtype for term in terms)))
    for term in terms[1:]:
        total = op(total, term)
    return total
