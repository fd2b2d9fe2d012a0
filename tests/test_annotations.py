"""mypy takes a rule's or a planner's word for its node's op, so that word is checked here."""

import re

from graphc.backends.lower.planners import PLANNERS
from graphc.graph import Op
from graphc.opt import RULES
from graphc.scalar import ScalarOp
from graphc.tensor import Elemwise


def claims():
    """Yield each function that names its node's op, the class it is called for, and those it names."""
    pairs = [(planner.function, kind) for kind, planner in PLANNERS.items()]
    pairs += [(rule.function, target) for rule in RULES.values() for target in rule.targets]
    for function, target in pairs:
        if named := re.fullmatch(r"Apply\[(.*)\]", str(function.__annotations__.get("node"))):
            kind = type(target) if isinstance(target, Op) else target
            kind = Elemwise if isinstance(target, ScalarOp) else kind
            yield function, kind, tuple(function.__globals__[x] for x in named[1].split(" | "))


def test_each_rule_and_planner_is_registered_for_the_op_that_it_names():
    found = list(claims())
    assert len(found) > 50
    assert [(f.__name__, kind) for f, kind, named in found if not issubclass(kind, named)] == []
