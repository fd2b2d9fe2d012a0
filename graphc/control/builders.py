"""Making graphs from graphs, and ops from graphs and from Python functions."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphc.control.inner import Evaluator, InnerGraph, InnerGraphOp
from graphc.control.sizes import inferred_sizes
from graphc.errors import MissingInputError
from graphc.gradient.forward import transposed_tangents, without_markers
from graphc.gradient.masked import KeepsMasks, Masked, zero_gradient
from graphc.gradient.reverse import as_list, backpropagate_masked
from graphc.graph import Apply, Constant, Op, SharedVariable, Variable
from graphc.graph.cloning import substitute
from graphc.graph.nesting import Nested, leaves, with_leaves
from graphc.graph.op import Cells, Shapes, apply_shape_rule
from graphc.graph.trace import describe
from graphc.graph.traversal import ancestors, graph_inputs
from graphc.tensor import as_tensor_variable
from graphc.tensor.variable import TensorLike, TensorVariable
from graphc.tensor.weak import standing_for

Rule = Callable[..., Any]
Override = str | Rule | Variable | list[str | Rule | Variable]


def is_pair(item: object, kind: type) -> bool:
    """Say whether something is a pair whose first half holds only variables of this class."""
    if not isinstance(item, (list, tuple)) or len(item) != 2:
        return False
    return bool(olds := leaves(item[0])) and all(isinstance(x, kind) for x in olds)


def as_pairs(items: Any, what: str) -> list[tuple[Any, Any]]:
    """Return a dict's items, or a list of pairs, with a pair of nested values taken apart."""
    listed = list(items.items() if isinstance(items, Mapping) else items or ())
    if not all(is_pair(pair, Variable) for pair in listed):
        raise TypeError(f"{what} must be a dict, or a list of (variable, expression) pairs")
    return [pair for old, new in listed for pair in zip(leaves(old), leaves(new, old, what))]


def clone(output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True) -> Any:
    """Rebuild a variable, or any nesting of them, with some of their ancestors replaced.

    With ``strict``, each replacement must have the type of what it replaces.
    """
    outputs = leaves(output)
    changes = {
        old: old.type.filter_variable(new) if strict else as_tensor_variable(new)
        for old, new in as_pairs(replace, "replace")
    }
    sources = [x for x in graph_inputs(outputs, changes) if x not in changes]
    results = substitute(outputs, changes | {x: x for x in sources}, strict)
    if not share_inputs:
        results = substitute(results, {x: x.clone() for x in graph_inputs(results)})
    return with_leaves(output, results)


def graph_replace(
    outputs: Nested[Variable], replace: Mapping[TensorVariable, TensorLike], *, strict: bool = True
) -> Any:
    """Rebuild variables with some of their ancestors replaced, all at once.

    With ``strict``, it is an error to replace a variable that they do not depend on.
    """
    results, pairs = leaves(outputs), as_pairs(replace, "replace")
    used = set(ancestors(results))
    if strict and (unused := [old for old, _ in pairs if old not in used]):
        raise ValueError(f"the outputs do not depend on {describe(unused[0])}; pass strict=False")
    changes = {
        old: new if isinstance(new, Variable) else old.type.filter_variable(new)
        for old, new in pairs
    }
    return with_leaves(outputs, substitute(results, changes, strict=False))


