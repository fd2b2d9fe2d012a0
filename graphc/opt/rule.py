"""Rewrite rules, and the database that selects them by name and tag."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any

from graphc.graph import Apply, Op, Variable
from graphc.opt.patterns import Matcher, joined
from graphc.tensor import Elemwise

STAGES = ("canonicalize", "stabilize", "loops", "specialize", "lower")
"""The stages that rules run in, in order. Those of the first also run in the next three."""

PASS_TAGS = frozenset(
    {"fast_run", "fast_compile", "merge", "fusion", "gpu", "inplace", "unsafe", "fast_math"}
)


@dataclass(frozen=True, eq=False)
class Rule:
    """A way to replace a node's outputs. Make one with the ``rule`` decorator."""

    name: str
    function: Callable[..., Any]
    targets: tuple[Any, ...]
    stage: str
    tags: frozenset[str]
    examples: tuple[Callable[..., Any], ...]
    regroup: bool = True

    @property
    def doc(self) -> str:
        return " ".join((self.function.__doc__ or "").split("\n\n")[0].split())

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("graphc.")

    @property
    def is_users_pattern(self) -> bool:
        return not self.is_built_in and isinstance(self.targets[0], Variable)

    def keys(self) -> list[Any]:
        """List the keys, as ``keys_of`` gives them, of the nodes that the rule may apply to."""
        ops = [t.owner.op if isinstance(t, Variable) and t.owner else t for t in self.targets]
        return list(dict.fromkeys(op.scalar_op if isinstance(op, Elemwise) else op for op in ops))

    def propose(self, node: Apply) -> Any:
        """Return replacements for the node's outputs, or ``None``."""
        if not isinstance(self.targets[0], Variable):
            return self.function(node)
        for pattern in self.targets:
            for bindings, rest in Matcher(pattern, node.outputs[0], self.regroup):
                result = self.function(**bindings)
                if result is None or result is False:
                    continue
                if not rest:
                    return result
                (replacement,) = result if isinstance(result, (list, tuple)) else [result]
                assert isinstance(node.op, Elemwise)
                return joined(node.op.scalar_op, [replacement, *rest], node.out.dtype)
        return None


def keys_of(op: Op) -> tuple[Any, ...]:
    return (op.scalar_op if isinstance(op, Elemwise) else op, *type(op).__mro__)


RULES: dict[str, Rule] = {}
"""Every registered rule, by name."""


def rule(
    *targets: Any,
    stage: str = "canonicalize",
    tags: Iterable[str] = ("fast_run",),
    examples: Sequence[Callable[..., Any]] = (),
    register: bool = True,
    regroup: bool = True,
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule of a function that returns a replacement, a list of them, or ``None``.

    A target is an op, a class of ops, or a pattern made of ``wildcard``s. For a pattern, the
    function gets each wildcard's match by name; otherwise it gets the node. The engine gives the
    replacement the dtype, broadcast pattern and trace of what it replaces. With ``regroup``, a
    pattern also matches across broadcasts, and among the terms of a longer sum or product.

    A mode selects the rule by its name or one of its ``tags``; with the tag ``"fast_run"``, the
    stage's name is a tag too. ``examples`` are functions from variables to a graph that the rule
    applies to; see ``graphc.testing.check_rule``.
    """
    if stage not in STAGES or not targets:
        raise ValueError(f"a rule needs a target, and a stage among {', '.join(STAGES)}")
    labels = frozenset([tags] if isinstance(tags, str) else tags)
    labels |= {stage} if "fast_run" in labels else set()

    def decorate(function: Callable[..., Any]) -> Rule:
        made = Rule(function.__name__, function, targets, stage, labels, tuple(examples), regroup)
        if register:
            known = RULES.get(made.name)
            if known and known.function.__module__ != function.__module__:
                raise ValueError(f"{known.function.__module__} already has a rule {made.name!r}")
            RULES[made.name] = made
        return made

    return decorate


exact_rule = functools.partial(rule, regroup=False)
"""For the built-in patterns: regrouping changes roundings and overflows, which they must keep."""


def unregister(name: str) -> None:
    """Remove a rule from the database."""
    del RULES[name]


def is_selected(labels: Set[str], include: Set[str], exclude: Set[str]) -> bool:
    return not labels.isdisjoint(include) and labels.isdisjoint(exclude)


def select(stage: str, include: Set[str], exclude: Set[str]) -> list[Rule]:
    """List a stage's selected rules. Naming a rule to include overrides an excluded tag."""
    return [
        r
        for r in RULES.values()
        if r.stage == stage
        and (r.name in include or is_selected(r.tags | {r.name}, include, exclude))
    ]


def known_tags() -> frozenset[str]:
    return PASS_TAGS.union(STAGES, RULES, *(r.tags for r in RULES.values()))


def check_tags(tags: Iterable[str]) -> None:
    """Raise ``ValueError`` for a tag that no rule or pass has."""
    known = known_tags()
    for tag in tags:
        if tag not in known:
            close = difflib.get_close_matches(str(tag), known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the passes are {sorted(PASS_TAGS)}"
            raise ValueError(f"no rule or pass has the name or tag {tag!r}; {hint}")
