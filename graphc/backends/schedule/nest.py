"""A loop in the form that schedules work on: merged axes, in the order of memory."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType
from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.storage import View, is_same
from graphc.backends.ir.sizes import Size
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put


@dataclass(frozen=True)
class Nest:
    """``loop``'s values are viewed along the merged axes; its body still names the old ones."""

    loop: Loop
    folds: tuple[frozenset[int], ...]
    """The axes of each of the body's reductions."""
    is_repeated: bool = False
    """Whether it is in a loop, where even a small one deserves a kernel for its very sizes."""

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.loop.shape

    @property
    def views(self) -> tuple[View, ...]:
        return (*self.loop.operands, *self.loop.results)

    def row(self) -> frozenset[int] | None:
        """Return the axes of the reductions that the body goes on to read, if there are any."""
        read = {x for node in self.loop.body.nodes for x in node.inputs}
        pairs = zip(reductions(self.loop.body), self.folds)
        return next((fold for node, fold in pairs if node.out in read), None)

    @property
    def only_reduces(self) -> bool:
        """Whether each result is a reduction that nothing else reads."""
        folded = {node.out for node in reductions(self.loop.body)}
        return self.row() is None and folded.issuperset(self.loop.stored)

    @functools.cached_property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """Each view that alternates in memory with the next, as a real part does, and along what axis."""
        loop, pairs = self.loop, list[tuple[int, int]]()
        if self.folds or loop.serial or has_indices(loop.body):
            return ()
        for number, (x, following) in enumerate(itertools.pairwise(self.views)):
            is_free = number + 1 != len(loop.operands) and not (
                pairs and pairs[-1][0] == number - 1
            )
            is_alike = x.memory is following.memory and DType.of(x.dtype) in (FLOAT32, FLOAT64)
            if is_free and is_alike and is_same(x.view(x.shape, x.strides, 1), following):
                pairs += [(number, axis) for axis, step in enumerate(x.steps) if step == 2]
        return tuple(pairs)

    def extent(self, axes: Iterable[int]) -> Size:
        return math.prod(self.shape[axis] for axis in axes)


def _memory_order(loop: Loop) -> list[int]:
    """Order the axes by their strides, letting the values that hold the most elements decide."""
    axes = [axis for axis, size in enumerate(loop.shape) if size != 1]
    steps = [loop.steps(value) for value in (*loop.results, *loop.operands)]
    whole = [own for own in steps if all(own[axis] for axis in axes)]

    def by_size() -> Iterator[Sequence[Size]]:
        yield from whole  # which mostly decide, with no guard on which of the others is larger
        yield from sorted(
            steps, key=lambda own: -math.prod(n for n, s in zip(loop.shape, own) if s)
        )

    def compare(a: int, b: int) -> int:
        if a in loop.serial or b in loop.serial:
            return a - b if a in loop.serial and b in loop.serial else -1 if a in loop.serial else 1
        gaps = (abs(own[b]) - abs(own[a]) for own in by_size() if own[a] and own[b])
        return next((1 if gap > 0 else -1 for gap in gaps if gap), a - b)

    return sorted(axes, key=functools.cmp_to_key(compare))


def nest_of(loop: Loop, is_repeated: bool = False) -> Nest:
    folds = [node.op.axes for node in reductions(loop.body)]
    values = (*loop.operands, *loop.results)
    steps = [loop.steps(value) for value in values]

    def role(axis: int) -> list[bool]:
        return [axis in axes for axes in (loop.serial, *folds)]

    runs: list[list[int]] = []
    for axis in _memory_order(loop):
        outer = runs[-1][-1] if runs else None
        if (
            outer is not None
            and role(outer) == role(axis)
            and all(own[outer] == own[axis] * loop.shape[axis] for own in steps)
        ):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    shape = [math.prod(loop.shape[axis] for axis in run) for run in runs]

    def viewed(value: View, own: Sequence[Size]) -> View:
        lead = value.ndim - len(loop.shape)
        strides = [own[run[-1]] for run in runs]
        extents = [size if stride else 1 for size, stride in zip(shape, strides)]
        return value.view([*value.shape[:lead], *extents], [*value.strides[:lead], *strides])

    def renumbered(axes: Sequence[int]) -> list[int]:
        return [number for number, run in enumerate(runs) if run[0] in axes]

    views, count = list(map(viewed, values, steps)), len(loop.operands)
    merged = Loop(
        tuple(shape),
        loop.body,
        tuple(views[:count]),
        tuple(views[count:]),
        tuple(renumbered(loop.serial)),
        loop.carries,
        loop.contracts,
    )
    return Nest(merged, tuple(frozenset(renumbered(fold)) for fold in folds), is_repeated)


def widest_bytes(body: Composite) -> int:
    values = [*body.outputs, *(x for node in body.nodes for x in (*node.inputs, node.out))]
    dtypes = {DType.of(x.dtype) for x in values}
    return 8 if FLOAT64 in dtypes or dtypes <= {INT64, UINT64, BOOL} else 4


def has_indices(body: Composite) -> bool:
    return any(isinstance(node.op, (Lookup, Put)) for node in body.nodes)
