"""``vmap``, ``vectorize_graph`` and ``vectorize``."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from graphc import scalar
from graphc.batching import branches, inner_graphs  # noqa: F401  (importing them registers them)
from graphc.batching.batcher import Batcher, Tensors
from graphc.config import change_flags
from graphc.control.builders import as_pairs, graph_replace
from graphc.control.scanning import element_of
from graphc.graph import SharedVariable, Variable
from graphc.graph.eager import fill_test_values
from graphc.graph.nesting import Nested, leaves, matching_parts, parts_of, with_leaves
from graphc.graph.trace import describe
from graphc.graph.traversal import ancestors, graph_inputs, toposort
from graphc.tensor import Assert, TensorVariable, as_tensor_variable, moveaxis, unbroadcast
from graphc.tensor.random.streams import is_random_state, split_state
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.variable import TensorLike

Nest = TypeVar("Nest", bound="Nested[TensorVariable]")
Replacements = Mapping[TensorVariable, TensorVariable]


def map_examples(
    outputs: Tensors, given: Replacements, states: Collection[TensorVariable] = ()
) -> list[TensorVariable]:
    """Return each output for all examples, which lie along the first axis of the replacements.

    Each example draws numbers of its own from the random ``states``.
    """
    size, *others = [size_at(x, 0) for x in given.values()]
    check = Assert("the mapped axes differ in length", "ValueError")
    agree = [scalar.eq(size, other) for other in others]
    twins = {
        old: unbroadcast(check(new, *agree) if agree else new, 0) for old, new in given.items()
    }
    twins |= {state: split_state(state, size) for state in states}
    with change_flags(compute_test_value="off"):
        batcher = Batcher(twins, size)
        batcher(outputs)
        results = [batcher.spread(y) for y in outputs]
    fill_test_values(results, list(twins.values()))
    return results


def _axis_of_each(axes: object, values: object, what: str) -> list[int | None]:
    """An axis that stands for a whole container holds for all that is in it."""
    if parts_of(axes) is None:
        return leaves(axes) * len(leaves(values))
    try:
        pairs = matching_parts(axes, values)
    except ValueError:
        raise ValueError(f"{what}={axes!r} is not nested like {values!r}") from None
    return [axis for own, part in pairs for axis in _axis_of_each(own, part, what)]


def _new_states(outputs: Tensors, first_new: int) -> list[TensorVariable]:
    return [x for x in graph_inputs(outputs) if is_random_state(x) and x.birth >= first_new]


def _updated_variables(returned: Nested[object]) -> list[SharedVariable | None]:
    """For each leaf, the shared variable that it is an update of, or ``None``."""
    if (parts := parts_of(returned)) is None:
        return [None]
    return [
        updated
        for key, part in parts.items()
        for updated in ([key] if isinstance(key, SharedVariable) else _updated_variables(part))
    ]


def vmap(
    fn: Callable[..., object],
    in_axes: Nested[int | None] = 0,
    out_axes: Nested[int | None] = 0,
) -> Callable[..., Nested[TensorVariable]]:
    """Turn a function of one example into a function of a batch, with no loop.

    The new function takes arguments with one more axis, along which the examples lie, and gives
    results with one more axis. Its keyword arguments are mapped along their first axis. Random
    variables that ``fn`` makes are drawn anew for each example.

    Args:
        fn: A Python function that builds the graph for one example. Its arguments and results
            are tensors, or lists, tuples, dicts and dataclasses of them.
        in_axes: The axis of each argument along which the examples lie. One number holds for all
            arguments, and a tuple has an entry for each. ``None`` marks an argument that all
            examples share. An entry may be nested like its argument.
        out_axes: Where that axis goes in each result, in the same form. ``None`` marks a result
            that is the same for all examples.

    Examples:
        >>> import graphc, graphc.tensor as T
        >>> w, rows = T.dvector("w"), T.dmatrix("rows")
        >>> def gradient(w, row):
        ...     return graphc.grad((w @ row) ** 2, w)
        >>> per_example = graphc.vmap(gradient, in_axes=(None, 0))(w, rows)
        >>> per_example.eval({w: [1, 1], rows: [[1, 0], [1, 2]]})
        array([[ 2.,  0.],
               [ 6., 12.]])
    """

    @functools.wraps(fn)
    def mapped(*arguments: object, **named: object) -> Nested[TensorVariable]:
        axes = _axis_of_each(in_axes, arguments, "in_axes") + [0] * len(leaves(named))
        given, examples = {}, leaves([arguments, named])
        for k, axis in enumerate(axes):
            if axis is not None and examples[k] is not None:
                batch = moveaxis(as_tensor_variable(examples[k]), axis, 0)
                examples[k] = example = element_of(batch)
                given[example] = batch
        if not given:
            raise ValueError("vmap needs an argument to map over; every one of in_axes is None")
        first_new = next(Variable.births)
        arguments, named = with_leaves([arguments, named], examples)
        returned = fn(*arguments, **named)
        outputs = [None if y is None else as_tensor_variable(y) for y in leaves(returned)]
        present = [y for y in outputs if y is not None]
        states = _new_states(present, first_new)
        batches = dict(zip(present, map_examples(present, given, states)))

        def result(
            y: TensorVariable, axis: int | None, updated: SharedVariable | None
        ) -> TensorVariable:
            if updated is not None and is_random_state(updated) and updated.birth >= first_new:
                return updated.default_update
            if axis is not None and updated is None:
                return moveaxis(batches[y], 0, axis)
            (common,) = Batcher(given, size_at(batches[y], 0))([y])
            if common.ndim > y.ndim or not set(states).isdisjoint(graph_inputs([y])):
                why = "its out_axes is None" if updated is None else f"it updates {updated}"
                raise ValueError(f"{describe(y)} differs between examples, but {why}")
            return common

        details = zip(
            outputs, _axis_of_each(out_axes, returned, "out_axes"), _updated_variables(returned)
        )
        results = [None if y is None else result(y, axis, key) for y, axis, key in details]
        return with_leaves(returned, results)

    return mapped


def _map_leading_axes(
    outputs: Tensors, given: Replacements, states: Collection[TensorVariable]
) -> list[TensorVariable]:
    """Map over the axes that each replacement has in excess, broadcasting them as NumPy does."""
    depth = max((new.ndim - old.ndim for old, new in given.items()), default=0)
    if not depth:
        return graph_replace(list(outputs), given, strict=False)
    mapped, inner = {}, dict(given)
    for old, new in given.items():
        if new.ndim - old.ndim == depth:
            inner[old] = new[0] if new.broadcastable[0] else element_of(new)
            mapped.update({} if new.broadcastable[0] else {inner[old]: new})
    results = _map_leading_axes(outputs, inner, states)
    return map_examples(results, mapped, states) if mapped else [y[None] for y in results]


def _states_behind(outputs: Tensors, replaced: Collection[Variable]) -> list[TensorVariable]:
    """Find the random states of the draws, and of the loops, that depend on what is replaced."""
    affected, states = set(replaced), dict[TensorVariable, None]()
    for node in toposort(outputs, replaced):
        if not affected.isdisjoint(node.inputs):
            affected.update(node.outputs)
            own = [vars(y)["rng"] for y in node.outputs if hasattr(y, "rng")]
            states.update(dict.fromkeys([*own, *filter(is_random_state, node.inputs)]))
    return list(states)


def vectorize_graph(outputs: Nest, replace: Mapping[TensorVariable, TensorLike]) -> Nest:
    """Rebuild a graph on replacements that have more leading axes, which broadcast together.

    Outputs that depend on such a replacement gain those axes. A random variable whose parameters
    or size depend on one is drawn anew for each example.
    """
    given = {old: as_tensor_variable(new) for old, new in as_pairs(replace, "replace")}
    for old, new in given.items():
        if new.ndim < old.ndim:
            raise ValueError(f"{describe(new)} has fewer axes than {describe(old)}")
    results = leaves(outputs)
    sources = [frozenset(given.keys() & ancestors([y], given)) for y in results]
    for group in dict.fromkeys(sources):
        places = [k for k, own in enumerate(sources) if own == group]
        part, used = [results[k] for k in places], {x: given[x] for x in given if x in group}
        for k, twin in zip(places, _map_leading_axes(part, used, _states_behind(part, used))):
            results[k] = twin
    return with_leaves(outputs, results)


def _core_axes(side: str) -> list[list[str]]:
    return [re.findall(r"\w+", group) for group in re.findall(r"\((.*?)\)", side)]


def vectorize(
    func: Callable[..., object], signature: str | None = None
) -> Callable[..., Nested[TensorVariable]]:
    """Like ``numpy.vectorize``: apply a function of scalars over axes that broadcast together.

    With a ``signature`` such as ``"(m,n),(n)->(m)"``, it is a function of the last axes instead.
    """
    side = r"\((\w+(,\w+)*)?\)(,\((\w+(,\w+)*)?\))*"
    if signature is not None and not re.fullmatch(f"{side}->{side}", signature.replace(" ", "")):
        raise ValueError(f"a signature looks like '(m,n),(n)->(m)', got {signature!r}")
    takes, gives = map(_core_axes, signature.split("->")) if signature else (None, None)

    @functools.wraps(func)
    def vectorized(*arguments: TensorLike) -> Nested[TensorVariable]:
        batches = [as_tensor_variable(x) for x in arguments]
        cores = [[]] * len(batches) if takes is None else takes
        if len(cores) != len(batches) or any(x.ndim < len(c) for x, c in zip(batches, cores)):
            raise ValueError(f"{signature!r} does not fit {[x.type for x in batches]}")
        batches = _with_equal_sizes(batches, cores)
        examples = batches
        while any(x.ndim > len(core) for x, core in zip(examples, cores)):
            examples = [element_of(x) if x.ndim > len(c) else x for x, c in zip(examples, cores)]
        first_new = next(Variable.births)
        returned = func(*examples)
        outputs = [as_tensor_variable(y) for y in leaves(returned)]
        if [y.ndim for y in outputs] != (
            [0] * len(outputs) if gives is None else [*map(len, gives)]
        ):
            kinds = [y.type for y in outputs]
            raise ValueError(f"the function returns {kinds}, but the signature is {signature!r}")
        given = {x: batch for x, batch in zip(examples, batches) if x is not batch}
        results = _map_leading_axes(outputs, given, _new_states(outputs, first_new))
        return with_leaves(returned, results)

    return vectorized


def _with_equal_sizes(batches: Tensors, cores: Sequence[Sequence[str]]) -> list[TensorVariable]:
    sizes: dict[str, TensorVariable] = {}
    agree = [
        scalar.eq(size, sizes[name])
        for x, core in zip(batches, cores)
        for axis, name in enumerate(core, -len(core))
        if (size := size_at(x, axis)) is not sizes.setdefault(name, size)
    ]
    check = Assert("axes of one name in the signature differ in size", "ValueError")
    return [check(x, *agree) if agree else x for x in batches]
