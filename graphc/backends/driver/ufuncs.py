"""Carrying out a small loop with NumPy calls, which start sooner than a kernel."""

from __future__ import annotations

import itertools
import math

import numpy as np

from graphc import scalar
from graphc.backends.driver.lines import Line, UfuncOut
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import hint
from graphc.graph import Apply, Constant, Variable
from graphc.scalar import Cast, Primitive
from graphc.scalar.fused import Lookup, Put, Reduce

_WORTH_FREEING = 1 << 14
_Snippet = tuple[str, list[object]]
"""A template and its arguments."""


def _trimmed(view: View) -> View:
    """Leave out leading axes of size 1, which often gives back an array that already exists."""
    lead = next((axis for axis, size in enumerate(view.shape) if size != 1), view.ndim)
    return view.view(view.shape[lead:], view.strides[lead:])


class _Writer:
    """``terms`` holds each value's expression."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.lines = loop, list[Line]()
        self.held: dict[Variable, int] = {}
        """The bytes of each array that NumPy has made."""
        self.tables = dict(zip(loop.body.inputs, loop.operands))
        self.terms: dict[Variable, _Snippet] = {
            x: ("{}", [_trimmed(v)]) for x, v in self.tables.items()
        }
        self.shapes: dict[Variable, tuple[int, ...]] = {
            x: _trimmed(v).shape for x, v in self.tables.items()
        }

    def term(self, x: Variable, dtype: str | None = None) -> _Snippet:
        if isinstance(x, Constant):
            return "{}", [np.asarray(x.data).astype(dtype or x.type.dtype)]
        text, arguments = self.terms[x]
        return (
            (text, arguments)
            if dtype in (None, x.type.dtype)
            else (text + ".astype({})", [*arguments, np.dtype(dtype)])
        )

    def call(self, function: object, terms: list[_Snippet], brackets: str = "%s") -> _Snippet:
        listed = brackets % ", ".join(text for text, _ in terms)
        return f"{{}}({listed})", [function, *[a for _, arguments in terms for a in arguments]]

    def is_plain_lookup(self, node: Apply) -> bool:
        """Say whether NumPy's own indexing, which lets a huge uint64 wrap, does all that is needed."""
        is_whole = all(size == 1 for size in self.loop.extents(self.tables[node.inputs[0]]))
        return (
            isinstance(node.op, Lookup)
            and is_whole
            and all(x.dtype != "uint64" for x in node.inputs[1:])
        )

    def expression(self, node: Apply, out: View | None) -> tuple[_Snippet, bool]:
        """Return the expression for a node, and whether it writes to ``out``."""
        op, dtype = node.op, node.out.dtype
        if isinstance(op, Cast):
            return self.term(node.inputs[0], dtype), False
        if op == scalar.second:
            return self.term(node.inputs[1]), False
        if isinstance(op, Reduce):
            return self.reduction(node), False
        terms = [self.term(x) for x in node.inputs]
        if isinstance(op, (Lookup, Put)):
            table = self.tables[node.inputs[0]]
            if self.is_plain_lookup(node):
                indexed = table.view(table.shape[: node.nin - 1], table.strides[: node.nin - 1])
                text, arguments = self.call(indexed, terms[1:])
                return ("{}[" + text[3:-1] + "]", arguments), False
            terms[0] = "{}", [table]
        if isinstance(op, Primitive) and dtype != "float16":
            wanted = op.operand_dtypes(tuple(x.dtype for x in node.inputs), dtype)
            converted = [self.term(x, kind) for x, kind in zip(node.inputs, wanted)]
            if op == scalar.switch:
                return self.call(np.where, converted), False
            if (
                isinstance(op.function, np.ufunc)
                and op.function.resolve_dtypes((*map(np.dtype, wanted), None))[-1] == dtype
            ):
                keyword = "out={}" if op in (scalar.maximum, scalar.minimum) else "{}"
                return self.call(
                    op.function, converted + ([(keyword, [UfuncOut(out)])] if out else [])
                ), out is not None
        text, arguments = self.call(op.evaluate, terms, "[%s], {}")
        return (text + "[0]", [*arguments, (dtype,)]), False

    def reduction(self, node: Apply) -> _Snippet:
        op, (x,), rank = node.op, node.inputs, len(self.loop.shape)
        have = (1,) * rank + self.shapes.get(x, ())
        full = tuple(
            self.loop.shape[axis] if axis in op.axes else have[axis - rank] for axis in range(rank)
        )
        operand = self.term(x)
        if self.shapes.get(x) != full:
            operand = self.call(np.broadcast_to, [operand, ("{}", [full])])
        self.shapes[node.out] = tuple(1 if axis in op.axes else n for axis, n in enumerate(full))
        options = "{}, {}, None, True", [op.axes, np.dtype(op.acc_dtype)]
        text, arguments = self.call(op.scalar_op.function.reduce, [operand, options])
        return (
            (text, arguments)
            if op.dtype == op.acc_dtype
            else (text + ".astype({})", [*arguments, np.dtype(op.dtype)])
        )

    def shape_after(self, node: Apply) -> tuple[int, ...]:
        inputs = node.inputs[1:] if node.op == scalar.second else node.inputs
        shapes = [self.shapes.get(x, ()) for x in inputs]
        if isinstance(node.op, (Lookup, Put)):
            shapes[0] = (
                () if self.is_plain_lookup(node) else self.loop.extents(self.tables[node.inputs[0]])
            )
        sizes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
        return tuple([next((n for n in along if n != 1), 1) for along in sizes][::-1])

    def add(self, template: str, arguments: list[object]) -> None:
        self.lines.append(Line(template, arguments, sum(self.held.values())))

    def compute(self) -> list[tuple[Variable, View]]:
        """Add a line for each op, and return the results that those have not stored."""
        loop = self.loop
        pending: list[tuple[Variable, View]] = list(zip(loop.stored, loop.results))
        last_reader = {x: node for node in loop.body.nodes for x in node.inputs}
        for number, node in enumerate(loop.body.nodes):
            shape = self.shape_after(node)
            if node.op == scalar.second and self.term(node.inputs[1])[1]:
                # No name for it: an operand's memory may be reused after the last line that shows it.
                self.terms[node.out], self.shapes[node.out] = self.term(node.inputs[1]), shape
                continue
            pair = next((pair for pair in pending if pair[0] is node.out), None)
            out = _trimmed(pair[1]) if pair else None
            if out and (out.shape != shape or (loop.overwrites(out) and len(loop.results) > 1)):
                out = None
            (text, arguments), is_stored = self.expression(node, out)
            self.terms[node.out], shape = (
                (f"t{number}", []),
                self.shapes.setdefault(node.out, shape),
            )
            if is_stored or isinstance(node.op, Put):
                pending = [other for other in pending if other is not pair]
            else:
                self.held[node.out] = (
                    math.prod(map(hint, shape)) * np.dtype(node.out.dtype).itemsize
                )
            self.add(f"t{number} = {text}", arguments)
            self.free([x for x in node.inputs if last_reader[x] is node and x not in loop.stored])
        return pending

    def free(self, values: list[Variable]) -> None:
        for x in values if self.loop.size > _WORTH_FREEING else ():
            if self.held.pop(x, None):
                self.add(f"{self.terms[x][0]} = None", [])

    def store(self, pending: list[tuple[Variable, View]]) -> None:
        snippets = [self.term(y) for y, _ in pending]
        if len(pending) > 1 and any(map(self.loop.overwrites, self.loop.results)):
            for k, (text, arguments) in enumerate(snippets):  # it may be an operand's own memory
                self.add(f"u{k} = {text}.copy()", arguments)
            snippets = [(f"u{k}", []) for k in range(len(pending))]
        for (_, result), (text, arguments) in zip(pending, snippets):
            self.add("{}[...] = " + text, [_trimmed(result), *arguments])
        self.free(list(self.held))


def ufunc_lines(loop: Loop) -> list[Line]:
    if loop.carries:
        raise NotImplementedError("only a kernel can carry values along a loop")
    writer = _Writer(loop)
    writer.store(writer.compute())
    return writer.lines
