"""``pp``: a graph as a formula."""

from __future__ import annotations

from typing import Any

from graphc.graph.traversal import toposort
from graphc.scalar.composite import INFIX
from graphc.tensor import CAReduce, DimShuffle, Dot, Elemwise, Subtensor
from graphc.tensor.indexing.slicing import fill_pattern
from graphc.tensor.shaping.expectations import CheckGradientShape

_LONGEST_REPEAT = 200


def index_text(entry: Any) -> str:
    if not isinstance(entry, slice):
        return str(entry)
    parts = (
        (entry.start, entry.stop) if entry.step is None else (entry.start, entry.stop, entry.step)
    )
    return ":".join("" if part is None else str(part) for part in parts)


def _formula(op: Any, operands: list[str]) -> str:
    listed = ", ".join(operands)
    if isinstance(op, Elemwise):
        name = str(op.scalar_op)
        if name in INFIX:
            return f"({operands[0]} {INFIX[name]} {operands[1]})"
        return (
            f"(-{listed})"
            if name == "neg"
            else f"{'fill' if name == 'second' else name.rstrip('_')}({listed})"
        )
    if isinstance(op, DimShuffle):
        if (
            op.kept == sorted(op.kept)
            and "x" not in op.new_order[len(op.new_order) - len(op.kept) :]
        ):
            return listed
        return f"{listed}.T" if op.new_order == (1, 0) else f"{listed}.dimshuffle{op.new_order}"
    if isinstance(op, CheckGradientShape):
        return operands[0]
    if isinstance(op, Subtensor):
        return (
            f"{operands[0]}[{', '.join(map(index_text, fill_pattern(op.pattern, operands[1:])))}]"
        )
    if isinstance(op, CAReduce) and op.pre_scalar_op is None:
        return f"{op.fold().name.split('[')[0]}({listed}, axis={op.axis})"
    return f"({operands[0]} @ {operands[1]})" if isinstance(op, Dot) else f"{op}({listed})"


def pp(x: Any) -> str:
    """Return a variable's formula. A long part gets a name, so that sharing cannot blow it up."""
    text: dict[Any, str] = {}
    definitions: list[str] = []
    for node in toposort([x]):
        formula = _formula(node.op, [text.get(v) or str(v) for v in node.inputs])
        if len(formula) > _LONGEST_REPEAT and node is not x.owner:
            definitions.append(f"t{len(definitions)} = {formula}")
            formula = f"t{len(definitions) - 1}"
        text.update(
            {y: formula if node.nout == 1 else f"{formula}[{y.index}]" for y in node.outputs}
        )
    return "\n".join([*definitions, text.get(x) or str(x)])
