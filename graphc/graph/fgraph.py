"""A graph that knows its inputs, its outputs and each variable's readers, and can be edited."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.errors import MissingInputError
from graphc.graph.cloning import clone_graph
from graphc.graph.trace import describe
from graphc.graph.traversal import toposort
from graphc.graph.variable import Apply, Constant, Variable


class FunctionGraph:
    """The graph of one function. It works on its own copy of the variables it is given."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], clone: bool = True
    ) -> None:
        if clone:
            inputs, outputs = clone_graph(inputs, outputs)
        self.inputs: list[Any] = list(inputs)
        self.outputs: list[Any] = list(outputs)
        self.apply_nodes: set[Apply] = set()
        self.variables: set[Any] = set(self.inputs)

        self.updates: dict[int, int] = {}
        """For each output that is the next value of a shared input, that input's position."""
        self.shared: set[int] = set()
        """Positions of the inputs that hold shared state."""
        self.mutable: set[int] = set()
        """Positions of the arguments that may be overwritten."""
        self.borrowed: set[int] = set()
        """Positions of the outputs that may share memory with inputs and with other outputs."""
        self.resident: set[int] = set()
        """Positions of the outputs that are returned in the device's memory."""
        self.unplaced: set[int] = set()
        """Those that stay wherever they are computed."""
        self.arriving: set[int] = set()
        """The inputs that are given in the device's memory."""
        self.is_arm = False
        """Whether it is a side of a branch, whose copy of an input a loop around it may do without."""
        self.after: dict[Apply, list[Apply]] = {}
        """For a node that overwrites a value, the nodes that must run first."""

        for variable in self.inputs:
            variable.clients = []
        for position, output in enumerate(self.outputs):
            self._adopt(output)
            output.clients.append(("output", position))

    def toposort(self) -> list[Apply]:
        """List the nodes in an order in which they can run."""
        return toposort(self.outputs, after=self.after)

    def replace(self, old: Any, new: Any) -> list[Apply]:
        """Make every reader of ``old`` read ``new``, and return the nodes that this added.

        ``new`` may be computed from ``old``. The added nodes inherit ``old``'s trace.
        """
        if not old.type.is_compatible(new.type):
            raise TypeError(f"cannot replace {describe(old)} by a variable of type {new.type}")
        if old is new or old not in self.variables or not old.clients:
            return []
        readers, old.clients = old.clients, []
        added = self._adopt(new)
        if trace := getattr(old.tag, "trace", None):
            for node in () if old.owner and old.owner.op.keeps_traces else added:
                for output in node.outputs:
                    output.tag.trace = trace
            if not getattr(new.tag, "trace", None):
                new.tag.trace = trace
        for reader, position in readers:
            self._slots(reader)[position] = new
        new.clients.extend(readers)
        self._prune(old)
        return added

    def change_input(self, reader: Any, position: int, new: Any) -> list[Apply]:
        """Make one reader (a node, or ``"output"``) read ``new``, whatever its type."""
        old = self._slots(reader)[position]
        added = self._adopt(new)
        self._slots(reader)[position] = new
        new.clients.append((reader, position))
        old.clients.remove((reader, position))
        self._prune(old)
        return added

    def _slots(self, reader: Any) -> list[Any]:
        return reader.inputs if isinstance(reader, Apply) else self.outputs

    def _adopt(self, variable: Any) -> list[Apply]:
        """Take in the variable and whatever it needs that the graph lacks."""
        added: list[Apply] = []
        stack = [variable]
        while stack:
            current = stack[-1]
            node = current.owner
            if current in self.variables:
                stack.pop()
            elif node is None:
                if not isinstance(current, Constant):
                    raise MissingInputError(
                        f"the outputs depend on {describe(current)}, which is not an input; "
                        "add it to the inputs, or give it a value through `givens`"
                    )
                current.clients = []
                self.variables.add(current)
            elif missing := [v for v in node.inputs if v not in self.variables]:
                stack.extend(reversed(missing))
            else:
                for position, operand in enumerate(node.inputs):
                    operand.clients.append((node, position))
                for output in node.outputs:
                    output.clients = []
                self.variables.update(node.outputs)
                self.apply_nodes.add(node)
                added.append(node)
        return added

    def _prune(self, variable: Any) -> None:
        """Drop the variable, and then its ancestors, if nothing reads them any more."""
        stack = [variable]
        while stack:
            current = stack.pop()
            node = current.owner
            if current.clients:
                continue
            if isinstance(current, Constant):
                self.variables.discard(current)
            elif node in self.apply_nodes and not any(out.clients for out in node.outputs):
                self.apply_nodes.remove(node)
                self.variables.difference_update(node.outputs)
                for position, operand in enumerate(node.inputs):
                    operand.clients.remove((node, position))
                stack.extend(node.inputs)

    def __str__(self) -> str:
        return "\n".join(map(str, self.toposort()))
