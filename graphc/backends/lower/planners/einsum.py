"""Lowers a product of many tensors to products of two, in the cheapest order for its shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from graphc import scalar
from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.steps import Compute, written_by
from graphc.backends.ir.program.storage import Storage, View, is_same
from graphc.backends.ir.sizes import Size, hint, larger
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.lower.products import contract
from graphc.graph import Apply
from graphc.graph.variable import applies
from graphc.tensor.products.network import Einsum, size_class


class _Term(NamedTuple):
    view: View
    letters: str

    def along(self, letters: str) -> View:
        """Return a view with these axes, each of size 1 if it is not the term's."""
        axes = [self.letters.find(letter) for letter in letters]
        shape = [1 if axis < 0 else self.view.shape[axis] for axis in axes]
        return self.view.view(shape, [0 if axis < 0 else self.view.strides[axis] for axis in axes])


def _guarded_class(size: Size) -> int:
    """Return a size of the same class, and have the program hold only for that class."""
    own = size_class(hint(size))
    holds = own.start <= larger(size, 1) < own.stop
    assert holds
    return own.start


def _made_before(plan: Plan, loop: Loop) -> View | None:
    """Find the result of the same loop for another ``Einsum``, such as the value's for a gradient."""
    since, read = set[Storage](), {x.memory for x in loop.operands}
    for step in reversed(plan.steps):
        if isinstance(step, Compute) and applies(step.node, Einsum) and step.loop.body is loop.body:
            is_alike = all(map(is_same, step.reads, loop.operands)) and step.place is plan.place
            if is_alike and step.writes[0].memory not in since:
                return step.writes[0]
        since |= written_by((step,))
        if not since.isdisjoint(read):
            break
    return None


def _product(
    plan: Plan, a: _Term, b: _Term, kept: str, sizes: Mapping[str, Size], is_last: bool
) -> _Term:
    summed = "".join(letter for letter in a.letters if letter not in kept)
    result = _Term(plan.allocate([sizes[letter] for letter in kept], a.view.dtype), kept)
    left, right, out = (x.along(kept + summed) for x in (a, b, result))
    product = Contraction.plain(left, right, out, range(len(kept), out.ndim))
    outer = Loop(out.shape, body_of(scalar.mul, left.dtype, right.dtype), (left, right), (out,))
    if not is_last and (found := _made_before(plan, product.loop() if summed else outer)):
        return _Term(found.view(found.shape[: len(kept)], found.strides[: len(kept)]), kept)
    if summed:
        contract(plan, product)
    else:
        plan.run(outer)
    return result


@planner(Einsum)
def plan_einsum(plan: Plan, node: Apply[Einsum], *operands: View) -> View:
    op, sizes = node.op, node.op.sizes([x.shape for x in operands])
    made = {frozenset([k]): _Term(x, op.terms[k]) for k, x in op.by_term(operands).items()}
    for left, right, letters in op.pairings({c: _guarded_class(n) for c, n in sizes.items()}):
        a, b = made.pop(left), made.pop(right)
        made[left | right] = _product(plan, a, b, letters, sizes, is_last=not made)
    (result,) = made.values()
    return result.along(op.terms[op.result])
