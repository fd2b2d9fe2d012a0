"""``scan`` and its shorthands: taps, shared updates and stopping, in terms of the plain loop."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import scalar
from graphc.config import change_flags, config
from graphc.control.builders import as_pairs
from graphc.control.hoisting import extreme_factors, hoist
from graphc.control.loop import OpenScan
from graphc.errors import MissingInputError, MissingTestValueError
from graphc.gradient.reverse import as_list
from graphc.graph import Constant, SharedVariable, Variable
from graphc.graph.cloning import substitute
from graphc.graph.eager import fill_test_values, get_test_value
from graphc.graph.trace import describe
from graphc.graph.traversal import ancestors, graph_inputs
from graphc.scalar.dtypes import float_dtypes, upcast
from graphc.tensor import (
    Assert,
    TensorType,
    TensorVariable,
    arange,
    as_tensor_variable,
    patternbroadcast,
)
from graphc.tensor.random.streams import leap
from graphc.tensor.shaping.shapes import as_size, size_at
from graphc.tensor.weak import NARROW, in_common_dtype, standing_for, weak_cast, weakness


class OrderedUpdates(collections.OrderedDict[Any, Any]):
    """Shared variables and their next values. Two sets of updates can be added."""

    def __add__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates([*self.items(), *as_pairs(other, "updates")])

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates([*as_pairs(other, "updates"), *self.items()])


@dataclass
class until:
    """Returned last by a step function: the loop stops after the step that makes it true."""

    condition: Any


def _stand_in(outer: Any) -> Any:
    """Make the body's variable for a state, with the test value of its first value."""
    inner = standing_for(outer, TensorType(outer.dtype, outer.broadcastable)(outer.name))
    if config.compute_test_value != "off":
        with contextlib.suppress(MissingTestValueError):
            inner.tag.test_value = get_test_value(outer)
    return inner


def element_of(sequence: TensorVariable) -> TensorVariable:
    """Make the body's variable for a sequence, with the test value of its first element."""
    kind = sequence.type.clone(shape=sequence.type.shape[1:])
    inner = standing_for(sequence, kind())
    if config.compute_test_value != "off":
        with contextlib.suppress(MissingTestValueError):
            value = get_test_value(sequence)
            inner.tag.test_value = (
                value[0, ...] if len(value) else np.zeros(value.shape[1:], kind.dtype)
            )
    return inner


def _listed(items: Any) -> list[Any]:
    return [] if items is None else as_list(items)


def _tapped_sequences(sequences: Any, backwards: bool) -> list[Any]:
    """Return one shifted sequence for each tap of each sequence."""
    shifted = []
    for entry in _listed(sequences):
        spec = entry if isinstance(entry, Mapping) else {"input": entry}
        sequence, taps = as_tensor_variable(spec["input"]), _listed(spec.get("taps")) or [0]
        if sequence.ndim == 0:
            raise TypeError(f"a sequence needs an axis to loop over, got {describe(sequence)}")
        low, high = min(*taps, 0), max(*taps, 0)
        for tap in taps:
            part = sequence if low == high else sequence[tap - low : (tap - high) or None]
            shifted.append(part[::-1] if backwards else part)
    return shifted


def _step_count(n_steps: Any, sequences: Sequence[Any]) -> Any:
    lengths = [size_at(sequence, 0) for sequence in sequences]
    if n_steps is None:
        if not lengths:
            raise ValueError("scan needs sequences, or n_steps")
        return functools.reduce(scalar.minimum, lengths)
    count = as_size(n_steps)
    check = Assert("n_steps is more than a sequence's length", "ValueError")
    return check(count, *[count <= length for length in lengths]) if lengths else count


def _first_state(x: TensorVariable) -> TensorVariable:
    """A count or a scalar that starts from a literal may grow at every step, so it starts wide."""
    if not weakness(x):
        return x
    if x.dtype in NARROW:
        return weak_cast(x, "int64")
    return weak_cast(x, upcast(x.dtype, "floatX")) if x.dtype in float_dtypes and not x.ndim else x


