"""Slices whose place is known only once the program runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphc import scalar
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.steps import Read, written_by
from graphc.backends.ir.program.storage import Kind, View, known, known_ints, moved
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.size_terms import scalar_terms
from graphc.backends.machine import Place
from graphc.graph import Apply, Constant, Variable
from graphc.scalar.fused import Lookup
from graphc.scalar.type import ScalarVariable
from graphc.tensor import Elemwise, IncSubtensor, Subtensor, TensorVariable
from graphc.tensor.indexing.slicing import fill_pattern

_CHANGES_LENGTH = "the length of a slice in it changes from step to step"


class _Unknown(NamedTuple):
    variable: TensorVariable
    view: View


def scalar_sources(bounds: Sequence[TensorVariable]) -> list[TensorVariable]:
    """List what some scalars are computed from by arithmetic on scalars."""
    found, pending = dict[TensorVariable, bool](), list(bounds)
    while pending:
        if (x := pending.pop()) not in found and not isinstance(x, Constant):
            is_arithmetic = x.owner and isinstance(x.owner.op, Elemwise)
            found[x] = not is_arithmetic
            pending += x.owner.inputs if x.owner and is_arithmetic else []
    return [x for x, is_source in found.items() if is_source]


def _trial_length(plan: Plan, bounds: Sequence[TensorVariable]) -> Size:
    """Try a slice's bounds with two sets of values for what is not known. 0 means they disagree."""
    values = {x: known(plan.views[x]) for x in scalar_sources(bounds)}
    lengths = []
    for base in (2, 7):
        trial: dict[Variable, np.ndarray] = {
            x: np.array(base * (k + 1), x.type.dtype) if value is None else value
            for k, (x, value) in enumerate(values.items())
        }
        start, stop = scalar_terms(bounds, trial)
        lengths.append(stop - start)
    return lengths[0] if lengths[0] == lengths[1] else 0


def _fits(
    start: ScalarVariable, stop: ScalarVariable, length: ScalarVariable, places: ScalarVariable
) -> ScalarVariable:
    return (start >= 0) & (start < places) & scalar.eq(stop - start, length)


def _read(plan: Plan, index: View, places: Size) -> Phase:
    plan.steps.append(Read(plan.node, counter := Counter(), index))
    return Phase(counter, places)


def _index(plan: Plan, index: View, size: Size) -> Phase:
    """Looking a position up checks it, and counts a negative one from the end."""
    checked = plan.allocate((), "int64")
    body = body_of(Lookup(), checked.dtype, index.dtype)
    plan.run(Loop((), body, (plan.positions([size]), index), (checked,)))
    return _read(plan, checked, size)


def _window(plan: Plan, cut: slice, size: Size) -> tuple[Phase, Size]:
    """Guess that a slice keeps its length. If a step proves that wrong, the call starts again."""
    start, stop, outermost = cut.start, cut.stop, plan.outermost
    if not (isinstance(start, _Unknown) and isinstance(stop, _Unknown) and cut.step is None):
        raise NeedsHost(_CHANGES_LENGTH)
    length = _trial_length(plan, [start.variable, stop.variable])
    if not 0 < length <= size:
        raise NeedsHost(_CHANGES_LENGTH)
    if any(storage.kind is Kind.ARGUMENT for storage in written_by(tuple(outermost.steps))):
        raise NeedsHost("a slice in it may be cut short, after an argument has been overwritten")
    fits, places = plan.allocate((), "bool"), size - length + 1
    plan.apply(_fits, fits, start.view, stop.view, plan.size(length), plan.size(places))
    plan.require(fits, functools.partial(NeedsHost, _CHANGES_LENGTH, outermost.node, plan.node))
    return _read(plan, start.view, places), length


def sliced(
    plan: Plan,
    node: Apply[Subtensor | IncSubtensor],
    x: View,
    bounds: Sequence[View],
    spared: int = 0,
) -> View:
    """Return the part of a view that a node's pattern picks, with its last inputs as the bounds.

    The first ``spared`` axes stay whole.
    """
    given = [
        known_ints([view])[0] if view.memory.kind is Kind.CONSTANT else _Unknown(variable, view)
        for variable, view in zip(node.inputs[node.nin - len(bounds) :], bounds)
    ]
    key = [*[slice(None)] * spared, *fill_pattern(node.op.pattern[spared:], given)]
    phases = dict[int, Phase]()
    for axis, entry in enumerate(key):
        parts = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else ()
        with plan.located(Place.HOST):
            if isinstance(entry, _Unknown):
                key[axis], phases[axis] = 0, _index(plan, entry.view, x.shape[axis])
            elif any(isinstance(part, _Unknown) for part in parts):
                phases[axis], length = _window(plan, entry, x.shape[axis])
                key[axis] = slice(length)
    x = plan.in_memory(x) if phases else x
    part = x[tuple(key)]
    for axis, phase in phases.items():
        part = moved(part, phase, x.strides[axis])
    return part
