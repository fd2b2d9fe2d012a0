"""From a segment of a graph, and one call's arguments, to a program for all that are like them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.failures import NeedsHost, out_of_range
from graphc.backends.ir.program.steps import Compute, Multiply, Program, Step, all_steps
from graphc.backends.ir.program.storage import Kind, Symbolic, View, is_same
from graphc.backends.ir.sizes import LEAVES, SizeTable
from graphc.backends.lower.arguments import Argument, argument_view, known_argument
from graphc.backends.lower.blocks import plan_blocks
from graphc.backends.lower.builder import Plan, home_of
from graphc.backends.lower.control import plan_choice, plan_loop, plan_stretch
from graphc.backends.lower.kernel_forms import can_launch
from graphc.backends.lower.partition import Partition, Segment
from graphc.backends.lower.passes import finished
from graphc.backends.lower.planners import planner_for
from graphc.backends.lower.planners.indexing import check_bounds, indices_to_check
from graphc.backends.lower.planners.registry import Planner
from graphc.backends.lower.size_arithmetic import is_known_count, plan_size_arithmetic
from graphc.backends.machine import Machines, Place
from graphc.control.blocks import ScanInBlocks, Stretch
from graphc.control.inner import Conditional
from graphc.control.loop import Scan
from graphc.graph import Apply, Constant, Variable
from graphc.graph.trace import add_node_context

_CONTROL: dict[type, Callable[..., list[View]]] = {
    Stretch: plan_stretch,
    Scan: plan_loop,
    ScanInBlocks: plan_blocks,
    Conditional: plan_choice,
}


def _check_before(plan: Plan, barrier: int, node: Apply, inputs: Sequence[View]) -> None:
    table, positions = indices_to_check(node) or (0, range(0))
    indices = [inputs[k] for k in positions]
    plan.steps[barrier:barrier] = plan.apart(
        lambda: check_bounds(plan, inputs[table].shape, indices)
    )


def _lacks_kernel(step: Step, plan: Plan) -> bool:
    """BLAS multiplies complex matrices faster than a loop does."""
    if not isinstance(step, Compute) or step.place is not Place.HOST:
        return False
    is_complex_product = isinstance(step, Multiply) and DType.of(step.writes[0].dtype).is_complex
    return is_complex_product or not can_launch(step.loop, plan.machines[Place.HOST])


def _planned_or_performed(
    plan: Plan, node: Apply, planner: Planner, inputs: Sequence[View]
) -> list[View]:
    """Add a planner's steps, or if one of them can have no kernel, a call of the op's ``perform``."""
    first = len(plan.steps)
    made = planner.function(plan, node, *inputs)
    results = made if isinstance(made, list) else [made]
    if any(_lacks_kernel(step, plan) for step in all_steps(tuple(plan.steps[first:]))):
        del plan.steps[first:]
        plan.perform(inputs, results)
    return results


@dataclasses.dataclass
class _GraphPlanner:
    partition: Partition
    is_whole: bool = True
    """Whether one program takes all of the graph, so that no size can wait for an earlier one."""

    def plan_node(self, plan: Plan, node: Apply, inputs: Sequence[View]) -> list[View]:
        if node.op.keeps_small and (
            node in self.partition.sizes or (self.is_whole and is_known_count(node, inputs))
        ):
            return plan_size_arithmetic(plan, node, inputs)
        overwritten = [k for (k,) in node.op.destroy_map.values()]
        inputs = [plan.in_memory(x) if k in overwritten else x for k, x in enumerate(inputs)]
        if planner := planner_for(node):
            return _planned_or_performed(plan, node, planner, inputs)
        inner = [_GraphPlanner(g).plan_whole for g in self.partition.inlined[node]]
        how = next(how for kind, how in _CONTROL.items() if isinstance(node.op, kind))
        return how(plan, node, inner, *inputs)

    def plan_nodes(self, plan: Plan, nodes: Sequence[Apply], views: dict[Variable, View]) -> None:
        """Add each node's outputs to ``views``."""
        first_write, plan.views = None, views
        for node in nodes:
            if first_write is None and node in self.partition.tail:
                first_write = len(plan.steps)
            inputs = [_view_of(plan, views, x) for x in node.inputs]
            plan.node, plan.place, plan.error = node, home_of(node.outputs[0]), out_of_range
            try:
                if first_write is not None and self.partition.is_checked_early(node):
                    _check_before(plan, first_write, node, inputs)
                results = self.plan_node(plan, node, inputs)
                for y, view in zip(node.outputs, results):
                    if any(
                        n is not None and n != size for n, size in zip(y.type.shape, view.shape)
                    ):
                        raise ValueError(
                            f"the result, of shape {view.shape}, is not of type {y.type}"
                        )
            except NeedsHost as refusal:
                refusal.node, refusal.culprit = node, refusal.culprit or node
                raise
            except Exception as error:
                if plan.outer and isinstance(error, (AssertionError, IndexError, ValueError)):
                    # Python raises it again, if that graph is ever run.
                    raise NeedsHost("it fails at these shapes", node, node) from error
                add_node_context(error, node, inputs)
                raise
            views.update(zip(node.outputs, results))

    def plan_whole(self, plan: Plan, inputs: Sequence[View]) -> list[View]:
        fgraph = self.partition.fgraph
        self.plan_nodes(plan, self.partition.nodes, views := dict(zip(fgraph.inputs, inputs)))
        return [_view_of(plan, views, y) for y in fgraph.outputs]


