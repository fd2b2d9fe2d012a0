"""What ``function`` was asked for, checked, and the graph that it stands for."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from graphc.compile.io import In, Out
from graphc.control.builders import as_pairs
from graphc.errors import UnusedInputError
from graphc.graph import Constant, FunctionGraph, SharedVariable, Variable
from graphc.graph.cloning import substitute
from graphc.graph.nesting import Nested, is_record, leaves, parts_of, paths, with_leaves
from graphc.graph.stable import Rebuilt
from graphc.graph.trace import describe
from graphc.graph.traversal import ancestors, graph_inputs
from graphc.tensor import TensorType, as_tensor_variable, patternbroadcast

Inputs: TypeAlias = "Nested[Variable | In]"
Outputs: TypeAlias = "Nested[Variable | Out] | None"
Pairs = Mapping[Any, object] | Iterable[tuple[object, object]] | None
Positions: TypeAlias = "Nested[int]"
"""How values are nested: the containers themselves, with each value's position in its place."""


@dataclass(eq=False)
class Definition(Rebuilt):
    """A function before optimization, with its ``givens`` and default updates worked in."""

    inputs: list[In]
    outputs: list[Out]
    updates: list[tuple[Any, Any]]
    returns: Positions
    arguments: list[Positions] | None = None
    """One for each argument, if any of them is nested."""

    def flattened(self, arguments: Sequence[object]) -> list[object]:
        """Turn the arguments of a call into a value for each input, as far as they go."""
        if self.arguments is None:
            return list(arguments)
        if len(arguments) > len(self.arguments):
            raise TypeError(
                f"got {len(arguments)} arguments, but the function takes {len(self.arguments)}"
            )
        values: list[object] = []
        for k, (given, model) in enumerate(zip(arguments, self.arguments)):
            values += [given] if type(model) is int else leaves(given, model, f"bad argument {k}")
        return values

    def labels(self) -> list[str]:
        """Say where each input is among the arguments, such as ``1`` or ``0['bias']``."""
        models = range(len(self.inputs)) if self.arguments is None else self.arguments
        return [path for k, model in enumerate(models) for path in paths(model, str(k))]

    def shared(self) -> list[Any]:
        roots = [*self.results(), *[x for x, _ in self.updates]]
        sources = graph_inputs(roots, [spec.variable for spec in self.inputs])
        return [x for x in sources if isinstance(x, SharedVariable)]

    def results(self) -> list[Any]:
        """List the outputs, the shared variables' updates, and the inputs' own updates."""
        own = [spec.update for spec in self.inputs if spec.update is not None]
        return [*[spec.variable for spec in self.outputs], *[new for _, new in self.updates], *own]

    def graph(self, shared: Sequence[Any]) -> FunctionGraph:
        """Return a private copy of the graph, with one input for each container of state."""
        firsts = {x.container: x for x in reversed(shared)}
        results = substitute(
            self.results(), {x: firsts[x.container] for x in shared if x is not firsts[x.container]}
        )
        states = [x for x in shared if x is firsts[x.container]]
        every = [*[spec.variable for spec in self.inputs], *states]
        fgraph = FunctionGraph(every, results)
        fgraph.shared = set(range(len(self.inputs), len(every)))
        places = {x: position for position, x in enumerate(every)}
        fgraph.updates = {
            len(self.outputs) + k: places[firsts[x.container]]
            for k, (x, _) in enumerate(self.updates)
        }
        fgraph.mutable = {k for k, spec in enumerate(self.inputs) if spec.mutable}
        fgraph.borrowed = {k for k, spec in enumerate(self.outputs) if spec.borrow}
        fgraph.resident = {k for k, spec in enumerate(self.outputs) if spec.device != "host"}
        if states:  # only the host's copy of a shared value can be lent
            fgraph.borrowed -= fgraph.resident
        return fgraph

    def substituted(self, changes: Mapping[Any, Any]) -> Definition:
        new = iter(substitute(self.results(), changes))
        outputs = [replace(spec, variable=next(new)) for spec in self.outputs]
        updates = [
            (changes.get(x, x) if isinstance(changes.get(x), SharedVariable) else x, next(new))
            for x, _ in self.updates
        ]
        inputs = [
            spec if spec.update is None else replace(spec, update=next(new)) for spec in self.inputs
        ]
        return replace(self, inputs=inputs, outputs=outputs, updates=updates)


def _input_specs(inputs: Inputs, allow_downcast: bool | None) -> list[In]:
    if parts_of(inputs) is None:
        raise TypeError(f"the inputs must be a list; write function([{inputs}], ...)")
    specs = [
        x if isinstance(x, In) else In(x, allow_downcast=allow_downcast) for x in leaves(inputs)
    ]
    seen = set()
    for x in (spec.variable for spec in specs):
        if not isinstance(x, Variable):
            raise TypeError(f"an input must be a symbolic variable or an In, got {x!r}")
        if isinstance(x, SharedVariable):
            raise TypeError(
                f"the shared variable {describe(x)} is an input already; leave it out, or replace it through `givens`"
            )
        if isinstance(x, Constant):
            raise TypeError(f"the constant {describe(x)} cannot be an input")
        if x in seen:
            raise UnusedInputError(f"{describe(x)} is among the inputs twice")
        seen.add(x)
    return specs


