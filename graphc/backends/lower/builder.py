"""What planners add a program's steps with."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphc import scalar
from graphc.backends.ir.contraction import itself
from graphc.backends.ir.dtypes import FLOAT32, FLOAT64, DType
from graphc.backends.ir.kernel.nodes import Kernel, Pointer, Var
from graphc.backends.ir.loop import Loop, body_of, fold_of, reductions
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.failures import Error, Failure, out_of_range
from graphc.backends.ir.program.steps import (
    Compute,
    HostCall,
    Launch,
    Repeat,
    Step,
    Steps,
)
from graphc.backends.ir.program.storage import Kind, Storage, Symbolic, View, row_at
from graphc.backends.ir.sizes import Real, Size, are_plain, fixed
from graphc.backends.ir.strided import Strided, dense_strides, flat_span, layout_of
from graphc.backends.lower.fission import split
from graphc.backends.machine import Machine, Machines, Place
from graphc.graph import Apply, Variable
from graphc.scalar.fused import Lookup, identity_of
from graphc.scalar.type import ScalarVariable

_SHORT_AXIS = 16


def _is_true(x: ScalarVariable) -> ScalarVariable:
    return scalar.neq(x, 0)


def _in_range_if(table: ScalarVariable, condition: ScalarVariable) -> ScalarVariable:
    return Lookup()(table, scalar.cast(scalar.eq(condition, 0), "int64"))


def home_of(x: Variable) -> Place:
    return Place.HOST if x.type.device == "host" else Place.DEVICE


def constant(array: ArrayLike, dtype: np.dtype | None = None) -> View:
    """Return the view of a constant. An array of objects may hold terms, and needs the ``dtype``."""
    array = np.asarray(array)
    if array.dtype.hasobject and not are_plain(array.flat):
        elements = Symbolic(np.dtype(dtype), tuple(array.flat))
        storage = Storage(Kind.CONSTANT, array.size * elements.dtype.itemsize, elements=elements)
        return Strided(storage, elements.dtype, array.shape, dense_strides(array.shape))
    flat = flat_span(array := np.asarray(array, dtype))
    return layout_of(array, Storage(Kind.CONSTANT, flat.nbytes, elements=flat))


def settled_shape(shape: Sequence[Size]) -> tuple[Size, ...]:
    """Guard the sizes of a small domain."""
    return tuple(shape if any(size > _SHORT_AXIS for size in shape) else map(fixed, shape))


def settled(x: View) -> View:
    """Guard the layout of a small value, so that the work on it can be unrolled."""
    if x.size > _SHORT_AXIS**2 or any(size > _SHORT_AXIS for size in x.shape):
        return x
    strides = [fixed(step) if abs(step) <= _SHORT_AXIS**2 else step for step in x.steps]
    return x.view([*map(fixed, x.shape)], strides)


def _as_seen_by(pointer: Pointer, x: View) -> View:
    """A kernel with compensated sums finds two float32 in the room of a float64."""
    if (pointer.dtype, DType.of(x.dtype)) != (FLOAT32, FLOAT64):
        return x
    strides = (*[2 * stride for stride in x.strides], 1)
    return Strided(x.memory, FLOAT32.numpy, (*x.shape, 2), strides, 2 * x.offset)


def copying(destination: View, source: View) -> Loop:
    """Return the loop that copies a view of the destination's rank."""
    return Loop(destination.shape, body_of(itself, source.dtype), (source,), (destination,))