def _view_of(plan: Plan, views: dict[Variable, View], x: Variable) -> View:
    if isinstance(x, Constant) and x not in views:
        views[x] = plan.constant(x.data)
    return views[x]


def _handed_over(plan: Plan, y: Variable, view: View) -> View:
    """What leaves a program needs real memory on its own side, and a result needs its own."""
    plan.node, plan.place, flat = y.owner, home_of(y), view.memory.elements
    is_viewed = any(not isinstance(reader, Apply) or reader.op.view_map for reader, _ in y.clients)
    # The driver copies out a constant that follows from sizes.
    is_usable = isinstance(flat, Symbolic) or (flat is not None and not is_viewed)
    if view.memory.is_placed or (is_usable and plan.place is Place.HOST):
        return view
    distinct = [n if step else min(n, 1) for n, step in zip(view.shape, view.steps)]
    copied = plan.copied(view.view(distinct, view.strides))
    return copied.view(view.shape, copied.steps)


def _in_rows(plan: Plan, y: Variable, view: View, earlier: Sequence[View]) -> View:
    """Return a result as all of a temporary of its own, in C's order."""
    plan.node, plan.place, storage = y.owner, Place.HOST, view.memory
    is_own = storage.kind is Kind.TEMPORARY and all(x.memory is not storage for x in earlier)
    return (
        view if is_own and view.nbytes == storage.nbytes and view.is_dense() else plan.copied(view)
    )


def lower(
    segment: Segment,
    partition: Partition,
    arguments: Sequence[Argument],
    machines: Machines,
    is_for_c: bool = False,
) -> Program:
    """Plan a segment and finish its program, or return one that refuses such arguments.

    If it ``is_for_c``, each result is dense, and is either a temporary or the state that it updates.
    """
    plan, sizes = Plan(machines), SizeTable()
    parameters = tuple(
        known_argument(sizes, position, given)
        if x in segment.keyed
        else argument_view(sizes, position, given, x.type.shape)
        for position, (x, given) in enumerate(zip(segment.inputs, arguments))
    )
    views, plan.is_for_c = dict[Variable, View](zip(segment.inputs, parameters)), is_for_c
    try:
        _GraphPlanner(partition, is_for_c).plan_nodes(plan, segment.nodes, views)
    except NeedsHost as refusal:
        for term in sizes.terms if refusal.__cause__ else ():  # an error holds for one layout
            term.is_guard |= term.operator in LEAVES
        without_frames = NeedsHost(refusal.reason, refusal.node, refusal.culprit)
        return Program(parameters, (), (), sizes, without_frames)
    results, updates = list[View](), partition.fgraph.updates
    for position, y in enumerate(segment.outputs):
        view = _view_of(plan, views, y)
        if not is_for_c:
            view = _handed_over(plan, y, view)
        elif not (position in updates and is_same(view, parameters[updates[position]])):
            view = _in_rows(plan, y, view, results)
        results.append(view)
    return finished(Program(parameters, tuple(plan.steps), tuple(results), sizes), machines)
