"""Finding the axes along which a loop works on examples that never meet."""

from __future__ import annotations

from graphc.backends.ir.loop import reductions
from graphc.backends.ir.program.steps import (
    Compute,
    Repeat,
    Step,
    all_steps,
    written_by,
)
from graphc.backends.ir.program.storage import Storage, View, motion
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.factorizing import Factorization
from graphc.scalar.fused import Put


class Dependent(Exception):
    """The examples are not known to be independent."""


def _domain(step: Step) -> tuple[tuple[Size, ...], list[tuple[View, tuple[Size, ...]]]]:
    """Return the axes that a step may be cut along, and each view with its strides along those."""
    if isinstance(step, Factorization):
        return step.stacks[0].shape[:1], [(x, x.steps[:1]) for x in step.stacks]
    assert isinstance(step, Compute)
    loop = step.loop
    if any(isinstance(node.op, Put) for node in loop.body.nodes):
        raise Dependent
    return loop.shape, [(x, loop.steps(x)) for x in (*loop.operands, *loop.results)]


class Batch:
    """Finds the axis of each step along which the examples lie, starting from one."""

    def __init__(self, loop: Repeat, first: Step, axis: int) -> None:
        self.count, self.written = _domain(first)[0][axis], written_by((loop,))
        self.axes, self.strides = dict[Step, int](), dict[Storage, Size]()
        """For each storage that holds all examples' values, the elements between two of them."""
        self._take(first, axis)
        steps = [x for x in all_steps((loop,)) if isinstance(x, (Compute, Factorization))]
        while sum(self._follow(x) for x in steps if x not in self.axes):
            pass
        for step in all_steps((loop,)):
            self._check(step)

    def _take(self, step: Step, axis: int) -> None:
        (shape, views), self.axes[step] = _domain(step), axis
        for view, steps in views:
            if view.memory in self.written and steps[axis]:
                self.strides.setdefault(view.memory, steps[axis] * (shape[axis] // self.count))

    def _follow(self, step: Step) -> bool:
        shape, views = _domain(step)
        for view, steps in views:
            for axis in range(len(shape)) if view.memory in self.strides else ():
                if steps[axis] * shape[axis] == self.strides[view.memory] * self.count:
                    self._take(step, axis)
                    return True
        return False

    def _check(self, step: Step) -> None:
        if step not in self.axes:
            if any(x.memory in self.strides for x in (*step.reads, *step.writes)):
                raise Dependent
            return
        (shape, views), axis = _domain(step), self.axes[step]
        if isinstance(step, Compute):
            folded = [k for node in reductions(step.loop.body) for k in node.op.axes]
            if axis in (*folded, *step.loop.serial):
                raise Dependent
        if shape[axis] % self.count or any(y.memory not in self.strides for y in step.writes):
            raise Dependent
        for view, steps in views:
            stride = steps[axis] * (shape[axis] // self.count)
            if view.memory in self.written and stride != self.strides.get(view.memory, 0):
                raise Dependent

    def check_within_example(self, view: View) -> None:
        """Require that the first example's view reaches no element of another's."""
        stride, at = self.strides[view.memory], motion(view)
        if stride <= 0:
            raise Dependent
        whole = stride * self.count
        counts = [x.period + (0 if x.is_ring else x.shift) for x in at.phases]
        axes = zip((*counts, *view.shape), (*at.strides, *view.steps))
        reaches = [(n - 1) * step for n, step in axes if step % whole]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        is_inner = all(abs(step) < stride for step in (*at.strides, *view.steps) if step % whole)
        if not is_inner or at.base % whole + low < 0 or at.base % whole + high >= stride:
            raise Dependent