def _add_history(loop: OpenScan, info: Any) -> tuple[list[Any], list[Any]]:
    """Give the loop a state for each past step of an output; return them, and the tapped ones."""
    spec = info if isinstance(info, Mapping) else {"initial": info}
    if spec.get("initial") is None:
        if spec.get("taps"):
            raise ValueError("an output with taps needs initial values")
        return [], []
    initial, taps = (
        _first_state(as_tensor_variable(spec["initial"])),
        _listed(spec.get("taps")) or [-1],
    )
    if max(taps) >= 0 or len(set(taps)) < len(taps):
        raise ValueError(f"an output's taps must be negative and distinct, got {taps}")
    values = [initial] if taps == [-1] else [initial[k] for k in range(-min(taps))]
    states = [_stand_in(value) for value in values]
    loop.initial.update(zip(states, values))
    loop.following.update(itertools.pairwise(states))
    return states, [states[tap] for tap in taps]


def _split_returned(returned: Any) -> tuple[list[Any], dict[Any, Any], Any]:
    """Sort what a step function returned into outputs, updates and a stopping condition."""

    def is_updates(item: Any) -> bool:
        return isinstance(item, Mapping) or (
            isinstance(item, (list, tuple))
            and all(
                isinstance(p, (list, tuple)) and len(p) == 2 and isinstance(p[0], SharedVariable)
                for p in item
            )
        )

    outputs: list[Any] = []
    updates: dict[Any, Any] = {}
    condition = None
    pending = [returned]
    while pending:
        item = pending.pop()
        if isinstance(item, until):
            condition = as_tensor_variable(item.condition)
        elif is_updates(item):
            updates.update(as_pairs(item, "updates"))
        elif isinstance(item, (list, tuple)):
            pending.extend(reversed(item))
        elif item is not None:
            outputs.append(as_tensor_variable(item))
    if condition is not None and condition.ndim:
        raise TypeError(f"until needs a scalar, got {describe(condition)}")
    return outputs, updates, condition


def _next_state(state: Any, value: Any, position: int) -> Any:
    if weakness(value) and not weakness(state):
        value = in_common_dtype([value, state])[0]
    if value.ndim != state.ndim or upcast(value.dtype, state.dtype) != state.dtype:
        raise ValueError(
            f"output {position} of the step function is {value.type}, but its initial state is "
            f"{state.type}; a state must keep its dtype and rank, so cast one of them"
        )
    return patternbroadcast(weak_cast(value, state.dtype), state.broadcastable)


def _carry_shared(
    loop: OpenScan, updates: dict[Any, Any], listed: Sequence[Variable], first_new: int
) -> dict[Any, Any]:
    """Make a state of each shared variable that a step updates, and return those states."""
    pending = graph_inputs([*loop.results(), *updates.values()], listed)
    for x in pending:
        # A random variable that was made outside the step function is drawn once, outside.
        if hasattr(x, "default_update") and x not in updates and x.birth >= first_new:
            updates[x] = x.default_update
            pending.extend(graph_inputs([x.default_update], listed))
    states = {x: x.type.make_variable(x.name) for x in updates}
    for x, state in states.items():
        loop.initial[state], loop.following[state] = x, x.type.filter_variable(updates[x])
    # A computed non-sequence keeps its value, even if the loop updates what it is computed from.
    loop.set_results(substitute(loop.results(), states, blockers=listed), len(loop.emitted))
    return states


def _from_outside(loop: OpenScan, first_new: int) -> list[Variable]:
    """List what the body reads that was made before it, or is a leaf, and is none of its own."""
    own, results = {*loop.sequences, *loop.initial}, loop.results()
    older = {x for x in ancestors(results) if x.birth < first_new or x.owner is None} - own
    return [x for x in ancestors(results, older) if x in older and not isinstance(x, Constant)]