def _nested_arguments(inputs: Inputs) -> list[Positions] | None:
    """A dict or a dataclass in place of the list of inputs is the only argument."""
    arguments = list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]
    is_flat = all(parts_of(argument) is None for argument in arguments)
    return None if is_flat else with_leaves(arguments, itertools.count())


def _output_specs(outputs: Outputs) -> tuple[list[Out], Positions]:
    if isinstance(outputs, Sequence) and not isinstance(outputs, str) and not is_record(outputs):
        outputs = list(outputs)  # as in Theano, a tuple of outputs gives a list
    nest = [] if outputs is None else outputs
    items = leaves(nest)
    for item in items:
        if not isinstance(item, (Out, Variable)):
            raise TypeError(f"an output must be a symbolic variable or an Out, got {item!r}")
    specs = [item if isinstance(item, Out) else Out(item) for item in items]
    return specs, with_leaves(nest, itertools.count())


def _checked_update(x: Variable, new: object) -> Variable:
    if not isinstance(x, SharedVariable):
        raise TypeError(f"only a shared variable can be updated, got {describe(x)}")
    try:
        if (
            isinstance(x.type, TensorType)
            and isinstance(new, Variable)
            and isinstance(new.type, TensorType)
        ) and (new.type.dtype, new.type.ndim) == (x.type.dtype, x.type.ndim):
            new = patternbroadcast(new, x.type.broadcastable)
        return x.type.filter_variable(new)
    except TypeError as error:
        raise TypeError(
            f"the update of {describe(x)} must have its type: {error}. "
            "Cast it with .astype, or look for a float64 or int64 operand that widened it"
        ) from None


def _resolved_givens(givens: Pairs, strict: bool) -> dict[Any, Any]:
    pairs = as_pairs(givens, "givens")
    if len(dict(pairs)) != len(pairs):
        raise ValueError("a variable is given twice")
    return {
        old: old.type.filter_variable(new) if strict else as_tensor_variable(new)
        for old, new in pairs
    }


def define(
    inputs: Inputs,
    outputs: Outputs,
    updates: Pairs,
    givens: Pairs,
    no_default_updates: bool | Sequence[SharedVariable],
    rebuild_strict: bool,
    allow_input_downcast: bool | None,
    on_unused_input: str,
) -> Definition:
    specs, (results, returns) = _input_specs(inputs, allow_input_downcast), _output_specs(outputs)
    variables, changes = [spec.variable for spec in specs], _resolved_givens(givens, rebuild_strict)
    if replaced := [x for x in variables if x in changes]:
        raise ValueError(f"{describe(replaced[0])} is an input, so `givens` cannot replace it")
    updated: dict[Any, Any] = {}
    for x, new in as_pairs(updates, "updates"):
        if x in updated:
            raise ValueError(f"{describe(x)} is updated twice")
        updated[x] = _checked_update(x, new)
    definition = Definition(
        specs, results, list(updated.items()), returns, _nested_arguments(inputs)
    )

    def sources(roots: Sequence[Any]) -> list[Any]:
        reached = ancestors(roots, [*variables, *changes])
        return [
            *[x for x in reached if x not in changes],
            *ancestors([changes[x] for x in reached if x in changes], variables),
        ]

    pending = sources(definition.results())
    left_out = () if isinstance(no_default_updates, bool) else no_default_updates or ()
    for x in pending if no_default_updates is not True else ():
        if hasattr(x, "default_update") and x not in updated and x not in left_out:
            updated[x] = _checked_update(x, x.default_update)
            pending.extend(sources([updated[x]]))
    definition.updates = list(updated.items())
    if changes:
        new = iter(substitute(definition.results(), changes, rebuild_strict))
        definition.outputs = [replace(spec, variable=next(new)) for spec in results]
        definition.updates = [(x, next(new)) for x in updated]
        definition.inputs = [
            spec if spec.update is None else replace(spec, update=next(new)) for spec in specs
        ]
    _report_unused(variables, set(pending), on_unused_input)
    return definition


def _report_unused(variables: Sequence[Any], used: set[Any], policy: str) -> None:
    if policy not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input is 'raise', 'warn' or 'ignore', got {policy!r}")
    pending = list(used) if policy != "ignore" and not used.issuperset(variables) else []
    for derivative in pending:
        found = ancestors(getattr(derivative, "derived_from", ()), used)
        pending += [x for x in found if x not in used]
        used.update(found)
    for position, x in enumerate(variables):
        if x not in used and policy != "ignore":
            message = f"nothing needs input {position}, {describe(x)}; remove it, or pass on_unused_input='ignore'"
            if policy == "raise":
                raise UnusedInputError(message)
            warnings.warn(message, stacklevel=4)
