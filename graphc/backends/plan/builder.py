"""Collecting the steps of a plan, and choosing between NumPy and a kernel for each loop."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import scalar
from graphc.backends.plan import numpy_steps
from graphc.backends.plan.loop import Loop, body_of, reductions, split
from graphc.backends.plan.memory import Kind, Storage, Value
from graphc.backends.strided import Strided, dense_strides, flat_span, layout_of
from graphc.graph import Apply
from graphc.scalar.fused import identity_of

_SMALLEST_KERNEL = 256
_LAUNCH_NANOSECONDS = 7000


@dataclass(frozen=True)
class Backend:
    """What runs a function's kernels. ``device`` is called only once one is needed."""

    device: Callable[[], Any] = lambda: None
    forced: bool = False
    """Whether each loop that can be a kernel is one, whatever its size."""


@dataclass
class Step:
    """A line of Python. Each ``{}`` stands for an argument: a value's array, or any other object."""

    template: str
    arguments: Sequence[Any]
    node: Apply | None


def _itself(x: Any) -> Any:
    return x


class Plan:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.steps: list[Step] = []
        self.node: Any = None
        """The node being planned."""
        self.on_device = False
        """Whether its results live in the device's own memory."""
        self.uses_blas = False
        """Whether BLAS runs in this plan, so that its threads may be spinning."""

    def argument(self, name: str, example: Any) -> Value:
        on_device = isinstance(example, Strided)
        storage = Storage(Kind.ARGUMENT, 0, on_device, name)
        if on_device:
            value = Strided(storage, example.dtype, example.shape, example.strides)
        else:
            value = layout_of(example, storage)
        low, high = value.span()
        storage.nbytes, storage.whole = (high - low) * value.dtype.itemsize, value
        return value

    def constant(self, array: Any) -> Value:
        flat = flat_span(array := np.asarray(array))
        return layout_of(array, Storage(Kind.CONSTANT, flat.nbytes, source=flat))

    def positions(self, shape: Sequence[int]) -> Value:
        storage = Storage(Kind.POSITIONS, 8 * math.prod(shape))
        return Strided(storage, np.dtype("int64"), tuple(shape), dense_strides(shape))

    def allocate(
        self, shape: Sequence[int], dtype: Any, order: Sequence[int] | None = None
    ) -> Value:
        """Make a temporary; ``order`` lists its axes from the slowest in memory."""
        kind = np.dtype(dtype)
        storage = Storage(Kind.TEMPORARY, math.prod(shape) * kind.itemsize, self.on_device)
        return Strided(storage, kind, tuple(shape), dense_strides(shape, order))

    def step(self, template: str, *arguments: Any, writes: Sequence[Value] = ()) -> None:
        for value in writes:
            value.memory.is_written = True
        self.steps.append(Step(template, arguments, self.node))

    @contextlib.contextmanager
    def located(self, on_device: bool) -> Iterator[None]:
        previous, self.on_device = self.on_device, on_device
        yield
        self.on_device = previous

    def kernel_device(self, size: int, saving: float, loop: Loop | None = None) -> Any:
        """Return the device if a kernel should do work that saves so many nanoseconds on NumPy."""
        worthwhile = size >= _SMALLEST_KERNEL and saving > _LAUNCH_NANOSECONDS
        if not (self.on_device or self.backend.forced or worthwhile):
            return None
        device = self.backend.device()
        if self.on_device or device is None:
            return device
        return device if device.shares_memory and (loop is None or device.can_run(loop)) else None

    def run(self, loop: Loop) -> None:
        """Add the steps that carry out a loop."""
        for node in reductions(loop.body):
            node.op.check(loop.shape)
        if not loop.size:
            self._run_empty(loop)
        elif device := self.kernel_device(loop.size, numpy_steps.saving(loop), loop):
            device.lower(loop, self)
        else:
            numpy_steps.add_steps(loop, self)

    def _run_empty(self, loop: Loop) -> None:
        """Reducing nothing still gives results, and other results may follow from those."""
        for part in split(loop, self.allocate) if reductions(loop.body) else ():
            if part.size:
                self.run(part)
                continue
            for y, result in zip(part.stored, part.results):
                if result.size:
                    self.fill(result, identity_of(y.owner.op.scalar_op, y.owner.op.acc_dtype))

    def apply(self, function: Callable[..., Any], result: Value, *operands: Value) -> None:
        """Compute ``result = function(*operands)``, elementwise, from values of its rank or none."""
        aligned = tuple(x[(None,) * (result.ndim - x.ndim)] for x in operands)
        self.run(
            Loop(result.shape, body_of(function, *[x.dtype for x in operands]), aligned, (result,))
        )

    def copy(self, destination: Value, source: Value) -> None:
        self.apply(_itself, destination, source)

    def add(self, total: Value, amount: Value) -> None:
        self.apply(scalar.add, total, total, amount)

    def fill(self, destination: Value, number: Any) -> None:
        self.copy(destination, self.constant(np.asarray(number).astype(destination.dtype)))

    def copied(self, source: Value, order: Sequence[int] | None = None) -> Value:
        result = self.allocate(source.shape, source.dtype, order)
        self.copy(result, source)
        return result

    def reshape(self, source: Value, shape: Sequence[int]) -> Value:
        """Return a view with another shape, of a copy if the strides allow no other."""
        return source.reshaped(shape) or self.copied(source).view(shape, dense_strides(shape))

    def writable(self, source: Value, in_place: bool) -> Value:
        return source if in_place else self.copied(source, layout_order([source]))


def layout_order(values: Sequence[Value]) -> list[int]:
    """List the axes from slowest to fastest, as the fullest of some equally ranked values has them."""
    model = max(
        values, key=lambda value: math.prod(n for n, step in zip(value.shape, value.steps) if step)
    )
    moving = iter([axis for axis in model.order() if model.steps[axis]])
    return [next(moving) if step else axis for axis, step in enumerate(model.steps)]
