"""Which loops can be kernels, and for which that pays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from graphc import scalar
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.complex_numbers import is_complex, real_body
from graphc.backends.machine import Costs, Machine
from graphc.backends.maths.scalar_ops import has_expression
from graphc.scalar import Cast, Composite
from graphc.scalar.fused import Lookup, Put, Reduce

DOUBLES = ("float64", "complex128")

# NumPy's times in nanoseconds: for a call, for an element, and for each unit of an op's cost.
_UFUNC = 500, 0.1, 0.07
_PYTHON_FUNCTION = 2000, 0.6, 0.1
_RUN_START, _SHORTEST_RUN = 8, 4
"""NumPy is slow to start on each run of adjacent elements."""
_KERNEL_ELEMENT = 0.17
_THREADED_SIZE, _THREADED_GAIN = 1 << 18, 0.1


def saving_over_ufuncs(loop: Loop) -> float:
    """Estimate how many nanoseconds longer NumPy takes than a kernel that is already running."""
    calls = each = 0.0
    for op in (node.op for node in loop.body.nodes):
        is_ufunc = isinstance(op, Cast) or isinstance(getattr(op, "function", None), np.ufunc)
        call, element, unit = _UFUNC if is_ufunc else _PYTHON_FUNCTION
        calls, each = calls + call, each + element + unit * op.cost
    size = loop.size
    if len(loop.shape) > 1 and not all(x.size in (1, size) and x.is_dense() for x in loop.operands):
        runs = (n for y in loop.results for n, step in zip(y.shape, y.steps) if step == 1)
        each += _RUN_START / max(min(runs, default=1), _SHORTEST_RUN)
    return calls + size * (
        max(each - _KERNEL_ELEMENT, 0) + _THREADED_GAIN * (size > _THREADED_SIZE)
    )


@functools.lru_cache(maxsize=4096)
def has_kernel_form(body: Composite, fp64: bool) -> bool:
    if is_complex(body):
        try:
            body = real_body(body)
        except NotImplementedError:
            return False
    values = [*body.inputs, *(x for node in body.nodes for x in (*node.inputs, node.out))]
    if not fp64 and any(x.dtype in DOUBLES for x in values):
        return False
    for node in body.nodes:
        if isinstance(node.op, Reduce):
            if not fp64 and node.op.acc_dtype in DOUBLES and node.op.scalar_op != scalar.add:
                return False
        elif not isinstance(node.op, (Lookup, Put)) and not has_expression(node, fp64):
            return False
    return True


@dataclass(frozen=True)
class LaunchPolicy:
    """``machine`` gives the one for the device's own memory, or else for the host's."""

    machine: Callable[[bool], Machine | None] = lambda on_device: None
    costs: Costs = field(default_factory=Costs)
    """Those of a launch on the host's memory."""
    is_forced: bool = False
    """Whether each loop that can be a kernel is one, whatever its size."""
    is_one_off: bool = False
    """Whether the program may run only once, so that building kernels seldom pays."""

    def for_work(self, has_loop: bool, has_many_nodes: bool) -> LaunchPolicy:
        """Loops, and whatever native code can run as one call, are kernels throughout."""
        is_cheap = self.costs.launch_nanoseconds < _PYTHON_FUNCTION[0]
        is_whole = not self.is_one_off and (has_loop or (is_cheap and has_many_nodes))
        return replace(self, is_forced=self.is_forced or is_whole)

    def pays(self, size: Size, saving: float) -> bool:
        costs = self.costs
        return self.is_forced or (
            size >= costs.smallest_launch and saving > costs.launch_nanoseconds
        )

    def can_launch(self, loop: Loop) -> bool:
        """Say whether a kernel can run a loop on the host's memory."""
        machine = self.machine(False)
        if not (machine and machine.shares_memory and has_kernel_form(loop.body, machine.fp64)):
            return False
        views = (*loop.operands, *loop.results)
        return all(view.memory.nbytes <= machine.largest_allocation for view in views)

    def launches_alone(self, loop: Loop, saving: float) -> bool:
        """Say whether a loop becomes a kernel, whatever its neighbours are."""
        on_device = loop.results[0].memory.on_device
        return on_device or (self.pays(loop.size, saving) and self.can_launch(loop))
