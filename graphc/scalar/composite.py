"""Several scalar ops packed into one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, cast

from graphc.graph import Apply, Constant, Op, Variable
from graphc.graph.cloning import substitute
from graphc.graph.traversal import toposort
from graphc.scalar.op import Dtypes, ScalarNode, ScalarOp
from graphc.scalar.type import ScalarVariable

INFIX = {
    "add": "+", "sub": "-", "mul": "*", "true_div": "/", "int_div": "//", "mod": "%", "pow": "**",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "neq": "!=",
    "and_": "&", "or_": "|", "xor": "^", "left_shift": "<<", "right_shift": ">>",
}  # fmt: skip


class Composite(ScalarOp):
    """The scalar graph from ``inputs`` to ``outputs``, as one op. It is never nested."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.inputs: list[ScalarVariable] = list(inputs)
        self.outputs: list[ScalarVariable] = _flattened(inputs, outputs)
        self.nin, self.nout = len(self.inputs), len(self.outputs)
        self.nodes = cast("list[ScalarNode]", toposort(self.outputs, blockers=self.inputs))
        self.cost = sum(node.op.cost for node in self.nodes)
        self.name = "Composite"
        self._structure = self._describe_structure()
        self._hash = hash(self._structure)

    def _describe_structure(self) -> Hashable:
        numbers = {variable: number for number, variable in enumerate(self.inputs)}

        def reference(variable: Any) -> Hashable:
            return variable.signature() if isinstance(variable, Constant) else numbers[variable]

        steps = []
        for node in self.nodes:
            steps.append((node.op, node.out.dtype, *map(reference, node.inputs)))
            numbers[node.out] = len(numbers)
        dtypes = tuple(variable.dtype for variable in self.inputs)
        return dtypes, tuple(steps), tuple(map(reference, self.outputs))

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        expected = tuple(variable.dtype for variable in self.inputs)
        if dtypes != expected:
            raise TypeError(f"{self} takes operands of dtypes {expected}, got {dtypes}")
        return tuple(output.dtype for output in self.outputs)

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        values = dict(zip(self.inputs, operands))
        last_reader = {variable: node for node in self.nodes for variable in node.inputs}

        def value_of(variable: Any) -> Any:
            return variable.data if isinstance(variable, Constant) else values[variable]

        for node in self.nodes:
            arguments = [value_of(variable) for variable in node.inputs]
            (values[node.out],) = node.op.evaluate(arguments, (node.out.dtype,))
            for variable in node.inputs:
                if last_reader[variable] is node and variable not in self.outputs:
                    values.pop(variable, None)
        return [value_of(output) for output in self.outputs]

    def fails_on_values(self, node: Apply[Op, Variable]) -> bool:
        return any(inner.op.fails_on_values(inner) for inner in self.nodes)

    def formula(self, names: Sequence[str] | None = None) -> str:
        """Write the graph in infix, naming each value that is used more than once."""
        text = dict(zip(self.inputs, names or [f"i{k}" for k in range(self.nin)]))
        reads = [variable for node in self.nodes for variable in node.inputs] + self.outputs
        definitions: list[str] = []
        for node in self.nodes:
            operands = [text.get(variable) or str(variable) for variable in node.inputs]
            if node.op.name in INFIX:
                text[node.out] = f"({operands[0]} {INFIX[node.op.name]} {operands[1]})"
            else:
                text[node.out] = f"{node.op.name.rstrip('_')}({', '.join(operands)})"
            if reads.count(node.out) > 1:
                definitions.append(f"t{len(definitions)} = {text[node.out]}")
                text[node.out] = f"t{len(definitions) - 1}"
        results = ", ".join(text.get(output) or str(output) for output in self.outputs)
        return "; ".join([*definitions, results])

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Composite) and self._structure == other._structure
        )

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return f"Composite{{{self.formula()}}}"


def _flattened(inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    nodes = toposort(outputs, blockers=inputs)
    if not any(isinstance(node.op, Composite) for node in nodes):
        return list(outputs)
    new: dict[Any, Any] = {}
    for node in nodes:
        operands = [new.get(variable, variable) for variable in node.inputs]
        if isinstance(node.op, Composite):
            results = substitute(node.op.outputs, dict(zip(node.op.inputs, operands)))
        else:
            results = node.clone_with_new_inputs(operands).outputs
        new.update(zip(node.outputs, results))
    return [new.get(output, output) for output in outputs]