class Plan:
    """Steps that are being collected for ``node``, whose results live in ``place``."""

    def __init__(
        self, machines: Machines, node: Apply | None = None, place: Place = Place.HOST
    ) -> None:
        self.machines, self.node, self.place = machines, node, place
        self.steps: list[Step] = []
        self.outer: Plan | None = None
        """The plan of the node whose inner graph this one is for."""
        self.views: dict[Variable, View] = {}
        self.error: Error = out_of_range
        """What a kernel that is added raises if it faults."""
        self.is_repeated = False
        """Whether the steps are in a loop."""
        self.is_for_c = False
        """Of the outermost plan: whether its steps must run with no Python."""

    def inner(self, is_repeated: bool) -> Plan:
        plan = Plan(self.machines, self.node, self.place)
        plan.outer, plan.is_repeated = self, self.is_repeated or is_repeated
        return plan

    @property
    def outermost(self) -> Plan:
        return self.outer.outermost if self.outer else self

    @property
    def machine(self) -> Machine:
        return self.machines[self.place]

    def launch(
        self,
        kernel: Kernel,
        views: Mapping[str, View],
        scalars: Mapping[Var, Size],
        nanoseconds: Real,
        groups: Size = 1,
        group_size: int = 1,
        is_plain: bool = False,
    ) -> None:
        """``views`` are by the names of the pointers."""
        given = (
            tuple(_as_seen_by(x, self._addressable(views[x.name])) for x in kernel.pointers),
            tuple(scalars[x] for x in kernel.scalars),
        )
        failures = (Failure(self.error, (self.node,)),)
        self.steps.append(
            Launch(self.node, kernel, *given, groups, group_size, nanoseconds, failures, is_plain)
        )

    constant = staticmethod(constant)

    def size(self, size: Size) -> View:
        return self.sizes([size])[0]

    def sizes(self, sizes: Sequence[Size]) -> View:
        return constant(np.fromiter(sizes, object), np.dtype("int64"))

    def positions(self, shape: Sequence[Size]) -> View:
        storage = Storage(Kind.POSITIONS, 8 * math.prod(shape))
        return Strided(storage, np.dtype("int64"), tuple(shape), dense_strides(shape))

    def allocate(
        self, shape: Sequence[Size], dtype: DTypeLike, order: Sequence[int] | None = None
    ) -> View:
        """Make a temporary; ``order`` lists its axes from the slowest in memory."""
        kind = np.dtype(dtype)
        storage = Storage(Kind.TEMPORARY, math.prod(shape) * kind.itemsize, self.place)
        return Strided(storage, kind, tuple(shape), dense_strides(shape, order))

    def perform(self, inputs: Sequence[View], results: Sequence[View]) -> None:
        """Run the node on the host, when its outputs' shapes are known."""
        given = tuple(map(self._addressable, inputs))
        self.steps.append(HostCall(self.node, given, tuple(results)))

    def _addressable(self, x: View) -> View:
        """Write positions to memory, for a step that cannot compute them."""
        if x.memory.kind is not Kind.POSITIONS:
            return x
        stored = self.copied(self.positions([x.memory.nbytes // x.dtype.itemsize]))
        return stored.view(x.shape, x.strides, x.offset)

    def apart(self, add_steps: Callable[[], object]) -> Steps:
        """Return the steps that a function adds, instead of keeping them."""
        outside, self.steps = self.steps, []
        add_steps()
        inside, self.steps = self.steps, outside
        return tuple(inside)

    @contextlib.contextmanager
    def located(self, place: Place) -> Iterator[None]:
        previous, self.place = self.place, place
        yield
        self.place = previous

    def run(self, loop: Loop) -> None:
        """Add the steps that carry out a loop."""
        for node in reductions(loop.body):
            node.op.check(loop.shape)
        if loop.size:
            self.steps.append(Compute(self.node, loop))
        else:
            self._run_empty(loop)

    def _run_empty(self, loop: Loop) -> None:
        """Reducing nothing still gives results, and other results may follow from those."""
        for part in split(loop, self.allocate) if reductions(loop.body) else ():
            if part.size:
                self.run(part)
                continue
            for y, result in zip(part.stored, part.results):
                if result.size:
                    self.fill(result, identity_of(fold_of(y).scalar_op, fold_of(y).acc_dtype))

    def apply(self, function: Callable[..., object], result: View, *operands: View) -> None:
        """Compute ``result = function(*operands)``, elementwise, from values of its rank or none."""
        aligned = tuple(x[(None,) * (result.ndim - x.ndim)] for x in operands)
        self.run(
            Loop(result.shape, body_of(function, *[x.dtype for x in operands]), aligned, (result,))
        )

    def copy(self, destination: View, source: View) -> None:
        self.run(copying(destination, source[(None,) * (destination.ndim - source.ndim)]))

    def cast(self, destination: View, source: View) -> None:
        is_same = destination.dtype == source.dtype
        self.apply(itself if is_same else scalar.Cast(destination.dtype.name), destination, source)

    def add(self, total: View, amount: View) -> None:
        self.apply(scalar.add, total, total, amount)

    def fill(self, destination: View, number: ArrayLike) -> None:
        self.copy(destination, self.constant(np.asarray(number).astype(destination.dtype)))

    def copied(self, source: View, order: Sequence[int] | None = None) -> View:
        result = self.allocate(source.shape, source.dtype, order)
        self.copy(result, source)
        return result

    def in_memory(self, source: View) -> View:
        """What is known while planning cannot be written to, nor move with a counter."""
        return source if source.memory.is_placed else self.copied(source)

    def truth(self, source: View) -> View:
        """Return a new bool that says whether a scalar is not zero."""
        self.apply(_is_true, result := self.allocate((), "bool"), source)
        return result

    def require(self, condition: View, error: Error) -> None:
        """Add a step that raises unless a scalar is true."""
        table, unread = self.constant([False]), self.allocate((), "bool")
        body = body_of(_in_range_if, table.dtype, condition.dtype)
        loop = Loop((), body, (table, condition), (unread,))
        self.steps.append(Compute(self.node, loop, error))

    def for_each(
        self, count: Size, stacks: Sequence[View], add_steps: Callable[..., object]
    ) -> None:
        """Add a loop over the first axis. The function gets its plan, and stacks of one element."""
        inner, counter = self.inner(is_repeated=True), Counter()
        phase, inner.error = Phase(counter, count), self.error
        add_steps(inner, *[settled(row_at(x, phase) if x.steps[0] else x[0])[None] for x in stacks])
        self.steps.append(Repeat(self.node, counter, phase.period, tuple(inner.steps)))

    def reshape(self, source: View, shape: Sequence[Size]) -> View:
        """Return a view with another shape, of a copy if the strides allow no other."""
        return source.reshaped(shape) or self.copied(source).view(shape, dense_strides(shape))

    def writable(self, source: View, in_place: bool) -> View:
        return source if in_place else self.copied(source, layout_order([source]))


def layout_order(values: Sequence[View]) -> list[int]:
    """List the axes from slowest to fastest, as the fullest of some equally ranked values has them."""
    model = max(
        values, key=lambda value: math.prod(n for n, step in zip(value.shape, value.steps) if step)
    )
    moving = iter([axis for axis in model.order() if model.steps[axis]])
    return [next(moving) if step else axis for axis, step in enumerate(model.steps)]


def fresh_order(plan: Plan, shape: Sequence[Size]) -> list[int]:
    """Order the axes of a result that has no operand to follow.

    A last axis that is short for the whole class would leave a CPU's vectors half empty.
    """
    axes = list(range(len(shape)))
    is_narrow = len(shape) == 2 and are_plain(shape[1:]) and 1 < shape[1] < _SHORT_AXIS
    return (
        axes[::-1]
        if is_narrow and plan.place is Place.HOST and shape[0] >= _SHORT_AXIS**2
        else axes
    )
