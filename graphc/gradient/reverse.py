"""Reverse mode."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from graphc.errors import DisconnectedInputError, NullTypeGradError
from graphc.gradient.masked import (
    Guard,
    KeepsMasks,
    Masked,
    masked_terms,
    summed,
    under_one_guard,
    zero_gradient,
)
from graphc.gradient.route import route
from graphc.gradient.shapes import fits, held_to_shape
from graphc.graph import Apply, NullType, Variable, disconnected
from graphc.graph.markers import is_disconnected
from graphc.graph.nesting import leaves, parts_of, with_leaves
from graphc.graph.trace import describe, gradient_of
from graphc.graph.traversal import ancestors
from graphc.scalar.dtypes import complex_dtypes, discrete_dtypes, gradient_dtype
from graphc.tensor import (
    TensorType,
    as_tensor_variable,
    cast,
    ones_like,
    patternbroadcast,
)


def is_discrete(x: Any) -> bool:
    return getattr(x.type, "dtype", None) in discrete_dtypes


def _is_null(term: Masked) -> bool:
    return isinstance(term.raw.type, NullType)


def _conformed(term: Masked, x: Any, source: object) -> Masked:
    """Give a gradient the type of its variable."""
    raw = term.raw
    if not isinstance(raw.type, TensorType) or not isinstance(x.type, TensorType):
        return term
    if raw.ndim != x.ndim:
        raise ValueError(f"{source} gave a gradient of {raw.ndim} dimensions for {describe(x)}")
    if raw.dtype in complex_dtypes and x.dtype not in complex_dtypes:
        raw = raw.real
    dtype = gradient_dtype(raw.dtype if is_discrete(x) else x.dtype)
    raw = patternbroadcast(cast(raw, dtype), x.broadcastable)
    return dataclasses.replace(term, raw=raw)


def _terms(node: Apply, gradients: Sequence[Masked | None]) -> Sequence[Masked | None]:
    """Return each input's share of the outputs' gradients; ``None`` stands for zero."""
    present = [g for y, g in zip(node.outputs, gradients) if g and not is_discrete(y)]
    if not present:
        return [None] * node.nin
    if null := next(filter(_is_null, present), None):
        return [null] * node.nin
    if isinstance(node.op, KeepsMasks) and not node.op.has_own_gradient():
        return node.op.masked_terms(node.inputs, node.outputs, gradients)
    guard, gradients = under_one_guard(node.outputs, gradients)
    terms = masked_terms(node, gradients) or _op_terms(node, gradients)
    return [term and term.within(guard) for term in terms]


def _op_terms(node: Apply, gradients: Sequence[Masked | None]) -> list[Masked]:
    given = [g.value if g else disconnected() for g in gradients]
    returned = node.op.L_op(node.inputs, node.outputs, given)
    if not isinstance(returned, (list, tuple)) or len(returned) != node.nin:
        raise ValueError(f"{node.op}.grad must return a list of {node.nin} gradients")
    if not all(isinstance(term, Variable) for term in returned):
        raise TypeError(
            f"{node.op}.grad must return variables; see grad_undefined and DisconnectedType"
        )
    return [Masked(term) for term in returned]


class _Sums:
    """Each variable's gradient so far, as one term for each guard."""

    def __init__(self) -> None:
        self.terms: dict[Variable, dict[Guard, Masked]] = {}

    def add(self, x: Variable, term: Masked, source: object) -> None:
        terms, term = self.terms.setdefault(x, {}), _conformed(term, x, source)
        if any(map(_is_null, terms.values())):
            return
        if _is_null(term):
            self.terms[x] = {(): Masked(term.raw)}
        else:
            terms[term.guard] = terms[term.guard].plus(term) if term.guard in terms else term

    def total(self, x: Variable, goes_on: bool = True) -> Masked | None:
        if len(terms := self.terms.get(x, {})) > 1:
            whole = summed(terms.values(), x, goes_on)
            terms = self.terms[x] = {whole.guard: whole}
        return next(iter(terms.values()), None)


def backpropagate(
    seeds: Mapping[Any, Any],
    wrt: Sequence[Any],
    blockers: Collection[Any] = (),
    settled: Collection[Variable] = (),
    fitting: set[Variable] | None = None,
) -> list[Any]:
    """Carry the gradients in ``seeds`` back to each of ``wrt``, not going behind ``blockers``.

    A variable that the seeds do not depend on gets a ``DisconnectedType`` marker. Nothing is
    added to the gradients of the ``settled`` variables. A set given as ``fitting`` receives the
    variables whose gradients cannot have a wrong shape.
    """
    found = backpropagate_masked(
        [(y, Masked(g)) for y, g in seeds.items()], wrt, blockers, False, settled, fitting
    )
    return [gradient.plain(x) for gradient, x in zip(found, wrt)]


