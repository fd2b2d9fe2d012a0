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
from graphc.control.builders import as_pairs, is_pair
from graphc.control.hoisting import extreme_factors, hoist
from graphc.control.loop import OpenScan
from graphc.errors import MissingInputError, MissingTestValueError
from graphc.gradient.reverse import as_list
from graphc.graph import Constant, SharedVariable, Variable
from graphc.graph.cloning import substitute
from graphc.graph.eager import fill_test_values, get_test_value
from graphc.graph.nesting import is_record, leaves, paths, tree_map, with_leaves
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
from graphc.tensor.variable import tensor_or_nest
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


def _entries(items: object) -> list[Any]:
    """List the sequences, outputs or non-sequences. Each is a tensor, or a nesting of them."""
    return [tensor_or_nest(item) for item in _listed(items)]


def _with_taps(entry: object, key: str) -> tuple[object, list[int]]:
    """Take apart a dict of ``key`` and ``taps``. Any other dict holds tensors."""
    if isinstance(entry, Mapping) and (
        entry.keys() <= (own := {key, "taps"}) or own <= entry.keys()
    ):
        return tensor_or_nest(entry.get(key)), _listed(entry.get("taps"))
    return entry, []


def _shifted(sequence: Any, tap: int, taps: Sequence[int], backwards: bool) -> TensorVariable:
    sequence, low, high = as_tensor_variable(sequence), min(*taps, 0), max(*taps, 0)
    if sequence.ndim == 0:
        raise TypeError(f"a sequence needs an axis to loop over, got {describe(sequence)}")
    part = sequence if low == high else sequence[tap - low : (tap - high) or None]
    return part[::-1] if backwards else part


def _tapped_sequences(sequences: object, backwards: bool) -> list[object]:
    """Return one shifted sequence for each tap of each sequence."""
    shifted = []
    for entry in _entries(sequences):
        nest, taps = _with_taps(entry, "input")
        for tap in (taps := taps or [0]):
            shifted.append(
                with_leaves(nest, [_shifted(x, tap, taps, backwards) for x in leaves(nest)])
            )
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


def _add_history(loop: OpenScan, first: object, taps: Sequence[int]) -> list[Any]:
    """Give the loop a state for each past step of an output, and return them, the oldest first."""
    if first is None:
        return []
    initial = _first_state(as_tensor_variable(first))
    values = [initial] if taps == [-1] else [initial[k] for k in range(-min(taps))]
    states = [_stand_in(value) for value in values]
    loop.initial.update(zip(states, values))
    loop.following.update(itertools.pairwise(states))
    return states


def _add_outputs(
    loop: OpenScan, outputs_info: object
) -> tuple[list[object], list[list[Any]], list[object]]:
    """Return how each output is nested, the states of each tensor, and the step's arguments."""
    nests, histories, arguments = [], [], []
    for entry in _entries(outputs_info):
        nest, taps = _with_taps(entry, "initial")
        if taps and nest is None:
            raise ValueError("an output with taps needs initial values")
        if max(taps := taps or [-1]) >= 0 or len(set(taps)) < len(taps):
            raise ValueError(f"an output's taps must be negative and distinct, got {taps}")
        own = [_add_history(loop, first, taps) for first in leaves(nest)]
        for tap in taps if any(own) else ():
            arguments.append(with_leaves(nest, [past[tap] if past else None for past in own]))
        nests.append(nest)
        histories += own
    return nests, histories, arguments


def _is_updates(item: object) -> bool:
    if isinstance(item, Mapping):
        return all(isinstance(x, Variable) for x in leaves(list(item)))
    return isinstance(item, (list, tuple)) and all(is_pair(p, SharedVariable) for p in item)


def _items(value: object) -> list[object]:
    """Take apart plain lists and tuples, whose brackets mean nothing in what a step returns."""
    if isinstance(value, (list, tuple)) and not is_record(value) and not _is_updates(value):
        return [item for part in value for item in _items(part)]
    return [value]


def _split_returned(returned: object) -> tuple[list[object], dict[Any, Any], Any]:
    """Sort what a step function returned into outputs, updates and a stopping condition."""
    outputs: list[object] = []
    updates: dict[Any, Any] = {}
    condition = None
    for item in _items(returned):
        if isinstance(item, until):
            condition = as_tensor_variable(item.condition)
        elif _is_updates(item):
            updates.update(as_pairs(item, "updates"))
        elif item is not None:
            outputs.append(item)
    if condition is not None and condition.ndim:
        raise TypeError(f"until needs a scalar, got {describe(condition)}")
    return outputs, updates, condition


def _nested_like(nests: Sequence[object], returned: Sequence[object]) -> list[object]:
    """Arrange a step's outputs as ``outputs_info`` is. A ``None`` there takes any one of them."""
    models = [item for nest in nests for item in _items(nest) if leaves(item)]
    if len(returned) < len(models):  # a named tuple may stand for a plain one
        returned = [x for item in returned for x in (item if isinstance(item, tuple) else [item])]
    if len(returned) != len(models):
        raise ValueError(
            f"the step function returns {len(returned)} outputs, but outputs_info has "
            f"{len(models)}; give None for an output that is not fed back"
        )
    found: list[object] = []
    for position, (item, model) in enumerate(zip(returned, models)):
        where = f"output {position} of the step function"
        found += [item] if model is None else leaves(item, model, where)
    return with_leaves(list(nests), found)


