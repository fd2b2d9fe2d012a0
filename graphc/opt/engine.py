"""Applying rules, and merging equal nodes, until nothing changes."""

from __future__ import annotations

import collections
import time
from collections.abc import Sequence
from typing import Any

from graphc.errors import RewriteError
from graphc.graph import Apply, Constant, FunctionGraph, Variable
from graphc.graph.op import apply_shape_rule
from graphc.graph.trace import mark_stable_form, origin
from graphc.opt.log import RewriteLog
from graphc.opt.rule import Rule, keys_of
from graphc.tensor import TensorType, as_tensor_variable, cast, patternbroadcast
from graphc.tensor.creation.filled import Extent, fill
from graphc.tensor.shaping.shapes import sizes_of
from graphc.tensor.shaping.views import pad_left

_REWRITES_PER_NODE = 40


def conform(old: Any, new: Any) -> Any:
    """Give a replacement the dtype and the shape of what it replaces."""
    if not isinstance(old.type, TensorType) or (isinstance(new, Variable) and new.type == old.type):
        return new
    new = pad_left(cast(as_tensor_variable(new), old.dtype), old.ndim)
    if new.ndim != old.ndim:
        raise TypeError(f"the replacement has {new.ndim} dimensions, not {old.ndim}")
    if any(theirs > mine for mine, theirs in zip(old.broadcastable, new.broadcastable)):
        node = old.owner
        shapes = [sizes_of(x) if isinstance(x.type, TensorType) else None for x in node.inputs]
        new = fill(
            Extent(old.broadcastable)(
                *apply_shape_rule(node.op.infer_shape, node, shapes)[old.index]
            ),
            new,
        )
    return patternbroadcast(new, old.broadcastable)


class Rewriter:
    """One run of a set of rules over a graph."""

    def __init__(
        self, fgraph: FunctionGraph, rules: Sequence[Rule], log: RewriteLog, merge: bool = True
    ) -> None:
        self.fgraph, self.rules, self.log, self.merge = fgraph, rules, log, merge
        self.by_op: dict[Any, list[Rule]] = {}
        self.keyed = [(rule, set(rule.keys())) for rule in rules]
        self.nodes: dict[Any, Apply] = {}
        self.constants: dict[Any, Any] = {}
        self.representative: dict[Any, Any] = {}
        self.fired: collections.Counter[str] = collections.Counter()
        self.budget = _REWRITES_PER_NODE * len(fgraph.apply_nodes) + 200

    def run(self) -> None:
        """Sweep from the inputs on, so that a rule sees operands that are already rewritten."""
        changed = True
        while changed:
            changed, pending = False, self.fgraph.toposort()[::-1]
            while pending:
                node = pending.pop()
                if node in self.fgraph.apply_nodes and not (self.merge and self._merged(node)):
                    added = self._rewritten(node)
                    changed |= added is not None
                    pending.extend(reversed(added or ()))

    def _merged(self, node: Apply) -> bool:
        for x in list(node.inputs):
            if isinstance(x, Constant):
                if x not in self.representative:
                    self.representative[x] = self.constants.setdefault(x.signature(), x)
                self.fgraph.replace(x, self.representative[x])
        key = (node.op, *node.inputs)
        twin = self.nodes.setdefault(key, node)
        if twin is node or twin not in self.fgraph.apply_nodes or twin.inputs != node.inputs:
            self.nodes[key] = node
            return False
        for old, new in zip(node.outputs, twin.outputs):
            self.fgraph.replace(old, new)
        return True

    def _rules_for(self, op: Any) -> list[Rule]:
        if op not in self.by_op:
            self.by_op[op] = [rule for rule, keys in self.keyed if not keys.isdisjoint(keys_of(op))]
        return self.by_op[op]

    def _rewritten(self, node: Apply) -> list[Apply] | None:
        for rule in self._rules_for(node.op):
            started = time.perf_counter()
            try:
                result = rule.propose(node)
                if result is None or result is False:
                    continue
                results = result if isinstance(result, (list, tuple)) else [result]
                pairs = [
                    (old, conform(old, new))
                    for old, new in zip(node.outputs, results, strict=True)
                    if old.clients and new is not old
                ]
                if not pairs:
                    continue
                self.log.check(rule.name, self.fgraph, pairs)
                added = [fresh for old, new in pairs for fresh in self.fgraph.replace(old, new)]
                if rule.stage == "stabilize" and rule.is_built_in:
                    last = next((k for k, y in enumerate(added) if y is results[0].owner), 0)
                    mark_stable_form(node.outputs[0], added[:last])
            except RewriteError:
                raise
            except Exception as error:
                where = f"{node.op}, built at {origin(node.outputs[0])}"
                raise RewriteError(
                    f"the rule {rule.name!r} failed on {where}: {error!r}"
                ) from error
            finally:
                self.log.seconds_by_rule[rule.name] += time.perf_counter() - started
            self.log.fired.append((rule.name, getattr(node.outputs[0].tag, "trace", None)))
            self._spend(rule)
            return added
        return None

    def _spend(self, rule: Rule) -> None:
        self.fired[rule.name] += 1
        self.budget -= 1
        if self.budget < 0:
            busiest = ", ".join(f"{name!r} ({n} times)" for name, n in self.fired.most_common(3))
            raise RewriteError(f"the rewriting does not end; the rules that fired most: {busiest}")