def backpropagate_masked(
    seeds: Sequence[tuple[Variable, Masked]],
    wrt: Sequence[Variable],
    blockers: Collection[Variable] = (),
    is_part: bool = True,
    settled: Collection[Variable] = (),
    fitting: set[Variable] | None = None,
) -> list[Masked]:
    """Like ``backpropagate``, for part of a graph: masks and guards come in, and go out."""
    reached, relevant = set(wrt), []
    for node in route([y for y, _ in seeds], [*wrt, *settled], blockers):
        if not reached.isdisjoint(node.inputs):
            pattern = node.op.connection_pattern(node)
            relevant.append((node, pattern))
            for x, row in zip(node.inputs, pattern):
                if x in reached:
                    reached.update(y for y, linked in zip(node.outputs, row) if linked)
    sums, connected, stopped = _Sums(), {y for y, _ in seeds}, set(blockers)
    for y, seed in seeds:
        sums.add(y, seed, "known_grads")
    for node, pattern in reversed(relevant):
        live = [y in connected and y not in stopped for y in node.outputs]
        wanted = [
            x in reached
            and x not in settled
            and any(linked and alive for linked, alive in zip(row, live))
            for x, row in zip(node.inputs, pattern)
        ]
        if not any(wanted):
            continue
        with gradient_of(node.outputs[0]):
            terms = _terms(
                node, [sums.total(y) if on else None for y, on in zip(node.outputs, live)]
            )
            for x, term, needed in zip(node.inputs, terms, wanted):
                if not needed or (term and is_disconnected(term.raw)):
                    continue
                connected.add(x)
                if term:
                    sums.add(x, term, node.op)
                if term and fitting is not None and fits(term, x, node, fitting):
                    fitting.add(x)
    return [
        sums.total(x, is_part) or Masked(zero_gradient(x) if x in connected else disconnected())
        for x in wrt
    ]


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def paired(variables: object, points: object) -> list[tuple[Any, Any]]:
    """Pair each variable with its point, where the two are nested alike."""
    return list(zip(leaves(variables), leaves(as_list(points), as_list(variables), "eval_points")))


def shaped_like(model: Any, items: Sequence[Any]) -> Any:
    """Return the items as a list, a tuple or the only one, whichever ``model`` is."""
    if isinstance(model, tuple):
        return tuple(items)
    return list(items) if isinstance(model, list) else items[0]


def note_origin(derivatives: Sequence[Variable | None], differentiated: Sequence[Variable]) -> None:
    """A function of a derivative may take any input of what was differentiated, needed or not."""
    for derivative in derivatives:
        if derivative is not None:
            vars(derivative)["derived_from"] = differentiated


def report_disconnected(x: Any, policy: str, what: str = "the cost") -> None:
    if policy not in ("raise", "warn", "ignore"):
        raise ValueError(f"expected 'raise', 'warn' or 'ignore', got {policy!r}")
    message = f"{what} does not depend on {describe(x)}"
    if policy == "raise":
        raise DisconnectedInputError(f"{message}; pass disconnected_inputs='ignore' to get zeros")
    if policy == "warn":
        warnings.warn(message, stacklevel=3)


