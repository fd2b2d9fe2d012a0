"""Why a rule leaves a graph as it is."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from graphc.gradient.reverse import as_list
from graphc.graph import Apply, Constant, FunctionGraph, Variable
from graphc.graph.trace import origin
from graphc.graph.traversal import graph_inputs
from graphc.opt import RULES, Rule
from graphc.opt.engine import Rewriter
from graphc.opt.log import RewriteLog
from graphc.opt.patterns import Matcher
from graphc.opt.rule import keys_of
from graphc.printing import pp


def _text(x: Variable) -> str:
    return f"`{textwrap.shorten(pp(x), 60, placeholder=' ...')}`"


def _findings(rule: Rule, node: Apply) -> Iterator[str]:
    if (result := rule.propose(node)) is not None and result is not False:
        yield "the rule fires"
        return
    if not isinstance(rule.targets[0], Variable):
        yield "the function declines the node"
        return
    for pattern in rule.targets:
        matcher = Matcher(pattern, node.outputs[0], rule.regroup)
        if match := next(iter(matcher), None):
            bound = ", ".join(f"{name} = {_text(x)}" for name, x in match[0].items())
            yield f"{_text(pattern)} matches with {bound}, but the function declines"
        elif (miss := matcher.nearest) and pattern.owner.op == node.op:
            yield f"{_text(pattern)} has {_text(miss.part)} where the graph has {_text(miss.found)}: {miss.reason}"


def explain_rule(rule: Rule | str, graph: Variable | Sequence[Variable]) -> str:
    """Say, for each node with an op that the rule looks for, that it fires or where it fails.

    Only equal nodes are merged first. In a function, other rules may change the graph earlier.
    """
    rule, outputs = RULES[rule] if isinstance(rule, str) else rule, as_list(graph)
    inputs = [x for x in graph_inputs(outputs) if not isinstance(x, Constant)]
    fgraph, keys = FunctionGraph(inputs, outputs), rule.keys()
    Rewriter(fgraph, [], RewriteLog()).run()
    lines = []
    for node in fgraph.toposort():
        if not set(keys).isdisjoint(keys_of(node.op)):
            lines.append(f"at {_text(node.outputs[0])}, built at {origin(node.outputs[0])}")
            lines += [f"  {finding}" for finding in _findings(rule, node)]
    wanted = ", ".join(getattr(key, "__name__", None) or str(key) for key in keys)
    return "\n".join(lines) or f"no node has an op that {rule.name} looks for: {wanted}"
