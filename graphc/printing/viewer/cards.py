"""A graph as cards: one for each node that does work, with the rest folded into their formulas."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphc.compile.shapes import Shapes
from graphc.control.inner import InnerGraphOp
from graphc.graph import Apply, Constant, SharedVariable, Variable
from graphc.graph.trace import Site, calls_of, line_of, printable, scope_of
from graphc.printing.notation import Formula, composite_of, number, wrapped
from graphc.printing.viewer.formulas import WIDTH, lines_of, title_of
from graphc.printing.viewer.names import Names
from graphc.tensor import (
    BatchedDot,
    CAReduce,
    DimShuffle,
    Dot,
    Elemwise,
    Rebroadcast,
    TensorType,
)
from graphc.tensor.blas import Accumulation, Dot22Scalar
from graphc.tensor.creation.filled import Extent
from graphc.tensor.shaping.shapes import size_arithmetic

_MOST_LINES, _LONGEST_LINE, _LONGEST_FOLDED = 8, WIDTH + 14, 36


@dataclass
class Card:
    kind: str
    """Its class in the page's style sheet."""
    name: str
    types: list[str]
    title: str = ""
    formula: list[str] = field(default_factory=list)
    """Empty for a leaf or a result, which is drawn as a small tag."""
    notes: list[str] = field(default_factory=list)
    reads: list[int] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    """The type of each value that it computes, by name."""
    uses: list[str] = field(default_factory=list)
    """The names of the values that it reads."""
    origins: list[str] = field(default_factory=list)
    scope: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    """The calls of the user's functions that built it."""
    is_gradient: bool = False
    inner: dict[str, int] = field(default_factory=dict)
    """The scene of each graph that it holds, by caption."""
    is_changed: bool = False
    seconds: float | None = None
    listings: dict[str, int] = field(default_factory=dict)
    """Where each of its texts, such as a kernel's source, is in the page's table."""

    def shown(self) -> list[str]:
        lines = list(wrapped(self.formula, _LONGEST_LINE))
        if len(lines) <= _MOST_LINES:
            return lines
        first, hidden, last = lines[:3], lines[3 : 4 - _MOST_LINES], lines[4 - _MOST_LINES :]
        needed = {*self.values, *re.findall(r"\w+", " ".join(last))}
        targets = [
            x for line in hidden for x in line.rpartition(" = ")[0].split(", ") if x in needed
        ]
        gap = f"⋮ {len(hidden)} more lines" + f", for {', '.join(targets)}" * bool(targets)
        return [*first, *wrapped([gap], _LONGEST_LINE), *last]

    def described(self) -> dict[str, object]:
        """Return what the page needs of it."""
        fields = {k: x for k, x in vars(self).items() if x and k not in ("values", "uses", "calls")}
        return fields | {"shown": self.shown(), "footer": self.footer()}

    def footer(self) -> str:
        types = list(dict.fromkeys(self.types))
        return " · ".join([", ".join(types[:2]) + ", …" * (len(types) > 2), *self.notes])

    def content(self) -> tuple[object, ...]:
        return self.name, self.title, *self.formula, *self.notes, *self.inner.values()


def _kind(node: Apply) -> str:
    op = node.op
    if isinstance(op, InnerGraphOp):
        return "control"
    if isinstance(op, (Dot, BatchedDot, Dot22Scalar, Accumulation)):
        return "product"
    if composite_of(op):
        return "fused"
    if isinstance(op, (Elemwise, CAReduce)):
        return "elementwise"
    return "view" if op.view_map else "other"


def _origins(x: Variable) -> list[str]:
    fused = getattr(x.owner.tag, "traces", None) if x.owner else None
    traces = [[frames] for frames in fused] if fused else [getattr(x.tag, "trace", None)]
    return list(dict.fromkeys(line_of(trace) for trace in traces if trace))


def _literal(x: Variable) -> Formula | None:
    if not isinstance(x, Constant) or x.name:
        return None
    if not isinstance(x.type, TensorType):
        return Formula(printable(str(x)))
    if np.size(x.data) == 1:
        return number(x.data)
    is_short = np.size(x.data) <= 6 and len(text := str(x.data.tolist())) <= _LONGEST_FOLDED
    return Formula(text) if is_short else None