def _next_state(state: Any, value: Any, name: str) -> Any:
    if weakness(value) and not weakness(state):
        value = in_common_dtype([value, state])[0]
    if value.ndim != state.ndim or upcast(value.dtype, state.dtype) != state.dtype:
        raise ValueError(
            f"output {name} of the step function is {value.type}, but its initial state is "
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


def _as_variable(x: object) -> Variable:
    return x if isinstance(x, Variable) else as_tensor_variable(x)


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
    """Build a loop that calls ``fn`` at each step, and return its outputs and its updates.

    A sequence, an output or a non-sequence is a tensor, or a dict, tuple or dataclass of tensors.
    ``fn`` gets such a value nested as it was given, and the results are nested in the same way.
    A list of tensors of equal rank is stacked into one, so use a tuple to keep them apart.

    Args:
        fn: A Python function that builds one step. It is called once, with an element of each
            sequence, then the previous value of each output that is fed back, and then the
            ``non_sequences``. It returns the step's outputs. After them it may return a dict of
            updates for shared variables, and an ``until(condition)`` that ends the loop early.
        sequences: A list of what to loop over, along the first axis. To get the elements at other
            offsets from the current step, give ``dict(input=x, taps=[-1, 0])``.
        outputs_info: A list with an entry for each output of ``fn``: its initial value if it is
            fed back, or else ``None``. To get several earlier values, give
            ``dict(initial=x, taps=[-2, -1])``, where ``x`` has a row for each earlier step.
        non_sequences: A list of values that every step gets unchanged. ``fn`` may also simply use
            variables from outside.
        n_steps: The number of steps, which may be symbolic. The default is the length of the
            shortest sequence.
        truncate_gradient: How many of the last steps a gradient flows back through; -1 is all.
        go_backwards: Whether to take the sequences from their ends. The outputs are still stacked
            in the order of the steps.
        mode: Has no effect. A loop is compiled in the mode of the function that holds it.
        name: Has no effect. Use ``graphc.scope`` to label a loop.
        profile: Has no effect. A loop is profiled with the function that holds it.
        allow_gc: Has no effect. Memory is reused wherever it can be.
        strict: Whether it is an error for ``fn`` to use a shared variable that is not among the
            ``non_sequences``.
        return_list: Whether to return a list even if there is only one output.

    Returns:
        A pair. The first item has each output's values at all steps, stacked along a new first
        axis; it is a list if there are several outputs. The second has the updates of shared
        variables, to be passed to ``function``. Random variables that are made in ``fn`` give
        fresh draws even if you do not pass them.

    Examples:
        >>> import graphc, graphc.tensor as T
        >>> xs = T.dvector("xs")
        >>> def step(x, state):
        ...     return {"sum": state["sum"] + x, "max": T.maximum(state["max"], x)}
        >>> states, updates = graphc.scan(step, [xs], [{"sum": T.zeros(()), "max": xs[0]}])
        >>> graphc.function([xs], states, updates=updates)([1, 3, 2])
        {'sum': array([1., 4., 6.]), 'max': array([1., 3., 3.])}
    """
    shifted = _tapped_sequences(sequences, go_backwards)
    loop = OpenScan(_step_count(n_steps, leaves(shifted)), truncate_gradient=truncate_gradient)
    for sequence in leaves(shifted):
        loop.sequences[element_of(sequence)] = sequence[: loop.n_steps]
    nests, histories, previous = _add_outputs(loop, outputs_info)
    constants = tree_map(_as_variable, _entries(non_sequences))
    elements, given = with_leaves(shifted, loop.sequences), leaves(constants)
    first_new = next(Variable.births)
    returned, updates, loop.condition = _split_returned(fn(*elements, *previous, *constants))
    if nests:
        returned = _nested_like(nests, returned)
        # An output that is not fed back may hold any number of tensors.
        sizes = [len(leaves(part)) for part in leaves(returned, nests)]
        if any(states and size != 1 for states, size in zip(histories, sizes)):
            raise ValueError(
                "the step function returns a nested value for a state that is a tensor"
            )
        histories = [states for states, size in zip(histories, sizes) for _ in range(size)]
    outputs = [as_tensor_variable(y) for y in leaves(returned)]
    names = [path for k, item in enumerate(returned) for path in paths(item, str(k))]
    for position, states in enumerate(histories):
        if states:
            state, value = states[-1], outputs[position]
            loop.following[state] = following = _next_state(state, value, names[position])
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
    stacks = with_leaves(returned, [standing_for(y, stack) for y, stack in zip(outputs, stacks)])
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


def _last(stack: TensorVariable) -> TensorVariable:
    return stack[-1]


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
    return tree_map(_last, stacks), updates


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
    scanned = tree_map(as_tensor_variable, _entries(sequences))
    total, infos = _step_count(n_steps, leaves(scanned)), _entries(outputs_info)

    def block(start: Any, *states: Any) -> Any:
        count, supply = scalar.minimum(save_every_N, total - start), iter(states)
        firsts = [None if info is None else next(supply) for info in infos]
        parts = tree_map(lambda sequence: sequence[start : start + count], scanned)
        stacks, updates = scan(fn, parts, firsts, non_sequences, count, return_list=True)
        return tree_map(_last, stacks), updates

    return scan(block, arange(0, total, save_every_N), infos)
