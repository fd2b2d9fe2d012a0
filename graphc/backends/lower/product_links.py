"""Joining a contraction with an elementwise loop that reads its result or makes its factor."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc.backends.ir.contraction import Contraction, Formula, applied, inputs_like
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.storage import View, may_overlap, motion
from graphc.backends.ir.sizes import Size
from graphc.scalar import Composite


class _Part(NamedTuple):
    """An axis of the common domain, as so many steps along an axis of one of the two."""

    axis: int
    steps: Size


class _Axis(NamedTuple):
    size: Size
    of_product: _Part
    of_loop: _Part | None


def _is_same(a: View, b: View) -> bool:
    return _start_together(a, b) and a.steps == b.steps


def _start_together(a: View, b: View) -> bool:
    return a.memory is b.memory and a.dtype == b.dtype and motion(a).key == motion(b).key


def _fastest_first(view: View) -> Iterator[tuple[Size, _Part]]:
    return ((view.shape[k], _Part(k, 1)) for k in reversed(view.order()) if view.shape[k] != 1)


def _shared_axes(own: View, other: View) -> list[_Axis] | None:
    """Split the axes of two views of the same elements until they agree."""
    is_dense = own.is_dense(own.order()) and other.is_dense(other.order())
    if not (_start_together(own, other) and own.size == other.size and is_dense):
        return None
    sides, axes = [[*_fastest_first(x)] for x in (own, other)], []
    while sides[0]:
        (a, ours), (b, theirs) = heads = [side.pop(0) for side in sides]
        axes.append(_Axis(size := a if a <= b else b, ours, theirs))
        for side, (whole, part) in zip(sides, heads):
            if whole != size and whole % size:
                return None
            if whole != size:
                side.insert(0, (whole // size, _Part(part.axis, part.steps * size)))
    return axes[::-1]


def _on_one_domain(
    product: Contraction, own: View, loop: Loop, other: View
) -> tuple[Contraction, Loop] | None:
    """``own`` is the product's view of some elements, and ``other`` is the loop's."""
    if other.size != loop.size or (axes := _shared_axes(own, other)) is None:
        return None
    axes += [_Axis(n, _Part(k, 1), None) for k, n in enumerate(product.shape) if own.shape[k] == 1]
    shape = tuple(x.size for x in axes)

    def along(parts: Sequence[_Part | None], view: View) -> View:
        steps = [view.steps[part.axis] * part.steps if part else 0 for part in parts]
        return view.view([size if step else 1 for size, step in zip(shape, steps)], steps)

    ours = functools.partial(along, [x.of_product for x in axes])
    theirs = functools.partial(along, [x.of_loop for x in axes])
    depth = [k for k, x in enumerate(axes) if x.of_product.axis in product.depth]
    views = tuple(map(theirs, loop.operands)), tuple(map(theirs, loop.results))
    return product.over(shape, depth, ours), Loop(shape, loop.body, *views)


def with_prologue(product: Contraction, loop: Loop) -> Contraction | None:
    """Return the product that computes its left factor as the loop does, with no store."""
    if not (found := _on_one_domain(product, product.left.operands[0], loop, *loop.results)):
        return None
    product, loop = found
    if any(may_overlap(x, y) for x in loop.operands for y in product.results):
        return None
    return dataclasses.replace(product, left=Formula(loop.body, loop.operands))


@functools.lru_cache(maxsize=1024)
def _chained(
    first: Composite, second: Composite, links: tuple[int | None, ...], kept: tuple[int, ...]
) -> Composite:
    """``links`` say which output of the first each input of the second is, if it is any."""
    outputs = applied(first, inputs := inputs_like(first.inputs))
    own = inputs_like(second.inputs)
    given = [x if link is None else outputs[link] for x, link in zip(own, links)]
    inputs += [x for x, link in zip(own, links) if link is None]
    return Composite(inputs, [*applied(second, given), *[outputs[k] for k in kept]])


def with_epilogue(product: Contraction, loop: Loop, needed: Sequence[bool]) -> Contraction | None:
    """Return the product that does the loop's work too, and stores its own results if needed."""
    pairs = [(y, x) for y in product.results for x in loop.operands if y.memory is x.memory]
    if not (pairs and (found := _on_one_domain(product, pairs[0][0], loop, pairs[0][1]))):
        return None
    product, loop = found
    factors = *product.left.operands, *product.right.operands
    if any(may_overlap(x, y) for x in factors for y in loop.results):
        return None
    meetings = [(x, y) for x in (*loop.operands, *loop.results) for y in product.results]
    meetings += [(x, y) for x in loop.results for y in product.epilogue.operands]
    if any(may_overlap(x, y) and not _is_same(x, y) for x, y in meetings):
        return None

    def among(views: Sequence[View], x: View) -> int | None:
        return next((k for k, y in enumerate(views) if _is_same(x, y)), None)

    links = tuple(among(product.results, x) for x in loop.operands)
    kept = [
        k for k, y in enumerate(product.results) if needed[k] and among(loop.results, y) is None
    ]
    others = [x for x, link in zip(loop.operands, links) if link is None]
    body = _chained(product.epilogue.body, loop.body, links, tuple(kept))
    epilogue = Formula(body, (*product.epilogue.operands, *others))
    results = *loop.results, *[product.results[k] for k in kept]
    return dataclasses.replace(product, epilogue=epilogue, results=results)