class Dealer:
    """Adds the cards of some nodes to a list. ``complete`` adds what is known of a node elsewhere."""

    def __init__(
        self,
        cards: list[Card],
        names: Names,
        shapes: Shapes,
        complete: Callable[[Card, Apply, Sequence[Formula]], None],
    ) -> None:
        self.cards, self.names, self.shapes, self.complete = cards, names, shapes, complete
        self.formulas: dict[Variable, Formula] = {}
        self.sources: dict[Variable, list[int]] = {}
        """The cards whose values a variable stands for."""
        self.mentions: dict[Variable, list[str]] = {}
        """The names in a variable's formula."""
        self.shared: set[Variable] = set()

    def _add(self, card: Card, variables: Sequence[Variable]) -> None:
        self.sources.update({x: [len(self.cards)] for x in variables})
        self.mentions.update({x: [name] for x, name in zip(variables, card.values)})
        self.cards.append(card)

    def _formula(self, x: Variable) -> Formula:
        return self.formulas.get(x) or _literal(x) or Formula(self.names[x])

    def _reads(self, operands: Iterable[Variable]) -> list[int]:
        """A leaf gets its card when it is first read, so that it comes just before its reader."""
        found: list[int] = []
        for x in operands:
            if x not in self.sources and not _literal(x):
                is_shared = x in self.shared or isinstance(x, SharedVariable)
                kind = "constant" if isinstance(x, Constant) else "shared" if is_shared else "input"
                card = Card("value" if x.owner else kind, self.names[x], [self.shapes.type_text(x)])
                card.origins = _origins(x)
                self._add(card, [x])
            found += self.sources.get(x, ())
        return list(dict.fromkeys(found))

    def _uses(self, operands: Iterable[Variable]) -> list[str]:
        return list(dict.fromkeys(name for x in operands for name in self.mentions.get(x, ())))

    def _fold(self, node: Apply) -> bool:
        """Write a node into the formulas that read it, if it is short. A known size is a number."""
        y = node.out
        if y in self.shapes.values and not y.ndim:
            self.formulas[y], self.sources[y] = number(self.shapes.values[y]), []
            return True
        _, (formula,) = lines_of(node, [*map(self._formula, node.inputs)])
        if is_short := len(formula.text) <= _LONGEST_FOLDED:
            self.formulas[y], self.sources[y] = formula, self._reads(node.inputs)
            self.mentions[y] = self._uses(node.inputs)
        return is_short

    def _deal(self, node: Apply) -> None:
        operands, names = [*map(self._formula, node.inputs)], [self.names[y] for y in node.outputs]
        lines, results = lines_of(node, operands)
        targets = names if len(results) == len(names) else [", ".join(names)]
        lines += [f"{target} = {result.text}" for target, result in zip(targets, results)]
        types = [*map(self.shapes.type_text, node.outputs)]
        card = Card(
            _kind(node),
            ", ".join(names),
            types,
            printable(title_of(node.op)),
            [*map(printable, lines)],
            reads=self._reads(node.inputs),
            values=dict(zip(names, types)),
            uses=self._uses(node.inputs),
            origins=_origins(node.outputs[0]),
            scope=scope_of(node.outputs[0]),
            calls=calls_of(node.outputs[0]),
            is_gradient=Site.of(getattr(node.outputs[0].tag, "trace", None)).is_gradient,
        )
        card.notes = [f"overwrites {operands[k].text}" for (k,) in node.op.destroy_map.values()]
        card.notes = ["in place"] if len(card.notes) > 1 else card.notes
        card.notes += ["on the device"] * (node.outputs[0].type.device != "host")
        self.complete(card, node, operands)
        self._add(card, node.outputs)

    def deal(
        self, nodes: Sequence[Apply], outputs: Sequence[Variable], roles: Sequence[str] = ()
    ) -> None:
        """Each output that has a role gets a tag that says it, right after its own card."""
        self.shapes.infer(nodes)
        sizes, results = size_arithmetic(nodes), {y: list[str]() for y in outputs}
        for y, role in zip(outputs, roles):
            results[y].append(role)

        def tag(y: Variable) -> None:
            literal, types = _literal(y), [self.shapes.type_text(y)]
            if literal and y not in self.sources:
                self._add(Card("constant", literal.text, types), [y])
            reads = self._reads([y])
            self.cards += [Card("result", role, types, reads=reads) for role in results.pop(y)]

        for node in nodes:
            y = node.outputs[0]
            is_slight = node in sizes or isinstance(node.op, (DimShuffle, Rebroadcast, Extent))
            is_wanted = node.nout > 1 or y.name or y in results or composite_of(node.op)
            if not is_slight or is_wanted or not self._fold(node):
                self._deal(node)
            for y in [y for y in node.outputs if y in results]:
                tag(y)
        for y in list(results):
            tag(y)