class OpFromGraph(KeepsMasks, InnerGraphOp):
    """A graph packed as an op. The optimizer unpacks it again, so it costs nothing at run time.

    ``grad_overrides(inputs, output_grads)`` or ``lop_overrides(inputs, outputs, output_grads)``
    replaces its gradient; a list gives a function, or ``"default"``, for each input. Likewise
    ``rop_overrides(inputs, eval_points)`` replaces its tangents, with a list by outputs.
    ``connection_pattern`` says, for each input and each output, whether one affects the other.
    """

    def __init__(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        inline: bool = False,
        lop_overrides: Any = "default",
        grad_overrides: Any = "default",
        name: str | None = None,
        rop_overrides: Override = "default",
        connection_pattern: Sequence[Sequence[bool]] | None = None,
        **compile_options: Any,
    ) -> None:
        if not isinstance(inputs, (list, tuple)) or not isinstance(outputs, (list, tuple)):
            raise TypeError("OpFromGraph takes a list of inputs and a list of outputs")
        if unknown := set(compile_options) - {"mode", "on_unused_input", "allow_input_downcast"}:
            raise TypeError(f"OpFromGraph does not take {sorted(unknown)}")
        self.inputs, self.outputs, self.name = list(inputs), list(outputs), name
        self.lop_overrides, self.grad_overrides = lop_overrides, grad_overrides
        self.rop_overrides, self.links = rop_overrides, connection_pattern
        if self.links is not None and [*map(len, self.links)] != [len(outputs)] * len(inputs):
            raise ValueError(
                "connection_pattern needs a row for each input, a flag for each output"
            )
        sources = [x for x in graph_inputs(outputs, inputs) if x not in self.inputs]
        self.implicit = [x for x in sources if not isinstance(x, Constant)]
        for x in self.implicit:
            if not isinstance(x, SharedVariable):
                raise MissingInputError(
                    f"the outputs depend on {describe(x)}, which is not an input"
                )
        self.graph = InnerGraph(*_plain_copy([*inputs, *self.implicit], outputs))

    @property
    def graphs(self) -> Sequence[InnerGraph]:
        return (self.graph,)

    def parameters(self) -> dict[str, Any]:
        names = ("inputs", "outputs", "lop_overrides", "grad_overrides", "rop_overrides", "name")
        return {name: getattr(self, name) for name in names} | {"connection_pattern": self.links}

    def make_node(self, *inputs: Any) -> Apply:
        if len(inputs) == len(self.inputs):
            inputs = (*inputs, *self.implicit)
        if len(inputs) != len(self.graph.inputs):
            raise TypeError(f"{self} takes {len(self.inputs)} inputs, got {len(inputs)}")
        operands = [x.type.filter_variable(given) for x, given in zip(self.graph.inputs, inputs)]
        return Apply(
            self, operands, [standing_for(y, y.type.make_variable()) for y in self.outputs]
        )

    def run(
        self, evaluators: Sequence[Evaluator], node: Apply, values: Sequence[Any]
    ) -> Sequence[Any]:
        return evaluators[0](*values)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        inputs, outputs = self.graph.inputs, self.graph.outputs
        given = {x: tuple(shape or ()) for x, shape in zip(inputs, shapes)}
        sizes = inferred_sizes(outputs, given, dict(zip(inputs, node.inputs)))
        return [sizes[y] for y in outputs]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        rows = [list(row) for row in self.links or ()]
        return rows + [[True] * len(self.outputs)] * (len(self.graph.inputs) - len(rows))

    def has_own_tangents(self) -> bool:
        return self.rop_overrides != "default" or type(self).R_op is not OpFromGraph.R_op

    def R_op(
        self, inputs: Sequence[Variable], eval_points: Sequence[Variable | None]
    ) -> list[Variable | None]:
        count, override = len(self.inputs), self.rop_overrides
        own = list(inputs[:count])
        points = [zero_gradient(x) if v is None else v for x, v in zip(own, eval_points)]
        if isinstance(override, OpFromGraph):
            tangents = override(*own, *points, return_list=True)
        elif callable(override):
            tangents = as_list(override(own, points))
        else:
            entries = override if isinstance(override, list) else [override] * len(self.outputs)
            derived = transposed_tangents(self.make_node(*inputs), eval_points)
            tangents = [
                entry(own, points) if callable(entry) else tangent if entry == "default" else entry
                for entry, tangent in zip(entries, derived, strict=True)
            ]
        if any(point is not None for point in eval_points[count:]):
            raise NotImplementedError("rop_overrides cannot give tangents for shared variables")
        if len(tangents) != len(self.outputs):
            raise ValueError(f"rop_overrides must give {len(self.outputs)} tangents")
        return without_markers(tangents)

    def has_own_gradient(self) -> bool:
        is_default = self.lop_overrides == self.grad_overrides == "default"
        return not is_default or type(self).L_op is not OpFromGraph.L_op

    def masked_L_op(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        gradients: Sequence[Masked | None],
    ) -> list[Masked]:
        seeds = [(y, g) for y, g in zip(self.graph.outputs, gradients) if g]
        terms = backpropagate_masked(seeds, self.graph.inputs)
        inner = [x for term in terms for x in term.variables]
        outside = [x for _, g in seeds for x in g.variables]
        outer = iter(substitute(inner, dict(zip(self.graph.inputs, inputs)), blockers=outside))
        return [term.with_variables([next(outer) for _ in term.variables]) for term in terms]

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        gradients: list[Any] = super().L_op(inputs, outputs, output_grads)
        own, override = list(inputs[: len(self.inputs)]), self.lop_overrides
        arguments = [own, list(outputs), list(output_grads)]
        if override == "default":
            override, arguments = self.grad_overrides, [own, list(output_grads)]
        if isinstance(override, OpFromGraph):
            gradients[: len(own)] = override(*sum(arguments, []), return_list=True)  # noqa: RUF017
        elif callable(override):
            gradients[: len(own)] = override(*arguments)
        elif isinstance(override, list):
            for k, entry in enumerate(override):
                if entry != "default":
                    gradients[k] = entry if isinstance(entry, Variable) else entry(*arguments)
        return gradients

    def __str__(self) -> str:
        return self.name or "OpFromGraph"


def _plain_copy(inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    fresh = [x.type.make_variable(x.name) for x in inputs]
    return fresh, substitute(outputs, dict(zip(inputs, fresh)))


class FromFunctionOp(Op):
    """A Python function of arrays, as an op with no gradient."""

    def __init__(
        self,
        function: Callable[..., Any],
        itypes: Sequence[Any],
        otypes: Sequence[Any],
        shapes: Any = None,
    ) -> None:
        self.function, self.itypes, self.otypes, self.shapes = function, itypes, otypes, shapes

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        results = self.function(*inputs)
        results = results if isinstance(results, (list, tuple)) else [results]
        for cell, value in zip(outputs, results, strict=True):
            cell[0] = copy.deepcopy(value)  # it may be an input, or something the function keeps

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return apply_shape_rule(self.shapes or super().infer_shape, node, shapes)

    def __reduce_ex__(self, protocol: Any) -> Any:
        module, name = self.function.__module__, self.function.__name__
        if getattr(importlib.import_module(module), name, None) is self:
            return getattr, (_Module(module), name)
        return super().__reduce_ex__(protocol)

    def __str__(self) -> str:
        return f"FromFunctionOp{{{getattr(self.function, '__name__', 'function')}}}"


class _Module:
    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> Any:
        return importlib.import_module, (self.name,)


def as_op(itypes: Any, otypes: Any, infer_shape: Any = None) -> Callable[..., FromFunctionOp]:
    """Return a decorator that makes an op of a Python function of arrays."""
    return functools.partial(
        FromFunctionOp, itypes=as_list(itypes), otypes=as_list(otypes), shapes=infer_shape
    )
