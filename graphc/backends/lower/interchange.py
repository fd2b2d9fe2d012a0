"""Turning a loop of elementwise steps inside out, so that each element's states stay in registers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.steps import Compute, Repeat, Step
from graphc.backends.ir.program.storage import Storage, View, layout_key, motion, moved
from graphc.backends.ir.sizes import Size
from graphc.backends.ir.strided import Shape
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.kernel_forms import can_launch
from graphc.backends.machine import LONGEST_LAUNCH, Place
from graphc.backends.schedule import plain
from graphc.backends.schedule.nest import has_indices
from graphc.graph.cloning import substitute
from graphc.scalar import Composite, ScalarType
from graphc.scalar.type import ScalarVariable

_NARROW = 32
"""A wider stack is written faster a whole step at a time."""
_MOST_OPERANDS = 24


def _key(view: View) -> tuple[Storage, object]:
    return view.memory, layout_key(view)


def _is_elementwise(step: Step, shape: Shape) -> bool:
    if type(step) is not Compute:
        return False
    loop = step.loop
    is_plain = not (loop.serial or reductions(loop.body) or has_indices(loop.body))
    return is_plain and all(x.shape == shape for x in loop.results) and loop.shape == shape


def _along_steps(view: View, step: Phase) -> View:
    """Give a view a first axis for the steps, in place of moving with them."""
    at = motion(view)
    still = dataclasses.replace(view, offset=at.base)
    size: Size = 1
    stride: Size = 0
    for phase, distance in zip(at.phases, at.strides):
        if phase.counter is step.counter:
            size, stride = step.period, distance
        else:
            still = moved(still, phase, distance)
    return still.view([size, *view.shape], [stride, *view.strides])


def interchanged(
    plan: Plan,
    steps: Sequence[Step],
    step: Phase,
    states: Sequence[tuple[View, View, View]],
    outputs: Sequence[tuple[View, bool]],
) -> list[View] | None:
    """Run the steps as one serial loop if that suits them, and return a stack of each output.

    ``states`` holds each one's first value, its view in the body, and its next value. An output
    says whether all its steps are needed, or only the last.
    """
    shape = states[0][1].shape
    if not all(_is_elementwise(x, shape) for x in steps):
        return None
    loops = [x.loop for x in steps if isinstance(x, Compute)]
    values = {_key(state): ScalarType(state.dtype.name).make_variable() for _, state, _ in states}
    operands = {values[_key(state)]: first[None] for first, state, _ in states}
    changing = {x.memory for loop in loops for x in loop.results} | {x.memory for _, x, _ in states}
    for loop in loops:
        for x in (x for x in loop.operands if _key(x) not in values):
            if x.memory in changing:
                return None
            values[_key(x)] = scalar = ScalarType(x.dtype.name).make_variable()
            operands[scalar] = _along_steps(x, step)
        inputs = dict(zip(loop.body.inputs, [values[_key(x)] for x in loop.operands]))
        made: list[ScalarVariable] = substitute(loop.body.outputs, inputs)
        known = {memory for memory, _ in values}
        if any(y.memory in known and _key(y) not in values for y in loop.results):
            return None
        values.update(zip(map(_key, loop.results), made))
    wanted = [*(y for _, _, y in states), *(y for y, _ in outputs)]
    if any(_key(y) not in values or y.shape != shape for y in wanted):
        return None
    body = Composite(list(operands), [values[_key(y)] for y in wanted])
    size, is_stacked = states[0][1].size, any(is_whole for _, is_whole in outputs)
    is_wide = is_stacked and plan.place is Place.HOST and size > _NARROW
    if is_wide or len(operands) + len(outputs) > _MOST_OPERANDS or not size:
        return None
    stacks = [plan.allocate([step.period if whole else 1, *shape], y.dtype) for y, whole in outputs]
    carries = tuple(range(len(states)))
    loop = Loop((step.period, *shape), body, tuple(operands.values()), tuple(stacks), (0,), carries)
    if not can_launch(loop, plan.machine):
        return None
    each = plain.chain_nanoseconds(1 + body.cost, plan.machine)
    if step.period <= (span := max(int(LONGEST_LAUNCH / each), 1)):
        plan.run(loop)
    else:
        _run_in_stretches(plan, loop, span)
    return stacks


def _run_in_stretches(plan: Plan, loop: Loop, span: int) -> None:
    """Take ``span`` steps in each launch, with the states in memory in between."""
    count, carries = loop.shape[0], len(loop.carries)
    states = [plan.allocate([1, *loop.shape[1:]], x.dtype) for x in loop.operands[:carries]]
    for state, first in zip(states, loop.operands):
        plan.copy(state, first)
    body = Composite(loop.body.inputs, [*loop.body.outputs, *loop.body.outputs[:carries]])

    def stretch(length: Size, shifted: Callable[[View], View]) -> Loop:
        def part(x: View) -> View:
            return shifted(x.view([length, *x.shape[1:]], x.strides)) if x.steps[0] else x

        operands = *states, *map(part, loop.operands[carries:])
        results = *map(part, loop.results), *states
        return Loop((length, *loop.shape[1:]), body, operands, results, (0,), loop.carries)

    phase = Phase(Counter(), (count - 1) // span)
    whole = stretch(span, lambda x: moved(x, phase, span * x.strides[0]))
    plan.steps.append(Repeat(plan.node, phase.counter, phase.period, (Compute(plan.node, whole),)))
    done = phase.period * span
    plan.run(stretch(count - done, lambda x: x.view(x.shape, x.strides, done * x.strides[0])))
