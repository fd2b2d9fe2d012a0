"""``debugprint``: a graph as an indented tree."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from typing import Any

from graphc.compile import Function
from graphc.control.inner import InnerGraphOp
from graphc.graph import Apply, Op, Variable
from graphc.graph.trace import printable
from graphc.graph.variable import applies
from graphc.printing.notation import Formula, composite_of, unfolded, wrapped
from graphc.printing.subjects import marks, outputs_of, running_order
from graphc.scalar import Composite

_DEEPEST_INDENT = 120
_LONGEST_INLINE_FORMULA, _TERMINAL_WIDTH = 60, 80


def _letters(number: int) -> str:
    text = ""
    while number >= 0:
        number, digit = divmod(number, 26)
        text, number = chr(ord("A") + digit) + text, number - 1
    return text


class _Tree:
    def __init__(
        self, file: Any, depth: int, print_type: bool, ids: str, stop_on_name: bool
    ) -> None:
        self.file = file
        self.depth = depth
        self.print_type = print_type
        self.ids = ids
        self.stop_on_name = stop_on_name
        self.numbers: dict[Any, int] = {}
        self.expanded: set[Any] = set()
        self.holders: list[Apply[InnerGraphOp]] = []
        self.formulas: dict[Composite, str] = {}
        """The name of each fused formula that is too long for the tree."""

    def op_text(self, op: Op) -> str:
        body = composite_of(op)
        if body is None or len(formula := str(body)) <= _LONGEST_INLINE_FORMULA:
            return str(op)
        name = self.formulas.setdefault(body, f"Composite#{len(self.formulas)}")
        return str(op).replace(formula, name)

    def write_formulas(self) -> None:
        for body, name in self.formulas.items():
            operands = [Formula(f"i{k}") for k in range(body.nin)]
            lines, results = unfolded(body, operands, _TERMINAL_WIDTH - len("  out10 = "))
            lines += [f"out{k} = {y.text}" for k, y in enumerate(results)]
            indented = [f"  {line}" for line in wrapped(map(printable, lines), _TERMINAL_WIDTH - 2)]
            print(f"\n{name}:", *indented, sep="\n", file=self.file)

    def identify(self, item: Any) -> str:
        number = self.numbers.setdefault(item, len(self.numbers))
        label = {"CHAR": _letters(number), "int": number, "id": id(item), "": None}[self.ids]
        return "" if label is None else f"[id {label}]"

    def label(self, x: Variable, order: dict[Any, int]) -> str:
        node = x.owner
        head = str(x) if node is None else self.op_text(node.op) + f".{x.index}" * (node.nout > 1)
        parts = [head, self.identify(node or x), f"<{x.type}>" * self.print_type]
        parts += [repr(x.name) if node and x.name else "", *[f"({mark})" for mark in marks(x)]]
        return printable(" ".join(filter(None, [*parts, str(order.get(node, ""))])))

    def write(self, outputs: Sequence[Variable], order: dict[Any, int], margin: str = "") -> None:
        stack = [(y, 0) for y in reversed(outputs)]
        while stack:
            x, level = stack.pop()
            indent = " |" * min(level, _DEEPEST_INDENT) + f"({level}) " * (level > _DEEPEST_INDENT)
            is_repeat = x.owner in self.expanded
            print(f"{margin}{indent}{self.label(x, order)}{' ...' * is_repeat}", file=self.file)
            stops = level + 1 == self.depth or (self.stop_on_name and x.name and level)
            if x.owner is not None and not is_repeat and not stops:
                self.expanded.add(x.owner)
                self.holders += [x.owner] if applies(x.owner, InnerGraphOp) else []
                stack += [(operand, level + 1) for operand in reversed(x.owner.inputs)]


def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
) -> Any:
    """Print a variable, node, graph or function, or a list of those, as a tree.

    A subtree that was printed before ends in ``...``, and a function's nodes end in their place in
    the running order. A long fused formula is printed once, below the tree.
    ``ids`` is "CHAR", "int", "id" or "". ``file="str"`` returns the text.
    """
    if ids not in ("CHAR", "int", "id", ""):
        raise ValueError(f"ids is 'CHAR', 'int', 'id' or '', got {ids!r}")
    tree = _Tree(
        io.StringIO() if file == "str" else file or sys.stdout, depth, print_type, ids, stop_on_name
    )
    compiled: dict[Any, Any] = {}
    for subject in obj if isinstance(obj, (list, tuple)) else [obj]:
        tree.write(outputs_of(subject), running_order(subject))
        compiled.update(subject.linked.inner if isinstance(subject, Function) else {})
    for node in tree.holders:
        for k, graph in enumerate(node.op.graphs):
            print(
                f"\nInner graph of {printable(str(node.op))} {tree.identify(node)}", file=tree.file
            )
            if node in compiled:
                graph = compiled[node][k].fgraph
                compiled.update(compiled[node][k].inner)
            tree.write(graph.outputs, running_order(graph), " > ")
    tree.write_formulas()
    return tree.file.getvalue() if file == "str" else file
