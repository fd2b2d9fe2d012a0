"""Fusing loops across a reshape that merges axes, as in ``repeat``, ``tile`` and their gradients.

The reader's axes are split again, into those of the loop that made its operand.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.steps import Compute, Program, Step, Steps, views_in, written_by
from graphc.backends.ir.program.storage import Kind, View, motion
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.fission import part_of
from graphc.backends.lower.rematerializing import with_maker
from graphc.backends.machine import Machines
from graphc.backends.schedule.nest import has_indices
from graphc.graph import Apply
from graphc.graph.traversal import ancestors
from graphc.scalar import Composite
from graphc.scalar.fused import Reduce
from graphc.scalar.op import ScalarOp
from graphc.scalar.type import ScalarVariable

_WORTH_IT, _CHEAP = 1 << 17, 8


def _is_plain(step: Step) -> bool:
    return type(step) is Compute and not step.loop.serial and not has_indices(step.loop.body)


def _is_whole(x: View) -> bool:
    is_placed = x.memory.kind is Kind.TEMPORARY and not motion(x).phases
    return is_placed and x.nbytes == x.memory.nbytes and x.is_dense(x.order())


def _factors(made: View, size: Size, step: Size) -> list[Size] | None:
    """Return the sizes of the axes of ``made`` that one axis runs over, from the slowest."""
    found: list[Size] = []
    spanned: Size = 1
    for axis in reversed(made.order()):
        if spanned != size and made.shape[axis] != 1 and made.steps[axis] == step * spanned:
            found.insert(0, made.shape[axis])
            spanned *= made.shape[axis]
    return found if spanned == size else None


@functools.lru_cache(maxsize=1024)
def _renumbered(body: Composite, origins: tuple[int, ...]) -> Composite:
    """Return the body for a domain whose axis ``k`` is a part of the old axis ``origins[k]``."""
    new = dict[ScalarVariable, ScalarVariable]()
    for node in body.nodes:
        op: ScalarOp = node.op
        operands = [new.get(x, x) for x in node.inputs]
        if isinstance(op, Reduce):
            axes = tuple(k for k, origin in enumerate(origins) if origin in op.axes)
            op = dataclasses.replace(op, axes=axes)
        new[node.out] = node.out.type.make_variable()
        Apply(op, operands, [new[node.out]])
    return Composite(body.inputs, [new.get(y, y) for y in body.outputs])


def _split_like(loop: Loop, made: View) -> Loop | None:
    """Split a loop's axes, so that it reads ``made`` along the axes that it was written along."""
    read = next(x for x in loop.operands if x.memory is made.memory)
    pairs = zip(loop.shape, read.steps)
    found = [_factors(made, size, step) if step else [size] for size, step in pairs]
    if not all(found):
        return None
    groups = [sizes for sizes in found if sizes]

    def split(x: View) -> View:
        shape, strides = list[Size](), list[Size]()
        for sizes, extent, step in reversed(list(zip(groups, x.shape, x.steps))):
            for size in reversed(sizes):
                shape.insert(0, size if extent != 1 else 1)
                strides.insert(0, step)
                step *= size
        return x.view(shape, strides)

    origins = tuple(axis for axis, sizes in enumerate(groups) for _ in sizes)
    shape = tuple(size for sizes in groups for size in sizes)
    views = tuple(map(split, loop.operands)), tuple(map(split, loop.results))
    return Loop(shape, _renumbered(loop.body, origins), *views)


def _joined(reader: Loop, maker: Loop) -> Loop | None:
    (made,) = maker.results
    if not (split := _split_like(reader, made)) or not (joined := with_maker(split, maker)):
        return None
    shape, *others = [x.shape for x in split.operands if x.memory is made.memory]
    if any(other != shape for other in others):
        return None
    # A reduction counts each repeat, so the new operands must span all that the old one did.
    own = len(split.operands) - 1 - len(others)
    added = [x.view(shape, x.steps) for x in joined.operands[own:]]
    return dataclasses.replace(joined, operands=(*joined.operands[:own], *added))


def _readers(made: View, later: Steps, is_kept: bool) -> list[Compute] | None:
    """List the steps that read a value, if they are all plain loops and it is needed by no other."""
    found = []
    for step in later:
        if made.memory not in {x.memory for x in views_in((step,))}:
            continue
        if not (isinstance(step, Compute) and _is_plain(step)):
            return None
        found += [step] * any(x.memory is made.memory for x in step.reads)
        if writes := [y for y in step.writes if y.memory is made.memory]:
            return found if all(y.size == made.size for y in writes) else None
    return None if is_kept else found


def _only(loop: Loop, stores: Sequence[tuple[ScalarVariable, View]]) -> Loop:
    outputs, results = zip(*stores)
    return part_of(loop, outputs, results, dict(zip(loop.body.inputs, loop.operands)))


def _distinct(x: View) -> Size:
    return math.prod(size for size, step in zip(x.shape, x.steps) if step)


def _gains(maker: Loop, is_alone: bool, readers: Sequence[Compute]) -> bool:
    """A cheap expansion of smaller arrays is made again by each reader; a reduction takes any."""
    is_cheap = maker.body.cost <= _CHEAP
    if is_cheap and all(2 * _distinct(x) <= maker.size for x in maker.operands):
        return True
    is_reduced = all(y.size < maker.size for reader in readers for y in reader.writes)
    return len(readers) == 1 and is_reduced and (is_cheap or is_alone)


def _rank(x: View) -> int:
    return sum(map(bool, x.steps))


def _fused(
    steps: Steps, step: Compute, y: ScalarVariable, made: View, is_kept: bool, is_changed: bool
) -> Steps | None:
    """Return the steps without one of a loop's stores, if its readers had better compute that."""
    loop, position = step.loop, steps.index(step)
    later = steps[position + 1 :]
    if not (readers := _readers(made, later, is_kept)):
        return None
    # Without a reshape between them, the graph's fusion has kept these loops apart for a reason.
    reads = [x for reader in readers for x in reader.reads if x.memory is made.memory]
    if not (is_changed or any(_rank(x) < _rank(made) for x in reads)):
        return None
    if any(node.out in ancestors([y]) for node in reductions(loop.body)):
        return None
    if loop.size <= _WORTH_IT or made.size != loop.size or not _is_whole(made):
        return None
    maker, others = (
        _only(loop, [(y, made)]),
        [x for x in zip(loop.stored, loop.results) if x[1] is not made],
    )
    passed = (step, *later[: later.index(readers[-1]) + 1])
    is_intact = written_by(passed).isdisjoint(x.memory for x in maker.operands)
    if not (is_intact and _gains(maker, not others, readers)):
        return None
    changes: dict[Step, Step] = {}
    for reader in readers:
        if not (joined := _joined(reader.loop, maker)):
            return None
        changes[reader] = dataclasses.replace(reader, loop=joined)
    rest = [dataclasses.replace(step, loop=_only(loop, others))] if others else []
    return *steps[:position], *rest, *[changes.get(x, x) for x in later]


def fuse_across_reshapes(program: Program, machines: Machines) -> Steps:
    steps, kept, position = program.steps, {x.memory for x in program.results}, 0
    while position < len(steps):
        step, fused = steps[position], None
        if isinstance(step, Compute) and _is_plain(step) and len(step.loop.shape) > 1:
            for y, made in zip(step.loop.stored, step.loop.results):
                is_kept, is_changed = made.memory in kept, step not in program.steps
                fused = fused or _fused(steps, step, y, made, is_kept, is_changed)
        steps, position = fused or steps, position + (fused is None)
    return steps
