"""Running an optimized graph: its segments through their programs, and the nodes between them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.device import Devices
from graphc.backends.driver.source import Code, argument_names, listed
from graphc.backends.lower.partition import Partition, Segment
from graphc.backends.numpy.reference import NodeRunner
from graphc.compile.profiling import Profile
from graphc.compile.programs import Programs, Runner
from graphc.graph import Apply, Constant, Variable
from graphc.graph.interpreter import perform
from graphc.graph.trace import add_node_context
from graphc.tensor import Subtensor
from graphc.tensor.indexing.slicing import select


def perform_quietly(node: Apply, values: Sequence[object]) -> Sequence[object]:
    with np.errstate(all="ignore"):
        return perform(node, values)


def _slice(node: Apply, values: Sequence[np.ndarray]) -> Sequence[object]:
    assert isinstance(node.op, Subtensor)
    try:
        return [select(values[0], node.op.pattern, values[1:])]
    except (IndexError, ValueError) as error:
        add_node_context(error, node, values)
        raise


@dataclass(frozen=True)
class Context:
    """What the parts of one graph share. ``runners`` run the nodes that hold other graphs."""

    partition: Partition
    devices: Devices
    runners: Mapping[Apply, NodeRunner]
    profile: Profile | None = None

    def runner_for(self, node: Apply) -> NodeRunner:
        runner = self.runners.get(node) or (
            _slice if type(node.op) is Subtensor else perform_quietly
        )
        return self.profile.timed(runner) if self.profile else runner

    def cut(self, segment: Segment, node: Apply) -> tuple[Runner, list[Programs]]:
        executor = Executor(
            self, self.partition.around(node, segment), segment.inputs, segment.outputs
        )
        return executor.run, list(executor.programs.values())


class Executor:
    """Maps the values of ``inputs`` to those of ``outputs``, by running some parts of a graph."""

    def __init__(
        self,
        context: Context,
        parts: Sequence[Segment | Apply],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        at_risk: Sequence[int] = (),
    ) -> None:
        self.context, self.parts, self.at_risk = context, parts, at_risk
        self.inputs, self.outputs = inputs, list(outputs)
        self.programs = {
            part: Programs(part, context.partition, context.devices, context.profile, context.cut)
            for part in parts
            if isinstance(part, Segment)
        }
        self.is_thread_safe = len(self.programs) == len(parts) and not context.profile

    @classmethod
    def of_graph(cls, context: Context) -> Executor:
        partition, fgraph = context.partition, context.partition.fgraph
        at_risk = sorted(partition.states_at_risk())
        return cls(context, partition.parts, fgraph.inputs, fgraph.outputs, at_risk)

    @functools.cached_property
    def run(self) -> Runner:
        code, names = Code(), argument_names(len(self.inputs))
        code.add(f"return {self.write(code, names)}")
        return code.function(listed(names))

    def write(self, code: Code, arguments: Sequence[str]) -> str:
        """Add the lines that run the parts, and return the expression for the list of results."""
        names = dict(zip(self.inputs, arguments))

        def named(variables: Sequence[Variable]) -> str:
            return listed(
                code.name(x.data)
                if isinstance(x, Constant) and x not in names
                else names.setdefault(x, f"x{len(names)}")
                for x in variables
            )

        for name in (arguments[k] for k in self.at_risk):
            code.add(f"{name} = {code.name(copy.deepcopy)}({name})")
        last_reader = {x: part for part in self.parts for x in part.inputs}
        kept = {*self.inputs, *self.outputs}
        for part in self.parts:
            if isinstance(part, Segment):
                call = f"{code.name(self.programs[part])}.run({named(part.inputs)})"
                if part is self.parts[-1] and part.outputs == self.outputs:
                    return call
            else:
                runner = code.name(self.context.runner_for(part))
                call = f"{runner}({code.name(part)}, [{named(part.inputs)}])"
            code.add(f"[{named(part.outputs)}] = {call}")
            read = dict.fromkeys(part.inputs)
            if done := [x for x in read if last_reader[x] is part and x in names and x not in kept]:
                code.add(f"del {named(done)}")
        return f"[{named(self.outputs)}]"
