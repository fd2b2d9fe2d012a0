"""Planning a segment once for each layout of its arguments, and finding that plan again."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.backends.opencl.discovery import warn_of_numpy
from graphc.backends.plan.builder import Backend, Plan
from graphc.backends.plan.codegen import Replay, finish
from graphc.backends.plan.memory import Kind, Value, known
from graphc.backends.plan.planners import planner_for
from graphc.backends.plan.planners.indexing import check_bounds, indices_to_check
from graphc.backends.plan.source import Code, listed
from graphc.compile.segments import Partition, Segment
from graphc.errors import DeviceError
from graphc.forking import new_lock
from graphc.graph import Apply
from graphc.graph.interpreter import perform_purely
from graphc.graph.trace import add_node_context
from graphc.tensor import BatchedDot, Dot
from graphc.tensor.blas import Accumulation, Dot22Scalar
from graphc.tensor.nnet.correlation import CorrelationOp

_PLANS_KEPT = 24
_PRODUCTS = (Dot, BatchedDot, Dot22Scalar, Accumulation, CorrelationOp)
_ALL_PLANS: weakref.WeakSet[Plans] = weakref.WeakSet()


def _forget_plans() -> None:
    """A plan holds the queue of a device's threads, which a forked child does not have."""
    for plans in _ALL_PLANS:
        plans.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_plans)


def _has_whole_strides(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or not any(
        stride % value.itemsize for stride in value.strides
    )


def _run_other(plans: weakref.ref[Any], *arguments: Any) -> list[Any]:
    return plans().look_up(*arguments)  # type: ignore[union-attr]


class Plans:
    """The plans of one segment.

    ``run`` is the plan that was used last. It checks that the arguments are laid out as it
    expects, which is quicker than a search, and otherwise hands them to ``look_up``.
    """

    def __init__(
        self, segment: Segment, partition: Partition, backend: Backend, profile: Any
    ) -> None:
        self.segment, self.backend, self.profile = segment, backend, profile
        self.sizes = partition.sizes
        self.names = [f"a{k}" for k in range(len(segment.inputs))]
        self.traits = [
            f"{name}.{trait}"
            for x, name in zip(segment.inputs, self.names)
            if x.ndim or x in segment.keyed
            for trait in ("shape", "tobytes()" if x in segment.keyed else "strides")
        ]
        code = Code()
        code.add(f"return ({listed(self.traits)})")
        self.key_of = code.function(listed(self.names))
        # Without a cycle of references, a dropped function gives its memory back at once.
        self.run_other = functools.partial(_run_other, weakref.ref(self))
        self.lock = new_lock()
        self.clear()
        _ALL_PLANS.add(self)

    def clear(self) -> None:
        self.cache: dict[Any, Replay] = {}
        self.latest: Replay | None = None
        self.run: Callable[..., list[Any]] = self.run_other

    def look_up(self, *arguments: Any) -> list[Any]:
        key = self.key_of(*arguments)
        if replay := self.cache.get(key):
            self.latest, self.run = replay, replay.run
            return replay.run(*arguments)
        if not all(map(_has_whole_strides, arguments)):
            return self.look_up(*[x if _has_whole_strides(x) else x.copy() for x in arguments])
        with self.lock:
            try:
                replay = self._build(key, arguments, self.backend)
            except DeviceError as error:
                if not self.backend.optional:
                    raise
                warn_of_numpy(str(error))
                replay = self._build(key, arguments, Backend())
            self.cache[key] = replay
            self.latest, self.run = replay, replay.run
            if len(self.cache) > _PLANS_KEPT:
                del self.cache[next(iter(self.cache))]
        if self.profile:
            self.profile.planned(replay)
        results = replay.run(*arguments)
        if replay.launches:
            replay.launches[0].device.kernels.save_new()
        return results

    def _build(self, key: tuple[Any, ...], arguments: Sequence[Any], backend: Backend) -> Replay:
        segment, plan, code = self.segment, Plan(backend), Code()
        plan.uses_blas = any(isinstance(node.op, _PRODUCTS) for node in segment.nodes)
        values = {
            x: plan.constant(np.array(given)) if x in segment.keyed else plan.argument(name, given)
            for x, name, given in zip(segment.inputs, self.names, arguments)
        }

        def value_of(x: Any) -> Value:
            return values[x] if x in values else values.setdefault(x, plan.constant(x.data))

        barrier = 0
        for position, node in enumerate(segment.nodes):
            barrier = len(plan.steps) if position == segment.first_write else barrier
            inputs = [value_of(x) for x in node.inputs]
            plan.node, plan.on_device = node, node.outputs[0].type.device != "host"
            try:
                if node in segment.checked_early:
                    _check_before(plan, barrier, node, inputs)
                values.update(zip(node.outputs, self._plan_node(plan, node, inputs)))
            except Exception as error:
                add_node_context(error, node, inputs)
                raise
            if self.profile:
                self.profile.note_traffic(node, inputs, [values[y] for y in node.outputs])
        outputs = [_handed_over(plan, y, values[y]) for y in segment.outputs]
        if changes := [f"{trait} != {code.name(own)}" for trait, own in zip(self.traits, key)]:
            with code.block(f"if {' or '.join(changes)}"):
                code.add(f"return {code.name(self.run_other)}({listed(self.names)})")
        return finish(plan, code, self.names, outputs, self.profile)

    def _plan_node(self, plan: Plan, node: Apply, inputs: Sequence[Value]) -> list[Value]:
        if node in self.sizes and node.op.keeps_small:
            return [plan.constant(y) for y in perform_purely(node, [known(x) for x in inputs])]
        planner = planner_for(node)
        assert planner is not None
        made = planner.function(plan, node, *inputs)
        results = made if isinstance(made, list) else [made]
        for y, value in zip(node.outputs, results):
            if any(fixed not in (None, size) for fixed, size in zip(y.type.shape, value.shape)):
                raise ValueError(f"the result, of shape {value.shape}, is not of type {y.type}")
        return results


def _handed_over(plan: Plan, y: Any, value: Value) -> Value:
    """What leaves a plan needs real memory on its own side, and a result needs its own."""
    plan.node, plan.on_device = y.owner, y.type.device != "host"
    is_borrowed = value.memory.kind in (Kind.CONSTANT, Kind.POSITIONS)
    is_viewed = any(reader == "output" or reader.op.view_map for reader, _ in y.clients)
    if not is_borrowed or not (plan.on_device or is_viewed):
        return value
    distinct = [n if step else min(n, 1) for n, step in zip(value.shape, value.steps)]
    copied = plan.copied(value.view(distinct, value.strides))
    return copied.view(value.shape, copied.steps)


def _check_before(plan: Plan, barrier: int, node: Apply, inputs: Sequence[Value]) -> None:
    table, positions = indices_to_check(node) or (0, range(0))
    start = len(plan.steps)
    check_bounds(plan, inputs[table].shape, [inputs[k] for k in positions])
    plan.steps[barrier:] = plan.steps[start:] + plan.steps[barrier:start]
