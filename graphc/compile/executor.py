"""Running an optimized graph: its segments through their plans, and the nodes between them."""

from __future__ import annotations

import contextvars
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.backends.numpy.reference import NodeRunner
from graphc.backends.plan.builder import Backend
from graphc.backends.plan.source import Code, listed
from graphc.compile.plans import Plans
from graphc.compile.segments import Partition, Segment
from graphc.graph import Apply, Constant, FunctionGraph
from graphc.graph.trace import add_node_context
from graphc.tensor import Subtensor
from graphc.tensor.slicing import select

# Entering a copy of this context costs a tenth of what ``np.errstate`` does.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


def _slice(node: Apply, values: Sequence[Any]) -> list[Any]:
    try:
        return [select(values[0], node.op.pattern, values[1:])]
    except (IndexError, ValueError) as error:
        add_node_context(error, node, values)
        raise


class Program:
    """Maps a graph's input values to its output values.

    ``runner_for`` says how to run a node that has no planner.
    """

    def __init__(
        self,
        fgraph: FunctionGraph,
        backend: Backend,
        runner_for: Callable[[Apply], NodeRunner],
        profile: Any = None,
    ) -> None:
        self.fgraph, self.partition = fgraph, Partition(fgraph)
        self.plans: dict[Segment, Plans] = {}
        self.runners: dict[Apply, NodeRunner] = {}
        for part in self.partition.parts:
            if isinstance(part, Segment):
                self.plans[part] = Plans(part, self.partition, backend, profile)
            else:
                runner = _slice if type(part.op) is Subtensor else runner_for(part)
                self.runners[part] = profile.timed(runner) if profile else runner
        self.is_thread_safe = not self.runners and not profile

    @functools.cached_property
    def run(self) -> Callable[..., list[Any]]:
        code, names = Code(), [f"a{k}" for k in range(len(self.fgraph.inputs))]
        code.add(f"return {self.write(code, names)}")
        return code.function(listed(names))

    def write(self, code: Code, arguments: Sequence[str]) -> str:
        """Add the lines that run the graph, and return the expression for its list of results."""
        fgraph, parts = self.fgraph, self.partition.parts
        names = dict(zip(fgraph.inputs, arguments))

        def named(variables: Sequence[Any]) -> str:
            return listed(
                code.name(x.data)
                if isinstance(x, Constant) and x not in names
                else names.setdefault(x, f"x{len(names)}")
                for x in variables
            )

        for name in (arguments[k] for k in sorted(self.partition.states_at_risk())):
            code.add(f"{name} = {code.name(copy.deepcopy)}({name})")
        last_reader = {x: part for part in parts for x in part.inputs}
        kept = {*fgraph.inputs, *fgraph.outputs}
        for part in parts:
            if isinstance(part, Segment):
                plan = f"{code.name(self.plans[part])}.run"
                call = f"{code.name(_QUIET.copy)}().run({plan}, {named(part.inputs)})"
                if part is parts[-1] and part.outputs == fgraph.outputs:
                    return call
            else:
                call = f"{code.name(self.runners[part])}({code.name(part)}, [{named(part.inputs)}])"
            code.add(f"[{named(part.outputs)}] = {call}")
            read = dict.fromkeys(part.inputs)
            if done := [x for x in read if last_reader[x] is part and x in names and x not in kept]:
                code.add(f"del {named(done)}")
        return f"[{named(fgraph.outputs)}]"