def grad(
    cost: Any,
    wrt: Any,
    consider_constant: Sequence[Any] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Any, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """Return the gradient of a scalar cost, as symbolic variables that are nested like ``wrt``.

    A gradient is a graph like any other, so it can be compiled, or differentiated again. The
    gradient for a complex variable is ``d/dRe + i d/dIm``.

    Args:
        cost: A real scalar. It may be ``None`` if ``known_grads`` is given.
        wrt: The variable to differentiate with respect to, or a list, tuple, dict or dataclass of
            them. Each may be an input, a shared variable or an intermediate result.
        consider_constant: Variables to treat as constants: no gradient flows through them to
            what they were computed from.
        disconnected_inputs: What to do if the cost does not depend on one of ``wrt``:
            ``"raise"``, ``"warn"`` or ``"ignore"``.
        add_names: Whether to name a gradient ``(dcost/dx)`` where both variables have names.
        known_grads: A dict from variables to their gradients. Backpropagation starts from these
            too, and they replace the gradients that those variables would get.
        return_disconnected: What to return for a variable that the cost does not depend on:
            ``"zero"`` for zeros, ``"None"``, or ``"Disconnected"`` for a marker.
        null_gradients: What to do if an op on the way has no gradient: ``"raise"``, or
            ``"return"`` to get a variable of ``NullType`` that says why.

    Examples:
        >>> import graphc, graphc.tensor as T
        >>> x, scale = T.dvector("x"), T.dscalar("scale")
        >>> slopes = graphc.grad(scale * (x**2).sum(), {"x": x, "scale": scale})
        >>> graphc.function([x, scale], slopes)([1, 2], 3)
        {'x': array([ 6., 12.]), 'scale': array(5.)}
    """
    known = {
        y: g if isinstance(g, Variable) else as_tensor_variable(g)
        for y, g in (known_grads or {}).items()
    }
    seeds = dict(known)
    if cost is None and known_grads is None:
        raise ValueError("grad needs a cost or known_grads")
    if cost is not None:
        cost = as_tensor_variable(cost)
        if cost.ndim:
            raise TypeError(
                f"the cost must be a scalar, got {describe(cost)}; use its sum() or mean()"
            )
        if cost.dtype in complex_dtypes:
            raise TypeError(
                f"the cost must be real, got {describe(cost)}; use its real, imag or abs"
            )
        with gradient_of(cost):
            seeds.setdefault(cost, ones_like(cost, gradient_dtype(cost.dtype)))
    policies = disconnected_inputs, return_disconnected, null_gradients
    results = _gradients(seeds, leaves(wrt), consider_constant, known, cost is not None, *policies)
    if add_names and cost is not None and cost.name:
        for x, g in zip(leaves(wrt), results):
            if g is not None and g.name is None and g.owner and x.name:
                g.name = f"(d{cost.name}/d{x.name})"
    return with_leaves(wrt, results)


def _gradients(
    seeds: Mapping[Variable, Variable],
    variables: Sequence[Variable],
    constants: Sequence[Variable] | None,
    settled: Collection[Variable],
    has_cost: bool,
    disconnected_inputs: str,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> list[Variable | None]:
    for x in variables:
        if not isinstance(x, Variable):
            raise TypeError(
                f"a gradient is taken for variables, or lists, dicts and dataclasses of them, got {x!r}"
            )
    live = {y: g for y, g in seeds.items() if not is_disconnected(g)}
    fitting: set[Variable] = set()
    # A dict whose keys are variables, such as one of updates, stands for its keys.
    is_nested = any(not isinstance(key, Variable) for key in parts_of(constants) or ())
    blockers = leaves(constants) if is_nested else list(constants or ())
    found = backpropagate(live, variables, blockers, settled, fitting)
    # The check reads a variable's shape, and must not give a function of ``Lop`` one more input.
    at_hand = set(variables if has_cost else ancestors(found))
    results = []
    for x, g in zip(variables, found):
        if x in at_hand and x not in live and x not in fitting:
            g = held_to_shape(g, x)
        if isinstance(g.type, NullType) and null_gradients == "raise":
            raise NullTypeGradError(g.type.why_null)
        if is_disconnected(g):
            report_disconnected(x, disconnected_inputs)
            wanted = return_disconnected.lower()
            g = zero_gradient(x) if wanted == "zero" else None if wanted == "none" else g
        results.append(g)
    note_origin(results, list(seeds))
    return results


def Lop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    consider_constant: Sequence[Any] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """Multiply the Jacobian of ``f`` by ``eval_points`` from the left."""
    seeds: dict[Any, Any] = {}
    for y, point in paired(f, eval_points):
        seeds[y] = seeds[y] + point if y in seeds else as_tensor_variable(point)
    results = _gradients(seeds, leaves(wrt), consider_constant, (), False, disconnected_inputs)
    return with_leaves(wrt, results)


def subgraph_grad(
    wrt: Sequence[Any],
    end: Sequence[Any],
    start: Mapping[Any, Any] | None = None,
    cost: Any = None,
    details: bool = False,
) -> tuple[Any, ...]:
    """Carry ``start`` and the gradient of ``cost`` back to ``wrt`` and to ``end``, and no further."""
    if start is None and cost is None:
        raise ValueError("subgraph_grad needs start or cost")
    variables = list(dict.fromkeys([*wrt, *end]))
    from_start = start and grad(None, variables, end, "ignore", known_grads=start)
    from_cost = None if cost is None else grad(cost, variables, end, "ignore")
    parts = [part for part in (from_start, from_cost) if part]
    total = {x: sum(terms[1:], terms[0]) for x, *terms in zip(variables, *parts)}
    results = [total[x] for x in wrt], [total[x] for x in end]
    return (*results, from_start, from_cost) if details else results
