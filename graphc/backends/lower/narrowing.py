"""Computing only the box of a contraction's result that is read, as of a padded image's gradient."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.program.rewriting import rewrite_blocks
from graphc.backends.ir.program.steps import Multiply, Program, Repeat, Step, Steps, views_in
from graphc.backends.ir.program.storage import Kind, Storage, View, motion
from graphc.backends.machine import Machines


def _box(whole: View, part: View) -> tuple[slice, ...] | None:
    """Return the key of the part, if it is a box in a view that fills its storage."""
    if part.dtype != whole.dtype or motion(part).phases or not 0 < part.size < whole.size:
        return None
    extents, box = [(step, n) for step, n in zip(part.steps, part.shape) if step], []
    for step, size in zip(whole.steps, whole.shape):
        own = [k for k, (stride, _) in enumerate(extents) if stride == step]
        start = part.offset // step % size if step else 0
        extent = extents.pop(own[0])[1] if own else 1
        if start + extent > size:
            return None
        box.append(slice(start, start + extent) if extent < size else slice(None))
    return None if extents else tuple(box)


def _fills_temporary(x: View) -> bool:
    is_placed = x.memory.kind is Kind.TEMPORARY and not motion(x).phases
    return is_placed and x.nbytes == x.memory.nbytes and x.is_dense(x.order())


def _narrowed(step: Multiply, views: list[View]) -> Multiply:
    (whole,), others = step.writes, [*views]
    others.remove(whole)
    if not others or not _fills_temporary(whole):
        return step
    if not (box := _box(whole, others[0])) or any(_box(whole, x) != box for x in others):
        return step

    def cut(x: View) -> View:
        return x[tuple(key if size != 1 else slice(None) for key, size in zip(box, x.shape))]

    product = Contraction.of(step.loop)
    shape = cut(whole.view(product.shape, whole.steps)).shape
    return dataclasses.replace(step, loop=product.over(shape, product.depth, cut).loop())


def narrow_products(program: Program, machines: Machines) -> Steps:
    views = collections.defaultdict[Storage, list[View]](list)
    for view in (*views_in(program.steps), *program.results):
        views[view.memory].append(view)

    def narrowed(steps: Steps, loop: Repeat | None) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, Multiply):
                step = _narrowed(step, views[step.writes[0].memory])
            yield step

    return rewrite_blocks(program.steps, narrowed)
