"""``debugprint``: a graph as an indented tree."""

from __future__ import annotations

import io
import re
import sys
from typing import Any

from graphc.compile import Function
from graphc.control.inner import InnerGraphOp
from graphc.graph import Op
from graphc.printing.subjects import marks, outputs_of, printable, running_order
from graphc.scalar import Composite

_DEEPEST_INDENT = 120
_LONGEST_FORMULA = 60
_WIDTH = 80


def _letters(number: int) -> str:
    text = ""
    while number >= 0:
        number, digit = divmod(number, 26)
        text, number = chr(ord("A") + digit) + text, number - 1
    return text


def _wrapped(statement: str) -> list[str]:
    """Break lines after spaces and opening brackets, as nested calls have no space for long."""
    lines = ["  "]
    for word in re.split(r"(?<=[ (])", statement):
        if len(lines[-1]) + len(word) > _WIDTH:
            lines.append("    ")
        lines[-1] += word
    return [line.rstrip() for line in lines]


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
        self.holders: list[Any] = []
        self.formulas: dict[str, int] = {}

    def identify(self, item: Any) -> str:
        number = self.numbers.setdefault(item, len(self.numbers))
        label = {"CHAR": _letters(number), "int": number, "id": id(item), "": None}[self.ids]
        return "" if label is None else f"[id {label}]"

    def name_of(self, op: Op) -> str:
        """Put a number in place of a long formula, which is printed after the tree."""
        body = getattr(op, "body", None) or getattr(op, "scalar_op", None)
        if not isinstance(body, Composite):
            return str(op)
        if len(formula := body.formula()) <= _LONGEST_FORMULA:
            return str(op)
        number = self.formulas.setdefault(formula, len(self.formulas) + 1)
        return str(op).replace(formula, f"formula {number}")

    def write_formulas(self) -> None:
        for formula, number in self.formulas.items():
            print(f"\nFormula {number}", file=self.file)
            for statement in printable(formula).split("; "):
                print(*_wrapped(statement), sep="\n", file=self.file)

    def label(self, x: Any, order: dict[Any, int]) -> str:
        node = x.owner
        head = str(x) if node is None else self.name_of(node.op) + f".{x.index}" * (node.nout > 1)
        parts = [head, self.identify(node or x), f"<{x.type}>" * self.print_type]
        parts += [repr(x.name) if node and x.name else "", *[f"({mark})" for mark in marks(x)]]
        return printable(" ".join(filter(None, [*parts, str(order.get(node, ""))])))

    def write(self, outputs: list[Any], order: dict[Any, int], margin: str = "") -> None:
        stack = [(y, 0) for y in reversed(outputs)]
        while stack:
            x, level = stack.pop()
            indent = " |" * min(level, _DEEPEST_INDENT) + f"({level}) " * (level > _DEEPEST_INDENT)
            is_repeat = x.owner in self.expanded
            print(f"{margin}{indent}{self.label(x, order)}{' ...' * is_repeat}", file=self.file)
            stops = level + 1 == self.depth or (self.stop_on_name and x.name and level)
            if x.owner is not None and not is_repeat and not stops:
                self.expanded.add(x.owner)
                self.holders += [x.owner] * isinstance(x.owner.op, InnerGraphOp)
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
    the running order. ``ids`` is "CHAR", "int", "id" or "". ``file="str"`` returns the text.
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