def _build(loop: OpenScan, first_new: int) -> tuple[dict[Any, Any], list[Any]]:
    loop.invariants = {x: x for x in _from_outside(loop, first_new)}
    known = [loop.n_steps, *loop.sequences.values(), *loop.initial.values(), *loop.invariants]
    with change_flags(compute_test_value="off"):
        hoist(loop, pinned=extreme_factors(loop))
        finals, stacks = loop.build()
    fill_test_values([*finals.values(), *stacks], known)
    return finals, stacks


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: bool = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
) -> tuple[Any, OrderedUpdates]:
    """Build a loop, and return its stacked outputs and the updates of its shared variables.

    ``fn`` gets each sequence's taps, each output's past values, and the ``non_sequences``. It
    returns outputs, and optionally updates and an ``until``. A sequence may be given as
    ``dict(input=, taps=)``, and an output as its first value, ``dict(initial=, taps=)`` or ``None``.
    With ``strict``, ``fn`` may use a shared variable only through the ``non_sequences``.
    The loop is compiled in the mode of the function that holds it. Pass the updates on to that
    function; random variables made in ``fn`` give fresh draws even if you do not.
    """
    shifted = _tapped_sequences(sequences, go_backwards)
    loop = OpenScan(_step_count(n_steps, shifted), truncate_gradient=truncate_gradient)
    for sequence in shifted:
        loop.sequences[element_of(sequence)] = sequence[: loop.n_steps]
    histories = [_add_history(loop, info) for info in _listed(outputs_info)]
    given = [
        x if isinstance(x, Variable) else as_tensor_variable(x) for x in _listed(non_sequences)
    ]
    tapped = [state for _, taps in histories for state in taps]
    first_new = next(Variable.births)
    outputs, updates, loop.condition = _split_returned(fn(*loop.sequences, *tapped, *given))
    if histories and len(histories) != len(outputs):
        raise ValueError(
            f"the step function returns {len(outputs)} outputs, but outputs_info has "
            f"{len(histories)}; give None for an output that is not fed back"
        )
    for position, (states, _) in enumerate(histories):
        if states:
            state, value = states[-1], outputs[position]
            loop.following[state] = following = _next_state(state, value, position)
            # A literal's width is not to show in the results of a step in single precision.
            is_single = weakness(state) and value.dtype == "float32" and not weakness(value)
            outputs[position] = value if is_single and state.dtype == "float64" else following
    loop.emitted = outputs
    if strict:
        for x in graph_inputs([*outputs, *updates.values()], given):
            if isinstance(x, SharedVariable) and x not in given and x.birth < first_new:
                raise MissingInputError(f"with strict=True, {describe(x)} must be in non_sequences")
    shared_states = _carry_shared(loop, updates, given, first_new)
    finals, stacks = _build(loop, first_new)
    stacks = [standing_for(y, stack) for y, stack in zip(outputs, stacks)]
    for x in shared_states:
        if x.birth >= first_new:
            leap(x)
    results = stacks if return_list or len(stacks) > 1 else stacks[0] if stacks else None
    # As in Theano, the updates come in the order in which a step reads their variables.
    read = [x for x in graph_inputs([*outputs, *updates.values()]) if x in shared_states]
    return results, OrderedUpdates({x: finals[shared_states[x]] for x in [*read, *shared_states]})


def map(
    fn: Callable[..., Any],
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> Any:
    """Apply ``fn`` to each element of the sequences. Other arguments are those of ``scan``."""
    return scan(fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards)


def reduce(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> Any:
    """Like ``scan``, but return only the last value of each output."""
    stacks, updates = scan(fn, sequences, outputs_info, non_sequences, go_backwards=go_backwards)
    return [stack[-1] for stack in stacks] if isinstance(stacks, list) else stacks[-1], updates


def foldl(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
) -> Any:
    """``reduce``, from the first element to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences)


def foldr(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
) -> Any:
    """``reduce``, from the last element to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, go_backwards=True)


def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    name: str | None = None,
    n_steps: Any = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> tuple[Any, OrderedUpdates]:
    """Like ``scan``, but keep only every Nth step and the last; a gradient recomputes the rest."""
    scanned = [as_tensor_variable(sequence) for sequence in _listed(sequences)]
    total, infos = _step_count(n_steps, scanned), _listed(outputs_info)

    def block(start: Any, *states: Any) -> Any:
        count, supply = scalar.minimum(save_every_N, total - start), iter(states)
        firsts = [None if info is None else next(supply) for info in infos]
        parts = [sequence[start : start + count] for sequence in scanned]
        stacks, updates = scan(fn, parts, firsts, non_sequences, count, return_list=True)
        return [stack[-1] for stack in stacks], updates

    return scan(block, arange(0, total, save_every_N), infos)
