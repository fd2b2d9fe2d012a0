"""Turning a loop of elementwise steps inside out, so that each element's states stay in registers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.counters import Phase
from graphc.backends.ir.program.steps import Compute, Step
from graphc.backends.ir.program.storage import Storage, View, layout_key, motion, moved
from graphc.backends.ir.strided import Shape
from graphc.backends.lower.builder import Plan
from graphc.backends.machine import Place
from graphc.backends.schedule.nest import has_indices
from graphc.graph.cloning import substitute
from graphc.scalar import Composite, ScalarType
from graphc.scalar.type import ScalarVariable

_NARROW = 32
"""A wider stack is written faster a whole step at a time."""
_MOST_OPERATIONS = 1 << 32
"""One launch takes all the steps, and cannot be interrupted."""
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
    size, stride = 1, 0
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
    is_long = step.period * size * (1 + body.cost) > _MOST_OPERATIONS
    is_wide = is_stacked and plan.place is Place.HOST and size > _NARROW
    if is_long or is_wide or len(operands) + len(outputs) > _MOST_OPERANDS or not size:
        return None
    stacks = [plan.allocate([step.period if whole else 1, *shape], y.dtype) for y, whole in outputs]
    carries = tuple(range(len(states)))
    loop = Loop((step.period, *shape), body, tuple(operands.values()), tuple(stacks), (0,), carries)
    plan.run(loop)
    return stacks
