"""Applying one rule, comparing graphs, and checking that a rule keeps values."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphc.compile.checking import are_close
from graphc.gradient.reverse import as_list, shaped_like
from graphc.graph import Constant, FunctionGraph, Variable
from graphc.graph.cloning import substitute
from graphc.graph.interpreter import evaluate
from graphc.graph.traversal import graph_inputs, toposort
from graphc.opt import RULES, Rule
from graphc.opt.engine import Rewriter
from graphc.opt.log import RewriteLog
from graphc.opt.patterns import unpadded
from graphc.opt.rule import STAGES, select
from graphc.printing import debugprint
from graphc.tensor import TensorType
from graphc.tensor.host import plain
from graphc.tensor.shaping.views import pad_left
from graphc.testing.accuracy import Rewrite, find_loss
from graphc.testing.misses import explain_rule

_DTYPES = ("float64", "float32", "int32", "uint8")
_AWKWARD = [np.nan, np.inf, -np.inf, -0.0, 0.0, -1.0, 1.0, -2.5, 3.0]


def _variables(outputs: Sequence[Any]) -> list[Any]:
    return [x for x in graph_inputs(outputs) if not isinstance(x, Constant)]


def _apply(rules: Sequence[Rule | str], outputs: Sequence[Any]) -> tuple[list[Any], bool]:
    inputs, log = _variables(outputs), RewriteLog()
    fgraph = FunctionGraph(inputs, outputs)
    Rewriter(fgraph, [RULES[r] if isinstance(r, str) else r for r in rules], log).run()
    return substitute(fgraph.outputs, dict(zip(fgraph.inputs, inputs))), bool(log.fired)


def _as_a_function_shows(rule: Rule, outputs: list[Variable]) -> list[Variable]:
    """Return a graph as a user's rule meets it in a function: after the built-in rules before it.

    A pattern of the first stage is also tried before all of those.
    """
    is_first = rule.stage == STAGES[0]
    if rule.is_built_in or (is_first and _apply([rule], outputs)[1]):
        return outputs
    for stage in STAGES[: max(STAGES.index(rule.stage), 1)]:
        chosen = [
            r for s in dict.fromkeys([STAGES[0], stage]) for r in select(s, {"fast_run"}, set())
        ]
        outputs, _ = _apply([r for r in chosen if r.is_built_in], outputs)
    return outputs


def rewritten(graph: Any, *rules: Rule | str) -> Any:
    """Return a variable, or a list of them, after merging and only these rules."""
    return shaped_like(graph, _apply(rules, as_list(graph))[0])


def same_graph(first: Any, second: Any) -> bool:
    """Say whether two variables, or lists, apply equal ops to the same inputs and equal constants."""
    pending = list(itertools.zip_longest(as_list(first), as_list(second)))
    seen = set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if isinstance(a, Constant) and isinstance(b, Constant) and a.signature() == b.signature():
            continue
        if a is None or b is None or a.owner is None or b.owner is None:
            return False
        if (a.owner.op, a.index, a.type, a.owner.nin) != (b.owner.op, b.index, b.type, b.owner.nin):
            return False
        pending += zip(a.owner.inputs, b.owner.inputs)
    return True


def assert_rewrites(rule: Rule | str, before: Any, after: Any) -> None:
    """Raise ``AssertionError`` unless the rule turns the first graph into the second."""
    if not same_graph(got := rewritten(before, rule), after):
        trees = f"got\n{debugprint(got, file='str')}but expected\n{debugprint(after, file='str')}"
        raise AssertionError(trees + explain_rule(rule, before))


def _input(name: str, dtype: str) -> Any:
    patterns = {"s": (), "row": (True, False), "col": (False, True)}
    return TensorType("int32" if name == "count" else dtype, patterns.get(name, (False, False)))(
        name
    )


def _graphs(rule: Rule, examples: Sequence[Callable[..., Any]]) -> Iterator[dict[str, list[Any]]]:
    """Yield each example, in each dtype that it can be built in."""

    def from_pattern(pattern: Any, dtype: str) -> Any:
        ranks = {x: getattr(x.tag, "ndim", None) for x in _variables([pattern])}
        made = {x: plain(dtype, 2 if n is None else n)(x.name) for x, n in ranks.items()}
        for node in toposort([pattern]):
            y = node.outputs[0]
            if unpadded(y) is not y and y.ndim > node.inputs[0].ndim and node.inputs[0] in made:
                made[node.out] = pad_left(made[node.inputs[0]], node.out.ndim)
            else:
                twin = node.clone_with_new_inputs([made.get(x, x) for x in node.inputs], False)
                made.update(zip(node.outputs, twin.outputs))
        return [made[pattern]]

    def from_example(example: Any, dtype: str) -> Any:
        return as_list(
            example(*[_input(name, dtype) for name in inspect.signature(example).parameters])
        )

    patterns = [(from_pattern, target) for target in rule.targets if isinstance(target, Variable)]
    for build, source in [*patterns, *[(from_example, example) for example in examples]]:
        variants = {_DTYPES[0]: build(source, _DTYPES[0])}
        for dtype in _DTYPES[1:]:
            try:
                variants[dtype] = build(source, dtype)
            except (TypeError, ValueError):
                continue
        yield variants


def _arguments(inputs: Sequence[Any], awkward: bool) -> Iterator[list[np.ndarray]]:
    rng = np.random.default_rng(0)
    draws: list[tuple[Any, int]] = [(lambda shape: rng.uniform(0.25, 3, shape), 3)]
    if awkward:
        draws += [(lambda shape: rng.uniform(-3, 3, shape), 3), (lambda shape: np.ones(shape), 0)]
        draws += [(lambda shape: rng.choice(_AWKWARD, shape), 3)] * 8
    for draw, size in draws:
        values = [
            np.asarray(draw([size if n is None else n for n in x.type.shape])) for x in inputs
        ]
        yield [
            (
                value
                if x.dtype.startswith("float")
                else np.nan_to_num(value, posinf=99, neginf=-99).astype("int64")
            ).astype(x.dtype)
            for x, value in zip(inputs, values)
        ]


def check_rule(
    rule: Rule | str,
    *examples: Callable[..., Any],
    precondition: Callable[..., object] | None = None,
) -> None:
    """Raise ``AssertionError`` unless the rule fires on each example, and keeps its values.

    The examples are the rule's patterns, its own ``examples``, and any given here. An example's
    arguments are matrices, but for ``s`` (a scalar), ``row``, ``col`` and ``count`` (integers).
    They are tried in several dtypes, on nan, inf, -0.0, negative numbers and empty arrays. A
    stabilising rule may change what was not finite; an ``unsafe`` one sees positive numbers only.

    At zeros, tiny values and far tails, the rule must also keep the digits that the example has
    right, and a stabilising rule those of its gradient. ``unsafe`` and ``fast_math`` are exempt.

    ``precondition`` takes arrays by the names of the wildcards or arguments that it needs, and says
    whether the rule has to hold for them.
    """
    rule = RULES[rule] if isinstance(rule, str) else rule
    named = inspect.signature(precondition).parameters if precondition else {}

    def applies(inputs: Sequence[Variable], arguments: Sequence[np.ndarray]) -> bool:
        values = {str(x): value for x, value in zip(inputs, arguments) if x.name in named}
        with np.errstate(all="ignore"):
            return not precondition or bool(precondition(**values))

    checked = 0
    for checked, variants in enumerate(_graphs(rule, [*rule.examples, *examples]), start=1):
        compared, rewrites = False, {}
        for dtype, written in variants.items():
            outputs = _as_a_function_shows(rule, written)
            inputs, (results, fired) = _variables(written), _apply([rule], outputs)
            if not fired and dtype == _DTYPES[0]:
                raise AssertionError(
                    f"{rule.name} does not fire on example {checked}:\n{explain_rule(rule, outputs)}"
                )
            rewrites[dtype] = Rewrite(inputs, outputs, results)
            for arguments in _arguments(inputs, "unsafe" not in rule.tags):
                try:
                    if not applies(inputs, arguments):
                        continue
                    before = evaluate(inputs, outputs, arguments)
                except (IndexError, ValueError):
                    continue  # such as the maximum of nothing
                compared = True
                for old, new in zip(before, evaluate(inputs, results, arguments)):
                    if not are_close(new, old, forgive_overflow=rule.stage == "stabilize"):
                        raise AssertionError(
                            f"on {arguments}, {rule.name} turns\n{old!r}\ninto\n{new!r}"
                        )
        if not compared:
            raise AssertionError(f"no values that were tried suit example {checked} of {rule.name}")
        if "float32" in rewrites and rule.tags.isdisjoint({"unsafe", "fast_math"}):
            pair = rewrites["float32"], rewrites["float64"]
            if loss := find_loss(*pair, applies, gradients=rule.stage == "stabilize"):
                raise AssertionError(f"{rule.name} is less accurate than example {checked}: {loss}")
    if not checked:
        raise AssertionError(f"{rule.name} has no examples to check")
