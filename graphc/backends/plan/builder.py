"""Collecting the steps of a plan, and choosing between NumPy and a kernel for each loop."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import scalar
from graphc.backends.opencl.launch import Launch
from graphc.backends.plan import numpy_steps
from graphc.backends.plan.loop import Loop, body_of, reductions, split
from graphc.backends.plan.memory import Kind, Storage, Value
from graphc.backends.plan.steps import Step
from graphc.backends.strided import Strided, dense_strides, flat_span, layout_of
from graphc.graph import Apply
from graphc.graph.trace import add_node_context
from graphc.scalar.fused import identity_of

_SMALLEST_KERNEL = 256
_LAUNCH_NANOSECONDS = 7000


@dataclass(frozen=True)
class Backend:
    """What runs a function's kernels. ``device`` is called only once one is needed."""

    device: Callable[[], Any] = lambda: None
    forced: bool = False
    """Whether each loop that can be a kernel is one, whatever its size."""
    optional: bool = False
    """Whether NumPy may stand in if the device stops working."""


@dataclass
class _Undecided:
    """A loop that is not worth a launch of its own, but may be worth a share in one."""

    loop: Loop
    saving: float
    with_numpy: Callable[[], None]
    node: Apply


def _could_share_a_launch(item: Any) -> bool:
    return isinstance(item, _Undecided) or (isinstance(item, Launch) and item.can_share)


def _is_worth_a_launch(size: int, saving: float) -> bool:
    return size >= _SMALLEST_KERNEL and saving > _LAUNCH_NANOSECONDS


def _itself(x: Any) -> Any:
    return x


class Plan:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.steps: list[Any] = []
        """Each a ``Step``, a ``Launch``, or until the plan is settled an undecided loop."""
        self.node: Any = None
        """The node being planned."""
        self.on_device = False
        """Whether its results live in the device's own memory."""
        self.uses_blas = False
        """Whether BLAS runs in this plan, so that its threads may be spinning."""
        self._small_loops_launch: bool | None = None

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

    def _append(self, item: Step | Launch, writes: Sequence[Value]) -> None:
        for value in writes:
            value.memory.is_written = True
        self.steps.append(item)

    def step(self, template: str, *arguments: Any, writes: Sequence[Value] = ()) -> None:
        self._append(Step(template, arguments, self.node), writes)

    def call(self, function: Any, *arguments: Any, writes: Sequence[Value] = ()) -> None:
        self.step("{}(" + "{}, " * len(arguments) + ")", function, *arguments, writes=writes)

    def launch(self, launch: Launch, writes: Sequence[Value]) -> None:
        self._append(launch, writes)

    @contextlib.contextmanager
    def located(self, on_device: bool) -> Iterator[None]:
        previous, self.on_device = self.on_device, on_device
        yield
        self.on_device = previous

    def run(self, loop: Loop) -> None:
        """Add the steps that carry out a loop."""
        for node in reductions(loop.body):
            node.op.check(loop.shape)
        if loop.size:
            with_numpy = functools.partial(numpy_steps.add_steps, loop, self)
            self.choose(loop, numpy_steps.saving(loop), with_numpy)
        else:
            self._run_empty(loop)

    def choose(self, loop: Loop, saving: float, with_numpy: Callable[[], None]) -> None:
        """Make a kernel of a loop that is not empty, or else call ``with_numpy`` to add its steps.

        ``saving`` estimates by how many nanoseconds a kernel that is already running is quicker.
        """
        if self.is_kernel(loop, saving):
            self.backend.device().lower(loop, self)
        elif self.backend.forced or _is_worth_a_launch(loop.size, saving):
            with_numpy()
        elif saving > 0 and self._small_loops_launch is None:
            self.steps.append(_Undecided(loop, saving, with_numpy, self.node))
        elif saving > 0 and self._small_loops_launch:
            self._launch_if_possible(loop, with_numpy)
        else:
            with_numpy()

    def _launch_if_possible(self, loop: Loop, with_numpy: Callable[[], None]) -> None:
        if self._can_launch(loop):
            self.backend.device().lower(loop, self)
        else:
            with_numpy()

    def _can_launch(self, loop: Loop) -> bool:
        device = self.backend.device()
        return bool(device and device.shares_memory and device.can_run(loop))

    def is_kernel(self, loop: Loop, saving: float) -> bool:
        """Say whether ``choose`` makes a kernel of a loop, whatever its neighbours are."""
        is_wanted = self.backend.forced or _is_worth_a_launch(loop.size, saving)
        return self.on_device or (is_wanted and self._can_launch(loop))

    def settled(self) -> list[Step | Launch]:
        """Return the steps. Neighbouring small loops become kernels if together they pay."""
        items, self.steps, self.on_device = self.steps, [], False
        for _, group in itertools.groupby(items, _could_share_a_launch):
            run = list(group)
            small = [item for item in run if isinstance(item, _Undecided)]
            self._small_loops_launch = len(small) < len(run) or _is_worth_a_launch(
                max(item.loop.size for item in small), sum(item.saving for item in small)
            )
            for item in run:
                if not isinstance(item, _Undecided):
                    self.steps.append(item)
                    continue
                self.node = item.node
                try:
                    self.choose(item.loop, item.saving, item.with_numpy)
                except Exception as error:
                    add_node_context(error, item.node)
                    raise
        return self.steps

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
