"""Running an optimized graph: plan each segment once for each layout, and then replay it."""

from __future__ import annotations

import contextvars
import copy
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.backends.plan.builder import Backend, Plan
from graphc.backends.plan.codegen import Code, finish
from graphc.backends.plan.memory import Kind, Value, known
from graphc.backends.plan.planners import planner_for
from graphc.backends.plan.planners.indexing import check_bounds, indices_to_check
from graphc.compile.segments import Partition, Segment
from graphc.graph import Apply, Constant, FunctionGraph
from graphc.graph.interpreter import perform_purely
from graphc.graph.trace import add_node_context
from graphc.tensor import BatchedDot, Dot, Subtensor
from graphc.tensor.blas import Accumulation, Dot22Scalar
from graphc.tensor.nnet.correlation import CorrelationOp
from graphc.tensor.slicing import select

NodeRunner = Callable[[Apply, Sequence[Any]], Sequence[Any]]

_PLANS_KEPT = 24
_PRODUCTS = (Dot, BatchedDot, Dot22Scalar, Accumulation, CorrelationOp)
_ALL_PLANS: weakref.WeakSet[Plans] = weakref.WeakSet()


def _forget_plans() -> None:
    """A plan holds the queue of a device's threads, which a forked child does not have."""
    for plans in _ALL_PLANS:
        plans.cache.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_plans)


def _has_whole_strides(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or not any(
        stride % value.itemsize for stride in value.strides
    )


class Plans:
    """The plans of one segment."""

    def __init__(
        self, segment: Segment, partition: Partition, backend: Backend, profile: Any
    ) -> None:
        self.segment, self.backend, self.profile = segment, backend, profile
        self.sizes, self.results = partition.sizes, set(partition.fgraph.outputs)
        self.cache: dict[Any, Any] = {}
        self.latest: Any = None
        _ALL_PLANS.add(self)

    def run_new(self, key: Any, *arguments: Any) -> list[Any]:
        if not all(map(_has_whole_strides, arguments)):
            arguments = tuple(x if _has_whole_strides(x) else x.copy() for x in arguments)
            return self.build(arguments)(*arguments)
        self.latest = self.cache[key] = self.build(arguments)
        if len(self.cache) > _PLANS_KEPT:
            del self.cache[next(iter(self.cache))]
        if self.profile:
            self.profile.planned(self.latest)
        results = self.latest(*arguments)
        self.latest.after_first_run()
        return results

    def build(self, arguments: Sequence[Any]) -> Any:
        segment, plan = self.segment, Plan(self.backend)
        plan.uses_blas = any(isinstance(node.op, _PRODUCTS) for node in segment.nodes)
        names = [f"a{k}" for k in range(len(arguments))]
        values = {
            x: plan.constant(np.array(given)) if x in segment.keyed else plan.argument(name, given)
            for x, name, given in zip(segment.inputs, names, arguments)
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
        outputs = [self._handed_over(plan, y, values[y]) for y in segment.outputs]
        return finish(plan, names, outputs, self.profile)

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

    def _handed_over(self, plan: Plan, y: Any, value: Value) -> Value:
        """What leaves a plan needs real memory on its own side, and a result needs its own."""
        plan.node, plan.on_device = y.owner, y.type.device != "host"
        is_borrowed = value.memory.kind in (Kind.CONSTANT, Kind.POSITIONS)
        is_viewed = any(reader == "output" or reader.op.view_map for reader, _ in y.clients)
        if not is_borrowed or not (plan.on_device or is_viewed):
            return value
        distinct = value.view(
            [n if step else min(n, 1) for n, step in zip(value.shape, value.steps)], value.strides
        )
        copied = plan.copied(distinct)
        return copied.view(value.shape, copied.steps)


def _check_before(plan: Plan, barrier: int, node: Apply, inputs: Sequence[Value]) -> None:
    table, positions = indices_to_check(node) or (0, range(0))
    start = len(plan.steps)
    check_bounds(plan, inputs[table].shape, [inputs[k] for k in positions])
    plan.steps[barrier:] = plan.steps[start:] + plan.steps[barrier:start]


def _slice(node: Apply, values: Sequence[Any]) -> list[Any]:
    try:
        return [select(values[0], node.op.pattern, values[1:])]
    except (IndexError, ValueError) as error:
        add_node_context(error, node, values)
        raise


def build_program(
    fgraph: FunctionGraph,
    backend: Backend,
    runner_for: Callable[[Apply], NodeRunner],
    profile: Any = None,
) -> Any:
    """Return the function from a graph's input values to its output values.

    Only one thread may run it at a time. ``runner_for`` says how to run a node with no planner.
    """
    partition, code = Partition(fgraph), Code()
    names = {x: f"x{k}" for k, x in enumerate(fgraph.inputs)}
    quiet = contextvars.Context()
    quiet.run(np.seterr, all="ignore")
    run, all_plans = code.name(quiet.run), []

    def name_of(x: Any) -> str:
        return (
            code.name(x.data)
            if isinstance(x, Constant) and x not in names
            else names.setdefault(x, f"x{len(names)}")
        )

    def listed(variables: Sequence[Any]) -> str:
        return "".join(f"{name_of(x)}, " for x in variables)

    for position in sorted(partition.states_at_risk()):
        code.lines.append(f"x{position} = {code.name(copy.deepcopy)}(x{position})")
    last_reader = {x: part for part in partition.parts for x in part.inputs}
    kept = {*fgraph.inputs, *fgraph.outputs}
    for part in partition.parts:
        if isinstance(part, Segment):
            all_plans.append(plans := Plans(part, partition, backend, profile))
            layouts = [
                f"{names[x]}.shape, {names[x]}.{'tobytes()' if x in part.keyed else 'strides'}, "
                for x in part.inputs
                if x.ndim or x in part.keyed
            ]
            code.lines += [
                f"key = ({''.join(layouts)})",
                f"plan = {code.name(plans.cache.get)}(key)",
            ]
            given = listed(part.inputs)
            call = (
                f"{run}(plan, {given}) if plan else {run}({code.name(plans.run_new)}, key, {given})"
            )
        else:
            runner = _slice if type(part.op) is Subtensor else runner_for(part)
            runner = profile.timed(runner) if profile else runner
            call = f"{code.name(runner)}({code.name(part)}, [{listed(part.inputs)}])"
        if (
            part is partition.parts[-1]
            and part.outputs == fgraph.outputs
            and isinstance(part, Segment)
        ):
            code.lines.append(f"return {call}")
            break
        code.lines.append(f"[{listed(part.outputs)}] = {call}")
        if done := [
            x
            for x in dict.fromkeys(part.inputs)
            if last_reader[x] is part and x not in kept and x in names
        ]:
            code.lines.append(f"del {listed(done)}")
    else:
        code.lines.append(f"return [{listed(fgraph.outputs)}]")
    program: Any = code.function(", ".join(f"x{k}" for k in range(len(fgraph.inputs))))
    program.plans = all_plans
    return program
